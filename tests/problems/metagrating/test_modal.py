import math

import numpy as np
import pytest
from scipy import linalg
from threadpoolctl import threadpool_limits

from notes_hpc.problems.metagrating import modal
from notes_hpc.problems.metagrating.geometry import ridges_of
from notes_hpc.problems.metagrating.modal import eigenmodes, general, meent_solver, planar
from notes_hpc.problems.metagrating.modal.basis import basis_of
from notes_hpc.problems.metagrating.modal.sublayers import sublayers_of
from notes_hpc.problems.metagrating.stack import Stack

USUAL = Stack(1000.0, 1200.0, 325.0, 3.6, 1.45, 1.0, target_order=1, orders=20)
GRAZING = USUAL._replace(period_nm=3000.0)  # order 3 leaves exactly along the surface
METAL = 0.2 + 4j
either_polarisation = pytest.mark.parametrize("polarisation", ["TM", "TE"])


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    with threadpool_limits(1):
        yield


def ridges(seed, cells=256):
    rng = np.random.default_rng(seed)
    edges = np.sort(rng.choice(cells, 2 * rng.integers(1, min(9, cells // 2 + 1)), replace=False))
    return np.searchsorted(edges, np.arange(cells), "right") % 2.0


def at_angle(angle_deg, stack=USUAL):
    return stack._replace(period_nm=stack.wavelength_nm / math.sin(math.radians(angle_deg)))


def efficiency(stack, design):
    return modal.efficiency(stack, modal.cell_series(design, stack.orders))


def by_doubling(stack, design):
    """The compiled solve's efficiency and its gradient, or None if it declines."""
    basis, series = basis_of(stack), modal.cell_series(design, stack.orders)
    setup = planar.setup_of(basis, np.array([len(series) + stack.orders + stack.target_order]))
    sublayers = sublayers_of(basis, basis.depth(stack.thickness_nm), 1)
    amplitudes, *state = planar.solve(setup, sublayers, series, True)
    if not len(amplitudes):
        return None
    return abs(amplitudes[0]) ** 2, planar.gradient(setup, sublayers, *state, 2 * amplitudes)[0]


def by_eigenmodes(stack, design):
    basis, series = basis_of(stack), modal.cell_series(design, stack.orders)
    solutions = general.by_eigenmodes(basis, series[None], basis.depth(stack.thickness_nm))
    target = np.zeros((2, len(series)))
    target[1, stack.orders + stack.target_order] = 1
    amplitudes = target * general.amplitudes(solutions)
    return abs(amplitudes.sum()) ** 2, general.gradient(solutions, 2 * amplitudes)[0][0]


def by_meent(stack, design):
    """A trace of absorption keeps meent off the branch cut that spoils it at small angles."""
    powers, _ = meent_solver.efficiencies(stack._replace(index=stack.index + 1e-13j), [ridges_of(design)])
    return powers[1, stack.orders + stack.target_order]


def assert_gradient_matches_differences(stack, design, step=1e-5):
    value, by_series = modal.efficiency_and_gradient(stack, modal.cell_series(design, stack.orders))
    assert value == efficiency(stack, design)
    gradient = modal.cell_gradient(by_series, len(design))
    assert abs(gradient).max() > 1e-6
    for direction in np.random.default_rng(0).normal(size=(2, len(design))):
        a, b, c, d = (efficiency(stack, design + k * step * direction) for k in (-2, -1, 1, 2))
        expected = (a - 8 * b + 8 * c - d) / (12 * step)
        assert gradient @ direction == pytest.approx(expected, rel=1e-6, abs=1e-7)


def at_pole(design, half_waves, stack=USUAL):
    """The stack whose fastest mode fits that many half waves into the layer."""
    series, eps = modal.cell_series(design, stack.orders), stack.index**2
    fill, identity = linalg.toeplitz(series), np.eye(len(series))
    kx = np.arange(-stack.orders, stack.orders + 1) * stack.wavelength_nm / stack.period_nm
    stiffness = np.outer(kx, kx) * linalg.inv(identity + (eps - 1) * fill) - identity
    q_squared = linalg.eigvalsh(stiffness, identity + (1 / eps - 1) * fill)[0]
    return stack._replace(thickness_nm=half_waves * stack.wavelength_nm / (2 * math.sqrt(-q_squared)))


@pytest.mark.parametrize("absorption", [0, 1e-3, 0.5])
@pytest.mark.parametrize("seed", range(12))
def test_agrees_with_meent_on_random_patterns_and_conditions(seed, absorption):
    rng = np.random.default_rng(seed)
    wavelength_nm, index = rng.uniform(500, 1600), complex(rng.uniform(1.4, 4.2), absorption)
    stack = USUAL._replace(wavelength_nm=wavelength_nm, index=index, orders=int(rng.integers(8, 45)))
    stack = at_angle(rng.uniform(25, 85), stack._replace(polarisation="TE" if seed % 4 == 1 else "TM"))
    cells = int(rng.choice([7, 64, 101, 256, 473]))
    design = ridges(seed, cells) if seed % 3 else rng.integers(0, 2, cells).astype(float)
    expected, _ = meent_solver.efficiencies(stack, [ridges_of(design)])
    assert 0 < expected.sum() < 1 if absorption else expected.sum() == pytest.approx(1, abs=1e-9)
    assert efficiency(stack, design) == pytest.approx(expected[1, stack.orders + 1], abs=1e-9)


@pytest.mark.parametrize(
    "change",
    [
        {"orders": 1},
        {"orders": 100},
        {"thickness_nm": 2.0},
        {"thickness_nm": 6000.0},
        {"thickness_nm": 400_000.0},
        {"substrate_index": 1.0, "cover_index": 1.6},
        {"substrate_index": 3.4},
        {"target_order": 0},
        {"target_order": -2, "period_nm": 2300.0},
        {"target_order": 2},  # evanescent
        {"index": 0.6},
        {"index": 5.0 + 4.2j},
        {"index": METAL},
    ],
    ids=str,
)
@either_polarisation
def test_agrees_with_meent_on_unusual_stacks(change, polarisation):
    stack, design = USUAL._replace(**change, polarisation=polarisation), ridges(1)
    assert efficiency(stack, design) == pytest.approx(by_meent(stack, design), abs=1e-9)


@pytest.mark.parametrize("index", [3.7, 3.7 + 0.01j])
@either_polarisation
def test_doubling_answers_ordinary_designs_itself_and_as_the_eigenmodes_do(index, polarisation):
    declined = 0
    for seed in range(20):
        stack = at_angle(10 + 4 * seed + 1, USUAL._replace(index=index, polarisation=polarisation))
        design = ridges(seed)
        if (solved := by_doubling(stack, design)) is None:  # near a pole
            declined += 1
            continue
        (value, gradient), expected = solved, by_eigenmodes(stack, design)
        assert value == pytest.approx(expected[0], abs=1e-11)
        np.testing.assert_allclose(gradient, expected[1], atol=1e-7)
    assert declined <= 1


@either_polarisation
def test_the_eigenmodes_gradient_through_a_thick_layer_takes_few_nodes(polarisation):
    stack, design = USUAL._replace(thickness_nm=30_000.0, polarisation=polarisation), ridges(1)
    expected = by_doubling(stack, design)[1]
    np.testing.assert_allclose(by_eigenmodes(stack, design)[1], expected, atol=1e-5 * abs(expected).max())
    basis, series = basis_of(stack), modal.cell_series(design, stack.orders)
    [(_, solution)] = general.by_eigenmodes(basis, series[None], basis.depth(stack.thickness_nm))
    slab = solution.slice_at(0).slab
    assert 528 < len(eigenmodes._quadrature(slab.modes.q, slab.depth / 2)[0]) < 1500


@pytest.mark.parametrize("half_waves", [1, 2, 3, 4])
def test_a_mode_at_or_near_a_pole(half_waves):
    design = ridges(2)
    for offset in (0, 1e-14, 1e-12, 1e-10, 1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3):
        stack = at_pole(design, half_waves + offset)
        assert efficiency(stack, design) == pytest.approx(by_meent(stack, design), abs=1e-9)
    assert_gradient_matches_differences(at_pole(design, half_waves), design)


def test_doubling_declines_at_a_pole():
    assert by_doubling(at_pole(ridges(2), 1), ridges(2)) is None


@pytest.mark.parametrize(
    "stack",
    [
        GRAZING,
        GRAZING._replace(period_nm=math.nextafter(3000, 0)),
        GRAZING._replace(period_nm=3000 + 1e-12),
        GRAZING._replace(period_nm=3000 + 1e-6),
        GRAZING._replace(substrate_index=1.0),
        GRAZING._replace(index=3.6 + 0.1j),
        at_angle(30),
        at_angle(89.99),
        GRAZING._replace(polarisation="TE"),
    ],
)
def test_an_order_at_or_near_grazing(stack):
    for design in map(ridges, range(3)):
        assert efficiency(stack, design) == pytest.approx(by_meent(stack, design), abs=1e-9)
    assert_gradient_matches_differences(stack, ridges(0))


@pytest.mark.parametrize("angle_deg", [1, 2, 5, 10])
def test_small_angles(angle_deg):
    stack = at_angle(angle_deg, USUAL._replace(orders=40))
    for design in map(ridges, range(4)):
        assert efficiency(stack, design) == pytest.approx(by_meent(stack, design), abs=1e-9)
    assert_gradient_matches_differences(stack, ridges(0))


@pytest.mark.parametrize("fill", [0.0, 1.0])
@pytest.mark.parametrize(
    "stack",
    [
        USUAL,
        USUAL._replace(index=3.6 + 0.1j),
        at_angle(30),
        GRAZING,
        GRAZING._replace(substrate_index=1.0),
        GRAZING._replace(index=3.0),  # order 9 grazes inside the material
        at_pole(np.ones(4), 2),
        GRAZING._replace(polarisation="TE", cover_index=1.5),
    ],
)
def test_a_uniform_layer_is_a_thin_film(stack, fill):
    design, index = np.full(64, fill), stack.index if fill else stack.cover_index
    below, above = stack.substrate_index, stack.cover_index
    phase = 2 * np.pi * index * stack.thickness_nm / stack.wavelength_nm
    airy = (below + above) * np.cos(phase) - 1j * (index + below * above / index) * np.sin(phase)
    straight = efficiency(stack._replace(target_order=0), design)
    assert straight == pytest.approx(4 * below * above / abs(airy) ** 2, abs=1e-11)
    value, by_series = modal.efficiency_and_gradient(stack, modal.cell_series(design, stack.orders))
    assert value < 1e-20
    assert abs(by_series).max() < 1e-9


@pytest.mark.parametrize("index", [3.6, 3.6 + 0.2j, METAL])
@pytest.mark.parametrize(("cells", "orders"), [(256, 40), (33, 16), (9, 5)])
@pytest.mark.parametrize(
    "change", [{}, {"polarisation": "TE", "cover_index": 1.33, "thickness_nm": 90.0}], ids=str
)
def test_gradient(index, cells, orders, change):
    stack = USUAL._replace(index=index, orders=orders, **change)
    assert_gradient_matches_differences(stack, ridges(3, cells), step=1e-6)
    assert_gradient_matches_differences(stack, np.random.default_rng(3).random(cells), step=1e-6)


@pytest.mark.parametrize("fill", [0.0, 0.4, 1.0])
@pytest.mark.parametrize("stack", [USUAL, USUAL._replace(index=3.6 + 0.1j), GRAZING])
def test_gradient_of_a_uniform_layer(stack, fill):
    assert_gradient_matches_differences(stack._replace(target_order=0), np.full(32, fill))


@pytest.mark.parametrize("half_waves", [1, 1.3])
def test_gradient_with_the_double_eigenvalues_of_a_repeated_pattern(half_waves):
    design = np.tile(ridges(4, 20), 3)
    stack = at_pole(design, half_waves, USUAL._replace(period_nm=3500.0, target_order=3))
    assert_gradient_matches_differences(stack, design)


@pytest.mark.parametrize("cells", [1, 5, 64])
def test_cell_series_is_exact_and_cell_gradient_is_its_transpose(cells):
    rng = np.random.default_rng(cells)
    design, k = rng.random(cells), np.arange(1, 21)
    primitive = np.exp(-2j * np.pi * np.outer(k, np.linspace(0, 1, cells + 1))) / (-2j * np.pi * k[:, None])
    series = modal.cell_series(design, 10)
    np.testing.assert_allclose(series, [design.mean(), *np.diff(primitive) @ design], atol=1e-14)
    by_series = rng.normal(size=21) + 1j * rng.normal(size=21)
    assert modal.cell_gradient(by_series, cells) @ design == pytest.approx(np.vdot(by_series, series).real)


def test_a_grey_cell_is_the_limit_of_fine_ridges():
    fine = np.concatenate([np.tile([1.0, 0, 0, 0], 5000), np.ones(20_000), np.zeros(20_000)])
    assert efficiency(USUAL, np.array([0.25, 1, 0])) == pytest.approx(efficiency(USUAL, fine), abs=1e-3)


@pytest.mark.parametrize("index", [3.6, 3.6 + 0.1j, METAL])
def test_results_do_not_depend_on_history_layout_or_threads(index):
    stack = USUAL._replace(index=index, orders=60)
    series = modal.cell_series(ridges(0), stack.orders)
    value, gradient = modal.efficiency_and_gradient(stack, series)
    assert math.isnan(modal.efficiency(stack, series * math.nan))  # leaves NaN in freed memory
    with threadpool_limits(2):
        again = modal.efficiency_and_gradient(stack, np.repeat(series, 2)[1::2])
    assert again[0] == value
    np.testing.assert_array_equal(again[1], gradient)


def test_a_series_of_the_wrong_length_is_refused():
    with pytest.raises(ValueError, match=r"\(41,\), not \(21,\)"):
        modal.efficiency(USUAL, modal.cell_series(ridges(0), 10))
