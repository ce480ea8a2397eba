"""Gratings as the data for a whole sweep, which are optimised at few orders."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from notes_hpc.arrays import Singles
from notes_hpc.problems.metagrating.geometry import aligned
from notes_hpc.problems.metagrating.physics import GratingPhysics
from notes_hpc.problems.metagrating.resolution import search_orders
from notes_hpc.problems.sweep_physics import SweepPhysics

_ORDERS_SHARE = 0.55  # of those at which a search explores
_ANY_TARGETS_ORDERS = 100


class GratingSweep(SweepPhysics[GratingPhysics]):
    """Uses the default cells for each period, and about half of a search's orders."""

    periodic = True
    budget_share = 0.2
    training_defaults: ClassVar[Mapping[str, Any]] = {
        "trunk_widths": (64,),
        "basis_size": 64,
        "steps": 600,
        "cells_per_step": 256,
    }

    def settings_of(self, problem: GratingPhysics) -> dict[str, Any]:
        return problem.model_dump(mode="json", exclude={"cells", "orders", "solver"})

    def cheap_problem(
        self, problem_class: type[GratingPhysics], settings: Mapping[str, Any]
    ) -> GratingPhysics:
        objective = problem_class(**settings, orders=_ANY_TARGETS_ORDERS).objective
        orders = math.ceil(_ORDERS_SHARE * max(search_orders(one.stack) for one in objective.corners))
        highest = max(abs(one.order) for one in objective.scoring.readings)
        return problem_class(**settings, orders=max(orders, highest + 5))

    def conditions_of(self, problem: GratingPhysics) -> dict[str, float]:
        stack = problem.stack
        return {
            "wavelength_nm": stack.wavelength_nm,
            "angle_deg": abs(problem.exit_angle_deg),
            "index": stack.index.real,
            "thickness_nm": math.nan if problem.scalars else stack.thickness_nm,
            "cover": stack.cover_index.real,
        }

    def align(self, problem: GratingPhysics, designs: Singles) -> Singles:
        # Rolling a design changes its orders' phases, on which a merit may depend.
        return designs if problem.has_own_merit else np.array([aligned(design) for design in designs])
