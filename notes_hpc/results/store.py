"""The results folder: its layout, its format version, and writes that are whole or absent."""

import json
import os
import re
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from shutil import rmtree
from typing import Any, Literal, Self

from notes_hpc.arrays import NamedArrays
from notes_hpc.errors import InputError, StorageError
from notes_hpc.results import locks, record
from notes_hpc.settings import expand_home

FORMAT_VERSION = 1
# Names a file that any saved work removes. Its survival tells a requeued job that it is stuck.
STALL_MARKER_VARIABLE = "NOTES_HPC_STALL_MARKER"

_MARKER = "notes-hpc-store.json"
_RECORD_NAME = re.compile(rf"([0-9a-f]+(?:-\d+)?){re.escape(record.SUFFIX)}")
_ABANDONED_AFTER_SECONDS = 24 * 3600

type Shelf = Literal["runs", "failures", "checkpoints", "datasets"]


@dataclass(frozen=True)
class Store:
    root: Path

    @classmethod
    def open(cls, folder: str | Path) -> Self:
        store = cls.inspect(folder)
        if not (store.root / _MARKER).exists():
            raise InputError(f"{folder} holds no notes-hpc results")
        return store

    @classmethod
    def inspect(cls, folder: str | Path) -> Self:
        """The store that is there or could be made there. Nothing is written."""
        root = expand_home(folder).absolute()
        try:
            # Listed before the marker is read, since another driver may be creating the store.
            occupied = any(not entry.name.startswith((_MARKER, "lost+found")) for entry in root.iterdir())
        except FileNotFoundError:
            occupied = False
        except OSError as error:
            raise InputError(f"cannot use {folder} for results: {error.strerror}") from None
        try:
            version = int(json.loads((root / _MARKER).read_bytes())["format"])
        except FileNotFoundError:
            if occupied:
                raise InputError(f"{folder} holds other files and is not a notes-hpc store") from None
            return cls(root)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"cannot read the store's format from {root / _MARKER}: {error}") from None
        if version > FORMAT_VERSION:
            raise InputError(
                f"{folder} is a store of format {version}, newer than this notes-hpc reads"
                f" ({FORMAT_VERSION}): upgrade notes-hpc"
            )
        return cls(root)

    def create(self) -> None:
        if not (self.root / _MARKER).exists():
            content = json.dumps({"format": FORMAT_VERSION}).encode()
            self.write(self.root / _MARKER, content, self.root / f"{_MARKER}.{uuid.uuid4().hex}")

    @contextmanager
    def writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(
                f"cannot write to {self.root}: {error.strerror or error}."
                " What it holds is intact: put that right, then run the same command to carry on"
            ) from None

    def scratch(self) -> Path:
        """An unused name on the store's own file system."""
        (self.root / "scratch").mkdir(exist_ok=True)
        return self.root / "scratch" / uuid.uuid4().hex

    def tidy(self) -> None:
        """Remove what killed processes left, once no live one can own it."""
        for key in self.keys("checkpoints") & self.keys("runs"):
            self.remove("checkpoints", key)
        for path in self.root.glob("locks/*"):
            if not path.name.startswith("stop-"):
                with self.claim(path.name):
                    pass
        for path in self.root.glob("scratch/*"):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                    (rmtree if path.is_dir() else os.unlink)(path)

    def write(self, path: Path, content: bytes, temporary: Path | None = None) -> None:
        with self.writing():
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary = temporary or self.scratch()
            try:
                with temporary.open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                temporary.replace(path)
            finally:
                temporary.unlink(missing_ok=True)

    def write_once(self, path: Path, content: bytes) -> None:
        """A copy that is already there is kept only if it is true: workers load these as models and code."""
        with suppress(OSError):
            if path.stat().st_size == len(content) and path.read_bytes() == content:
                return
        self.write(path, content)

    def path(self, shelf: Shelf, key: str) -> Path:
        return self.root / shelf / (key + record.SUFFIX)

    def keys(self, shelf: Shelf) -> set[str]:
        try:
            names = os.listdir(self.root / shelf)  # noqa: PTH208 - several times faster than iterdir
        except FileNotFoundError:
            return set()
        # Anything else is litter, such as "x copy.zarr.zip" or the ._ files of macOS.
        return {match[1] for match in map(_RECORD_NAME.fullmatch, names) if match}

    def save(self, shelf: Shelf, key: str, attributes: dict[str, Any], arrays: NamedArrays) -> None:
        self.write(self.path(shelf, key), record.encode(attributes, arrays))
        if marker := os.environ.get(STALL_MARKER_VARIABLE):
            Path(marker).unlink(missing_ok=True)

    def load(self, shelf: Shelf, key: str) -> NamedArrays | None:
        with locks.unless_removed():
            return record.read_arrays(self.path(shelf, key))
        return None

    def remove(self, shelf: Shelf, key: str) -> None:
        with self.writing():
            self.path(shelf, key).unlink(missing_ok=True)

    def model_path(self, key: str) -> Path:
        return self.root / "models" / f"{key}.safetensors"

    def input_path(self, key: str, name: str) -> Path:
        return self.root / "inputs" / key / name

    def job_path(self, key: str) -> Path:
        return self.root / "jobs" / f"{key}.json"

    def jobs(self) -> list[dict[str, Any]]:
        """Each set of runs that a job has asked of this store, oldest first."""
        paths = sorted(self.root.glob("jobs/[!.]*.json"), key=lambda path: path.stat().st_mtime)
        jobs = {}
        for path in paths:
            try:
                job = json.loads(path.read_bytes())
                jobs[job["key"]] = job
            except (ValueError, KeyError, TypeError) as error:
                raise InputError(f"{path} is damaged ({error}): run its job again, or delete it") from None
        return list(jobs.values())

    def lock_path(self, key: str) -> Path:
        return self.root / "locks" / key

    def claim(self, key: str) -> AbstractContextManager[bool]:
        """Hold `key` for the block, which is told False if another process has it."""
        with self.writing():
            self.lock_path(key).parent.mkdir(exist_ok=True)
            return locks.releasing(locks.acquire(self.lock_path(key)))

    @contextmanager
    def in_turn(self, key: str, while_waiting: Callable[[], None]) -> Iterator[None]:
        """Hold `key` for the block, once no other process has it."""
        while True:
            with self.claim(key) as claimed:
                if claimed:
                    yield
                    return
            while_waiting()
            time.sleep(0.5)

    def held_locks(self) -> set[str]:
        return {path.name for path in self.root.glob("locks/*") if locks.is_held(path)}
