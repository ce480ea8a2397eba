"""Binary patterns whose solid and void are each made of whole touches of a brush, so that both fit it.

`Painter.paint` follows the generator of Schubert et al., ACS Photonics 9, 2327 (2022). Arrays that the
kernels take are indexed by phase (0 for void, 1 for solid) and then by a touch or a cell, both flattened.
"""

from functools import lru_cache

import numpy as np

from notes_hpc.arrays import Floats, Integers
from notes_hpc.numerics.compiling import compiled
from notes_hpc.problems.density.brush import Size, offsets
from notes_hpc.problems.density.mirrors import images, symmetrised

_UNPAINTED = -1
_LEAST_STRENGTH = 1e-6  # of a logit, against the largest
_MOST_CELLS_IN_A_MOVE = 5

type _Tables = tuple[Integers, Integers]  # for each phase


@compiled
def _block(
    cell: int, change: int, over: Integers, under: Integers, blocks: Integers, covers: Integers
) -> None:
    """Count a cell for or against one phase's touches, and keep count of the free touches over each cell."""
    for touch in over[cell]:
        blocks[touch] += change
        if blocks[touch] == max(change, 0):
            for other in under[touch]:
                covers[other] -= change


@compiled
def _paint(
    rescues: Integers, worth: Floats, order: Integers, under: _Tables, over: _Tables, twins: Integers
) -> Integers:
    """Try the `rescues` while their unpainted cells are worth it, and then every touch in `order`."""
    size = len(twins)
    design, blocks = np.full(size, _UNPAINTED), np.zeros((2, size), np.int64)
    covers = np.empty((2, size), np.int64)
    covers[0], covers[1] = under[0].shape[1], under[1].shape[1]
    forced = np.empty(size, np.int64)  # cells that the other phase can no longer reach
    is_forced = np.zeros(size, np.bool_)
    ranks = np.empty((2, size), np.int64)
    ranks.ravel()[order] = np.arange(2 * size)
    for turn, choice in enumerate(np.concatenate((rescues, order))):
        phase, touch = divmod(choice, size)
        if blocks[phase, touch]:
            continue
        cells = under[phase][touch]
        if turn < len(rescues) and worth[phase][cells[design[cells] == _UNPAINTED]].sum() <= 0:
            continue
        other, waiting = 1 - phase, 0
        while touch >= 0:
            for cell in under[phase][touch]:
                if design[cell] != _UNPAINTED:
                    continue
                for twin in twins[cell]:
                    if design[twin] != _UNPAINTED:
                        continue
                    design[twin] = phase
                    for lost in over[other][twin]:
                        if blocks[other, lost]:
                            continue
                        blocks[other, lost] = 1
                        for reached in under[other][lost]:
                            covers[other, reached] -= 1
                            if not (covers[other, reached] or is_forced[reached]):
                                forced[waiting], is_forced[reached] = reached, True
                                waiting += 1
            # Painting a phase never blocks its own touches, so a forced cell always has one left.
            touch = -1
            while waiting and touch < 0:
                waiting -= 1
                if design[forced[waiting]] == _UNPAINTED:
                    for one in over[phase][forced[waiting]]:
                        if not blocks[phase, one] and (touch < 0 or ranks[phase, one] < ranks[phase, touch]):
                            touch = one
    return design


@compiled
def _sums(values: Floats, under: Integers) -> Floats:
    sums = np.zeros(len(under))
    for touch in range(len(under)):
        for cell in under[touch]:
            sums[touch] += values[cell]
    return sums


@compiled
def _retouch(
    design: Integers,
    gains: Floats,
    order: Integers,
    most: int,
    under: _Tables,
    over: _Tables,
    twins: Integers,
) -> None:
    size = len(design)
    blocks, covers = np.zeros((2, size), np.int64), np.empty((2, size), np.int64)
    covers[0], covers[1] = under[0].shape[1], under[1].shape[1]
    for cell in range(size):
        other = 1 - design[cell]
        _block(cell, 1, over[other], under[other], blocks[other], covers[other])
    changed = np.empty(size, np.int64)
    for choice in order:
        phase, touch = divmod(choice, size)
        count, gain = 0, 0.0
        for cell in under[phase][touch]:
            for twin in twins[cell]:
                if design[twin] != phase:
                    design[twin], changed[count] = phase, twin
                    count += 1
                    gain += gains[twin] * (2 * phase - 1)
        for direction in (1, -1):  # the second pass undoes a move that breaks the other phase
            for cell in changed[:count]:
                _block(
                    cell, direction, over[1 - phase], under[1 - phase], blocks[1 - phase], covers[1 - phase]
                )
                _block(cell, -direction, over[phase], under[phase], blocks[phase], covers[phase])
            if direction > 0 and gain > 0 and ((design == phase) | (covers[1 - phase] > 0)).all():
                most -= 1
                break
            design[changed[:count]] = 1 - phase
        if most <= 0:
            return


class Painter:
    """Paints (x, y) patterns that have a mirror, with one brush for the void and one for the solid."""

    def __init__(self, shape: tuple[int, ...], void: Size, solid: Size, mirror: str) -> None:
        self._shape, self._mirror = shape, mirror
        cells = np.arange(shape[0] * shape[1]).reshape(shape)

        def table(size: Size, sign: int) -> Integers:
            return np.stack([np.roll(cells, sign * one, (0, 1)).ravel() for one in offsets(size)], axis=1)

        self._under = table(void, -1), table(solid, -1)  # the cells of each touch
        over = table(void, 1), table(solid, 1)  # the touches on each cell
        self._tables = self._under, over, images(cells, mirror).reshape(-1, cells.size).T.copy()

    def _totals(self, void: Floats, solid: Floats) -> Floats:
        """Add up one field under each touch of the void, and another under each of the solid."""
        return np.concatenate([_sums(void.ravel(), self._under[0]), _sums(solid.ravel(), self._under[1])])

    def paint(self, logits: Floats) -> Floats:
        """Give a pattern near `logits > 0` that fits both brushes. One that already does is unchanged."""
        logits = symmetrised(logits / (abs(logits).max() or 1), self._mirror).ravel()
        strengths, wanted = abs(logits) + _LEAST_STRENGTH, np.array([logits <= 0, logits > 0])
        overruled = self._totals(*strengths * ~wanted)
        # A feature that is a little too narrow is widened first, or its surroundings would erase it.
        is_clear = (overruled == 0).reshape(2, -1).astype(np.float64)
        is_covered = np.array(list(map(_sums, is_clear, self._tables[1]))) > 0
        worth = strengths * np.where(wanted, 1.0 - is_covered, -1.0)
        gains = self._totals(*worth)
        rescues = np.flatnonzero(gains > 0)
        rescues = rescues[np.argsort(-gains[rescues], kind="stable")]
        order = np.argsort(overruled / self._totals(strengths, strengths), kind="stable")
        design: Integers = _paint(rescues, worth, order, *self._tables)
        return design.reshape(self._shape).astype(np.float64)

    def retouched(self, design: Floats, gains: Floats, moves: int) -> Floats:
        """Add to a painted pattern up to `moves` touches that each change a few cells and keep both fits.

        `gains` is what filling each cell would add to an objective. The best touches for their size go first.
        """
        counts = self._totals(design, 1 - design)
        totals = self._totals(-gains * design, gains * (1 - design))
        useful = np.flatnonzero((counts <= _MOST_CELLS_IN_A_MOVE) & (totals > 0))
        order = useful[np.argsort(-totals[useful] / counts[useful], kind="stable")]
        changed = design.astype(np.int64).ravel()
        _retouch(changed, gains.ravel(), order, moves, *self._tables)
        return changed.reshape(self._shape).astype(np.float64)


painter = lru_cache(maxsize=4)(Painter)
