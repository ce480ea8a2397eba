import signal
from pathlib import Path

from harness import cli, contents, finish, start, wait_until

from notes_hpc import run

MAKES_ITS_DECODER = """
[problem]
kind = "standin:Match"
[dataset]
batches = 6
[search]
method = "notes"
solves = 40
"""


def printed_path(result):
    return Path(result.stdout.strip())


def test_a_job_makes_its_data_and_decoder_once(write_job, out):
    job = write_job(MAKES_ITS_DECODER)
    run(job, out)
    before = {
        path: path.stat().st_mtime_ns for path in [*contents(out / "datasets"), *contents(out / "models")]
    }
    assert len(before) == 6 + 1 + 1
    assert (
        run(job, out, overrides={"seed": 1, "problem.level": 0.5}).table()["status"].tolist() == ["done"] * 2
    )
    run(job, out, overrides={"dataset.batches": 7})
    assert {path: path.stat().st_mtime_ns for path in before} == before
    assert len(contents(out / "datasets")) == 7 + 2


def test_interrupted_data_and_training_carry_on_to_the_same_decoder(write_job, out, tmp_path):
    job = write_job(MAKES_ITS_DECODER + "[runtime]\ncheckpoint_seconds = 0.1\n[training]\nsteps = 600")
    options = ["--executor", "serial", "--set", "dataset.sleep_seconds=0.2"]
    for saved in ("datasets/*/*", "checkpoints/*"):
        driver = start("train", job, "--out", out, *options)
        wait_until(lambda saved=saved: list(out.glob(saved)))
        driver.send_signal(signal.SIGUSR1)
        finish(driver, status=75)
        assert not list(out.glob("models/*"))
    resumed, whole = (cli("train", job, "--out", folder, *options) for folder in (out, tmp_path / "whole"))
    assert printed_path(resumed).read_bytes() == printed_path(whole).read_bytes()
    assert not list(out.glob("checkpoints/*"))
