"""Checks that a layout can be optimised on a grid. Void is slightly stiff, so a solver would not notice."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import combinations

import numpy as np

from notes_hpc.arrays import Booleans, Integers
from notes_hpc.problems.elasticity.adjacency import elements_around
from notes_hpc.problems.elasticity.layout.description import Layout, LoadCase, Output, Spring
from notes_hpc.problems.elasticity.layout.shapes import AXES, SIDES, Grid, Shape


@lru_cache(maxsize=64)
def first_fault(layout: Layout, shape: tuple[int, ...]) -> str:
    """Say why the layout cannot be optimised on a grid of this shape, or give an empty string."""
    return next(_faults(layout, Grid(layout.size, shape)), "")


def first_port_fault(layout: Layout, shape: tuple[int, ...], ports: Mapping[str, Spring | Output]) -> str:
    """Say why a named spring or output has no effect on a sound layout, or give an empty string."""
    grid = Grid(layout.size, shape)
    on_material = elements_around(~layout.filled(layout.region_numbers(grid), "void")) > 0
    fixed = layout.fixed(grid)
    for name, port in ports.items():
        if fault := port.why_not_in(len(shape)):
            return f"{name} {fault}"
        vector = port.stiffness if isinstance(port, Spring) else port.direction
        if fault := next(_acting_faults(name, port, vector, grid, on_material, fixed), ""):
            return fault
    return ""


def _faults(layout: Layout, grid: Grid) -> Iterator[str]:
    """Each check may assume that those before it passed."""
    size, counts = grid.size, grid.counts
    for axis in range(0, len(size), 2):
        if abs(counts[axis] * size[1] - counts[1] * size[axis]) > (size[axis] + size[1]) / 2:
            yield (
                f"elements are {'square' if len(size) == 2 else 'cubes'}, so a grid of {grid} does not fit "
                f"size = [{', '.join(f'{side:g}' for side in size)}]: "
                f"height = {counts[1]} goes with {SIDES[axis]} = {counts[1] * size[axis] / size[1]:.0f}"
            )
    numbers = layout.region_numbers(grid)
    covering = np.bincount(numbers[numbers >= 0], minlength=len(layout.regions))
    for number in np.flatnonzero(covering == 0).tolist():
        if layout.regions[number].elements(grid)[1].any():
            yield f"regions.{number} is wholly covered by later regions at {grid}"
        yield f"regions.{number} {_vanishes(grid)}"
    if covering.sum() == numbers.size:
        yield "the regions leave no element to design"

    material = ~layout.filled(numbers, "void")
    on_material, fixed = elements_around(material) > 0, layout.fixed(grid)
    for number, support in enumerate(layout.supports):
        yield from _misplaced(f"supports.{number}", support, grid)
        window, shares = support.nodes(grid)
        if not shares[on_material[window]].any():
            yield f"supports.{number} touches only forced void at {grid}"
    if not layout.load_cases:
        yield "load_cases is empty"
    for number, case in enumerate(layout.load_cases):
        yield from _load_faults(f"load_cases.{number}", case, grid, on_material, fixed)
    yield from _loose_parts(material, fixed, grid)


def _vanishes(grid: Grid) -> str:
    return (
        f"covers no element's centre at {grid}, where elements are "
        f"{grid.size[1] / grid.counts[1]:.3g} long: check its place, enlarge it or refine the grid"
    )


def _misplaced(name: str, shape: Shape, grid: Grid) -> Iterator[str]:
    for axis, span, size in zip(AXES, (shape.x, shape.y, shape.z), grid.size, strict=False):
        for end in span or ():
            if not 0 <= end <= size:
                yield f"{name} has {axis} = {end:g}, outside the domain's 0 to {size:g}"
    if not shape.nodes(grid)[1].any():
        yield f"{name} {_vanishes(grid)}"


def _acting_faults(
    name: str, shape: Shape, vector: tuple[float, ...], grid: Grid, on_material: Booleans, fixed: Booleans
) -> Iterator[str]:
    yield from _misplaced(name, shape, grid)
    window, shares = shape.nodes(grid)
    for node in np.argwhere((shares > 0) & ~on_material[window]):
        place = grid.place([one.start + index for one, index in zip(window, node, strict=True)])
        yield f"{name} acts on forced void at {place}"
    if fixed[window][shares > 0][:, np.array(vector) != 0].all():
        yield f"{name} does no work at {grid}: supports fix every component that it acts on"


def _load_faults(
    name: str, case: LoadCase, grid: Grid, on_material: Booleans, fixed: Booleans
) -> Iterator[str]:
    for number, load in enumerate(case.loads):
        yield from _acting_faults(f"{name}.loads.{number}", load, load.force, grid, on_material, fixed)
    if case.gravity:
        return
    if not case.loads:
        yield f"{name} has no loads"
    largest = max(abs(component) for load in case.loads for component in load.force)
    if len(case.loads) > 1 and np.abs(case.forces(grid)[~fixed]).max() <= 1e-12 * largest:
        yield f"the loads of {name} cancel at {grid}"


def _loose_parts(material: Booleans, fixed: Booleans, grid: Grid) -> Iterator[str]:
    """Elements that meet only at a corner or an edge are hinged, so each part needs supports of its own."""
    if material.all():
        parts, count = material.view(np.uint8), 1
    else:
        from scipy.ndimage import label

        parts, count = label(material)
    components, padded = np.argwhere(fixed), np.pad(parts, 1)
    nodes, axes = components[:, :-1], components[:, -1]
    touched = np.array([padded[*(nodes + corner).T] for corner in np.ndindex((2,) * material.ndim)])
    for part in range(1, count + 1):
        held = (touched == part).any(axis=0)
        if motion := _free_motion(nodes[held], axes[held], grid):
            subject = "the structure"
            if count > 1:
                subject = (
                    f"forced void cuts off a part at {grid.place(np.argwhere(parts == part)[0] + 0.5)}, which"
                )
            yield f"{subject} is unsupported at {grid}: {motion}"


def _free_motion(nodes: Integers, axes: Integers, grid: Grid) -> str:
    """Name a rigid motion that moves none of these nodes along its fixed axis, or give an empty string."""
    dimensions = len(grid.shape)
    if not len(nodes):
        return "no support holds it"
    if sliding := set(range(dimensions)) - set(axes.tolist()):
        return f"it can slide along {AXES[min(sliding)]}"
    # A turn is free if a translation can undo it: that is, if it moves alike all nodes fixed along one axis.
    places = np.column_stack(grid.coordinates(list(nodes.T)))
    firsts = [int(np.argmax(axes == axis)) for axis in range(dimensions)]
    arms = places - places[firsts][axes]
    planes = list(combinations(range(dimensions), 2))
    turns = np.column_stack([(axes == b) * arms[:, a] - (axes == a) * arms[:, b] for a, b in planes])
    if np.linalg.matrix_rank(turns) == len(planes):
        return ""
    if dimensions == 2:
        return f"it can turn about {grid.place([nodes[firsts[0], 0], nodes[firsts[1], 1]])}"
    free = [AXES[3 - sum(plane)] for plane, turn in zip(planes, turns.T, strict=True) if not turn.any()]
    return f"it can turn about {f'an axis along {free[0]}' if free else 'a slanting axis'}"
