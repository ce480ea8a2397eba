"""A metagrating's settings, their checks, and the stacks, corners and limits that they come to."""

import math
from collections.abc import Mapping
from itertools import product
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PlainSerializer,
    PrivateAttr,
    StrictFloat,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from notes_hpc.errors import InputError
from notes_hpc.problems.base import Problem
from notes_hpc.problems.metagrating import resolution
from notes_hpc.problems.metagrating.objective import Corner, Objective
from notes_hpc.problems.metagrating.stack import Polarisation, Stack
from notes_hpc.problems.optics.materials import Material, refractive_index

MAX_CORNERS, MAX_CELLS = 256, 65_536
WAVELENGTH_RANGE_NM = (100, 100_000)
USUAL_STACK: Mapping[str, Any] = {
    "thickness_nm": 325.0,
    "substrate": 1.45,
    "cover": 1.0,
    "order": 1,
    "polarisation": "TM",
}
_CORNER_LISTS = ("edge_bias_nm", "thickness_offset_nm", "wavelength_offset_nm", "polarisations")

type Several[Value] = Annotated[tuple[Value, ...], Field(min_length=1, max_length=MAX_CORNERS)] | None
type AnyCasePolarisation = Annotated[
    Polarisation, BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value)
]


def _auto_or_number(orders: object, check_number: ValidatorFunctionWrapHandler) -> object:
    """Accept "auto". A plain union would report every bad number twice, once as not being "auto"."""
    return orders if orders == "auto" else check_number(orders)


if TYPE_CHECKING:
    type Orders = int | Literal["auto"]
else:
    Orders = Annotated[
        int,
        Field(ge=1, le=resolution.MAX_ORDERS),
        WrapValidator(_auto_or_number),
        PlainSerializer(lambda orders: orders),
    ]


class GratingSpecification(Problem):
    neutral_values: ClassVar[Mapping[str, object]] = {
        **USUAL_STACK,
        **dict.fromkeys(("min_ridge_nm", "min_gap_nm"), 0),
        **dict.fromkeys(("period_nm", "optimise_for", "offset_materials", *_CORNER_LISTS)),
    }

    wavelength_nm: float = Field(ge=WAVELENGTH_RANGE_NM[0], le=WAVELENGTH_RANGE_NM[1])
    angle_deg: StrictFloat | None = Field(default=None, ge=1, lt=90)
    period_nm: StrictFloat | None = Field(default=None, gt=0)
    material: Material
    thickness_nm: float = Field(default=USUAL_STACK["thickness_nm"], ge=1, le=1_000_000)
    substrate: float = Field(default=USUAL_STACK["substrate"], ge=0.1, le=10)
    cover: float = Field(default=USUAL_STACK["cover"], ge=0.1, le=10)
    order: int = Field(default=USUAL_STACK["order"], ge=-20, le=20)
    polarisation: AnyCasePolarisation = USUAL_STACK["polarisation"]

    min_ridge_nm: float = Field(default=0, ge=0)
    min_gap_nm: float = Field(default=0, ge=0)

    edge_bias_nm: Several[StrictFloat] = None
    thickness_offset_nm: Several[StrictFloat] = None
    wavelength_offset_nm: Several[StrictFloat] = None
    offset_materials: Several[Material] = None  # one for each wavelength offset, in place of `material`
    polarisations: Several[AnyCasePolarisation] = None
    optimise_for: Literal["worst", "mean", "nominal"] | None = None  # the worst, if there are corners

    cells: int = Field(
        default=resolution.USUAL_CELLS, ge=2, le=MAX_CELLS
    )  # the default grows with the period
    orders: Orders = "auto"
    solver: Literal["auto", "modal", "meent"] = "auto"

    # These travel with the problem, so workers never read a table.
    _stack: Stack = PrivateAttr()
    _offset_indices: tuple[complex, ...] = PrivateAttr()
    _listed_corners: tuple[Corner, ...] = PrivateAttr()
    _search_orders: int = PrivateAttr()

    @model_validator(mode="after")
    def _resolve(self) -> Self:
        self._stack = Stack(
            wavelength_nm=self.wavelength_nm,
            period_nm=self._checked_period_nm(),
            thickness_nm=self.thickness_nm,
            index=refractive_index(self.material, self.wavelength_nm),
            substrate_index=self.substrate,
            cover_index=self.cover,
            target_order=self.order,
            orders=0,
            polarisation=self.polarisation,
        )
        if "cells" not in self.model_fields_set:
            self.__dict__["cells"] = min(resolution.default_cells(self.stack), MAX_CELLS)
        if max(self.min_ridge_nm, self.min_gap_nm) > self.stack.period_nm or sum(self.min_cells) > self.cells:
            raise InputError(
                f"min_ridge_nm = {self.min_ridge_nm:g} and min_gap_nm = {self.min_gap_nm:g}, each rounded up "
                f"to whole cells, do not fit in the period: {self.cells} cells, {self.stack.period_nm:g} nm"
            )
        self._offset_indices = self._checked_offset_indices()
        corners = self._checked_corners()
        stacks = [self.stack, *(corner.stack for corner in corners)]
        self._search_orders = max(map(resolution.search_orders, stacks))
        if self.orders == "auto":
            resolution.check_reach(self._search_orders, resolution.most_orders(stacks))
        orders = self._search_orders if self.orders == "auto" else self.orders
        self._stack = self.stack._replace(orders=orders)
        self._listed_corners = Objective(corners).at_orders(orders).corners
        return self

    def _checked_period_nm(self) -> float:
        if not self.order:
            raise InputError("order = 0 deflects nothing: choose a positive or a negative order")
        if self.orders != "auto" and abs(self.order) > self.orders:
            raise InputError(f"order = {self.order} is not among those kept by orders = {self.orders}")
        if self.period_nm is None:
            if self.angle_deg is None:
                raise InputError("angle_deg or period_nm is required")
            return self._grazing_period_nm(self.wavelength_nm) / math.sin(math.radians(self.angle_deg))
        if self.angle_deg is not None:
            raise InputError("give angle_deg or period_nm, not both: each fixes the other")
        self._check_propagation(self.wavelength_nm, self.period_nm)
        if self._grazing_period_nm(self.wavelength_nm) < self.period_nm * math.sin(math.radians(0.999)):
            raise InputError(f"period_nm = {self.period_nm:g} deflects order {self.order} by less than 1 deg")
        return self.period_nm

    def _grazing_period_nm(self, wavelength_nm: float) -> float:
        return abs(self.order) * wavelength_nm / self.cover

    def _check_propagation(self, wavelength_nm: float, period_nm: float) -> None:
        if period_nm <= (least_nm := self._grazing_period_nm(wavelength_nm)):
            raise InputError(
                f"order {self.order} is evanescent in the cover at {wavelength_nm:g} nm, and carries no "
                f"power: the period is {period_nm:g} nm, and must exceed {least_nm:g} nm"
            )

    def _checked_offset_indices(self) -> tuple[complex, ...]:
        wavelengths_nm = [self.wavelength_nm + offset for offset in self.wavelength_offset_nm or ()]
        materials = self.offset_materials or [self.material] * len(wavelengths_nm)
        if len(materials) != len(wavelengths_nm):
            raise InputError("offset_materials needs one material for each value of wavelength_offset_nm")
        for wavelength_nm in wavelengths_nm:
            if not WAVELENGTH_RANGE_NM[0] <= wavelength_nm <= WAVELENGTH_RANGE_NM[1]:
                raise InputError(f"wavelength_offset_nm leads to {wavelength_nm:g} nm, which is out of range")
            try:
                self._check_propagation(wavelength_nm, self.stack.period_nm)
            except InputError as error:
                raise InputError(f"wavelength_offset_nm, which is added to wavelength_nm: {error}") from None
        return tuple(map(refractive_index, materials, wavelengths_nm))

    def _checked_corners(self) -> tuple[Corner, ...]:
        lists = [values for name in _CORNER_LISTS if (values := getattr(self, name))]
        if not lists:
            if self.optimise_for:
                raise InputError(f"optimise_for needs corners: list one of {', '.join(_CORNER_LISTS)}")
            return ()
        if (count := math.prod(map(len, lists))) > MAX_CORNERS:
            raise InputError(f"the lists make {count:,} corners; the limit is {MAX_CORNERS}")
        stack, biases_nm = self.stack, self.edge_bias_nm or (0.0,)
        if (bias_nm := max(map(abs, biases_nm))) >= stack.period_nm / 4:
            raise InputError(f"an edge_bias_nm of {bias_nm:g} is not under a quarter of the period")
        if (offset_nm := max(map(abs, self.thickness_offset_nm or (0.0,)))) >= self.thickness_nm:
            raise InputError(
                f"thickness_offset_nm is added to thickness_nm = {self.thickness_nm:g}, "
                f"and must be smaller than it, not {offset_nm:g}"
            )
        lights = zip(self.wavelength_offset_nm or (0.0,), self._offset_indices or (stack.index,), strict=True)
        stacks = (
            stack._replace(
                wavelength_nm=stack.wavelength_nm + redder_nm,
                index=index,
                thickness_nm=stack.thickness_nm + thicker_nm,
                polarisation=polarisation,
            )
            for (redder_nm, index), thicker_nm, polarisation in product(
                lights, self.thickness_offset_nm or (0.0,), self.polarisations or (self.polarisation,)
            )
        )
        return tuple(Corner(*pair) for pair in product(stacks, biases_nm))

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Validated afresh, or a new wavelength or material would keep the old index."""
        if not update:
            return super().model_copy(deep=deep)
        return type(self)(**{**{name: getattr(self, name) for name in self.model_fields_set}, **update})

    def coarse(self) -> Self | None:
        """The same grating at the orders of its search, unless the job states its own."""
        return self._at_search_orders(self._search_orders) if self.orders == "auto" else None

    def converged(self) -> Self:
        """The same grating with `orders = "auto"`, whose scores are NaN where they do not converge."""
        return self._at_search_orders("auto")

    def _at_search_orders(self, setting: Orders) -> Self:
        copy = self.model_copy()  # not validated afresh, since a worker may lack the material's table
        copy.__dict__["orders"] = setting
        copy._stack = self.stack._replace(orders=self._search_orders)
        copy._listed_corners = Objective(self.listed_corners).at_orders(self._search_orders).corners
        return copy

    def with_period(self, period_nm: float) -> Self:
        """The same materials and light, as for a layout whose period is snapped to a grid."""
        return type(self)(**self.identity() | {"angle_deg": None, "period_nm": period_nm})

    def identity(self) -> dict[str, Any]:
        def plain(index: complex) -> float | list[float]:
            return [index.real, index.imag] if index.imag else index.real

        resolved: dict[str, Any] = {
            "material": plain(self.stack.index),
            "solver": "modal" if self.solver == "auto" else self.solver,
        }
        if self._offset_indices:
            resolved["offset_materials"] = list(map(plain, self._offset_indices))
        if self.listed_corners:
            resolved["optimise_for"] = self.optimise_for or "worst"
        return super().identity() | resolved

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.cells,)

    @property
    def stack(self) -> Stack:
        """The nominal one."""
        return self._stack

    @property
    def exit_angle_deg(self) -> float:
        """In the cover, from the normal towards increasing cell index."""
        sine = self._grazing_period_nm(self.wavelength_nm) / self.stack.period_nm
        return math.copysign(self.angle_deg or math.degrees(math.asin(sine)), self.order)

    def width_nm(self, cells: int) -> float:
        return cells * self.stack.period_nm / self.cells

    @property
    def min_cells(self) -> tuple[int, int]:
        """The fewest cells that a ridge may have, and a gap."""

        def fewest(limit_nm: float) -> int:
            if not limit_nm:
                return 1
            nearest = max(1, round(limit_nm / self.width_nm(1)))
            return nearest + (self.width_nm(nearest) < limit_nm)

        return fewest(self.min_ridge_nm), fewest(self.min_gap_nm)

    @property
    def listed_corners(self) -> tuple[Corner, ...]:
        """Every combination of the listed values, whether they are optimised for or only assessed."""
        return self._listed_corners

    @property
    def objective(self) -> Objective:
        if self.optimise_for == "nominal" or not (corners := self.listed_corners):
            return Objective((Corner(self.stack),), converges=self.orders == "auto")
        return Objective(corners, takes_worst=self.optimise_for != "mean", converges=self.orders == "auto")

    @property
    def corners(self) -> int:
        return len(self.objective.corners)

    def describe_objective(self) -> str:
        share = f"share of the incident power that leaves into the cover in order {self.order:+}"
        if self.objective.corners == (Corner(self.stack),):
            return f"the {share}"
        lists = "; ".join(
            f"{name} = {list(values)}" for name in _CORNER_LISTS if (values := getattr(self, name))
        )
        return f"the {'least' if self.objective.takes_worst else 'mean'} {share}, over {lists}"
