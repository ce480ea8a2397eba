import pickle
import re
import tracemalloc
from itertools import product

import numpy as np
import pytest
from harness import ROOT
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

from notes_hpc import ElasticStructure, InputError, MBBBeam, run


def cases(*loads):
    return [{"loads": list(loads)}]


CANTILEVER = {
    "size": [3, 1],
    "width": 24,
    "height": 8,
    "volume": 0.4,
    "supports": [{"x": 0}],
    "load_cases": cases({"x": 3, "y": 0, "force": [0, -1]}),
}
# In millimetres, with elements of 10.
PLATE = {
    "size": [120, 80],
    "width": 12,
    "height": 8,
    "volume": 0.5,
    "supports": [{"x": 0, "y": [0, 30]}, {"x": 118, "y": 2, "fix": "y"}],
    "load_cases": [
        {"loads": [{"x": [20, 60], "y": 80, "force": [0, -8]}, {"x": 120, "y": 40, "force": [1, 2]}]},
        {"loads": [{"x": [50, 70], "y": [0, 10], "force": [4, 0]}], "weight": 0.25},
    ],
    "regions": [
        {"fill": "solid", "centre": [60, 40], "radius": 20},
        {"fill": "void", "centre": [60, 40], "radius": 10},
        {"fill": "void", "polygon": [[120, 80], [88, 80], [120, 48]]},
        {"fill": "solid", "x": [20, 60], "y": [70, 500]},
    ],
}
PLATE_MAP = [
    "..####...ooo",
    "..........oo",
    ".....##....o",
    "....#oo#....",
    "....#oo#....",
    ".....##.....",
    "............",
    "............",
]


def stiffness_by_quadrature(moduli):
    """A dense matrix over (x, y, component), with y upwards, that shares nothing with the solvers."""
    height, width = moduli.shape
    material = np.array([[1, 0.3, 0], [0.3, 1, 0], [0, 0, 0.35]]) / 0.91
    corners, element = list(product((0, 1), repeat=2)), np.zeros((8, 8))
    for s, t in product(0.5 + np.array([-1, 1]) / 12**0.5, repeat=2):
        slopes = [((2 * i - 1) * (t if j else 1 - t), (2 * j - 1) * (s if i else 1 - s)) for i, j in corners]
        strain = np.hstack([[[by_x, 0], [0, by_y], [by_y, by_x]] for by_x, by_y in slopes])
        element += strain.T @ material @ strain / 4
    numbers = np.arange(2 * (width + 1) * (height + 1)).reshape(width + 1, height + 1, 2)
    matrix = np.zeros((numbers.size, numbers.size))
    for x, y in np.ndindex(width, height):
        own = numbers[x : x + 2, y : y + 2].ravel()
        matrix[np.ix_(own, own)] += moduli[-1 - y, x] * element
    return matrix


@pytest.mark.parametrize("solver", [{}, {"solver": "petsc", "petsc_options": "-pc_mg_levels 2"}], ids=str)
def test_compliance_matches_an_independent_assembly(solver):
    design = np.random.default_rng(0).uniform(0.3, 1, (8, 12))
    marks = np.array([list(row) for row in PLATE_MAP])
    matrix = stiffness_by_quadrature(np.where(marks == ".", 1e-9 + (1 - 1e-9) * design**3, marks == "#"))
    free, (first, second) = matrix.diagonal().reshape(13, 9, 2) > 0, np.zeros((2, 13, 9, 2))
    free[0, :4] = free[12, 0, 1] = False
    first[2:7, 8, 1], first[12, 4] = [-1, -2, -2, -2, -1], [1, 2]
    second[5:8, :2, 0] = [[0.5], [1], [0.5]]
    inverse = np.linalg.inv(matrix[np.ix_(free.ravel(), free.ravel())])
    each = [forces[free] @ inverse @ forces[free] for forces in (first, second)]

    plate = pickle.loads(pickle.dumps(ElasticStructure(**PLATE, **solver)))
    assert plate.evaluate([design]) == pytest.approx([each[0] + 0.25 * each[1]], rel=1e-10)
    metrics = plate.assess(design, 0.0)
    assert [metrics["compliance_0"], metrics["compliance_1"]] == pytest.approx(each, rel=1e-5)


@pytest.mark.parametrize(("width", "height"), [(24, 8), (31, 10)])
def test_the_mbb_beam_written_out_is_the_mbb_beam(width, height):
    grid = {"width": width, "height": height, "volume": 0.4}
    written = ElasticStructure(
        **grid,
        size=[3, 1],
        supports=[{"x": 0, "fix": "x"}, {"x": 3, "y": 0, "fix": "y"}],
        load_cases=cases({"x": 0, "y": 1, "force": [0, -1]}),
    )
    logits = np.random.default_rng(0).normal(size=(2, height, width))
    np.testing.assert_equal(
        *(one.evaluate_logits_with_gradient(logits) for one in (written, MBBBeam(**grid)))
    )
    assert written.symmetry_edges == MBBBeam(**grid).symmetry_edges == ("left",)


@given(st.integers(3, 40), st.sampled_from([1e-3, 0.7, 1, 25.4]))
def test_a_pulled_bar_has_the_exact_compliance_on_any_grid_in_any_unit(height, unit):
    bar = ElasticStructure(
        size=[2 * unit, unit],
        width=2 * height,
        height=height,
        volume=0.5,
        supports=[{"x": 0, "fix": "x"}, {"y": 0, "fix": "y"}],
        load_cases=cases({"x": 2 * unit, "force": [3, 0]}),
    )
    assert bar.evaluate(np.ones((1, *bar.shape))) == pytest.approx([3**2 * 2])
    assert bar.symmetry_edges == ("left", "bottom")


@given(st.integers(10, 60), st.integers(10, 45))
def test_a_load_on_the_rim_of_a_void_stays_on_material_and_symmetry_is_kept(side, percent):
    low, high = percent / 100, 1 - percent / 100
    frame = ElasticStructure(
        size=[1, 1],
        width=2 * side,
        height=2 * side,
        volume=0.5,
        supports=[{"y": 0}],
        load_cases=cases({"x": [low, high], "y": high, "force": [0, -1]}),
        regions=[{"fill": "void", "x": [low, high], "y": [high, 1]}],
    ).structure
    np.testing.assert_array_equal(frame.passive_void, frame.passive_void[:, ::-1])
    np.testing.assert_array_equal(frame.loads, frame.loads[:, :, ::-1])
    assert frame.loads.sum() == pytest.approx(-1)
    assert frame.symmetry_edges == ()


@pytest.mark.parametrize("solver", ["direct", "petsc"])
def test_forced_void_carries_nothing_even_where_the_design_is_empty(solver):
    half_void = {"size": [3, 2], "height": 16, "regions": [{"fill": "void", "y": [1, 2]}], "solver": solver}
    alone = ElasticStructure(**CANTILEVER).evaluate(np.zeros((1, 8, 24)))
    assert ElasticStructure(**CANTILEVER | half_void).evaluate(np.zeros((1, 16, 24))) == pytest.approx(alone)


def test_volume_is_the_share_of_the_designed_elements():
    plate = ElasticStructure(**PLATE)
    fractions = plate.fractions(np.random.default_rng(0).normal(size=plate.shape))
    assert fractions.sum() == pytest.approx("".join(PLATE_MAP).count("#") + "".join(PLATE_MAP).count(".") / 2)


def test_a_support_on_a_hole_holds_its_rim():
    hole = {"centre": [0.5, 0.5], "radius": 0.125}
    pinned = ElasticStructure(**CANTILEVER | {"supports": [hole], "regions": [hole | {"fill": "void"}]})
    assert np.argwhere(pinned.structure.fixed.all(axis=2)).tolist() == [
        *map(list, product((3, 4, 5), repeat=2))
    ]


def test_settings_come_back_as_written_and_rebuild_the_problem():
    plate = ElasticStructure(**PLATE)
    assert plate.identity()["supports"] == [{"x": 0, "y": [0, 30], "fix": "xy"}, PLATE["supports"][1]]
    assert ElasticStructure(**plate.identity()).identity() == plate.identity()


def test_the_manual_s_job_sweeps_over_nested_settings(write_job, out):
    page = (ROOT / "docs/reference/structures.md").read_text()
    example = re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1]
    search = """
        [search]
        method = "topopt"
        solves = 20
        [sweep]
        problem = [{ width = 24, height = 8, min_member = 12.5 }]
        "problem.supports" = [[{ x = 0 }], [{ x = 0 }, { x = 200, y = 0, fix = "y" }]]
    """
    results = run(write_job(example + search), out, executor="serial")
    table = results.table().sort_values("objective")
    assert [cell.count("fix") for cell in table["problem.supports"]] == [2, 1]
    assert list(table["objective"]) == pytest.approx(list(table["compliance_0"] + table["compliance_1"] / 2))
    assert results.design(table["run"].iloc[0])[[0, 4], 12].tolist() == [1, 0]


def test_a_forced_solid_that_floats_is_reported():
    part = ElasticStructure(**CANTILEVER, regions=[{"fill": "solid", "x": [1, 2], "y": [0.5, 0.75]}])
    design = part.structure.passive_solid.astype(float)
    design[-1] = 1
    assert part.assess(design, 1.0)["attached"] is False
    design[2:, 10] = 0.5
    assert part.assess(design, 1.0)["attached"] is True


def test_a_picture_marks_the_supports_and_loads():
    plate, axes = ElasticStructure(**PLATE), Figure().add_subplot()
    plate.draw(axes, np.ones(plate.shape))
    clamped, _, rolling = (line.get_xydata().tolist() for line in axes.lines)
    assert (clamped, rolling) == ([[-0.5, y] for y in (4.5, 5.5, 6.5, 7.5)], [[11.5, 7.5]])
    assert [set(arrows.V.round(1)) for arrows in axes.collections] == [{-1, 0.9}, {0}]


def void(**shape):
    return {"fill": "void", **shape}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"supports": []}, "the structure is unsupported at 24 x 8: no support holds it"),
        ({"supports": [{"x": 0, "fix": "x"}]}, "can slide along y"),
        ({"supports": [{"y": 1, "fix": "y"}]}, "can slide along x"),
        ({"supports": [{"x": 0, "y": 0.5}]}, "can turn about x = 0, y = 0.5"),
        ({"supports": [{"x": 0, "y": [0.5, 0.52]}]}, "can turn about"),
        ({"supports": [{"y": 1, "fix": "x"}, {"x": 1, "fix": "y"}]}, "can turn about x = 1, y = 1"),
        (
            {"regions": [void(x=[0, 1], y=[0.1, 1]), void(x=[1, 2])]},
            "cuts off a part at x = 2.06.*no support",
        ),
        ({"regions": [void(x=[0, 1], y=[0, 0.5]), void(x=[1, 2], y=[0.5, 1])]}, "cuts off a part"),
        ({"regions": [void(x=[0, 1])]}, "supports.0 touches only forced void"),
        ({"regions": [void(centre=[3, 0], radius=0.3)]}, "loads.0 acts on forced void at x = 3, y = 0"),
        (
            {"regions": [void(x=[1, 2], y=[0.5, 1])], "load_cases": cases({"y": 1, "force": [0, 1]})},
            "acts on forced void at x = 1.125, y = 1",
        ),
        ({"supports": [{"x": 0}, {"x": 3, "fix": "y"}]}, "loads.0 does no work"),
        ({"load_cases": cases(*({"x": 3, "force": [f, 0]} for f in (1, -1)))}, "load_cases.0 cancel"),
        ({"load_cases": cases({"x": 3, "force": [0, 0]})}, "is no load"),
        ({"load_cases": cases({"x": 24, "force": [0, 1]})}, "x = 24, outside the domain's 0 to 3"),
        ({"load_cases": cases({"centre": [9, 9], "radius": 1, "force": [0, 1]})}, "covers no element"),
        ({"load_cases": cases({"x": 3, "forces": [0, 1]})}, "load_cases.0: loads.0: .*did you mean 'force'"),
        ({"load_cases": cases()}, "load_cases.0 has no loads"),
        ({"load_cases": []}, "load_cases is empty"),
        ({"load_cases": [CANTILEVER["load_cases"][0] | {"weight": -1}]}, "weight = -1"),
        ({"regions": [void(centre=[1, 0.5], radius=0.05)]}, "regions.0 covers no element's centre at 24 x 8"),
        ({"regions": [void(x=[1, 1.05])]}, "regions.0 covers no element"),
        ({"regions": [void(x=[4, 5])]}, "regions.0 covers no element"),
        ({"regions": [void(x=[1, 2]), {"fill": "solid", "x": [0, 2]}]}, "regions.0 is wholly covered"),
        ({"regions": [{"fill": "solid", "x": [0, 3]}]}, "no element to design"),
        ({"regions": [void(x=[2, 1])]}, "from low to high"),
        ({"regions": [void(centre=[2, 1])]}, "centre and radius"),
        ({"supports": [{"fix": "x"}]}, "supports.0: give its place"),
        ({"width": 32}, "height = 8 goes with width = 24"),
    ],
)
def test_a_structure_that_cannot_be_optimised_is_refused_with_the_cause(changes, message):
    with pytest.raises(InputError, match=message):
        ElasticStructure(**CANTILEVER | changes)


def test_a_grid_past_the_limit_is_refused_without_allocating():
    tracemalloc.start()
    with pytest.raises(InputError, match="past the limit of 67,108,864 elements"):
        ElasticStructure(**CANTILEVER | {"width": 15000, "height": 5000})
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 1e6
