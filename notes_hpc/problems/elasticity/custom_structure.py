"""A structure whose supports, loads and forced regions are settings: `kind = "elasticity"`."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
from pydantic import Field, model_validator

from notes_hpc.arrays import Floats
from notes_hpc.problems.base import Metrics
from notes_hpc.problems.elasticity.adjacency import elements_touching
from notes_hpc.problems.elasticity.drawing import draw_markings
from notes_hpc.problems.elasticity.layout.cells import read_region, read_start, unpacked
from notes_hpc.problems.elasticity.layout.checks import first_fault, first_port_fault
from notes_hpc.problems.elasticity.layout.description import MAX_SHAPES, Layout, Output, Spring, spread_evenly
from notes_hpc.problems.elasticity.layout.shapes import Grid, Positive
from notes_hpc.problems.elasticity.physics import MAX_SIDE_ELEMENTS, Elasticity
from notes_hpc.problems.elasticity.structure import POISSON_RATIO, Structure
from notes_hpc.problems.elasticity.views import draw_solid, draw_stress
from notes_hpc.settings import within

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_POISSON_RATIO = 0.49  # nearer to 0.5, these elements lock
_ATTACHING_DENSITY = 0.3  # a member one element thick peaks near 0.5 under the default filter


class CustomStructure(Layout, Elasticity):
    """A structure built from a layout, whose objective is the weighted sum of its load cases' compliances."""

    depth: Annotated[int, Field(ge=1, le=MAX_SIDE_ELEMENTS)] | None = None  # in elements; it makes a solid
    # In any consistent units.
    youngs_modulus: Positive = 1.0
    poisson_ratio: Annotated[float, Field(gt=-1, le=_MAX_POISSON_RATIO)] = POISSON_RATIO
    thickness: Positive | None = None  # of a plane structure, where it is 1 unless it is given
    mass_density: Positive = 1.0

    springs: Annotated[tuple[Spring, ...], Field(max_length=MAX_SHAPES)] = ()
    output: Output | None = None

    start_design: str | None = None  # a file
    start_cells: str | None = None  # what it holds, which the problem fills in

    neutral_values: ClassVar[Mapping[str, object]] = {
        "depth": None,
        "youngs_modulus": 1.0,
        "poisson_ratio": POISSON_RATIO,
        "thickness": None,
        "mass_density": 1.0,
        "springs": [],
        "output": None,
        "start_design": None,
        "start_cells": None,
    }

    @model_validator(mode="after")
    def _check_layout(self) -> Self:
        if self.depth and self.thickness:
            raise ValueError("thickness is for a plane structure: a solid has its own in size")
        if len(self.size) != len(self.shape):
            raise ValueError(
                "a solid needs both depth and three numbers in size, and a plane structure neither"
            )
        self._read_files()
        if fault := first_fault(self.layout, self.shape):
            raise ValueError(fault)
        ports: dict[str, Spring | Output] = {f"springs.{n}": one for n, one in enumerate(self.springs)}
        ports |= {"output": self.output} if self.output else {}
        if ports and (fault := first_port_fault(self.layout, self.shape, ports)):
            raise ValueError(fault)
        return self

    def _read_files(self) -> None:
        """Fill in the cells, before the frozen settings are first used. A copy on another grid keeps them."""
        regions = list(self.regions)
        for number, region in enumerate(regions):
            if region.file and not region.cells:
                with within(f"regions.{number}"):
                    cells = read_region(region.file, Grid(self.size, self.shape))
                regions[number] = region.model_copy(update={"cells": cells})
        vars(self)["regions"] = tuple(regions)
        if self.start_design and not self.start_cells:
            vars(self)["start_cells"] = read_start(self.start_design, self.shape)

    def identity(self) -> dict[str, Any]:
        """Leave out the files' names, since their cells are there."""
        identity = super().identity()
        for region in identity["regions"]:
            region.pop("file", None)
        identity.pop("start_design", None)
        return identity

    def labels(self, table: str) -> dict[str, Any]:
        """Leave out the newer keys unless they are given, so that a plane run joins its older seeds."""
        given = self.model_fields_set | ({"start_cells"} if self.start_cells else set())
        unused = self.neutral_values.keys() - given
        return {
            key: value for key, value in super().labels(table).items() if key.partition(".")[2] not in unused
        }

    def start_densities(self) -> Floats | None:
        return unpacked(self.start_cells, self.shape) if self.start_cells else None

    @property
    def layout(self) -> Layout:
        """The settings that hold at any resolution."""
        return Layout(**{name: getattr(self, name) for name in Layout.model_fields})

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.depth, self.height, self.width) if self.depth else (self.height, self.width)

    @property
    def case_count(self) -> int:
        return len(self.load_cases)

    def build_structure(self) -> Structure:
        gravities = np.array([case.gravity or [0] * len(self.size) for case in self.load_cases])
        grid = Grid(self.size, self.shape)
        structure = self.on_grid(
            grid,
            poisson_ratio=self.poisson_ratio,
            youngs_modulus=self.youngs_modulus,
            element_length=self._element_length,
            thickness=self.thickness or 1.0,
            element_weights=self.mass(1 / math.prod(self.shape)) * gravities if self.has_gravity else None,
        )
        if self.springs:
            springs = spread_evenly(grid, ((one, one.stiffness) for one in self.springs))
            structure = replace(structure, springs=springs / structure.element_stiffness_scale)
        if self.output:
            direction = np.divide(self.output.direction, math.hypot(*self.output.direction))
            structure = replace(structure, output=spread_evenly(grid, [(self.output, direction)]))
        return structure

    @property
    def _element_length(self) -> float:
        return float((math.prod(self.size) / math.prod(self.shape)) ** (1 / len(self.size)))

    def mass(self, solid_share: float) -> float:
        """Give the mass of a part that fills this share of the domain."""
        return self.mass_density * solid_share * math.prod(self.size) * (self.thickness or 1.0)

    def assess(self, design: Floats, objective: float) -> Metrics:
        """Add the peaks and the mass, and `attached`, since an unloaded forced solid may be left floating."""
        from scipy.ndimage import label

        from notes_hpc.problems.elasticity.response import output_displacement, peaks

        displacements = self.displacements(design)
        metrics = self.columns(design, displacements) | peaks(self.structure, design, displacements)._asdict()
        metrics["mass"] = self.mass(float(design.mean()))
        if self.output:
            metrics["output_displacement"] = output_displacement(self.structure, displacements)
        if (solid := self.structure.passive_solid).any():
            pieces = label(design > _ATTACHING_DENSITY)[0]
            on_support = elements_touching(self.structure.fixed.any(axis=-1))
            metrics["attached"] = set(pieces[solid].tolist()) <= set(pieces[on_support].tolist())
        return metrics

    def draw(self, axes: "Axes", design: Floats) -> None:
        """Draw the design under its supports, loads and forced regions."""
        if self.is_solid:
            draw_solid(axes, self.structure, design)
        else:
            super().draw(axes, design)
            draw_markings(axes, self.structure)

    def draw_response(self, axes: "Axes", densities: Floats, displacements: Floats) -> bool:
        return draw_stress(axes, self.structure, densities, displacements, self.mass(float(densities.mean())))
