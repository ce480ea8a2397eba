"""Time `Metagrating.evaluate` beside meent with `fourier_type=1`, on one thread.

Each row draws its own binary designs of 2 to 11 ridges in 256 cells. A time is the mean over all of them,
slow ones included, in the best of a few passes. Nothing is cached between designs, and meent's object is
made once, outside the timing.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
from threadpoolctl import threadpool_limits

from notes_hpc import Metagrating
from notes_hpc.arrays import Floats
from notes_hpc.problems.metagrating import meent_solver

CELLS = 256
MATERIALS = {"lossless": 3.70812038, "absorbing": (3.635, 0.002)}


def random_designs(count: int, rng: np.random.Generator) -> Floats:
    edges = [np.sort(rng.choice(CELLS, 2 * rng.integers(2, 12), replace=False)) for _ in range(count)]
    return np.array([np.searchsorted(row, np.arange(CELLS), "right") % 2.0 for row in edges])


def compare(problem: Metagrating, designs: Floats, passes: int) -> str:
    stack = problem.stack
    solvers: dict[str, Callable[[Floats], object]] = {
        "meent": lambda batch: [meent_solver.solve(stack, design)[0] for design in batch],
        "batch": problem.evaluate,
        "single": lambda batch: [problem.evaluate(design[None]) for design in batch],
        "gradient": problem.evaluate_with_gradient,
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
    parser.add_argument("--orders", type=int, nargs="+", default=[10, 16, 40, 100])
    parser.add_argument("--wavelength-nm", type=float, default=900)
    parser.add_argument("--angle-deg", type=float, default=60)
    parser.add_argument("--designs", type=int, default=200, help="a row, and a tenth of it above 50 orders")
    parser.add_argument("--passes", type=int, default=3)
    options = parser.parse_args()

    rng = np.random.default_rng(0)
    print("ms a design; 'single' is a batch of one, and 'gradient' includes the value")
    print("material   orders     meent     batch    single  gradient  speed-up  difference")
    with threadpool_limits(1):
        for name, material in MATERIALS.items():
            for orders in options.orders:
                problem = Metagrating(
                    wavelength_nm=options.wavelength_nm,
                    angle_deg=options.angle_deg,
                    material=material,
                    cells=CELLS,
                    orders=orders,
                )
                designs = random_designs(options.designs if orders <= 50 else -(-options.designs // 10), rng)
                print(f"{name:10}{orders:7}{compare(problem, designs, options.passes)}", flush=True)


if __name__ == "__main__":
    main()
