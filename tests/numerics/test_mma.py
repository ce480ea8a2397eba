"""The method of moving asymptotes, on problems with known answers and against SciPy's SLSQP."""

import numpy as np
import pytest
from scipy.optimize import minimize

from notes_hpc.numerics.mma import MmaState, mma_step


def descend(rows, start, steps, units=1.0, **options):
    state = MmaState.start(start)
    for _ in range(steps):
        values, gradients = rows(state.vector)
        state = mma_step(state, units * values, np.reshape(units, (-1, 1)) * gradients, **options)
    return state.vector


def cantilever(sides):
    """Five hollow square sections: the first test of Svanberg (1987)."""
    weights = np.array([61, 37, 19, 7, 1])
    values = [0.0624 * sides.sum(), (weights / sides**3).sum() - 1]
    return np.array(values), np.array([np.full(5, 0.0624), -3 * weights / sides**4])


@pytest.mark.parametrize("start", [5.0, 1.0, 10.0])
def test_the_cantilever_reaches_its_closed_form_from_feasible_and_infeasible_starts(start):
    roots = np.array([61, 37, 19, 7, 1]) ** 0.25
    found = descend(cantilever, np.full(5, start), 60, bounds=(1.0, 10.0))
    np.testing.assert_allclose(found, roots * roots.sum() ** (1 / 3), rtol=1e-4)


def test_no_step_depends_on_the_unit_of_any_row():
    plain = descend(cantilever, np.full(5, 2.0), 12, bounds=(1.0, 10.0))
    for units in ([2.0**80, 2.0**-90], [2.0**-300, 4.0]):
        np.testing.assert_array_equal(
            descend(cantilever, np.full(5, 2.0), 12, np.array(units), bounds=(1.0, 10.0)), plain
        )


@pytest.mark.parametrize("seed", range(12))
def test_random_convex_problems_agree_with_slsqp(seed):
    random, count = np.random.default_rng(seed), seed % 6
    centres, weights = random.uniform(-0.5, 1.5, (1 + count, 20)), random.uniform(0.1, 1, (1 + count, 20))
    limits = (weights * (random.random(20) - centres) ** 2).sum(axis=1)

    def rows(vector):
        return (weights * (vector - centres) ** 2).sum(axis=1) - limits * 0.9, 2 * weights * (
            vector - centres
        )

    limited = {"type": "ineq", "fun": lambda vector: -rows(vector)[0][1:]}
    peer = minimize(
        lambda vector: rows(vector)[0][0],
        np.full(20, 0.5),
        method="SLSQP",
        bounds=[(0, 1)] * 20,
        constraints=[limited] if count else [],
        tol=1e-12,
    )
    values, _ = rows(descend(rows, random.random(20), 100))
    assert values[0] == pytest.approx(peer.fun, abs=1e-4)
    assert (values[1:] < 1e-6).all()


def test_constraints_that_cannot_be_met_are_brought_as_near_as_the_box_allows():
    def rows(vector):
        values = [vector.sum(), 2 - vector[0], 2 - vector[0], 1.0]
        return np.array(values), np.array([[1.0, 1], [-1, 0], [-1, 0], [0, 0]])

    np.testing.assert_allclose(descend(rows, np.full(2, 0.5), 10), [1, 0], atol=1e-12)


def test_a_stored_state_resumes_exactly_and_a_flat_loss_stays_still():
    state = MmaState.start(np.full(5, 0.7))
    for _ in range(4):
        stored = MmaState.from_arrays({name: values.copy() for name, values in state._asdict().items()})
        state, resumed = (mma_step(one, *cantilever(9 * one.vector + 1)) for one in (state, stored))
        np.testing.assert_array_equal(state.vector, resumed.vector)
    np.testing.assert_array_equal(mma_step(state, np.ones(1), np.zeros((1, 5))).vector, state.vector)
