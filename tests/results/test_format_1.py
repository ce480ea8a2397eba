"""A store and its model as format 1 wrote them. Every later version must open them: never write them anew."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from notes_hpc import open_results
from notes_hpc.decoders.deeponet import Decoder
from notes_hpc.problems.dataset import Samples
from notes_hpc.report.models import read_models
from notes_hpc.report.page import write_report
from notes_hpc.report.study import Study
from notes_hpc.results.gather import gather
from notes_hpc.results.status import read_status
from notes_hpc.results.store import Store
from notes_hpc.results.text import describe

FOLDER = Path(__file__).with_name("format_1")
EXPECTED = json.loads((FOLDER / "expected.json").read_bytes())


@pytest.fixture
def store(out):
    return Store.open(shutil.copytree(FOLDER / "store", out))


def test_its_table_designs_and_histories(store):
    results = open_results(store.root)
    table = results.table().set_index("run", drop=False)
    assert len(table) == len(EXPECTED["rows"])
    for row in EXPECTED["rows"]:
        assert table.loc[row["run"], list(row)].to_dict() == row
    for run_id, expected in EXPECTED["runs"].items():
        assert table.loc[run_id, "objective"] == expected["objective"]
        assert results.design(run_id).tolist() == expected["design"]
        history = results.history(run_id)
        for name, values in expected["history"].items():
            np.testing.assert_array_equal(history[name], values)


def test_its_status_and_checkpoint(store):
    status = describe(read_status(store))
    assert "gratings: 2 runs: 2 done" in status
    assert "structure: 1 runs: 1 done" in status
    assert "gratings: 2 runs: 0 done, 0 running, 1 stopped, 1 pending" in status
    [key] = store.keys("checkpoints")
    assert store.load("checkpoints", key)["latents"].shape == (8, 3)


def test_its_model_decodes_as_it_did(store):
    [path] = store.root.glob("models/*")
    decoder = Decoder.load(path)
    for cells, logits in EXPECTED["logits"].items():
        decoded = decoder.on_grid((int(cells),)).logits([EXPECTED["latent"]])[0]
        assert decoded == pytest.approx(logits, abs=1e-4)  # another type of CPU rounds differently

    [run_id] = (row["run"] for row in EXPECTED["rows"] if (row["method"], row["status"]) == ("notes", "done"))
    stored = store.load("runs", run_id)
    assert 0 < stored["design"].mean() < 1
    np.testing.assert_array_equal(decoder.on_grid((64,)).logits([stored["latent"]])[0] > 0, stored["design"])


def test_its_dataset_belongs_to_its_model(store):
    [model], faults = read_models(Study(store, {}))
    assert not faults
    assert model.upfront_seconds > 0
    [key] = store.keys("datasets")
    samples = Samples.from_arrays(store.load("datasets", key))
    assert samples.designs.shape == (len(model.decoder.record.latents), 64)
    np.testing.assert_array_equal(samples.objectives, model.decoder.record.objectives)


def test_it_can_be_reported_on_and_gathered(store):
    page = write_report(store, {}, 0).read_text()
    gather(store, lambda: None)
    gathered = xr.open_datatree(store.root / "results.zarr", engine="zarr")
    objectives = np.concatenate([group["objective"] for group in gathered.children.values()])
    assert sorted(objectives) == sorted(run["objective"] for run in EXPECTED["runs"].values())
    assert all(run_id in page for run_id in EXPECTED["runs"])
