import re
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
from harness import ROOT, cli, read_only
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from notes_hpc import InputError, MBBBeam, Metagrating, run
from notes_hpc.decoders.deeponet import Decoder
from notes_hpc.problems import kinds
from notes_hpc.report import charts, convergence, page, payback, tables, training_best
from notes_hpc.report.models import read_models
from notes_hpc.report.naming import Naming, distinguishing_keys, readable
from notes_hpc.report.study import Condition, Study
from notes_hpc.report.traces import Trace
from notes_hpc.results import record, timings
from notes_hpc.results.store import Store
from notes_hpc.results.text import seconds_text
from notes_hpc.user_code.loading import importer

OWN_DECODER = """
[problem]
kind = "metagrating"
wavelength_nm = 950
angle_deg = 55
material = "silicon-lossless"
orders = 5
[dataset]
batches = 3
conditions_per_batch = 2
random_starts = 1
search_orders = 4
orders = 5
[training]
latent_size = 4
steps = 20
[search]
method = "notes"
population = 8
[sweep]
seed = [0, 1, 2]
"search.solves" = [16, 24]
"""
PROBLEM = Metagrating(wavelength_nm=950, angle_deg=55, material="silicon-lossless", orders=5)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    job = tmp_path_factory.mktemp("trained") / "job.toml"
    job.write_text(OWN_DECODER)
    return run(job, job.parent / "out", executor="serial")


@pytest.fixture
def store(trained, out):
    return Store.open(shutil.copytree(trained.folder, out))


def rescored(store, seconds):
    return list(
        training_best.score_training_sets(
            store.root / "rescored", read_models(Study(store, {}))[0], seconds
        ).values()
    )


def test_the_page_stands_alone_and_its_statistics_are_right(store, trained):
    (store.root / "report" / "figures").mkdir(parents=True)
    (store.root / "report" / "figures" / "stale.png").touch()
    html = page.write_report(store, {}, 60).read_text()
    assert all(link.startswith(("#", "data:")) for link in re.findall(r'(?:href|src)="([^"]*)', html))
    figures = {path.name: path.read_bytes()[:4] for path in (store.root / "report" / "figures").iterdir()}
    for name in ("gallery", "convergence-solves", "convergence-seconds", "histograms", "features-1"):
        assert (figures[f"{name}.png"], figures[f"{name}.pdf"]) == (b"\x89PNG", b"%PDF")
    assert {"decoder-1.png", "reconstructions-1.png", "utilisation.png"} <= figures.keys()
    assert "stale.png" not in figures
    assert html.count("<svg") == len(figures) // 2
    assert "true designs" in html

    summary = pd.read_csv(store.root / "report" / "summary.csv")
    assert summary["method"].tolist() == ["notes, solves=16", "notes, solves=24"]
    for row, (_, runs) in zip(summary.itertuples(), trained.table().groupby("search.solves"), strict=True):
        values = runs["objective"]
        interval = stats.ttest_1samp(values, 0).confidence_interval()
        assert (row.runs, row.best, row.mean, row.std, row.ci95_low, row.ci95_high) == pytest.approx(
            (3, values.max(), values.mean(), values.std(), *interval)
        )
        assert row.data_seconds > 0
        assert row.training_seconds > 0


def test_the_true_training_designs_are_rescored_once(store, monkeypatch):
    assert rescored(store, 0)[0].scored == 0
    [dataset] = store.root.glob("datasets/*.zip")
    efficiencies = PROBLEM.evaluate(record.read_arrays(dataset)["designs"])
    started = rescored(store, 0)[0]
    started.advance(2)
    started.save()
    one, other = rescored(store, 60)
    assert one is other
    assert (one.true_designs, one.scored, one.best) == (True, len(efficiencies), efficiencies.max())
    monkeypatch.setattr(Metagrating, "evaluate", None)
    assert rescored(store, 60)[0].best == one.best


def test_the_nearest_designs_come_first_where_some_lack_a_condition(store):
    one = rescored(store, 0)[0]
    conditions = one._model.decoder.record.conditions
    conditions.clear()
    conditions["wavelength_nm"] = PROBLEM.wavelength_nm + np.arange(one.total, 0, -1.0)
    conditions["angle_deg"] = np.where(np.arange(one.total) % 2, PROBLEM.angle_deg, np.nan)
    assert one._order.tolist() == list(reversed(range(one.total)))


def test_a_training_design_is_held_to_the_conditions_grid_and_volume():
    beam = MBBBeam(width=24, height=8, volume=0.3)
    solid_left = np.tile(np.repeat(np.float32([1, 0]), 6), (1, 4, 1))
    fractions = beam.fractions(training_best.as_logits(solid_left, beam.shape)[0])
    assert fractions.mean() == pytest.approx(0.3)
    assert fractions[:, 13:].max() < 1e-6


def test_without_the_dataset_the_decoders_drawings_stand_in(store):
    rescored(store, 60)
    shutil.rmtree(store.root / "datasets")
    decoder = Decoder.load(next(store.root.glob("models/*")))
    drawings = PROBLEM.project(decoder.on_grid(PROBLEM.shape).logits(decoder.record.latents))
    one = rescored(store, 60)[0]
    assert (one.true_designs, one.best) == (False, PROBLEM.evaluate(drawings).max())
    assert read_models(Study(store, {}))[0][0].upfront_seconds is None


def test_a_driver_leaves_one_record_of_its_workers(store):
    [usage] = timings.read_usage(store)
    assert (usage.job, usage.executor, usage.workers) == ("job", "serial", 1)
    assert 0 < usage.busy_fraction <= 1


def test_a_shipped_decoder_has_costs_and_pays_back(real_job, real_store, out):
    shutil.copytree(real_store, out)
    run(real_job, out, executor="serial", overrides={"search.method": "topopt", "search.solves": 6})
    study = Study(Store.open(out), {})
    models = read_models(study)[0]
    assert {model.name for model in models} == {"shipped:metagrating", "shipped:mbb"}
    assert all(model.upfront_seconds for model in models), "decoders/shipped/costs.toml lacks a digest"
    rows = tables.decoder_rows(study, models, {})
    assert {group.method for group in rows} == {"notes", "notes-plus"}
    assert all(row["payback_runs"] > 0 for row in rows.values())


def test_labels_name_only_what_an_ablation_changes():
    usual = {"search.sigma0": 1, "dataset.recipe": "paper", "training.seed": 0, "training.steps": 9}
    changes = [
        {},
        {"training.seed": 1},
        {"dataset.recipe": "random", "dataset.fill": 0.5},
        {"search.sigma0": 3},
    ]
    settings = [*(usual | change for change in changes), {"search.sigma0": 1, "decoder.model": "mine"}]
    naming = Naming(settings)
    labels = ["", "training.seed=1", "dataset.recipe=random", "sigma0=3", "decoder.model=mine"]
    assert [naming.label(one) for one in settings] == labels
    assert naming.describe_usual().startswith(
        "sigma0=1, dataset.recipe=paper, training.seed=0, training.steps=9"
    )


def test_nested_settings_are_labelled_by_their_parts_or_by_number():
    many = list(range(20))
    settings = [{"loads": [{"at": 1, "force": force}], "steps": many[force:]} for force in (1, 2)]
    shown, lines = readable(settings)
    assert list(map(Naming(shown).label, shown)) == ["loads.0.force=1, steps=#1", "loads.0.force=2, steps=#2"]
    assert lines == [f"steps #1 = {many[1:]}", f"steps #2 = {many[2:]}"]


@given(st.lists(st.dictionaries(st.sampled_from(["a", "b", "c", "d", "a_resolved"]), st.integers(0, 2))))
def test_different_settings_never_share_a_label(settings):
    distinct = list({frozenset(one.items()): one for one in settings}.values())
    assert len(set(map(Naming(distinct).label, distinct))) == len(distinct)


def test_a_worst_case_is_shown_beside_the_nominal_one(store):
    study = Study(store, {})
    for one in study.runs:
        del one["row"]["objective_converged"]
        one["row"] |= dict.fromkeys(["efficiency_100_orders", "efficiency_meent"], one["row"]["objective"])
    assert tables.other_measures(study.groups) == []
    for one in study.runs:
        one["row"] |= {
            "efficiency_nominal": one["row"]["objective"],
            "efficiency_worst": one["row"]["seed"] / 10,
        }
    assert {"efficiency_nominal", "efficiency_worst"} < set(tables.other_measures(study.groups))
    row = tables.statistics(study.groups[0])
    assert (row["median_efficiency_worst"], row["best_run_efficiency_worst"]) == (0.1, row["best_seed"] / 10)
    assert [one.name for one in charts.measures(study)] == ["measures-1"]


def test_only_selects_runs(store):
    assert [len(group.runs) for group in Study(store, {"search.solves": 24}).groups] == [3]
    with pytest.raises(InputError, match=r"did you mean 'search\.solves'"):
        Study(store, {"search.solve": 24})
    with pytest.raises(InputError, match="leaves no run"):
        Study(store, {"search.solves": 25})


def test_a_users_code_is_not_run_and_its_labels_stay_text(write_job, out, tmp_path, monkeypatch):
    label = "<script>$x_$"
    points = [{"trigger": label}, {"level": 0.5}, {"fault": "raise", "trigger": str(tmp_path)}]
    run(write_job(), out, executor="serial", overrides={"sweep.problem": points})
    monkeypatch.setattr(importer, "install", None)
    monkeypatch.delitem(sys.modules, "standin", raising=False)
    html = page.write_report(Store.open(out), {}, 60).read_text()
    assert "standin" not in sys.modules
    assert label not in html
    assert re.search(r"<text[^>]*>[^<]*&lt;script&gt;\$x_\$", html)
    assert "a slip" in html
    assert "Traceback" in html
    assert not (out / "rescored").exists()


def test_stored_petsc_options_are_never_applied():
    settings = {"kind": "mbb", "width": 6, "height": 2, "volume": 0.5, "petsc_options": "-ksp_type python"}
    labels = {f"problem.{key}": value for key, value in settings.items()}
    revision = kinds.built_in("mbb").revision
    assert Condition(labels | {"problem.revision": revision}, -1).problem.petsc_options == ""
    assert Condition(labels | {"problem.revision": revision + 1}, -1).problem is None


def test_an_unfinished_job_is_said_to_be(store):
    shutil.rmtree(store.root / "runs")
    shutil.rmtree(store.root / "usage")
    html = page.write_report(store, {}, 0).read_text()
    assert "0 of 6 runs done" in html
    assert "No run has finished yet" in html


def test_the_command_reports_on_an_empty_store(out):
    Store.inspect(out).create()
    assert cli("report", out).stdout.strip() == str(out / "report" / "index.html")


def traces(*runs):
    """Each run maps a cost, in solves and CPU seconds alike, to its best objective. Wall time is longer."""
    costs = [np.array([*run], float) for run in runs]
    return [Trace(one, 7 * one, one, np.array([*run.values()])) for one, run in zip(costs, runs, strict=True)]


def test_payback_compares_the_time_to_a_target_that_both_reach():
    notes = traces({1: 260, 2: 249, 90: 240}, {3: 250, 90: 245}, {90: 255})
    topopt = traces({2: 300, 6: 250, 50: 250}, {4: 248, 50: 248}, {50: 270})
    won, lost = (
        payback.times_to_target(notes, topopt, "topopt", -1),
        payback.times_to_target(topopt, notes, "notes", -1),
    )
    assert won == ("topopt", 250, 3, 6)
    assert (won.payback_runs(100), lost.payback_runs(100), lost.payback_runs(None)) == (34, np.inf, np.inf)
    assert np.isnan(won.payback_runs(None))
    wall_only = [one._replace(cpu_seconds=np.nan * one.seconds) for one in topopt]
    assert np.isnan(payback.times_to_target(notes, wall_only, "topopt", -1).payback_runs(100))


def test_a_run_ranks_last_until_it_has_a_value():
    costs, (_, median, _) = convergence.quartiles(traces({1: 9, 4: 2}, {2: 7, 3: 5}, {8: 1}), "solves", -1)
    assert np.isnan(median[costs < 1.99]).all()
    assert (median[costs > 2][0], median[costs > 4][0], median[-1]) == (9, 5, 2)


def test_failed_solves_are_shown_and_waiting_is_not_cpu_time(write_job, out):
    overrides = {"problem.nan_above": 0.45, "problem.sleep_seconds": 0.01, "search.method": "cma-pixels"}
    [row] = run(write_job(), out, executor="serial", overrides=overrides).table().itertuples()
    html = page.write_report(Store.open(out), {}, 0).read_text()
    assert f"{row.failed_solves} of 60 solves failed" in html
    assert f"{row.failed_solves / 60:.0%} of the solves failed for standin:Match" in html
    assert f"<b>{seconds_text(row.cpu_seconds)}</b>of CPU time" in html
    assert f"<b>{seconds_text(row.seconds)}</b>of wall time" in html
    assert row.cpu_seconds < row.seconds - 0.5


def test_runs_with_only_wall_time_get_no_cpu_figure(out):
    html = page.write_report(Store.open(ROOT / "tests/results/format_1/store"), {}, 0, out).read_text()
    assert "of CPU time in runs" not in html
    assert "against wall seconds" in html
    assert pd.read_csv(out / "summary.csv")["median_cpu_seconds"].isna().all()


def test_versions_of_a_users_code_are_always_told_apart():
    sweeps = [{"problem.x": x, "problem.source_digest": code} for x, code in enumerate("aab")]
    assert distinguishing_keys(sweeps) == ["problem.x", "problem.source_digest"]


def test_a_read_only_store_is_reported_on_in_the_working_folder(store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "out-report" / "index.html"
    assert cli("report", store.root, launcher=read_only(store.root)).stdout.strip() == str(path)
    assert "true designs" in path.read_text()
    assert len(list(path.parent.glob("rescored/*.json"))) == 1


def test_a_report_takes_no_folder_that_holds_other_files(out, tmp_path):
    Store.inspect(out).create()
    for _ in range(2):
        assert page.write_report(Store.open(out), {}, 0, tmp_path / "mine") == tmp_path / "mine/index.html"
    with pytest.raises(InputError, match="holds other files"):
        page.write_report(Store.open(out), {}, 0, tmp_path)


def test_a_damaged_run_is_named_on_the_page(write_job, out):
    run(write_job(), out, executor="serial", overrides={"sweep.seed": [0, 1], "search.method": "cma-pixels"})
    damaged = next(out.glob("runs/*"))
    damaged.write_bytes(damaged.read_bytes()[:100])
    html = page.write_report(Store.open(out), {}, 0).read_text()
    assert f"{damaged.name} is damaged" in html
    assert "<b>1</b>finished" in html
