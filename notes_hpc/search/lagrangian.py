"""The augmented Lagrangian by which CMA-ES ranks a generation of designs that have constraints.

Its penalties are scaled anew to each generation's spread, so no ranking depends on a unit. pycma's own adapts
them over many generations, and meanwhile the search can drift to where a sigmoid is flat, and stay there.
"""

import numpy as np

from notes_hpc.arrays import Floats

_STIFFNESS = 0.5  # of the penalty, with the loss and each constraint measured in their spreads
_DAMPING = 3  # of the multipliers' updates
_MOST_SPREADS = 1e100  # keeps a square finite


class Lagrangian:
    """Folds each generation's constraints into its losses, and learns their multipliers as it goes."""

    def __init__(self, constraint_count: int) -> None:
        self._multipliers = np.zeros(constraint_count)

    def penalised(self, values: Floats) -> Floats:
        """Turn (batch, 1 + m) losses and constraints into (batch,) values to minimise. NaN stays NaN."""
        solved = values[~np.isnan(values[:, 0])]
        if not len(solved):
            return values[:, 0]
        lower, median, upper = np.quantile(solved, [0.25, 0.5, 0.75], axis=0)
        spreads = np.where(upper > lower, upper - lower, np.ptp(solved, axis=0))
        units = np.where(spreads > 0, spreads, np.inf)  # what does not vary cannot order the generation
        scaled = (values / units).clip(-_MOST_SPREADS, _MOST_SPREADS)
        weights = self._multipliers * spreads[1:] / units[0]
        # The multipliers come to rest where half of a generation keeps each limit that binds.
        updated = np.maximum(weights + _STIFFNESS / _DAMPING * (median / units)[1:].clip(-1, 1), 0)
        varies = (spreads[1:] > 0) & (spreads[0] > 0)
        self._multipliers = np.where(varies, updated * spreads[0] / units[1:], self._multipliers)
        penalties = np.maximum(weights + _STIFFNESS * scaled[:, 1:], 0) ** 2 / (2 * _STIFFNESS)
        return np.asarray(scaled[:, 0] + penalties.sum(axis=1))
