from itertools import product

import numpy as np
import pytest
from harness import ROOT

from notes_hpc import Metagrating
from notes_hpc.decoders.deeponet import Decoder
from notes_hpc.problems.metagrating.geometry import narrowest_cells
from notes_hpc.search.evaluator import Evaluator
from notes_hpc.search.methods import METHODS, SearchSettings
from notes_hpc.search.scorer import LocalScorer


def grating(cells, ridge_cells, gap_cells, **changes):
    """Its cells are 10 nm wide."""
    limits = {"min_ridge_nm": 10 * ridge_cells, "min_gap_nm": 10 * gap_cells - 9.5}
    light = {"wavelength_nm": 9 * cells, "period_nm": 10 * cells}
    return Metagrating(**light, **limits, material=3.6, cells=cells, orders=6, **changes)


def are_legal(problem, designs):
    return (np.array([narrowest_cells(design) for design in designs]) >= problem.min_cells).all(axis=1)


@pytest.mark.parametrize("least", [(2, 2), (3, 1), (1, 4), (3, 2), (5, 7), (11, 1)])
def test_the_projection_flips_the_fewest_cells_and_then_the_least_certain(least):
    problem = grating(12, *least)
    assert problem.min_cells == least
    every = np.array(list(product([0.0, 1.0], repeat=12)))
    legal = every[are_legal(problem, every)]
    logits = (2 * every - 1) * np.random.default_rng(0).uniform(0.1, 3, every.shape)
    projected = problem.project(logits)
    assert {row.tobytes() for row in projected} == {row.tobytes() for row in legal}
    weights = 100 + abs(logits) / (1 + abs(logits))
    cheapest = ((weights * every) @ (1 - legal.T) + (weights * (1 - every)) @ legal.T).min(axis=1)
    np.testing.assert_allclose((weights * (projected != every)).sum(axis=1), cheapest)


@pytest.mark.parametrize("seed", range(20))
def test_every_space_keeps_the_limits_around_the_period(seed):
    random = np.random.default_rng(seed)
    cells = int(random.choice([37, 64, 256, 1024]))
    problem = grating(cells, *random.integers(1, cells // random.choice([2, 8, 16]), 2).tolist())
    logits = random.normal(size=(8, cells)).cumsum(axis=1) % 6 - 3
    logits[0], logits[1] = 0, 1e308 * np.sign(logits[1])
    designs = problem.project(logits)
    assert np.array_equal(problem.project(designs - 0.5), designs)
    assert np.array_equal(problem.project(np.roll(logits[2:], 5, axis=1)), np.roll(designs[2:], 5, axis=1))
    by_fills = problem.space("fills").designs(random.random((4, cells)))
    by_widths = problem.space("widths").designs(random.dirichlet(np.ones(10), 4))
    for design in np.concatenate([designs, by_fills, by_widths]):
        assert not problem.broken_rules(problem.ridges_nm(design))


def test_a_users_own_design_is_scored_as_given():
    problem, thin = grating(64, 5, 5), np.repeat([1.0, 0, 1, 0], [20, 2, 9, 33])
    score = problem.evaluate([thin])[0]
    assert score == grating(64, 1, 1).evaluate([thin])[0]
    assert problem.assess(thin, score)["meets_limits"] is False


@pytest.mark.parametrize(
    "table",
    [{"method": name} for name in METHODS]
    + [{"method": "topopt", "variant": v} for v in ("adjoint", "lbfgs")],
    ids=str,
)
def test_every_design_that_a_method_scores_keeps_the_limits(table, monkeypatch):
    problem, scored, evaluate = grating(110, 7, 5, edge_bias_nm=[-3, 3]), [], Metagrating.evaluate
    monkeypatch.setattr(
        Metagrating, "evaluate", lambda self, batch: scored.extend(batch) or evaluate(self, batch)
    )
    settings = SearchSettings(solves=300, **table).suited_to(problem)
    method = METHODS[settings.method]
    decoder = Decoder.load(ROOT / "notes_hpc/decoders/shipped/metagrating.safetensors")
    scorer = LocalScorer(problem, decoder.on_grid(problem.shape))
    scored.clear()
    evaluator = Evaluator(
        scorer.score,
        latent_size=decoder.latent_size,
        decoder=decoder,
        budget=300,
        maximise=True,
        corners=problem.corners,
        relaxed_gradients=True,
    )
    method.search(evaluator, problem, settings, np.random.default_rng(0))
    assert scored and are_legal(problem, scored).all()
    metrics = scorer.finish(evaluator.best()).metrics
    assert metrics["min_ridge_nm"] >= 70 and metrics["min_gap_nm"] >= 50
    assert metrics["meets_limits"] and metrics["verified"]
    assert metrics["efficiency_worst"] == evaluator.best().objective
