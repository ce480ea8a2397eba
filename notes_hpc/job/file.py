"""Reading a job: its settings under dotted names, its sweep, and the files that it names."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from notes_hpc.errors import InputError
from notes_hpc.job.sweep import Axis, Dotted, check_key, dotted, is_within, keys_of, read_axes
from notes_hpc.job.toml import parse_toml, read_toml
from notes_hpc.problems.kinds import find_kind
from notes_hpc.settings import DoubtfulInteger, brief, expand_home, holds, read_file

_MAX_FROZEN_BYTES = 200 * 10**6  # it lists every run's id


@dataclass
class Job:
    name: str
    settings: Dotted
    named_axes: dict[str, Axis]
    folder: Path
    # Each file that the settings name, by that name. It fills as they are validated.
    inputs: dict[str, Path] = field(default_factory=dict)
    redirects: dict[str, Path] = field(default_factory=dict)

    @property
    def axes(self) -> list[Axis]:
        return list(self.named_axes.values())

    def find(self, name: str, default: Path | None = None) -> Path:
        return self.redirects.get(name) or default or self.folder / expand_home(name)

    def locate(self, name: str, default: Path | None = None) -> Path:
        """`find` a file, and note it as an input."""
        if name not in self.inputs:
            self.inputs[name] = self.find(name, default)
        return self.inputs[name]

    def beside(self, name: str) -> Path | None:
        """`locate` a file that need not exist."""
        return self.locate(name) if self.find(name).is_file() else None

    def frozen(self, copies: dict[str, str]) -> dict[str, Any]:
        """What `load_job` needs to repeat this job, given its inputs' copies relative to the frozen file."""
        return {
            "name": self.name,
            "settings": self.settings,
            "axes": self.axes,
            "folder": str(self.folder),
            "inputs": copies,
        }

    def override(self, key: str, value: Any) -> set[str]:
        """Set one key in place of any sweep over it, and give the dotted keys that were set.

        `sweep.NAME` replaces or adds the axis NAME.
        """
        self._redirect(value)
        if key.startswith("sweep."):
            axis_name = key.removeprefix("sweep.").replace('"', "")
            if axis_name in ("seed.count", "seed.start"):  # the other of the two stays as it is
                seeds = [point["seed"] for point in chain(*self.axes) if "seed" in point] or [0]
                axis_name, value = "seed", {"start": seeds[0], "count": len(seeds), axis_name[5:]: value}
            self.named_axes.pop(axis_name, None)
            others = self.axes if isinstance(value, dict) else []  # a list's entries may yet shorten them
            axes = read_axes({axis_name: value}, others)
            for name, axis in axes.items():
                self._drop_from_sweep(keys_of(axis))
                self.named_axes[name] = axis
            return keys_of(list(chain(*axes.values())))
        changes = dotted({key: value})
        self._drop_from_sweep(set(changes))
        self.settings = {
            name: setting for name, setting in self.settings.items() if not is_within(name, changes.keys())
        }
        if "decoder.model" in changes:  # in place of the one that the job would make
            recipe = {
                name
                for table in [self.settings, *chain(*self.axes)]
                for name in table
                if name.startswith(("dataset.", "training."))
            }
            self._remove(recipe)
        for name, setting in changes.items():
            self.settings[check_key(name)] = setting
        return set(changes)

    def remove_alternatives_to(self, keys: set[str]) -> None:
        """Remove the settings that, as the job's problem declares, cannot be given along with `keys`."""
        if not any(key.startswith("problem.") for key in keys):
            return
        for name in {str(table.get("problem.kind")) for table in [self.settings, *chain(*self.axes)]}:
            with suppress(InputError):  # planning reports a bad kind
                for group in find_kind(name, self.folder, self.beside).problem_class.alternative_settings:
                    if keys & (alternatives := {f"problem.{setting}" for setting in group}):
                        self._remove(alternatives - keys)

    def _remove(self, keys: set[str]) -> None:
        self._drop_from_sweep(keys)
        self.settings = {name: setting for name, setting in self.settings.items() if name not in keys}

    def _redirect(self, value: object) -> None:
        """The shell completes paths from the working folder, so they mean that in an override."""
        if isinstance(value, list | dict):
            for part in value.values() if isinstance(value, dict) else value:
                self._redirect(part)
        elif isinstance(value, str) and os.path.exists(value):  # noqa: PTH110 - never raises
            self.redirects[value] = Path(value).absolute()

    def _drop_from_sweep(self, keys: set[str]) -> None:
        for axis in self.axes:
            if dropped := {key for key in keys_of(axis) if key in keys or is_within(key, keys)}:
                points = ({key: point[key] for key in point if key not in dropped} for point in axis)
                axis[:] = {repr(point): point for point in points}.values()


def parse_assignments(assignments: Iterable[str], option: str = "--set") -> dict[str, Any]:
    """KEY=VALUE pairs from the command line. A value that is not TOML is text, so it needs no quotes."""
    values = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"{option} needs KEY=VALUE, not {assignment!r}")
        try:
            values[key] = parse_toml(f"value = {text}\n", f"{option} {key}")["value"]
        except InputError as error:
            if text.startswith(("[", "{")) and not os.path.exists(text):  # noqa: PTH110 - never raises
                raise InputError(f"{error}. Single quotes around KEY=VALUE keep it from the shell") from None
            values[key] = text
    return values


def load_job(path: str | Path, overrides: dict[str, Any] | None = None) -> Job:
    """Read a job file, or the frozen copy (`.json`) that a store keeps of one."""
    path = expand_home(path).absolute()
    if path.suffix.lower() == ".json":
        job = _thaw(path)
    else:
        tables = read_toml(path, "job file")
        axes = read_axes(tables.pop("sweep", {}))
        settings = {check_key(key): value for key, value in dotted(tables).items()}
        job = Job(path.stem, settings, axes, path.parent)
    overridden = [job.override(key, _plain(key, value)) for key, value in (overrides or {}).items()]
    job.remove_alternatives_to(set(chain(*overridden)))
    return job


def _plain(key: str, value: object) -> Any:
    """What a job file would hold for a value from Python, such as a path, a range or a NumPy array."""
    if holds(value, DoubtfulInteger):  # it came from TOML, and converting it would hide the doubt
        return value
    try:
        return to_jsonable_python(
            value, fallback=lambda odd: odd.tolist() if hasattr(odd, "tolist") else list(odd)
        )
    except (PydanticSerializationError, TypeError, ValueError):
        raise InputError(f"{key} = {brief(value)}: a job cannot hold such a value") from None


def _thaw(path: Path) -> Job:
    content = read_file(path, "job file", _MAX_FROZEN_BYTES)
    try:
        frozen = json.loads(content)
        redirects = {name: path.parent / copy for name, copy in frozen["inputs"].items()}
        axes = {str(place): axis for place, axis in enumerate(frozen["axes"])}
        return Job(frozen["name"], frozen["settings"], axes, Path(frozen["folder"]), {}, redirects)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{path} is not a job frozen in a store; job files are TOML") from None
