"""What a problem declares and returns in order to export designs in the formats of its trade."""

from typing import ClassVar, NamedTuple

from notes_hpc.settings import Settings

type Sheet = dict[str, dict[str, object]]  # facts by name, under headings


class Exported(NamedTuple):
    """One design's files, with what the printed table and the sheet say about them."""

    files: dict[str, bytes]  # by format
    columns: dict[str, float | int | bool]  # of what the files hold, which can differ from the scored design
    sheet: Sheet


class Affects(NamedTuple):
    """Annotates an export option with the formats that it changes, and its value's name in `--help`."""

    formats: tuple[str, ...]
    metavar: str = "NUMBER"


class ExportOptions(Settings):
    """A problem's own formats and their options. Each field becomes an option of `notes-hpc export`.

    A field needs a description, which is its help, and an `Affects` annotation.
    """

    formats: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def affects(cls, name: str) -> Affects:
        """Give the annotation of the option called `name`."""
        return next(mark for mark in cls.model_fields[name].metadata if isinstance(mark, Affects))
