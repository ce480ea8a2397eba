"""Time the direct solver beside its peers away from the usual beam, one design a call, on one thread.

Each structure gets grey designs, and designs from 40 steps of optimality criteria. Every time includes
assembly, and is the mean over the designs of the best of a few repeats.
"""

import argparse
import tomllib
from pathlib import Path

import numpy as np
from beam_peers import Banded, Cholmod, timed
from threadpoolctl import threadpool_limits

from notes_hpc import MBBBeam
from notes_hpc.arrays import Floats
from notes_hpc.problems.elasticity.physics import Elasticity
from notes_hpc.problems.elasticity.problem import ElasticStructure
from notes_hpc.problems.elasticity.search.optimality import optimise

GRIDS = ((12, 4), (30, 10), (61, 23), (197, 67), (50, 170), (127, 127))
SLENDER_GRIDS = ((400, 20), (900, 16), (600, 8), (1000, 3))
JOBS = Path(__file__).parent.parent / "jobs"


def structures() -> dict[str, Elasticity]:
    found: dict[str, Elasticity] = {
        f"MBB {w} x {h}": MBBBeam(width=w, height=h, volume=0.4) for w, h in GRIDS + SLENDER_GRIDS
    }
    for name in ("l-bracket", "bridge"):
        table = tomllib.loads((JOBS / f"{name}.toml").read_text())["problem"]
        del table["kind"], table["min_member"]
        found[f"{name}.toml"] = ElasticStructure(**table)
    lorries = [{"loads": [{"x": [x, x + 2], "y": 10, "force": [0, -1]}]} for x in range(0, 40, 2)]
    return found | {"bridge, 20 cases": ElasticStructure(**table | {"load_cases": lorries})}


def compare(name: str, problem: Elasticity, repeats: int) -> None:
    random = np.random.default_rng(0)
    grey = list(problem.project(random.normal(size=(2, *problem.shape))))
    optimised = [problem.filtered(optimise(problem, np.zeros(problem.shape), 40).fractions)]
    peers = Cholmod(problem.structure), Banded(problem.structure)

    def ours(design: Floats) -> float:
        return float(problem.evaluate(design[None])[0])

    for kind, designs in (("optimised", optimised), ("grey", grey)):
        ours_ms, compliances = timed(ours, designs, repeats)
        gradient_ms, _ = timed(problem.compliance_with_gradient, designs, repeats)
        try:
            (cholmod_ms, theirs), (banded_ms, _) = (timed(p.compliance, designs, repeats) for p in peers)
        except np.linalg.LinAlgError:
            print(f"| {name} | {kind} | {ours_ms:.3g} | Cholesky breaks down | | | | |")
            continue
        peer_gradient_ms = min(timed(p.compliance_with_gradient, designs, repeats)[0] for p in peers)
        print(
            f"| {name} | {kind} | {ours_ms:.3g} | {cholmod_ms:.3g} | {banded_ms:.3g} "
            f"| {min(cholmod_ms, banded_ms) / ours_ms:.1f}x | {peer_gradient_ms / gradient_ms:.1f}x "
            f"| {np.abs(np.divide(compliances, theirs) - 1).max():.0e} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    repeats = parser.parse_args().repeats
    print(
        "| Structure | Designs | evaluate (ms) | CHOLMOD (ms) | solveh_banded (ms) | Speed-up "
        "| With the gradient | Difference from CHOLMOD |\n" + "|---" * 8 + "|"
    )
    with threadpool_limits(1):
        for name, problem in structures().items():
            compare(name, problem, repeats)


if __name__ == "__main__":
    main()
