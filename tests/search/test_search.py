import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from notes_hpc.errors import RunError
from notes_hpc.search.evaluator import Evaluator, Scores
from notes_hpc.search.methods import METHODS, SearchSettings


def sphere(latents):
    return ((latents.astype(float) - 1) ** 2).sum(axis=1)


def search(objective, solves, seed=0, maximise=False, history=None):
    """The evaluator after a search, the reason that it stopped, and the solves that it really made."""
    made = []

    def score(latents, query):
        made.append(len(latents))
        return Scores(objective(latents), 0.0)

    evaluator = Evaluator(score, latent_size=5, budget=solves, maximise=maximise, history=history)
    settings = SearchSettings(population=8, solves=solves)
    return (
        evaluator,
        METHODS["notes"].search(evaluator, None, settings, np.random.default_rng(seed)),
        sum(made),
    )


@pytest.mark.parametrize("sign", [1, -1])
def test_it_finds_the_optimum_in_either_sense_within_its_budget(sign):
    evaluator, reason, made = search(lambda latents: sign * sphere(latents), 803, maximise=sign < 0)
    assert (made, evaluator.solves, reason) == (803, 803, "used its budget")
    np.testing.assert_allclose(evaluator.best()[0], 1, atol=1e-2)


def test_it_leaves_no_files_and_no_mark_on_global_random_state(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = repr(np.random.get_state())  # noqa: NPY002
    first, second, other = (search(sphere, 40, seed)[0].best()[1] for seed in (0, 0, 1))
    assert first == second != other
    assert repr(np.random.get_state()) == before  # noqa: NPY002
    assert not list(tmp_path.iterdir())


@given(st.integers(1, 60), st.integers(1, 60))
def test_any_stored_history_is_replayed_exactly_and_not_solved_again(stored, budget):
    resumed, _, made = search(sphere, budget, history=search(sphere, stored)[0].history())
    assert made == max(0, budget - stored)
    for name in ("latents", "objectives"):
        np.testing.assert_array_equal(resumed.history()[name], search(sphere, budget)[0].history()[name])


def test_a_history_that_another_cpu_sampled_is_carried_on():
    foreign = search(sphere, 400, seed=1)[0].history()
    resumed, _, _ = search(sphere, 408, seed=0, history=foreign)
    np.testing.assert_array_equal(resumed.history()["objectives"][:400], foreign["objectives"])
    assert resumed.history()["objectives"][400:].max() < 0.5


def test_each_corner_counts_as_a_solve():
    def corners(budget, history=None):
        evaluator = Evaluator(
            lambda latents, query: Scores(sphere(latents), 0.0),
            latent_size=5,
            budget=budget,
            maximise=False,
            corners=3,
            history=history,
        )
        METHODS["notes"].search(evaluator, None, SearchSettings(population=8), np.random.default_rng(0))
        return evaluator.history()

    alone = search(sphere, 33)[0].history()["objectives"]
    for history in (corners(101), corners(101, corners(50)), corners(101, corners(200))):
        np.testing.assert_array_equal(history["objectives"], alone.repeat(3))


def test_failed_solves_rank_last():
    # Given the median's rank, failures would draw the search over the edge.
    evaluator, _, _ = search(lambda x: np.where(x[:, 0] > 0.5, np.nan, sphere(x) + 100), 800)
    assert np.isnan(evaluator.history()["objectives"]).any()
    assert evaluator.best()[1] == pytest.approx(100.25, abs=0.02)


def test_only_a_long_plateau_stops_it():
    evaluator, reason, made = search(lambda latents: np.full(len(latents), np.nan), 2000)
    assert "flat" in reason
    assert 400 <= made < 500
    with pytest.raises(RunError, match="solves failed"):
        evaluator.best()


def test_a_small_population_explores_a_large_space():
    evaluator = Evaluator(
        lambda x, query: Scores(sphere(x), 0.0), latent_size=300, budget=240, maximise=False
    )
    METHODS["notes"].search(evaluator, None, SearchSettings(population=3), np.random.default_rng(0))
    assert np.linalg.matrix_rank(evaluator.history()["latents"], tol=1e-3) > 70
