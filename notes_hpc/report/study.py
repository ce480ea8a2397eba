"""A store's runs, sorted into conditions and, within each, into groups that differ only by seed."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeGuard

import numpy as np

from notes_hpc.arrays import Floats, NamedArrays
from notes_hpc.errors import InputError
from notes_hpc.numerics.resampling import evenly_chosen
from notes_hpc.problems.base import Problem
from notes_hpc.problems.kinds import built_in, rebuild, rebuild_as_given, resolved_settings
from notes_hpc.problems.ranking import Rank, violation_of
from notes_hpc.report.naming import Labels, Naming, describe, distinguishing_keys, readable
from notes_hpc.results import record
from notes_hpc.results.reader import read_runs
from notes_hpc.results.record import Attributes
from notes_hpc.results.store import Store
from notes_hpc.settings import unknown

MAX_PICTURED = 12  # conditions
_NOTES_METHODS = ("notes", "notes-plus")


def grouped[Key, Item](items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    """Sort items into lists by their keys, keeping their order."""
    by_key = defaultdict(list)
    for item in items:
        by_key[key(item)].append(item)
    return dict(by_key)


def is_number(value: object) -> TypeGuard[float]:
    """Tell whether a value is an integer or a float, and not a boolean."""
    return isinstance(value, int | float) and not isinstance(value, bool)


class SeedGroup:
    """Finished runs that differ only by seed, best first. Either all of them are feasible, or none is."""

    def __init__(self, condition: "Condition", runs: list[Attributes], left_out: int = 0) -> None:
        """`left_out` counts the other finished seeds, which belong to the group of the other sort."""
        self.condition, self.runs, self.sign, self.label = condition, runs, condition.sign, ""
        self.left_out = left_out
        self.best: Labels = runs[0]["row"]  # the table's row for the best run
        self.method: str = self.best["method"]
        self.is_notes = self.method in _NOTES_METHODS
        self.median = float(np.median(self.column("objective")))

    @cached_property
    def settings(self) -> Labels:
        """The settings of the search and the decoder, as they are shown."""
        return {k: v for k, v in self.runs[0]["shown"].items() if not k.startswith("problem.")}

    @property
    def standing(self) -> tuple[float, float]:
        """What orders a condition's feasible groups, least first: the share left out, and then the median."""
        return self.left_out / (self.left_out + len(self.runs)), -self.sign * self.median

    def column(self, name: str) -> Floats:
        """Return one column of the runs' rows, with NaN where a run lacks it."""
        return np.array([run["row"].get(name) for run in self.runs], dtype=np.float64)


@dataclass(eq=False)
class Condition:
    """One problem, with all of its settings."""

    settings: Labels
    sign: int  # of a change in the objective that is an improvement
    groups: list[SeedGroup] = field(default_factory=list)
    infeasible: list[SeedGroup] = field(default_factory=list)  # their objectives are not results
    label: str = ""

    @property
    def all_groups(self) -> list[SeedGroup]:
        """The feasible groups, and then the infeasible ones."""
        return self.groups + self.infeasible

    @cached_property
    def shown(self) -> Labels:
        """The problem's settings, as they are shown."""
        return {k: v for k, v in self.all_groups[0].runs[0]["shown"].items() if k.startswith("problem.")}

    @property
    def kind(self) -> str:
        """The problem's `kind`, as the job gave it."""
        return str(self.settings["problem.kind"])

    @property
    def objective_name(self) -> str:
        """What to call the objective in labels."""
        return (
            self.problem.objective_label if self.problem else (built_in(self.kind) or Problem).objective_name
        )

    @property
    def identity(self) -> Labels:
        """The problem's own settings as they resolved, so that no file is needed to rebuild it."""
        return resolved_settings(self.settings)

    @property
    def best_run(self) -> Attributes:
        """The best finished run, over all seeds and methods. It is infeasible only if they all are."""
        return min((group.runs[0] for group in self.all_groups), key=Rank.of_run)

    @property
    def physics_kind(self) -> str:
        """The built-in kind that draws and exports this condition, which for a subclass is its parent."""
        recorded = (run["physics"] for group in self.all_groups for run in group.runs if "physics" in run)
        return str(next(recorded, self.kind))

    @cached_property
    def physics(self) -> Problem | None:
        """The built-in problem that describes the device. Its objective need not be the one that was run."""
        return rebuild(self.physics_kind, self.settings)

    @property
    def problem(self) -> Problem | None:
        """The problem that was run. None for a user's own, whose code is never run, or one revised since."""
        problem_class = built_in(self.kind)
        is_same = problem_class and problem_class.revision == self.settings["problem.revision"]
        return self.physics if is_same else None


def groups_of(conditions: Iterable[Condition]) -> list[SeedGroup]:
    """Return the groups of all these conditions, in order."""
    return [group for condition in conditions for group in condition.groups]


def namings_by_method(groups: Iterable[SeedGroup]) -> dict[str, Naming]:
    """Return, for each method, what labels the settings of its groups."""
    methods = grouped(groups, lambda group: group.method)
    return {method: Naming(group.settings for group in alike) for method, alike in methods.items()}


class Study:
    """The runs of a store that have the settings `only`, sorted into conditions and groups of seeds.

    `conditions`, `groups`, `kinds` and `pictured` hold only feasible runs, so that no statistic or chart
    takes an infeasible design's objective for a result.
    """

    def __init__(self, store: Store, only: Mapping[str, Any], run_ids: Collection[str] | None = None) -> None:
        self.store = store
        runs = list(read_runs(store, run_ids).values())
        alike = list(grouped(runs, lambda run: repr(run["settings"])).values())
        tables, self.footnotes = readable([same[0]["settings"] for same in alike])
        for same, table in zip(alike, tables, strict=True):
            for run in same:
                run["shown"] = table
        self.runs = _select(runs, only)
        self.all_conditions = _conditions([run for run in self.runs if run["row"]["status"] == "done"])
        self.conditions = [condition for condition in self.all_conditions if condition.groups]
        self.infeasible = [group for condition in self.all_conditions for group in condition.infeasible]
        self.groups = groups_of(self.conditions)
        self.kinds = grouped(self.conditions, lambda condition: condition.kind)
        # Every kind gets an equal share of the pictures, and passes on what it cannot use.
        sizes = [len(alike) for alike in self.kinds.values()]
        fitting = (n for n in range(MAX_PICTURED + 1) if sum(min(n, size) for size in sizes) <= MAX_PICTURED)
        share = max(1, *fitting)
        self.pictured = [one for alike in self.kinds.values() for one in evenly_chosen(alike, share)]
        self._name()

    def _name(self) -> None:
        kinds = grouped(self.all_conditions, lambda condition: condition.kind)
        for kind, conditions in kinds.items():
            keys = distinguishing_keys([condition.shown for condition in conditions])
            for condition in conditions:
                parts = kind if len(kinds) > 1 or not keys else "", describe(condition.shown, keys)
                condition.label = ": ".join(filter(None, parts))
            groups = [group for condition in conditions for group in condition.all_groups]
            namings = namings_by_method(groups)
            for one in groups:
                one.label = f"{one.method}, {namings[one.method].label(one.settings)}".removesuffix(", ")

    def device(self, condition: Condition, run: Attributes) -> Problem | None:
        """Give the built-in problem of a run's device, with materials that hold at any wavelength."""
        problem = rebuild_as_given(condition.physics_kind, condition.settings, self._input_copies)
        return problem and problem.with_scalars(run["row"])

    @cached_property
    def _input_copies(self) -> list[dict[str, Path]]:
        return input_copies(self.store)

    def arrays(self, run: Attributes, *names: str) -> NamedArrays:
        """Read those of the named arrays that a finished run has."""
        return record.read_arrays(self.store.locate(run["row"]["run"]), [], optional=names)


def input_copies(store: Store) -> list[dict[str, Path]]:
    """Give each job's copies of its input files, by the names that its settings use, newest job first."""
    copies = (job.get("inputs", {}) for job in reversed(store.jobs()))
    return [{name: store.root / "jobs" / copy for name, copy in files.items()} for files in copies]


def _select(runs: list[Attributes], only: Mapping[str, Any]) -> list[Attributes]:
    known = {key for run in runs for key in run["shown"] | run["settings"]}
    for key, wanted in only.items():
        if key not in known:
            raise unknown("setting", key, known or ["nothing, since the store has no runs"])
        choices = [wanted, *wanted] if isinstance(wanted, list) else [wanted]
        runs = [run for run in runs if (run["shown"] | run["settings"]).get(key) in choices]
        if not runs:
            raise InputError(f"--only leaves no run with {key} = {wanted!r}")
    return runs


def _order(settings: Labels) -> list[tuple[str, float, str]]:
    return [(key, v, "") if is_number(v) else (key, np.inf, str(v)) for key, v in settings.items()]


def _conditions(runs: list[Attributes]) -> list[Condition]:
    conditions: dict[str, Condition] = {}
    alike = grouped(runs, lambda run: (run["case"], json.dumps(run["settings"], sort_keys=True)))
    for same in sorted(alike.values(), key=lambda same: _order(same[0]["settings"])):
        settings = {key: value for key, value in same[0]["settings"].items() if key.startswith("problem.")}
        sign = 1 if same[0]["maximise"] else -1
        condition = conditions.setdefault(json.dumps(settings, sort_keys=True), Condition(settings, sign))
        same.sort(key=lambda run: (Rank.of_run(run), run["row"]["seed"]))
        for is_infeasible, part in grouped(same, lambda run: violation_of(run["row"]) > 0).items():
            groups = condition.infeasible if is_infeasible else condition.groups
            groups.append(SeedGroup(condition, part, len(same) - len(part)))
    return list(conditions.values())
