import numpy as np
import pytest

from notes_hpc import MBBBeam, Metagrating
from notes_hpc.problems.elasticity.compliance import strain_energies
from notes_hpc.problems.metagrating.geometry import ridges_of
from notes_hpc.problems.metagrating.modal import cell_series, meent_solver, near_field

DESIGN = np.repeat([1.0, 0, 1, 0, 1, 0], [20, 6, 9, 11, 4, 14])


either_light = pytest.mark.parametrize("light", [{}, {"polarisation": "TE", "cover": 1.33}], ids=str)


def grating(material, **changes):
    return Metagrating(wavelength_nm=900, angle_deg=55, material=material, cells=64, orders=12, **changes)


def field_along_ridges(stack, design, x_nm, z_nm):
    """Ey or Hy, over the incident wave's."""
    _, ey, _, _, hy, _ = near_field.fields(stack, cell_series(design, stack.orders), x_nm, z_nm)
    return ey if stack.polarisation == "TE" else hy / stack.substrate_index


@pytest.mark.parametrize("material", [3.6, [3.6, 0.2]])
@either_light
def test_the_field_in_the_layer_is_meents(material, light):
    stack, points = grating(material, **light).stack, 32
    simulation, _ = meent_solver.solved(stack, [ridges_of(DESIGN)])
    theirs = simulation.calculate_field(res_x=points, res_y=1, res_z=points)
    theirs = np.squeeze(theirs)[..., 0].conj()  # its time runs the other way
    x_nm, z_nm = (np.linspace(0, length, points) for length in (stack.period_nm, stack.thickness_nm))
    ours = field_along_ridges(stack, DESIGN, x_nm, z_nm)
    scale = np.vdot(theirs, ours) / np.vdot(theirs, theirs)
    assert abs(ours - scale * theirs).max() < 1e-6 * abs(ours).max()


@either_light
def test_the_field_is_continuous_and_carries_the_efficiency_away(light):
    problem = grating(3.6, **light)
    stack, x_nm = problem.stack, np.arange(64) * problem.stack.period_nm / 64
    for face_nm in (0, stack.thickness_nm):
        outer, inner = field_along_ridges(stack, DESIGN, x_nm, face_nm + np.array([-1e-6, 1e-6]))
        np.testing.assert_allclose(outer, inner, atol=1e-5)
    near, far = np.fft.fft(field_along_ridges(stack, DESIGN, x_nm, np.array([2000.0, 2100.0])))[:, 1] / 64
    cosine = np.cos(np.radians(55))
    power = (problem.substrate / problem.cover) ** (1 if problem.polarisation == "TM" else -1)
    assert abs(far) ** 2 * cosine * power == pytest.approx(problem.evaluate([DESIGN])[0])
    assert far / near == pytest.approx(np.exp(2j * np.pi * problem.cover * cosine * 100 / 900))


def test_strain_energies_add_up_to_half_the_compliance():
    beam = MBBBeam(width=24, height=8, volume=0.5)
    [design] = beam.project(np.random.default_rng(0).normal(0, 2, (1, 8, 24)))
    energies = strain_energies(beam.structure, design, beam.displacements(design))
    assert energies.min() >= 0
    assert 2 * energies.sum() == pytest.approx(beam.evaluate([design])[0], rel=1e-6)
