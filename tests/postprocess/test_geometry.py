"""Masks and solids of awkward designs."""

import io

import meshio
import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from matplotlib.path import Path

from notes_hpc import ElasticStructure, InputError, MBBBeam, Metagrating
from notes_hpc.problems.density.export.formats import as_stl
from notes_hpc.problems.elasticity.export.options import PartOptions
from notes_hpc.problems.elasticity.export.outline import Outliner
from notes_hpc.problems.metagrating.export.snapping import snap


@given(
    arrays(
        float,
        array_shapes(min_dims=2, max_dims=2, max_side=7),
        elements=st.sampled_from([0, 0.3, 0.5, 1]),
        fill=st.nothing(),
    )
)
def test_any_densities_give_a_watertight_solid_with_the_outlines_area(densities):
    densities[0, 0] = 0.6
    beam = MBBBeam(width=densities.shape[1], height=len(densities), volume=0.5)
    shape = Outliner(densities, beam.structure, (), densities.shape[::-1]).at_threshold(0.5).shape
    solid = trimesh.load(io.BytesIO(as_stl(shape, np.array([0.1, 0.1]), 2)), "stl")
    assert solid.is_volume
    assert solid.volume == pytest.approx(shape.area * 0.1 * 0.1 * 2, rel=1e-4)


def top_face(stl, tmp_path):
    """Gives the corners of each triangle on the solid's top, as a reader that did not write it finds them."""
    (tmp_path / "part.stl").write_bytes(stl)
    with np.errstate(over="ignore"):
        mesh = meshio.read(tmp_path / "part.stl")
    corners = mesh.points[mesh.cells[0].data].astype(float)
    return corners[(corners[..., 2] > 0).all(axis=1), :, :2]


def covers(triangles, points):
    return np.any([Path(triangle).contains_points(points) for triangle in triangles], axis=0)


def faint_truss():
    """Gives a beam and a design whose chords are dense, and whose diagonals stay well under one half."""
    beam = MBBBeam(width=42, height=14, volume=0.2)
    fractions = np.zeros(beam.shape)
    fractions[0, :29] = fractions[-1] = 1
    steps = np.arange(14)
    fractions[steps, steps] = fractions[steps, 27 - steps] = fractions[steps, 28 + steps] = 1
    return beam, beam.filtered(fractions)


def test_faint_members_are_kept_in_one_piece_at_the_designs_volume(tmp_path):
    beam, design = faint_truss()
    made = beam.export_files(design, ["stl"], PartOptions())
    triangles = top_face(made.files["stl"], tmp_path)
    assert np.linalg.det(triangles[:, 1:] - triangles[:, :1]).sum() / 2 == pytest.approx(
        design.sum(), rel=1e-3
    )
    assert trimesh.load(io.BytesIO(made.files["stl"]), "stl").body_count == made.columns["pieces"] == 1

    y, x = (np.indices((84, 252)).reshape(2, -1) + 0.5) / 6
    pixels = covers(triangles, np.column_stack([x, 14 - y])).reshape(84, 252)
    compliance = beam.with_shape((84, 252)).score(pixels)
    assert made.columns["as_exported"] == pytest.approx(compliance, rel=0.1)
    assert compliance < beam.score(design)


def test_a_stated_threshold_is_obeyed_and_its_damage_is_named():
    beam, design = faint_truss()
    made = beam.export_files(design, ["svg"], PartOptions(threshold=0.5))
    assert made.columns["pieces"] > 1
    assert "at a threshold of 0.5" in made.warning


def test_a_design_with_no_sound_part_is_refused():
    beam = MBBBeam(width=12, height=4, volume=0.3)
    with pytest.raises(InputError, match=r"no part with this design's volume.*--threshold"):
        beam.export_files(np.full(beam.shape, 0.3), ["stl"], PartOptions())


@pytest.mark.parametrize("threshold", [None, 0.4])
def test_forced_regions_keep_their_exact_outline(tmp_path, threshold):
    plate = ElasticStructure(
        size=(60, 31),
        width=24,
        height=12,
        volume=0.5,
        supports=[{"x": 0}],
        load_cases=[{"loads": [{"x": 60, "y": 15.5, "force": [0, -1]}]}],
        regions=[
            {"fill": "solid", "centre": [19, 22], "radius": 7.3},
            {"fill": "void", "centre": [19, 22], "radius": 3.4},
            {"fill": "void", "polygon": [[38, 13], [47, 13], [38, 19]]},
        ],
    )
    fractions = np.zeros(plate.shape)
    fractions[4:9] = fractions[:, 14:20] = 1
    made = plate.export_files(plate.filtered(fractions), ["stl"], PartOptions(threshold=threshold))
    triangles = top_face(made.files["stl"], tmp_path)
    circle = np.column_stack([np.cos(angles := np.arange(100.0)), np.sin(angles)])
    for radius, is_solid in (3.399, False), (3.402, True), (7.299, True):
        assert (covers(triangles, np.add([19, 22], radius * circle)) == is_solid).all()
    beside_slope = [[42.49, 15.99], [42.51, 16.01], [38.01, 13.01], [37.99, 14]]
    assert covers(triangles, beside_slope).tolist() == [False, True, False, True]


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
