"""A binary grating as ridges and gaps, measured around the period.

`widths` alternate ridge, gap, ridge, gap and so on, as fractions of the period. `ridges` are rows of
[start, end] in the same unit.
"""

import numpy as np

from notes_hpc.arrays import Floats, Integers, Singles

_TOUCHING = 1e-12  # of the period: ridges that only rounding keeps apart are one


def runs(design: Floats | Singles) -> tuple[Integers, Integers]:
    """Give the first cell and the length of each ridge and gap, from a ridge on, if there are any."""
    solid = design > 0.5
    starts = np.flatnonzero(solid != np.roll(solid, 1))
    if len(starts) and not solid[starts[0]]:
        starts = np.roll(starts, -1)
    return starts, (np.roll(starts, -1) - starts) % len(design)


def narrowest_cells(design: Floats) -> tuple[int, int]:
    """Give the narrowest ridge and gap, in cells. In a uniform design both are the whole period."""
    lengths = runs(design)[1]
    return int(lengths[::2].min(initial=len(design))), int(lengths[1::2].min(initial=len(design)))


def design_of(widths: Floats, cells: int) -> Floats:
    """Give the binary design whose edges are the cell boundaries nearest to those of `widths`."""
    features: Integers = np.searchsorted(widths.cumsum(), (np.arange(cells) + 0.5) / cells)
    return np.where(features % 2, 0.0, 1.0)


def ridges_of(design: Floats) -> Floats:
    """Give a design's ridges. One that crosses the period's end is one row, which ends beyond 1."""
    starts, lengths = (values[::2] for values in runs(design))
    if not len(starts) and design[0] > 0.5:
        return np.array([[0.0, 1.0]])
    return np.stack([starts, starts + lengths], axis=1) / len(design)


def moved_ridges(ridges: Floats, bias: float) -> Floats:
    """Move every edge `bias` periods out of its ridge, and drop the ridges that this closes."""
    if len(ridges) == 1 and ridges[0, 1] - ridges[0, 0] >= 1:  # a uniform layer has no edge
        return ridges
    moved = ridges + np.array([-bias, bias])
    return np.asarray(moved[moved[:, 1] > moved[:, 0]])


def _edges(ridges: Floats) -> Floats:
    """The ends and starts, in turn, of what ridges in any order come to. A uniform layer has none."""
    if not len(ridges):
        return np.empty(0)
    ridges = ridges - np.floor(ridges[:, :1])
    starts, ends = ridges[np.argsort(ridges[:, 0])].T
    reach = np.maximum.accumulate(np.maximum(ends, ends.max() - 1))
    gaps = np.stack([reach, np.append(starts[1:], starts[0] + 1)], axis=1)
    return np.asarray(gaps[gaps[:, 1] - gaps[:, 0] > _TOUCHING].ravel())


def widths_of(ridges: Floats) -> Floats:
    """Give the widths of ridges that may overlap or wrap. A uniform layer has one width, and one of zero."""
    ridges = ridges[ridges[:, 1] > ridges[:, 0]]
    if not len(edges := _edges(ridges)):
        return np.array([1.0, 0.0] if len(ridges) else [0.0, 1.0])
    return np.diff(edges, prepend=edges[-1] - 1)


def first_edge(ridges: Floats) -> float:
    """Give where the first of `widths_of` starts, in periods, for a layer that is not uniform."""
    return float(_edges(ridges[ridges[:, 1] > ridges[:, 0]])[-1] - 1)


def blurred(values: Floats, spread_periods: float) -> Floats:
    """Blur around the period with a Gaussian, along the last axis. The blur is its own transpose."""
    spectrum = np.fft.rfft(values)
    harmonics = np.arange(spectrum.shape[-1])
    return np.fft.irfft(spectrum * np.exp(-2 * (np.pi * spread_periods * harmonics) ** 2), values.shape[-1])


def aligned[Design: (Floats, Singles)](design: Design) -> Design:
    """Roll a design so that its widest ridge is centred on the origin, which changes no efficiency."""
    starts, lengths = runs(design)
    if not len(starts):
        return design
    # Ties go by the features that follow, so that every roll of a design gives the same result.
    _, widest = max((np.roll(lengths, -ridge).tolist(), ridge) for ridge in range(0, len(starts), 2))
    return np.roll(design, -(starts[widest] + lengths[widest] // 2))
