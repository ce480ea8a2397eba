"""Stress, displacements, mass and springs: against closed forms, an independent solve and differences."""

from itertools import product

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve

from notes_hpc import ElasticStructure
from notes_hpc.problems.elasticity.direct.solver import DirectSolver
from notes_hpc.problems.elasticity.responses.adjoint import linearised

NAMES = ["compliance", "stress", "displacement", "largest_displacement"]
MATERIAL = {"youngs_modulus": 70.0, "poisson_ratio": 0.25, "mass_density": 0.02}
GRIDS = {
    "band": {"size": [6, 2], "width": 12, "height": 4, "thickness": 0.3},
    "fronts": {"size": [6, 4], "width": 39, "height": 26, "thickness": 0.3},
    "petsc": {"size": [6, 4], "width": 24, "height": 16, "thickness": 0.3, "solver": "petsc"},
    "solid": {"size": [6, 4, 2], "width": 9, "height": 6, "depth": 3, "solver": "direct"},
    "multigrid": {"size": [6, 4, 2], "width": 18, "height": 12, "depth": 6},
}
every_solver = pytest.mark.parametrize("name", GRIDS)


def everything(name, **changes):
    """Two load cases, self-weight, springs, an output and forced regions."""
    axes = len(GRIDS[name]["size"])
    settings = {
        "volume": 0.7,
        "supports": [{"x": 0}],
        "regions": [{"fill": "void", "x": [2, 3], "y": [0, 0.6]}, {"fill": "solid", "x": [5.4, 6]}],
        "load_cases": [
            {"loads": [{"x": 6, "force": [0.2, -1, 0.3][:axes]}], "gravity": [0, -9, 1][:axes], "weight": 2},
            {"loads": [{"x": 4, "y": 2, "force": [1, 0.5, 0][:axes]}]},
        ],
        "springs": [{"x": 6, "y": [0, 2], "stiffness": [3, 0.05, 0][:axes]}],
        "output": {"x": [4, 6], "y": 0, "direction": [3, -4, 0][:axes]},
    }
    return ElasticStructure(**GRIDS[name] | MATERIAL | settings | changes)


def independent(problem, densities):
    """Solve by Gauss quadrature and SciPy, and give the displacements and each case's von Mises stresses."""
    structure, axes, nu = problem.structure, len(problem.shape), problem.poisson_ratio
    side, corners = problem.size[0] / problem.width, np.array(list(product((0, 1), repeat=axes)))
    shear = problem.youngs_modulus / (2 * (1 + nu))
    lame = 2 * shear * nu / (1 - 2 * nu if axes == 3 else 1 - nu)

    def strains_and_stresses(point):
        factors = np.where(corners, point, 1 - point)
        slopes = (factors.prod(axis=1, keepdims=True) / factors * (2 * corners - 1) / side)[:, ::-1]
        gradients = np.einsum("ac,nb->ncab", np.eye(axes), slopes * [1, -1, 1][:axes]).reshape(-1, axes, axes)
        strains = (gradients + gradients.swapaxes(1, 2)) / 2
        return strains, 2 * shear * strains + lame * np.einsum("nii,ab->nab", strains, np.eye(axes))

    points = 0.5 + (corners - 0.5) / np.sqrt(3)
    element = sum(np.einsum("mab,nab->mn", *strains_and_stresses(point)) for point in points)
    element *= (side / 2) ** axes * (problem.thickness or 1)
    numbers = np.arange(structure.fixed.size).reshape(structure.fixed.shape)
    places = np.array([numbers[*(at + corners).T].ravel() for at in np.ndindex(problem.shape)])
    moduli = structure.moduli(densities).ravel()
    rows, columns = np.broadcast_arrays(places[:, :, None], places[:, None])
    matrix = sparse.csr_array((np.multiply.outer(moduli, element).ravel(), (rows.ravel(), columns.ravel())))
    springs = np.zeros(structure.fixed.shape)
    ends = np.ones(structure.fixed.shape[:-2])  # the spring's shares, by the trapezium rule
    ends[..., : problem.height - round(2 / side)] = 0
    ends[..., [problem.height - round(2 / side), -1]] /= 2
    if axes == 3:
        ends[[0, -1]] /= 2
    springs[..., -1, :] = np.multiply.outer(ends / ends.sum(), problem.springs[0].stiffness)
    matrix += sparse.diags_array(springs.ravel())
    free = np.flatnonzero(~structure.fixed.ravel() & (matrix.diagonal() > 0))
    loads = structure.under_own_weight(densities).loads
    solution = np.zeros((2, numbers.size))
    solution[:, free] = spsolve(matrix[free][:, free], loads.reshape(2, -1)[:, free].T).T
    stresses = np.zeros((2, len(places), 3, 3))
    at_centre = strains_and_stresses(np.full(axes, 0.5))[1]
    stresses[..., :axes, :axes] = np.einsum("e,cen,nab->ceab", moduli, solution[:, places], at_centre)
    deviators = stresses - np.einsum("ceii,ab->ceab", stresses, np.eye(3)) / 3
    return solution.reshape(loads.shape), np.sqrt(1.5 * (deviators**2).sum(axis=(2, 3)))


def responses(problem, densities, power=12):
    return linearised(problem.structure, problem.build_solver(problem.structure), densities, NAMES, power)


@every_solver
def test_a_crisp_design_matches_an_independent_solve(name):
    problem = everything(name, min_member=0.9, minimise="displacement", max_stress=2, max_displacement=4)
    (design,) = problem.project(np.random.default_rng(0).normal(size=(1, *problem.shape)))
    displacements, stresses = independent(problem, design)
    peak, columns = stresses[:, design.ravel() > 0].max(), problem.assess(design, 0)
    output = (displacements[0] * 2 + displacements[1]).ravel() @ problem.structure.output.ravel()
    values = problem.score_with_constraints(design)
    close = {"rel": 1e-3 if name in ("petsc", "multigrid") else 1e-6}
    assert values[:2] == pytest.approx([output, peak / 2 - 1], **close)
    assert values[2] == pytest.approx(columns["max_displacement"] / 4 - 1)
    assert [columns["max_von_mises"], columns["output_displacement"]] == pytest.approx(
        [peak, output], **close
    )
    smooth = responses(problem, design)
    assert smooth.peaks[1] == pytest.approx(peak, **close)
    assert smooth.values[1] == pytest.approx(
        np.linalg.norm(stresses[:, design.ravel() > 0].ravel(), 12), **close
    )


@pytest.mark.parametrize("name", ["band", "fronts", "petsc", "solid"])
def test_a_bar_on_a_spring_has_the_closed_form_stress_and_stretch(name):
    size, axes = GRIDS[name]["size"], len(GRIDS[name]["size"])
    area, along = size[1] * (size[2] if axes == 3 else 0.3), np.eye(axes)[0]
    bar = everything(
        name,
        regions=[],
        supports=[{axis: 0, "fix": axis} for axis in "xyz"[:axes]],
        load_cases=[{"loads": [{"x": 6, "force": list(5 * along)}]}],
        springs=[{"x": 6, "stiffness": list(4 * along)}],
        output={"x": 6, "direction": list(-2 * along)},
        minimise="mass",
        max_stress=1,
    )
    stretch = 5 / (70 * area / 6 + 4)
    assert responses(bar, np.ones(bar.shape)).peaks[:3] == pytest.approx(
        [5 * stretch, 70 * stretch / 6, -stretch], rel=1e-4
    )
    assert bar.score(np.ones(bar.shape)) == pytest.approx(0.02 * area * 6)


def test_a_bent_beam_has_the_closed_form_stress():
    beam = ElasticStructure(
        size=[100, 10],
        width=200,
        height=20,
        volume=0.5,
        minimise="stress",
        supports=[{"x": 0, "fix": "x"}, {"x": 100, "fix": "y"}],
        load_cases=[{"loads": [{"y": y, "force": [0, -0.5]} for y in (0, 10)]}],
    )
    moment, second_moment = 100 / 2, 10**3 / 12
    assert beam.score(np.ones(beam.shape)) == pytest.approx(moment * 4.75 / second_moment, rel=3e-3)


@every_solver
def test_every_gradient_matches_differences(name):
    problem, random = everything(name), np.random.default_rng(1)
    structure, is_iterative = problem.structure, name in ("petsc", "multigrid")
    densities = structure.with_forced(
        random.uniform(0.4 if is_iterative else 0.05, 0.95, structure.designed.sum())
    )
    direction = random.normal(size=problem.shape) * structure.designed
    slopes = (responses(problem, densities).gradients * direction).reshape(4, -1).sum(axis=1)
    exact = everything(name, solver="direct")
    ahead, behind = (responses(exact, densities + step * direction).values for step in (2e-5, -2e-5))
    assert slopes == pytest.approx((ahead - behind) / 4e-5, rel=2e-3 if is_iterative else 5e-6)


@pytest.mark.parametrize("minimise", ["compliance", "stress", "displacement", "mass"])
def test_gradients_by_the_logits_match_differences(minimise):
    problem = everything("band", minimise=minimise, max_stress=2, max_displacement=4)
    logits, direction = np.random.default_rng(2).normal(size=(2, *problem.shape))
    ahead, behind = (problem.gradients_of(logits + step * direction)[0] for step in (1e-4, -1e-4))
    slopes = (problem.gradients_of(logits)[1] * direction).sum(axis=(1, 2))
    assert slopes == pytest.approx((ahead - behind) / 2e-4, rel=1e-5)


def test_skipping_the_void_changes_no_gradient(monkeypatch):
    problem = everything(
        "fronts", load_cases=[{"loads": [{"x": 6, "force": [0, -1]}]}], min_member=0.5, volume=0.5
    )
    rows = np.linspace(-1, 1, problem.height)[:, None] + np.zeros(problem.shape)
    (design,) = problem.project(8 * abs(rows)[None])
    whole = linearised(problem.structure, DirectSolver(problem.structure, skip_void=False), design, NAMES, 12)
    monkeypatch.delattr(DirectSolver, "_solve_whole")
    for skipped, expected in zip(responses(problem, design).gradients, whole.gradients, strict=True):
        assert abs(skipped - expected).max() < 1e-4 * abs(expected).max()
