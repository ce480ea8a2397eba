"""The base of every table in a job file: frozen, strict about keys, and with one-line errors."""

import difflib
import hashlib
import json
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, ClassVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from notes_hpc.errors import InputError

_locator: ContextVar[Callable[[str], Path]] = ContextVar("locator", default=Path)


def locate_file(name: str | Path) -> Path:
    """The file that a setting names. Validators call this, so that a job can rebase and freeze its inputs."""
    return _locator.get()(str(name)).absolute()


@contextmanager
def files_located_by(locator: Callable[[str], Path]) -> Iterator[None]:
    token = _locator.set(locator)
    try:
        yield
    finally:
        _locator.reset(token)


def read_file(path: Path, what: str) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"cannot read the {what} {path}: {error.strerror}") from None


def read_toml(path: Path, what: str) -> dict[str, Any]:
    try:
        return tomllib.loads(read_file(path, what).decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"the {what} {path} is not UTF-8 text: save it again as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"the {what} {path} is not valid TOML: {error}") from None


@contextmanager
def within(table: str) -> Iterator[None]:
    """Name the table in any complaint about its settings."""
    try:
        yield
    except InputError as error:
        raise InputError(f"[{table}] {error}") from None


def digest(content: bytes | Mapping[str, Any]) -> str:
    """Sixteen hex digits that stand for a file's bytes or a table's values."""
    if not isinstance(content, bytes):
        content = json.dumps(content, sort_keys=True).encode()
    return hashlib.sha256(content).hexdigest()[:16]


def unknown(what: str, given: object, known: Iterable[str]) -> InputError:
    names = sorted(known)
    nearest = difflib.get_close_matches(str(given).lower(), names, n=1)
    advice = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(names)}"
    return InputError(f"unknown {what} {given!r}: {advice}")


def _describe(error: ErrorDetails) -> str:
    key = ".".join(map(str, error["loc"]))
    if error["type"] == "missing":
        return f"{key} is required"
    if error["type"] == "value_error":
        cause = str(error["ctx"]["error"])
        return f"{key}: {cause}" if key else cause
    return f"{key} = {error['input']!r}: {error['msg'][0].lower()}{error['msg'][1:]}"


class Settings(BaseModel):
    """Build one by keyword. Bad values raise `InputError`, as do validators that raise `ValueError`."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True)

    # Settings added since a release, with the value that keeps its results. Identities leave those out.
    neutral_values: ClassVar[Mapping[str, object]] = {}

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise InputError("; ".join(map(_describe, error.errors()))) from None

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        for key, value in values.items() if isinstance(values, Mapping) else ():
            if key not in cls.model_fields:
                raise unknown("key", key, cls.model_fields)
            if isinstance(value, bool) and cls.model_fields[key].annotation in (int, float):
                raise InputError(f"{key} must be a number, not {str(value).lower()}")
        return values

    def identity(self) -> dict[str, Any]:
        """Everything that results depend on, as JSON values. Override it to stand contents in for a path."""
        neutral = self.neutral_values
        values = self.model_dump(mode="json")
        return {key: value for key, value in values.items() if key not in neutral or neutral[key] != value}

    def labels(self, table: str) -> dict[str, Any]:
        """The settings as given, under dotted names, and what they resolved to where that differs."""
        given = self.model_dump(mode="json")
        resolved = {
            f"{key}_resolved": value for key, value in self.identity().items() if given.get(key) != value
        }
        return {f"{table}.{key}": value for key, value in (given | resolved).items()}
