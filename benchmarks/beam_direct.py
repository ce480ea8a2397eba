"""Time `MBBBeam.evaluate` beside CHOLMOD and `solveh_banded`, on one thread.

The designs are an even sample of those that a seeded CMA-ES search visits, from its first generation to
its last, and fully grey ones. Every time includes assembly, and is the mean over the designs of the best of
a few repeats. The peers' index maps and CHOLMOD's analysis are made once, outside the timing.
"""

import argparse
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import cma
import numpy as np
from scipy.linalg import solveh_banded
from scipy.sparse import csc_matrix, csr_array
from sksparse.cholmod import analyze
from threadpoolctl import threadpool_limits

import notes_hpc.decoders
from notes_hpc import MBBBeam
from notes_hpc.arrays import Floats, Integers
from notes_hpc.decoders.deeponet import Decoder
from notes_hpc.problems.elasticity.structure import CORNERS, Structure, element_stiffness, young_modulus

GRIDS = ((96, 32, 0.5), (192, 64, 0.4), (384, 128, 0.3))
SHIPPED_MODEL = Path(notes_hpc.decoders.__file__).parent / "shipped" / "mbb.safetensors"


class LowerTriangle:
    """The entries of K's lower triangle, column by column, as one sparse product with the moduli."""

    def __init__(self, structure: Structure, node_order: Integers) -> None:
        dofs = (2 * node_order[:, None] + [0, 1]).ravel()
        dofs = dofs[~structure.fixed.ravel()[dofs]]
        numbers = np.full(structure.fixed.shape, -1)
        numbers.ravel()[dofs] = np.arange(len(dofs))
        height, width = structure.height, structure.width
        local = np.concatenate([numbers[r : r + height, c : c + width] for r, c in CORNERS], axis=2)
        local = local.reshape(-1, 8)
        element, i, j = np.nonzero((local[:, :, None] >= local[:, None, :]) & (local[:, None, :] >= 0))
        keys, entry = np.unique(local[element, j] * len(dofs) + local[element, i], return_inverse=True)
        self.columns, self.rows = np.divmod(keys, len(dofs))
        self.load = structure.loads[0].ravel()[dofs]
        self._assembly = csr_array((element_stiffness()[i, j], (entry.astype("i4"), element.astype("i4"))))

    def entries(self, densities: Floats) -> Floats:
        return self._assembly @ young_modulus(densities).ravel()


def dissection_order(nodes: Integers) -> Integers:
    if nodes.size <= 4:
        return nodes.ravel()
    nodes = nodes if nodes.shape[0] >= nodes.shape[1] else nodes.T
    cut = len(nodes) // 2
    return np.concatenate([dissection_order(nodes[:cut]), dissection_order(nodes[cut + 1 :]), nodes[cut]])


def cholmod_peer(structure: Structure, nodes: Integers) -> Callable[[Floats], float]:
    lower = LowerTriangle(structure, dissection_order(nodes))
    matrix = csc_matrix((np.ones(len(lower.rows)), (lower.rows, lower.columns)))
    factor = analyze(matrix, mode="supernodal", ordering_method="natural")

    def compliance(densities: Floats) -> float:
        matrix.data = lower.entries(densities)
        factor.cholesky_inplace(matrix)
        half = factor.solve_L(factor.apply_P(lower.load), use_LDLt_decomposition=False)
        return float(half @ half)

    return compliance


def banded_peer(structure: Structure, nodes: Integers) -> Callable[[Floats], float]:
    lower = LowerTriangle(structure, nodes.T.ravel())
    band = np.empty((len(lower.load), (lower.rows - lower.columns).max() + 1))
    places = lower.columns * band.shape[1] + lower.rows - lower.columns

    def compliance(densities: Floats) -> float:
        band.fill(0)
        band.ravel()[places] = lower.entries(densities)
        solution = solveh_banded(band.T, lower.load, overwrite_ab=True, lower=True, check_finite=False)
        return float(lower.load @ solution)

    return compliance


def visited_latents(beam: MBBBeam, decode: Callable[[Floats], Floats], size: int, solves: int) -> Floats:
    search = cma.CMAEvolutionStrategy(np.zeros(size), 1.0, {"popsize": 20, "seed": 1, "verbose": -9})
    visited: list[Floats] = []
    while len(visited) < solves:
        latents = search.ask()
        search.tell(latents, beam.evaluate(beam.project(decode(np.array(latents)))).tolist())
        visited += latents
    return np.array(visited)


def timed[T](solve: Callable[[Floats], T], inputs: Sequence[Floats], repeats: int) -> tuple[float, list[T]]:
    """CPU milliseconds for one input, and the results. An input is not repeated until all have had a turn."""
    seconds, results = np.empty((repeats, len(inputs))), []
    for repeat, index in np.ndindex(seconds.shape):
        start = time.process_time()
        results.append(solve(inputs[index]))
        seconds[repeat, index] = time.process_time() - start
    return 1e3 * seconds.min(axis=0).mean(), results[: len(inputs)]


def compare(beam: MBBBeam, decoder: Decoder, options: argparse.Namespace) -> None:
    decode = decoder.on_grid(beam.shape).logits
    latents = visited_latents(beam, decode, decoder.latent_size, options.solves)
    latents = latents[np.linspace(0, len(latents) - 1, options.designs).astype(int)]
    preparing_ms, searched = timed(lambda z: beam.project(decode(z[None]))[0], latents, options.repeats)
    grey = list(np.random.default_rng(0).uniform(0.2, 0.8, (3, *beam.shape)))

    nodes = np.arange((beam.height + 1) * (beam.width + 1)).reshape(beam.height + 1, -1)
    peers = cholmod_peer(beam.structure, nodes), banded_peer(beam.structure, nodes)
    for name, designs in (("searched", searched), ("grey", grey)):
        ours_ms, ours = timed(lambda design: beam.evaluate(design[None])[0], designs, options.repeats)
        (cholmod_ms, theirs), (banded_ms, _) = (timed(peer, designs, options.repeats) for peer in peers)
        share = f"{preparing_ms / ours_ms:.0%}" if designs is searched else ""
        print(
            f"| {beam.width} x {beam.height} | {name} | {ours_ms:.2f} | {cholmod_ms:.2f} | {banded_ms:.2f} "
            f"| {min(cholmod_ms, banded_ms) / ours_ms:.1f}x | {share} "
            f"| {np.abs(np.divide(ours, theirs) - 1).max():.0e} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, default=SHIPPED_MODEL, help="the decoder to search")
    parser.add_argument("--solves", type=int, default=2000, help="the length of each search")
    parser.add_argument("--designs", type=int, default=20, help="how many of its designs to time")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    decoder = Decoder.load(options.model)
    print(
        "| Grid | Designs | evaluate (ms) | CHOLMOD (ms) | solveh_banded (ms) | Speed-up "
        "| Decoding and projection add | Largest difference from CHOLMOD |\n" + "|---" * 8 + "|"
    )
    with threadpool_limits(1):
        for width, height, volume in GRIDS:
            compare(MBBBeam(width=width, height=height, volume=volume, solver="direct"), decoder, options)


if __name__ == "__main__":
    main()
