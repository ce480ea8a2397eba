"""The options that settle what a design file leaves open."""

from collections.abc import Mapping
from typing import ClassVar, Literal

from notes_hpc.settings import Settings

type Layout = Literal["rows", "columns"]


class ReadOptions(Settings):
    """How to read a design file. An option that is None must be clear from the file, or it is refused."""

    neutral_values: ClassVar[Mapping[str, object]] = {"void": None, "decimal": None}

    variable: str | None = None  # the one that holds the designs
    layout: Layout | None = None  # whether the first axis counts the designs, or the last
    solid: Literal["black", "white"] | None = None  # the shade of material in a picture
    void: Literal[0, -1] | None = None  # the value of an empty cell
    decimal: Literal["point", "comma"] | None = None
