"""What a problem declares and returns in order to export designs in the formats of its trade."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar, NamedTuple

from notes_hpc.settings import Settings

type Sheet = dict[str, dict[str, object]]  # facts by name, under headings


class Exported(NamedTuple):
    """One design's files, with what the printed table and the sheet say about them."""

    files: dict[str, bytes]  # by format
    columns: dict[str, float | int | bool]  # of what the files hold, which can differ from the scored design
    sheet: Sheet
    warning: str = ""  # why the files, though they are as asked for, may not serve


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


def bytes_written_by(write: Callable[[Path], object]) -> bytes:
    """Give the content of a file from a library that writes only to paths."""
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, "file"))
        return path.read_bytes()
