"""Time and check `Metasurface` beside compiled fmmax, in one run, by process CPU time on one core.

Run it with `taskset -c 0 ./pixiw run --environment checks python benchmarks/metasurface_solver.py speed`,
which keeps JAX to one thread. fmmax works in double precision with its formulation JONES_DIRECT_FOURIER. It
uses no mirror, and gives both polarisations at once.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import fmmax
import jax
import jax.numpy as jnp
import numpy as np
from imageruler import imageruler
from threadpoolctl import threadpool_limits

from notes_hpc import Metasurface
from notes_hpc.arrays import Floats
from notes_hpc.files.designs import read_designs

jax.config.update("jax_enable_x64", True)

RECORDS = Path(__file__).parents[1] / "jobs/metasurfaces/records"
USUAL = {"wavelength_nm": 1050, "period_nm": (1370.678, 525), "cells": (118, 45), "material": 3.45}
CASES: dict[str, dict[str, Any]] = {
    "oblique": {"incidence_deg": -4, "mirror": "y"},
    "conical": {"incidence_deg": -15, "azimuth_deg": 30, "material": 2.0, "thickness_nm": 900},
    "absorbing": {"material": (3.45, 0.03), "mirror": "y"},
    "low-index": {"material": 1.6, "thickness_nm": 1500, "mirror": "y"},
}


def by_fmmax(problem: Metasurface, terms: int, least_samples: int = 1) -> Callable[[Floats], Any]:
    """Make a function from a design to the efficiency of the problem's order."""
    stack = problem.stack
    (x_um, y_um), wavelength = np.divide(stack.period_nm, 1e3), jnp.asarray(stack.wavelength_nm / 1e3)
    lattice = fmmax.LatticeVectors(x_um * fmmax.X, y_um * fmmax.Y)
    expansion = fmmax.generate_expansion(lattice, terms, fmmax.Truncation.CIRCULAR)
    place, count = expansion.basis_coefficients.tolist().index(list(problem.order)), expansion.num_terms
    wavevector = 2 * np.pi / wavelength * np.array(stack.incident)
    # A uniform layer's two amplitudes are Hx and Hy. H lies along s for TM light, and along p for TE.
    turn = np.radians(stack.azimuth_deg + (90 if stack.polarisation == "TM" else 0))
    source = np.zeros((2 * count, 1), complex)
    source[[0, count], 0] = np.cos(turn), np.sin(turn)
    void, solid = (complex(index) ** 2 for index in stack.pattern_indices)
    # fmmax samples the cells, and needs enough samples for its highest orders.
    samples = -(-np.array(fmmax.min_array_shape_for_expansion(expansion)) // problem.cells)
    samples = samples.clip(least_samples)

    def efficiency(design: Floats) -> Any:
        pattern = void + (solid - void) * jnp.kron(design, np.ones(samples))
        media = (
            jnp.full((1, 1), stack.substrate_index**2 + 0j),
            pattern,
            jnp.full((1, 1), stack.cover_index**2 + 0j),
        )
        formulation = fmmax.Formulation.JONES_DIRECT_FOURIER
        layers = [
            fmmax.eigensolve_isotropic_media(wavelength, wavevector, lattice, medium, expansion, formulation)
            for medium in media
        ]
        matrix = fmmax.stack_s_matrix(layers, [jnp.asarray(nm / 1e3) for nm in (0, stack.thickness_nm, 0)])
        arriving, _ = fmmax.amplitude_poynting_flux(source, 0 * source, layers[0])
        leaving, _ = fmmax.amplitude_poynting_flux(matrix.s11 @ source, 0 * source, layers[-1])
        return (leaving[place, 0] + leaving[count + place, 0]) / arriving.sum()

    return efficiency


def two_posts() -> Floats:
    """Draw a large elliptical post and a small one. A solve's time does not depend on the design."""
    x, y = np.ogrid[:118, -22:23]
    return ((np.hypot((x - 30) / 14, y / 12) < 1) | (np.hypot((x - 70) / 6, y / 9) < 1)).astype(float)


def best_ms(solve: Callable[[Floats], Any], design: Floats, passes: int) -> float:
    """Give the least time of a few calls, after one that compiles and fills caches."""
    times = []
    for _ in range(passes + 1):
        start = time.process_time()
        jax.block_until_ready(solve(design))
        times.append(1e3 * (time.process_time() - start))
    return min(times[1:])


def speed(terms: int, passes: int = 2) -> None:
    design, peer = two_posts(), by_fmmax(Metasurface(**USUAL), terms)
    peer_ms = [best_ms(jax.jit(one), design, passes) for one in (peer, jax.value_and_grad(peer))]
    print(f"ms at {terms} terms, for the value and with its gradient")
    print(f"fmmax {peer_ms[0]:20.0f}{peer_ms[1]:18.0f}")
    for mirror in "y", None:
        problem = Metasurface(**USUAL, mirror=mirror, terms=terms)
        own_ms = [
            best_ms(one, design[None], 5 * passes)
            for one in (problem.evaluate, problem.evaluate_with_gradient)
        ]
        cells = (f"{own:10.1f} {other / own:6.0f}x" for own, other in zip(own_ms, peer_ms, strict=True))
        print(f"mirror = {mirror!s:7}", *cells, sep="", flush=True)


def wedge() -> Floats:
    """Draw a triangle whose width along y grows with x, which is a blazed grating at a low index."""
    x, y = np.ogrid[:118, -22:23]
    return (abs(y) < 22.5 * (x + 0.5) / 118).astype(float)


def agreement(terms: int) -> None:
    print(f"efficiency   converged  fmmax at {terms} terms")
    [deflector] = read_designs(RECORDS / "127nm.npz", (118, 45)).designs
    for name, changes in CASES.items():
        problem = Metasurface(**USUAL | changes)
        design = deflector if problem.stack.index.real > 3 else wedge()
        # With one sample in a cell, fmmax would not converge to the square cells' efficiency.
        own, peer = problem.evaluate([design])[0], jax.jit(by_fmmax(problem, terms, least_samples=4))(design)
        print(f"{name:12}{own:10.4f}{peer:10.4f}", flush=True)


def records(terms: int) -> None:
    peer = jax.jit(by_fmmax(Metasurface(**USUAL), terms))
    print(f"design     fmmax at {terms} terms; imageruler's solid and void, in cells")
    for path in sorted(RECORDS.glob("*.npz")):
        [design] = read_designs(path, (118, 45)).designs
        widths = imageruler.minimum_length_scale(design > 0.5, periodic=(True, True))
        print(f"{path.name:10}{peer(design):8.4f}  {widths}", flush=True)


def main() -> None:
    parts = {"speed": speed, "agreement": agreement, "records": records}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--terms", type=int, default=400)
    options = parser.parse_args()
    with threadpool_limits(1):
        parts[options.part](options.terms)


if __name__ == "__main__":
    main()
