"""The results folder: its layout, its format version, and writes that are whole or absent."""

import errno
import json
import logging
import os
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from shutil import rmtree
from typing import Any, Literal, Self

from notes_hpc.arrays import NamedArrays
from notes_hpc.errors import InputError, StorageError
from notes_hpc.results import locks, record
from notes_hpc.results.bundles import Bundle, BundleIndex
from notes_hpc.results.record import Attributes, DamagedFile, Location, Members
from notes_hpc.settings import expand_home

# A store has format 1 until it gets its first bundle, so that older releases read it for as long as they can.
FORMAT_VERSION = 2
# Names a file that any saved work removes. Its survival tells a requeued job that it is stuck.
STALL_MARKER_VARIABLE = "NOTES_HPC_STALL_MARKER"

_MARKER = "notes-hpc-store.json"
_RECORD_NAME = re.compile(rf"([0-9a-f]+(?:-\d+)?){re.escape(record.SUFFIX)}")
# No other program's folder has such a file, or all of these folders.
_OWN_FILE = re.compile(r"[0-9a-f]{16,}(-\d+)?\.(zarr\.zip|json|safetensors)")
_TELLING_FOLDERS = ("jobs", "runs", "bundles", "checkpoints", "failures", "datasets", "models")
_OWN_FOLDERS = {"jobs", "locks", "scratch"}
_RUN_ATTRIBUTES = {"row", "settings", "case", "cost_class", "maximise", "shape"}
_ABANDONED_AFTER_SECONDS = 24 * 3600

type RecordKind = Literal["runs", "failures", "checkpoints", "datasets"]
type OnDamage = Callable[[InputError], object]


def warn(problem: object) -> None:
    """Name a file that is being left out. This goes to stderr, unless the program has set up logging."""
    logging.getLogger("notes_hpc").warning("warning: %s", problem)


class Store:
    """A folder of results, which any number of processes may read and add to at once."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.bundles = BundleIndex(root / "bundles")
        self._checked: set[str] = set()

    def __reduce__(self) -> tuple[type[Self], tuple[Path]]:
        """A worker is sent the path alone, without the index of the bundles."""
        return type(self), (self.root,)

    @classmethod
    def open(cls, folder: str | Path) -> Self:
        """Return the store that is in a folder. Nothing is written."""
        store = cls.inspect(folder)
        if not (store._marked_format() or store._is_recognised()):
            raise InputError(f"{folder} holds no notes-hpc results")
        return store

    @classmethod
    def inspect(cls, folder: str | Path) -> Self:
        """Return the store that is in a folder, or could be made there. Nothing is written."""
        store = cls(expand_home(folder).absolute())
        try:
            # Listed before the marker is read, since another driver may be creating the store.
            occupied = any(not one.name.startswith((_MARKER, "lost+found")) for one in store.root.iterdir())
        except FileNotFoundError:
            occupied = False
        except OSError as error:
            raise InputError(f"cannot use {folder} for results: {error.strerror}") from None
        version = store._marked_format()
        if occupied and not version and not store._is_recognised():
            raise InputError(f"{folder} holds other files and is not a notes-hpc store")
        if version > FORMAT_VERSION:
            raise InputError(
                f"{folder} is a store of format {version}, newer than this notes-hpc reads"
                f" ({FORMAT_VERSION}): upgrade notes-hpc"
            )
        return store

    def _marked_format(self) -> int:
        """Return the format that the marker file gives, or 0 if that file is lost or damaged."""
        try:
            return int(json.loads((self.root / _MARKER).read_bytes())["format"])
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return 0
        except OSError as error:
            raise InputError(f"cannot read the store's format from {self.root / _MARKER}: {error}") from None

    def _is_recognised(self) -> bool:
        """Whether the contents show it to be a store. A purge of old files takes the marker first."""
        names = (path.name for folder in _TELLING_FOLDERS for path in self.root.glob(f"{folder}/*"))
        has_own_folders = all((self.root / folder).is_dir() for folder in _OWN_FOLDERS)
        return has_own_folders or any(map(_OWN_FILE.fullmatch, names))

    def create(self) -> None:
        """Make the folder a store, or restore its marker file."""
        marked = self._marked_format()
        if marked < FORMAT_VERSION and self.bundles.paths():
            self._mark(FORMAT_VERSION)
        elif not marked:
            self._mark(1)

    def _mark(self, version: int) -> None:
        content = json.dumps({"format": version}).encode()
        self.write(self.root / _MARKER, content, self.root / f"{_MARKER}.{uuid.uuid4().hex}")

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Turn a failed write in the block into a `StorageError`."""
        try:
            yield
        except OSError as error:
            raise StorageError(
                f"cannot write to {self.root}: {error.strerror or error}."
                " What it holds is intact: put that right, then run the same command to carry on"
            ) from None

    def scratch(self) -> Path:
        """Return an unused name on the store's own file system."""
        (self.root / "scratch").mkdir(exist_ok=True)
        return self.root / "scratch" / uuid.uuid4().hex

    def tidy(self) -> None:
        """Remove what killed processes left, once no live one can own it."""
        for key in self.keys("checkpoints") & self.keys("runs"):
            self.remove("checkpoints", key)
        names = {path.name for path in self.locks_folder.glob("*")}
        for name in names - self.held(names):
            if not name.startswith(("stop-", locks.FILE_PREFIX)):
                with suppress(OSError):
                    (self.locks_folder / name).unlink()
        for path in self.root.glob("scratch/*"):
            with suppress(OSError):
                if time.time() - path.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                    (rmtree if path.is_dir() else os.unlink)(path)

    def write(
        self, path: Path, content: bytes, temporary: Path | None = None, *, replace: bool = True
    ) -> None:
        """Write a file so that it is whole or absent. Without `replace`, the first writer's file stays."""
        with self.writing():
            path.parent.mkdir(parents=True, exist_ok=True)
            temporary = temporary or self.scratch()
            try:
                with temporary.open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                if replace:
                    temporary.replace(path)
                else:
                    _place_if_absent(temporary, path)
            finally:
                temporary.unlink(missing_ok=True)

    def write_once(self, path: Path, content: bytes) -> None:
        """Write a file unless it has this content already. Workers load such copies as models and code."""
        with suppress(OSError):
            if path.stat().st_size == len(content) and path.read_bytes() == content:
                return
        self.write(path, content)

    def path(self, kind: RecordKind, key: str) -> Path:
        """Return the path that a record has if it is not in a bundle."""
        return self.root / kind / (key + record.SUFFIX)

    def locate(self, run_id: str) -> Location:
        """Find a finished run's record, for the functions of `record` to read."""
        path = self.path("runs", run_id)
        if path.is_file():
            return path
        if run_id not in self.bundles.locations or not self.bundles.locations[run_id].path.exists():
            self.bundles.refresh()
        if run_id not in self.bundles.locations:
            raise InputError(f"{self.root} has no finished run {run_id!r}")
        return self.bundles.locations[run_id]

    def files(self, kind: RecordKind) -> set[str]:
        """List the keys of the records that have files of their own."""
        try:
            names = os.listdir(self.root / kind)  # noqa: PTH208 - several times faster than iterdir
        except FileNotFoundError:
            return set()
        # Anything else is litter, such as "x copy.zarr.zip" or the ._ files of macOS.
        return {match[1] for match in map(_RECORD_NAME.fullmatch, names) if match}

    def keys(self, kind: RecordKind) -> set[str]:
        """List the keys of all the records of a kind, those in bundles included."""
        if kind != "runs":
            return self.files(kind)
        self.bundles.refresh()
        return self.files(kind) | self.bundles.locations.keys()

    def save(self, kind: RecordKind, key: str, attributes: Attributes, arrays: NamedArrays) -> None:
        """Encode a record, and write it as `save_members` does."""
        self.save_members(kind, key, record.encode(attributes, arrays))

    def save_members(self, kind: RecordKind, key: str, members: Members) -> None:
        """Write a record to a file of its own. A finished run or dataset that is there already stays."""
        replace = kind in ("checkpoints", "failures") or self._is_damaged(self.path(kind, key))
        self.write(self.path(kind, key), record.zipped(members), replace=replace)
        _note_progress()

    def save_bundle(self, bundle: Bundle) -> None:
        """Write finished runs as one file."""
        if len(bundle.records) == 1:
            self.save_members("runs", *next(iter(bundle.records.items())))
        elif bundle.records:
            if self._marked_format() < FORMAT_VERSION:
                self._mark(FORMAT_VERSION)
            self.write(self.bundles.folder / bundle.new_name(), bundle.encode())
            _note_progress()

    def has(self, kind: RecordKind, key: str) -> bool:
        """Whether a record has a file of its own that is not cut short."""
        return self.path(kind, key).exists() and not self._is_damaged(self.path(kind, key))

    @staticmethod
    def _is_damaged(path: Path) -> bool:
        try:
            with locks.unless_removed():
                record.read_attributes(path)
        except DamagedFile:
            return True
        return False

    def load(self, kind: RecordKind, key: str) -> NamedArrays | None:
        """Read a record's arrays, or return None if its file has gone."""
        with locks.unless_removed():
            return record.read_arrays(self.locate(key) if kind == "runs" else self.path(kind, key))
        return None

    def remove(self, kind: RecordKind, key: str) -> None:
        """Delete a record's own file, if it has one."""
        with self.writing():
            self.path(kind, key).unlink(missing_ok=True)

    def read_run(self, kind: RecordKind, run_id: str) -> Attributes | None:
        """Read the attributes in a run's own file. Gives None if it has gone, or is a training's."""
        path = self.path(kind, run_id)
        with locks.unless_removed():
            run = record.read_attributes(path)
            if run.keys() >= _RUN_ATTRIBUTES and run["row"].get("run") == run_id:
                return run
            if "row" in run or kind != "checkpoints":
                raise DamagedFile(path, "it is not the record of this run")
        return None

    def find_damage(self, run_ids: Iterable[str]) -> dict[Path, DamagedFile]:
        """Check every byte of these runs' results and failures, and the list of runs in every bundle."""
        finished, failed = self.keys("runs"), self.keys("failures")
        damaged = dict(self.bundles.damaged)
        for run_id in (finished | failed).intersection(run_ids) - self._checked:
            try:
                if run_id in finished:
                    with locks.unless_removed():
                        record.read_members(self.locate(run_id), ["design", "objectives"])
                self.read_run("runs" if run_id in finished else "failures", run_id)
                self._checked.add(run_id)
            except DamagedFile as error:
                damaged[error.path] = error
        return damaged

    def set_aside(self, error: DamagedFile) -> None:
        """Move a damaged file into `damaged/`, so that what it held counts as still to do."""
        target = self.root / "damaged" / f"{error.path.parent.name}-{error.path.name}"
        with self.writing(), locks.unless_removed():
            target.parent.mkdir(exist_ok=True)
            error.path.replace(target)
            warn(f"{error.path} is damaged ({error.args[1]}), and has been moved to {target.parent}")

    def model_path(self, key: str) -> Path:
        """Return the path of a decoder that is trained in this store."""
        return self.root / "models" / f"{key}.safetensors"

    def input_path(self, key: str, name: str) -> Path:
        """Return the path of the copy of an input file, given the digest of its contents."""
        return self.root / "inputs" / key / name

    def job_path(self, key: str) -> Path:
        """Return the path of a frozen job."""
        return self.root / "jobs" / f"{key}.json"

    def jobs(self, on_damage: OnDamage = warn) -> list[dict[str, Any]]:
        """Read each set of runs that a job has asked of this store, oldest first."""
        jobs = {}
        for path in sorted(self.root.glob("jobs/[!.]*.json"), key=lambda path: path.stat().st_mtime):
            try:
                with record.reading(path) as file:
                    job = json.load(file)
                    jobs[job["key"]] = job
            except InputError as error:
                on_damage(error)
        return list(jobs.values())

    @property
    def locks_folder(self) -> Path:
        """The folder of the locks, and of the files that last only as long as a driver."""
        return self.root / "locks"

    @contextmanager
    def claim(self, key: str) -> Iterator[bool]:
        """Hold `key` for the block, which is told False if another process has it."""
        with closing(locks.Locks(self.locks_folder)) as own:
            with self.writing():
                claimed = own.acquire(key)
            yield claimed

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

    @contextmanager
    def announce(self, prefix: str) -> Iterator[Path]:
        """Keep a new file for the block. `announcements` tells whether its process is still alive."""
        path = self.locks_folder / f"{prefix}{uuid.uuid4().hex}"
        with self.claim(path.name):
            try:
                with self.writing():
                    path.touch()
                yield path
            finally:
                path.unlink(missing_ok=True)

    def announcements(self, prefix: str, *, alive: bool) -> list[Path]:
        """List the files of `announce` whose processes are alive, or those whose processes were killed."""
        paths = list(self.locks_folder.glob(f"{prefix}*"))
        held = self.held(path.name for path in paths) if paths else set()
        return [path for path in paths if (path.name in held) == alive]

    def held(self, keys: Iterable[str]) -> set[str]:
        """Return those of `keys` that some process holds."""
        return locks.held(self.locks_folder, keys)


def _place_if_absent(temporary: Path, path: Path) -> None:
    try:
        os.link(temporary, path)  # unlike a rename, this fails if the name is taken
    except FileExistsError:
        pass
    except OSError as error:
        if error.errno not in (errno.EPERM, errno.ENOSYS, errno.EOPNOTSUPP, errno.EXDEV):
            raise
        if not path.exists():  # the best that a file system without hard links allows
            temporary.replace(path)


def _note_progress() -> None:
    if marker := os.environ.get(STALL_MARKER_VARIABLE):
        Path(marker).unlink(missing_ok=True)
