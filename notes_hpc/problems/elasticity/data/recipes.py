"""Training designs for a structure: topology optimisation, restarted from perturbed copies of its results."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from notes_hpc.arrays import Floats, Integers, Singles
from notes_hpc.errors import RunError
from notes_hpc.problems.dataset import MAX_COUNT, Count, DatasetRecipe, Samples
from notes_hpc.problems.elasticity.beam import BeamPhysics
from notes_hpc.problems.elasticity.custom_structure import CustomStructure
from notes_hpc.problems.elasticity.layout.checks import first_fault
from notes_hpc.problems.elasticity.layout.description import Layout
from notes_hpc.problems.elasticity.layout.shapes import SIDES, proportioned
from notes_hpc.problems.elasticity.physics import MAX_SIDE_ELEMENTS, Elasticity

if TYPE_CHECKING:
    from notes_hpc.problems.elasticity.search.optimality import Optimum

type Side = Annotated[int, Field(ge=2, le=MAX_SIDE_ELEMENTS)]
type Volume = Annotated[float, Field(gt=0, lt=1)]
type Restarts = Annotated[int, Field(ge=0, le=MAX_COUNT)]
type Radius = Annotated[float, Field(gt=0, le=MAX_COUNT)]
type Radii = Annotated[tuple[Radius, ...], Field(min_length=1, max_length=100)]

_FILTER_RADII = (2, 1.4, 2, 1.4, 2, 1.4, 2, 4, 3, 4, 3, 4)
_PARENTS = 4  # a restart perturbs one of this many best designs at a volume
_MIGRATION_CHANCE = 0.25  # that the parent comes from a neighbouring volume instead
# Designs at one volume are the same if less than this share of the material has moved.
_SAME_DESIGN_SHARE = 0.01
_FAMILY_CORRELATION = 0.9
_STEP_COST_SOLVES = 4  # with its gradient and update, and designs that are greyer than a search's


class BeamRecipe(DatasetRecipe):
    """Training beams: each batch breeds a population at every volume, and keeps its best distinct designs."""

    training_defaults: ClassVar[Mapping[str, Any]] = {
        "latent_size": 60,
        "fourier_scale": 6.0,
        "steps": 8_000,
        "learning_rate": 6e-3,
        "latent_noise": 0.4,  # a random latent then draws one layout, rather than broken parts of several
    }

    batches: PositiveInt = 12
    width: Side = 192
    height: Side = 64
    # In elements, taken by the batches in turn. Narrow filters give the many members that suit fine grids,
    # and wide ones the few that suit coarse grids.
    filter_radii: Radii = _FILTER_RADII
    volumes: Annotated[tuple[Volume, ...], Field(min_length=1, max_length=100)] = (
        0.25,
        0.35,
        0.4,
        0.45,
        0.55,
    )
    # These three count per batch and volume.
    starts: Count = 6
    restarts: Restarts = 50
    keep: Count = 24
    solves: Count = 40  # for each start and restart
    max_excess: NonNegativeFloat = 0.03  # of a kept design's compliance, relative to the best beside it
    variant_volume: NonNegativeFloat = 0.015  # that an erosion removes, and a dilation adds

    @model_validator(mode="after")
    def _check_volumes(self) -> Self:
        if list(self.volumes) != sorted(set(self.volumes)):
            raise ValueError(f"volumes = {list(self.volumes)} must be in increasing order, without repeats")
        if self.variant_volume >= min(self.volumes[0], 1 - self.volumes[-1]):
            raise ValueError(
                f"variant_volume = {self.variant_volume} takes volumes = {list(self.volumes)} outside (0, 1)"
            )
        self._problem()  # checks the grid
        return self

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of its designs."""
        return self.height, self.width

    def generate(self, batch: int) -> Samples:
        from notes_hpc.problems.elasticity.search.optimality import optimise
        from notes_hpc.problems.elasticity.search.starts import perturbed_logits

        random = np.random.default_rng([self.seed, batch])
        radius = self.filter_radii[batch % len(self.filter_radii)]
        problems = [self._problem(volume=volume, filter_radius=radius) for volume in self.volumes]
        populations = [self._first_population(random, problem) for problem in problems]
        for _ in range(self.restarts):
            for index, problem in enumerate(problems):
                nearby = populations[max(index - 1, 0) : index + 2]
                source = populations[index]
                if random.random() < _MIGRATION_CHANCE:
                    source = nearby[random.integers(len(nearby))]
                parent = source[random.integers(min(len(source), _PARENTS))]
                partners = [one.fractions for population in nearby for one in population[: 2 * _PARENTS]]
                logits = perturbed_logits(random, parent.fractions, partners)
                child = optimise(problem, logits, self.solves)
                populations[index] = _best_distinct(problem, [*populations[index], child])

        kept = [self._kept(population) for population in populations]
        designs = np.array([one.fractions for population in kept for one in population], dtype=np.float32)
        compliances = np.array([one.compliance for population in kept for one in population])
        volumes = np.repeat(self.volumes, [len(population) for population in kept])
        conditions = {"volume": volumes, "filter_radius_heights": np.full(len(designs), radius / self.height)}
        families = _families(designs[:, problems[0].structure.designed])
        return Samples(designs, compliances, families, conditions)

    def batch_shape(self, design_shape: tuple[int, ...]) -> tuple[int, ...]:
        return len(self.volumes) * min(self.keep, self.starts + self.restarts), *self.shape

    def batch_seconds(self) -> float:
        solves = len(self.volumes) * (self.starts + self.restarts) * self.solves
        return _STEP_COST_SOLVES * solves * self._problem().cost().seconds

    def variants(self, designs: Singles) -> list[Singles]:
        step = self.variant_volume * float(self._problem().structure.designed.mean())
        changes = (-step, step) if step else ()
        return [
            np.array([_with_volume(design, float(design.mean()) + change) for design in designs], np.float32)
            for change in changes
        ]

    def _problem(self, shape: tuple[int, ...] = (), **changes: Any) -> Elasticity:
        sides = dict(zip(SIDES, reversed(shape or self.shape), strict=False))
        return self._build(sides | {"volume": self.volumes[0]} | changes)

    def _build(self, settings: dict[str, Any]) -> Elasticity:
        return BeamPhysics(**settings)

    def _draft_grid(self) -> tuple[int, ...]:
        return self.height // 2, self.width // 2

    def _first_population(self, random: np.random.Generator, fine: Elasticity) -> list["Optimum"]:
        """Random starts settle on a grid of half the size first, which leaves fewer thin members."""
        from notes_hpc.problems.elasticity.search.optimality import optimise
        from notes_hpc.problems.elasticity.search.starts import random_logits, refined_logits

        coarse = self._problem(self._draft_grid(), volume=fine.volume)
        drafts = [
            optimise(coarse, random_logits(random, coarse.shape), self.solves) for _ in range(self.starts)
        ]
        population = _best_distinct(
            fine,
            [optimise(fine, refined_logits(draft.fractions, fine.shape), self.solves) for draft in drafts],
        )
        if not population:
            raise RunError(f"every solve failed at {self.width} x {self.height} and volume {fine.volume}")
        return population

    def _kept(self, population: list["Optimum"]) -> list["Optimum"]:
        limit = (1 + self.max_excess) * population[0].compliance
        return [one for one in population[: self.keep] if one.compliance <= limit]


class StructureRecipe(BeamRecipe):
    """A smaller dataset for one structure near one volume, which takes a few CPU minutes."""

    training_defaults: ClassVar[Mapping[str, Any]] = {
        **BeamRecipe.training_defaults,
        "latent_size": 24,
        "steps": 5_000,
    }

    neutral_values: ClassVar[Mapping[str, object]] = {"depth": None, "mass_density": 1.0}

    layout: Layout | None = None  # None is the MBB beam
    depth: Annotated[int, Field(ge=1, le=MAX_SIDE_ELEMENTS)] | None = None
    mass_density: PositiveFloat = 1.0  # of a solid, or for each unit of a plane's area; only gravity needs it
    batches: PositiveInt = 4
    filter_radii: Radii = (2, 1.4, 2, 4)
    restarts: Restarts = 40

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.depth, *super().shape) if self.depth else super().shape

    def _build(self, settings: dict[str, Any]) -> Elasticity:
        if not self.layout:
            return BeamPhysics(**settings)
        return CustomStructure(**dict(self.layout), mass_density=self.mass_density, **settings)

    def _draft_grid(self) -> tuple[int, ...]:
        if not self.layout:
            return super()._draft_grid()
        half = proportioned(self.layout.size, max(min(self.shape) // 2, 1))
        return self.shape if first_fault(self.layout, half) else half


def _best_distinct(problem: Elasticity, candidates: list["Optimum"]) -> list["Optimum"]:
    """Best first, without failures and without those that repeat a better one."""
    distinct: list[Optimum] = []
    forced_material = problem.structure.passive_solid.sum()
    for one in sorted(candidates, key=lambda one: one.compliance):
        least_moved = _SAME_DESIGN_SHARE * (one.fractions.sum() - forced_material)
        moved = (np.abs(one.fractions - other.fractions).sum() / 2 for other in distinct)
        if np.isfinite(one.compliance) and all(material >= least_moved for material in moved):
            distinct.append(one)
    return distinct


def _with_volume(design: Floats | Singles, volume: float) -> Floats:
    """An erosion or dilation by less than an element: another level set of the slightly blurred design."""
    from scipy.ndimage import gaussian_filter

    from notes_hpc.problems.density.volume import volume_sigmoid

    return volume_sigmoid(20 * gaussian_filter(design.astype(np.float64), 0.8), volume)


def _families(designs: Singles) -> Integers:
    """Chains of flat designs with nearly the same layout, whatever their volumes."""
    from scipy.sparse.csgraph import connected_components

    with np.errstate(all="ignore"):  # a uniform design correlates with none
        alike = np.atleast_2d(np.corrcoef(designs)) > _FAMILY_CORRELATION
    labels = connected_components(alike, directed=False)[1]
    return np.asarray(labels, dtype=np.int64)
