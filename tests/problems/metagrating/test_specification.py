import math

import meent
import numpy as np
import pytest
from matplotlib.figure import Figure

from notes_hpc import InputError, Metagrating
from notes_hpc.problems.metagrating.modal import cell_series, near_field

DESIGN = np.repeat([1.0, 0, 1, 0, 1, 0], [20, 6, 9, 11, 4, 14])
USUAL = {"wavelength_nm": 1100, "angle_deg": 60, "material": 3.55, "cells": 64, "orders": 12}


def grating(**changes):
    return Metagrating(**USUAL | changes)


@pytest.mark.parametrize("polarisation", ["TM", "TE"])
@pytest.mark.parametrize(
    "change",
    [
        {"thickness_nm": 510},
        {"substrate": 1.75},
        {"cover": 1.33},
        {"substrate": 1.0, "cover": 1.45, "material": [3.55, 0.1]},
        {"order": -1},
        {"order": 2},
        {"order": -3, "cover": 1.5},
        {"angle_deg": None, "period_nm": 1500},
    ],
    ids=str,
)
def test_each_setting_means_what_it_does_to_meent(change, polarisation):
    told = USUAL | {"thickness_nm": 325, "substrate": 1.45, "cover": 1.0, "order": 1} | change
    order, cover = told["order"], told["cover"]
    simulation = meent.call_mee(
        backend=0,
        pol={"TE": 0, "TM": 1}[polarisation],
        n_top=told["substrate"],
        n_bot=cover,
        fto=[12],
        wavelength=1100,
        period=[told.get("period_nm", abs(order) * 1100 / (cover * math.sin(math.pi / 3)))],
        thickness=[told["thickness_nm"]],
        ucell=np.where(DESIGN, complex(*np.ravel(told["material"])).conjugate(), cover)[None, None],
        fourier_type=1,
    )
    expected = simulation.conv_solve().res.de_ti[0, 12 + order]
    problem = grating(**change, polarisation=polarisation)
    assert expected > 1e-3
    assert problem.evaluate([DESIGN])[0] == pytest.approx(expected, abs=1e-9)
    assert problem.model_copy(update={"solver": "meent"}).evaluate([DESIGN])[0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("change", "angle_deg"),
    [
        ({"order": -1}, -60),
        ({"order": 2, "cover": 1.33, "angle_deg": 50}, 50),
        ({"order": -2, "cover": 1.5, "angle_deg": None, "period_nm": 4400 / 1.5, "polarisation": "te"}, -30),
    ],
)
def test_the_target_order_leaves_at_the_exit_angle(change, angle_deg):
    problem = grating(**change)
    assert problem.exit_angle_deg == pytest.approx(angle_deg)
    step_nm = problem.stack.period_nm / 64
    series, z_nm = cell_series(DESIGN, problem.stack.orders), 9000 + np.array([0, step_nm])
    field = near_field.fields(problem.stack, series, step_nm * np.arange(64), z_nm)[[1, 4]].sum(axis=0)
    near, far = np.fft.fft(field)[:, problem.order]
    along_x, along_z = 2 * np.pi * problem.order / 64, np.angle(far / near)  # phases over one step
    assert math.degrees(math.atan2(along_x, along_z)) == pytest.approx(angle_deg)


def test_a_negative_order_is_the_mirror_image():
    assert grating(order=-1).evaluate([DESIGN[::-1]]) == pytest.approx(grating().evaluate([DESIGN]))


def test_the_pictures_follow_the_settings():
    problem, (section, field) = grating(thickness_nm=500, polarisation="TE"), Figure().subplots(2)
    problem.draw(section, DESIGN)
    assert section.patches[-1].get_data().values.max() == 500
    assert problem.draw_field(field, DESIGN)
    assert "Ey" in field.child_axes[0].get_ylabel()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"angle_deg": None}, "angle_deg or period_nm is required"),
        ({"period_nm": 1300}, "not both"),
        ({"angle_deg": True}, "angle_deg = True"),
        ({"angle_deg": None, "period_nm": 1100}, "order 1 is evanescent .* must exceed 1100 nm"),
        ({"angle_deg": None, "period_nm": 1500, "order": -2, "cover": 1.1}, "must exceed 2000 nm"),
        ({"angle_deg": None, "period_nm": 1e9}, "less than 1 deg"),
        ({"order": 0}, "deflects nothing"),
        ({"order": -13}, "kept by orders = 12"),
        ({"polarisation": "s"}, "'TM' or 'TE'"),
        ({"thickness_nm": 0.325}, "thickness_nm = 0.325"),
        ({"min_ridge_nm": 700, "min_gap_nm": 570}, "do not fit in the period: 64 cells, 1270.17 nm"),
        ({"min_gap_nm": 1e308}, "do not fit"),
        ({"wavelength_offset_nm": [0, 200]}, "evanescent in the cover at 1300 nm"),
        ({"wavelength_offset_nm": [-1100]}, "leads to 0 nm"),
        ({"wavelength_offset_nm": [-900], "material": "silicon"}, "200 is outside the table"),
        ({"wavelength_offset_nm": [0, 5], "offset_materials": [3.5]}, "one material for each"),
        ({"thickness_offset_nm": [315, 325, 335]}, "is added to thickness_nm"),
        ({"edge_bias_nm": [400]}, "quarter of the period"),
        ({"edge_bias_nm": []}, "at least 1 item"),
        ({"edge_bias_nm": [0] * 20, "thickness_offset_nm": [0] * 20}, "400 corners; the limit is 256"),
        ({"optimise_for": "worst"}, "needs corners"),
    ],
)
def test_impossible_settings_name_their_cause(changes, message):
    with pytest.raises(InputError, match=message):
        grating(**changes)


def test_ridges_in_nm_score_as_their_cells_do_however_they_are_listed():
    problem, design = grating(), np.roll(DESIGN, -7)
    ridges_nm, period_nm = problem.ridges_nm(design), problem.stack.period_nm
    np.testing.assert_allclose(ridges_nm * 64 / period_nm, [[19, 28], [39, 43], [57, 77]])
    first, second, (start, end) = ridges_nm
    pieces = [[start, period_nm], second - 2 * period_nm, [0, end - period_nm], first, [10, 20], [900, 900]]
    for listed in ridges_nm, pieces:
        assert problem.evaluate_ridges(listed) == pytest.approx(problem.evaluate([design])[0], abs=1e-11)
        assert problem.narrowest_nm(listed) == pytest.approx((problem.width_nm(4), problem.width_nm(6)))


@pytest.mark.parametrize("fill", [0, 1])
def test_a_uniform_layer_has_no_edges_to_move_or_to_check(fill):
    problem = grating(edge_bias_nm=[-5, 5], min_ridge_nm=50, min_gap_nm=50)
    ridges_nm = problem.ridges_nm(np.full(64, fill))
    assert len(ridges_nm) == fill and problem.broken_rules(ridges_nm) == []
    assert problem.evaluate_ridges(ridges_nm) < 1e-20


def test_rules_are_checked_around_the_period():
    problem = grating(min_ridge_nm=50, min_gap_nm=30).with_period(1270)
    assert problem.broken_rules([[0, 20], [50, 100], [1240, 1270]]) == []
    assert problem.broken_rules([[10, 59], [100, 1260]]) == [
        "a ridge of 49 nm is under min_ridge_nm = 50",
        "a gap of 20 nm is under min_gap_nm = 30",
    ]
    for bad in [[5, 1]], [1, 2, 3], [[0, math.nan]], [[0, 1], [2]]:
        with pytest.raises(InputError, match="ridges_nm must be"):
            problem.broken_rules(bad)
