"""Designs in one piece with a least member size, in one to three dimensions."""

import numpy as np
import pytest
from scipy import ndimage

from notes_hpc.errors import InputError
from notes_hpc.problems.density.brush import offsets
from notes_hpc.problems.density.crisp import steepened
from notes_hpc.problems.density.members import Members


def opened(design, diameter, outside=False):
    brush = np.zeros((diameter,) * design.ndim, bool)
    brush[*offsets(brush.shape).T] = True
    padded = np.pad(design > 0, diameter, constant_values=outside)
    return ndimage.binary_opening(padded, brush)[(slice(diameter, -diameter),) * design.ndim]


def box(shape, *window):
    marks = np.zeros(shape, bool)
    marks[window] = True
    return marks


@pytest.mark.parametrize("shape", [(60,), (24, 40), (12, 14, 20)])
@pytest.mark.parametrize("diameter", [1, 2, 3, 4, 5])
def test_any_field_and_any_retouching_keep_every_promise(shape, diameter):
    random = np.random.default_rng(diameter)
    middle = [side // 2 for side in shape[:-1]]
    solid, anchor = box(shape, *middle, -1 if middle else 20), box(shape, ..., 0)
    void = box(shape, slice(0, 4), ..., slice(8, 12)) if middle else box(shape, slice(50, 60))
    members, cells = Members(shape, diameter, solid, void, [anchor]), int(0.45 * np.prod(shape))
    for blur in (0, 1, 3):
        field = ndimage.gaussian_filter(random.random(shape), blur)
        designs = [members.build((field - field.min()) / np.ptp(field), cells)]
        assert designs[0].sum() > 0.95 * cells
        designs += [members.retouched(designs[0], random.random(shape), count, cells) for count in (1, 3, 9)]
        for design in designs:
            assert set(np.unique(design)) == {0, 1} and design.sum() <= cells
            assert design[solid].all() and design[anchor].any() and not design[void].any()
            assert ndimage.label(design)[1] == 1
            assert np.array_equal(opened(design, diameter, outside=True), design)
            assert np.array_equal(opened(design, diameter)[..., diameter:], design[..., diameter:])


def test_a_sound_design_is_kept_and_a_thin_member_is_widened():
    shape = 30, 40
    frame = opened(box(shape, slice(2, 28), slice(2, 38)) & ~box(shape, slice(8, 22), slice(8, 32)), 4)
    members = Members(shape, 4)
    assert np.array_equal(members.build(frame, frame.sum()), frame)
    braced = members.build(frame | box(shape, slice(8, 22), slice(19, 22)), frame.sum() + 4 * 14)
    assert braced[8:22, 19:22].all() and np.array_equal(opened(braced, 4), braced)


def test_paring_keeps_a_widened_member_and_makes_no_neck_in_it():
    shape = 30, 40
    field = 1.0 * (box(shape, slice(2, 28), slice(2, 14)) | box(shape, slice(14, 16), slice(2, 40)))
    members = Members(shape, 4, box(shape, 15, -1))
    widened = members.widened(field)
    assert widened[14:16, 2:].all() and widened.sum() > field.sum()
    pared = members.pared(widened, lambda design: 1 + np.indices(shape)[1] / 40, 300)
    assert 280 < pared.sum() <= 300 and pared[:, 14:38].sum(axis=0).min() >= 4


def test_retouching_moves_material_to_where_it_is_worth_more():
    shape = 20, 30
    bar, worth = opened(box(shape, slice(6, 14), slice(2, 28)), 3).astype(float), np.indices(shape)[1] / 30
    moved = Members(shape, 3).retouched(bar, worth, 4, int(bar.sum()))
    assert (moved * worth).sum() > (bar * worth).sum() + 2


def test_only_a_corner_that_must_be_solid_is_filled_without_the_brush():
    shape = 16, 30
    design = Members(shape, 6, box(shape, 0, 0), anchors=[box(shape, -1, -1)]).build(np.ones(shape), 250)
    assert design[0, 0] == design[-1, -1] == ndimage.label(design)[1] == 1
    assert np.array_equal(opened(design, 6, outside=True), design)
    assert np.array_equal(opened(design, 6)[3:-3], design[3:-3])


def test_a_passage_narrower_than_the_brush_is_refused():
    shape = 12, 30
    wall, ends = box(shape, slice(3, 12), 15), box(shape, 6, [0, 29])
    assert Members(shape, 3, ends, wall).least_cells < 120
    with pytest.raises(InputError, match="cannot join"):
        Members(shape, 5, ends, wall)


def test_the_smooth_threshold_keeps_its_ends_and_has_the_right_slope():
    field = np.linspace(0, 1, 2001)
    values, slopes = steepened(field, 8, 0.6)
    assert (values[0], values[-1]) == (0, 1) and values[1200] == pytest.approx(0.5, abs=1e-3)
    assert np.gradient(values, field)[1:-1] == pytest.approx(slopes[1:-1], rel=1e-4)
