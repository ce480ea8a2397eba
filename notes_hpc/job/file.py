"""Reading a job: its settings under dotted names, its sweep, and the files that it names."""

import json
import os
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

from notes_hpc.errors import InputError
from notes_hpc.job.sweep import Axis, Dotted, check_key, dotted, read_axes
from notes_hpc.settings import read_file, read_toml


@dataclass
class Job:
    name: str
    settings: Dotted
    axes: list[Axis]
    folder: Path
    # Each file that the settings name, by that name. It fills as they are validated.
    inputs: dict[str, Path] = field(default_factory=dict)
    redirects: dict[str, Path] = field(default_factory=dict)

    def find(self, name: str, default: Path | None = None) -> Path:
        return self.redirects.get(name) or default or self.folder / os.path.expanduser(name)  # noqa: PTH111 - never raises

    def locate(self, name: str, default: Path | None = None) -> Path:
        """`find` a file, and note it as an input."""
        if name not in self.inputs:
            self.inputs[name] = self.find(name, default)
        return self.inputs[name]

    def frozen(self, copies: dict[str, str]) -> dict[str, Any]:
        """What `load_job` needs to repeat this job, given its inputs' copies relative to the frozen file."""
        return {
            "name": self.name,
            "settings": self.settings,
            "axes": self.axes,
            "folder": str(self.folder),
            "inputs": copies,
        }

    def override(self, key: str, value: Any) -> None:
        """Set one key, in place of any sweep over it. Keys that start with `sweep.` set an axis."""
        if key.startswith("sweep."):
            axis_name = key.removeprefix("sweep.").replace('"', "")
            if axis_name in ("seed.count", "seed.start"):  # the other of the two stays as it is
                seeds = [point["seed"] for point in chain(*self.axes) if "seed" in point] or [0]
                axis_name, value = "seed", {"start": seeds[0], "count": len(seeds), axis_name[5:]: value}
            for axis in read_axes({axis_name: value}):
                self._drop_from_sweep({name for point in axis for name in point})
                self.axes.append(axis)
            return
        changes = dotted({key: value})
        self._drop_from_sweep(set(changes))
        if "decoder.model" in changes:  # in place of the one that the job would make
            recipe = {
                name
                for table in [self.settings, *chain(*self.axes)]
                for name in table
                if name.startswith(("dataset.", "training."))
            }
            self._drop_from_sweep(recipe)
            self.settings = {name: setting for name, setting in self.settings.items() if name not in recipe}
        for name, setting in changes.items():
            self.settings[check_key(name)] = setting
            # The shell completes paths from the working folder, so they mean that here.
            if isinstance(setting, str) and os.path.isfile(setting):  # noqa: PTH113 - never raises
                self.redirects[setting] = Path(setting).absolute()

    def _drop_from_sweep(self, keys: set[str]) -> None:
        for axis in self.axes:
            points = ({key: value for key, value in point.items() if key not in keys} for point in axis)
            axis[:] = {repr(point): point for point in points}.values()


def parse_assignments(assignments: Iterable[str], option: str = "--set") -> dict[str, Any]:
    """KEY=VALUE pairs from the command line. A value that is not TOML is text, so it needs no quotes."""
    values = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"{option} needs KEY=VALUE, not {assignment!r}")
        try:
            values[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            values[key] = text
    return values


def load_job(path: str | Path, overrides: dict[str, Any] | None = None) -> Job:
    """Read a job file, or the frozen copy (`.json`) that a store keeps of one."""
    path = Path(path).absolute()
    if path.suffix == ".json":
        job = _thaw(path)
    else:
        tables = read_toml(path, "job file")
        axes = read_axes(tables.pop("sweep", {}))
        settings = {check_key(key): value for key, value in dotted(tables).items()}
        job = Job(path.stem, settings, axes, path.parent)
    for key, value in (overrides or {}).items():
        job.override(key, str(value) if isinstance(value, Path) else value)
    return job


def _thaw(path: Path) -> Job:
    content = read_file(path, "job file")
    try:
        frozen = json.loads(content)
        redirects = {name: path.parent / copy for name, copy in frozen["inputs"].items()}
        return Job(frozen["name"], frozen["settings"], frozen["axes"], Path(frozen["folder"]), {}, redirects)
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is not a job frozen in a store; job files are TOML") from None
