import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der

from notes_hpc.problems.optimisers import lbfgs

START = np.array([-1.2, 1.0, 0.4, 0.7])


def visited(unit, bounds):
    vectors = []

    def loss(vector):
        vectors.append(vector.copy())
        return unit * (1 + rosen(vector)), unit * rosen_der(vector)

    return lbfgs(loss, START, steps=500, tolerance=1e-8, bounds=bounds), np.array(vectors)


@pytest.mark.parametrize("bounds", [None, (-2, 2), (-2, np.inf)])
@pytest.mark.parametrize("unit", [2.0**-600, 2.0**-40, 2.0**40, 2.0**600])
def test_its_steps_do_not_depend_on_the_unit_of_the_loss(unit, bounds):
    (descent, vectors), (_, usual) = visited(unit, bounds), visited(1.0, bounds)
    assert not descent.cut_short
    assert np.linalg.norm(vectors[1] - START) == pytest.approx(1)
    np.testing.assert_allclose(vectors, usual, atol=1e-9)
    assert np.linalg.norm(rosen_der(descent.vector)) < 0.01


def test_it_climbs_from_an_efficiency_near_zero():
    def loss(vector):
        efficiency = np.exp(-np.sum((vector - 4) ** 2))
        return -efficiency, 2 * (vector - 4) * efficiency

    np.testing.assert_allclose(lbfgs(loss, np.zeros(2), steps=60, tolerance=1e-5).vector, 4, atol=0.01)


def test_a_level_start_is_the_result():
    descent = lbfgs(lambda vector: (0.0, 0 * vector), START, steps=9, tolerance=1e-5)
    assert (descent.vector.tolist(), descent.cut_short) == (START.tolist(), False)
