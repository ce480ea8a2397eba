import numpy as np
import pytest

from notes_hpc.numerics import dense

KINDS = {
    "real": (1, dense.SYMMETRIC, lambda a: a + a.T),
    "symmetric": (1j, dense.SYMMETRIC, lambda a: a + a.T),
    "hermitian": (1j, dense.HERMITIAN, lambda a: a + a.conj().T),
    "general": (1j, dense.GENERAL, lambda a: a),
}
every_kind = pytest.mark.parametrize("kind", KINDS)


def random_matrix(kind, size):
    unit, structure, structured = KINDS[kind]
    return structured(np.random.default_rng(size).normal(size=(size, size, 2)) @ [1, unit]), structure


@every_kind
@pytest.mark.parametrize("size", [1, 8, 21, 81, 261])
def test_inverse(kind, size):
    matrix, structure = random_matrix(kind, size)
    matrix += np.diag(np.resize([1, -1, 2], size)) * 8 * size**0.5
    np.testing.assert_allclose(dense.unchecked_inverse(matrix, structure) @ matrix, np.eye(size), atol=1e-13)


@every_kind
def test_a_large_inverse_puts_off_a_small_pivot(kind):
    matrix, structure = random_matrix(kind, 270)
    matrix += 150 * np.eye(270)
    matrix[:8, :8] = 1e-13 * np.eye(8)
    np.testing.assert_allclose(dense.unchecked_inverse(matrix, structure) @ matrix, np.eye(270), atol=1e-11)
