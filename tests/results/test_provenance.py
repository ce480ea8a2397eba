"""Runs and stores record what computed them."""

import json
import platform
import shutil
import sys
from importlib import metadata
from pathlib import Path

import yaml
from harness import ROOT

from notes_hpc import run
from notes_hpc.results import provenance
from notes_hpc.results.reader import read_runs
from notes_hpc.results.store import Store


def test_a_run_records_its_machine_and_a_store_its_environment(write_job, out, monkeypatch):
    monkeypatch.setenv("SLURM_ARRAY_JOB_ID", "41")
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "7")
    results = run(write_job(), out, executor="serial")
    facts = results.provenance(results.table()["run"][0])
    [machine] = facts["machines"]
    assert (machine["host"], machine["slurm_job"]) == (platform.node(), "41_7")
    assert machine["cpu"].split(",")[0] in Path("/proc/cpuinfo").read_text()
    assert machine["blas"].startswith("openblas")
    assert len(facts["commit"]) == (40 if (ROOT / ".git").exists() else 0)

    recipe = yaml.safe_load((out / "environments" / f"{facts['environment']}.yml").read_text())
    *conda, pip = recipe["dependencies"]
    assert recipe["channels"] == ["conda-forge"]
    assert {pin.replace("=", "-") for pin in conda} == {
        p.stem for p in Path(sys.prefix).glob("conda-meta/*.json")
    }
    assert f"meent=={metadata.version('meent')}" in pip["pip"]
    assert not [path for path in out.glob("environments/*") if "/" in path.read_text()]


def test_a_resume_says_what_differs(write_job, out, capsys, monkeypatch):
    run(write_job(), out)
    run(write_job(), out, overrides={"seed": 1})
    assert "another environment" not in capsys.readouterr().err
    [path] = out.glob("environments/*.json")
    earlier = json.loads(path.read_bytes())
    now, earlier["conda"]["numpy"] = earlier["conda"]["numpy"], "1.0=old"
    path.with_name("0.json").write_text(json.dumps(earlier))
    monkeypatch.setattr(provenance, "_cpu", lambda: "an abacus")
    run(write_job(), out, overrides={"sweep.seed.count": 3})
    said = capsys.readouterr().err
    assert f"another environment: numpy was 1.0=old and is {now}\n" in said
    assert "and is an abacus" in said


def test_a_format_1_run_is_compared_by_its_versions(out, monkeypatch):
    store = Store(shutil.copytree(Path(__file__).with_name("format_1") / "store", out))
    runs = list(read_runs(store).values())
    monkeypatch.setattr(provenance, "versions", lambda: runs[0]["versions"] | {"cma": "9"})
    assert provenance.describe_differences(store, runs) == ["cma was 4.6.0 and is 9"]
