"""Bundles keep every bit, notice damage, are plain zarr, and are written in time."""

import json
import resource
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr
from harness import NOTES_HPC, STAND_IN, cli, fingerprint, finish, lines_of, mpiexec, start, wait_until
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from notes_hpc import InputError, open_results, run
from notes_hpc.results import record
from notes_hpc.results.bundles import Bundle
from notes_hpc.results.reader import read_runs
from notes_hpc.results.store import Store

SHORT = STAND_IN.replace("solves = 60", "solves = 8")
MANY = SHORT + "[sweep]\nseed = { count = 70 }\n"

# Few names and values that compare equal, since a bundle stores what differs from one run to the next.
VALUES = st.sampled_from([0, 0.0, -0.0, False, 1, True, None, float("nan"), "é", [1], [1.0], {"a": 1}, {}])
TABLES = st.dictionaries(st.sampled_from("ab"), VALUES)
ARRAYS = st.dictionaries(
    st.sampled_from(["design", "latents"]),
    npst.arrays(
        st.sampled_from([np.float64, np.uint32, np.bool_]), npst.array_shapes(min_side=0, max_side=3)
    ),
)
RUNS = st.lists(st.tuples(TABLES, TABLES, VALUES, st.sampled_from("xy"), ARRAYS), min_size=2, max_size=5)


def bits(arrays):
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in arrays.items()}


def write_bundle(folder, runs):
    bundle, written = Bundle(), {}
    for number, (row, table, other, case, arrays) in enumerate(runs):
        run_id = f"{number:x}-8"
        attributes = {
            "row": row | {"run": run_id, "status": "done"},
            "settings": table,
            "case": case,
            "other": other,
        }
        bundle.add(run_id, record.encode(attributes, arrays))
        written[run_id] = repr(attributes), repr(attributes), bits(arrays)
    Store(folder).save_bundle(bundle)
    return written


def read_back(folder):
    store = Store(folder)
    return {
        key: (repr(listed), repr(record.read_attributes(store.locate(key))), bits(store.load("runs", key)))
        for key, listed in read_runs(store, on_damage=lambda error: None).items()
    }


@settings(max_examples=40)
@given(RUNS)
def test_a_bundle_gives_back_every_bit_to_us_and_to_zarr(runs):
    with tempfile.TemporaryDirectory() as name:
        written = write_bundle(Path(name), runs)
        assert read_back(Path(name)) == written
        with zarr.storage.ZipStore(next(Path(name).glob("bundles/*"))) as store:
            for run_id, group in zarr.open_group(store, mode="r").groups():
                assert bits({key: array[...] for key, array in group.arrays()}) == written.pop(run_id)[2]
        assert not written


def test_no_cut_or_changed_byte_gives_other_numbers(tmp_path):
    written = write_bundle(tmp_path, [({"a": n}, {}, 0, "x", {"design": np.arange(n, 4.0)}) for n in (1, 2)])
    [path] = tmp_path.glob("bundles/*")
    content = path.read_bytes()
    for place in range(0, len(content), 3):
        path.write_bytes(content[:place])
        assert read_back(tmp_path) == {}
        path.write_bytes(content[:place] + bytes([content[place] ^ 0x11]) + content[place + 1 :])
        with suppress(InputError):
            assert read_back(tmp_path) in (written, {}), place


def test_a_large_sweep_takes_few_files_and_grows_and_mends_like_any_other(write_job, out, tmp_path):
    job = write_job(MANY)
    run(job, out, overrides={"sweep.seed.count": 3})
    assert json.loads((out / "notes-hpc-store.json").read_bytes()) == {"format": 1}
    results = run(job, out, executor="serial")
    [bundle] = out.glob("bundles/*")
    assert len(list(out.glob("runs/*"))) == 3
    assert json.loads((out / "notes-hpc-store.json").read_bytes()) == {"format": 2}
    expected = fingerprint(out)
    assert expected == fingerprint(
        run(job, tmp_path / "apart", overrides={"runtime.checkpoint_seconds": 0}).folder
    )
    assert xr.open_zarr(out / "results.zarr", group="standin_Match_32").sizes["run"] == 70

    run_id = results.table()["run"].iloc[-1]
    with zarr.storage.ZipStore(bundle) as store:
        one = xr.open_zarr(store, group=run_id, consolidated=False)
        np.testing.assert_array_equal(one["design"], results.design(run_id))

    longer = run(job, out, overrides={"seed": 69, "search.solves": 16}).history(run_id.replace("-8", "-16"))
    assert longer["seconds"][:8].tolist() == results.history(run_id)["seconds"].tolist()

    bundle.write_bytes(bundle.read_bytes()[:-1000])
    assert len(results.table()) == 4
    run(job, out)
    assert {key: one[1:] for key, one in fingerprint(out).items() if key in expected} == {
        key: one[1:] for key, one in expected.items()
    }


def test_finished_runs_are_written_while_the_next_solve_goes_on(write_job, out):
    points = "{ sleep_seconds = 0, forecast_seconds = 1e3 }, { sleep_seconds = 600, forecast_seconds = 1e-9 }"
    job = write_job(
        f"{SHORT}[runtime]\ncheckpoint_seconds = 2\n[sweep]\nseed = {{ count = 40 }}\nproblem = [{points}]"
    )
    driver = start("run", job, "--out", out, "--executor", "serial")
    try:
        wait_until(lambda: len(Store(out).keys("runs")) == 40)
        assert "40 done, 1 running" in cli("status", out).stdout
    finally:
        driver.kill()
        finish(driver, status=None)
    assert list(out.glob("bundles/*"))


def test_two_drivers_solve_each_run_once(write_job, out, undisturbed, tmp_path):
    log = tmp_path / "solves.log"
    job = write_job(f"{MANY}problem = [{{ log = '{log}', sleep_seconds = 0.005 }}]")
    expected = undisturbed(job)
    log.unlink()
    drivers = [
        start("run", job, "--out", out, "--executor", "serial"),
        start("run", job, "--out", out, "--grain", "run", launcher=mpiexec(2)),
    ]
    for driver in drivers:
        finish(driver)
    assert fingerprint(out) == expected
    assert len(lines_of(log)) == 70 * 8


def test_a_stop_writes_the_runs_that_were_waiting(write_job, out, tmp_path):
    log = tmp_path / "solves.log"
    job = write_job(f"{MANY}problem = [{{ log = '{log}', sleep_seconds = 0.02 }}]")
    driver = start("run", job, "--out", out, "--executor", "serial")
    wait_until(lambda: len(lines_of(log)) > 3 * 8)
    driver.terminate()
    finish(driver, status=75)
    assert open_results(out).table()["solves"].sum() == len(lines_of(log))


@pytest.mark.parametrize("checkpoint_seconds", [60, 0.5])
def test_a_full_disk_leaves_no_part_of_a_bundle(write_job, out, undisturbed, checkpoint_seconds):
    job = write_job(f"{MANY}[runtime]\ncheckpoint_seconds = {checkpoint_seconds}")

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (16_000, 16_000))

    command = [*NOTES_HPC, "run", job, "--out", out, "--executor", "serial"]
    result = subprocess.run(command, preexec_fn=limit_file_size, capture_output=True, text=True, check=False)
    assert result.stderr.splitlines()[-1].startswith(f"error: cannot write to {out}")
    assert "Traceback" not in result.stderr
    assert not [*out.glob("bundles/*"), *out.glob("scratch/*")]
    assert fingerprint(run(job, out).folder) == undisturbed(job)
