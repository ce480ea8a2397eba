"""Checks that a layout can be optimised on a grid. Void is slightly stiff, so a solver would not notice."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from notes_hpc.arrays import Booleans
from notes_hpc.problems.elasticity.layout.description import Layout, LoadCase
from notes_hpc.problems.elasticity.layout.shapes import Grid, Shape, elements_around


@lru_cache(maxsize=64)
def first_fault(layout: Layout, width: int, height: int) -> str:
    """Say why the layout cannot be optimised on this grid, or give an empty string."""
    return next(_faults(layout, Grid(layout.size, width, height)), "")


def _faults(layout: Layout, grid: Grid) -> Iterator[str]:
    """Each check may assume that those before it passed."""
    (size_x, size_y), resolution = grid.size, f"{grid.width} x {grid.height}"
    if abs(grid.width * size_y - grid.height * size_x) > (size_x + size_y) / 2:
        yield (
            f"elements are square, so a grid of {resolution} does not fit size = [{size_x:g}, {size_y:g}]: "
            f"height = {grid.height} goes with width = {grid.height * size_x / size_y:.0f}"
        )
    numbers = layout.region_numbers(grid)
    counts = np.bincount(numbers[numbers >= 0], minlength=len(layout.regions))
    for number in np.flatnonzero(counts == 0).tolist():
        if layout.regions[number].elements(grid)[1].any():
            yield f"regions.{number} is wholly covered by later regions at {resolution}"
        yield f"regions.{number} {_vanishes(grid)}"
    if counts.sum() == numbers.size:
        yield "the regions leave no element to design"

    material = ~layout.filled(numbers, "void")
    on_material, fixed = elements_around(material) > 0, layout.fixed(grid)
    for number, support in enumerate(layout.supports):
        yield from _misplaced(f"supports.{number}", support, grid)
        window, shares = support.nodes(grid)
        if not shares[on_material[window]].any():
            yield f"supports.{number} touches only forced void at {resolution}"
    if not layout.load_cases:
        yield "load_cases is empty"
    for number, case in enumerate(layout.load_cases):
        yield from _load_faults(f"load_cases.{number}", case, grid, on_material, fixed)
    yield from _loose_parts(material, fixed, grid)


def _vanishes(grid: Grid) -> str:
    return (
        f"covers no element's centre at {grid.width} x {grid.height}, where elements are "
        f"{grid.size[1] / grid.height:.3g} long: check its place, enlarge it or refine the grid"
    )


def _misplaced(name: str, shape: Shape, grid: Grid) -> Iterator[str]:
    for axis, span, size in zip("xy", (shape.x, shape.y), grid.size, strict=True):
        for end in span or ():
            if not 0 <= end <= size:
                yield f"{name} has {axis} = {end:g}, outside the domain's 0 to {size:g}"
    if not shape.nodes(grid)[1].any():
        yield f"{name} {_vanishes(grid)}"


def _load_faults(
    name: str, case: LoadCase, grid: Grid, on_material: Booleans, fixed: Booleans
) -> Iterator[str]:
    for number, load in enumerate(case.loads):
        yield from _misplaced(f"{name}.loads.{number}", load, grid)
        (rows, columns), shares = load.nodes(grid)
        for row, column in np.argwhere((shares > 0) & ~on_material[rows, columns]):
            place = grid.place(rows.start + row, columns.start + column)
            yield f"{name}.loads.{number} acts on forced void at {place}"
        if fixed[rows, columns][shares > 0][:, np.array(load.force) != 0].all():
            yield (
                f"{name}.loads.{number} does no work at {grid.width} x {grid.height}: "
                "supports fix every component that it acts on"
            )
    if not case.loads:
        yield f"{name} has no loads"
    largest = max(abs(component) for load in case.loads for component in load.force)
    if len(case.loads) > 1 and np.abs(case.forces(grid)[~fixed]).max() <= 1e-12 * largest:
        yield f"the loads of {name} cancel at {grid.width} x {grid.height}"


def _loose_parts(material: Booleans, fixed: Booleans, grid: Grid) -> Iterator[str]:
    """Elements that meet only at a corner are hinged, so each part needs supports of its own."""
    if material.all():
        parts, count = material.view(np.uint8), 1
    else:
        from scipy.ndimage import label

        parts, count = label(material)
    rows, columns, axes = np.nonzero(fixed)
    padded = np.pad(parts, 1)
    touched = np.array([padded[rows + down, columns + across] for down, across in np.ndindex(2, 2)])
    for part in range(1, count + 1):
        held = (touched == part).any(axis=0)
        held_rows, held_columns = np.unique(rows[held & (axes == 0)]), np.unique(columns[held & (axes == 1)])
        if not held.any():
            motion = "no support holds it"
        elif not len(held_rows) or not len(held_columns):
            motion = f"it can slide along {'y' if len(held_rows) else 'x'}"
        elif len(held_rows) == len(held_columns) == 1:
            motion = f"it can turn about {grid.place(held_rows[0], held_columns[0])}"
        else:
            continue
        subject = "the structure"
        if count > 1:
            row, column = np.argwhere(parts == part)[0] + 0.5
            subject = f"forced void cuts off a part at {grid.place(row, column)}, which"
        yield f"{subject} is unsupported at {grid.width} x {grid.height}: {motion}"
