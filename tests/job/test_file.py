"""Job files as people save them, their limits, and settings that hold lists and tables."""

import copy
import itertools
import json
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import Field

from notes_hpc import InputError
from notes_hpc.job.file import Job, load_job, parse_assignments
from notes_hpc.job.plan import plan_runs
from notes_hpc.job.sweep import expand, read_axes, sections
from notes_hpc.settings import Settings

CLEAN = """# Réseau à 60°
[problem]
kind = "metagrating"
material = 3.5
[search]
method = "notes"
[sweep]
"problem.angle_deg" = [50, 52.5]
"problem.wavelength_nm" = [1000,900]
"""

NESTED = """
[problem]
kind = "any"
loads = [{ x = 1, force = [0, -1] }, { x = 2, force = [1, 0] }]
"""


def points(job):
    return [sections(point) for point, _ in expand(job.settings, job.axes)]


@pytest.mark.parametrize(
    "text",
    ["\ufeff" + CLEAN, *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", " \n \n")), CLEAN.rstrip()],
    ids=["byte-order mark", "CRLF", "CR", "blank lines", "no last line end"],
)
def test_other_ways_of_saving_give_the_same_job(tmp_path, text):
    clean, other = tmp_path / "clean.toml", tmp_path / "mon réseau (2).TOML"
    clean.write_bytes(CLEAN.encode())
    other.write_bytes(text.encode())
    assert points(load_job(other)) == points(load_job(clean))
    assert len(points(load_job(clean))) == 4


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("3.5", "3,5", "'material = 3,5': write decimals with a point"),
        ("52.5", "52,5", "may hold decimal commas"),
        ("50, 52.5", "2,5, 52", "may hold decimal commas"),
        ("3.5", "3.5\nedge_bias_nm = [-2,5, 0]", "may hold decimal commas"),
        ("1000,", "1 000,", "thousands with no separator"),
        ("50, ", "50; ", "separate values with commas"),
        ("3.5", "3.5 nm", "without units"),
        ("3.5", "True", "in lower case"),
        ("3.5", r'"C:\Users\me\si.csv"', "forward slashes"),
        ('"notes"', "notes", "put text in quotes"),
        ('"notes"', "“notes”", "left double quotation mark"),
        ("kind =", "kind\u00a0=", "no-break space"),
        ("# Réseau", "My title", "start titles and comments with #"),
        ("# Réseau à 60°", "```toml", "code fence"),
        ("kind", "Kind", "did you mean 'problem.kind'"),
        ("material", "MATERIAL", "did you mean 'material'"),
        ("[search]", "[Search]", "did you mean 'search'"),
        ("[sweep]", "[sweep]\nProblem = [{ cells = 8 }]", "did you mean 'problem'"),
        ('"notes"', '"NOTES"', "did you mean 'notes'"),
        ('"notes"', '"topopt"\nstarts = true', "starts must be a number"),
        ("3.5", "[" * 2000, "not valid TOML"),
    ],
    ids=lambda text: text[:20],
)
def test_a_slip_is_named(tmp_path, right, wrong, message):
    (tmp_path / "job.toml").write_bytes(CLEAN.replace(right, wrong).encode())
    with pytest.raises(InputError, match=message):
        plan_runs(load_job(tmp_path / "job.toml"))


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "cp1252"])
def test_windows_encodings_give_the_same_job(tmp_path, encoding):
    (tmp_path / "job.toml").write_text(CLEAN.replace("3.5", '"matériau.csv"'), encoding)
    assert load_job(tmp_path / "job.toml").settings["problem.material"] == "matériau.csv"


def test_unevenly_spaced_integers_are_accepted_where_no_fraction_is(write_job):
    text = CLEAN.replace('"notes"', '"topopt"') + '"problem.cells" = [512,256, 128]\nseed = [3,1, 2]'
    runs = plan_runs(load_job(write_job(text)))
    assert {(run.case.problem.cells, run.seed) for run in runs} == {
        *itertools.product((512, 256, 128), (1, 2, 3))
    }
    with pytest.raises(InputError, match="may hold decimal commas"):
        plan_runs(load_job(write_job(text), parse_assignments(["sweep.problem.angle_deg=[50, 52,5]"])))


UNDER_A_MEMORY_CAP = """
import psutil, resource, sys
from notes_hpc.errors import InputError
from notes_hpc.job.file import load_job
from notes_hpc.job.sweep import expand

resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 100 * 2**20,) * 2)
for path in sys.argv[1:]:
    try:
        job = load_job(path, {"sweep.seed.count": 10**6} if "grown" in path else {})
        next(expand(job.settings, job.axes))
    except InputError as error:
        print(error)
"""


def test_input_past_a_limit_is_refused_before_it_takes_memory(tmp_path):
    sweeps = {
        "seeds": "seed = { count = 100_000_000_000_000_000_000 }",
        "product": "\n".join(f"problem.key{axis} = {{ count = 1_000_000 }}" for axis in range(9)),
        "grown": "problem.key = [1, 2]",
        "points": "problem.a = { count = 1000 }\nproblem.b = { count = 101 }",
    }
    for name, sweep in sweeps.items():
        (tmp_path / f"{name}.toml").write_text(f"[sweep]\n{sweep}")
    for name in ("huge.toml", "huge.json"):
        with (tmp_path / name).open("wb") as file:
            file.truncate(10**10)
    paths = [*(f"{name}.toml" for name in sweeps), "huge.toml", "huge.json", "/dev/zero"]
    command = [sys.executable, "-c", UNDER_A_MEMORY_CAP, *paths]
    refusals = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
    limits = ["1,000,000"] * 3 + ["100,000", "4 MB", "200 MB", "4 MB"]
    for refusal, limit in zip(refusals, limits, strict=True):
        assert "limit" in refusal
        assert refusal.endswith(f" {limit}")


def test_parts_of_a_nested_setting_can_be_set_and_swept(write_job):
    def loads(sweep, *sets):
        job = load_job(write_job(f"{NESTED}[sweep]\n{sweep}"), parse_assignments(sets))
        return [[[load["x"], *load["force"]] for load in point["problem"]["loads"]] for point in points(job)]

    swept = [[[1, 0, -1], [5, 1, 0]], [[1, 0, -1], [6, 1, 0]]]
    assert loads('"problem.loads.1.x" = [5, 6]') == loads("problem.loads.1.x = [5, 6]") == swept
    assert loads("", "sweep.problem.loads.1.x=[5, 6]") == swept
    assert loads("", "problem.loads.0.force.1=-3") == [[[1, 0, -3], [2, 1, 0]]]
    whole = "problem.loads=[{ x = 9, force = [2, 2] }]"
    assert loads("problem.loads.0.x = [5, 6]", "problem.loads.1.x=3", whole) == [[[9, 2, 2]]]
    both = "problem.loads = [[{ force = [1, 1] }], [{ force = [2, 2] }]]"
    assert loads(both, "problem.loads.0.x=7") == [[[7, 1, 1]], [[7, 2, 2]]]
    for assignment, message in {
        "problem.loads.2.x=1": "problem.loads has 2 entries, numbered from 0",
        "problem.supports.0.x=1": "no list or table for problem.supports",
        "problem.loads=[{ fix = xy }]": "put text in quotes.*the shell",
    }.items():
        with pytest.raises(InputError, match=message):
            loads("", assignment)


ARMS = """[sweep]
arm = [{ dataset.rounds = 3, search.solves = 20 }, { dataset.rounds = 0, search.solves = 80 }]
search = [{ method = "a", screen = 1 }, { method = "b", screen = 2 }]
"search.population" = [5]
"""


@pytest.mark.parametrize(
    ("name", "entries"),
    [("search", '[{ method = "c" }]'), ("arm", "[{ search.solves = 7 }]"), ('"search.population"', "[6, 7]")],
)
def test_setting_an_axis_is_the_same_as_editing_its_line(write_job, name, entries):
    kept = [line for line in ARMS.splitlines() if not line.startswith(f"{name} =")]
    edited = write_job("\n".join([*kept, f"{name} = {entries}"]), "edited.toml")
    overridden = load_job(write_job(ARMS), parse_assignments([f"sweep.{name}={entries}"]))
    assert points(overridden) == points(load_job(edited))


def test_an_axis_that_is_written_twice_is_refused(write_job):
    with pytest.raises(InputError, match=r"both set search\.population"):
        load_job(write_job(ARMS.replace("search = ", "other = ") + "search.population = [6]"))


def test_a_fault_in_a_nested_setting_is_named_once_and_briefly():
    class Load(Settings):
        x: float

    class Loaded(Settings):
        loads: tuple[Load, ...] = Field(min_length=1)

    for loads, message in [
        ([{"X": 1}], "loads.0: unknown key 'X': did you mean 'x'?"),
        ({"x": 1}, "loads = {'x': 1}: it must be a list, in square brackets"),
        ([{}] * 7, "".join(f"loads.{place}: x is required; " for place in range(5)) + "and 2 more"),
    ]:
        with pytest.raises(InputError) as refusal:
            Loaded(loads=loads)
        assert str(refusal.value) == message


def test_paths_in_overrides_are_looked_for_in_the_working_folder_first(write_job, tmp_path, monkeypatch):
    (tmp_path / "here" / "store").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "here")
    for name in ("a.npz", "b.csv"):
        (tmp_path / "here" / name).touch()
    sets = ["dataset.stores=store", 'dataset.files=["a.npz", "c.npz"]', 'sweep.problem.material=["b.csv"]']
    job = load_job(write_job(NESTED), parse_assignments(sets))
    folders = [job.find(name).parent for name in ("store", "a.npz", "b.csv", "c.npz")]
    assert folders == [tmp_path / "here"] * 3 + [tmp_path]


def test_overrides_from_python_may_be_arrays_ranges_and_tuples(write_job):
    overrides = {
        "sweep.problem.angle": np.linspace(40, 50, 2),
        "sweep.seed": range(2),
        "problem.loads": ({"x": np.int64(3)},),
    }
    job = load_job(write_job(NESTED), overrides)
    assert json.loads(json.dumps(list(expand(job.settings, job.axes)))) == [
        [{"problem.kind": "any", "problem.loads": [{"x": 3}], "problem.angle": angle}, [0, 1]]
        for angle in (40, 50)
    ]
    with pytest.raises(InputError, match="cannot hold"):
        load_job(write_job(NESTED), {"problem.angle": object()})


KEYS = st.sampled_from(["problem.a", "problem.b", "search.a", "training.c"])
TABLES = st.lists(
    st.dictionaries(st.sampled_from("xy"), st.integers(0, 3), min_size=1), min_size=1, max_size=2
)
VALUES = st.integers(0, 3) | st.text(max_size=2) | TABLES
SWEEPS = st.dictionaries(KEYS, st.lists(VALUES, min_size=1, max_size=3, unique_by=repr), max_size=3)


@given(st.dictionaries(KEYS, VALUES), SWEEPS, KEYS, VALUES)
def test_an_override_pins_one_key_and_the_rest_stay_a_product(tmp_path_factory, settings, sweep, key, value):
    job = Job("job", copy.deepcopy(settings), read_axes(sweep), tmp_path_factory.getbasetemp())
    job.override(key, value)
    rest = {name: values for name, values in sweep.items() if name != key}
    expected = [
        settings | dict(zip(rest, choice, strict=True)) | {key: value}
        for choice in itertools.product(*rest.values())
    ]
    assert [point for point, _ in expand(job.settings, job.axes)] == expected

    frozen = job.folder / "frozen.json"
    frozen.write_text(json.dumps(job.frozen({})))
    assert points(load_job(frozen)) == points(job)


@pytest.mark.parametrize(
    ("given", "changes", "expected"),
    [
        ("start = 0.1, stop = 0.5, count = 5", [], [0.1, 0.2, 0.3, 0.4, 0.5]),
        ("start = 1400.0, stop = 1700, count = 4", [], [1400, 1500, 1600, 1700]),
        ("start = 1, stop = -1, count = 5", [], [1, 0.5, 0, -0.5, -1]),
        ("start = 0, stop = 1, count = 4", [], [0, 1 / 3, 2 / 3, 1]),
        ("start = 3, count = 2", ["sweep.problem.x.count=3"], [3, 4, 5]),
        ("start = 0, stop = 6, count = 2", ["sweep.problem.x.count=3"], [0, 3, 6]),
        ("count = 1", ["sweep.problem.x={ start = 1e-9, stop = 3e-9, count = 3 }"], [1e-9, 2e-9, 3e-9]),
    ],
)
def test_a_range_is_inclusive_with_clean_decimals_and_whole_numbers(write_job, given, changes, expected):
    job = load_job(write_job(f"[sweep]\nproblem.x = {{ {given} }}"), parse_assignments(changes))
    assert repr([point["problem.x"] for point in job.axes[0]]) == repr(expected)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("start = 1, stop = 2", "count is required"),
        ("start = 1, stop = 2, count = 1", "at least 2"),
        ("start = 0.5, count = 3", "stop is required"),
        ("start = 1, stop = inf, count = 3", "finite"),
        ("start = 1, stop = 2, step = 0.5", "unknown key 'step'"),
        ("start = 1, stop = 2, count = 1000000000000", "the limit for one job"),
    ],
)
def test_a_bad_range_is_refused(write_job, given, cause):
    with pytest.raises(InputError, match=cause):
        load_job(write_job(f"[sweep]\nproblem.x = {{ {given} }}"))
