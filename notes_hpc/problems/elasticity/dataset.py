"""Training designs for the beam: topology optimisation, restarted from perturbed copies of its results."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from notes_hpc.arrays import Floats, Integers, Singles
from notes_hpc.errors import RunError
from notes_hpc.problems.dataset import DatasetRecipe, Samples
from notes_hpc.problems.elasticity.beam import MBBBeam
from notes_hpc.problems.elasticity.problem import DEFAULT_FILTER_RADIUS_ELEMENTS, MAX_SIDE_ELEMENTS

if TYPE_CHECKING:
    from notes_hpc.problems.elasticity.optimality import Optimum

type Side = Annotated[int, Field(ge=2, le=MAX_SIDE_ELEMENTS)]
type Volume = Annotated[float, Field(gt=0, lt=1)]

_PARENTS = 4  # a restart perturbs one of this many best designs at a volume
_MIGRATION_CHANCE = 0.25  # that the parent comes from a neighbouring volume instead
# Designs at one volume are the same if less than this share of the material has moved.
_SAME_DESIGN_SHARE = 0.01
_FAMILY_CORRELATION = 0.9
_GRADIENT_COST_SOLVES = 2


class BeamRecipe(DatasetRecipe):
    """Each batch breeds its own population at every volume, and keeps the best distinct designs of each."""

    training_defaults: ClassVar[Mapping[str, Any]] = {"latent_size": 60}

    batches: PositiveInt = 16
    width: Side = 192
    height: Side = 64
    filter_radius: PositiveFloat = DEFAULT_FILTER_RADIUS_ELEMENTS
    volumes: Annotated[tuple[Volume, ...], Field(min_length=1)] = (0.25, 0.35, 0.4, 0.45, 0.55)
    # These three count per batch and volume.
    starts: PositiveInt = 6
    restarts: NonNegativeInt = 20
    keep: PositiveInt = 12
    solves: PositiveInt = 40  # for each start and restart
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
        return self

    def generate(self, batch: int) -> Samples:
        from notes_hpc.problems.elasticity.dataset_restarts import perturbed_logits
        from notes_hpc.problems.elasticity.optimality import optimise

        random = np.random.default_rng([self.seed, batch])
        populations = [self._first_population(random, volume) for volume in self.volumes]
        for _ in range(self.restarts):
            for index, volume in enumerate(self.volumes):
                nearby = populations[max(index - 1, 0) : index + 2]
                source = populations[index]
                if random.random() < _MIGRATION_CHANCE:
                    source = nearby[random.integers(len(nearby))]
                parent = source[random.integers(min(len(source), _PARENTS))]
                partners = [one.fractions for population in nearby for one in population[: 2 * _PARENTS]]
                logits = perturbed_logits(random, parent.fractions, partners)
                child = optimise(self._beam(volume), logits, self.solves)
                populations[index] = _best_distinct([*populations[index], child])

        kept = [self._kept(population) for population in populations]
        designs = np.array([one.fractions for population in kept for one in population], dtype=np.float32)
        compliances = np.array([one.compliance for population in kept for one in population])
        volumes = np.repeat(self.volumes, [len(population) for population in kept])
        return Samples(designs, compliances, _families(designs), {"volume": volumes})

    def batch_seconds(self) -> float:
        fine, coarse = (self._beam(self.volumes[0], coarsening).cost().seconds for coarsening in (1, 2))
        seconds_a_step = self.starts * coarse + (self.starts + self.restarts) * fine
        return _GRADIENT_COST_SOLVES * len(self.volumes) * self.solves * seconds_a_step

    def variants(self, designs: Singles) -> list[Singles]:
        changes = (-self.variant_volume, self.variant_volume) if self.variant_volume else ()
        return [
            np.array([_with_volume(design, float(design.mean()) + change) for design in designs], np.float32)
            for change in changes
        ]

    def _beam(self, volume: float, coarsening: int = 1) -> MBBBeam:
        width, height = self.width // coarsening, self.height // coarsening
        return MBBBeam(width=width, height=height, volume=volume, filter_radius=self.filter_radius)

    def _first_population(self, random: np.random.Generator, volume: float) -> list["Optimum"]:
        """Random starts settle on a grid of half the size first, which leaves fewer thin members."""
        from notes_hpc.problems.elasticity.dataset_restarts import random_logits, refined_logits
        from notes_hpc.problems.elasticity.optimality import optimise

        fine, coarse = self._beam(volume), self._beam(volume, coarsening=2)
        drafts = [
            optimise(coarse, random_logits(random, coarse.shape), self.solves) for _ in range(self.starts)
        ]
        population = _best_distinct(
            [optimise(fine, refined_logits(draft.fractions, fine.shape), self.solves) for draft in drafts]
        )
        if not population:
            raise RunError(f"every solve failed on the {self.width} x {self.height} beam at volume {volume}")
        return population

    def _kept(self, population: list["Optimum"]) -> list["Optimum"]:
        limit = (1 + self.max_excess) * population[0].compliance
        return [one for one in population[: self.keep] if one.compliance <= limit]


def _best_distinct(candidates: list["Optimum"]) -> list["Optimum"]:
    """Best first, without failures and without those that repeat a better one."""
    distinct: list[Optimum] = []
    for one in sorted(candidates, key=lambda one: one.compliance):
        least_moved = _SAME_DESIGN_SHARE * one.fractions.sum()
        moved = (np.abs(one.fractions - other.fractions).sum() / 2 for other in distinct)
        if np.isfinite(one.compliance) and all(material >= least_moved for material in moved):
            distinct.append(one)
    return distinct


def _with_volume(design: Floats | Singles, volume: float) -> Floats:
    """An erosion or dilation by less than an element: another level set of the slightly blurred design."""
    from scipy.ndimage import gaussian_filter

    from notes_hpc.problems.elasticity.projection import volume_sigmoid

    return volume_sigmoid(20 * gaussian_filter(design.astype(np.float64), 0.8), volume)


def _families(designs: Singles) -> Integers:
    """Chains of designs with nearly the same layout, whatever their volumes."""
    from scipy.sparse.csgraph import connected_components

    flat = designs.reshape(len(designs), -1)
    labels = connected_components(np.atleast_2d(np.corrcoef(flat)) > _FAMILY_CORRELATION, directed=False)[1]
    return np.asarray(labels, dtype=np.int64)
