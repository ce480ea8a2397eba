"""A store with a bundle, as format 2 wrote it. Every later version must open it: never write it anew."""

import json
from pathlib import Path

import xarray as xr

from notes_hpc import open_results
from notes_hpc.results.merge import merge
from notes_hpc.results.status import read_status
from notes_hpc.results.store import Store

STORE = Path(__file__).with_name("format_2") / "store"
EXPECTED = json.loads(STORE.with_name("expected.json").read_bytes())


def test_its_table_designs_histories_and_status():
    results = open_results(STORE)
    table = results.table().set_index("run")
    assert set(table.index) == EXPECTED.keys()
    for run_id, expected in EXPECTED.items():
        assert table.loc[run_id, list(expected["row"])].to_dict() == expected["row"]
        assert results.design(run_id).tolist() == expected["design"]
        assert results.history(run_id)["objectives"].tolist() == expected["objectives"]
        assert results.provenance(run_id)["machines"][0]["host"] == "node1"
    assert sorted(job.counts["done"] for job in read_status(Store.open(STORE)).jobs) == [1, 4]


def test_it_can_be_merged_and_gathered(out):
    merge([STORE], out)
    gathered = xr.open_zarr(out / "results.zarr", group="mbb_4x8")
    for run_id, expected in EXPECTED.items():
        assert gathered["design"].sel(run=run_id).values.tolist() == expected["design"]
