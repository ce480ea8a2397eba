"""The projections and exports that users' own problems get, on random grids of one to four axes."""

import io

import meshio
import numpy as np
import pytest
import trimesh
from scipy import ndimage

from notes_hpc import DensityProblem, InputError, Projection, RunError
from notes_hpc.problems.density.brush import offsets
from notes_hpc.problems.density.cone import ConeFilter
from notes_hpc.problems.density.export.layout import export_layout
from notes_hpc.problems.density.export.options import LayoutOptions

seeds = pytest.mark.parametrize("seed", range(24))


def drawn(seed, **settings):
    random, axes = np.random.default_rng(seed), 1 + seed % 4
    shape = tuple(random.integers(1, 4 + 24 // axes**2, axes).tolist())
    table = {
        "volume": random.uniform(0.1, 0.9) if seed % 3 else None,
        "filter_radius_cells": random.uniform(0, 4),
        "periodic": tuple((random.random(axes) < 0.4).tolist()),
    }
    return Projection(shape=shape, **table | settings), random


@seeds
def test_the_filter_is_the_cones_average_over_the_cells_and_their_periodic_images(seed):
    projection, random = drawn(seed)
    shape, wraps = np.array(projection.shape), np.array(projection.periodic)
    radius = min([projection.filter_radius_cells + 0.1, *shape[wraps]])
    cells = np.indices(shape).reshape(len(shape), -1).T
    images = np.unique((np.array(list(np.ndindex((3,) * len(shape)))) - 1) * wraps * shape, axis=0)
    weights = sum(
        np.maximum(0, radius - np.linalg.norm(cells[:, None] - cells + one, axis=2)) for one in images
    )
    values = random.random(shape)
    filtered = ConeFilter(projection.shape, radius, projection.periodic).apply(values)
    np.testing.assert_allclose(filtered.ravel(), weights @ values.ravel() / weights.sum(axis=1), atol=1e-13)


@seeds
@pytest.mark.parametrize("crisp", [False, True])
def test_gradients_match_finite_differences(seed, crisp):
    projection, random = drawn(seed, crisp=crisp)
    logits, move, *weights = random.standard_normal((4, *projection.shape))
    ahead, behind = (projection.grey_design(logits + step * move)[0] for step in (1e-6, -1e-6))
    for gradient, weight in zip(projection.grey_design(logits)[1](np.array(weights)), weights, strict=True):
        assert (gradient * move).sum() == pytest.approx(
            (weight * (ahead - behind)).sum() / 2e-6, rel=1e-5, abs=1e-7
        )


@seeds
@pytest.mark.parametrize("scale", [0, 1, 1e3, 1e300])
def test_any_logits_give_the_volume_and_a_crisp_design_never_more(seed, scale):
    grey, random = drawn(seed, volume=0.37)
    logits = scale * random.standard_normal(grey.shape)
    design, crisp = grey.design(logits), drawn(seed, volume=0.37, crisp=True)[0].design(logits)
    assert 0 <= design.min() <= design.max() <= 1
    assert design.mean() == pytest.approx(0.37, rel=1e-9)
    assert np.isin(crisp, (0, 1)).all()
    assert crisp.sum() == int(0.37 * crisp.size)


@seeds
def test_shifting_periodic_logits_shifts_the_design(seed):
    projection, random = drawn(seed, periodic=True)
    logits, axes = random.standard_normal(projection.shape), range(len(projection.shape))
    shifted = projection.design(np.roll(logits, 2, tuple(axes)))
    np.testing.assert_allclose(shifted, np.roll(projection.design(logits), 2, tuple(axes)), atol=1e-10)


@pytest.mark.parametrize("seed", range(9))
def test_members_are_in_one_piece_within_the_volume_and_unchanged_by_an_opening(seed):
    shape, member = [(40,), (24, 18), (10, 11, 12)][seed % 3], 2 + seed // 3
    logits = np.random.default_rng(seed).standard_normal(shape)
    design = Projection(shape=shape, volume=0.4, min_member_cells=member).design(logits)
    places = offsets((member,) * len(shape))
    brush = np.zeros((member,) * len(shape), bool)
    brush[*(places - places.min(axis=0)).T] = True
    np.testing.assert_array_equal(ndimage.binary_opening(design, brush), design)
    assert ndimage.label(design)[1] == 1
    assert 0.35 < design.mean() <= 0.4


@pytest.mark.parametrize(
    ("settings", "named"),
    [
        ({"volume": 1.0}, "volume"),
        ({"filter_radius_cells": -1}, "filter_radius_cells"),
        ({"min_member_cells": 0}, "min_member_cells"),
        ({"min_member_cells": 9}, "does not fit"),
        ({"min_member_cells": 6, "volume": 0.1}, "too little"),
        ({"min_member_cells": 2, "periodic": True}, "not periodic"),
        ({"periodic": (True,)}, "each of the 2 axes"),
    ],
)
def test_bad_settings_are_refused_by_name(settings, named):
    with pytest.raises(InputError, match=named):
        Projection(shape=(8, 8), **settings)


def test_a_problem_without_gradients_says_so():
    class Plain(DensityProblem):
        maximise = True
        shape = property(lambda self: (3, 4))

        def solve(self, design):
            return design.sum()

    class Declared(Plain):
        has_gradient = False

    with pytest.raises(RunError, match="has_gradient = False"):
        Plain().evaluate(np.ones((1, 3, 4)))
    assert Declared().evaluate(np.ones((2, 3, 4))).tolist() == [12, 12]
    assert Declared().why_no_gradient()
    with pytest.raises(InputError, match="does not fit"):
        Declared(min_member_cells=4)


@pytest.mark.parametrize("shape", [(20,), (10, 20), (12, 10, 20)])
def test_a_block_is_exported_where_it_stands(shape, tmp_path):
    design = np.zeros(shape)
    design[*[slice(2, 10), slice(0, 6), slice(4, 16)][-len(shape) :]] = 1
    files = export_layout(design, ["stl", "vtk"], LayoutOptions(width_mm=40, thickness_mm=5)).files
    part = trimesh.load(io.BytesIO(files["stl"]), "stl")
    y, z = (8, 20) if len(shape) > 1 else (0, 2), (4, 20) if len(shape) > 2 else (0, 5)
    assert part.is_watertight
    np.testing.assert_allclose(part.bounds.T, [(8, 32), y, z], atol=0.02)
    assert part.volume == pytest.approx(part.extents.prod(), rel=0.05)
    (tmp_path / "block.vtk").write_bytes(files["vtk"])
    mesh = meshio.read(tmp_path / "block.vtk")
    corners = mesh.points[mesh.cells[0].data[mesh.cell_data["density"][0].ravel() == 1]].reshape(-1, 3)
    np.testing.assert_allclose(
        [corners.min(axis=0)[:2], corners.max(axis=0)[:2]], part.bounds[:, :2], atol=0.02
    )
    empty = export_layout(0 * design, ["stl"], LayoutOptions())
    assert not empty.files
    assert "no STL" in empty.warning
