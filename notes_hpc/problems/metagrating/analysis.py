"""A grating's design, or its exported mask, as a device whose orders can be swept."""

from functools import partial
from pathlib import Path

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError
from notes_hpc.problems.metagrating.export.mask import read_mask
from notes_hpc.problems.metagrating.physics import GratingPhysics
from notes_hpc.problems.optics.analysis.orders import Diffraction, OrderAnalysis
from notes_hpc.problems.optics.problem import OWN_LIGHT


def order_analysis(grating: GratingPhysics, design: Floats | Path) -> OrderAnalysis:
    """Give the analysis of a design's cells, or of the polygons in a GDSII file at their own period."""
    if isinstance(design, Path):
        ridges_nm, dimensions = read_mask(design)
        if "thickness_nm" in dimensions:
            grating = grating.with_scalars(dimensions)
        grating = grating.with_period(dimensions["period_nm"])

    def diffraction_by(problem: GratingPhysics) -> Diffraction:
        if isinstance(design, Path):
            return partial(problem.diffraction_of_ridges, ridges_nm)
        return partial(problem.diffraction, design)

    if grating.scalars:
        raise InputError(
            "the job designs the thickness, so state this device's with --set problem.thickness_nm"
        )
    targets = grating.targets or (OWN_LIGHT,)
    orders = [(target.side, grating.order_of(target), 0) for target in targets]
    converged = None if grating.orders == "auto" else diffraction_by(grating.converged())
    return OrderAnalysis(
        diffraction_by(grating), grating.design_lights(), list(dict.fromkeys(orders)), converged
    )
