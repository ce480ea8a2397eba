"""The conditions of a deflector's training data: those that are held out, and the ranges of the rest."""

from collections.abc import Mapping, Sequence

from pydantic import Field, NonNegativeFloat

from notes_hpc.problems.dataset import MAX_COUNT
from notes_hpc.settings import Settings

SUBSTRATE_SLACK = 1.1  # a factor
FAINT_EXTINCTION = 0.05  # silicon's is 0.008 at 750 nm
NO_ROOM = "held_out and its clearances leave no room in the ranges of wavelength_nm and angle_deg"
_ROUNDING = 1e-3  # ranges are written to four digits


class HeldOut(Settings):
    """The keys of [dataset] that keep a deflector's data clear of some wavelengths and angles."""

    held_out: tuple[tuple[float, float], ...] = Field(default=(), max_length=MAX_COUNT)  # [nm, deg] pairs
    clearance_nm: NonNegativeFloat = 15
    clearance_deg: NonNegativeFloat = 2

    def holds_out(self, wavelength_nm: float, angle_deg: float) -> bool:
        """Say whether a condition is within both clearances of a pair."""
        return any(
            abs(wavelength_nm - nm) <= self.clearance_nm and abs(angle_deg - deg) <= self.clearance_deg
            for nm, deg in self.held_out
        )


def is_within(value: float, band: tuple[float, float]) -> bool:
    """Say whether a value lies in a band, as far as the band's rounded ends can tell."""
    return band[0] * (1 - _ROUNDING) <= value <= band[1] * (1 + _ROUNDING)


def departures(ranges: Mapping[str, tuple[float, float, Sequence[float]]]) -> list[str]:
    """Describe each named value that lies outside its range. Each is given as (value, scale, ends)."""
    causes = []
    for name, (here, scale, ends) in ranges.items():
        low, high = scale * min(ends), scale * max(ends)
        if not is_within(here, (low, high)):
            scaled = " at this thickness and cover" if name == "wavelength_nm" and scale != 1 else ""
            causes.append(f"{name} is {here:.4g}, outside {low:.4g} to {high:.4g}{scaled}")
    return causes
