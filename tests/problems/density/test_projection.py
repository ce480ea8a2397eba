import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.optimize import brentq
from scipy.special import expit

from notes_hpc import ElasticStructure
from notes_hpc.problems.density.cone import ConeFilter
from notes_hpc.problems.density.volume import volume_sigmoid


@pytest.mark.parametrize("scale", [0, 1, 25, 1e4])
@pytest.mark.parametrize("volume", [1e-6, 0.3, 0.999])
def test_the_sigmoid_is_offset_to_the_volume(scale, volume):
    logits = scale * np.random.default_rng(0).normal(size=(13, 37)) + 5
    offset = brentq(lambda b: expit(logits + b).mean() - volume, -1e5, 1e5, xtol=1e-14)
    np.testing.assert_allclose(volume_sigmoid(logits, volume), expit(logits + offset), atol=1e-10)


@pytest.mark.parametrize(
    "logits", [[0.0], [1e300] * 4, [-1.7e308, 1.7e308, 0, 1], [1e20, -1e20] * 5, [99.0] * 3 + [-99.0] * 7]
)
@pytest.mark.parametrize("volume", [0.3, 0.5])
def test_extreme_logits_keep_the_volume(logits, volume):
    fractions = volume_sigmoid(np.array(logits), volume)
    assert fractions.mean() == pytest.approx(volume, rel=1e-12)
    assert np.all(np.diff(fractions[np.argsort(logits)]) >= 0)


@pytest.mark.parametrize("radius", [0.5, 1, 2, 3.7, 9, 1e3])
@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (17, 23)])
def test_the_filter_and_its_transpose_match_the_dense_matrix(shape, radius):
    rows, columns = np.indices(shape).reshape(2, -1)
    matrix = np.maximum(0, radius - np.hypot(rows[:, None] - rows, columns[:, None] - columns))
    matrix /= matrix.sum(axis=1, keepdims=True)
    cone, values = ConeFilter(shape, radius), np.random.default_rng(0).random(shape)
    np.testing.assert_allclose(cone.apply(values).ravel(), matrix @ values.ravel(), atol=1e-14)
    np.testing.assert_allclose(cone.transpose(values).ravel(), matrix.T @ values.ravel(), atol=1e-14)


@pytest.mark.parametrize("radius", [2, 5.5, 12])
def test_densities_stay_within_zero_and_one(radius):
    fractions = np.zeros((60, 90))
    fractions[:, :45] = 1
    densities = ConeFilter(fractions.shape, radius).apply(fractions)
    assert densities.min() == 0
    assert densities.max() == 1


@given(arrays(float, (4, 8), elements=st.floats(-1e6, 1e6)), st.floats(0.01, 0.99), st.floats(0.5, 9))
def test_any_logits_give_the_volume_and_leave_forced_regions_alone(logits, volume, filter_radius):
    problem = ElasticStructure(
        size=[8, 4],
        width=8,
        height=4,
        volume=volume,
        filter_radius=filter_radius,
        supports=[{"x": 0}],
        load_cases=[{"loads": [{"x": 8, "force": [0, -1]}]}],
        regions=[{"fill": "void", "x": [2, 4], "y": [1, 3]}, {"fill": "solid", "x": [7, 8]}],
    )
    structure, (densities,) = problem.structure, problem.project([logits])
    assert problem.fractions(logits)[structure.designed].mean() == pytest.approx(volume, rel=1e-9)
    assert 0 <= densities.min() <= densities.max() <= 1
    assert np.array_equal(densities[~structure.designed], structure.passive_solid[~structure.designed])
