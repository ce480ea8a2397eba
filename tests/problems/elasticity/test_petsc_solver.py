import math

import numpy as np
import pytest
from scipy import ndimage, sparse

from notes_hpc import InputError, MBBBeam
from notes_hpc.problems.elasticity.direct.solver import DirectSolver
from notes_hpc.problems.elasticity.multigrid import cost as petsc_cost
from notes_hpc.problems.elasticity.multigrid.solver import PetscSolver
from notes_hpc.problems.elasticity.multigrid.start import PETSc
from notes_hpc.problems.elasticity.multigrid.system import System
from notes_hpc.problems.elasticity.structure import VOID_MODULUS, Structure

MULTIGRID = "-pc_mg_levels 3"


def beam(width, height):
    return MBBBeam(width=width, height=height, volume=0.4).structure


def scattered(width, height, seed=0):
    """Point supports on odd nodes too, a fixed patch with a free slit, and three load cases, one idle."""
    random = np.random.default_rng(seed)
    fixed = random.random((height + 1, width + 1, 2)) < 0.01
    fixed[0, 0] = fixed[-1, -1] = fixed[:5, 2:3] = fixed[:5, 4:5] = True
    loads = random.normal(size=(3, *fixed.shape))
    loads[1] *= fixed
    nowhere = np.zeros((height, width), dtype=bool)
    return Structure(width, height, fixed, loads, np.array([1.0, 2.0, 0.25]), nowhere, nowhere)


def grey(width, height, seed=0):
    return np.random.default_rng(seed).uniform(0.2, 1, (height, width))


def truss(width, height):
    """Two chords and a zigzag web in void."""
    y, x = np.indices((height, width)) / height
    solid = (abs(y - 0.5) > 0.4) | (abs(abs(x % 2 - 1) - (1 - y)) < 0.08)
    return np.where(solid, 1.0, VOID_MODULUS)


def as_scipy(matrix):
    return sparse.csr_array(matrix.getValuesCSR()[::-1], shape=matrix.size)


@pytest.mark.parametrize("size", [(16, 8), (13, 9), (6, 19), (1, 1)])
def test_coarse_matrices_are_galerkin_products_and_definite(size):
    system = System(scattered(*size), PETSc.COMM_SELF.tompi4py(), levels=4)
    system.assemble(grey(*size))
    for fine, coarse, matrix in zip(system.levels, system.levels[1:], system.interpolations, strict=False):
        interpolation = as_scipy(matrix)
        expected = (interpolation.T @ as_scipy(fine.matrix) @ interpolation).toarray()
        expected += np.diag(coarse.fixed.ravel())
        np.testing.assert_allclose(as_scipy(coarse.matrix).toarray(), expected, atol=1e-13)
        assert np.linalg.eigvalsh(expected)[0] > 1e-6


@pytest.mark.parametrize("build", [beam, scattered])
@pytest.mark.parametrize("size", [(1, 1), (2, 1), (1, 7), (48, 16), (101, 33), (33, 50), (150, 5)])
def test_agrees_with_the_direct_solver(build, size):
    structure, young = build(*size), grey(*size)
    solver, direct = PetscSolver(structure, options=MULTIGRID), DirectSolver(structure)
    assert solver.compliance(young) == pytest.approx(direct.compliance(young), rel=1e-7)
    expected = direct.displacements(young)
    np.testing.assert_allclose(solver.displacements(young), expected, atol=1e-4 * abs(expected).max())
    assert solver.converged


def test_default_levels_solve_an_odd_truss_in_few_iterations():
    structure, young = beam(403, 135), truss(403, 135)
    solver = PetscSolver(structure)
    assert solver.compliance(young) == pytest.approx(DirectSolver(structure).compliance(young), rel=1e-6)
    assert solver.converged
    assert 3 <= solver.iterations <= 10


def damaged_designs(width, height):
    cuts = {
        "thin cut": np.s_[:, 41],
        "wide cut": np.s_[:, 40:52],
        "hinge": np.s_[1:, 41],
        "cracked web": np.s_[5:-5, 21],
        "split": np.s_[13, :],
        "load in void": np.s_[:3, :3],
        "support in void": np.s_[-3:, -3:],
    }
    for name, cut in cuts.items():
        young = truss(width, height)
        young[cut] = VOID_MODULUS
        yield pytest.param(young, id=name)
    for seed in range(4):
        field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(height, width)), 1 + seed)
        yield pytest.param(np.where(field > -0.02, 1.0, VOID_MODULUS), id=f"islands {seed}")


@pytest.mark.parametrize("young", list(damaged_designs(96, 32)))
def test_damaged_designs_get_the_true_compliance_or_none(young, monkeypatch):
    structure = beam(96, 32)
    expected = pytest.approx(DirectSolver(structure).compliance(young), rel=2e-6)
    assert PetscSolver(structure, options=MULTIGRID).compliance(young) == expected
    monkeypatch.setattr(petsc_cost, "MAX_FALLBACK_ELEMENTS", 0)
    alone = PetscSolver(structure, options=MULTIGRID).compliance(young)
    assert math.isnan(alone) or alone == expected


@pytest.mark.parametrize(
    "options",
    [
        "-ksp_max_it 1",
        "-ksp_type preonly",
        "-ksp_norm_type none -ksp_max_it 2",
        "-pc_type none -ksp_max_it 9",
    ],
)
def test_an_unconverged_solve_falls_back_or_is_nan(options, monkeypatch):
    structure, young = beam(48, 16), truss(48, 16)
    solver, direct = PetscSolver(structure, options=f"{MULTIGRID} {options}"), DirectSolver(structure)
    assert solver.compliance(young) == direct.compliance(young)
    np.testing.assert_array_equal(solver.displacements(young), direct.displacements(young))
    assert not solver.converged

    monkeypatch.setattr(petsc_cost, "MAX_FALLBACK_ELEMENTS", 0)
    solver = PetscSolver(structure, options=f"{MULTIGRID} {options}")
    assert math.isnan(solver.compliance(young))
    assert np.isnan(solver.displacements(young)).all()


@pytest.mark.parametrize(
    "options",
    [
        "",
        MULTIGRID,
        f"{MULTIGRID} -ksp_initial_guess_nonzero",
        f"{MULTIGRID} -ksp_guess_type fischer",
        f"{MULTIGRID} -mg_levels_ksp_type chebyshev -mg_levels_ksp_max_it 3 -mg_levels_pc_type jacobi",
        f"{MULTIGRID} -ksp_type fgmres -pc_mg_cycle_type w",
        "-pc_type gamg -ksp_max_it 500",
        f"{MULTIGRID} -mg_coarse_redundant_pc_factor_mat_solver_type cholmod",
        "-ksp_type preonly -pc_type cholesky -pc_factor_mat_solver_type mumps",
    ],
)
def test_results_ignore_earlier_designs_and_failures(options):
    structure, young = beam(72, 24), truss(72, 24)
    fresh = PetscSolver(structure, options=options)
    expected = fresh.displacements(young)
    assert fresh.converged
    assert fresh.compliance(young) == pytest.approx(DirectSolver(structure).compliance(young), rel=1e-6)

    solver = PetscSolver(structure, options=options)
    solver.compliance(grey(72, 24))
    np.testing.assert_array_equal(solver.displacements(young), expected)
    for broken in (np.nan, 0.0, -1.0):
        assert math.isnan(solver.compliance(np.full_like(young, broken)))
        np.testing.assert_array_equal(solver.displacements(young), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-ksp_rtoll 1e-8", "no use for -ksp_rtoll"),
        ("-pc_gamg_threshold 0.1", "no use for -pc_gamg_threshold"),
        ("-ksp_type cgg", "KSP type cgg"),
        ("-mg_coarse_pc_type nothing", "PC type nothing"),
        ("-ksp_rtol tight", "tight"),
        ("-ksp_rtol", "-ksp_rtol needs a value"),
        ("ksp_type cg", "found 'ksp_type'"),
        ("-ksp_rtol=1e-8", "found '-ksp_rtol=1e-8'"),
        ("-ksp_type 'cg", "no closing quotation"),
        ("-pc_mg_levels 0", "from 1 to 12"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        PetscSolver(beam(8, 4), options=options)


def test_options_do_not_leak_between_solvers():
    structure, young = beam(48, 16), truss(48, 16)
    loose = PetscSolver(structure, options=f"{MULTIGRID} -ksp_rtol 1e-2")
    plain = PetscSolver(structure, options=MULTIGRID)
    loose.compliance(young)
    plain.compliance(young)
    assert loose.iterations < plain.iterations


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [("ScalarType", np.complex128, "built for complex128"), ("IntType", np.int16, "raise ranks")],
)
def test_a_build_of_petsc_that_cannot_hold_the_matrix_is_refused(monkeypatch, name, kind, message):
    monkeypatch.setattr(PETSc, name, kind)
    with pytest.raises(InputError, match=message):
        PetscSolver(beam(60, 20))


def test_a_wrong_shape_is_refused():
    with pytest.raises(InputError, match=r"\(4, 8\), not \(8, 4\)"):
        PetscSolver(beam(8, 4)).compliance(np.ones((8, 4)))


def test_coarse_grids_keep_their_members():
    levels = petsc_cost.level_count
    assert [levels(192, 64), levels(384, 128), levels(1536, 512), levels(16384, 40)] == [1, 2, 4, 1]
