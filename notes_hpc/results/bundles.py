"""Bundles: the records of many runs as the subgroups of one zipped zarr group.

The group's own attributes are the zip's first member. They say where each run's bytes are, and repeat each
run's attributes in a compact form, so that a table reads nothing else.
"""

import json
import os
import re
import time
import uuid
import zlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from notes_hpc.results import record
from notes_hpc.results.locks import unless_removed
from notes_hpc.results.record import MEMBER_HEADER, METADATA, Attributes, DamagedFile, InBundle, Members

# A store with no more runs than this keeps each in a file of its own, which is the easiest to open by hand.
MAX_UNBUNDLED_RUNS = 64

_MAX_RUNS = 1000
_MAX_BYTES = 2**26
_MAX_RECORD_BYTES = 2**22
_NAME = re.compile(rf"[0-9a-f]+-(\d+){re.escape(record.SUFFIX)}")
_ZIP_END, _ZIP_END_BYTES = b"PK\x05\x06", 22
_TIME_STAMP_NANOSECONDS = 2 * 10**9  # two changes within this time may leave a folder with one time stamp


def fits(members: Members) -> bool:
    """Whether a record is small enough to go into a bundle."""
    return sum(map(len, members.values())) <= _MAX_RECORD_BYTES


class Bundle:
    """The records of finished runs that are to be written together."""

    def __init__(self) -> None:
        self.records: dict[str, Members] = {}
        self._bytes = 0

    def add(self, run_id: str, members: Members) -> None:
        """Add a run's record."""
        self.records[run_id] = members
        self._bytes += sum(map(len, members.values()))

    @property
    def is_full(self) -> bool:
        """Whether it should be written before more is added."""
        return len(self.records) >= _MAX_RUNS or self._bytes >= _MAX_BYTES

    def new_name(self) -> str:
        """Return a file name that sorts by time, and ends with the number of runs."""
        return f"{time.time_ns():016x}{uuid.uuid4().hex[:8]}-{len(self.records)}{record.SUFFIX}"

    def encode(self) -> bytes:
        """Return the file's contents."""
        members = {
            run_id: {f"{run_id}/{path}": member for path, member in own.items()}
            for run_id, own in self.records.items()
        }
        runs = sorted(map(record.attributes_of, self.records.values()), key=lambda run: run["case"])
        attributes = {"runs": dict(_spans(members)), "changes": _as_changes(runs)}
        index = json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}).encode()
        flat = {path: member for own in members.values() for path, member in own.items()}
        return record.zipped({METADATA: index} | flat)


def _spans(members: Mapping[str, Members]) -> Iterator[tuple[str, list[int]]]:
    """Give each run's start, counted from the end of the first member, with its size and checksum."""
    start = 0
    for run_id, own in members.items():
        size = sum(MEMBER_HEADER.size + len(path.encode()) + len(member) for path, member in own.items())
        yield run_id, [start, size, zlib.crc32(record.zipped(own)[:size])]
        start += size


def _as_changes(runs: list[Attributes]) -> list[list[Attributes]]:
    """Split runs into series with the same keys. All but a series' first hold only what has changed."""

    def keys_of(run: Attributes) -> list[Any]:
        return [(name, list(value) if isinstance(value, dict) else None) for name, value in run.items()]

    def changed(before: Attributes, after: Attributes) -> Attributes:
        return {name: value for name, value in after.items() if repr(value) != repr(before[name])}

    series: list[list[Attributes]] = []
    for before, run in zip([{}, *runs], runs, strict=False):
        if keys_of(before) == keys_of(run):
            change = changed(before, run)
            tables = [name for name, value in change.items() if isinstance(value, dict)]
            series[-1].append(change | {name: changed(before[name], run[name]) for name in tables})
        else:
            series.append([run])
    return series


def _read_index(path: Path) -> tuple[Attributes, int]:
    """Return a bundle's own attributes, and the offset from which they count the runs' bytes."""
    with record.reading(path) as file:
        checksum, size, name_size = MEMBER_HEADER.unpack(file.read(MEMBER_HEADER.size))
        start = MEMBER_HEADER.size + name_size
        if start + size > file.seek(-_ZIP_END_BYTES, os.SEEK_END) or file.read(4) != _ZIP_END:
            raise EOFError
        file.seek(start)
        if zlib.crc32(index := file.read(size)) != checksum:
            raise ValueError("its list of runs fails its checksum")
        attributes = record.attributes_of({METADATA: index})
        if attributes.keys() != {"runs", "changes"}:
            raise ValueError("it is not a bundle")
        return attributes, start + size


def read_runs(path: Path) -> Iterator[Attributes]:
    """Give the attributes of each run in a bundle. The seeds of a case share one table of settings."""
    for run, *changes in _read_index(path)[0]["changes"]:
        yield run
        for change in changes:
            run = run | change | {name: run[name] | new for name, new in change.items() if type(new) is dict}
            yield run


class BundleIndex:
    """Which runs a folder's bundles hold. Each bundle is read once, since none is ever rewritten."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.locations: dict[str, InBundle] = {}
        self.damaged: dict[Path, DamagedFile] = {}
        self._seen: set[Path] = set()
        self._unchanged_stamp: int | None = None

    def paths(self) -> list[Path]:
        """List the bundles, oldest first."""
        return sorted(path for path in self.folder.glob("*") if _NAME.fullmatch(path.name))

    def count_runs(self) -> int:
        """Count the runs from the bundles' names alone. A run that two of them hold counts twice."""
        return sum(int(_NAME.findall(path.name)[0]) for path in self.paths())

    def refresh(self) -> None:
        """Take in the bundles that have appeared, and forget those that have gone."""
        stamp = 0
        with suppress(FileNotFoundError):
            stamp = self.folder.stat().st_mtime_ns
        if stamp == self._unchanged_stamp:
            return
        is_old = time.time_ns() - stamp > _TIME_STAMP_NANOSECONDS
        paths = set(self.paths())
        if self._seen - paths:
            self.locations, self.damaged, self._seen = {}, {}, set()
        for path in paths - self._seen:
            with unless_removed():
                self._take_in(path)
        self._seen, self._unchanged_stamp = paths, stamp if is_old else None

    def _take_in(self, path: Path) -> None:
        try:
            attributes, offset = _read_index(path)
        except DamagedFile as error:
            self.damaged[path] = error
            return
        for run_id, (start, size, checksum) in attributes["runs"].items():
            if run_id not in self.locations or path < self.locations[run_id].path:
                self.locations[run_id] = InBundle(path, offset + start, size, checksum)
