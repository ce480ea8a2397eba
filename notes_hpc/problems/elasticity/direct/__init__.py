"""The direct solver: sparse Cholesky on one core, compiled by numba."""
