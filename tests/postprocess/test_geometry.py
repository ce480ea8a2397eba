"""Masks and solids of awkward designs."""

import io

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.ndimage import label

from notes_hpc import ElasticStructure, InputError, Metagrating
from notes_hpc.problems.elasticity.export.formats import as_stl
from notes_hpc.problems.elasticity.export.options import PartOptions
from notes_hpc.problems.elasticity.export.section import section_of
from notes_hpc.problems.metagrating.export.snapping import snap


@given(
    arrays(
        float,
        array_shapes(min_dims=2, max_dims=2, max_side=7),
        elements=st.sampled_from([0, 0.3, 0.5, 1]),
        fill=st.nothing(),
    )
)
def test_any_densities_give_a_watertight_solid_with_a_body_for_each_piece(densities):
    densities[0, 0] = 0.5
    solid = trimesh.load(io.BytesIO(as_stl(section_of(densities, 0.5, 0.1), 1)), "stl")
    assert solid.is_volume
    assert solid.body_count == label(densities >= 0.5, np.ones((3, 3)))[1]


def test_a_grid_that_rounds_the_period_past_grazing_is_named():
    problem = Metagrating(wavelength_nm=1310, angle_deg=89, material=3.5, cells=4, orders=3)
    with pytest.raises(InputError, match=r"on a grid of 1 nm, order 1 is evanescent.*finer grid"):
        problem.export_files(np.array([1.0, 1, 0, 0]), ["gds"], problem.export_options())


def test_a_cantilever_has_its_own_size_and_no_mirrored_half():
    layout = {
        "supports": [{"x": 0, "fix": "xy"}],
        "load_cases": [{"loads": [{"x": 30, "y": 0, "force": [0, -1]}]}],
    }
    problem = ElasticStructure(size=(30, 10), width=6, height=2, volume=0.5, **layout)
    stl = problem.export_files(np.ones((2, 6)), ["stl"], PartOptions()).files["stl"]
    assert trimesh.load(io.BytesIO(stl), "stl").volume == pytest.approx(30 * 10 * 1)
    with pytest.raises(InputError, match="no mirrored half"):
        problem.export_files(np.ones((2, 6)), ["stl"], PartOptions(mirror=True))


@given(st.lists(st.tuples(st.floats(30, 34), st.floats(40, 44)), max_size=6), st.sampled_from([1, 4, 7]))
def test_snapping_keeps_every_feature_within_its_limit(pairs, grid_nm):
    edges_nm = np.cumsum([0, *np.ravel(pairs), 200, 100])
    ridges, period = snap(edges_nm[:-1].reshape(-1, 2), edges_nm[-1], grid_nm, (30, 40))
    widths_nm = grid_nm * np.diff(ridges.ravel(), append=period).reshape(-1, 2)
    assert abs(period * grid_nm - edges_nm[-1]) <= grid_nm / 2 + 1e-9
    assert len(ridges) == len(pairs) + 1
    assert (widths_nm >= [30, 40]).all()


def test_without_limits_a_gap_finer_than_the_grid_closes():
    ridges, period = snap(np.array([[0, 101.0], [102, 200], [300, 400]]), 503, 10, (0, 0))
    assert (ridges.tolist(), period) == ([[0, 20], [30, 40]], 50)
