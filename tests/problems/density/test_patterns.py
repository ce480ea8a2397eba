"""Brushes, painting, edge bias and the filter's gradient."""

import numpy as np
import pytest
from scipy.ndimage import binary_opening, gaussian_filter

from notes_hpc.problems.density import brush
from notes_hpc.problems.density.bias import biased
from notes_hpc.problems.density.filtering import Filter
from notes_hpc.problems.density.mirrors import symmetrised
from notes_hpc.problems.density.painting import Painter

SHAPE = 30, 21


def is_open(phase, size):
    """An independent check, on the middle of a tiling."""
    structure = np.zeros(size, bool)
    structure[tuple(brush.offsets(size).T)] = True
    opened = binary_opening(np.tile(phase, (3, 3)), structure)
    return np.array_equal(opened[SHAPE[0] : -SHAPE[0], SHAPE[1] : -SHAPE[1]], phase)


@pytest.mark.parametrize(
    ("void", "solid", "mirror"),
    [((5, 5), (5, 5), ""), ((4, 4), (7, 7), "y"), ((1, 1), (6, 3), "x"), ((9, 9), (2, 2), "xy")],
)
def test_painted_and_retouched_patterns_keep_both_limits_and_the_mirror(void, solid, mirror):
    random, painter, moved = np.random.default_rng(1), Painter(SHAPE, void, solid, mirror), 0
    for blur in (0, 1, 2, 3) * 4:
        design = painter.paint(gaussian_filter(random.standard_normal(SHAPE), blur, mode="wrap"))
        gains = symmetrised(random.standard_normal(SHAPE), mirror)
        retouched = painter.retouched(design, gains, 6)
        assert (gains * (retouched - design)).sum() >= 0
        moved += (retouched != design).any()
        for one in design, retouched:
            assert is_open(one == 1, solid) and is_open(one == 0, void)
            assert np.array_equal(symmetrised(one, mirror), one)
            assert np.array_equal(
                painter.paint((one - 0.5) * (0.01 + symmetrised(random.random(SHAPE), mirror))), one
            )
    assert moved > 8


def test_a_stripe_that_is_one_cell_too_narrow_is_widened_and_a_hairline_is_erased():
    logits = -np.ones(SHAPE)
    logits[3:7] = logits[18] = 1
    design = Painter(SHAPE, (5, 5), (5, 5), "").paint(logits)
    assert design[3:7].all() and not design[12:26].any()


def test_brushes_are_round_and_measure_a_stripe_across_the_period():
    assert [len(brush.offsets((n, n))) for n in (1, 2, 3, 4, 5, 7)] == [1, 4, 5, 12, 21, 37]
    assert brush.size_for(30, (10, 7)) == (3, 5)
    stripe = np.roll(np.arange(30) < 8, -3)[:, None].repeat(21, axis=1)
    assert (brush.narrowest(stripe, (10, 10)), brush.narrowest(~stripe, (10, 10))) == (80, 220)


@pytest.mark.parametrize("distance", [-2.6, 0.3, 1.7])
def test_a_bias_sweeps_the_area_that_a_moved_circle_does(distance):
    x, y = np.ogrid[-30:30, -30:30]
    disc = (np.hypot(x + 0.5, y + 0.5) < 18).astype(float)
    radius = np.sqrt(disc.sum() / np.pi)
    grown = np.sqrt(biased(disc, distance, (1, 1))[0].sum() / np.pi)
    assert grown - radius == pytest.approx(distance, rel=0.06)


def test_the_gradient_through_filter_penalty_and_bias_matches_differences():
    random = np.random.default_rng(2)
    densities, direction, weights = random.random((3, *SHAPE))
    cone = Filter(SHAPE, (10, 12), 20, (35, 50), "y")

    def of_fills(fills):
        moved, pullback = biased(fills, -13, (10, 12))
        return (weights * moved).sum(), pullback(weights)

    def loss(values):
        return cone.penalised(of_fills, values, 8, 5000)

    difference = (loss(densities + 1e-7 * direction)[0] - loss(densities - 1e-7 * direction)[0]) / 2e-7
    assert (loss(densities)[1] * direction).sum() == pytest.approx(difference, rel=1e-5)
