"""What only a larger site has: several clusters, accounting and GPUs. Scripts stand in for its commands."""

import os
import re

import pytest
from harness import cli, lines_of, stand_in

from notes_hpc import InputError
from notes_hpc.runtime.launch import Launch
from notes_hpc.runtime.slurm.site import Site
from notes_hpc.runtime.slurm.submit import submit
from notes_hpc.runtime.work import Work

TRAINS = (
    "[problem]\nkind = 'standin:Match'\n[dataset]\nbatches = 2\n[search]\nmethod = 'notes'\nsolves = 60\n"
)


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """Gives the calls of a command so far. sbatch always picks the cluster `west`, where jobs then wait."""
    record = f'echo "$* $SBATCH_CLUSTERS" >> {tmp_path}/$(basename $0).calls; env > {tmp_path}/variables\n'
    queue = tmp_path / "queue"
    queue.touch()
    enqueue = f"""case "$*" in *--test-only*) exit;; esac
        id=$(($(wc -l < {queue}) + 1))
        echo "$(basename $PWD)|N/A|$id|PENDING|None" >> {queue}; echo "$id;west"
    """
    stand_in(tmp_path, "sbatch", record + enqueue)
    stand_in(
        tmp_path, "squeue", record + f'case "$*" in *--clusters=west*) echo CLUSTER: west; cat {queue};; esac'
    )
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    return lambda name: [line for line in lines_of(tmp_path / f"{name}.calls") if "--test-only" not in line]


def submitted(job, out, site, overrides=None, *, dry_run=False):
    return list(submit(Work(job, out, overrides), site, Launch(), dry_run=dry_run))


@pytest.mark.parametrize("by_variable", [False, True])
def test_later_stages_and_submissions_follow_the_cluster_that_slurm_chose(
    calls, write_job, out, monkeypatch, by_variable
):
    job, options = write_job(TRAINS), ["--cluster-constraint=fast"]
    if by_variable:
        monkeypatch.setenv("SBATCH_CLUSTERS", "east,west")
    site = Site(options=options if by_variable else [*options, "--clusters=east,west"])
    assert submitted(job, out, site)[-1].endswith("as job 3 on west, after 2")
    assert [re.findall(r"--clusters=(\S+)", call) for call in calls("sbatch")] == [
        ["east,west"],
        ["west"],
        ["west"],
    ]
    assert submitted(job, out, site)[-1] == "nothing to submit"
    assert not any("constraint" in call for call in calls("squeue"))
    with pytest.raises(InputError, match=r"nothing was queued.*another cluster"):
        submitted(job, out, Site(options=["--clusters=east"]), {"sweep.seed": [5]})
    with pytest.raises(InputError, match="another cluster"):
        Site(training_options=["--clusters=gpu"])


def test_a_job_keeps_the_sites_mpi_settings_but_not_the_submitters_rank(
    calls, write_job, out, tmp_path, monkeypatch
):
    settings = {"OMPI_MCA_pml": "ucx", "OMPI_MCA_orte_tmpdir_base": "/scratch", "PMIX_MCA_psec": "native"}
    rank = {"PMIX_RANK": "0", "PMIX_NAMESPACE": "shell", "SLURM_STEP_ID": "0"}
    for name, value in (settings | rank).items():
        monkeypatch.setenv(name, value)
    submitted(write_job(), out, Site())
    names = {line.partition("=")[0] for line in lines_of(tmp_path / "variables")}
    assert names & (settings | rank).keys() == settings.keys()


def test_status_takes_a_cause_from_accounting_and_works_without_slurm(calls, write_job, out, tmp_path):
    submitted(write_job(), out, Site())
    name = (tmp_path / "queue").read_text().partition("|")[0]
    (tmp_path / "queue").write_text("")
    stand_in(tmp_path, "sacct", f"echo '{name}|1_0|OUT_OF_MEMORY|0:125'")
    assert "1 died: OUT_OF_MEMORY (exit code 0:125)" in cli("status", out, status=1).stdout
    elsewhere = cli("status", out, variables={"PATH": str(out)}).stdout
    assert "1 unknown\nSlurm could not be asked: squeue was not found" in elsewhere


def test_each_stage_asks_for_the_memory_that_is_forecast(write_job, out):
    def asked_and_forecast(overrides):
        beam = "problem = { kind = 'mbb', volume = 0.5, width = 60, height = 20 }\nsearch.method = 'notes'"
        _, training, _, summary = submitted(write_job(beam), out, Site(), overrides, dry_run=True)
        asked_mb = int(re.search(r"--mem-per-cpu=(\d+)M", training)[1])
        return asked_mb * 2**20 / 1e9, float(re.search(r"([\d.]+) GB for training", summary)[1])

    small = asked_and_forecast({"dataset.batches": 1, "dataset.width": 60, "dataset.height": 20})
    large = asked_and_forecast({"dataset.batches": 200})
    assert small[0] < 2 < 8 < large[0]
    for asked_gb, forecast_gb in (small, large):
        assert -0.05 <= asked_gb - forecast_gb < 1.13  # it is rounded up to whole GiB


@pytest.mark.parametrize("device", ["cuda", "auto"])
def test_a_dataset_job_gets_the_training_options_if_its_rounds_must_train_on_a_gpu(write_job, out, device):
    overrides = {"dataset.rounds": 1, "training.device": device}
    site = Site(training_options=["--gpus=1"])
    *scripts, _ = submitted(write_job(TRAINS), out, site, overrides, dry_run=True)
    assert ["--gpus=1" in script for script in scripts] == [device == "cuda", True, False]
