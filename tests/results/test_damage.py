"""Lost and damaged files are named and replaced, and never read as other numbers."""

import shutil

import numpy as np
import pytest
import xarray as xr
from harness import STAND_IN, cli, fingerprint

from notes_hpc import InputError, open_results, run
from notes_hpc.results import record
from notes_hpc.results.store import Store

THREE_SEEDS = STAND_IN + "[sweep]\nseed = [0, 1, 2]"


def gathered(out):
    return xr.open_zarr(out / "results.zarr", group="standin_Match_32").load()


def test_a_truncated_run_is_named_and_the_rest_are_shown(write_job, out):
    job = write_job(THREE_SEEDS)
    run(job, out)
    path = min(out.glob("runs/*"))
    path.write_bytes(path.read_bytes()[:900])
    table, status = cli("table", out), cli("status", out).stdout
    assert table.stdout.count("done") == 2
    assert f"{path} is damaged" in table.stderr
    assert "2 done, 0 running, 0 stopped, 1 pending" in status
    assert f"{path} is damaged" in status
    assert "(1 new, 2 reused)" in cli("run", job, "--out", out, "--dry-run").stdout


def flip_a_bit_of_the_latents(content):
    place = content.index(b"latents/c/0/0") + 100
    return content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]


@pytest.mark.parametrize(
    "damage", [lambda content: b"", lambda content: content[:-9], flip_a_bit_of_the_latents]
)
def test_a_damaged_run_is_computed_again_and_its_file_is_kept(write_job, out, damage):
    job = write_job(THREE_SEEDS)
    expected = fingerprint(run(job, out).folder)
    path = min(out.glob("runs/*"))
    path.write_bytes(damaged := damage(path.read_bytes()))
    assert fingerprint(run(job, out).folder) == expected
    assert [kept.read_bytes() for kept in out.glob("damaged/*")] == [damaged]


def test_damaged_checkpoints_failures_and_shorter_runs_do_not_fail_a_run(write_job, out, undisturbed):
    job = write_job(THREE_SEEDS)
    expected, store = undisturbed(job), Store(out)
    run(job, out, overrides={"search.solves": 16})
    first, second, third = expected
    for path in (store.path("checkpoints", first), store.path("failures", second)):
        store.write(path, b"PK")
    store.path("runs", third.replace("-60", "-16")).write_bytes(b"")
    results = run(job, out)
    assert {key: results.design(key).tobytes() for key in expected} == {
        key: one[1] for key, one in expected.items()
    }
    assert gathered(out).sizes["run"] == 5


@pytest.mark.parametrize("harm", [lambda path: path.unlink(), lambda path: path.write_text("")])
def test_a_store_that_lost_its_marker_is_read_and_repaired(write_job, out, harm):
    expected = fingerprint(run(write_job(), out).folder)
    marker = (out / "notes-hpc-store.json").read_bytes()
    harm(out / "notes-hpc-store.json")
    shutil.rmtree(out / "scratch")
    assert fingerprint(out) == expected
    run(write_job(), out)
    assert (out / "notes-hpc-store.json").read_bytes() == marker


def test_another_programs_runs_and_jobs_are_no_store(write_job, out):
    for name in ("runs/1.zarr.zip", "jobs/cafe.json"):
        (out / name).parent.mkdir(parents=True)
        (out / name).touch()
    for attempt in (lambda: run(write_job(), out), lambda: open_results(out)):
        with pytest.raises(InputError, match="not a notes-hpc store"):
            attempt()


def test_a_lost_chunk_is_never_a_number_and_the_next_run_restores_it(write_job, out):
    job = write_job(THREE_SEEDS)
    run(job, out)
    whole = gathered(out)
    for chunks in out.glob("results.zarr/*/*/c"):
        shutil.rmtree(chunks)
    for name, array in gathered(out).variables.items():
        assert (np.isnan(array.values) if array.dtype.kind == "f" else array.values == "").all(), name
    run(job, out)
    xr.testing.assert_identical(gathered(out), whole)
    stamp = (out / "results.zarr" / "zarr.json").stat().st_mtime_ns
    run(job, out)
    assert (out / "results.zarr" / "zarr.json").stat().st_mtime_ns == stamp


def test_a_recomputed_run_is_gathered_again(write_job, out):
    [run_id] = run(write_job(), out).table()["run"]
    store = Store(out)
    attributes, arrays = record.read_attributes(store.locate(run_id)), store.load("runs", run_id)
    attributes["row"]["objective"] = 7.0
    store.remove("runs", run_id)
    store.save("runs", run_id, attributes, arrays | {"design": np.full(32, 0.25)})
    run(write_job(), out)
    assert gathered(out)["objective"].values.tolist() == [7.0]
    assert (gathered(out)["design"] == 0.25).all()
