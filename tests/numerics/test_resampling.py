import numpy as np

from notes_hpc.numerics.resampling import resampled
from notes_hpc.problems.dataset import Samples


def test_only_a_periodic_design_wraps_around():
    design = np.array([[1.0, 0.0]])
    assert resampled(design, (4,)).tolist() == [[1, 0.75, 0.25, 0]]
    assert resampled(design, (4,), periodic=True).tolist() == [[0.75, 0.75, 0.25, 0.25]]


def test_joining_periodic_designs_does_not_depend_on_where_the_period_starts():
    def joined(design):
        parts = [Samples(one[None], np.ones(1), np.zeros(1, int), {}) for one in (np.zeros(12), design)]
        return Samples.join(parts, periodic=True).designs[1]

    design = np.array([1, 1, 0, 1, 0, 0], np.float32)
    np.testing.assert_allclose(joined(np.roll(design, 1)), np.roll(joined(design), 2))
