"""The best design of a decoder's training set at a search's condition, which the search should beat."""

import json
import math
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from scipy import special

from notes_hpc.arrays import Floats, Integers, Singles
from notes_hpc.decoders.deeponet import Decoder, GridDecoder
from notes_hpc.errors import InputError, RunError
from notes_hpc.numerics.resampling import resampled
from notes_hpc.problems.base import Problem
from notes_hpc.problems.ranking import violations
from notes_hpc.report.destination import write
from notes_hpc.report.models import StoredModel
from notes_hpc.report.study import Condition, SeedGroup, is_number
from notes_hpc.settings import digest

REVISION = 2  # raise it when the scores or their order change
_TURN_SECONDS = 0.02
_MAX_MEMORY_BYTES = 2e9
_CANNOT_SOLVE_HERE = (InputError, RunError, ImportError)
_LEAST_FRACTION = 1e-6  # keeps the logits of a solid or empty cell finite


class TrainingBest:
    """The best objective of a decoder's training designs at one condition.

    Designs made at the nearest conditions are scored first, and each report carries on where the last one
    stopped.
    """

    def __init__(self, folder: Path, condition: Condition, problem: Problem, model: StoredModel) -> None:
        scalars = {name: condition.best_run["row"][name] for name in problem.scalars}
        self._condition, self.problem, self._model = condition, problem.with_scalars(scalars), model
        self.true_designs = model.dataset is not None
        self.total = len(model.decoder.record.latents)
        key = digest(
            {"problem": condition.settings | scalars, "how": [model.key, self.true_designs, REVISION]}
        )
        self._path = folder / f"{key}.json"
        self.scored, self.best = 0, math.nan
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            cached = json.loads(self._path.read_bytes())
            self.scored, self.best = int(cached["scored"]), float(cached["best"])
        self._saved = self.scored

    @cached_property
    def _order(self) -> Integers:
        distances = np.zeros(self.total)
        for name, values in self._model.decoder.record.conditions.items():
            known = np.isfinite(values)  # a dataset from several sources lacks some
            if is_number(here := self._condition.identity.get(name)) and len(set(values[known])) > 1:
                distances[known] += ((values[known] - here) / values[known].std()) ** 2
        return np.argsort(distances, kind="stable")

    def advance(self, count: int) -> None:
        """Score the next `count` designs."""
        rows, decoder = self._order[self.scored : self.scored + count], self._model.decoder
        if self._model.designs is None:
            logits = _on_grid(decoder, self.problem.shape).logits(decoder.record.latents[rows])
        else:
            logits = as_logits(self._model.designs[rows], self.problem.shape, periodic=decoder.periodic)
        # Through the projection, so that each design has this condition's volume.
        values = self.problem.values_of(self.problem.project(logits))
        objectives = values[violations(values[:, 1:]) == 0, 0]
        better = np.fmax if self.problem.maximise else np.fmin
        self.best = float(better.reduce(objectives[np.isfinite(objectives)], initial=self.best))
        self.scored += len(rows)

    def save(self) -> None:
        """Keep the progress for the next report."""
        if self.scored > self._saved:
            progress = {"scored": self.scored, "best": repr(self.best)}
            write(self._path, json.dumps(progress).encode())


type TrainingBests = dict[SeedGroup, TrainingBest]

_on_grid: Callable[[Decoder, tuple[int, ...]], GridDecoder] = lru_cache(maxsize=2)(Decoder.on_grid)


def as_logits(designs: Singles, shape: tuple[int, ...], *, periodic: bool = False) -> Floats:
    """Turn (count, *grid) designs into (count, *shape) logits, which a problem can project."""
    fractions = resampled(designs, shape, periodic=periodic).astype(np.float64)
    return np.asarray(special.logit(fractions.clip(_LEAST_FRACTION, 1 - _LEAST_FRACTION)))


def score_training_sets(folder: Path, models: list[StoredModel], budget_seconds: float) -> TrainingBests:
    """Score the training designs of each NOTES group whose problem can be rebuilt.

    Conditions take turns until `budget_seconds` of wall time is spent. Progress is kept in `folder`.
    """
    shared: dict[tuple[Condition, str], TrainingBest] = {}
    found = {}
    for model in models:
        for group in model.groups:
            if group.is_notes and (problem := group.condition.problem):
                if (group.condition, model.key) not in shared:
                    shared[group.condition, model.key] = TrainingBest(folder, group.condition, problem, model)
                found[group] = shared[group.condition, model.key]
    try:
        _take_turns(sorted(shared.values(), key=lambda one: one.scored), budget_seconds)
    finally:
        for one in shared.values():
            one.save()
    return found


def _is_affordable(problem: Problem) -> bool:
    cost = problem.cost()
    return cost.ranks == 1 and cost.memory_bytes <= _MAX_MEMORY_BYTES


def _take_turns(unfinished: list[TrainingBest], budget_seconds: float) -> None:
    # One grid at a time, with an equal share of what is left, since a solver and a basis are built for each.
    unfinished = [one for one in unfinished if one.scored < one.total and _is_affordable(one.problem)]
    if budget_seconds:  # compiling a solver would otherwise use up the time
        for problem in {type(one.problem): one.problem for one in unfinished}.values():
            with suppress(*_CANNOT_SOLVE_HERE):
                problem.prepare()
    grids = sorted({one.problem.shape for one in unfinished}, key=math.prod)
    end = time.monotonic() + budget_seconds
    for place, shape in enumerate(grids):
        grid_end = time.monotonic() + (end - time.monotonic()) / (len(grids) - place)
        queue = deque(one for one in unfinished if one.problem.shape == shape)
        while queue:
            one = queue.popleft()
            cost = one.problem.cost()
            if one.scored < one.total and time.monotonic() + cost.seconds < grid_end:
                with suppress(*_CANNOT_SOLVE_HERE):
                    # Turns start short, so that every condition has some before the time is spent.
                    one.advance(min(one.scored + 8, math.ceil(_TURN_SECONDS / cost.seconds)))
                    queue.append(one)
