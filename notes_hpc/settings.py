"""The base of every table in a job file: frozen, strict about keys, and with one-line errors."""

import difflib
import hashlib
import json
import os
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails

from notes_hpc.errors import InputError

MAX_INPUT_BYTES = 2 * 10**9
_MAX_PIPED_BYTES = 10**7
_FAULTS_SHOWN = 5
_TOML_WORDS = {
    "tuple_type": "it must be a list, in square brackets",
    "model_type": "it must be a table, in braces",
}

_encode_sorted = json.JSONEncoder(sort_keys=True).encode
brief = reprlib.Repr(maxstring=100, maxother=100, maxlevel=3).repr  # a value, cut short if it is long


def expand_home(path: str | Path) -> Path:
    """Expand a leading tilde, which the shell leaves in --out=~/results and which Python leaves too."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 - never raises


_locator: ContextVar[Callable[[str], Path]] = ContextVar("locator", default=expand_home)


def locate_file(name: str | Path) -> Path:
    """Return the path of the file that a setting names.

    Call this while a problem is being built, so that the job can find the file beside itself, hash it and
    freeze it.
    """
    return _locator.get()(str(name)).absolute()


@contextmanager
def files_located_by(locator: Callable[[str], Path]) -> Iterator[None]:
    """Have `locate_file` find files through `locator` for the length of the block."""
    token = _locator.set(locator)
    try:
        yield
    finally:
        _locator.reset(token)


def read_file(path: Path, what: str, max_bytes: int = MAX_INPUT_BYTES) -> bytes:
    """Return a file's bytes. If it is unreadable or too large, raise an error that calls it `what`."""
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            limit = max_bytes if size else min(max_bytes, _MAX_PIPED_BYTES)  # a pipe or a device has no size
            content = file.read(-1 if size else limit + 1) if size <= limit else b""
    except OSError as error:
        raise InputError(f"cannot read the {what} {path}: {error.strerror}") from None
    if max(size, len(content)) > limit:
        raise InputError(f"the {what} {path} is larger than the limit of {limit / 1e6:,g} MB")
    return content


class within(AbstractContextManager[None]):  # a generator would cost a large sweep several times as much
    """Name the table, unless that is empty, in any complaint that the block raises about its settings."""

    def __init__(self, table: str) -> None:
        self._table = table

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if self._table and isinstance(error, InputError):
            raise InputError(f"[{self._table}] {error}") from None

    def __enter__(self) -> None:
        pass


def digest(content: bytes | Mapping[str, Any]) -> str:
    """Return sixteen hex digits that stand for a file's bytes or a table's values."""
    if not isinstance(content, bytes):
        content = _encode_sorted(content).encode()
    return hashlib.sha256(content).hexdigest()[:16]


def unknown(what: str, given: object, known: Iterable[str]) -> InputError:
    """Make the error for an unknown name, which suggests the nearest known one."""
    names = sorted(known)
    spellings = {name.lower(): name for name in names}
    nearest = difflib.get_close_matches(str(given).lower(), spellings, n=1)
    advice = f"did you mean {spellings[nearest[0]]!r}?" if nearest else f"choose from {', '.join(names)}"
    return InputError(f"unknown {what} {brief(given)}: {advice}")


def _describe(error: ErrorDetails) -> str:
    key = ".".join(map(str, error["loc"]))
    if error["type"] == "missing":
        return f"{key} is required"
    if error["type"] == "value_error":
        cause = str(error["ctx"]["error"])
        return f"{key}: {cause}" if key else cause
    cause = _TOML_WORDS.get(error["type"], error["msg"][0].lower() + error["msg"][1:])
    return f"{key} = {brief(error['input'])}: {cause}"


def _describe_all(errors: list[ErrorDetails]) -> str:
    # pydantic leaves bad entries out of a list, and then finds the list too short.
    holders = {error["loc"][:-1] for error in errors}
    faults = [error for error in errors if error["type"] != "too_short" or error["loc"] not in holders]
    more = f"; and {len(faults) - _FAULTS_SHOWN:,} more" if len(faults) > _FAULTS_SHOWN else ""
    return "; ".join(map(_describe, faults[:_FAULTS_SHOWN])) + more


class DoubtfulInteger(int):
    """A number from a list such as [50, 52,5]. Only a setting that cannot hold a fraction accepts it."""


def holds(value: object, kind: type) -> bool:
    """Whether `value` is of this kind, or is a list that holds one at any depth."""
    if isinstance(value, list | tuple):
        return any(holds(part, kind) for part in value)
    return isinstance(value, kind)


class Settings(BaseModel):
    """A frozen table of settings, built by keyword.

    A bad value raises `InputError`, as does a validator that raises `ValueError`.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, validate_default=True)

    # Settings added since a release, with the value that keeps its results. Identities leave those out.
    neutral_values: ClassVar[Mapping[str, object]] = {}

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise InputError(_describe_all(error.errors())) from None
        for key, value in values.items():
            if type(value) in (str, float, int):
                continue
            if isinstance(value, bool) and type(getattr(self, key, None)) in (int, float):
                raise InputError(f"{key} must be a number, not {str(value).lower()}")
            if holds(value, DoubtfulInteger) and holds(getattr(self, key, None), float):
                raise InputError(
                    f"{key} = {brief(value)} comes from a list that may hold decimal commas: write decimals"
                    " with a point, and put a space after every comma"
                )

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """Read a private attribute several times faster than pydantic does."""
            if name in type(self).__private_attributes__ and name in (
                values := self.__pydantic_private__ or ()
            ):
                return values[name]
            return super().__getattr__(name)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, values: Any) -> Any:
        known = cls.__pydantic_fields__
        for key in values if isinstance(values, Mapping) else ():
            if key not in known:
                raise unknown("key", key, known)
        return values

    def identity(self) -> dict[str, Any]:
        """Return everything that results depend on, as JSON values.

        Override this to put a file's contents in place of its path.
        """
        neutral = self.neutral_values
        values = self.model_dump(mode="json")
        return {key: value for key, value in values.items() if key not in neutral or neutral[key] != value}

    def labels(self, table: str) -> dict[str, Any]:
        """Return the settings as given, under dotted names, and what they resolved to if that differs."""
        given = self.model_dump(mode="json")
        resolved = {
            f"{key}_resolved": value for key, value in self.identity().items() if given.get(key) != value
        }
        return {f"{table}.{key}": value for key, value in (given | resolved).items()}
