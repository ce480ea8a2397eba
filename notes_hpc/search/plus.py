"""`notes-plus`: screen the training latents, then make round after round of local search.

An early round runs CMA-ES in the latent space from the next screened start, and polishes the result. A later
one polishes an offspring of the best so far. Rounds that fall behind are cut short. A round draws only from
its own generators, and all else is in the marked state, so a resumed search carries on from the last mark.
"""

import math
from typing import Protocol

import numpy as np

from notes_hpc.arrays import Floats, NamedArrays
from notes_hpc.problems.base import Problem
from notes_hpc.problems.kinds import knows_constraints
from notes_hpc.problems.optimisers import Found
from notes_hpc.problems.ranking import order_of
from notes_hpc.problems.refining import CmaSpace, LossWindow, Refiner
from notes_hpc.search.cmaes import minimise
from notes_hpc.search.evaluator import Evaluator, Vectors
from notes_hpc.search.pixel_refiner import PixelRefiner
from notes_hpc.search.scorer import grid_of
from notes_hpc.search.screening import screen

_SCREENED_PER_ROOT_SOLVE = 3.6
_FRESH_SHARE, _LEAST_FRESH_SOLVES = 0.3, 300
_LATE_FRESH_SHARE = 0.3
_LATENT_SHARE, _MOST_LATENT_SOLVES = 0.03, 240  # of CMA-ES, in a round that goes on to polish
_ELITE, _PARENTS = 8, 4
_WINDOW_GENERATIONS, _TOLERANCE = 10, 1e-4
_LAGRANGIAN_PATIENCE = 3  # windows, since feasible samples come and go while its weights adapt
_CMA_SPACE_POPULATION = 8


class PlusSettings(Protocol):
    """The keys of [search] that this method reads."""

    population: int
    sigma0: float
    gradients: bool
    screen: int | None
    latent_solves: int | None
    offspring: bool


def refiner_for(problem: Problem, *, gradients: bool) -> Refiner | None:
    """Choose the polish. With None, each round is CMA-ES in the latent space, which needs a decoder."""
    own = problem.refiner() if knows_constraints(problem, "refiner") else None
    if gradients:
        return own or PixelRefiner(problem)
    return own if own and own.cma_space else None


class Plus:
    """One run of `notes-plus`, which knows the physics only through the problem's `Refiner`."""

    def __init__(
        self, evaluator: Evaluator, problem: Problem, settings: PlusSettings, random: np.random.Generator
    ) -> None:
        self._evaluator, self._decoder = evaluator, evaluator.decoder
        self._problem, self._settings, self._seed = problem, settings, int(random.integers(2**63))
        self._refiner = refiner_for(problem, gradients=settings.gradients)

    def search(self) -> str:
        """Spend the budget, and give the reason for stopping."""
        evaluator = self._evaluator
        if "starts" not in evaluator.state:
            self._mark(0, self._screened(), [])
        least = evaluator.gradient_solves + 1 if self._settings.gradients else 1
        while evaluator.remaining >= least or "start" in evaluator.state:  # a resumed round is finished
            self._round()
        if evaluator.remaining and math.isinf(evaluator.best_rank.loss):
            size = evaluator.latent_size or math.prod(self._problem.shape) + len(self._problem.scalars)
            vector = np.random.default_rng(self._seed).standard_normal((1, size))
            evaluator.losses(vector, "latent" if self._decoder else "pixels")
        return "used its budget"

    def _screened(self) -> Floats:
        if not self._decoder:
            return np.empty((0, 0))
        count, budget = self._settings.screen, self._evaluator.budget
        if count is None:
            count = math.ceil(min(_SCREENED_PER_ROOT_SOLVE * math.sqrt(budget), budget / 3))
        random = np.random.default_rng(self._seed)
        return screen(self._evaluator, self._problem, self._decoder.record, count, random)

    def _mark(self, number: int, starts: Floats, elite: list[Found]) -> None:
        state: NamedArrays = {"round": np.array(number), "starts": starts}
        state["losses"] = np.array([one.loss for one in elite])
        if self._evaluator.constraint_count:
            state["violations"] = np.array([one.violation for one in elite])
        self._evaluator.mark(state | {f"elite{rank}": one.vector for rank, one in enumerate(elite)})

    def _round(self) -> None:
        evaluator, refiner, state = self._evaluator, self._refiner, self._evaluator.state
        number, starts = int(state["round"]), state["starts"]
        violations = state.get("violations", np.zeros_like(state["losses"]))
        elite = [
            Found(state[f"elite{place}"], float(loss), float(violations[place]))
            for place, loss in enumerate(state["losses"])
        ]
        for_start, for_descent = np.random.default_rng([self._seed, number, 1]).spawn(2)
        if "start" not in state:
            start = self._start(number, starts, elite, for_start)
            if refiner and elite and (finer := refiner.finer_start(evaluator, elite[0].vector)) is not None:
                start, elite = finer, []
                self._mark(number, starts, elite)
            evaluator.mark(evaluator.state | {"start": start})
        start, rival = evaluator.state["start"], elite[0].rank.feasible_loss if elite else math.inf
        if refiner is None:
            found = self._evolve_latent(start, for_descent, evaluator.budget, rival)
        elif self._settings.gradients:
            found = refiner.descend(evaluator, start, rival)
        else:
            assert refiner.cma_space
            found = self._evolve(
                refiner.cma_space, _CMA_SPACE_POPULATION, start, for_descent, evaluator.budget, rival
            )
        kept: list[Found] = []
        for one in sorted(
            (one for one in [*elite, found] if math.isfinite(one.loss)), key=lambda one: one.rank
        ):
            if not (refiner and any(refiner.same(one.vector, other.vector) for other in kept)):
                kept.append(one)
        self._mark(number + 1, starts, kept[:_ELITE])

    def _start(self, number: int, starts: Floats, elite: list[Found], random: np.random.Generator) -> Floats:
        evaluator, refiner = self._evaluator, self._refiner
        spent = evaluator.budget - evaluator.remaining
        is_late = spent > max(_FRESH_SHARE * evaluator.budget, _LEAST_FRESH_SOLVES)
        if not self._decoder:  # its starts are less sure than screened ones, so it never stops trying more
            is_late &= random.random() > _LATE_FRESH_SHARE
        if elite and is_late and self._settings.offspring:
            parent = elite[int(min(len(elite), _PARENTS) * random.random() ** 2)].vector
            return refiner.offspring(random, parent, [one.vector for one in elite]) if refiner else parent
        if not self._decoder:
            assert refiner
            fresh = refiner.fresh_start(evaluator, random, number)
            return refiner.start(random.standard_normal(self._problem.shape)) if fresh is None else fresh
        latent = starts[number] if number < len(starts) else random.standard_normal(evaluator.latent_size)
        if refiner is None:
            return latent
        solves = self._settings.latent_solves
        if solves is None:  # before a polish by gradients, it gains nothing and costs more than the solves
            share = 0 if self._settings.gradients else _LATENT_SHARE
            solves = min(int(share * evaluator.budget), _MOST_LATENT_SOLVES)
        if 2 * self._settings.population <= solves <= evaluator.remaining / 2:
            latent = self._evolve_latent(latent, random, solves, math.inf).vector
        latent, angles = np.split(latent, [self._decoder.latent_size])
        start = refiner.start(grid_of(self._decoder, self._problem.shape).logits(latent[None])[0])
        return np.append(start, angles) if len(angles) else start

    def _evolve_latent(self, start: Floats, random: np.random.Generator, solves: int, rival: float) -> Found:
        cma_space = CmaSpace("latent", self._settings.sigma0)
        return self._evolve(cma_space, self._settings.population, start, random, solves, rival)

    def _evolve(
        self,
        cma_space: CmaSpace,
        population: int,
        start: Floats,
        random: np.random.Generator,
        solves: int,
        rival: float,
    ) -> Found:
        """CMA-ES, until it has used `solves`, settles or cannot catch `rival`."""
        evaluator = self._evaluator
        end = evaluator.remaining - solves
        _, (values,) = evaluator.constrained_losses(start[None], cma_space.space)
        best = Found.of(start, values)
        # Of the samples alone, which at first are all worse than a good start.
        patience = _LAGRANGIAN_PATIENCE if evaluator.constraint_count else 1
        window = LossWindow.of(patience * max(_WINDOW_GENERATIONS, start.size // 2))

        def enough(vectors: Vectors, values: Floats) -> bool:
            nonlocal best, window
            leader = order_of(values)[0]
            found = Found.of(vectors[leader].astype(np.float64), values[leader])
            best = min(best, found, key=lambda one: one.rank)
            window = window.after(found.rank.feasible_loss)
            return evaluator.remaining <= end or window.is_hopeless(rival) or window.has_settled(_TOLERANCE)

        if evaluator.remaining:
            minimise(evaluator, cma_space.space, start, cma_space.sigma0, population, random, enough=enough)
        return best
