"""Time `MBBBeam.evaluate` beside CHOLMOD and `solveh_banded`, on one thread.

The designs are an even sample of those that a seeded CMA-ES search visits, from its first generation to
its last, and fully grey ones. Every time includes assembly, and is the mean over the designs of the best of
a few repeats.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import cma
import numpy as np
from beam_peers import Banded, Cholmod, timed
from threadpoolctl import threadpool_limits

import notes_hpc.decoders
from notes_hpc import MBBBeam
from notes_hpc.arrays import Floats
from notes_hpc.decoders.deeponet import Decoder

GRIDS = ((96, 32, 0.5), (192, 64, 0.4), (384, 128, 0.3))
SHIPPED_MODEL = Path(notes_hpc.decoders.__file__).parent / "shipped" / "mbb.safetensors"


def visited_latents(beam: MBBBeam, decode: Callable[[Floats], Floats], size: int, solves: int) -> Floats:
    search = cma.CMAEvolutionStrategy(np.zeros(size), 1.0, {"popsize": 20, "seed": 1, "verbose": -9})
    visited: list[Floats] = []
    while len(visited) < solves:
        latents = search.ask()
        search.tell(latents, beam.evaluate(beam.project(decode(np.array(latents)))).tolist())
        visited += latents
    return np.array(visited)


def compare(beam: MBBBeam, decoder: Decoder, options: argparse.Namespace) -> None:
    decode = decoder.on_grid(beam.shape).logits
    latents = visited_latents(beam, decode, decoder.latent_size, options.solves)
    latents = latents[np.linspace(0, len(latents) - 1, options.designs).astype(int)]
    preparing_ms, searched = timed(lambda z: beam.project(decode(z[None]))[0], latents, options.repeats)
    grey = list(np.random.default_rng(0).uniform(0.2, 0.8, (3, *beam.shape)))

    peers = Cholmod(beam.structure).compliance, Banded(beam.structure).compliance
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
