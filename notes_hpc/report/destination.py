"""Where a report is written: in its store, or elsewhere if the store is read-only."""

import os
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from notes_hpc.errors import InputError
from notes_hpc.results.store import Store
from notes_hpc.settings import expand_home

_MARKER = ".notes-hpc-report"


@dataclass(frozen=True)
class Destination:
    """The folder of a report, and the one that keeps the training designs' scores between reports."""

    folder: Path
    scores_folder: Path

    @classmethod
    def of(cls, store: Store, out: str | Path | None = None) -> Self:
        """Choose `out`, or else `report/` in the store, or else `NAME-report/` in the working folder."""
        usual, scores = store.root / "report", store.root / "rescored"
        is_writable = all(os.access(one, os.W_OK) for one in (store.root, usual, scores) if one.exists())
        if out is None and is_writable:
            return cls(usual, scores)
        folder = expand_home(out or f"{store.root.name}-report").absolute()
        destination = cls(folder, scores if is_writable else folder / "rescored")
        if folder.resolve() != usual.resolve() and not (folder / _MARKER).exists():
            # A report deletes the figures that it did not draw, so it must have the folder to itself.
            if folder.is_file() or any(folder.glob("*")):
                raise InputError(f"{folder} holds other files: give --out a new or empty folder")
            write(folder / _MARKER, b"")
        return destination


def write(path: Path, content: bytes) -> None:
    """Write a file, so that it is whole or absent."""
    Store(path.parent).write(path, content, path.with_name(f".{uuid.uuid4().hex}"))
