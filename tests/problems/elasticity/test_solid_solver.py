"""The solver for solids, against a matrix assembled by quadrature and solved by SciPy."""

import json
import math
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from harness import LOCAL_MPI, mpiexec
from scipy import ndimage, sparse
from scipy.sparse.linalg import spsolve

from notes_hpc.problems.elasticity.solid import solver as solver_module
from notes_hpc.problems.elasticity.solid.solver import SolidSolver
from notes_hpc.problems.elasticity.structure import Structure, young_modulus

OFFSETS = np.array(list(np.ndindex(2, 2, 2)))  # layer, row, column


def cube_stiffness(nu):
    signs = (2 * OFFSETS[:, ::-1] - 1) * [1, -1, 1]  # along x, y and z
    shear, first = 1 / (2 + 2 * nu), nu / ((1 + nu) * (1 - 2 * nu))
    stiffness = np.zeros((8, 3, 8, 3))
    for point in signs / math.sqrt(3):
        factors = (1 + signs * point) / 2
        slopes = signs * factors.prod(axis=1, keepdims=True) / factors
        outer = np.multiply.outer(slopes, slopes)
        stiffness += first * outer + shear * outer.transpose(0, 3, 2, 1)
        stiffness += shear * np.einsum("ak,bk,ij->aibj", slopes, slopes, np.eye(3))
    return stiffness.reshape(24, 24) / 8


def reference(structure, young):
    """The compliance and the displacements."""
    numbers = np.arange(structure.fixed.size).reshape(structure.fixed.shape)
    corners = np.argwhere(young > 0)[:, None] + OFFSETS
    unknowns = numbers[*corners.transpose(2, 0, 1)].reshape(-1, 24)
    values = np.outer(young[young > 0], cube_stiffness(structure.poisson_ratio)).ravel()
    places = unknowns.repeat(24, axis=1).ravel(), np.tile(unknowns, 24).ravel()
    matrix = sparse.csc_array((values, places), shape=(numbers.size,) * 2)
    if structure.springs is not None:
        matrix += sparse.diags_array(structure.springs.ravel())
    free = np.flatnonzero(~structure.fixed.ravel() & (matrix.diagonal() > 0))
    loads = structure.loads.reshape(len(structure.loads), -1)
    solved = np.zeros_like(loads)
    solved[:, free] = spsolve(matrix[free][:, free], loads[:, free].T).T
    return structure.case_weights @ (loads * solved).sum(axis=1), solved.reshape(structure.loads.shape)


def scattered(shape, nu=0.3):
    """Two random load cases, on a clamped far side and single fixed components."""
    random = np.random.default_rng(shape)
    fixed = random.random((*np.add(shape, 1), 3)) < 0.02
    fixed[:, :, -1] = True
    none = np.zeros(shape, bool)
    loads = random.normal(size=(2, *fixed.shape))
    return Structure(shape[2], shape[1], fixed, loads, np.array([1, 0.3]), none, none, shape[0], nu)


def cantilever(shape):
    fixed, none = np.zeros((*np.add(shape, 1), 3), bool), np.zeros(shape, bool)
    loads = np.zeros((1, *fixed.shape))
    fixed[:, :, 0], loads[0, :, -1, -1, 1] = True, -1
    return Structure(shape[2], shape[1], fixed, loads, np.ones(1), none, none, shape[0])


def sprung(shape):
    """A solid that only springs hold, from far softer than its elements to far stiffer."""
    structure, random = scattered(shape), np.random.default_rng(2)
    springs = 10 ** random.uniform(-4, 3, structure.fixed.shape) * (
        random.random(structure.fixed.shape) < 0.1
    )
    return replace(structure, fixed=np.zeros_like(structure.fixed), springs=springs)


def grey(shape):
    return young_modulus(np.random.default_rng(1).uniform(0.05, 1, shape))


def frame(shape):
    """Members along the bottom and up a slope, and an island, in void."""
    _, rows, columns = np.indices(shape)
    solid = (rows >= shape[1] - 1) | (abs(rows - columns * shape[1] / shape[2]) < 1.2)
    solid[:2, :2, -3:-1] = True
    return young_modulus(ndimage.uniform_filter(solid.astype(float), 2).clip(0, 1))


@pytest.fixture
def no_fallback(monkeypatch):
    monkeypatch.setattr(solver_module.cost, "MAX_FALLBACK_FLOPS", 0)


@pytest.mark.parametrize("halvings", [0, 1, 3])
@pytest.mark.parametrize("shape", [(1, 1, 1), (4, 8, 8), (5, 7, 9), (1, 13, 6), (11, 2, 3)])
def test_any_grid_matches_the_assembled_matrix(shape, halvings, no_fallback):
    structure, young = scattered(shape, nu=0.4 if shape[0] % 2 else -0.2), grey(shape)
    compliance, displacements = reference(structure, young)
    solver = SolidSolver(structure, halvings=halvings)
    assert solver.compliance(young) == pytest.approx(compliance, rel=1e-8)
    assert abs(solver.displacements(young) - displacements).max() < 1e-4 * abs(displacements).max()


def test_a_design_with_void_and_an_island_converges_quickly(no_fallback):
    structure, young = cantilever(shape := (6, 12, 22)), frame(shape)
    solver = SolidSolver(structure, halvings=2)
    first = solver.compliance(young)
    assert first == pytest.approx(reference(structure, young)[0], rel=1e-7)
    assert solver.iterations < 40
    solver.compliance(grey(shape))
    assert solver.compliance(young) == first


@pytest.mark.parametrize("halvings", [0, 2])
def test_springs_are_part_of_every_grid(halvings, no_fallback):
    structure, young = sprung(shape := (5, 7, 9)), 0.5 * grey(shape)
    solver = SolidSolver(structure, halvings=halvings)
    assert solver.compliance(young) == pytest.approx(reference(structure, young)[0], rel=1e-8)
    assert solver.iterations <= (100 if halvings else 2)


def test_forced_void_is_left_out_exactly(no_fallback):
    structure, young = cantilever(shape := (5, 10, 20)), grey(shape)
    young[:, :7, 4:] = 0
    compliance = SolidSolver(structure, halvings=2).compliance(young)
    assert compliance == pytest.approx(reference(structure, young)[0], rel=1e-8)


@pytest.mark.parametrize("halvings", [0, 2])
def test_a_load_that_hangs_by_void_is_as_soft_as_the_void(halvings):
    structure, young = cantilever(shape := (4, 4, 12)), np.ones(shape)
    young[:, :, 5] = 1e-9
    # All but the gap is as good as rigid, so a stiffer gap, which SciPy can solve, scales to this one.
    expected = 1e2 * reference(structure, np.maximum(young, 1e-7))[0]
    assert SolidSolver(structure, halvings=halvings).compliance(young) == pytest.approx(expected, rel=2e-5)


def test_a_solve_that_does_not_converge_is_no_number(monkeypatch, no_fallback):
    monkeypatch.setattr(solver_module, "_ITERATIONS_BEFORE_FAILURE", 3)
    solver = SolidSolver(cantilever(shape := (4, 8, 16)), halvings=2)
    assert math.isnan(solver.compliance(frame(shape)))
    assert np.isnan(solver.displacements(frame(shape))).all()


def test_a_small_solid_that_does_not_converge_is_factorised(monkeypatch):
    monkeypatch.setattr(solver_module, "_ITERATIONS_BEFORE_FALLBACK", 3)
    structure, young = cantilever(shape := (4, 8, 16)), frame(shape)
    compliance = SolidSolver(structure, halvings=2).compliance(young)
    assert compliance == pytest.approx(reference(structure, young)[0], rel=1e-7)


def test_adjoints_are_the_displacements_under_loads_made_from_the_first(monkeypatch, no_fallback):
    structure, young = scattered(shape := (5, 7, 9)), grey(shape)

    def adjoint_loads(displacements):
        return np.array([displacements[1] ** 2, 0 * displacements[0], displacements[0]])

    solver = SolidSolver(structure, halvings=2)
    displacements, adjoints = solver.with_adjoints(young, adjoint_loads)
    np.testing.assert_array_equal(displacements, solver.displacements(young))
    loaded = replace(structure, loads=adjoint_loads(displacements), case_weights=np.ones(3))
    assert abs(adjoints - reference(loaded, young)[1]).max() < 1e-4 * abs(adjoints).max()
    monkeypatch.setattr(solver_module, "_ITERATIONS_BEFORE_FAILURE", 1)
    displacements, adjoints = solver.with_adjoints(young, adjoint_loads)
    assert np.isnan(np.concatenate([displacements, adjoints])).all(axis=(1, 2, 3, 4)).tolist() == [True] * 5


ON_RANKS = """
from mpi4py.MPI import COMM_WORLD as world
from test_solid_solver import *

solver_module.cost.MAX_FALLBACK_FLOPS = 0
report = []
for ranks in (1, 2, 3):
    team = world.Split(world.rank < ranks)
    cases = [(cantilever((4, 8, 21)), frame, 2), (scattered((9, 4, 5)), grey, 1)]
    cases += [(scattered((2, 2, 7)), grey, 0), (sprung((3, 4, 12)), grey, 2)]
    cases.append((scattered((3, 4, 3)), grey, 2))  # only the first rank gets planes
    cases.append((scattered((3, 8, 3)), grey, 2))  # the third rank gets no planes
    for structure, design, halvings in cases if world.rank < ranks else ():
        solver = SolidSolver(structure, team, uses_petsc=True, halvings=halvings)
        young = design(structure.shape)
        ours, theirs = (solver.compliance(young), solver.displacements(young)), reference(structure, young)
        loaded = structure.loads != 0
        error = abs(ours[1] - theirs[1])[loaded].max() / abs(theirs[1][loaded]).max()
        answers = len(set(team.allgather((ours[0], ours[1].tobytes()))))
        report.append([abs(ours[0] / theirs[0] - 1), error, answers])
solver_module._ITERATIONS_BEFORE_FAILURE = 2
solver = SolidSolver(cantilever((4, 8, 21)), world, uses_petsc=True, halvings=2)
assert math.isnan(solver.compliance(frame((4, 8, 21))))
if world.rank == 0:
    print(json.dumps(report))
"""


def test_petsc_gives_the_direct_answer_on_one_two_and_three_ranks():
    solver_module.load_kernels()  # or each rank would compile them
    paths = [str(Path(__file__).parent), *sys.path]
    variables = os.environ | LOCAL_MPI | {"PYTHONPATH": os.pathsep.join(paths)}
    command = [*mpiexec(3), sys.executable, "-m", "mpi4py", "-c", ON_RANKS]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout.replace("\x1b[0m", ""))  # under Open MPI, every rank resets the colour
    compliance_errors, displacement_errors, answers = np.array(report).T
    assert answers.tolist() == [1] * 18
    assert compliance_errors.max() < 1e-7
    assert displacement_errors.max() < 1e-4
