"""One descent: from grey densities, through a steepening threshold, to a binary design and its polish."""

import math
from typing import NamedTuple, Self

import numpy as np

from notes_hpc.arrays import Floats
from notes_hpc.problems.density.filtering import Filter
from notes_hpc.problems.density.mirrors import symmetrised
from notes_hpc.problems.metasurface.physics import SurfacePhysics
from notes_hpc.problems.metasurface.search.spaces import FILLS, ROUGH_FILLS
from notes_hpc.problems.optimisers import GRADIENT_SOLVES, Found, Options, Solves, lbfgs, loss_in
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
_POLISH_STEPS, _FIRST_MOVES = 40, 8
_RADII_PER_WAVELENGTH = 6  # in the denser material, where no limit sets the filter's radius
_NOISE_WAVELENGTHS = (0.1, 0.35)  # the range of a random field's blur, in the denser material
_START_FILLS, _START_SPREAD = (0.35, 0.6), 0.2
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


def descend_from_noise(
    problem: SurfacePhysics, solves: Solves, options: Options, random: np.random.Generator
) -> None:
    """Make one start of `topopt`."""
    descend(problem, solves, random_start(problem, random), math.inf)


def descend(problem: SurfacePhysics, solves: Solves, start: Start, rival: float) -> Found:
    """Descend and score the binary design, or give an infinite loss once it falls too far behind `rival`."""
    radius_nm = _wavelength_inside_nm(problem) / _RADII_PER_WAVELENGTH
    limits_nm = problem.min_gap_nm, problem.min_ridge_nm
    cone = Filter(problem.shape, problem.cell_nm, radius_nm, limits_nm, problem.stack.mirror)
    # A short budget shortens every stage, so that the design still ends nearly binary.
    planned = _POLISH_STEPS + sum(stage.steps for stage in _STAGES[start.stage :])
    share = min(1.0, solves.remaining / GRADIENT_SOLVES / planned)
    for stage in _STAGES[start.stage :]:
        start, loss = _run_stage(solves, cone, start, stage._replace(steps=int(share * stage.steps)))
        if rival + stage.slack * abs(rival) < loss < math.inf:  # a stage without steps tells nothing
            return Found(start.as_vector(), math.inf)
    design = problem.project([cone.smoothed(start.densities) - 0.5])[0]
    design = _polished(problem, solves, design, start.angles)
    _, losses = solves.losses(np.append(design, start.angles)[None], FILLS)
    return Found(Start(0, design, start.angles).as_vector(), float(losses[0]) if len(losses) else math.inf)


def _run_stage(solves: Solves, cone: Filter, start: Start, stage: _Stage) -> tuple[Start, float]:
    """Give where L-BFGS ends, and the loss there without its penalty."""
    by_fills, shape, size = loss_in(stage.space, solves), start.densities.shape, start.densities.size
    losses = {math.inf: math.inf}  # without the penalty, by their value with it

    def loss(vector: Floats) -> tuple[float, Floats]:
        plain, by_angles = math.nan, start.angles

        def of_fills(fills: Floats) -> tuple[float, Floats]:
            nonlocal plain, by_angles
            plain, gradient = by_fills(np.append(fills, start.angles + vector[size:] - 0.5))
            by_angles = gradient[size:]
            return plain, gradient[:size].reshape(shape)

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


def _polished(problem: SurfacePhysics, solves: Solves, design: Floats, angles: Floats) -> Floats:
    """Change the edge cells that the gradient favours, as far as the limits allow, in ever smaller steps."""
    by_fills, moves = loss_in(FILLS, solves), _FIRST_MOVES
    loss, gradient = by_fills(np.append(design, angles))
    gains = -gradient[: design.size].reshape(design.shape)
    for _ in range(_POLISH_STEPS):
        on_edge = sum(np.roll(design, shift, axis) != design for shift in (-1, 1) for axis in (0, 1)) > 0
        trial = problem.painter.retouched(design, gains * on_edge, moves)
        if np.array_equal(trial, design):
            break
        trial_loss, gradient = by_fills(np.append(trial, angles))
        if trial_loss < loss:
            design, loss, gains = trial, trial_loss, -gradient[: design.size].reshape(design.shape)
            moves += 1
        elif moves > 1:
            moves //= 2
        else:
            gains = gains * (trial == design)
    return design
