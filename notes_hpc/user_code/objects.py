"""Classes that a script or notebook passes to `run`. They are hashed and sent as they stand in memory."""

import dis
import functools
import io
import pickle
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from notes_hpc.errors import InputError
from notes_hpc.settings import digest
from notes_hpc.user_code.finding import IMPORT_FUNCTIONS, PACKAGE_FILE, file_of, is_local
from notes_hpc.user_code.loading import compiled_digest, importer

_MEMOISED = type(functools.cache(len))
_METHODS = (FunctionType, classmethod, staticmethod, property)
_CODE_PARTS = ("code", "consts", "names", "varnames", "freevars", "argcount", "flags", "exceptiontable")


def _is_local_module(module: ModuleType) -> bool:
    if module.__name__ == "__main__":
        return True
    folders = (Path(folder, PACKAGE_FILE) for folder in vars(module).get("__path__", ()))
    file = vars(module).get("__file__") or next(folders, None)
    return bool(file) and is_local(module.__name__, Path(str(file)).absolute(), Path.cwd())


def _is_compiled(module: ModuleType | None) -> bool:
    return str(getattr(module, "__file__", "")).endswith(".so")


def is_importable(definition: Any) -> bool:
    """Tell whether a class or function belongs to a library, where any process finds it by its name."""
    module = sys.modules.get(definition.__module__)
    if not module or (_is_local_module(module) and not _is_compiled(module)):
        return False
    if isinstance(definition, type) and "__module__" not in vars(definition):  # it is written in C
        return True
    return getattr(module, definition.__qualname__, None) is definition or (
        "." in definition.__qualname__ and "<locals>" not in definition.__qualname__
    )


def _contents(module: ModuleType) -> dict[str, Any]:
    left_out = ("__builtins__", "__cached__", "__loader__", "__spec__", "__warningregistry__")
    contents = {name: value for name, value in vars(module).items() if name not in left_out}
    return contents | ({"__path__": list(module.__path__)} if "__path__" in contents else {})


class _Hasher:
    """Digests of Python objects that are the same in every process, as their pickles are not."""

    def __init__(self) -> None:
        self.definitions: list[Any] = []  # the user's classes, functions and modules that were met
        self._known: dict[int, str] = {}

    def digest(self, value: Any) -> str:
        if value is None or type(value) in (bool, int, float, complex, str):
            return repr(value)
        if isinstance(value, bytes | bytearray):
            return digest(bytes(value))
        if id(value) not in self._known:
            self._known[id(value)] = getattr(value, "__name__", "") if callable(value) else "itself"
            count = len(self.definitions)
            parts = list(map(self.digest, self._parts(value)))
            result = digest(repr([type(value).__name__, *parts]).encode())
            if not any(value is one for one in self.definitions[count : count + 1]):
                del self._known[id(value)]  # nothing keeps it alive, so its id may pass to another
                return result
            self._known[id(value)] = result
        return self._known[id(value)]

    def _parts(self, value: Any) -> list[Any]:
        if type(value) in (tuple, list):
            return list(value)
        if type(value) is dict:
            return list(value.items())
        if isinstance(value, set | frozenset):
            return sorted(map(self.digest, sorted(value, key=repr)))
        if isinstance(value, CodeType):
            return [getattr(value, f"co_{part}") for part in _CODE_PARTS]
        if isinstance(value, ModuleType):
            return self._module_parts(value)
        if isinstance(value, type | FunctionType | _MEMOISED):
            if is_importable(value):
                return [value.__qualname__, sys.modules[value.__module__]]
            self.definitions.append(value)
            if isinstance(value, type):
                return _class_parts(value)
            return _function_parts(value) if isinstance(value, FunctionType) else [value.__wrapped__]
        if type(value).__module__.startswith("numba.") and hasattr(value, "py_func"):
            return [value.py_func, value.targetoptions]
        reduce = cloudpickle.Pickler.dispatch_table.get(type(value))
        reduced = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(reduced, str):  # the name of a library's global
            return [reduced]
        return [list(part) if isinstance(part, Iterator) else part for part in reduced]

    def _module_parts(self, module: ModuleType) -> list[Any]:
        if not _is_local_module(module):
            return [module.__name__]
        if _is_compiled(module):
            return [compiled_digest(Path(str(module.__file__)))]
        self.definitions.append(module)
        return sorted((name, value) for name, value in vars(module).items() if not name.startswith("__"))


def _class_parts(cls: Any) -> list[Any]:
    """What Python and pydantic derive from a class's body is left out, since it differs between processes."""
    if vars(cls).get("__pydantic_complete__"):
        cls.__pydantic_parent_namespace__ = None  # the locals around its definition, which need not pickle
    written = [
        (name, value)
        for name, value in vars(cls).items()
        if isinstance(value, _METHODS) or not name.startswith(("__", "_abc_"))
    ]
    fields = vars(cls).get("__pydantic_fields__", {}).values()
    types = [(field.annotation, field.metadata) for field in fields]
    return [cls.__name__, cls.__bases__, sorted(written), types, vars(cls).get("__private_attributes__")]


def _function_parts(function: FunctionType) -> list[Any]:
    scope = function.__globals__
    steps = list(_instructions(function.__code__))
    used = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")} & scope.keys()
    cells = []
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it has no value yet
            cells.append(cell.cell_contents)
    defaults = function.__defaults__, function.__kwdefaults__
    imported = list(_imported_modules(steps, scope.get("__package__")))
    return [function.__code__, defaults, cells, {name: scope[name] for name in sorted(used)}, imported]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from (step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _imported_modules(steps: list[dis.Instruction], package: str | None) -> Iterator[ModuleType]:
    """Import now, and yield, the local modules that a function imports when it is called."""
    names = []
    for place, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            name = "." * steps[place - 2].argval + step.argval
            members = steps[place - 1].argval or ()
            names += [name, *(f"{name}.{one}" if step.argval else name + one for one in members)]
        elif step.opname == "LOAD_CONST" and place and steps[place - 1].argval in tuple(IMPORT_FUNCTIONS):
            names.append(str(step.argval))
    for name in names:
        with suppress(ImportError, ValueError):  # it is optional, or is not a module
            whole = resolve_name(name, package)
            top = whole.partition(".")[0]
            if (file := file_of(top, Path.cwd())) and is_local(top, file, Path.cwd()):
                yield from (import_module(whole), import_module(top))


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """A pickler that refers to the definitions in `shipments` instead of repeating them."""

    def reducer_override(self, value: Any) -> Any:
        """Pickle a shipped definition as its place, and anything else as cloudpickle does."""
        if place := _places.get(id(value)):
            return _shipped, place
        return super().reducer_override(value)


class _ValuePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType) and _is_local_module(value) and not _is_compiled(value):
            return ModuleType, (value.__name__,), _contents(value)  # as state, since modules form cycles
        if isinstance(value, _MEMOISED) and not is_importable(value):
            parameters = value.cache_parameters()
            return _memoised, (value.__wrapped__, parameters["maxsize"], parameters["typed"])
        return super().reducer_override(value)


def _memoised(function: Any, maxsize: int | None, typed: bool) -> Any:
    return functools.lru_cache(maxsize, typed)(function)


# Each class is pickled once, with all that it uses, and each worker loads that once and so keeps its caches.
shipments: dict[str, bytes] = {}
_definitions: dict[str, list[Any]] = {}
_places: dict[int, tuple[str, int]] = {}


def _shipped(key: str, place: int) -> Any:
    return _definitions[key][place]


def _remember(key: str, content: bytes, definitions: list[Any]) -> None:
    shipments[key], _definitions[key] = content, definitions
    _places.update({id(one): (key, place) for place, one in enumerate(definitions)})


def forget_shipments() -> None:
    """Drop the classes of a job that has ended."""
    for table in (shipments, _definitions, _places):
        table.clear()


def digest_of(value: object) -> str:
    """Return a digest of a value, and of all the user's code and data that it refers to."""
    return _Hasher().digest(value)


def ship(cls: type) -> str:
    """Make a class ready to send to workers. Return a digest of its code and of the globals that it uses."""
    hasher, content = _Hasher(), io.BytesIO()
    try:
        digest_of(cls)  # the imports inside functions add submodules to packages, so they come first
        result = hasher.digest(cls)
        with ExitStack() as stack:
            homes = {getattr(one, "__module__", None) for one in hasher.definitions}
            for name in (homes & sys.modules.keys()) - cloudpickle.list_registry_pickle_by_value():
                if _is_local_module(module := sys.modules[name]):
                    cloudpickle.register_pickle_by_value(module)
                    stack.callback(cloudpickle.unregister_pickle_by_value, module)
            _ValuePickler(content).dump(hasher.definitions)
    except (TypeError, ValueError, AttributeError, RecursionError, pickle.PicklingError) as error:
        raise InputError(
            f"{cls.__name__} uses a global that cannot be sent to workers ({error}): create that inside a"
            ' function, or put the class in a file and name it as kind = "module:Class"'
        ) from None
    _remember(uuid.uuid4().hex, content.getvalue(), hasher.definitions)
    return result


def receive(key: str, content: bytes) -> None:
    """Load one of another process's `shipments`, unless this process has already done so."""
    if key not in shipments:
        importer.search_in(None)
        definitions = pickle.loads(content)
        modules = (one for one in definitions if isinstance(one, ModuleType) and one.__name__ != "__main__")
        sys.modules.update({module.__name__: module for module in modules})  # for imports inside functions
        _remember(key, content, definitions)
