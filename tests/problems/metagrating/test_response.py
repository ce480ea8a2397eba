"""The solver on any stack, under any light."""

import math

import numpy as np
import pytest

from notes_hpc import InputError
from notes_hpc.numerics.threads import one_blas_thread
from notes_hpc.problems.metagrating import modal
from notes_hpc.problems.metagrating.modal import general, meent_solver, near_field
from notes_hpc.problems.metagrating.stack import Stack
from notes_hpc.problems.optics.light import REFLECTED, TRANSMITTED, P, S
from notes_hpc.problems.optics.uniform_layers import UniformLayer

USUAL = Stack(1000.0, 1700.0, 325.0, 3.5, 1.45, 1.0, target_order=1, orders=9)
METAL = 0.2 + 5j
RIDGES = np.array([[0.05, 0.3], [0.42, 0.55], [0.8, 0.87]])
LIGHTS = {
    "normal": {},
    "oblique": {"incidence_deg": -17.0},
    "conical": {"incidence_deg": 25.0, "azimuth_deg": 40.0},
}
MATERIALS = {"lossless": 3.5, "absorbing": 3.5 + 0.05j, "metal": METAL}
LAYERED = {
    "layers_before": (UniformLayer(2.0, 130.0), UniformLayer(1.3 + 0.02j, 60.0)),
    "layers_after": (UniformLayer(2.4, 90.0),),
    "gap_index": 1.2,
}
every_light = pytest.mark.parametrize("light", LIGHTS.values(), ids=LIGHTS)
every_material = pytest.mark.parametrize("index", MATERIALS.values(), ids=MATERIALS)
either_polarisation = pytest.mark.parametrize("polarisation", ["TM", "TE"])


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    with one_blas_thread():
        yield


@pytest.fixture(params=["doubling", "eigenmodes"])
def either_method(request, monkeypatch):
    if request.param == "eigenmodes":
        monkeypatch.setattr("notes_hpc.problems.metagrating.modal.response.sublayers_of", lambda *_: None)


def tapered(ridges, slices):
    return [ridges + np.array([1, -1]) * 0.004 * number for number in range(slices)]


def series_of(slices, orders):
    rates = -2j * np.pi * np.arange(1, 2 * orders + 1)
    primitives = [np.exp(np.multiply.outer(rows, rates)) / rates for rows in slices]
    widths = [np.diff(rows).sum() for rows in slices]
    return np.column_stack([widths, [np.diff(values, axis=1).sum(axis=(0, 1)) for values in primitives]])


def assert_agrees_with_meent(stack, slices, tolerance=1e-9):
    expected, adds_up = meent_solver.efficiencies(stack, slices)
    assert adds_up
    response = modal.respond(stack, series_of(slices, stack.orders))
    np.testing.assert_allclose(response.efficiencies, expected, atol=tolerance, rtol=0)
    return response


def assert_gradients_match_differences(stack, series, wanted=None, tolerance=2e-8):
    rng = np.random.default_rng(0)
    weights, direction = (
        rng.normal(size=(*shape, 2)) @ [1, 1j] for shape in ((2, 2, series.shape[-1]), series.shape)
    )
    direction /= np.arange(1, series.shape[-1] + 1)
    response = modal.respond(stack, series, wanted, with_gradient=True)
    np.testing.assert_array_equal(response.amplitudes, modal.respond(stack, series, wanted).amplitudes)
    by_series, by_thickness_nm = response.gradient(weights)

    def slope(moved, step):
        a, b, c, d = (
            np.vdot(weights, modal.respond(*moved(k * step), wanted).amplitudes).real for k in (-2, -1, 1, 2)
        )
        return (a - 8 * b + 8 * c - d) / (12 * step)

    expected = slope(lambda step: (stack, series + step * direction), 2e-5)
    assert np.vdot(by_series, direction).real == pytest.approx(expected, rel=tolerance, abs=tolerance)
    expected = slope(lambda step: (stack._replace(thickness_nm=stack.thickness_nm + step), series), 0.02)
    assert by_thickness_nm == pytest.approx(expected, rel=tolerance, abs=tolerance / 100)


def random_case(seed):
    rng = np.random.default_rng(seed)

    def material(low, high):
        return [rng.uniform(low, high), complex(rng.uniform(low, high), 0.1 * rng.random()), METAL][
            rng.choice(3, p=[0.7, 0.2, 0.1])
        ]

    def layers():
        indices = [material(1.0, 3.5) for _ in range(rng.integers(3))]
        return tuple(UniformLayer(n, rng.uniform(2, 30 if n == METAL else 700)) for n in indices)

    wavelength_nm = rng.uniform(450, 1600)
    stack = Stack(
        wavelength_nm=wavelength_nm,
        period_nm=wavelength_nm * 10 ** rng.uniform(-0.4, 0.7),
        thickness_nm=wavelength_nm * 10 ** rng.uniform(-1.7, 0.2),
        index=material(1.4, 4.0),
        substrate_index=rng.uniform(1, 2.2),
        cover_index=material(1.0, 2.0),
        target_order=0,
        orders=int(rng.integers(12, 26)),
        polarisation=["TM", "TE"][seed % 2],
        gap_index=complex(rng.uniform(1, 1.7), 0.05 * (rng.random() < 0.15)),
        layers_before=layers(),
        layers_after=layers(),
        incidence_deg=rng.uniform(-75, 75) if seed % 3 else 0.0,
        azimuth_deg=rng.uniform(-180, 180) if seed % 3 == 2 else 0.0,
    )
    edges = np.sort(rng.choice(30, 2 * rng.integers(1, 6), replace=False)) / 30 + rng.random()
    return stack, tapered(edges.reshape(-1, 2), rng.choice([1, 1, 3]))


@pytest.mark.parametrize("seed", range(60))
def test_every_order_agrees_with_meent_on_random_stacks_and_light(seed):
    stack, slices = random_case(seed)
    every = assert_agrees_with_meent(stack, slices).amplitudes
    wanted = ((REFLECTED, 0), (TRANSMITTED, -1), (REFLECTED, 1), (TRANSMITTED, 0))
    expected = np.zeros_like(every)
    for side, order in wanted:
        expected[side, :, stack.orders + order] = every[side, :, stack.orders + order]
    some = modal.respond(stack, series_of(slices, stack.orders), wanted).amplitudes
    np.testing.assert_allclose(some, expected, atol=1e-9, rtol=0)


@every_light
@every_material
@either_polarisation
@pytest.mark.parametrize(
    ("slices", "wanted"), [(1, ((TRANSMITTED, 1), (REFLECTED, 0), (REFLECTED, -1))), (2, None)]
)
def test_gradients_of_any_objective(light, index, polarisation, slices, wanted, either_method):
    stack = USUAL._replace(index=index, polarisation=polarisation, **light, **LAYERED)
    tolerance = 1e-6 if index == METAL or stack.azimuth_deg else 2e-8  # rounding blurs their differences
    assert_gradients_match_differences(
        stack, series_of(tapered(RIDGES, slices), stack.orders), wanted, tolerance
    )


@every_light
@either_polarisation
@pytest.mark.parametrize("index", [3.5, 3.5 + 0.05j])
def test_ordinary_solves_need_no_eigenmodes(light, polarisation, index, monkeypatch):
    monkeypatch.delattr(general, "by_eigenmodes")
    stack = USUAL._replace(index=index, polarisation=polarisation, orders=20, **light, **LAYERED)
    for slices in (1, 4):
        response = modal.respond(stack, series_of(tapered(RIDGES, slices), stack.orders), with_gradient=True)
        assert np.isfinite(response.gradient(response.amplitudes)[1])


@either_polarisation
@pytest.mark.parametrize(
    "change", [{"index": 3.5 + 0.05j}, {"incidence_deg": 20.0}, {"cover_index": METAL}], ids=str
)
def test_a_few_orders_in_the_plane_take_the_compiled_solve(polarisation, change, monkeypatch):
    stack = USUAL._replace(polarisation=polarisation, **change, **LAYERED)
    every = assert_agrees_with_meent(stack, [RIDGES]).amplitudes
    monkeypatch.delattr(general, "by_doubling")
    one = modal.respond(stack, series_of([RIDGES], stack.orders), ((REFLECTED, 0),)).amplitudes
    np.testing.assert_allclose(one[REFLECTED, :, stack.orders], every[REFLECTED, :, stack.orders], atol=1e-11)


@every_light
@either_polarisation
@pytest.mark.parametrize(
    "change",
    [
        {"layers_after": (UniformLayer(1.0, 1e6),), "cover_index": 3.0, "gap_index": 1.0},
        {"layers_before": (UniformLayer(1.0, 20_000.0),), "substrate_index": 2.0},
        {"layers_before": (UniformLayer(METAL, 4000.0),)},
        {"layers_after": (UniformLayer(METAL, 1e5),)},
        {"layers_after": (UniformLayer(2.3, 108.0), UniformLayer(1.45, 172.0)) * 20},
        {"layers_after": (UniformLayer(2.0, 0.0),)},
        {"cover_index": METAL, "gap_index": 1.0},
        {"cover_index": METAL, "index": 1.5},
        {"gap_index": 1.4 + 0.3j},
        {"period_nm": 300.0},
        {"thickness_nm": 1.0},
    ],
    ids=lambda change: str(change)[:60],
)
def test_unusual_stacks(light, polarisation, change):
    stack = USUAL._replace(polarisation=polarisation, **light, **change)
    every = assert_agrees_with_meent(stack, [RIDGES]).amplitudes
    some = modal.respond(
        stack, series_of([RIDGES], stack.orders), ((REFLECTED, 0), (TRANSMITTED, 0))
    ).amplitudes
    np.testing.assert_allclose(some[..., stack.orders], every[..., stack.orders], atol=1e-9, rtol=0)


@either_polarisation
@pytest.mark.parametrize(
    ("incidence_deg", "azimuth_deg"),
    [(0, 30), (0, 90), (20, 90), (20, 180), (20, -135), (20, 1e-7), (89.9, 10)],
)
def test_unusual_light(polarisation, incidence_deg, azimuth_deg):
    stack = USUAL._replace(polarisation=polarisation, incidence_deg=incidence_deg, azimuth_deg=azimuth_deg)
    assert_agrees_with_meent(stack, [RIDGES])


def thin_film(stack, index):
    """Fresnel's and Airy's reflected and transmitted amplitudes, for the component along s."""
    indices = np.array([stack.substrate_index, index, stack.cover_index], complex)
    kz = np.sqrt(indices**2 - (stack.substrate_index * math.sin(math.radians(stack.incidence_deg))) ** 2)
    a, b, c = kz / (1 if stack.polarisation == "TE" else indices**2)
    phase = 2 * np.pi * kz[1] * stack.thickness_nm / stack.wavelength_nm
    denominator = (a + c) * np.cos(phase) - 1j * (a * c / b + b) * np.sin(phase)
    reflected = (a - c) * np.cos(phase) - 1j * (a * c / b - b) * np.sin(phase)
    return np.array([reflected, 2 * np.sqrt(a * c.real)]) / denominator


@either_polarisation
@pytest.mark.parametrize("fill", [0.0, 1.0])
@pytest.mark.parametrize(
    "change",
    [
        *LIGHTS.values(),
        {"period_nm": 2000.0, "incidence_deg": 20.0, "azimuth_deg": 90.0},  # the two families share a mode
        {"period_nm": 2000.0, "azimuth_deg": 30.0},  # and it is at cut-off
        {
            "period_nm": 1250.0,
            "substrate_index": 1.2,
            "incidence_deg": 30.0,
            "azimuth_deg": 90.0,
        },  # cut-off alone
    ],
    ids=str,
)
def test_a_uniform_layer_has_a_thin_films_amplitudes_and_phases(change, polarisation, fill):
    stack = USUAL._replace(polarisation=polarisation, **change)
    series, expected = modal.cell_series(np.full(4, fill), stack.orders), np.zeros((2, 2, 19), complex)
    expected[:, S if polarisation == "TE" else P, stack.orders] = thin_film(
        stack, stack.index if fill else 1.0
    )
    np.testing.assert_allclose(modal.respond(stack, series).amplitudes, expected, atol=1e-9, rtol=0)


def test_conical_light_is_smooth_through_a_mode_that_both_families_share():
    stack, series = USUAL._replace(incidence_deg=20.0, azimuth_deg=90.0), series_of([RIDGES], USUAL.orders)
    difference = np.subtract.outer(*[np.arange(19)] * 2)
    fill = np.where(difference < 0, series[0, abs(difference)].conj(), series[0, abs(difference)])
    ratios = np.linalg.eigvals(
        np.linalg.solve(np.eye(19) + (3.5**2 - 1) * fill, np.diag(np.arange(-9, 10) ** 2.0))
    )
    period_nm = stack.wavelength_nm * math.sqrt(np.sort(ratios.real)[9])

    def amplitudes(step):
        return modal.respond(stack._replace(period_nm=period_nm * (1 + step)), series).amplitudes

    nearby = (4 * (amplitudes(1e-4) + amplitudes(-1e-4)) - amplitudes(2e-4) - amplitudes(-2e-4)) / 6
    np.testing.assert_allclose(amplitudes(0), nearby, atol=1e-8, rtol=0)
    assert_gradients_match_differences(stack._replace(period_nm=period_nm), series, tolerance=1e-3)


@every_light
def test_layers_move_the_planes_that_phases_refer_to(light):
    stack, series = USUAL._replace(**light), series_of([RIDGES], USUAL.orders)
    padded = stack._replace(
        layers_before=(UniformLayer(1.45, 210.0),), layers_after=(UniformLayer(1.0, 70.0),)
    )
    kx, ky = stack.wavevectors()
    kz = np.sqrt(np.array([[1.45**2], [1.0]]) - kx**2 - ky**2 + 0j)
    paths_nm = kz * [[210.0], [70.0]] + kz[REFLECTED, stack.orders] * 210.0
    expected = modal.respond(stack, series).amplitudes * np.exp(2j * np.pi * paths_nm / 1000)[:, None]
    np.testing.assert_allclose(modal.respond(padded, series).amplitudes, expected, atol=1e-11)


def test_hundreds_of_propagating_orders(monkeypatch):
    stack = USUAL._replace(period_nm=40_300.0, thickness_nm=600.0, orders=150)
    slices = [(np.arange(60)[:, None] + np.column_stack([np.zeros(60), np.linspace(0.1, 0.8, 60)])) / 60]
    monkeypatch.delattr(general, "by_eigenmodes")
    response = assert_agrees_with_meent(stack, slices)
    assert np.count_nonzero(response.efficiencies) == 81 + 117
    monkeypatch.delattr(general, "by_doubling")
    one = modal.efficiency(stack, series_of(slices, stack.orders))
    assert one == pytest.approx(response.efficiencies[TRANSMITTED, 151], abs=1e-11)


@every_light
def test_a_failed_solve_is_nan(light):
    stack = USUAL._replace(**light)
    response = modal.respond(stack, np.full((1, 19), math.nan), ((TRANSMITTED, 1),), with_gradient=True)
    by_series, by_thickness_nm = response.gradient(np.ones((2, 2, 19)))
    assert np.isnan(response.amplitudes).all()
    assert np.isnan(by_series).all()
    assert math.isnan(by_thickness_nm)


def test_a_gradient_can_be_taken_twice_and_an_evanescent_order_has_none():
    series = series_of([RIDGES], USUAL.orders)
    response = modal.respond(USUAL, series, ((TRANSMITTED, 1),), with_gradient=True)
    first = response.gradient(response.amplitudes)[0]
    np.testing.assert_array_equal(response.gradient(response.amplitudes)[0], first)
    evanescent = modal.respond(USUAL, series, ((TRANSMITTED, 2),), with_gradient=True)
    assert not evanescent.amplitudes.any()
    assert not evanescent.gradient(np.ones((2, 2, 19)))[0].any()


def test_misuse_is_refused():
    series = series_of([RIDGES], USUAL.orders)
    with pytest.raises(ValueError, match="no order -10"):
        modal.respond(USUAL, series, ((TRANSMITTED, -10),))
    with pytest.raises(ValueError, match="with_gradient=True"):
        modal.respond(USUAL, series).gradient(np.ones((2, 2, 19)))
    with pytest.raises(ValueError, match=r"\(2, 2, 19\), not \(2, 19\)"):
        modal.respond(USUAL, series, with_gradient=True).gradient(np.ones((2, 19)))


@every_light
@either_polarisation
def test_the_fields_obey_maxwells_equations_and_carry_the_efficiencies(light, polarisation):
    stack = USUAL._replace(polarisation=polarisation, **light, **LAYERED)
    series, (kx, ky) = series_of(tapered(RIDGES, 2), stack.orders), stack.wavevectors()
    x_nm, k = np.arange(19) * stack.period_nm / 19, 2 * np.pi / stack.wavelength_nm

    def orders(z_nm):
        return (
            near_field.fields(stack, series, x_nm, np.array(z_nm)) @ np.exp(-1j * k * np.outer(x_nm, kx)) / 19
        )

    # Faraday's law in every region, and Ampere's in the uniform ones.
    z_nm, step_nm = np.array([-400.0, -100, -30, 370, 600, 80, 250]), 1e-3
    here, slope = orders(z_nm), (orders(z_nm + step_nm) - orders(z_nm - step_nm)) / (2 * step_nm * k)

    def curl(field, slope):
        return np.array(
            [
                1j * ky * field[2] - slope[1],
                slope[0] - 1j * kx * field[2],
                1j * (kx * field[1] - ky * field[0]),
            ]
        )

    permittivity = np.array([[1.45], [2.0], [1.3 + 0.02j], [2.4], [1.0]]) ** 2
    np.testing.assert_allclose(curl(here[:3], slope[:3]), 1j * here[3:], atol=1e-7)
    np.testing.assert_allclose(curl(here[3:], slope[3:])[:, :5], -1j * permittivity * here[:3, :5], atol=1e-7)

    boundaries_nm, tangential = np.array([-190, -60, 0, 162.5, 325, 415]), [0, 1, 3, 4]
    np.testing.assert_allclose(
        *(orders(boundaries_nm + step)[tangential] for step in (-1e-8, 1e-8)), atol=1e-8
    )

    ex, ey, _, hx, hy, _ = here[:, [0, 4]]
    flow = (ex * hy.conj() - ey * hx.conj()).real / (1.45 * math.cos(math.radians(stack.incidence_deg)))
    reflected, transmitted = modal.respond(stack, series).efficiencies
    np.testing.assert_allclose(flow, [(np.arange(19) == 9) - reflected, transmitted], atol=1e-10)


@every_light
def test_slices_that_are_built_again_give_the_same_bits(light, monkeypatch):
    stack, series = USUAL._replace(**light), series_of(tapered(RIDGES, 3), USUAL.orders)
    kept = modal.respond(stack, series, with_gradient=True)
    monkeypatch.setattr(general, "KEPT_SLICES_BYTES", 0)
    rebuilt = modal.respond(stack, series, with_gradient=True)
    np.testing.assert_array_equal(rebuilt.amplitudes, kept.amplitudes)
    np.testing.assert_array_equal(rebuilt.gradient(kept.amplitudes)[0], kept.gradient(kept.amplitudes)[0])


def test_a_solve_too_large_for_memory_is_refused():
    with pytest.raises(InputError, match=r"orders = 300,000 in 2 slices needs about [\d,.]+ GB"):
        modal.respond(USUAL._replace(orders=300_000), np.zeros((2, 600_001)))


@every_light
@either_polarisation
@pytest.mark.parametrize(
    "change", [{"index": 0.3 + 3j}, {"index": 1.4 + 7.6j}, {"index": 1.5, "gap_index": 0.4 + 4j}], ids=str
)
def test_lossy_metals_need_no_eigenmodes(light, polarisation, change, monkeypatch):
    monkeypatch.delattr(general, "by_eigenmodes")
    stack = USUAL._replace(polarisation=polarisation, thickness_nm=120.0, orders=24, **light, **change)
    assert_agrees_with_meent(stack, [RIDGES])
