"""Time `Metagrating.evaluate` beside meent with `fourier_type=1`, by process CPU time on one thread.

Each row draws its own binary designs of 2 to 11 ridges. A time is the mean over all of them, slow ones
included, in the best of a few passes. Nothing is cached between designs, and meent's object is made once,
outside the timing. meent is given the exact edges of every slice, moved by any bias.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from notes_hpc import Metagrating
from notes_hpc.arrays import Floats

USUAL = {"wavelength_nm": 900, "angle_deg": 60, "material": 3.70812038}
ABSORBING = {"material": (3.635, 0.002)}
METAL = {"material": (0.2, 6.0)}
BIASED = {"edge_bias_nm": (-5, 0, 5)}
LAYERED = {
    "layers_before": [{"material": 2.0, "thickness_nm": 100}],
    "layers_after": [{"material": 2.4, "thickness_nm": 20}],
}
OBLIQUE = {"incidence_deg": -10}
CONICAL = {"incidence_deg": -20, "azimuth_deg": 40}
TAPERED = {"sidewall_deg": 2}
# Each case's settings, and whether it is timed at every truncation or only at the default one.
CASES: dict[str, tuple[dict[str, Any], bool]] = {
    "lossless": ({}, True),
    "absorbing": (ABSORBING, True),
    "TE": ({"polarisation": "TE"}, True),
    "TE-absorbing": ({"polarisation": "TE", **ABSORBING}, True),
    "metal": (METAL, True),
    "TE-metal": ({"polarisation": "TE", **METAL}, True),
    "layers": (LAYERED, True),
    "oblique": (OBLIQUE, True),
    "conical": (CONICAL, True),
    "tapered": (TAPERED, True),
    "3-targets": ({"targets": [{"order": order} for order in (-1, 0, 1)]}, False),
    "oblique-absorbing": (OBLIQUE | ABSORBING, False),
    "oblique-metal": (OBLIQUE | METAL, False),
    "oblique-tapered": (OBLIQUE | TAPERED, False),
    "conical-absorbing": (CONICAL | ABSORBING, False),
    "conical-metal": (CONICAL | METAL, False),
    "conical-tapered": (CONICAL | TAPERED, False),
    "low-loss-metal": ({"material": (0.01, 6.0)}, False),
    "3-biases": (BIASED, True),
    "64-cells": ({"cells": 64}, False),
    "1024-cells": ({"cells": 1024}, False),
    "1024-cells-3-biases": ({"cells": 1024, **BIASED}, False),
    "12-corners": ({**BIASED, "wavelength_offset_nm": (-9, 9), "polarisations": ("TM", "TE")}, False),
    "10-deg": ({"angle_deg": 10}, False),
    "3-deg": ({"angle_deg": 3}, False),
    "5-um-thick": ({"thickness_nm": 5000}, False),
    "50-um-thick": ({"thickness_nm": 50_000}, False),
}


def random_designs(count: int, cells: int, rng: np.random.Generator) -> Floats:
    edges = [np.sort(rng.choice(cells, 2 * rng.integers(2, 12), replace=False)) for _ in range(count)]
    return np.array([np.searchsorted(row, np.arange(cells), "right") % 2.0 for row in edges])


def compare(problem: Metagrating, designs: Floats, passes: int) -> str:
    limited = problem.model_copy(update={"min_ridge_nm": 30, "min_gap_nm": 30})
    solvers: dict[str, Callable[[Floats], object]] = {
        "meent": problem.model_copy(update={"solver": "meent"}).evaluate,
        "batch": problem.evaluate,
        "single": lambda batch: [problem.evaluate(design[None]) for design in batch],
        "gradient": problem.evaluate_with_gradient,
        "limits": lambda batch: limited.project(batch - 0.5),
    }
    for solve in solvers.values():
        solve(designs[:1])
    best_ms, results = dict.fromkeys(solvers, np.inf), {}
    for _ in range(passes):
        for name, solve in solvers.items():
            start = time.process_time()
            results[name] = solve(designs)
            best_ms[name] = min(best_ms[name], 1e3 * (time.process_time() - start) / len(designs))
    difference = abs(np.array(results["meent"]) - np.array(results["batch"])).max()
    times = "".join(f"{ms:10.3f}" for ms in best_ms.values())
    return f"{times}{best_ms['meent'] / best_ms['batch']:9.1f}x{difference:12.1e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--orders", type=int, nargs="+", default=[10, 16, 40, 100])
    parser.add_argument("--designs", type=int, default=200, help="a row, or fewer where meent is slower")
    parser.add_argument("--passes", type=int, default=3)
    options = parser.parse_args()

    rng = np.random.default_rng(0)
    print(
        "ms a design; 'single' is a batch of one, 'gradient' includes the value, 'limits' projects to 30 nm"
    )
    print(
        "case                orders     meent     batch    single  gradient    limits  speed-up  difference"
    )
    with threadpool_limits(1):
        for name in options.cases:
            changes, at_every_truncation = CASES[name]
            for orders in options.orders if at_every_truncation else [40]:
                problem = Metagrating(**USUAL | changes, orders=orders)
                slices = sum(len(corner.biases) for corner in problem.objective.corners)
                slowdown = slices * (4 if problem.azimuth_deg else 1) * (10 if orders > 50 else 1)
                count = -(-options.designs // slowdown)
                designs = random_designs(count, problem.cells, rng)
                print(f"{name:20}{orders:6}{compare(problem, designs, options.passes)}", flush=True)


if __name__ == "__main__":
    main()
