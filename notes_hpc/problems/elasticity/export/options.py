"""The formats and options of a structure's export."""

from typing import Annotated

from pydantic import Field

from notes_hpc.problems.exports import Affects, ExportOptions

OUTLINE_FORMATS = ("stl", "svg")
_FORMATS = ("stl", "vtk", "svg")


class PartOptions(ExportOptions):
    """The size of an exported part, and where its outline lies."""

    formats = _FORMATS

    mirror: Annotated[bool, Affects(_FORMATS)] = Field(False, description="add the mirrored half.")
    width_mm: Annotated[float | None, Affects(_FORMATS)] = Field(
        None, ge=1e-6, le=1e9, description="the width that was solved.  [default: the job's]"
    )
    thickness_mm: Annotated[float | None, Affects(("stl",))] = Field(
        None,
        ge=1e-6,
        le=1e9,
        description="a plane part's depth.  [default: the job's, or a tenth of the shorter side]",
    )
    threshold: Annotated[float | None, Affects(OUTLINE_FORMATS)] = Field(
        None, gt=0, lt=1, description="the density at the outline.  [default: keep the run's volume]"
    )
