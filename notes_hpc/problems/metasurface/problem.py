"""The metasurface: a layer that is patterned and periodic in two directions."""

from collections.abc import Collection, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError
from notes_hpc.problems.analysis import Analysis
from notes_hpc.problems.dataset import DatasetRecipe
from notes_hpc.problems.exports import Exported
from notes_hpc.problems.metasurface.data import coverage
from notes_hpc.problems.metasurface.data.deflector_recipe import DeflectorRecipe
from notes_hpc.problems.metasurface.data.recipe import SurfaceRecipe
from notes_hpc.problems.metasurface.data.sweep import SurfaceSweep
from notes_hpc.problems.metasurface.export.mask import read_mask
from notes_hpc.problems.metasurface.export.sheet import as_drawn, export_surface
from notes_hpc.problems.metasurface.physics import SurfacePhysics
from notes_hpc.problems.metasurface.search.descent import descend_from_noise
from notes_hpc.problems.metasurface.search.refiner import SurfaceRefiner
from notes_hpc.problems.metasurface.search.spaces import space_of
from notes_hpc.problems.optics.masks import MaskOptions
from notes_hpc.problems.optimisers import Optimiser, Space
from notes_hpc.problems.refining import Refiner


class Metasurface(SurfacePhysics):
    """Maximise the power that a wave, arriving through the substrate, sends into chosen orders.

    A design is one period in (x, y) cells, 1 for the material and 0 for a gap. This class joins the physics
    to its searches, training data and exports.
    """

    shipped_decoder = "metasurface"
    export_options = MaskOptions

    def optimisers(self) -> Mapping[str, Optimiser]:
        return {"adjoint": partial(descend_from_noise, self)}

    def refiner(self) -> Refiner:
        return SurfaceRefiner(self)

    def space(self, name: str) -> Space:
        return space_of(self, name)

    def dataset_recipe(self, table: Mapping[str, Any]) -> DatasetRecipe:
        own_keys = DeflectorRecipe.model_fields.keys() - SurfaceRecipe.model_fields.keys()
        return (DeflectorRecipe if own_keys & table.keys() else SurfaceRecipe).of(self, **table)

    def sweep_physics(self) -> SurfaceSweep:
        return SurfaceSweep()

    def why_not_covered(self, recipe: Mapping[str, Any]) -> str:
        return coverage.why_not_covered(self, recipe)

    def analysis(self, design: Floats | Path) -> Analysis:
        from notes_hpc.problems.optics.analysis.orders import OrderAnalysis

        problem: SurfacePhysics = self
        if isinstance(design, Path):
            problem, design = as_drawn(self, read_mask(design))
        if problem.scalars:
            raise InputError(
                "the job designs the thickness, so state this device's with --set problem.thickness_nm"
            )
        orders = dict.fromkeys((one.side, *(one.order or self.order)) for one in self.own_targets)
        converged = None if self.terms == "auto" else partial(problem.converged().diffraction, design)
        return OrderAnalysis(
            partial(problem.diffraction, design), self.design_lights(), list(orders), converged
        )

    def export_files(self, design: Floats, formats: Collection[str], options: MaskOptions) -> Exported:
        return export_surface(self, design, formats, options)
