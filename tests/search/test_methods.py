import subprocess
import sys
import zlib
from contextlib import suppress
from functools import partial
from itertools import starmap

import numpy as np
import pytest
from harness import ROOT, STAND_IN, fingerprint

from notes_hpc import ElasticStructure, InputError, MBBBeam, Metagrating, Metasurface, run
from notes_hpc.decoders.deeponet import Decoder
from notes_hpc.errors import Interrupted
from notes_hpc.job.file import load_job
from notes_hpc.job.plan import plan_runs
from notes_hpc.runtime.one_run import RunAttempt
from notes_hpc.search import descent
from notes_hpc.search.evaluator import Evaluator, Query
from notes_hpc.search.methods import METHODS, SearchSettings
from notes_hpc.search.scorer import LocalScorer

DECODER = Decoder.load(ROOT / "notes_hpc/decoders/shipped/metagrating.safetensors")
BEAM_DECODER = Decoder.load(ROOT / "notes_hpc/decoders/shipped/mbb.safetensors")
DECODERS = {
    "metagrating": DECODER,
    "mbb": BEAM_DECODER,
    "metasurface": Decoder.load(ROOT / "notes_hpc/decoders/shipped/metasurface.safetensors"),
}
GRATING = {"wavelength_nm": 950, "angle_deg": 55, "material": 3.6, "orders": 8, "cells": 128}
GRATING_TABLE = '[problem]\nkind = "metagrating"\n' + "".join(f"{k} = {v}\n" for k, v in GRATING.items())
BEAM = {"width": 24, "height": 8, "volume": 0.5}
BEAM_TABLE = '[problem]\nkind = "mbb"\n' + "".join(f"{k} = {v}\n" for k, v in BEAM.items())

ON_GRATINGS = [{"method": name} for name in METHODS] + [
    {"method": "topopt", "variant": variant} for variant in ("adjoint", "lbfgs")
]
ON_GRATINGS += [{"method": "notes-plus", "gradients": "false"}]
ON_BEAMS = [
    {"method": "cma-pixels"},
    {"method": "notes-plus"},
    {"method": "notes-plus", "gradients": "false"},
] + [
    {"method": "topopt", "variant": variant, "start": start}
    for variant in ("optimality", "lbfgs")
    for start in ("uniform", "random")
]
CASES = [(Metagrating(**GRATING), one) for one in ON_GRATINGS] + [(MBBBeam(**BEAM), one) for one in ON_BEAMS]


class OwnBeam(MBBBeam):
    """A user's problem with gradients: it has no decoder and no optimiser of its own."""

    shipped_decoder = None

    def refiner(self):
        return None

    def optimisers(self):
        return {}


def bracket(force=1.0, **changes):
    return ElasticStructure(
        **{"width": 36, "height": 18, "volume": 0.3} | changes,
        size=[2, 1],
        supports=[{"x": 0}],
        load_cases=[{"loads": [{"x": 2, "y": 0.3, "force": [0, -force]}]}],
        regions=[{"fill": "void", "x": [1.2, 2], "y": [0.7, 1]}, {"fill": "solid", "x": [0, 0.1]}],
    )


ALL_CASES = [*CASES, (bracket(), {}), (OwnBeam(**BEAM), {})]
every_case = pytest.mark.parametrize(
    ("problem", "table"), ALL_CASES, ids=[f"{type(p).__name__}-{'-'.join(t.values())}" for p, t in ALL_CASES]
)


def search(problem, table, solves, seed=0, history=None, calls=None, failing_share=0, unit=1):
    """The evaluator after a search, or after `calls` batches, and the solves that it really made."""
    settings = SearchSettings(solves=solves, **table).suited_to(problem)
    method, made = METHODS[settings.method], []
    decoder = DECODERS[problem.shipped_decoder or "mbb"] if method.uses_decoder else None
    if not problem.shipped_decoder and settings.can_do_without_decoder(problem):
        decoder = None
    scorer = LocalScorer(problem, decoder and decoder.on_grid(problem.shape))

    def score(vectors, query):
        if len(made) == calls:
            raise Interrupted
        made.append(len(vectors) * (1 + query.gradient) * problem.corners)
        scores = scorer.score(vectors, query)
        scores.objectives[[zlib.crc32(one.tobytes()) < failing_share * 2**32 for one in vectors]] = np.nan
        gradients = tuple(unit * gradient for gradient in scores.gradients)
        return scores._replace(objectives=unit * scores.objectives, gradients=gradients)

    evaluator = Evaluator(
        score,
        latent_size=decoder.latent_size if decoder else 0,
        decoder=decoder,
        budget=solves,
        maximise=problem.maximise,
        relaxed_gradients=problem.thresholds,
        corners=problem.corners,
        history=history,
    )
    with suppress(Interrupted):
        method.search(evaluator, problem, settings, np.random.default_rng(seed))
    return evaluator, sum(made)


def bits(evaluator):
    best = evaluator.best()
    history = {name: rows.tobytes() for name, rows in evaluator.history().items() if "seconds" not in name}
    return history, best.vector.tobytes(), best.objective, best.space


def test_notes_beats_cma_on_the_pixels_at_an_equal_budget():
    grating = Metagrating(**GRATING | {"cells": 256, "orders": 12})
    notes, pixels = (
        [search(grating, {"method": method}, 600, seed)[0].best().objective for seed in range(4)]
        for method in ("notes", "cma-pixels")
    )
    assert np.median(notes) > max(pixels)
    assert np.mean(notes) > np.mean(pixels) + 0.1


@every_case
def test_it_resumes_to_the_same_bits_and_solves_nothing_twice(problem, table, monkeypatch):
    monkeypatch.setattr(descent, "_KEPT_GRADIENT_BYTES", 0)  # so that L-BFGS needs several legs
    whole, solves = search(problem, table, 301)
    history, total = None, 0
    while total < solves:
        part, made = search(problem, table, 301, history=history, calls=7)
        history, total = part.checkpoint(), total + made
        assert made
    assert total == solves == whole.solves <= 301
    assert bits(part) == bits(whole)


@every_case
def test_the_objectives_unit_does_not_change_a_search(problem, table):
    """Powers of two near 1e-12 and 1e12 round almost nothing, so histories compare solve by solve."""
    # Which solves fail follows from a vector's bits, which the logarithm in optimality criteria does change.
    attempt = partial(search, problem, table, 100, failing_share=0.03 if problem.maximise else 0)
    usual = attempt()[0].history()["objectives"]
    for unit in (2.0**-40, 2.0**40):
        np.testing.assert_allclose(attempt(unit=unit)[0].history()["objectives"] / unit, usual, rtol=1e-6)


@pytest.mark.parametrize("solver", ["direct", "petsc"])
@pytest.mark.parametrize("table", [{}, {"method": "topopt"}, {"method": "topopt", "variant": "lbfgs"}])
def test_the_unit_of_force_does_not_change_a_structure(table, solver):
    small, usual, large = (
        search(bracket(force, solver=solver), table, 60)[0].best().objective / force**2
        for force in (1e-6, 1.0, 1e6)
    )
    assert [small, large] == pytest.approx([usual, usual], rel=1e-3)


@every_case
@pytest.mark.parametrize("solves", [2, 100])
def test_seeds_start_and_end_apart_unless_the_start_is_uniform(problem, table, solves):
    first, second = (search(problem, table, solves, seed)[0] for seed in (3, 4))
    is_uniform = table.get("start") == "uniform"
    assert (first.best().objective == second.best().objective) == is_uniform
    assert (first.history()["objectives"][0] == second.history()["objectives"][0]) == is_uniform


@pytest.mark.parametrize("solves", [60, 400])
@pytest.mark.parametrize("problem", [bracket(width=60, height=30), OwnBeam(width=42, height=14, volume=0.4)])
def test_without_a_decoder_notes_plus_beats_topopt(problem, solves):
    plus, topopt = (
        np.mean([search(problem, table, solves, seed)[0].best().objective for seed in range(3)])
        for table in ({}, {"method": "topopt"})
    )
    assert plus < topopt


@pytest.mark.parametrize("solves", [31, 50, 200])
def test_a_fresh_start_solves_only_designs_of_the_right_volume(solves, monkeypatch):
    problem, solved, score = bracket(), [], LocalScorer.score

    def recording(scorer, vectors, query):
        solved.extend(vectors.copy())
        return score(scorer, vectors, query)

    monkeypatch.setattr(LocalScorer, "score", recording)
    search(problem, {}, solves)
    np.testing.assert_allclose(np.mean(solved, axis=1), problem.volume, rtol=1e-9)
    assert 0 <= np.min(solved) < np.max(solved) <= 1


@pytest.mark.parametrize("solves", [21, 22, 61])
@pytest.mark.parametrize("problem", [bracket(), OwnBeam(**BEAM)])
def test_notes_plus_resumes_just_before_its_last_solve(problem, solves):
    whole, made = search(problem, {}, solves)
    part, _ = search(problem, {}, solves, calls=(made - 1) // 2)
    assert bits(search(problem, {}, solves, history=part.checkpoint())[0]) == bits(whole)


class ScaledSurface(Metasurface):
    unit: float = 1.0

    def merit(self, amplitudes):
        return self.unit * (abs(amplitudes) ** 2).sum()


SURFACE = {"wavelength_nm": 1000, "period_nm": [1300, 500], "cells": [52, 20], "material": 1.9, "terms": 12}


@pytest.mark.parametrize("method", ["notes-plus", "topopt"])
def test_a_metasurface_resumes_to_the_same_bits_and_its_merit_may_have_any_unit(method):
    problem, table = ScaledSurface(**SURFACE, min_gap_nm=90), {"method": method}
    (whole, solves), (first, made) = search(problem, table, 120), search(problem, table, 120, calls=40)
    resumed, rest = search(problem, table, 120, history=first.checkpoint())
    assert 0 < made < made + rest == solves
    assert bits(resumed) == bits(whole)
    small, _ = search(problem.model_copy(update={"unit": 2.0**-40}), table, 120)
    assert 2.0**40 * small.history()["objectives"] == pytest.approx(whole.history()["objectives"])


CONSTRAINED = {
    "robust": Metagrating(**GRATING, edge_bias_nm=[-5, 5], min_ridge_nm=40, min_gap_nm=70),
    "forced": ElasticStructure(
        **BEAM,
        size=[3, 1],
        supports=[{"x": 0}],
        load_cases=[{"loads": [{"x": 3, "y": y, "force": [0, -1]}]} for y in (0, 1)],
        regions=[{"fill": "void", "x": [1, 2], "y": [0.4, 0.6]}, {"fill": "solid", "x": [2.8, 3]}],
    ),
}


@pytest.mark.parametrize("gradients", [True, False])
@pytest.mark.parametrize("name", CONSTRAINED)
def test_notes_plus_resumes_through_failed_solves_corners_and_forced_regions(name, gradients):
    problem, table = CONSTRAINED[name], {"method": "notes-plus", "gradients": gradients}
    attempt = partial(search, problem, table, 400 * problem.corners + 1, failing_share=0.1)
    (whole, solves), (first, made) = attempt(), attempt(calls=20)
    resumed, rest = attempt(history=first.checkpoint())
    assert 0 < made < made + rest == solves == whole.solves
    assert np.isnan(whole.history()["objectives"]).any()
    assert bits(resumed) == bits(whole)


@every_case
@pytest.mark.parametrize("solves", [1, 2, 3, 6])
def test_any_budget_gives_a_result(problem, table, solves):
    evaluator, made = search(problem, table, solves)
    assert 0 < made <= solves
    assert evaluator.best().objective == evaluator.best_so_far()[-1]


def test_pixels_that_another_cpu_sampled_are_solved_again():
    grating, table = Metagrating(**GRATING), {"method": "cma-pixels"}
    resumed, made = search(grating, table, 60, history=search(grating, table, 40, seed=1)[0].checkpoint())
    assert made == 60
    assert bits(resumed) == bits(search(grating, table, 60)[0])


@pytest.mark.parametrize("table", [{"method": "cma-pixels"}, {"method": "topopt"}])
def test_a_checkpoint_holds_a_few_designs_at_most(table):
    beam = MBBBeam(width=66, height=22, volume=0.5)  # too large for a full covariance
    evaluator, _ = search(beam, table, 100)
    assert sum(array.size for array in evaluator.checkpoint().values()) < 7 * 66 * 22


def test_optimality_criteria_beat_pixel_lbfgs_which_beats_its_start():
    beam, uniform = MBBBeam(width=48, height=16, volume=0.4), {"method": "topopt", "start": "uniform"}
    criteria, lbfgs = (search(beam, uniform | {"variant": v}, 200)[0] for v in ("optimality", "lbfgs"))
    assert criteria.best().objective < lbfgs.best().objective < lbfgs.best_so_far()[0] / 3


@pytest.mark.parametrize("problem", [Metagrating(**GRATING), bracket()])
def test_gradients_by_the_pixels_match_differences(problem):
    vector, direction = np.random.default_rng(1).standard_normal((2, np.prod(problem.shape)))
    vectors = vector + np.outer([0, -2, -1, 1, 2], 1e-3 * direction)
    scores = LocalScorer(problem, None).score(vectors, Query("pixels", gradient=True))
    slope = scores.objectives @ [0, 1, -8, 8, -1] / 12e-3
    assert scores.gradients[0] @ direction == pytest.approx(slope, rel=1e-7)


def test_gradients_by_the_latents_match_differences():
    """The decoder works in float32, whose rounding limits the differences."""
    scorer = LocalScorer(Metagrating(**GRATING), DECODER.on_grid((128,)))
    vector, direction = np.random.default_rng(1).standard_normal((2, DECODER.latent_size))
    scores = scorer.score(vector + np.outer([0, 2e-4, -2e-4], direction), Query("latent", gradient=True))
    slope = (scores.objectives[1] - scores.objectives[2]) / 4e-4
    assert scores.gradients[0] @ direction == pytest.approx(slope, rel=5e-3)


def test_the_rows_parts_of_a_latent_gradient_add_up():
    random = np.random.default_rng(0)
    latent, by_logits = random.standard_normal(DECODER.latent_size), random.standard_normal(1500)
    whole, *parts = (
        DECODER.on_grid((1500,), rows).latent_gradient(latent, by_logits)
        for rows in (slice(None), slice(700), slice(700, None))
    )
    np.testing.assert_allclose(sum(parts), whole, atol=1e-4 * abs(whole).max())


def test_the_linear_decoder_draws_the_same_design_at_any_resolution():
    latents = DECODER.record.latents[:8]
    drawn, fine = (DECODER.on_grid((cells,)).linear_logits(latents) > 0 for cells in (256, 768))
    assert np.mean(drawn == (DECODER.on_grid((256,)).logits(latents) > 0)) > 0.9
    assert np.mean(drawn == fine[:, 1::3]) > 0.999


def every_method_job():
    def point(problem, table):
        kind = {"kind": "metagrating"} | GRATING if problem.maximise else {"kind": "mbb"} | BEAM
        keys = {f"problem.{k}": v for k, v in kind.items()} | {f"search.{k}": v for k, v in table.items()}
        return "{" + ", ".join(f"{key} = {value!r}" for key, value in keys.items()) + "}"

    return f"[search]\nsolves = 70\npopulation = 6\n[sweep]\ncases = [{', '.join(starmap(point, CASES))}]"


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    job = tmp_path_factory.mktemp("methods") / "job.toml"
    job.write_text(every_method_job())
    return job, run(job, job.parent / "out", executor="serial", grain="run")


def test_every_method_is_the_same_in_the_other_grain_and_after_a_stop(swept, out, monkeypatch):
    job, results = swept
    pause, stopped = RunAttempt._pause, set()

    def stop_each_run_once(attempt):
        if attempt._evaluator.solves >= 25 and attempt._id not in stopped:
            stopped.add(attempt._id)
            raise Interrupted
        pause(attempt)

    monkeypatch.setattr(RunAttempt, "_pause", stop_each_run_once)
    for _ in range(len(CASES) + 1):
        with suppress(Interrupted):
            run(job, out, executor="serial", grain="population")
            break
    assert len(stopped) == len(CASES)
    assert fingerprint(out) == fingerprint(results.folder)


def test_every_run_reports_a_design_that_can_be_made_and_its_score(swept):
    _, results = swept
    table = results.table()
    assert len(table) == len(CASES)
    assert "search.variant" in table
    for row in table.to_dict("records"):
        design, history = results.design(row["run"]), results.history(row["run"])
        problem = Metagrating(**GRATING) if design.ndim == 1 else MBBBeam(**BEAM)
        assert problem.evaluate([design])[0] == pytest.approx(row["objective"], rel=1e-7)
        assert np.isin(design, (0, 1)).all() or abs(design.mean() - 0.5) < 0.02
        assert {len(rows) for rows in history.values()} == {row["solves"]}
        assert np.isfinite(history["objectives"]).all()
        assert history["best_so_far"][-1] == row["objective"]
        assert ("latents" in history) == METHODS[row["method"]].uses_decoder
        assert row["method"] == "notes-plus" or (row["latent_gradient_norm"] > 0) == (
            row["method"] in ("notes", "lbfgs-deeponet")
        )


def test_a_method_ignores_what_it_does_not_use(write_job):
    def ids(text):
        return [one.id for one in plan_runs(load_job(write_job(GRATING_TABLE + text)))]

    topopt = '[search]\nmethod = "topopt"\n'
    assert ids(topopt) == ids(topopt + 'sigma0 = 3\nvariant = "ridges"\n[decoder]\nmodel = "absent"')
    assert ids(topopt) == ids(topopt + "[training]\nsteps = 5") != ids(topopt + "starts = 1")
    assert ids("") == ids('[search]\nvariant = "adjoint"\nstarts = 2')


@pytest.mark.parametrize(
    ("job", "changes", "cause"),
    [
        (BEAM_TABLE, {"method": "glonet"}, "no GLOnet generator"),
        (BEAM_TABLE, {"method": "topopt", "variant": "ridges"}, "choose from lbfgs, mma, optimality"),
        (GRATING_TABLE, {"method": "topopt", "start": "uniform"}, "its gradient is zero"),
        (GRATING_TABLE + 'solver = "meent"', {"method": "glonet"}, "'meent' gives no gradient"),
        (STAND_IN, {"method": "lbfgs-deeponet"}, "Match gives no gradient"),
    ],
)
def test_what_a_problem_cannot_do_is_refused_before_any_work(write_job, out, job, changes, cause):
    with pytest.raises(InputError, match=cause):
        run(write_job(job), out, overrides={f"search.{key}": value for key, value in changes.items()})
    assert not out.exists()


def test_the_methods_import_no_torch():
    script = f"import sys, notes_hpc.runtime.one_run; notes_hpc.Metagrating(**{GRATING}).optimisers()"
    subprocess.run([sys.executable, "-c", script + "; assert 'torch' not in sys.modules"], check=True)
