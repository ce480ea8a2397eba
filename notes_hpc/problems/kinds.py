"""From a job's `kind` to a Problem class: one of ours, or the user's own."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from notes_hpc.errors import InputError
from notes_hpc.problems.base import Cost, Problem
from notes_hpc.problems.optimisers import GRADIENT_SOLVES
from notes_hpc.settings import brief, unknown

_BUILT_IN = {
    "metagrating": "notes_hpc.problems.metagrating.problem:Metagrating",
    "metasurface": "notes_hpc.problems.metasurface.problem:Metasurface",
    "mbb": "notes_hpc.problems.elasticity.problem:MBBBeam",
    "elasticity": "notes_hpc.problems.elasticity.problem:ElasticStructure",
}
_MAX_CONSTRAINTS = 32


class Kind(NamedTuple):
    """A problem class, under the name that a job gives it."""

    name: str
    problem_class: type[Problem]
    source_digest: str = ""  # of the user's code and input files, so that an edit never reuses old results

    @property
    def key(self) -> str:
        """What stands for this class in ids."""
        return f"{self.name} {self.source_digest}".strip()

    def problem(self, table: Mapping[str, Any]) -> Problem:
        """Build the problem from its settings, and check what a user's own class says of itself."""
        problem = self.problem_class(**table)
        if self.source_digest:
            shape, cost = problem.shape, problem.cost()
            if not (isinstance(shape, tuple) and shape and all(type(n) is int and n > 0 for n in shape)):
                raise InputError(f"shape must be a property, a tuple of positive int, not {brief(shape)}")
            if not (isinstance(cost, Cost) and isinstance(cost.seconds, int | float)):
                raise InputError(f"cost() must give a notes_hpc.Cost, in plain numbers, not {brief(cost)}")
            _check_constraints(problem)
        return problem


def _check_constraints(problem: Problem) -> None:
    names, solves = problem.constraint_names, problem.gradient_solves
    are_names = isinstance(names, tuple) and all(isinstance(one, str) and one.isidentifier() for one in names)
    if not are_names or len(set(names)) < len(names) or len(names) > _MAX_CONSTRAINTS:
        raise InputError(
            f"constraint_names must be a tuple of at most {_MAX_CONSTRAINTS} different names, made of"
            f" letters, digits and _, not {brief(names)}"
        )
    if type(solves) is not int or solves < GRADIENT_SOLVES:
        raise InputError(f"gradient_solves must be an int of at least {GRADIENT_SOLVES}, not {brief(solves)}")


def built_in(name: str) -> type[Problem] | None:
    """Return the built-in problem of this kind, or None. No other module is imported, whatever the name."""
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


def knows_constraints(problem: Problem, hook: str) -> bool:
    """Say whether the search that `hook` gives was written for the problem's constraints, if it has any.

    A built-in physics' own searches know nothing of those that a user's subclass adds.
    """

    def is_built_in(name: str) -> bool:
        owner = next(base for base in type(problem).__mro__ if name in vars(base))
        return owner.__module__.startswith("notes_hpc.")

    return not problem.constraint_names or is_built_in("constraint_names") or not is_built_in(hook)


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


def rebuild_as_given(
    kind: str, labels: Mapping[str, Any], copies: Iterable[Mapping[str, Path]]
) -> Problem | None:
    """Build a built-in problem with its materials' names and tables, which `rebuild` reduces to numbers.

    `copies` are alternative sets of input files, by the names that settings give them. The first set that
    reproduces the run's problem is used. Give None if `rebuild` does.
    """
    if not (resolved := rebuild(kind, labels)):
        return None

    def located(value: Any, files: Mapping[str, Path]) -> Any:
        if isinstance(value, dict):
            return {key: located(part, files) for key, part in value.items()}
        if isinstance(value, list):
            return [located(part, files) for part in value]
        return str(files.get(value, value)) if isinstance(value, str) else value

    names = type(resolved).model_fields.keys() - resolved.code_settings
    given = {name: labels[f"problem.{name}"] for name in names if f"problem.{name}" in labels}
    for files in [*copies, {}]:
        with suppress(InputError):
            problem = type(resolved)(**located(given, files))
            if type(resolved)(**problem.identity()).identity() == resolved.identity():
                return problem
    raise InputError("a file that its settings name, such as a material table, is missing or has changed")


def kind_name(problem_class: type[Problem]) -> str:
    """Return the `kind` by which a job would name this class."""
    name = f"{problem_class.__module__}:{problem_class.__name__}"
    return next((kind for kind, place in _BUILT_IN.items() if place == name), name)


def find_kind(name: object, load: Callable[[str], tuple[ModuleType, str]]) -> Kind:
    """Resolve a job's `kind`. `load` imports a user's module, and gives it with the digest of its code."""
    if name is None:
        raise InputError(f"kind is required: {', '.join(_BUILT_IN)} or module:Class")
    name = str(name)
    if ours := built_in(name):
        return Kind(name, ours)
    module_name, _, class_name = name.partition(":")
    if not class_name:
        raise unknown("kind", name, [*_BUILT_IN, "module:Class"])
    try:
        module, source_digest = load(module_name)
    except Exception as error:
        raise InputError(f"cannot import {module_name} for {name}: {type(error).__name__}: {error}") from None
    problem_class = getattr(module, class_name, None)
    if not (isinstance(problem_class, type) and issubclass(problem_class, Problem)):
        raise InputError(f"{module_name} has no subclass of notes_hpc.Problem named {class_name}")
    return own_kind(name, problem_class, source_digest)


def own_kind(name: str, problem_class: type[Problem], source_digest: str) -> Kind:
    """Return the kind of a user's class, after checking that it defines all that a problem must."""
    if missing := sorted(problem_class.__abstractmethods__ | ({"maximise"} - set(dir(problem_class)))):
        raise InputError(f"{name} must define {', '.join(missing)}")
    return Kind(name, problem_class, source_digest)
