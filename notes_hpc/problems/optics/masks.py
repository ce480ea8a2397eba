"""What every GDSII mask has: its options, its limits, its text and its stack."""

import re
import textwrap
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field, field_validator

from notes_hpc.errors import InputError
from notes_hpc.files.limits import check_file_size
from notes_hpc.problems.exports import Affects, ExportOptions
from notes_hpc.problems.optics.materials import Material
from notes_hpc.problems.optics.problem import OpticalProblem
from notes_hpc.problems.optics.tables import Layer

if TYPE_CHECKING:
    import gdstk

# The format keeps these in signed integers of two bytes, and coordinates in four.
MAX_NUMBER = 2**15 - 1
_MAX_COORDINATE = 2**31 - 1
_MAX_TEXT_CHARACTERS = 500  # of one text, which the format limits to 512
_MAX_FILE_MIB = 16

type _Number = Annotated[int, Field(ge=0, le=MAX_NUMBER)]
type _Length = Annotated[float, Field(gt=0)]


class MaskOptions(ExportOptions):
    """The grid, layer, tone and size of a GDSII mask."""

    formats = ("gds",)

    grid_nm: Annotated[float, Affects(("gds",))] = Field(
        1.0, ge=0.001, le=10_000, description="edges snap to this.  [default: 1]"
    )
    layer: Annotated[tuple[_Number, _Number], Affects(("gds",), "N[/N]")] = Field(
        (1, 0), description="layer and datatype.  [default: 1/0]"
    )
    tone: Annotated[Literal["ridges", "gaps"], Affects(("gds",), "ridges|gaps")] = Field(
        "ridges", description="what is drawn.  [default: ridges]"
    )
    aperture_um: Annotated[tuple[_Length, _Length], Affects(("gds",), "X[xY]")] = Field(
        (100.0, 100.0), description="the area to fill.  [default: 100]"
    )

    @field_validator("layer", mode="before")
    @classmethod
    def _read_layer(cls, value: Any) -> Any:
        return _pair(value, "/", second=0)

    @field_validator("aperture_um", mode="before")
    @classmethod
    def _read_aperture(cls, value: Any) -> Any:
        return _pair(value, "x", second=value)

    def checked_unit_nm(self) -> float:
        """Give the database unit, after checking that the aperture's coordinates fit in it."""
        # Foundries expect a database unit of 1 nm, which serves any grid of whole nanometres.
        unit_nm = 1.0 if self.grid_nm.is_integer() else self.grid_nm
        if max(self.aperture_um) * 1e3 / unit_nm > _MAX_COORDINATE:
            raise InputError(f"GDSII reaches {_MAX_COORDINATE * unit_nm / 1e3:,.0f} um on this grid")
        return unit_nm

    def facts(self) -> dict[str, str]:
        """Describe the layer, the tone and the grid for a sheet."""
        drawn = "the material that stays" if self.tone == "ridges" else "what is etched away"
        return {
            "layer/datatype": "/".join(map(str, self.layer)),
            "tone": f"the polygons are the {self.tone}, {drawn}",
            "grid": f"{self.grid_nm:g} nm, with a database unit of {self.checked_unit_nm():g} nm",
        }


def _pair(value: Any, between: str, second: Any) -> Any:
    if isinstance(value, str) and len(parts := re.split(between, value, flags=re.IGNORECASE)) > 1:
        return parts
    return value if isinstance(value, tuple | list) else (value, second)


def add_text(cell: "gdstk.Cell", notes: Iterable[str], height_nm: float, layer: int) -> None:
    """Write notes as labels down the left edge of a mask."""
    import gdstk

    lines = [line for note in notes for line in textwrap.wrap(note, _MAX_TEXT_CHARACTERS)]
    for number, line in enumerate(lines):
        y_um = height_nm / 1e3 * (1 - (number + 1) / (len(lines) + 1))
        cell.add(gdstk.Label(line, (0, y_um), "w", layer=layer))


def read_cells(path: Path, top_name: str, refusal: InputError) -> tuple["gdstk.Cell", "gdstk.Cell"]:
    """Read, in nm, a top cell that holds one plain array of the cell PERIOD, and that cell of polygons."""
    import gdstk

    try:
        check_file_size(path, _MAX_FILE_MIB)
        library = gdstk.read_gds(path, unit=1e-9)
    except (OSError, RuntimeError):
        raise InputError("it cannot be read as GDSII") from None
    cells = {cell.name: cell for cell in library.cells if isinstance(cell, gdstk.Cell)}
    top, period = cells.get(top_name), cells.get("PERIOD")
    if not (top and period) or top.polygons or top.paths or period.paths or period.references:
        raise refusal
    arrays = [(one.cell_name, one.rotation, one.magnification, one.x_reflection) for one in top.references]
    layers = {(polygon.layer, polygon.datatype) for polygon in period.polygons}
    if arrays != [("PERIOD", 0, 1, False)] or len(layers) != 1:
        raise refusal
    return top, period


def stack_facts(problem: OpticalProblem, pattern: str, walls: str) -> dict[str, object]:
    """Describe the layers for a sheet, calling the patterned one's solid `pattern`."""

    def medium(material: Material) -> str:
        index = problem.index_of(material, problem.wavelength_nm)
        name = f"{Path(material).name}, " if isinstance(material, str) else ""
        return f"{name}index {index.real:.10g}" + (f" + {index.imag:.6g}i" if index.imag else "")

    def slab(material: Material, thickness_nm: float) -> str:
        return f"{medium(material)}, {thickness_nm:.10g} nm thick"

    def layers(place: str, listed: Sequence[Layer]) -> dict[str, str]:
        return {
            f"layer {number} {place} the {pattern}": slab(one.material, one.thickness_nm)
            for number, one in enumerate(listed, start=1)
        }

    return {
        "listed": f"as the light meets it, with indices at {problem.wavelength_nm:.10g} nm",
        "substrate": medium(problem.substrate),
        **layers("before", problem.layers_before),
        pattern: f"{slab(problem.material, problem.thickness_range_nm[1])}, with {walls}",
        "gaps": medium(problem.cover if problem.gap is None else problem.gap),
        **layers("after", problem.layers_after),
        "cover": medium(problem.cover),
    }
