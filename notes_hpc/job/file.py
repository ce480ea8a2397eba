"""Reading a job: its settings under dotted names, its sweep, and the files that it names."""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from types import ModuleType
from typing import Any

from notes_hpc.errors import InputError
from notes_hpc.job.python_values import Classes, plain
from notes_hpc.job.sweep import Axis, Dotted, RangeAxis, check_key, dotted, is_within, keys_of, read_axes
from notes_hpc.job.toml import parse_toml, read_toml
from notes_hpc.problems.base import Problem
from notes_hpc.problems.kinds import Kind, find_kind, own_kind
from notes_hpc.settings import brief, digest, expand_home, read_file
from notes_hpc.user_code.loading import load_module
from notes_hpc.user_code.objects import ship

type JobSource = str | Path | Mapping[str, Any]  # a job file's path, or its tables

_MAX_FROZEN_BYTES = 200 * 10**6  # it lists every run's id


@dataclass
class Job:
    """A job as it was given, before its sweep is expanded and its settings are validated."""

    name: str
    settings: Dotted
    named_axes: dict[str, Axis]
    folder: Path
    # Each file that the settings name, by that name. It fills as they are validated.
    inputs: dict[str, Path] = field(default_factory=dict)
    redirects: dict[str, Path] = field(default_factory=dict)
    # For each module that a `kind` names, the file of every local module that it needs.
    modules: dict[str, dict[str, str]] = field(default_factory=dict)
    classes: Classes = field(default_factory=dict)  # those that a script passed, by their `kind`
    _kinds: dict[str, Kind] = field(default_factory=dict)

    @property
    def axes(self) -> list[Axis]:
        """The axes of the sweep."""
        return list(self.named_axes.values())

    def find(self, name: str, default: Path | None = None) -> Path:
        """Return the path of a file that the job names, which for a frozen job is the store's copy."""
        return self.redirects.get(name) or default or self.folder / expand_home(name)

    def locate(self, name: str, default: Path | None = None) -> Path:
        """Find a file, and note it as an input that is to be frozen with the job."""
        if name not in self.inputs:
            self.inputs[name] = self.find(name, default)
        return self.inputs[name]

    def kind(self, name: object) -> Kind:
        """Return the problem class that `problem.kind` names, loading the user's code if it is theirs."""
        if (key := str(name)) not in self._kinds:
            given = self.classes.get(key)
            self._kinds[key] = own_kind(key, given, ship(given)) if given else find_kind(name, self._import)
        return self._kinds[key]

    def _import(self, name: str) -> tuple[ModuleType, str]:
        def locate(file: str) -> Path | None:
            return self.locate(file) if self.find(file).is_file() else None

        return load_module(name, self.folder, locate, self.modules.setdefault(name, {}))

    def frozen(self, copies: dict[str, str]) -> dict[str, Any]:
        """Return what `load_job` needs to repeat this job, given the relative paths of its inputs' copies."""
        code = {"modules": self.modules, "classes": sorted(self.classes)}
        return {
            "name": self.name,
            "settings": self.settings,
            "axes": self.axes,
            "folder": str(self.folder),
            "inputs": copies,
        } | {key: value for key, value in code.items() if value}

    def override(self, key: str, value: Any) -> set[str]:
        """Set one key in place of any sweep over it, and give the dotted keys that were set.

        `sweep.NAME` replaces or adds the axis NAME.
        """
        if key == "problem" and isinstance(value, Problem):  # it is whole, so none of the job's keys stay
            self.settings = {name: one for name, one in self.settings.items() if not is_within(name, [key])}
        value = plain(key, value, self.classes)
        self._redirect(value)
        if key.startswith("sweep."):
            axis_name = key.removeprefix("sweep.").replace('"', "")
            whole, _, part = axis_name.rpartition(".")
            if isinstance(spaced := self.named_axes.get(whole), RangeAxis) and spaced and spaced[0]:
                axis_name, value = whole, spaced.given | {part: value}
            elif axis_name in ("seed.count", "seed.start"):  # the other of the two stays as it is
                seeds = [point["seed"] for point in chain(*self.axes) if "seed" in point] or [0]
                axis_name, value = "seed", {"start": seeds[0], "count": len(seeds), part: value}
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
                for group in self.kind(name).problem_class.alternative_settings:
                    if keys & (alternatives := {f"problem.{setting}" for setting in group}):
                        self._remove(alternatives - keys)

    def _remove(self, keys: set[str]) -> None:
        self._drop_from_sweep(keys)
        self.settings = {name: setting for name, setting in self.settings.items() if name not in keys}

    def _redirect(self, value: object) -> None:
        """Look in the working folder for the files that an override names, as the shell does."""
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
    """Parse KEY=VALUE pairs from the command line. A value that is not TOML is text, and needs no quotes."""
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


def load_job(source: JobSource, overrides: Mapping[str, Any] | None = None) -> Job:
    """Read a job from a file, from a dictionary of tables, or from the `.json` copy that a store keeps."""
    if isinstance(source, Mapping):
        classes: Classes = {}
        job = _from_tables(plain("", source, classes), Path.cwd())
        job.name, job.classes = _name_of(job), classes
    elif not isinstance(source, str | os.PathLike):
        raise InputError(f'a job is a path, or a dictionary like {{"problem": ...}}, not {brief(source)}')
    elif (path := expand_home(source).absolute()).suffix.lower() == ".json":
        job = _thaw(path)
    else:
        job = _from_tables(read_toml(path, "job file"), path.parent, path.stem)
    overridden = [job.override(key, value) for key, value in (overrides or {}).items()]
    job.remove_alternatives_to(set(chain(*overridden)))
    return job


def job_name(source: JobSource) -> str:
    """Return the name of a job's default store, under `out/`."""
    return load_job(source).name if isinstance(source, Mapping) else Path(source).stem


def _from_tables(tables: dict[str, Any], folder: Path, name: str = "") -> Job:
    axes = read_axes(tables.pop("sweep", {}))
    return Job(name, {check_key(key): value for key, value in dotted(tables).items()}, axes, folder)


def _name_of(job: Job) -> str:
    """Name a job after its problem, so that more seeds or solves go to the same default store."""
    problem = {key: value for key, value in job.settings.items() if key.startswith("problem.")}
    kind = str(problem.get("problem.kind", "sweep")).rpartition(":")[2]
    return f"{kind if kind.isidentifier() else 'job'}-{digest(problem)[:8]}"


def _thaw(path: Path) -> Job:
    content = read_file(path, "job file", _MAX_FROZEN_BYTES)
    try:
        frozen = json.loads(content)
        redirects = {name: path.parent / copy for name, copy in frozen["inputs"].items()}
        axes = {str(place): axis for place, axis in enumerate(frozen["axes"])}
        job = Job(frozen["name"], frozen["settings"], axes, Path(frozen["folder"]), {}, redirects)
        job.modules = dict(frozen.get("modules", {}))
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{path} is not a job frozen in a store; job files are TOML") from None
    if classes := frozen.get("classes"):
        raise InputError(f"{path} ran {classes[0]}, a class that only its script has: run that script again")
    return job
