"""Writing into an export folder, so that nothing in it is stale and nothing of the user's is lost."""

import itertools
import tempfile
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from notes_hpc.errors import StorageError
from notes_hpc.postprocess.sheet import SUFFIX, Record, read_sheet
from notes_hpc.runtime.progress import say
from notes_hpc.settings import digest

_SET_ASIDE = "earlier"


class ExportFolder:
    """A folder that may hold earlier exports and other files. `formats` are all that `export` can write."""

    def __init__(self, path: Path, formats: Collection[str]) -> None:
        self.path, self._formats = path, formats
        self.records = [record for sheet in sorted(path.glob(f"*.{SUFFIX}")) if (record := read_sheet(sheet))]

    def files_of(self, record: Record) -> dict[str, Path]:
        """Give the files of an earlier export that are still there, by format, with its sheet."""
        written = [*record.digests, SUFFIX] if record.digests else self._formats
        paths = {name: record.path.with_suffix(f".{name}") for name in self._formats if name in written}
        return {name: path for name, path in paths.items() if path.is_file()}

    def write(
        self, contents: Mapping[str, bytes], replaced: Iterable[Record], superseded: Iterable[Record]
    ) -> None:
        """Write files by name, in place of the `replaced` exports of the same runs.

        A file is deleted only if it is as `export` wrote it and is now written again. Anything else that is
        in the way moves to a new subfolder, as do the `superseded` exports of runs that are no longer best.
        """
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.path, prefix=".") as scratch:
                for name, content in contents.items():  # first, so that a full disk costs no old file
                    Path(scratch, name).write_bytes(content)
                kept = {path for record in superseded for path in self.files_of(record).values()}
                for record in replaced:
                    for name, path in self.files_of(record).items():
                        if digest(path.read_bytes()) == record.digests.get(name):
                            path.unlink()
                        else:
                            kept.add(path)
                self._set_aside(kept | {self.path / name for name in contents if (self.path / name).exists()})
                for name in contents:
                    Path(scratch, name).replace(self.path / name)
        except OSError as error:
            raise StorageError(f"cannot write to {self.path}: {error.strerror or error}") from None

    def _set_aside(self, paths: Collection[Path]) -> None:
        if paths:
            numbered = (self.path / _SET_ASIDE / str(number) for number in itertools.count(1))
            folder = next(folder for folder in numbered if not folder.exists())
            folder.mkdir(parents=True)
            for path in paths:
                path.rename(folder / path.name)
            say(f"files that were edited, or whose run is no longer the best, are now in {folder}")
