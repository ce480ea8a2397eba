"""A slab's matrices without its eigenmodes, by doubling a thin sublayer.

In a slab, `mass u'' = stiffness u`. One of depth t maps the even and odd parts of u on its two faces to
their outward flux `mass u'` through two matrices, which have the structure of the mass and the stiffness:
`even` = mass q tanh(qt / 2) and `odd` = mass q coth(qt / 2), where q^2 = mass^-1 stiffness.
"""

from typing import NamedTuple

from notes_hpc.numerics.compiling import compiled
from notes_hpc.numerics.dense import (
    Matrix,
    combine,
    inlined,
    invert,
    mirror,
    multiply,
    multiply_structured,
    transposed,
)
from notes_hpc.problems.metagrating.modal.sublayers import Sublayers


class Maps(NamedTuple):
    """The padded matrices that doubling reads and writes."""

    mass: Matrix
    stiffness: Matrix
    odd: Matrix  # of one sublayer
    whole_odd: Matrix  # of the whole slab, if that is more than one sublayer
    scratch: Matrix
    evens: Matrix  # of 1, 2, 4, ... sublayers, up to the whole slab
    odd_inverses: Matrix  # likewise, short of the whole slab, but at least one
    resolvents: Matrix  # (mass + shift stiffness)^-1 for each shift, or just the last


@inlined
def double(maps: Maps, sublayers: Sublayers, structure: int) -> None:
    """Fill in the maps of one sublayer, and from them those of every thicker slab.

    `whole_odd` and the resolvents are left with only their upper tiles, for `mirror`.
    """
    mass, stiffness, odd, whole_odd, scratch, evens, odd_inverses, resolvents = maps
    odd_inverse, even_inverse = odd_inverses[0], scratch
    for term, weight in enumerate(sublayers.weights):
        resolvent = resolvents[term % len(resolvents)]
        invert(resolvent, 1.0, mass, sublayers.shifts[term], stiffness, structure)
        earlier = odd_inverse if term else resolvent
        combine(odd_inverse, weight, resolvent, 1.0 if term else 0.0, earlier, structure)
    mirror(odd_inverse, structure)
    multiply(scratch, odd_inverse, transposed(stiffness, structure, odd))
    multiply_structured(evens[0], scratch, mass, structure)
    invert(odd, 1.0, odd_inverse, 0.0, odd_inverse, structure)

    # 2 coth 2x = coth x + tanh x, read once as a map and once as an inverse (Denman and Beavers).
    for level in range(sublayers.doublings):
        if level:
            invert(odd_inverses[level], 1.0, whole_odd, 0.0, whole_odd, structure)
        else:
            invert(even_inverse, 1.0, evens[0], 0.0, evens[0], structure)
        combine(whole_odd, 0.5, whole_odd if level else odd, 0.5, evens[level], structure)
        combine(even_inverse, 0.5, even_inverse, 0.5, odd_inverses[level], structure)
        invert(evens[level + 1], 1.0, even_inverse, 0.0, even_inverse, structure)
    mirror(odd, structure)
    for level in range(len(evens)):
        mirror(evens[level], structure)
    for level in range(1, len(odd_inverses)):
        mirror(odd_inverses[level], structure)


@compiled
def double_and_mirror(maps: Maps, sublayers: Sublayers, structure: int) -> None:
    """Call `double` from Python, and fill in both halves of every result."""
    double(maps, sublayers, structure)
    mirror(maps.whole_odd, structure)
    for term in range(len(maps.resolvents)):
        mirror(maps.resolvents[term], structure)
