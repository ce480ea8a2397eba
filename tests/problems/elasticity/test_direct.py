import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from decimal import Decimal, localcontext
from unittest import mock

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.sparse import coo_array
from scipy.sparse.linalg import splu

from notes_hpc import MBBBeam
from notes_hpc.problems.elasticity.direct import cost as direct_cost
from notes_hpc.problems.elasticity.direct.solver import VOID_TOLERANCE, DirectSolver
from notes_hpc.problems.elasticity.strain import nodal_forces, unit_energies
from notes_hpc.problems.elasticity.structure import CORNERS, Structure, element_stiffness, young_modulus


def beam(width, height):
    return MBBBeam(width=width, height=height, volume=0.5).build_structure()


def element_dofs(height, width):
    numbers = np.arange(2 * (height + 1) * (width + 1)).reshape(height + 1, width + 1, 2)
    return np.concatenate([numbers[r : r + height, c : c + width] for r, c in CORNERS], axis=2).reshape(-1, 8)


def assembled(young):
    dofs = element_dofs(*young.shape)
    places = dofs.repeat(8, axis=1).ravel(), np.tile(dofs, 8).ravel()
    return coo_array((np.outer(young, element_stiffness()).ravel(), places)).tocsc()


def plain_displacements(structure, young):
    free = np.flatnonzero(~structure.fixed)
    loads = structure.loads.reshape(len(structure.loads), -1)
    solution = np.zeros_like(loads)
    solution[:, free] = splu(assembled(young)[free][:, free]).solve(loads[:, free].T).T
    return solution.reshape(structure.loads.shape)


def exact_compliance(structure, young):
    """Banded elimination in 60 digits, where double precision has too few."""
    height, width = young.shape
    order = np.arange(structure.fixed.size).reshape(structure.fixed.shape)
    order = (order.swapaxes(0, 1) if width > height else order).ravel()
    with localcontext(prec=60):
        # At a Poisson ratio of 0.3, the element's entries are whole multiples of 1 / 1092.
        unit = np.rint(1092 * element_stiffness()).astype(int).tolist()
        np.testing.assert_allclose(unit, 1092 * element_stiffness(), atol=1e-10)
        rows = {dof: {} for dof in order[~structure.fixed.ravel()[order]].tolist()}
        for dofs, modulus in zip(element_dofs(height, width).tolist(), young.ravel().tolist(), strict=True):
            for i, j in np.ndindex(8, 8):
                if dofs[i] in rows and dofs[j] in rows:
                    row = rows[dofs[i]]
                    row[dofs[j]] = row.get(dofs[j], 0) + Decimal(modulus) * unit[i][j] / 1092
        loads, compliance = [Decimal(load) for load in structure.loads[0].ravel().tolist()], 0
        for dof, row in rows.items():
            pivot = row.pop(dof)
            compliance += loads[dof] ** 2 / pivot
            for other in row:
                weight = rows[other].pop(dof) / pivot
                loads[other] -= weight * loads[dof]
                for column, value in row.items():
                    rows[other][column] = rows[other].get(column, 0) - weight * value
        return float(compliance)


def truss(width=60, height=20):
    """Two chords and a zigzag between them, on more than half void."""
    rows, columns = np.indices((height, width))
    zigzag = np.abs(np.abs(columns % (2 * height) - height) + rows - height) <= 2
    return ((rows < 2) | (rows >= height - 2) | zigzag).astype(float)


def solved_both_ways(structure, densities):
    young = young_modulus(densities)
    return [DirectSolver(structure, skip_void=skip).compliance(young) for skip in (True, False)]


@pytest.mark.parametrize(
    ("width", "height"),
    [(1, 1), (2, 1), (1, 2), (3, 3), (21, 1), (1, 47), (30, 12), (13, 13), (33, 17), (16, 41), (130, 110)],
)
def test_matches_a_plain_sparse_solve(width, height):
    structure = beam(width, height)
    young = young_modulus(np.random.default_rng(width).uniform(0.2, 1, (height, width)))
    expected = plain_displacements(structure, young)
    solver = DirectSolver(structure)
    np.testing.assert_allclose(solver.displacements(young), expected, atol=1e-8 * np.abs(expected).max())
    assert solver.compliance(young) == pytest.approx(-expected[0, 0, 0, 1], rel=1e-8)


@pytest.mark.parametrize("seed", range(6))
def test_any_supports_and_weighted_load_cases(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(3, 30, 2).tolist()
    fixed = rng.random((height + 1, width + 1, 2)) < 0.05
    fixed[:2, 0] = True
    loads = np.array(
        [rng.normal(size=fixed.shape) * (rng.random(fixed.shape) < p) for p in [0.02, 1, 0, 0.1] * 3][
            : 2 + 2 * seed
        ]
    )
    nowhere = np.zeros((height, width), dtype=bool)
    structure = Structure(width, height, fixed, loads, rng.uniform(0.5, 3, len(loads)), nowhere, nowhere)
    young = young_modulus(rng.uniform(0.1, 1, (height, width)))
    expected, solver = plain_displacements(structure, young), DirectSolver(structure)
    np.testing.assert_allclose(solver.displacements(young), expected, atol=1e-9 * np.abs(expected).max())
    weighted = np.einsum("c,cijk,cijk->", structure.case_weights, loads, expected)
    assert solver.compliance(young) == pytest.approx(weighted, rel=1e-9)


def test_strains_give_the_energies_and_forces_of_the_element_matrix():
    rng = np.random.default_rng(0)
    young, displacements = rng.random((4, 11)), rng.normal(size=(5, 12, 2))
    local = displacements.ravel()[element_dofs(4, 11)]
    energies = np.einsum("ei,ij,ej->e", local, element_stiffness(), local)
    np.testing.assert_allclose(unit_energies(displacements).ravel(), energies, rtol=1e-13)
    forces = assembled(young) @ displacements.ravel()
    np.testing.assert_allclose(nodal_forces(young, displacements).ravel(), forces, atol=1e-13)


def patched(*patches):
    densities = truss()
    for place, density in patches:
        densities[place] = density
    return densities


HARMLESS = {
    "truss": truss(),
    "solid island": patched((np.s_[5:8, 19:22], 1)),
    "faint islands": patched((np.s_[5, 18], 0.01), (np.s_[8, 20], 0.002), (np.s_[12:14, 39:42], 0.05)),
    "hinged flap": patched((np.s_[2, 19], 1), (np.s_[3:5, 20:22], 1)),
    "void corner": patched((np.s_[:2, 46:], 0)),
    "faint void": np.maximum(truss(), 1e-3),
}
HARMFUL = {
    "cut": patched((np.s_[:, 30], 0)),
    "faint link": patched((np.s_[:, 30], 0), (np.s_[[0, -1], 30], 0.003)),
    "thin grey link": patched((np.s_[:, 30], 0), (np.s_[[0, -1], 30], 0.05)),
    "hinge": patched((np.s_[:, 29:31], 0), (np.s_[0, 29], 1), (np.s_[1, 30], 1)),
    "load on void": patched((np.s_[:3, :3], 0)),
    "support on void": patched((np.s_[-3:, -3:], 0)),
    "faint throughout": 0.02 * truss(),
    "empty": np.zeros((20, 60)),
}


@pytest.mark.parametrize("name", HARMLESS)
def test_void_is_skipped_where_it_carries_nothing(name):
    skipping, whole = solved_both_ways(beam(60, 20), HARMLESS[name])
    assert 1e-10 < skipping / whole - 1 < VOID_TOLERANCE


def test_a_very_slender_grid_is_factorised_only_once():
    densities = np.zeros((13, 700))
    densities[:4] = densities[:, -4:] = 1
    solver = DirectSolver(beam(700, 13))
    with mock.patch.object(solver, "_factorise", wraps=solver._factorise) as factorise:
        assert np.isfinite(solver.compliance(young_modulus(densities)))
    assert factorise.call_count == 1


@pytest.mark.parametrize("name", HARMFUL)
def test_void_that_carries_load_gets_the_whole_solve(name):
    skipping, whole = solved_both_ways(beam(60, 20), HARMFUL[name])
    assert skipping == whole > 1e3


def test_skipping_stays_within_its_tolerance_on_random_damage():
    rng, structure = np.random.default_rng(1), beam(60, 20)
    skipping, whole = DirectSolver(structure), DirectSolver(structure, skip_void=False)
    errors = []
    for _ in range(300):
        damage = gaussian_filter(rng.normal(size=(20, 60)), rng.uniform(0.3, 2))
        logits = 20 * truss() - rng.uniform(6, 20) + rng.uniform(0, 8) * damage / damage.std()
        young = young_modulus(1 / (1 + np.exp(-logits)))
        errors.append(skipping.compliance(young) / whole.compliance(young) - 1)
    assert 50 < np.count_nonzero(errors) < 250
    assert np.abs(errors).max() < VOID_TOLERANCE


def test_every_load_case_must_pass_the_void_check():
    structure = beam(60, 20)
    loads = np.concatenate([structure.loads, np.zeros_like(structure.loads)])
    loads[1, 6, 20, 0] = 1  # in the middle of a hole
    structure = replace(structure, loads=loads, case_weights=np.array([1, 1e-7]))
    skipping, whole = solved_both_ways(structure, truss())
    assert skipping == whole


@pytest.mark.parametrize(
    ("width", "height", "solid"), [(24, 8, 0.45), (400, 1, 0.7), (400, 2, 0.7), (1500, 1, 1)]
)
def test_ill_conditioned_designs_match_exact_arithmetic(width, height, solid):
    structure = beam(width, height)
    young = young_modulus(1.0 * (np.random.default_rng(2).random((height, width)) < solid))
    assert DirectSolver(structure).compliance(young) == pytest.approx(
        exact_compliance(structure, young), rel=1e-7
    )


def test_a_solve_that_cannot_succeed_is_nan():
    structure, young = beam(9, 4), np.ones((4, 9))
    assert np.isnan(DirectSolver(structure).displacements(-young)).all()
    unsupported = replace(structure, fixed=np.zeros_like(structure.fixed))
    assert np.isnan(DirectSolver(unsupported).compliance(young))


def test_results_do_not_depend_on_earlier_designs_or_other_threads():
    structure = beam(60, 20)
    moduli = [young_modulus(densities) for densities in (HARMLESS | HARMFUL).values()]
    fresh = [DirectSolver(structure).displacements(young) for young in moduli]
    solver = DirectSolver(structure)
    solver.compliance(np.full((20, 60), np.nan))
    with ThreadPoolExecutor(2) as pool:
        np.testing.assert_array_equal(list(pool.map(solver.displacements, moduli[::-1])), fresh[::-1])


@pytest.mark.parametrize(("width", "height"), [(96, 32), (301, 299), (2000, 3), (10, 1000)])
def test_the_forecast_covers_the_memory_held(width, height):
    tracemalloc.start()
    solver = DirectSolver(beam(width, height))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    del solver
    assert held < direct_cost.forecast(width, height).memory_bytes < 4 * held
