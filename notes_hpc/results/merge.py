"""Merging stores. Everything is compared first, so a conflict is refused before anything is written."""

import filecmp
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from notes_hpc.errors import InputError
from notes_hpc.results import bundles, locks, record
from notes_hpc.results.gather import gather
from notes_hpc.results.record import Location
from notes_hpc.results.store import RecordKind, Store

# These are named by what they must hold, so two that differ are a conflict.
_IDENTICAL_FILES = ("models/[!.]*.safetensors", "inputs/*/**/*")
# These describe work, and either of two copies will do.
_DESCRIPTIONS = ("jobs/[!.]*.json", "trainings/[!.]*.json", "usage/[!.]*.json", "environments/[!.]*")
_DATASETS = (f"datasets/[!.]*{record.SUFFIX}", f"datasets/*/[!.]*{record.SUFFIX}")
_MAX_CONFLICTS_SHOWN = 10


class Merged(NamedTuple):
    """How many finished runs a merge added to a store, and how many the store has now."""

    added: int
    total: int


def merge(sources: Sequence[str | Path], out: str | Path) -> Merged:
    """Add to the store `out`, which need not exist yet, whatever the `sources` have and it lacks."""
    target, stores = Store.inspect(out), [Store.open(source) for source in sources]
    stores = [store for store in stores if store.root.resolve() != target.root.resolve()]
    plans = [_Plan(stores, target)]
    if rounds := [Store(store.root / "rounds") for store in stores if (store.root / "rounds").is_dir()]:
        plans.append(_Plan(rounds, Store(target.root / "rounds")))
    if conflicts := [conflict for plan in plans for conflict in plan.conflicts]:
        hidden = len(conflicts) - _MAX_CONFLICTS_SHOWN
        lines = conflicts[:_MAX_CONFLICTS_SHOWN] + ([f"and {hidden:,} more"] if hidden > 0 else [])
        raise InputError(
            "nothing was merged, since the stores disagree. Another type of CPU or other libraries may"
            " round differently. Keep the stores apart, or remove the copies that you do not want:\n  "
            + "\n  ".join(lines)
        )
    for plan in plans:
        plan.carry_out()
    gather(target, lambda: None)
    target.tidy()
    return Merged(len(plans[0].runs), len(target.keys("runs")))


class _Plan:
    def __init__(self, sources: list[Store], target: Store) -> None:
        self._target, self._sources = target, sources
        self.conflicts: list[str] = []
        self.files: dict[Path, Path] = {}  # the source of each file that the target is to get
        self.runs: dict[str, Location] = {}
        for pattern in (*_IDENTICAL_FILES, *_DATASETS, *_DESCRIPTIONS):
            self._plan_files(pattern)
        self._plan_runs()
        finished = target.keys("runs") | self.runs.keys()
        self._plan_unfinished("checkpoints", finished)
        self._plan_unfinished("failures", finished)

    def _plan_files(self, pattern: str) -> None:
        copies = defaultdict(list)
        for store in (self._target, *self._sources):
            for path in filter(Path.is_file, store.root.glob(pattern)):
                copies[self._target.root / path.relative_to(store.root)].append(path)
        for place, (first, *others) in copies.items():
            if first != place:
                self.files[place] = first
                if pattern in _DATASETS:
                    record.read_members(first)  # refuses a damaged one
            for other in others if pattern not in _DESCRIPTIONS else ():
                if not filecmp.cmp(first, other, shallow=False) and (
                    pattern not in _DATASETS or any(_differing_arrays(first, other))
                ):
                    self.conflicts.append(f"{first} differs from {other}")

    def _plan_runs(self) -> None:
        kept = self._target.keys("runs")
        for store in self._sources:
            run_ids = store.keys("runs")
            for error in store.find_damage(run_ids).values():
                raise error
            for run_id in sorted(run_ids):
                own = store.locate(run_id)
                first = self._target.locate(run_id) if run_id in kept else self.runs.setdefault(run_id, own)
                if first != own and (parts := list(_differing_arrays(first, own))):
                    files = f"{record.file_of(first)} and {record.file_of(own)}"
                    self.conflicts.append(f"run {run_id} differs in its {', '.join(parts)} between {files}")

    def _plan_unfinished(self, kind: RecordKind, finished: set[str]) -> None:
        """Of a run's checkpoints or failures, keep the one that got furthest."""
        furthest: dict[str, tuple[int, Path]] = {}
        for store in (self._target, *self._sources):
            for key in store.keys(kind) - finished:
                with locks.unless_removed():
                    attributes = record.attributes_of(record.read_members(store.path(kind, key)))
                    progress = attributes["row"]["solves"] if "row" in attributes else attributes["steps"]
                    if key not in furthest or progress > furthest[key][0]:
                        furthest[key] = progress, store.path(kind, key)
        places = {self._target.path(kind, key): path for key, (_, path) in furthest.items()}
        self.files |= {place: path for place, path in places.items() if place != path}

    def carry_out(self) -> None:
        target, bundle = self._target, bundles.Bundle()
        target.create()
        for place, path in self.files.items():
            with locks.unless_removed():  # a live store's checkpoint goes when its run ends
                target.write(place, path.read_bytes())
        is_large = len(target.keys("runs")) + len(self.runs) > bundles.MAX_UNBUNDLED_RUNS
        for run_id, location in self.runs.items():
            members = record.read_members(location)
            if is_large and bundles.fits(members):
                bundle.add(run_id, members)
            else:
                target.save_members("runs", run_id, members)
            if bundle.is_full:
                target.save_bundle(bundle)
                bundle = bundles.Bundle()
        target.save_bundle(bundle)


def _differing_arrays(first: Location, second: Location) -> Iterator[str]:
    """Name the arrays, times aside, in which two records differ."""
    one, other = record.read_arrays(first), record.read_arrays(second)
    for name in sorted((one.keys() | other.keys()).difference(record.TIMES)):
        if name not in one or name not in other or one[name].tobytes() != other[name].tobytes():
            yield name
