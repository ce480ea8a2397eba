import subprocess
import sys

import pytest
from harness import ROOT, STAND_IN, cli, contents, lines_of

from notes_hpc.job.file import load_job
from notes_hpc.job.plan import plan_runs


def test_a_sweep_ends_in_a_summary_and_a_picture_and_a_second_call_solves_nothing(write_job, out, tmp_path):
    log = tmp_path / "solves.log"
    job = write_job(STAND_IN + "[sweep]\nseed = { count = 2 }\n'problem.level' = [0.25, 0.75]")
    command = ["run", job, "--out", out, "--set", f"problem.log={log}"]

    assert "4 (4 new, 0 reused)" in cli(*command, "--dry-run").stdout
    assert not out.exists()
    first = cli(*command)
    header, *rows = (line.split() for line in first.stdout.splitlines()[:3])
    assert header[:3] == ["level", "runs", "best"]
    assert [row[:2] for row in rows] == [["0.25", "2"], ["0.75", "2"]]
    assert "runs: 4 of 4" in first.stderr
    assert (out / "best.png").read_bytes().startswith(b"\x89PNG")

    before = contents(out / "runs")
    assert cli(*command).stdout == first.stdout
    assert contents(out / "runs") == before
    assert len(lines_of(log)) == 4 * 60
    assert "6 (2 new, 4 reused)" in cli(*command, "--set", "sweep.seed.count=3", "--dry-run").stdout
    assert "4 done, 0 running" in cli("status", out).stdout


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--set", "problem.levle=1"], "did you mean 'level'"),
        (["--set", "nonsense"], "KEY=VALUE"),
        (["--share", "4/4"], "--share"),
        (["--workers", "0"], "workers = 0"),
        (["--set", "problem.ranks=2"], "mpiexec -n 3"),
        (["--set", f"problem.memory_bytes={10**15}"], "needs about 1,000,000"),
    ],
)
def test_bad_input_gets_one_message_and_nothing_is_written(write_job, out, options, message):
    result = cli("run", write_job(), "--out", out, *options, status=2)
    assert message in result.stderr
    assert len(result.stderr.splitlines()) == 1
    assert not out.exists()


def test_a_file_that_a_problem_leaves_open_keeps_its_text(write_job, out, tmp_path):
    log = tmp_path / "open.log"
    with (tmp_path / "standin.py").open("a") as module:
        module.write(f"LEFT_OPEN = open({str(log)!r}, 'a')\nLEFT_OPEN.write('kept')\n")
    cli("run", write_job(), "--out", out, "--executor", "serial")
    assert log.read_text() == "kept"


def test_help_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "notes_hpc", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "submit" in result.stdout
    assert "numpy" not in result.stderr


def test_a_search_never_imports_torch(real_job, out):
    script = "import sys, notes_hpc; notes_hpc.run(*sys.argv[1:]); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script, real_job, out], text=True) == "False\n"


@pytest.mark.parametrize("path", sorted((ROOT / "jobs").rglob("*.toml")), ids=lambda path: path.stem)
def test_every_ready_job_is_valid(path):
    assert plan_runs(load_job(path))
