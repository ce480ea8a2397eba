"""From a job's `kind` to a Problem class: one of ours, or the user's own."""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from notes_hpc.errors import InputError
from notes_hpc.problems.base import Cost, Problem
from notes_hpc.settings import brief, digest, read_file, unknown

_BUILT_IN = {
    "metagrating": "notes_hpc.problems.metagrating.problem:Metagrating",
    "mbb": "notes_hpc.problems.elasticity.beam:MBBBeam",
    "elasticity": "notes_hpc.problems.elasticity.described:ElasticStructure",
}


class Kind(NamedTuple):
    name: str
    problem_class: type[Problem]
    source_digest: str = ""  # of the user's module and input files, so that an edit never reuses old results

    @property
    def key(self) -> str:
        return f"{self.name} {self.source_digest}".strip()

    def problem(self, table: Mapping[str, Any]) -> Problem:
        problem = self.problem_class(**table)
        if self.source_digest:
            shape, cost = problem.shape, problem.cost()
            if not (isinstance(shape, tuple) and shape and all(type(n) is int and n > 0 for n in shape)):
                raise InputError(f"shape must be a property, a tuple of positive int, not {brief(shape)}")
            if not (isinstance(cost, Cost) and isinstance(cost.seconds, int | float)):
                raise InputError(f"cost() must give a notes_hpc.Cost, in plain numbers, not {brief(cost)}")
        return problem


class Source(NamedTuple):
    """A module from beside a job. Workers are sent its text, so they run what the driver hashed."""

    module: str
    path: Path
    folder: Path  # where its own imports are found
    text: bytes


loaded_sources: dict[str, Source] = {}


def load_source(source: Source) -> ModuleType:
    if source.module not in loaded_sources:
        if str(source.folder) not in sys.path:
            sys.path.append(str(source.folder))
        module = sys.modules[source.module] = ModuleType(source.module)
        module.__file__ = str(source.path)
        exec(compile(source.text, source.path, "exec"), module.__dict__)
        loaded_sources[source.module] = source
    return sys.modules[source.module]


def built_in(name: str) -> type[Problem] | None:
    """One of our own problems. No other module is imported, whatever the name."""
    module_name, _, class_name = _BUILT_IN.get(name, "").partition(":")
    return getattr(import_module(module_name), class_name) if class_name else None


def built_in_classes() -> dict[str, type[Problem]]:
    """Import every built-in problem, and give the classes by their `kind`."""
    return {name: problem_class for name in _BUILT_IN if (problem_class := built_in(name))}


def physics_of(problem_class: type[Problem]) -> str:
    """Name the built-in kind that can draw and export this class's designs, or give an empty name."""
    for name, path in _BUILT_IN.items():
        for base in problem_class.__mro__:
            if f"{base.__module__}:{base.__name__}" == path:
                members = problem_class.device_members
                return name if all(getattr(problem_class, m) is getattr(base, m) for m in members) else ""
    return ""


def resolved_settings(labels: Mapping[str, Any]) -> dict[str, Any]:
    """Give a problem's settings from a run's dotted labels, as they resolved, so that no file is needed."""
    own = {key.removeprefix("problem."): value for key, value in labels.items() if key.startswith("problem.")}
    given = [key for key in own if key not in ("kind", "revision") and not key.endswith("_resolved")]
    return {key: own.get(f"{key}_resolved", own[key]) for key in given}


def rebuild(kind: str, labels: Mapping[str, Any]) -> Problem | None:
    """Build a built-in problem from a run's labels, running no stored code. Give None if that cannot be."""
    if problem_class := built_in(kind):
        usable = problem_class.model_fields.keys() - problem_class.code_settings
        settings = resolved_settings(labels)
        # A subclass adds settings of its own, but one that the kind itself lacks is from a later version.
        if labels["problem.kind"] != kind or settings.keys() <= problem_class.model_fields.keys():
            with suppress(InputError):
                return problem_class(**{key: value for key, value in settings.items() if key in usable})
    return None


def find_kind(name: object, folder: Path, file_beside_job: Callable[[str], Path | None]) -> Kind:
    if name is None:
        raise InputError(f"kind is required: {', '.join(_BUILT_IN)} or module:Class")
    name = str(name)
    if ours := built_in(name):
        return Kind(name, ours)
    module_name, _, class_name = name.partition(":")
    if not class_name:
        raise unknown("kind", name, [*_BUILT_IN, "module:Class"])

    try:
        if path := file_beside_job(f"{module_name}.py"):
            text = read_file(path, "module")
            module = load_source(Source(f"{module_name}_{digest(text)}", path, folder, text))
        else:
            module = import_module(module_name)
            text = Path(str(module.__file__)).read_bytes()
    except Exception as error:
        raise InputError(f"cannot import {module_name} for {name}: {type(error).__name__}: {error}") from None
    problem_class = getattr(module, class_name, None)
    if not (isinstance(problem_class, type) and issubclass(problem_class, Problem)):
        raise InputError(f"{module_name} has no subclass of notes_hpc.Problem named {class_name}")
    if missing := sorted(problem_class.__abstractmethods__ | ({"maximise"} - set(dir(problem_class)))):
        raise InputError(f"{name} must define {', '.join(missing)}")
    return Kind(name, problem_class, digest(text))
