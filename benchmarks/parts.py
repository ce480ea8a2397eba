"""Measure crisp designs, stress limits and mechanisms. Name the parts to run: `peer` needs pyMOTO.

Times are CPU times on one thread, once the solver is compiled. A run's includes planning and storing.
"""

import argparse
import time
import tomllib
import warnings
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage

from notes_hpc import ElasticStructure, MBBBeam, run
from notes_hpc.numerics.threads import one_thread
from notes_hpc.problems.density.brush import offsets

JOBS = Path(__file__).parents[1] / "jobs"


def problem_of(job: str, **changes: Any) -> ElasticStructure:
    table = tomllib.loads((JOBS / f"{job}.toml").read_text())["problem"]
    del table["kind"]
    return ElasticStructure(**table | changes)


def seconds_of(function: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.process_time()
    result = function(*arguments)
    return time.process_time() - start, result


def runs(problem: ElasticStructure, seeds: int, **search: Any) -> tuple[pd.DataFrame, float]:
    """Run some seeds from an empty store, and give their table and the seconds for each."""

    def table(seeds: int, search: dict[str, Any]) -> pd.DataFrame:
        with TemporaryDirectory() as folder:
            job = {"problem": problem, "search": search, "sweep": {"seed": {"count": seeds}}}
            return run(job, Path(folder) / "store", executor="serial").table()

    table(1, {"solves": 20})  # compiles and imports
    seconds, rows = seconds_of(table, seeds, search)
    return rows, seconds / seeds


def describe(name: str, rows: pd.DataFrame, seconds: float, *columns: str) -> None:
    spreads = (
        f"{column} {' / '.join(f'{value:.5g}' for value in rows[column].quantile([0, 0.5, 1]))}"
        for column in ("objective", *columns)
    )
    feasible = f", {int(rows['feasible'].sum())} feasible" if "feasible" in rows else ""
    print(f"{name}: {len(rows)} seeds{feasible}, {seconds:.1f} s each; {'; '.join(spreads)}", flush=True)


def gradients(seeds: int) -> None:
    """Time a solve with its stress gradient against one with the compliance's, from logits to logits."""
    solid = {"width": 64, "height": 32, "depth": 32}
    for job, grid in (("cantilever", {}), ("parts/l-bracket-stress", {}), ("solids/cantilever", solid)):
        stiffest = problem_of(job, **grid, minimise="compliance", min_member=None)
        problems = stiffest, stiffest.with_settings(minimise="stress")
        logits = np.zeros((1, *stiffest.shape))
        for name, steps in (("even", 0), ("formed", 25)):
            for _ in range(steps):  # a crude descent, for a design with members and void
                logits -= 0.8 * np.sign(stiffest.evaluate_logits_with_gradient(logits)[1])
            times = [
                [seconds_of(problem.evaluate_logits_with_gradient, logits)[0] for problem in problems]
                for _ in range(4 if stiffest.is_solid else 40)
            ]
            plain, stress = 1e3 * np.min(times, axis=0)
            where = f"{job} {stiffest.shape[::-1]}, {name}"
            print(f"{where}: {plain:.2f} ms, {stress:.2f} ms, {stress / plain:.2f}x", flush=True)


def bracket(seeds: int) -> None:
    """Compare the L-bracket of least stress with the stiffest one."""
    for minimise in ("stress", "compliance"):
        rows, seconds = runs(problem_of("parts/l-bracket-stress", minimise=minimise), seeds)
        describe(f"L-bracket, least {minimise}", rows, seconds, "max_von_mises", "mass")


def mass(seeds: int) -> None:
    """Find the lightest steel bracket."""
    rows, seconds = runs(problem_of("parts/steel-bracket"), seeds)
    describe("Steel bracket", rows, seconds, "max_von_mises", "max_displacement")


def peer(seeds: int) -> None:
    """Find it with pyMOTO, and then the lightest threshold of that grey design which keeps the limits."""
    from part_peer import lightest

    problem = problem_of("parts/steel-bracket")
    with warnings.catch_warnings(action="ignore"):
        seconds, (grey, share) = seconds_of(lightest, problem, problem.member_elements / 2)
    print(f"pyMOTO: {seconds:.1f} s, grey mass {problem.mass(grey.mean()):.5g} at {share:.3f} of its limits")
    values = problem.evaluate_with_constraints([grey > level for level in np.arange(0.02, 0.99, 0.02)])
    violations = values[:, 1:].max(axis=1).clip(0)
    best = np.lexsort((values[:, 0], violations))[0]
    print(f"Thresholded: mass {values[best, 0]:.5g}, over its limits by {violations[best]:.1%}", flush=True)


def inverter(seeds: int) -> None:
    """Design the force inverter. The second volume leaves a mean density under 0.3 after the filter too."""
    for volume in (0.3, 0.297):
        describe(
            f"Inverter at {volume}", *runs(problem_of("parts/inverter", volume=volume), seeds), "mean_density"
        )


def beam(seeds: int) -> None:
    """Compare a crisp MBB beam with the best known grey one, thresholded at its volume and opened."""
    plain, record = MBBBeam(width=192, height=64, volume=0.4), JOBS / "records/designs/mbb-192x64.npz"
    grey, brush = plain.filtered(np.load(record)["fractions"].astype(float)), np.zeros((4, 4), bool)
    brush[*offsets(brush.shape).T] = True
    opened = ndimage.binary_opening(np.pad(grey > np.quantile(grey, 0.6), 4, mode="edge"), brush)[4:-4, 4:-4]
    print(f"The record: {plain.score(grey):.2f}, and {plain.score(opened):.2f} thresholded and opened")
    describe("Crisp beam", *runs(problem_of("parts/mbb"), seeds, solves=4000))


def main() -> None:
    parts = {part.__name__: part for part in (gradients, bracket, mass, peer, inverter, beam)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--seeds", type=int, default=10)
    options = parser.parse_args()
    print("Figures are the least / median / greatest over the seeds.")
    with one_thread():
        for name in options.parts:
            parts[name](options.seeds)


if __name__ == "__main__":
    main()
