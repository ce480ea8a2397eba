"""What every patterned layer in a stack has: its materials, its light, its targets and its corners."""

import math
from abc import abstractmethod
from collections.abc import Mapping
from contextvars import copy_context
from itertools import product
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, PrivateAttr, StrictFloat

from notes_hpc.arrays import Complexes, Floats
from notes_hpc.errors import InputError
from notes_hpc.problems.base import Problem
from notes_hpc.problems.optics.light import Polarisation
from notes_hpc.problems.optics.materials import Material, is_file, refractive_index
from notes_hpc.problems.optics.scoring import Scoring
from notes_hpc.problems.optics.tables import (
    WAVELENGTH_RANGE_NM,
    AnyCasePolarisation,
    AzimuthDeg,
    Departures,
    IncidenceDeg,
    Layer,
    Light,
    Target,
    Thickness,
    ThicknessRange,
    WavelengthNm,
)
from notes_hpc.problems.optics.uniform_layers import UniformLayer
from notes_hpc.problems.scalars import Ranges
from notes_hpc.settings import files_located_by, locate_file

MAX_CORNERS, MAX_TARGETS, MAX_LAYERS = 256, 256, 200
CORNER_LISTS = ("edge_bias_nm", "thickness_offset_nm", "wavelength_offset_nm", "polarisations")
USUAL_DEVICE: Mapping[str, Any] = {
    "thickness_nm": 325.0,
    "substrate": 1.45,
    "cover": 1.0,
    "polarisation": "TM",
}
OWN_LIGHT = Target()
_corner_lists = attrgetter(*CORNER_LISTS)
_LAYER_LISTS = ("layers_before", "layers_after")
_NO_LAYERS = dict.fromkeys(_LAYER_LISTS, ())

type Several[Value] = Annotated[tuple[Value, ...], Field(min_length=1, max_length=MAX_CORNERS)] | None


class Variation(NamedTuple):
    """One corner: how the device as made, and its light, depart from the nominal ones."""

    redder_nm: float = 0.0
    material: Material | None = None  # in place of the problem's
    thicker_nm: float = 0.0
    polarisation: Polarisation | None = None
    bias_nm: float = 0.0  # every edge moves this far out of the material


_NOMINAL = Variation()


def fills_of(logits: Floats) -> Floats:
    """Give the grey fills that stand in for a thresholded design where a gradient is needed."""
    return 0.5 + 0.5 * np.tanh(logits / 2)


def _usual(name: str) -> Any:
    """A default that is not checked again for every point of a sweep."""
    return Field(default=USUAL_DEVICE[name], validate_default=False)


class OpticalProblem(Problem):
    """Settings of a patterned layer among uniform ones, lit by plane waves through its substrate."""

    neutral_values: ClassVar[Mapping[str, object]] = {
        **USUAL_DEVICE,
        **dict.fromkeys(("min_ridge_nm", "min_gap_nm", "incidence_deg", "azimuth_deg"), 0),
        **dict.fromkeys(("gap", "targets", "optimise_for", "offset_materials", *CORNER_LISTS)),
        **{name: [] for name in _LAYER_LISTS},
    }

    wavelength_nm: WavelengthNm
    incidence_deg: IncidenceDeg = 0.0
    azimuth_deg: AzimuthDeg = 0.0
    polarisation: AnyCasePolarisation = _usual("polarisation")
    targets: Annotated[tuple[Target, ...], Field(min_length=1, max_length=MAX_TARGETS)] | None = None

    material: Material
    thickness_nm: Thickness = _usual("thickness_nm")
    substrate: Material = _usual("substrate")
    cover: Material = _usual("cover")
    gap: Material | None = None  # the cover by default
    layers_before: tuple[Layer, ...] = Field(default=(), max_length=MAX_LAYERS)
    layers_after: tuple[Layer, ...] = Field(default=(), max_length=MAX_LAYERS)

    min_ridge_nm: float = Field(default=0, ge=0)
    min_gap_nm: float = Field(default=0, ge=0)

    edge_bias_nm: Several[StrictFloat] = None
    thickness_offset_nm: Several[StrictFloat] = None
    wavelength_offset_nm: Several[StrictFloat] = None
    offset_materials: Several[Material] = None  # one for each wavelength offset, in place of `material`
    polarisations: Several[AnyCasePolarisation] = None
    optimise_for: Literal["worst", "mean", "nominal"] | None = None  # the worst, of several scores

    # Both travel with the problem, so that a worker never reads a table.
    _indices: dict[tuple[str, float], complex] = PrivateAttr(default_factory=dict)  # by name and wavelength
    _files: dict[str, Path] = PrivateAttr(default_factory=dict)

    @property
    def scalars(self) -> Ranges:
        thickness = self.thickness_nm
        return (
            {"thickness_nm": (thickness.min, thickness.max)} if isinstance(thickness, ThicknessRange) else {}
        )

    @property
    def thickness_range_nm(self) -> tuple[float, float]:
        """The least and the greatest thickness of the patterned layer. They differ if it is designed."""
        thickness = self.thickness_nm
        return (
            (thickness.min, thickness.max)
            if isinstance(thickness, ThicknessRange)
            else (thickness, thickness)
        )

    def with_scalars(self, values: Mapping[str, Any]) -> Self:
        return self.with_thickness(values["thickness_nm"]) if self.scalars else self

    def why_no_gradient(self) -> str:
        if self.scalars and self.constraint_names:
            return "constraints have no gradient by a designed thickness: state thickness_nm as one number"
        return super().why_no_gradient()

    @abstractmethod
    def with_thickness(self, thickness_nm: float) -> Self:
        """Give the same device with the patterned layer at this thickness."""

    def made_with(self, thickness_nm: float | None) -> Self:
        """Give the device at a definite thickness, which is required if it is designed."""
        if thickness_nm is not None:
            return self.with_thickness(Departures(thickness_nm=thickness_nm).thickness_nm or math.nan)
        if self.scalars:
            raise InputError(
                "this device's thickness is designed, so give thickness_nm: a run's is in its table"
            )
        return self

    def merit(self, amplitudes: Complexes) -> float:
        """Define this in a subclass to maximise your own function of the targets' complex amplitudes.

        `amplitudes` has the shape (targets, 2): each target's part in the incident polarisation, and its
        crossed part. The squares of their magnitudes add up to the target's efficiency.
        """
        raise NotImplementedError

    @property
    def has_own_merit(self) -> bool:
        """Whether a subclass defines `merit`."""
        return type(self).merit is not OpticalProblem.merit

    @property
    def objective_label(self) -> str:
        if self.objective_name != "efficiency":
            return self.objective_name
        if self.has_own_merit:
            return "merit"
        has_shares = any(target.share != 1 for target in self.targets or ())
        return "efficiency over share" if has_shares else self.objective_name

    def index_of(self, material: Material, wavelength_nm: float) -> complex:
        """Give a material's n + ik, from the file that the job found if it names one."""
        if not isinstance(material, str):
            return refractive_index(material, wavelength_nm)
        indices, files = self._indices, self._files
        if (material, wavelength_nm) not in indices:
            if is_file(material) and material not in files:
                files[material] = locate_file(material)
            with files_located_by(files.__getitem__):
                indices[material, wavelength_nm] = refractive_index(material, wavelength_nm)
        return indices[material, wavelength_nm]

    def stack_under(self, light: Light = OWN_LIGHT, variation: Variation = _NOMINAL) -> dict[str, Any]:
        """Resolve the device under one light and at one corner, as the fields that every solver's stack has.

        A thickness that is still to be designed is taken at its greatest.
        """
        wavelength_nm = (light.wavelength_nm or self.wavelength_nm) + variation.redder_nm
        if not WAVELENGTH_RANGE_NM[0] <= wavelength_nm <= WAVELENGTH_RANGE_NM[1]:
            raise InputError(f"wavelength_offset_nm leads to {wavelength_nm:g} nm, which is out of range")
        substrate = self.index_of(self.substrate, wavelength_nm)
        cover = self.index_of(self.cover, wavelength_nm)
        if substrate.imag:
            raise InputError(
                f"substrate absorbs at {wavelength_nm:g} nm, with k = {substrate.imag:.3g}, but the light"
                " comes through it: give it a lossless index, and put what absorbs in layers_before"
            )
        layers = {
            name: tuple(
                UniformLayer(self.index_of(layer.material, wavelength_nm), layer.thickness_nm)
                for layer in getattr(self, name)
            )
            for name in _LAYER_LISTS
            if getattr(self, name)
        }
        return (
            _NO_LAYERS
            | layers
            | {
                "wavelength_nm": wavelength_nm,
                "thickness_nm": self.thickness_range_nm[1] + variation.thicker_nm,
                "index": self.index_of(variation.material or self.material, wavelength_nm),
                "substrate_index": substrate.real,
                "cover_index": cover if cover.imag else cover.real,
                "gap_index": None if self.gap is None else self.index_of(self.gap, wavelength_nm),
                "polarisation": light.polarisation or variation.polarisation or self.polarisation,
                "incidence_deg": self.incidence_deg if light.incidence_deg is None else light.incidence_deg,
                "azimuth_deg": self.azimuth_deg if light.azimuth_deg is None else light.azimuth_deg,
            }
        )

    def design_lights(self) -> list[dict[str, Any]]:
        """List the light of each target, at each listed polarisation, by the names that `Light` has."""
        stacks = (
            self.stack_under(target, Variation(polarisation=polarisation))
            for target in self.targets or (OWN_LIGHT,)
            for polarisation in self.polarisations or (None,)
        )
        return [{name: stack[name] for name in Light.model_fields} for stack in stacks]

    def variations(self) -> list[Variation]:
        """List every combination of the corner settings, after checking them. It is empty without any."""
        if self.offset_materials and len(self.offset_materials) != len(self.wavelength_offset_nm or ()):
            raise InputError("offset_materials needs one material for each value of wavelength_offset_nm")
        lists = list(filter(None, _corner_lists(self)))
        if not lists:
            if self.optimise_for and not self.targets:
                raise InputError(
                    f"optimise_for needs corners: list targets, or one of {', '.join(CORNER_LISTS)}"
                )
            return []
        if (count := math.prod(map(len, lists))) > MAX_CORNERS:
            raise InputError(f"the lists make {count:,} corners; the limit is {MAX_CORNERS}")
        if self.offset_materials and self._has_several_lights():
            raise InputError(
                "offset_materials cannot serve targets at other wavelengths: give material a table"
            )
        least_nm = self.thickness_range_nm[0]
        if (offset_nm := max(map(abs, self.thickness_offset_nm or (0.0,)))) >= least_nm:
            raise InputError(
                f"thickness_offset_nm is added to thickness_nm = {least_nm:g}, "
                f"and must be smaller than it, not {offset_nm:g}"
            )
        redder_nm = self.wavelength_offset_nm or (0.0,)
        colours = zip(redder_nm, self.offset_materials or [None] * len(redder_nm), strict=True)
        polarisations: tuple[Polarisation | None, ...] = self.polarisations or (None,)
        combinations = product(
            colours, self.thickness_offset_nm or (0.0,), polarisations, self.edge_bias_nm or (0.0,)
        )
        return [
            Variation(offset_nm, material, thicker_nm, polarisation, bias_nm)
            for (offset_nm, material), thicker_nm, polarisation, bias_nm in combinations
        ]

    def _describe(self, scoring: Scoring, order: str) -> str:
        lists = [f"{len(self.targets)} targets"] if self.targets else []
        if self.optimise_for != "nominal":
            lists += [f"{name} = {list(values)}" for name in CORNER_LISTS if (values := getattr(self, name))]
        if self.has_own_merit:
            score = f"merit that {type(self).__name__} defines"
        elif self.targets:
            score = "efficiency of a target, over its share"
        else:
            score = f"share of the incident power that leaves into the cover in order {order}"
        if len(scoring.readings) == 1 or not lists:
            return f"the {score}"
        return f"the {'least' if scoring.takes_worst else 'mean'} {score}, over {'; '.join(lists)}"

    def _has_several_lights(self) -> bool:
        return any(target.wavelength_nm not in (None, self.wavelength_nm) for target in self.targets or ())

    def identity(self) -> dict[str, Any]:
        """Stand each named material's indices in for its name, so that ids follow a table's contents."""
        lights_nm = {one.wavelength_nm or self.wavelength_nm for one in (OWN_LIGHT, *(self.targets or ()))}
        offsets_nm = self.wavelength_offset_nm or ()
        used_nm = sorted({light_nm + offset_nm for light_nm in lights_nm for offset_nm in (0, *offsets_nm)})

        def resolved(material: Material, wavelengths_nm: list[float] = used_nm) -> Any:
            if isinstance(material, float):
                return material
            indices = [self.index_of(material, wavelength_nm) for wavelength_nm in wavelengths_nm]
            if len(set(indices)) > 1:
                return [
                    [nm, index.real, index.imag] for nm, index in zip(wavelengths_nm, indices, strict=True)
                ]
            return [indices[0].real, indices[0].imag] if indices[0].imag else indices[0].real

        identity = super().identity()
        for name in identity.keys() & {"substrate", "cover", "gap"}:
            identity[name] = resolved(getattr(self, name))
        for name in identity.keys() & _LAYER_LISTS:
            for layer, table in zip(getattr(self, name), identity[name], strict=True):
                table["material"] = resolved(layer.material)
        identity["material"] = resolved(
            self.material, used_nm if len(lights_nm) > 1 else [self.wavelength_nm]
        )
        if offsets_nm and len(lights_nm) == 1:
            materials = self.offset_materials or [self.material] * len(offsets_nm)
            identity["offset_materials"] = [
                resolved(material, [self.wavelength_nm + offset_nm])
                for material, offset_nm in zip(materials, offsets_nm, strict=True)
            ]
        if self.targets or any(_corner_lists(self)):
            identity["optimise_for"] = self.optimise_for or "worst"
        return identity

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """Copy the problem. Changed settings are validated afresh, or it would keep its old indices."""
        if not update:
            return super().model_copy(deep=deep)
        given = {name: getattr(self, name) for name in self.model_fields_set}
        outside = copy_context()
        with files_located_by(lambda name: self._files.get(name) or outside.run(locate_file, name)):
            return type(self)(**given | dict(update))
