"""Values from Python, such as paths, arrays and problem objects, as a job file would hold them."""

from collections.abc import Mapping
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from notes_hpc.errors import InputError
from notes_hpc.problems.base import Problem
from notes_hpc.problems.kinds import built_in, kind_name
from notes_hpc.settings import DoubtfulInteger, brief
from notes_hpc.user_code.objects import digest_of, is_importable

type Classes = dict[str, type[Problem]]


def plain(key: str, value: Any, classes: Classes) -> Any:
    """Convert the value of `key`. A problem becomes a table, and a user's own class is added to `classes`."""
    if isinstance(value, DoubtfulInteger):  # it came from TOML, and converting it would hide the doubt
        return value
    if isinstance(value, type) and issubclass(value, Problem):
        return _kind_of(value, classes)
    if isinstance(value, Mapping):
        if odd := [name for name in value if not isinstance(name, str)]:
            raise InputError(f"a job's keys must be text, not {brief(odd[0])}")
        return {name: plain(f"{key}.{name}".lstrip("."), part, classes) for name, part in value.items()}
    if isinstance(value, list | tuple):
        return [plain(key, part, classes) for part in value]
    try:
        if isinstance(value, Problem):
            return {"kind": _kind_of(type(value), classes)} | _settings_of(value)
        return to_jsonable_python(value, fallback=_as_list)
    except InputError:
        raise
    except (PydanticSerializationError, TypeError, ValueError):
        raise InputError(f"{key} = {brief(value)}: a job cannot hold such a value") from None


def _as_list(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else list(value)


def _kind_of(problem_class: type[Problem], classes: Classes) -> str:
    name = kind_name(problem_class)
    if not is_importable(problem_class):
        while classes.setdefault(name, problem_class) is not problem_class:  # a function made several
            name += "'"
    return name


def _settings_of(problem: Problem) -> dict[str, Any]:
    """The job builds its problems again from their settings, so those must be all that there is to one."""
    cls, settings = type(problem), problem.model_dump(mode="json", exclude_unset=True)
    if not built_in(kind_name(cls)):
        given, rebuilt = _state_of(problem), _state_of(cls(**settings))
        if changed := [name for name in given if digest_of(given[name]) != digest_of(rebuilt.get(name))]:
            raise InputError(
                f"{cls.__name__}.{changed[0]} has changed since the problem was built, and a job keeps only"
                " a problem's settings: make it a setting, or pass a newly built problem"
            )
    return settings


def _state_of(problem: Problem) -> dict[str, Any]:
    """Return the attributes that are neither settings, nor cached properties, nor those of our classes."""
    cls = type(problem)
    ours = (base for base in cls.__mro__ if base.__module__.startswith("notes_hpc."))
    known = {*cls.model_fields, *dir(cls)} - cls.__private_attributes__.keys()
    known |= {name for base in ours for name in getattr(base, "__private_attributes__", ())}
    state = vars(problem) | (problem.__pydantic_private__ or {})
    return {name: value for name, value in state.items() if name not in known}
