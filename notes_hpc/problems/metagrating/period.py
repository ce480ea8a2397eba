"""The grating equation: the period that an angle needs, and the directions in which orders leave."""

import math

import numpy as np

from notes_hpc.errors import InputError
from notes_hpc.problems.metagrating.stack import Stack
from notes_hpc.problems.optics.light import TRANSMITTED, direction_deg, incident_wavevector

_MAX_PERIOD_WAVELENGTHS = 100
_LEAST_DEFLECTION_DEG = 0.999  # a high order may have a longer period, as long as it is deflected this far


def _incident(stack: Stack) -> tuple[float, float]:
    return incident_wavevector(stack.substrate_index, stack.incidence_deg, stack.azimuth_deg)


def checked_period_nm(stack: Stack, angle_deg: float | None, period_nm: float | None) -> float:
    """Give the stated period, or the one that sends the target order into the cover at `angle_deg`."""
    order, cover = stack.target_order, stack.cover_index.real
    if angle_deg is not None and period_nm is not None:
        raise InputError("give angle_deg or period_nm, not both: each fixes the other")
    if period_nm is None:
        if angle_deg is None:
            raise InputError("angle_deg or period_nm is required")
        if not order:
            raise InputError("order = 0 deflects nothing, so angle_deg cannot set the period: give period_nm")
        if stack.cover_index.imag:
            raise InputError(
                "the cover absorbs, so no order leaves into it and angle_deg cannot set the period:"
                " give period_nm"
            )
        period_nm = _period_for_angle_nm(stack, angle_deg)
    longest_nm = stack.wavelength_nm * max(
        _MAX_PERIOD_WAVELENGTHS, abs(order) / cover / math.sin(math.radians(_LEAST_DEFLECTION_DEG))
    )
    if period_nm > longest_nm:
        raise InputError(
            f"the period, {period_nm:g} nm, is over {_MAX_PERIOD_WAVELENGTHS} wavelengths, and deflects"
            f" order {order} by less than 1 deg"
        )
    return period_nm


def _period_for_angle_nm(stack: Stack, angle_deg: float) -> float:
    order, cover, sine = stack.target_order, stack.cover_index.real, math.sin(math.radians(angle_deg))
    if not stack.incidence_deg:
        return abs(order) * stack.wavelength_nm / cover / sine
    kx, ky = _incident(stack)
    squared = (cover * sine) ** 2 - ky**2
    if squared < 0 or (kick := math.sqrt(squared) - math.copysign(1, order) * kx) <= 0:
        raise InputError(
            f"no period sends order {order} to angle_deg = {angle_deg:g} under this incidence, since the"
            " light already leaves at a larger angle: give period_nm, or an order of the other sign"
        )
    return abs(order) * stack.wavelength_nm / kick


def exit_angle_deg(stack: Stack, side: int, order: int) -> float:
    """Give an order's angle from the normal, positive towards increasing x, or NaN if it is evanescent."""
    kx, ky = _incident(stack)
    index = stack.cover_index.real if side == TRANSMITTED else stack.substrate_index
    return float(
        direction_deg(np.array([kx + order * stack.wavelength_nm / stack.period_nm]), ky, index)[0][0]
    )


def propagates(stack: Stack, side: int, order: int) -> bool:
    """Say whether an order can carry power away. None does into a cover that absorbs."""
    kx, ky = _incident(stack)
    index = stack.cover_index if side == TRANSMITTED else stack.substrate_index
    return not index.imag and math.hypot(kx + order * stack.wavelength_nm / stack.period_nm, ky) < index.real


def check_propagation(stack: Stack, side: int, order: int) -> None:
    """Refuse a target that can carry no power, and say what period it would need."""
    if propagates(stack, side, order):
        return
    medium, index = (
        ("cover", stack.cover_index) if side == TRANSMITTED else ("substrate", stack.substrate_index)
    )
    if index.imag:
        raise InputError(f"the cover absorbs at {stack.wavelength_nm:g} nm, so no order is transmitted")
    kx, ky = _incident(stack)
    # The order's own wavenumber must lie between these, on either side of what the light brings.
    reach, along = math.sqrt(max(0, index.real**2 - ky**2)), math.copysign(1, order) * kx
    advice = "no period helps under this incidence"
    if order and reach > max(0, along):
        is_short = abs(order) * stack.wavelength_nm / stack.period_nm + along > 0
        limit_nm = abs(order) * stack.wavelength_nm / (reach - along if is_short else -reach - along)
        rule = "exceed" if is_short else "be under"
        advice = f"the period is {stack.period_nm:g} nm, and must {rule} {limit_nm:g} nm"
    raise InputError(
        f"order {order} is evanescent in the {medium} at {stack.wavelength_nm:g} nm,"
        f" and carries no power: {advice}"
    )
