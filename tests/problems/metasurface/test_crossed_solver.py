"""The solver, against the one for gratings, its own slower paths, and differences."""

import numpy as np
import pytest

from notes_hpc import Metagrating, Metasurface
from notes_hpc.problems.density.mirrors import symmetrised
from notes_hpc.problems.metagrating.modal import near_field
from notes_hpc.problems.metagrating.patterns import of_cells
from notes_hpc.problems.metasurface.solver import response
from notes_hpc.problems.metasurface.solver.crossing import Modes, Polynomials
from notes_hpc.problems.metasurface.solver.response import Response
from notes_hpc.problems.metasurface.stack import Stack, kept_orders
from notes_hpc.problems.optics.uniform_layers import UniformLayer

STACK = Stack(1000, (1300, 800), 300, 3.2, 1.45, 1.0, terms=40)
CASES = {
    "plain": {},
    "mirror": {"mirror": "y"},
    "mirrors": {"mirror": "xy", "polarisation": "TE"},
    "turned": {"mirror": "xy", "azimuth_deg": 30},
    "tilted": {"mirror": "xy", "azimuth_deg": 90, "incidence_deg": 10},
    "absorbing": {"mirror": "x", "index": 3 + 0.2j},
    "conical": {"index": 3 + 0.2j, "incidence_deg": 20, "azimuth_deg": 30},
    "thick": {"mirror": "xy", "thickness_nm": 4000},
    "metal": {"mirror": "y", "index": 0.2 + 4j, "incidence_deg": 5},
    "films": {"layers_after": (UniformLayer(2 + 1j, 30),), "gap_index": 1.3},
    "grazing": {"period_nm": (1000, 1000), "mirror": "y"},
}


def random_fills(mirror, seed=0):
    return symmetrised(np.random.default_rng(seed).random((12, 9)), mirror)


@pytest.mark.parametrize("case", CASES)
def test_gradients_match_differences(case):
    stack = STACK._replace(**CASES[case])
    fills, direction = random_fills(stack.mirror), random_fills(stack.mirror, 1) - 0.5
    solved = Response(stack, fills)
    weights = np.random.default_rng(2).standard_normal((*solved.amplitudes.shape, 2)) @ [1, 1j]

    def difference(by_fills, by_nm):
        ahead, behind = (
            Response(stack._replace(thickness_nm=stack.thickness_nm + sign * by_nm), fills + sign * by_fills)
            for sign in (1, -1)
        )
        return np.vdot(weights, ahead.amplitudes - behind.amplitudes).real / 2

    by_fills, by_thickness_nm = solved.gradient(weights)
    assert 1e-6 * (by_fills * direction).sum() == pytest.approx(difference(1e-6 * direction, 0), rel=1e-5)
    assert 1e-3 * by_thickness_nm == pytest.approx(difference(0, 1e-3), rel=1e-5)


@pytest.mark.parametrize("case", CASES)
def test_mirrors_and_polynomials_change_nothing_and_power_adds_up(case, monkeypatch):
    stack = STACK._replace(**CASES[case])
    fills = (random_fills(stack.mirror) > 0.5).astype(float)
    fast = Response(stack, fills)
    monkeypatch.setattr(response, "degree_for", lambda phase, decay: None)
    plain = Response(stack._replace(mirror=""), fills)
    assert isinstance(fast.crossing, Modes if case in ("thick", "metal") else Polynomials)
    assert abs(fast.amplitudes - plain.amplitudes).max() < 1e-5
    power = (abs(fast.amplitudes) ** 2).sum()
    assert power == pytest.approx(1, abs=1e-9) if stack.is_lossless else 0.1 < power < 0.99


def test_polynomials_that_lose_precision_give_way_to_modes(monkeypatch):
    stack, fills = STACK._replace(thickness_nm=30_000), random_fills("")
    expected = Response(stack, fills).amplitudes
    monkeypatch.setattr(response, "degree_for", lambda phase, decay: 30)
    assert np.array_equal(Response(stack, fills).amplitudes, expected)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"polarisation": "TE", "material": [3.1, 0.1]},
        {"incidence_deg": 17, "azimuth_deg": 75, "gap": 1.2},
        {"incidence_deg": -9, "layers_before": [{"material": 2.1, "thickness_nm": 70}], "cover": 1.3},
    ],
)
def test_stripes_agree_with_the_grating_solver_in_amplitude_and_phase(settings):
    shared = {"wavelength_nm": 1000, "material": 3.1} | settings
    stripes = np.array([0, 1, 1, 1, 0, 0, 1, 0, 1, 1, 0, 0, 0, 0, 1, 0], float)
    surface = Metasurface(**shared, period_nm=[1500, 200], cells=[16, 3], terms=45)
    orders = int(kept_orders(surface.period_nm, 45).max())
    expected = Metagrating(**shared, period_nm=1500, cells=16, orders=orders).diffraction(stripes)
    table = surface.diffraction(stripes[:, None].repeat(3, axis=1))
    assert table[["side", "order_x", "order_y"]].equals(expected[["side", "order_x", "order_y"]])
    for name, tolerance in {"efficiency": 1e-5, "efficiency_crossed": 1e-5, "phase_deg": 0.01}.items():
        assert table[name].to_numpy() == pytest.approx(expected[name].to_numpy(), abs=tolerance)


def test_exchanging_x_and_y_exchanges_the_orders():
    fills, stack = random_fills(""), STACK._replace(incidence_deg=12, azimuth_deg=20)
    swapped = stack._replace(period_nm=stack.period_nm[::-1], azimuth_deg=70)

    def powers(stack, fills, step):
        by_order = (abs(Response(stack, fills).amplitudes) ** 2).sum(axis=1).T
        return dict(zip(map(tuple, kept_orders(stack.period_nm, 40)[:, ::step]), by_order, strict=True))

    own, other = powers(stack, fills, 1), powers(swapped, fills.T, -1)
    assert own[0, 1].sum() + own[0, -1].sum() > 1e-4
    assert np.array(list(own.values())) == pytest.approx(np.array([other[key] for key in own]), abs=1e-9)


@pytest.mark.parametrize("polarisation", ["TM", "TE"])
@pytest.mark.parametrize("light", [{}, {"incidence_deg": -17, "azimuth_deg": 40}])
def test_the_field_on_stripes_is_the_grating_solvers(polarisation, light):
    shared = {"wavelength_nm": 1000, "material": 3.1, "polarisation": polarisation} | light
    stripes, x_nm = np.array([0, 1, 1, 1, 0, 0, 1, 0], float), np.linspace(0, 1500, 7)
    surface = Metasurface(**shared, period_nm=[1500, 200], cells=[8, 3], terms=45, mirror="y")
    orders = int(kept_orders(surface.period_nm, 45).max())
    [device] = Metagrating(**shared, period_nm=1500, cells=8, orders=orders).objective.corners
    expected = near_field.fields(device.stack, device.series(of_cells, stripes)[0], x_nm, [325])[:2, 0]
    field = Response(surface.stack, stripes[:, None].repeat(3, axis=1)).upper_field(x_nm, [0.0])[..., 0]
    assert field == pytest.approx(expected, abs=1e-3)
