"""The named methods, and a job's [search] table."""

import math
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveInt, field_validator

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError
from notes_hpc.problems.base import USUAL_SOLVES, Problem
from notes_hpc.problems.kinds import knows_constraints
from notes_hpc.problems.optimisers import Optimiser, Options, Solves
from notes_hpc.search.cmaes import minimise
from notes_hpc.search.descent import descend_by_lbfgs, descend_by_mma, from_starts
from notes_hpc.search.evaluator import Evaluator
from notes_hpc.search.plus import Plus, refiner_for
from notes_hpc.settings import Settings, unknown

_LATENT_TOLERANCE = 1e-5
_PIXEL_TOLERANCE = 1e-7
_MMA_TOLERANCE = 1e-4  # over ten steps
_LARGEST_LATENT_MOVE = 0.3  # in standard deviations of the training latents

_CMA_DEFAULTS = {"population": 20, "sigma0": 1.0, "start_scale": 1.0}
_TOPOPT_DEFAULTS: dict[str, object] = {"variant": "auto", "start": "random", "starts": None}
_PLUS_DEFAULTS: dict[str, object] = {
    "gradients": True,
    "screen": None,
    "latent_solves": None,
    "offspring": True,
}


class SearchSettings(Settings):
    """A job's [search] table. A method ignores the keys that it does not use, so one table serves all."""

    neutral_values: ClassVar[Mapping[str, object]] = _TOPOPT_DEFAULTS | _PLUS_DEFAULTS

    method: str = "notes-plus"
    population: int = Field(20, ge=3, le=100_000)
    solves: int = Field(USUAL_SOLVES, ge=1, le=10_000_000)  # the problem's own default, unless it is given
    # Both in standard deviations of the training latents, or in logits.
    sigma0: float = Field(1.0, gt=0, le=1e6)
    start_scale: float = Field(1.0, ge=0, le=1e6)
    variant: str = "auto"
    start: Literal["random", "uniform"] = "random"
    starts: PositiveInt | None = None  # as many as the budget allows
    gradients: bool = True  # where the problem has them
    # These two follow the budget unless they are given.
    screen: NonNegativeInt | None = None
    latent_solves: NonNegativeInt | None = None
    offspring: bool = True

    @field_validator("method")
    @classmethod
    def _known(cls, method: str) -> str:
        if method not in METHODS:
            raise unknown("method", method, METHODS)
        return method

    def suited_to(self, problem: Problem) -> "SearchSettings":
        """Fill in the method's defaults and drop what it ignores. Refuse what `problem` cannot do."""
        given = frozenset(self.model_fields_set)
        solves = self.solves if "solves" in given else problem.default_solves
        if solves < problem.corners:
            raise InputError(f"solves = {solves} is less than one design's {problem.corners} corners")
        try:
            decided = METHODS[self.method].fit(problem, _for_method(self, given, solves=solves))
        except InputError as error:
            raise InputError(f"method = {self.method!r}: {error}") from None
        return _for_method(self, given, solves=solves, **decided)

    @property
    def solves_at_once(self) -> int:
        """The solves in a batch for most of a run, and so the most workers that the run can keep busy."""
        return 1 if self.method == "notes-plus" and self.gradients else self.population

    def can_do_without_decoder(self, problem: Problem) -> bool:
        """Whether the method has starts of its own, so that a decoder is not worth training for it."""
        return self.method == "notes-plus" and (self.gradients or bool(refiner_for(problem, gradients=False)))

    def labels(self, table: str) -> dict[str, Any]:
        used = {f"{table}.{key}" for key in ("method", "solves", *METHODS[self.method].defaults)}
        return {key: value for key, value in super().labels(table).items() if key in used}


@lru_cache(maxsize=1024)  # every point of a sweep asks again
def _for_method(settings: SearchSettings, given: frozenset[str], **decided: object) -> SearchSettings:
    """Keep those of the `given` keys that the method uses, and fill in its own defaults."""
    defaults = METHODS[settings.method].defaults
    # A method without a population asks for one solve at a time.
    values = {"population": 1, **defaults, **settings.model_dump(include=defaults.keys() & given), **decided}
    return SearchSettings(method=settings.method, solves=settings.solves).model_copy(update=values)


class Method(NamedTuple):
    """A named search, with its defaults and needs."""

    search: Callable[[Evaluator, Problem, SearchSettings, np.random.Generator], str]  # gives why it stopped
    defaults: Mapping[str, object]  # of every setting that it uses
    uses_decoder: bool
    revision: int = 1  # raise it when results change
    extendable: bool = False  # its steps do not depend on the budget, so a larger one continues a stored run
    # The settings that the problem decides. It raises InputError if the problem cannot be searched this way.
    fit: Callable[[Problem, SearchSettings], Mapping[str, object]] = lambda problem, settings: {}


def _cma(
    space: str, evaluator: Evaluator, problem: Problem, settings: SearchSettings, random: np.random.Generator
) -> str:
    size = math.prod(problem.shape) + len(problem.scalars) if space == "pixels" else evaluator.latent_size
    start = settings.start_scale * random.standard_normal(size)
    return minimise(evaluator, space, start, settings.sigma0, settings.population, random)


def _latent_lbfgs(
    evaluator: Evaluator, problem: Problem, settings: SearchSettings, generator: np.random.Generator
) -> str:
    def descend(random: np.random.Generator) -> None:
        start = settings.start_scale * random.standard_normal(evaluator.latent_size)
        if problem.constraint_names:
            options = {"tolerance": _MMA_TOLERANCE, "largest_move": _LARGEST_LATENT_MOVE}
            descend_by_mma(problem, evaluator, "latent", start, **options)
        else:
            descend_by_lbfgs(evaluator, "latent", start, _LATENT_TOLERANCE)

    return from_starts(descend, evaluator, settings.starts if settings.start_scale else 1, generator)


def _pixel_start(problem: Problem, options: Options, random: np.random.Generator) -> Floats:
    cells = math.prod(problem.shape) + len(problem.scalars)
    return np.zeros(cells) if options.uniform_start else random.standard_normal(cells)


def _pixel_lbfgs(problem: Problem, solves: Solves, options: Options, random: np.random.Generator) -> None:
    descend_by_lbfgs(solves, "pixels", _pixel_start(problem, options, random), _PIXEL_TOLERANCE)


def _pixel_mma(problem: Problem, solves: Solves, options: Options, random: np.random.Generator) -> None:
    descend_by_mma(
        problem, solves, "pixels", _pixel_start(problem, options, random), tolerance=_MMA_TOLERANCE
    )


def _variants(problem: Problem) -> dict[str, Optimiser]:
    """The strongest first."""
    own = problem.optimisers() if knows_constraints(problem, "optimisers") else {}
    general = {"mma": _pixel_mma} if problem.constraint_names else {"lbfgs": _pixel_lbfgs, "mma": _pixel_mma}
    variants = {name: one for name, one in own.items() if name not in METHODS}
    return variants | {name: partial(one, problem) for name, one in general.items() if name not in variants}


def _topopt(
    evaluator: Evaluator, problem: Problem, settings: SearchSettings, generator: np.random.Generator
) -> str:
    options = Options(settings.start == "uniform", settings.population)
    descend = partial(_variants(problem)[settings.variant], evaluator, options)
    return from_starts(descend, evaluator, settings.starts, generator)


def _glonet(
    evaluator: Evaluator, problem: Problem, settings: SearchSettings, generator: np.random.Generator
) -> str:
    problem.optimisers()["glonet"](evaluator, Options(False, settings.population), generator)
    return "used its budget"


def _fit_gradients(problem: Problem, settings: SearchSettings) -> Mapping[str, object]:
    if cause := problem.why_no_gradient():
        raise InputError(cause)
    return {}


def _fit_topopt(problem: Problem, settings: SearchSettings) -> Mapping[str, object]:
    _fit_gradients(problem, settings)
    variants = _variants(problem)
    variant = next(iter(variants)) if settings.variant == "auto" else settings.variant
    if variant not in variants:
        if variant in ("lbfgs", *problem.optimisers()) and problem.constraint_names:
            raise InputError(f"variant = {variant!r} cannot keep to constraints: use {' or '.join(variants)}")
        raise unknown(f"variant for {type(problem).__name__},", variant, variants)
    if settings.start == "random":
        return {"variant": variant}
    if cause := problem.why_no_uniform_start:
        raise InputError(f"start = 'uniform' cannot work: {cause}")
    return {"variant": variant, "starts": 1}


def _fit_glonet(problem: Problem, settings: SearchSettings) -> Mapping[str, object]:
    if problem.constraint_names:
        raise InputError("it cannot keep to constraints")
    if "glonet" not in problem.optimisers():
        raise InputError(f"{type(problem).__name__} has no GLOnet generator: it is a method for gratings")
    return _fit_gradients(problem, settings)


def _fit_plus(problem: Problem, settings: SearchSettings) -> Mapping[str, object]:
    return {"gradients": settings.gradients and not problem.why_no_gradient()}


METHODS = {
    "notes-plus": Method(
        lambda *arguments: Plus(*arguments).search(),
        {"population": 12, "sigma0": 0.3, **_PLUS_DEFAULTS},
        uses_decoder=True,
        revision=2,
        fit=_fit_plus,
    ),
    "notes": Method(partial(_cma, "latent"), _CMA_DEFAULTS, uses_decoder=True, extendable=True),
    "cma-pca": Method(partial(_cma, "pca"), _CMA_DEFAULTS, uses_decoder=True, extendable=True),
    "cma-pixels": Method(partial(_cma, "pixels"), _CMA_DEFAULTS, uses_decoder=False, extendable=True),
    "lbfgs-deeponet": Method(
        _latent_lbfgs, {"start_scale": 1.0, "starts": None}, uses_decoder=True, revision=2, fit=_fit_gradients
    ),
    "topopt": Method(_topopt, _TOPOPT_DEFAULTS, uses_decoder=False, revision=2, fit=_fit_topopt),
    "glonet": Method(_glonet, {"population": 5}, uses_decoder=False, revision=2, fit=_fit_glonet),
}
