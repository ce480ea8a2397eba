"""One descent: from grey densities, through a steepening threshold, to a binary design and its polish."""

import math
from typing import NamedTuple, Self

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.density.filtering import Filter
from notes_hpc.problems.density.mirrors import symmetrised
from notes_hpc.problems.metasurface.physics import SurfacePhysics
from notes_hpc.problems.metasurface.search.polish import Polish
from notes_hpc.problems.metasurface.search.spaces import FILLS, FINE_FILLS, ROUGH_FILLS
from notes_hpc.problems.optimisers import GRADIENT_SOLVES, Found, Loss, Options, Solves, lbfgs, loss_in
from notes_hpc.problems.scalars import random_angles


class _Stage(NamedTuple):
    steepness: float
    penalty: float
    steps: int
    space: str
    slack: float  # a descent that ends it this share behind its rival is given up


_STAGES = (
    _Stage(4, 0, 15, ROUGH_FILLS, 0.15),
    _Stage(8, 30, 25, ROUGH_FILLS, 0.08),
    _Stage(16, 300, 30, ROUGH_FILLS, 0.04),
    _Stage(24, 1500, 30, ROUGH_FILLS, 0.015),
    _Stage(24, 3000, 25, FILLS, 0.003),
)
_POLISH_STEPS, _FURTHER_POLISH_STEPS, _FINE_POLISH_STEPS = 30, 40, 6
_CONTENDING_SHARE, _FINE_SHARES = 0.003, (0.015, 0.005, 0.001)  # behind the best, for each further polish
_SKETCH_SHARE, _SKETCH_POLISH_STEPS = 0.65, 10
_RADII_PER_WAVELENGTH = 6  # in the denser material, where no limit sets the filter's radius
_NOISE_WAVELENGTHS = (0.1, 0.35)  # the range of a random field's blur, in the denser material
_START_FILLS, _START_SPREAD = (0.35, 0.6), 0.2
_PATCH_SHARE, _PATCH_LEVELS = 0.5, (0.3, 1.2)
_SHAKES, _ANGLE_SHAKE = (0.1, 0.4), 0.15
_TOLERANCE = 1e-5


class Start(NamedTuple):
    """Where a descent begins. One that is already near an optimum skips the first stages."""

    stage: int
    densities: Floats  # (x, y)
    angles: Floats  # of a designed thickness

    def as_vector(self) -> Floats:
        """Give the flat form that a search keeps."""
        return np.concatenate([[self.stage], self.densities.ravel(), self.angles])

    @classmethod
    def of(cls, vector: Floats, shape: tuple[int, ...]) -> Self:
        """Read what `as_vector` gave."""
        _, densities, angles = np.split(vector, [1, 1 + math.prod(shape)])
        return cls(int(vector[0]), densities.reshape(shape), angles)


def _wavelength_inside_nm(problem: SurfacePhysics) -> float:
    return min(one.wavelength_nm / max(map(abs, one.pattern_indices)) for one in problem.objective.stacks)


def random_field(problem: SurfacePhysics, random: np.random.Generator) -> Floats:
    """Draw smooth periodic noise with the problem's mirror, a mean of 0 and a variance of 1."""
    from scipy.ndimage import gaussian_filter

    blur_nm = random.uniform(*_NOISE_WAVELENGTHS) * _wavelength_inside_nm(problem)
    noise = gaussian_filter(
        random.standard_normal(problem.shape), blur_nm / np.array(problem.cell_nm), mode="wrap"
    )
    noise = symmetrised(noise - noise.mean(), problem.stack.mirror)
    return np.asarray(noise / (noise.std() or 1))


def random_start(problem: SurfacePhysics, random: np.random.Generator) -> Start:
    """Draw faint smooth densities, and a thickness if that is designed."""
    densities = random.uniform(*_START_FILLS) + _START_SPREAD * random_field(problem, random)
    return Start(0, densities.clip(0, 1), random_angles(problem.scalars, random))


def disturbed(problem: SurfacePhysics, random: np.random.Generator, parent: Start) -> Start:
    """Fade a design under noise, or turn some patches of it grey so that they form again."""
    densities, noise = parent.densities, random_field(problem, random)
    if random.random() < _PATCH_SHARE:
        densities = np.where(noise > random.uniform(*_PATCH_LEVELS), random.random(), densities)
    else:
        shake = random.uniform(*_SHAKES)
        densities = (0.5 + (1 - shake) * (densities - 0.5) + shake * noise).clip(0, 1)
    angles = parent.angles + random.normal(0, _ANGLE_SHAKE, len(parent.angles))
    return Start(int(random.integers(1, 3)), densities, angles)


def descend_from_noise(
    problem: SurfacePhysics, solves: Solves, options: Options, random: np.random.Generator
) -> None:
    """Make one start of `topopt`."""
    descend(problem, solves, random_start(problem, random), math.inf)


def descend(problem: SurfacePhysics, solves: Solves, start: Start, rival: float) -> Found:
    """Descend and score the binary design, or give an infinite loss once it falls too far behind `rival`."""
    cone, loss = _filter_for(problem), math.inf
    # A short budget shortens every stage, so that the design still ends nearly binary.
    planned = _POLISH_STEPS + sum(stage.steps for stage in _STAGES[start.stage :])
    share = min(1.0, solves.remaining / GRADIENT_SOLVES / planned)
    for stage in _STAGES[start.stage :]:
        start, loss = _run_stage(problem, solves, cone, start, stage._replace(steps=int(share * stage.steps)))
        if rival + stage.slack * abs(rival) < loss < math.inf:  # a stage without steps tells nothing
            return Found(start.as_vector(), math.inf)
    polish = Polish(
        problem, _at_angles(loss_in(FILLS, solves), start), cone.smoothed(start.densities) - 0.5, loss
    )
    polish.retouch(_POLISH_STEPS)
    is_record = _finish(problem, solves, polish, start)
    end = Start(0, polish.design, start.angles)
    if is_record or not math.isfinite(polish.loss):  # the budget may have ended before the design was scored
        _, losses = solves.losses(np.append(end.densities, end.angles)[None], FILLS, confirm=is_record)
        return Found(end.as_vector(), float(losses[0]) if len(losses) else math.inf)
    return Found(end.as_vector(), polish.loss)


def _finish(problem: SurfacePhysics, solves: Solves, polish: Polish, start: Start) -> bool:
    """Polish further while the design may beat the run's best, and say whether it seems to."""

    def is_within(share: float) -> bool:
        least = solves.least_loss
        return polish.loss < least or polish.loss - least < share * abs(least)

    if is_within(_CONTENDING_SHARE):
        polish.retouch(_FURTHER_POLISH_STEPS)
    # A polish tunes resonances to its truncation. Retuned at a finer one, they also converge sooner.
    if problem.terms == "auto" and is_within(_CONTENDING_SHARE / 3):
        polish.follow(_at_angles(loss_in(FINE_FILLS, solves), start))
        for share in _FINE_SHARES:
            if is_within(share):
                polish.retouch(_FINE_POLISH_STEPS)
    return is_within(0)


def sketch(problem: SurfacePhysics, solves: Solves, start: Start) -> Start:
    """Make a short descent wholly at the rough truncation, and give its binary design."""
    cone, loss = _filter_for(problem), math.inf
    for stage in _STAGES[start.stage :]:
        if stage.space == ROUGH_FILLS:
            start, loss = _run_stage(
                problem, solves, cone, start, stage._replace(steps=int(_SKETCH_SHARE * stage.steps))
            )
    by_fills = _at_angles(loss_in(ROUGH_FILLS, solves), start)
    polish = Polish(problem, by_fills, cone.smoothed(start.densities) - 0.5, loss)
    polish.retouch(_SKETCH_POLISH_STEPS)
    return Start(0, polish.design, start.angles)


def _at_angles(loss: Loss, start: Start) -> Loss:
    """Hold a designed thickness where it is, which leaves a loss of the (x, y) fills."""

    def of_fills(fills: Floats) -> tuple[float, Floats]:
        value, gradient = loss(np.append(fills, start.angles))
        return value, gradient[: fills.size].reshape(fills.shape)

    return of_fills


def _filter_for(problem: SurfacePhysics) -> Filter:
    radius_nm = _wavelength_inside_nm(problem) / _RADII_PER_WAVELENGTH
    limits_nm = problem.min_gap_nm, problem.min_ridge_nm
    return Filter(problem.shape, problem.cell_nm, radius_nm, limits_nm, problem.stack.mirror)


def _run_stage(
    problem: SurfacePhysics, solves: Solves, cone: Filter, start: Start, stage: _Stage
) -> tuple[Start, float]:
    """Give where L-BFGS ends, and the loss there without its penalty."""
    by_fills, shape, size = loss_in(stage.space, solves), start.densities.shape, start.densities.size
    losses = {math.inf: math.inf}  # without the penalty, by their value with it
    unit = math.nan if problem.has_own_merit else 1.0  # the penalties suit an efficiency

    def loss(vector: Floats) -> tuple[float, Floats]:
        plain, by_angles = math.nan, start.angles

        def of_fills(fills: Floats) -> tuple[float, Floats]:
            nonlocal plain, by_angles, unit
            plain, gradient = by_fills(np.append(fills, start.angles + vector[size:] - 0.5))
            if math.isnan(unit):
                unit = abs(plain) or 1.0
            by_angles = gradient[size:] / unit
            return plain / unit, gradient[:size].reshape(shape) / unit

        value, by_densities = cone.penalised(
            of_fills, vector[:size].reshape(shape), stage.steepness, stage.penalty
        )
        if math.isfinite(value):
            losses[value] = plain
        return value, np.append(by_densities, by_angles)

    # An angle's move is centred on 1/2, so that the densities' bounds serve it too.
    first = np.append(start.densities, np.full(len(start.angles), 0.5))
    last = lbfgs(loss, first, steps=stage.steps, tolerance=_TOLERANCE, bounds=(0, 1)).vector
    return Start(0, last[:size].reshape(shape), start.angles + last[size:] - 0.5), losses[min(losses)]
