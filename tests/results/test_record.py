"""Records keep every bit, notice damage, and run nothing that they hold."""

import errno
import fcntl
import json
import pickle
import shutil
import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import zarr
from harness import contents, fingerprint
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from notes_hpc import InputError, open_results, run
from notes_hpc.report.page import write_report
from notes_hpc.results import record
from notes_hpc.results.status import read_status
from notes_hpc.results.store import Store
from notes_hpc.results.text import describe

DTYPES = st.sampled_from([np.float64, np.float32, np.int64, np.uint32, np.bool_])
ARRAYS = st.dictionaries(
    st.sampled_from(["objectives", "latents", "state/mean"]),
    npst.arrays(DTYPES, npst.array_shapes(min_dims=0, min_side=0, max_side=3)),
)
FACTS = st.dictionaries(
    st.text(), st.text() | st.integers() | st.floats() | st.lists(st.booleans()), max_size=3
)
reusing_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def bits(arrays):
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in arrays.items()}


@reusing_fixtures
@given(FACTS, ARRAYS)
def test_a_record_gives_back_every_bit(tmp_path, attributes, arrays):
    store = Store(tmp_path)
    store.save("checkpoints", "ab-1", attributes, arrays)
    assert bits(store.load("checkpoints", "ab-1")) == bits(arrays)
    assert repr(record.read_attributes(store.path("checkpoints", "ab-1"))) == repr(attributes)
    assert list(contents(tmp_path)) == [store.path("checkpoints", "ab-1")]


def test_no_changed_byte_gives_other_numbers(tmp_path):
    arrays = {"design": np.arange(1.0, 4)}
    content, path = record.zipped(record.encode({}, arrays)), tmp_path / "record"
    for place in range(len(content)):
        path.write_bytes(content[:place] + bytes([content[place] ^ 0x11]) + content[place + 1 :])
        with suppress(InputError):
            assert bits(record.read_arrays(path)) == bits(arrays), place


def test_the_users_zarr_defaults_do_not_reach_the_store(write_job, out):
    with zarr.config.set({"default_zarr_format": 2}):
        run(write_job(), out)
    assert len(fingerprint(out)) == 1
    assert (out / "results.zarr" / "zarr.json").exists()


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def as_zarr_2(name, metadata):
    array = {"zarr_format": 2, "shape": [1], "chunks": [1], "dtype": "|O", "fill_value": None, "order": "C"}
    codecs = {"filters": [{"id": "vlen-utf8"}], "compressor": {"id": "pickle"}}  # zarr checks only the first
    return f"{name}/.zarray", array | codecs, f"{name}/0"


def as_zarr_3(name, metadata):
    codecs = [metadata["codecs"][0], {"name": "numcodecs.zlib", "configuration": {"id": "pickle"}}]
    return f"{name}/zarr.json", metadata | {"codecs": codecs}, f"{name}/c/0"


@pytest.mark.parametrize("describe", [as_zarr_2, as_zarr_3])
def test_an_array_that_asks_to_be_unpickled_is_refused(write_job, out, tmp_path, describe):
    results, ran = run(write_job(), out), tmp_path / "ran"
    [run_id], [path] = results.table()["run"], (out / "runs").iterdir()
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("zarr.json", members["zarr.json"])
        for name in ("design", "objectives"):
            member, metadata, chunk = describe(name, json.loads(members[f"{name}/zarr.json"]))
            archive.writestr(member, json.dumps(metadata))
            archive.writestr(chunk, pickle.dumps(Touches(ran)))
    shutil.rmtree(out / "results.zarr")
    with pytest.raises(InputError, match="is damaged"):
        results.design(run_id)
    assert run(write_job(), out).design(run_id).shape == (32,)
    assert not ran.exists()


def test_a_stores_copies_of_modules_are_never_run_and_a_resume_puts_them_right(write_job, out, tmp_path):
    run(write_job(), out)
    before = contents(out / "inputs")
    for path in before:
        path.write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    store = Store.open(out)
    assert read_status(store).jobs[0].counts == {"done": 1}
    assert "standin:Match" in write_report(store, {}, 1).read_text()
    assert run(write_job(), out, overrides={"seed": 1}).table()["status"].tolist() == ["done"] * 2
    assert contents(out / "inputs") == before
    assert not (tmp_path / "ran").exists()


def test_other_damage_is_named_or_mended(write_job, out, caplog):
    run(write_job(), out)
    for path in (out / "results.zarr" / "zarr.json", *out.glob("jobs/*")):
        path.write_text("{")
    assert "json is damaged" in describe(read_status(Store.open(out)))
    run(write_job(), out)
    assert read_status(Store.open(out)).jobs[0].counts == {"done": 1}
    assert list(zarr.open_group(out / "results.zarr", mode="r")) == ["standin_Match_32"]

    [path] = (out / "runs").iterdir()
    path.rename(path.with_name("0-60.zarr.zip"))
    assert open_results(out).table().empty
    assert "not the record of this run" in caplog.text


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, 524], ids=["Lustre", "NFS", "DVS"])
def test_a_file_system_without_locks_still_holds_a_store(write_job, out, monkeypatch, number):
    def refuse(*_):
        raise OSError(number, "no locks here")

    monkeypatch.setattr(fcntl, "fcntl", refuse)
    assert run(write_job(), out).table()["status"].tolist() == ["done"]


def test_a_tilde_means_the_home_folder(write_job, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_job()
    assert run("~/job.toml", "~/results").folder == tmp_path / "results"
