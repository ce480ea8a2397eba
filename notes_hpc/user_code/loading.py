"""Importing local modules from the very text that was hashed, in the driver and in each worker."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from notes_hpc.errors import InputError
from notes_hpc.settings import digest, read_file
from notes_hpc.user_code.finding import PACKAGE_FILE, find_spec, local_modules


class Source(NamedTuple):
    """The text of one local module."""

    home: Path  # where the user keeps it, which is its `__file__`
    path: Path  # where it was read, which for a frozen job is the copy in the store
    text: bytes


class _Importer(MetaPathFinder, Loader):
    """Serves the modules that it has been given, ahead of any file."""

    def __init__(self) -> None:
        self.sources: dict[str, Source] = {}
        self.folder: Path | None = None
        self._added_path: str | None = None
        self._displaced: dict[str, ModuleType] = {}  # imported by the user's script, perhaps before an edit

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        source = self.sources.get(name)
        return spec_from_file_location(name, source.home, loader=self) if source else None

    def is_package(self, name: str) -> bool:
        return self.sources[name].home.name == PACKAGE_FILE

    def exec_module(self, module: ModuleType) -> None:
        for name, loaded in list(sys.modules.items()):  # compiled submodules cannot be loaded a second time
            parent, _, child = name.rpartition(".")
            if parent == module.__name__:
                setattr(module, child, loaded)
        source = self.sources[module.__name__]
        exec(compile(source.text, source.path, "exec", dont_inherit=True), module.__dict__)

    def install(self, sources: Mapping[str, Source], folder: Path | None) -> None:
        """Serve these too. If any of them is loaded in another version, all are loaded again."""
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)
        if folder != self.folder:
            self.search_in(folder)
        new = {name for name, source in sources.items() if self.sources.get(name) != source}
        foreign = (new - self.sources.keys()) & sys.modules.keys()
        self._displaced |= {name: sys.modules[name] for name in foreign}
        self.sources |= sources
        if new & sys.modules.keys():
            self._unload()

    def search_in(self, folder: Path | None) -> None:
        """Serve nothing, put back what was displaced, and let imports find files in `folder` alone."""
        self._unload()
        sys.modules.update(self._displaced)
        if self._added_path in sys.path:
            sys.path.remove(self._added_path)
        self.sources, self._displaced, self.folder, self._added_path = {}, {}, folder, None
        if folder and str(folder) not in sys.path:
            sys.path.append(str(folder))
            self._added_path = str(folder)

    def _unload(self) -> None:
        for name in self.sources:
            sys.modules.pop(name, None)


importer = _Importer()
_compiled_digests: dict[Path, str] = {}


def load_module(
    name: str, folder: Path, locate: Callable[[str], Path | None], files: dict[str, str]
) -> tuple[ModuleType, str]:
    """Import a module, and return it with a digest of its code and of every local module that it needs.

    `files` gives each such module's file, from `folder`. It is filled in, unless a frozen job has done so.
    `locate` gives the path at which to read one of those files, or None if it does not exist.
    """
    importer.install({}, folder)
    alias, is_frozen = name, bool(files)
    home = folder / f"{name}.py" if locate(f"{name}.py") else None
    if home and (other := find_spec(name, folder)) and other.origin != str(home):
        alias = f"{name}_beside_job"  # so that a job's `signal.py` does not replace the one that others use

    def find() -> dict[str, str]:
        found = sorted(local_modules(name, folder, home and locate(home.name)).items())
        return {one: _relative(home if home and one == name else path, folder) for one, path in found}

    def load() -> dict[str, Source]:
        sources = {one: _read(file, folder, locate) for one, file in files.items() if file.endswith(".py")}
        importer.install({alias if one == name else one: source for one, source in sources.items()}, folder)
        import_module(alias)
        return sources

    files |= files or find()
    sources = load()
    while not is_frozen and (found := find()).keys() - files.keys():  # it has extended sys.path
        files |= found
        sources = load()

    module = sys.modules[alias]
    digests = {one: digest(source.text) for one, source in sources.items() if source.text}
    digests |= {one: compiled_digest(folder / file) for one, file in files.items() if one not in sources}
    own = digests.pop(name, None) or digest(Path(str(module.__file__)).read_bytes())
    return module, digest({"module": own, "imports": digests}) if digests else own


def _relative(path: Path, folder: Path) -> str:
    return str(path.relative_to(folder) if path.is_relative_to(folder) else path)


def _read(file: str, folder: Path, locate: Callable[[str], Path | None]) -> Source:
    home, path = folder / file, locate(file)
    if not path and home.name == PACKAGE_FILE:
        return Source(home, home, b"")
    if not path:
        raise InputError(f"the module {file} is missing")
    return Source(home, path, read_file(path, "module"))


def compiled_digest(path: Path) -> str:
    """Return the digest of a compiled module, which Python can load only once."""
    current = digest(read_file(path, "module"))
    if _compiled_digests.setdefault(path, current) != current:
        raise InputError(f"{path} has been rebuilt since this process may have loaded it: restart Python")
    return current
