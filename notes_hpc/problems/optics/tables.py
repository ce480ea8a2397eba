"""The small tables within an optical problem's settings: a layer, a range of thickness, a light, a target."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PlainSerializer,
    StrictFloat,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from notes_hpc.errors import InputError
from notes_hpc.problems.optics.light import Polarisation
from notes_hpc.problems.optics.materials import Material
from notes_hpc.settings import Settings

WAVELENGTH_RANGE_NM = (100, 100_000)
MAX_THICKNESS_NM = 1_000_000
SIDES = ("reflected", "transmitted")  # in the order of the solvers' arrays

type AnyCasePolarisation = Annotated[
    Polarisation, BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value)
]
type WavelengthNm = Annotated[float, Field(ge=WAVELENGTH_RANGE_NM[0], le=WAVELENGTH_RANGE_NM[1])]
type ThicknessNm = Annotated[float, Field(ge=1, le=MAX_THICKNESS_NM)]
type IncidenceDeg = Annotated[StrictFloat, Field(gt=-90, lt=90)]
type AzimuthDeg = Annotated[StrictFloat, Field(ge=-360, le=360)]


class Layer(Settings):
    """A uniform layer."""

    material: Material
    thickness_nm: float = Field(ge=0, le=MAX_THICKNESS_NM)


class ThicknessRange(Settings):
    """The limits of a thickness that the search designs."""

    min: ThicknessNm
    max: ThicknessNm

    @model_validator(mode="after")
    def _check_order(self) -> Self:
        if self.min >= self.max:
            raise InputError(f"min = {self.min:g} must be less than max = {self.max:g}")
        return self


def _number_or_range(thickness: Any, check_number: ValidatorFunctionWrapHandler) -> Any:
    """Accept a range. A plain union would report each fault twice, once for the form that was not meant."""
    return (
        ThicknessRange(**dict(thickness))
        if isinstance(thickness, Mapping | ThicknessRange)
        else check_number(thickness)
    )


if TYPE_CHECKING:
    type Thickness = float | ThicknessRange
else:
    Thickness = Annotated[
        ThicknessNm, WrapValidator(_number_or_range), PlainSerializer(lambda thickness: thickness)
    ]


def _auto_or_number(value: object, check_number: ValidatorFunctionWrapHandler) -> object:
    """Accept "auto". A plain union would report every bad number twice, once as not being "auto"."""
    return value if value == "auto" else check_number(value)


OR_AUTO = WrapValidator(_auto_or_number), PlainSerializer(lambda value: value)  # annotates a truncation


class Light(Settings):
    """The ways in which a plane wave differs from its problem's own."""

    wavelength_nm: WavelengthNm | None = None
    incidence_deg: IncidenceDeg | None = None
    azimuth_deg: AzimuthDeg | None = None
    polarisation: AnyCasePolarisation | None = None


class Departures(Light):
    """The ways in which an analysis departs from a problem's own light and device."""

    thickness_nm: ThicknessNm | None = None
    edge_bias_nm: float = 0.0


class Target(Light):
    """An order that should carry power under some light. Its score is its efficiency over `share`."""

    order: int | None = Field(default=None, ge=-1000, le=1000)  # the problem's own by default
    side: Literal["transmitted", "reflected"] = "transmitted"
    share: float = Field(default=1.0, ge=1e-6, le=1)
