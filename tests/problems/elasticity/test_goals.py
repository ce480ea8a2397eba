"""Crisp designs, other objectives and limits, from a job's settings to its exported part."""

import re
import tomllib

import numpy as np
import pytest
import trimesh
from harness import ROOT
from scipy import ndimage

import notes_hpc
from notes_hpc import ElasticStructure, InputError
from notes_hpc.problems.density.brush import offsets
from notes_hpc.search.evaluator import Evaluator
from notes_hpc.search.methods import METHODS, SearchSettings
from notes_hpc.search.scorer import LocalScorer

PLANE = {
    "size": [4, 2],
    "width": 32,
    "height": 16,
    "volume": 0.45,
    "min_member": 0.25,
    "supports": [{"x": 0}],
    "regions": [{"fill": "void", "x": [3, 4], "y": [1.5, 2]}],
    "load_cases": [{"loads": [{"x": 4, "y": [0.5, 1], "force": [0, -1]}]}],
}
SOLID = PLANE | {"size": [4, 2, 1], "width": 16, "height": 8, "depth": 4, "min_member": 0.5}
SOLID["load_cases"] = [{"loads": [{"x": 4, "y": [0.5, 1], "force": [0, -1, 0]}]}]
GOALS = {
    "compliance": {},
    "limited": {"max_stress": 14},
    "stress": {"minimise": "stress"},
    "mass": {"minimise": "mass", "max_stress": 14, "max_displacement": 110},
}
INVERTER = tomllib.loads((ROOT / "jobs/parts/inverter.toml").read_text())["problem"]


def run(folder, settings, **search):
    job = {"problem": settings | {"kind": "elasticity"}, "search": search}
    results = notes_hpc.run(job, out=folder, executor="serial")
    row = results.table().iloc[0]
    assert row["status"] == "done", row
    return row, results.design(row["run"])


def assert_can_be_built(problem, design):
    across, designed = problem.member_elements, problem.structure.designed
    brush = np.zeros((across,) * design.ndim, bool)
    brush[*offsets(brush.shape).T] = True
    opened = ndimage.binary_opening(np.pad(design, across, mode="edge"), brush)
    assert np.array_equal(opened[(slice(across, -across),) * design.ndim], design)
    assert ndimage.label(design)[1] == 1 and not design[problem.structure.passive_void].any()
    assert problem.minimise == "mass" or design[designed].mean() <= problem.volume


@pytest.mark.parametrize("goal", GOALS)
@pytest.mark.parametrize(
    ("method", "solves", "variant"),
    [("notes-plus", 1, "auto"), ("topopt", 9, "auto"), ("topopt", 20, "mma"), ("cma-pixels", 40, "auto")],
)
def test_any_method_at_any_budget_gives_a_part_and_its_own_scores(out, goal, method, solves, variant):
    row, design = run(out, PLANE | GOALS[goal], method=method, solves=solves, variant=variant)
    problem = ElasticStructure(**PLANE | GOALS[goal])
    assert_can_be_built(problem, design)
    assert row["objective"] == problem.score(design)
    if goal in ("stress", "mass"):
        assert row["objective"] == row["max_von_mises" if goal == "stress" else "mass"]
    if problem.limits:
        assert row["stress_excess"] == pytest.approx(row["max_von_mises"] / 14 - 1)


@pytest.mark.parametrize("base", [PLANE, SOLID], ids=["plane", "solid"])
def test_each_goal_does_best_at_its_own_measure_and_exports_its_elements(tmp_path, base):
    rows = {}
    for goal, settings in GOALS.items():
        rows[goal], design = run(tmp_path / goal, base | settings, solves=400 if base is PLANE else 150)
        assert_can_be_built(ElasticStructure(**base | settings), design)
    assert rows["compliance"]["objective"] < 1.01 * rows["stress"]["compliance"]
    assert base is SOLID or rows["stress"]["objective"] < rows["compliance"]["max_von_mises"]
    assert rows["limited"]["feasible"] and rows["mass"]["feasible"]
    assert -0.05 < max(rows["mass"]["stress_excess"], rows["mass"]["displacement_excess"]) <= 0

    (exported,) = notes_hpc.export(tmp_path / "mass", formats=["stl"]).to_dict("records")
    assert (exported["as_exported"], exported["pieces"]) == (rows["mass"]["objective"], 1)
    mesh = trimesh.load_mesh(next((tmp_path / "mass/export").glob("*.stl")))
    assert mesh.is_watertight and mesh.volume == pytest.approx(design.mean() * 8 * mesh.extents[2], rel=3e-3)


def test_a_limit_that_cannot_be_met_is_reported(out):
    row, _ = run(out, PLANE | GOALS["mass"] | {"max_stress": 1}, solves=100)
    assert not row["feasible"] and row["violation"] == pytest.approx(row["max_von_mises"] - 1)


def test_the_inverter_matches_its_published_figures(out):
    settings = {key: value for key, value in INVERTER.items() if key != "kind"}
    assert ElasticStructure(**settings).score(np.full((20, 40), 0.3)) == pytest.approx(0.117701, abs=1e-6)
    row, _ = run(out, settings, solves=800)
    assert row["objective"] == pytest.approx(row["output_displacement"]) and row["objective"] < -1.022


def search(problem, method, solves, history=None, checkpoints=None):
    evaluator = Evaluator(
        LocalScorer(problem, None).score,
        latent_size=0,
        budget=solves,
        maximise=False,
        constraint_count=len(problem.constraint_names),
        gradient_solves=problem.gradient_solves,
        relaxed_gradients=problem.thresholds,
        history=history,
        before_solving=lambda: (
            checkpoints is None
            or checkpoints.append({name: array.copy() for name, array in evaluator.checkpoint().items()})
        ),
    )
    settings = SearchSettings(method=method, solves=solves).suited_to(problem)
    METHODS[method].search(evaluator, problem, settings, np.random.default_rng(0))
    return evaluator


MECHANISM = {"minimise": "displacement", "min_member": None, "output": {"x": 2, "y": 0, "direction": [1, 0]}}


@pytest.mark.parametrize(
    ("goal", "method"), [({}, "notes-plus"), (GOALS["mass"], "topopt"), (MECHANISM, "notes-plus")]
)
def test_a_search_resumes_from_any_checkpoint(goal, method):
    problem, checkpoints = ElasticStructure(**PLANE | goal), []
    whole = search(problem, method, 240, checkpoints=checkpoints)
    for history in checkpoints[3::25]:
        resumed = search(problem, method, 240, history)
        assert resumed.history()["objectives"].tobytes() == whole.history()["objectives"].tobytes()
        assert np.array_equal(resumed.best().vector, whole.best().vector)


def test_the_search_does_not_depend_on_the_units():
    def design(modulus):
        limits = {"max_displacement": 110 / modulus, "youngs_modulus": modulus, "mass_density": modulus}
        return search(ElasticStructure(**PLANE | GOALS["mass"] | limits), "notes-plus", 150).best().vector

    assert np.array_equal(design(1), design(2**20))


def test_settings_that_are_not_used_leave_the_identity_alone():
    plain = ElasticStructure(**PLANE | {"min_member": None})
    assert not plain.identity().keys() & {"minimise", "min_member", "max_stress", "springs", "output"}
    full = ElasticStructure(**PLANE | MECHANISM | {"springs": [{"x": 4, "y": 0, "stiffness": [1, 0]}]})
    assert ElasticStructure(**full.identity()).identity() == full.identity()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"max_stress": 0}, "max_stress = 0"),
        ({"max_displacement": -1}, "max_displacement = -1"),
        ({"min_member": -1}, "min_member = -1"),
        ({"min_member": 0.1}, "min_member = 0.1 is under one element, which is 0.125 long"),
        ({"min_member": 2.5}, "min_member = 2.5 is more than the domain's shortest side"),
        ({"regions": [{"fill": "void", "x": [2, 3], "y": [0.125, 2]}]}, "min_member = 0.25 cannot join"),
        ({"volume": 0.1}, "min_member = 0.25 needs a volume of at least 0.1"),
        ({"minimise": "weight"}, "minimise = 'weight'"),
        ({"minimise": "mass"}, "needs max_stress or max_displacement"),
        ({"minimise": "displacement"}, "needs an output"),
        ({"output": {"x": 4, "y": 0, "direction": [0, 0]}}, "points nowhere"),
        ({"output": {"x": 4, "y": 2, "direction": [1, 0]}}, "output acts on forced void"),
        ({"output": {"x": 0, "direction": [1, 0]}}, "output does no work"),
        ({"springs": [{"x": 5, "stiffness": [1, 0]}]}, "springs.0 has x = 5, outside"),
        ({"springs": [{"y": 0, "stiffness": [1, 0, 0]}]}, "springs.0 has a stiffness of 3 parts"),
        ({"springs": [{"y": 0, "stiffness": [-1, 0]}]}, "springs.0: stiffness.0 = -1"),
    ],
)
def test_a_goal_that_makes_no_sense_is_refused_by_name_before_any_run(out, changes, message):
    with pytest.raises(InputError, match=re.escape(message)):
        run(out, PLANE | changes, solves=1)


@pytest.mark.parametrize("settings", [PLANE, SOLID], ids=["plane", "solid"])
def test_the_lightest_design_is_not_hinged_at_the_end_of_a_clamp(settings):
    problem = ElasticStructure(**settings | GOALS["mass"] | {"supports": [{"x": 0, "y": [1.5, 2]}]})
    design = problem.members.build(np.zeros(problem.shape), 0)
    assert design[..., : problem.height // 4, 0].any()
    assert problem.assess(design, 0)["max_displacement"] < 1e6  # only the void would hold a hinged one


def test_by_default_no_member_is_so_thin_that_its_centres_show_no_bending(out):
    settings = {"size": [240, 120], "width": 32, "height": 16, "thickness": 8, "supports": [{"x": 0}]}
    settings |= {"minimise": "mass", "max_stress": 160}
    settings["load_cases"] = [{"loads": [{"x": 240, "y": [60, 67.5], "force": [0, -300]}]}]
    row, design = run(out, settings, solves=150)
    assert_can_be_built(problem := ElasticStructure(**settings), design)
    assert problem.member_elements == 4 and row["feasible"]
    # Two discs may meet in a neck of two elements, which shows 42% of its stress by beam theory.
    assert row["max_von_mises"] > 0.4 * 6 * 300 * 232.5 / (8 * (7.5 * design[:, 0].sum()) ** 2)
