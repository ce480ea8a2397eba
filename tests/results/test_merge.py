"""Merging stores."""

import shutil
from pathlib import Path

import pytest
import xarray as xr
from harness import STAND_IN, cli, contents, fingerprint

from notes_hpc import InputError, open_results, run
from notes_hpc.results import record
from notes_hpc.results.merge import merge
from notes_hpc.results.store import Store

FORMAT_1 = Path(__file__).with_name("format_1") / "store"


def test_overlapping_stores_merge_into_what_one_machine_would_have_made(
    write_job, out, tmp_path, undisturbed
):
    job = write_job(STAND_IN.replace("solves = 60", "solves = 8") + "[sweep]\nseed = { count = 72 }")
    parts = [
        run(job, tmp_path / name, overrides={"sweep.seed": list(seeds)}).folder
        for name, seeds in (("bundled", range(66)), ("apart", range(64, 72)))
    ]
    before = [contents(part) for part in parts]
    assert "added 72 finished runs" in cli("merge", *parts, "--out", out).stdout
    assert fingerprint(out) == undisturbed(job)
    assert xr.open_zarr(out / "results.zarr", group="standin_Match_32").sizes["run"] == 72
    assert len(list(out.glob("environments/*.json"))) == len(list(out.glob("bundles/*"))) == 1
    assert merge([*parts, out], out) == (0, 72)
    assert [contents(part) for part in parts] == before


def test_checkpoints_datasets_models_and_rounds_come_along(out, tmp_path):
    source = shutil.copytree(FORMAT_1, tmp_path / "source")
    shutil.copytree(FORMAT_1, source / "rounds")
    merge([source, FORMAT_1], out)
    assert open_results(out).table().equals(open_results(FORMAT_1).table())
    assert {path.relative_to(source) for path in contents(source)} <= {
        path.relative_to(out) for path in contents(out)
    }


def test_conflicts_are_refused_by_name_before_anything_is_written(out, tmp_path):
    other = Store(shutil.copytree(FORMAT_1, tmp_path / "other"))
    run_id, [model] = min(other.keys("runs")), other.root.glob("models/*")
    attributes, arrays = record.read_attributes(other.locate(run_id)), other.load("runs", run_id)
    other.remove("runs", run_id)
    other.save("runs", run_id, attributes, arrays | {"design": 1 - arrays["design"]})
    model.write_bytes(model.read_bytes()[:-1] + b"x")
    error = cli("merge", FORMAT_1, other.root, "--out", out, status=2).stderr
    assert f"run {run_id} differs in its design" in error
    assert str(model) in error
    assert not out.exists()


def test_a_damaged_source_is_refused(out, tmp_path):
    source = shutil.copytree(FORMAT_1, tmp_path / "source")
    (path := min(source.glob("runs/*"))).write_bytes(b"")
    with pytest.raises(InputError, match=f"{path.name} is damaged"):
        merge([source], out)
    assert not out.exists()
