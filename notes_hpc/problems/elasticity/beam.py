"""The half MBB beam of Hoyer, Sohl-Dickstein and Greydanus (2019)."""

import numpy as np

from notes_hpc.problems.elasticity.physics import Elasticity
from notes_hpc.problems.elasticity.structure import Structure


class BeamPhysics(Elasticity):
    """Half a beam, symmetric about its left edge.

    It rests on a roller at the bottom right, under a unit downward load at the top left.
    """

    def build_structure(self) -> Structure:
        fixed = np.zeros((self.height + 1, self.width + 1, 2), dtype=bool)
        fixed[:, 0, 0] = fixed[-1, -1, 1] = True
        loads = np.zeros((1, *fixed.shape))
        loads[0, 0, 0, 1] = -1
        nowhere = np.zeros(self.shape, dtype=bool)
        return Structure(self.width, self.height, fixed, loads, np.ones(1), nowhere, nowhere)
