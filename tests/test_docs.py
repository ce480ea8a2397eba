"""The manual's commands and examples. Guides and the quick start run, shortened; long jobs are planned."""

import re
import shlex
import shutil
import tomllib
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT
from scipy.io import savemat

from notes_hpc import open_results
from notes_hpc.cli import app
from notes_hpc.job.file import load_job
from notes_hpc.job.plan import plan_runs

PAGES = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}
GUIDES = [path for path in PAGES if path.parent.name == "guides" and path.stem != "install"]
ONE_CONDITION = "--only problem.angle_deg=70 --only problem.wavelength_nm=1150"
SHORTENINGS = {  # of a guide's text, with a result that its commands must still make
    "wavelength-to-mask": ({"count = 3": "count = 1", ":41": ":3"}, "deflector/export/*.gds"),
    "loads-to-stl": ({"solves = 300": "solves = 60"}, "bracket/export/*.stl"),
    "laptop-to-cluster": (
        {
            "count = 100": "count = 2",
            "count = 4": "count = 2",
            "solves = 2000": "solves = 40",
            "=200": "=20",
            "report out/trial": f"report out/trial --rescore-seconds 0 {ONE_CONDITION}",
        },
        "all/runs/*.zip",
    ),
}
GRATING = '[problem]\nkind = "metagrating"\nwavelength_nm = 900\nangle_deg = 60\nmaterial = 3.6\n'


def blocks(language):
    pattern = re.compile(rf"```{language}\n(.*?)```", re.DOTALL)
    pages = [path for path in PAGES if path not in GUIDES]  # a guide's blocks are tested in their order
    return [pytest.param(block, id=path.name) for path in pages for block in pattern.findall(PAGES[path])]


def commands():
    """Those in code blocks, and in backticks, which may wrap."""
    lines = (
        re.findall(r"`notes-hpc ([^`]+)`|(?<!`)notes-hpc (\w+ [^&#`\n]+)", text) for text in PAGES.values()
    )
    words = (
        shlex.split(a or b) for found in lines for a, b in found if re.search(r"^\w+ (jobs|out)/", a or b)
    )
    return list(dict.fromkeys(map(tuple, words)))


def call(*words):
    expanded = [
        str(path) for word in words for path in (sorted(Path().glob(word)) if "*" in word else [word])
    ]
    assert not app(expanded, standalone_mode=False)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    shutil.copytree(ROOT / "jobs", folder / "jobs")
    (folder / "notes_hpc").symlink_to(ROOT / "notes_hpc")
    quickstart = folder / "jobs/quickstart.toml"
    text = quickstart.read_text().replace("solves = 2000", "solves = 40")
    quickstart.write_text(text.replace("[900, 1000]", "[900]").replace("[50, 60, 70]", "[50, 60]"))
    with chdir(folder):
        call("run", "jobs/quickstart.toml", "--executor", "serial")
        results = open_results("out/quickstart")
        design = results.design(results.table()["run"][0])
        savemat("mine.mat", {"pattern": design})
        np.savez("metanet.npz", pattern=[2 * design - 1], efficiency=[0.95], wavelength=[900], angle=[50])
        Path("more-designs").mkdir()
        shutil.copy("metanet.npz", "more-designs")
        Path("out/last-month").symlink_to("quickstart")
        yield folder


def test_the_quick_start_and_what_follows_it(clone):
    for words in commands():
        if any("quickstart" in word for word in words):
            call(*(word.replace("ray", "serial") for word in words))  # test_ray.py starts Ray
    made = {path.name for path in (clone / "out/quickstart").iterdir()}
    assert made >= {"best.png", "report", "export", "results.zarr"}


@pytest.mark.parametrize("guide", GUIDES, ids=lambda path: path.stem)
def test_a_guide_leads_to_its_result(guide, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, (shortenings, result) = PAGES[guide], SHORTENINGS[guide.stem]
    for long, short in shortenings.items():
        assert long in text
        text = text.replace(long, short)
    for name, contents in re.findall(r"```toml\n# (\S+)\n(.*?)```", text, re.DOTALL):
        Path(name).write_text(contents)
    for line in "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines():
        _, command, *arguments = shlex.split(line)
        if command == "submit" and "--dry-run" not in arguments:  # test_cluster.py has a Slurm to queue on
            command, arguments = "run", arguments[:1]
        call(command, *arguments, *(["--executor", "serial"] if command == "run" else []))
    assert list(Path("out").glob(result))


def test_every_other_command_on_a_ready_job_is_planned(clone, capsys):
    on_jobs = [words for words in commands() if words[0] in ("run", "train", "dataset")]
    assert len(on_jobs) > 10
    for _, *arguments in on_jobs:
        call("run", *arguments, "--dry-run")
        assert "CPU" in capsys.readouterr().out, arguments


@pytest.mark.parametrize("code", blocks("python"))
def test_a_python_example_runs(clone, code):
    names = {}
    exec(code.replace("3072", "48").replace("1024", "16"), names)
    assert len(names) > 2


@pytest.mark.parametrize("text", blocks("toml"))
def test_a_job_or_a_part_of_one_is_valid(clone, text):
    job = clone / "example.toml"
    job.write_text(text if "problem" in tomllib.loads(text) else GRATING + text)
    assert plan_runs(load_job(job))


def test_every_link_leads_somewhere():
    for page, text in PAGES.items():
        for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
            target = (page.parent / name).resolve() if name else page
            assert target.exists(), f"{page.name}: {name}"
            headings = re.findall(r"^#+ (.*)", PAGES.get(target, ""), re.MULTILINE)
            anchors = {re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings}
            assert not anchor or anchor in anchors, f"{page.name}: {name}#{anchor}"
