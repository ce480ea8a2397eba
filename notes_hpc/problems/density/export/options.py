"""The formats and options of the export of a user's own layout of material."""

from typing import Annotated

from pydantic import Field

from notes_hpc.problems.exports import Affects, ExportOptions


class LayoutOptions(ExportOptions):
    """The size of an exported layout, and where its surface lies."""

    formats = ("stl", "vtk")

    width_mm: Annotated[float | None, Affects(("stl", "vtk"))] = Field(None, ge=1e-6, le=1e9)
    thickness_mm: Annotated[float | None, Affects(("stl",))] = Field(None, ge=1e-6, le=1e9)
    threshold: Annotated[float, Affects(("stl",))] = Field(0.5, gt=0, lt=1)
