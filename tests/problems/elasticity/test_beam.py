import dataclasses
import pickle
import subprocess
import sys

import numpy as np
import psutil
import pytest
from scipy.ndimage import gaussian_filter

from notes_hpc import InputError, MBBBeam
from notes_hpc.problems.elasticity import physics as elasticity
from notes_hpc.problems.elasticity.search.topopt import Start
from notes_hpc.problems.elasticity.structure import Structure


class Bracket(elasticity.Elasticity):
    """An L with a solid pad, clamped along the top, under two load cases."""

    def build_structure(self):
        fixed = np.zeros((self.height + 1, self.width + 1, 2), dtype=bool)
        fixed[0] = True
        loads = np.zeros((2, *fixed.shape))
        loads[0, -1, -1, 1], loads[1, -2, -1, 0] = -1, 2
        solid, void = np.zeros((2, *self.shape), dtype=bool)
        solid[-2:, -2:] = void[: self.height // 2, self.width // 2 :] = True
        return Structure(self.width, self.height, fixed, loads, np.array([1, 0.3]), solid, void)


def smooth_logits(problem, count, scale=6):
    return scale * gaussian_filter(np.random.default_rng(0).normal(size=(count, *problem.shape)), (0, 1, 1))


def test_a_solid_slender_beam_bends_as_beam_theory_says():
    length, depth = 400, 20
    bending = length**3 / (3 * depth**3 / 12)
    compliance = MBBBeam(width=length, height=depth, volume=0.5).evaluate(np.ones((1, depth, length)))
    assert compliance == pytest.approx([bending], rel=0.005)


def test_the_uniform_start_of_the_88_line_code():
    beam = MBBBeam(width=60, height=20, volume=0.5)
    assert beam.evaluate(beam.project(np.zeros((1, 20, 60)))) == pytest.approx([1007.022], abs=1e-3)


@pytest.mark.parametrize(
    "problem",
    [
        MBBBeam(width=1, height=1, volume=0.5),
        MBBBeam(width=24, height=9, volume=0.4),
        MBBBeam(width=30, height=20, volume=0.3, filter_radius=0.4, filter_unit="height"),
        Bracket(width=14, height=12, volume=0.5),
    ],
    ids=repr,
)
def test_the_gradient_matches_finite_differences(problem):
    logits = smooth_logits(problem, 2)
    compliances, by_logits = problem.evaluate_logits_with_gradient(logits)
    np.testing.assert_array_equal(compliances, problem.evaluate(problem.project(logits)))
    step = 1e-3 * np.random.default_rng(1).normal(size=logits.shape)
    a, b, c, d = (problem.evaluate(problem.project(logits + k * step)) for k in (-2, -1, 1, 2))
    differences = (a - 8 * b + 8 * c - d) / 12
    np.testing.assert_allclose((by_logits * step).sum(axis=(1, 2)), differences, rtol=1e-6, atol=1e-10)


def test_passive_regions_override_the_design():
    bracket = Bracket(width=14, height=12, volume=0.35)
    solid, void = bracket.structure.passive_solid, bracket.structure.passive_void
    logits = smooth_logits(bracket, 1)
    assert bracket.fractions(logits[0])[~(solid | void)].mean() == pytest.approx(0.35)
    densities = bracket.project(logits)
    assert (densities[0, solid] == 1).all()
    assert (densities[0, void] == 0).all()
    assert bracket.evaluate(np.where(solid | void, 0.5, densities)) == bracket.evaluate(densities)


def test_a_radius_in_heights_scales_with_the_grid():
    in_heights = MBBBeam(width=48, height=16, volume=0.4, filter_radius=0.25, filter_unit="height")
    in_elements = MBBBeam(width=48, height=16, volume=0.4, filter_radius=4)
    logits = smooth_logits(in_heights, 1)
    np.testing.assert_array_equal(in_heights.project(logits), in_elements.project(logits))


def test_results_do_not_depend_on_batch_layout_or_pickling():
    beam = MBBBeam(width=31, height=11, volume=0.4)
    logits = smooth_logits(beam, 4, scale=60)
    compliances, gradients = beam.evaluate_logits_with_gradient(logits)
    misaligned = np.empty(logits[2:3].size + 1)[1:].reshape(1, *beam.shape)
    misaligned[:] = logits[2]
    for one in (misaligned, np.asfortranarray(misaligned)):
        compliance, gradient = pickle.loads(pickle.dumps(beam)).evaluate_logits_with_gradient(one)
        assert compliance == compliances[2]
        np.testing.assert_array_equal(gradient[0], gradients[2])


def test_volumes_share_a_solver_and_idle_ones_are_dropped():
    def solver(width, volume=0.5):
        return MBBBeam(width=width, height=2, volume=volume)._workspace.solver

    first = solver(2)
    assert solver(2, volume=0.2) is first
    for width in range(3, 12):
        solver(width)
    assert solver(2) is not first


def test_auto_uses_petsc_for_large_grids_and_shared_solves():
    assert not MBBBeam(width=384, height=128, volume=0.4).uses_petsc
    assert MBBBeam(width=3072, height=1024, volume=0.4).uses_petsc
    shared = MBBBeam(width=96, height=32, volume=0.4, ranks=2)
    assert shared.uses_petsc
    assert shared.cost().ranks == 2


def test_only_a_petsc_solve_needs_petsc_installed(monkeypatch):
    monkeypatch.setitem(sys.modules, "petsc4py", None)
    MBBBeam(width=6, height=2, volume=0.5).check_installed()
    with pytest.raises(InputError, match="pip install petsc4py"):
        MBBBeam(width=6, height=2, volume=0.5, ranks=2).check_installed()


def test_planning_imports_no_solver():
    script = (
        "import sys, notes_hpc\n"
        "for solver in ('direct', 'petsc'):\n"
        "    notes_hpc.MBBBeam(width=96, height=32, volume=0.4, solver=solver).cost()\n"
        "assert not {'numba', 'petsc4py', 'mpi4py', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_assess_reports_density_and_greyness():
    metrics = MBBBeam(width=4, height=1, volume=0.5).assess(np.array([[0, 0.05, 0.55, 1]]), 1.0)
    assert metrics == pytest.approx({"mean_density": 0.4, "grey_fraction": 0.25})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"volume": 0}, "volume = 0"),
        ({"volume": 1.0}, "volume = 1.0"),
        ({"width": 0}, "width = 0"),
        ({"height": 10**6}, "height = 1000000.*16384"),
        ({"filter_radius": -1}, "filter_radius = -1"),
        ({"filter_unit": "height"}, "filter_radius = 2.0 must be at most 1"),
        ({"solver": "direct", "ranks": 2}, "ranks = 2"),
        ({"petsc_options": "-ksp_rtol=1e-8"}, "found '-ksp_rtol=1e-8'"),
        ({"solver": "mumps"}, "solver = 'mumps'"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(InputError, match=message):
        MBBBeam(**{"width": 6, "height": 2, "volume": 0.5} | settings)


def test_bad_arrays_are_named():
    beam = MBBBeam(width=6, height=2, volume=0.5)
    with pytest.raises(InputError, match=r"densities must lie in \[0, 1\].*1.5"):
        beam.evaluate(np.full((1, 2, 6), 1.5))
    with pytest.raises(InputError, match=r"shape \(batch, 2, 6\)"):
        beam.evaluate(np.ones((1, 6, 2)))
    with pytest.raises(InputError, match="logits must be finite"):
        beam.project(np.full((1, 2, 6), np.nan))


def test_a_grid_too_large_for_memory_is_refused_with_the_estimate(monkeypatch):
    memory = psutil.virtual_memory()._replace(total=10**8)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    with pytest.raises(InputError, match=r"900 x 300 needs about 0\.\d GB.*has 0\.1 GB"):
        MBBBeam(width=900, height=300, volume=0.5, solver="direct").evaluate(np.ones((1, 300, 900)))


def test_a_driver_refines_a_grid_that_only_several_nodes_can_solve(monkeypatch):
    beam = MBBBeam(width=600, height=200, volume=0.5, ranks=8)
    memory = psutil.virtual_memory()._replace(total=beam.cost().memory_bytes // 2)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    start = Start.from_vector(beam.refiner().start(np.zeros(beam.shape)), beam.shape)
    np.testing.assert_allclose(start.logits, 0, atol=1e-12)
    with pytest.raises(InputError, match="600 x 200 needs about"):
        beam.evaluate(np.ones((1, *beam.shape)))


def test_identity_holds_the_solver_that_is_used():
    grid = {"width": 8, "height": 4, "volume": 0.5}
    assert MBBBeam(**grid, petsc_options="-unused").identity() == MBBBeam(**grid, solver="direct").identity()
    assert MBBBeam(**grid, ranks=2).identity()["solver"] == "petsc"


def test_a_structure_with_transposed_supports_is_refused():
    structure = MBBBeam(width=8, height=4, volume=0.5).structure
    with pytest.raises(InputError, match="fixed must be bool of shape"):
        dataclasses.replace(structure, fixed=structure.fixed.swapaxes(0, 1))
