"""Default jobs on random gratings: whether their figures are converged, and what the default method gains.

python benchmarks/default_gratings.py convergence   # each objective against meent at more orders
python benchmarks/default_gratings.py methods       # notes-plus against topopt, from an empty store
"""

import argparse
import math
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

from notes_hpc import InputError, Metagrating, run
from notes_hpc.numerics.threads import one_thread

_LEAST_REFERENCE_ORDERS, _REFERENCE_FACTOR = 250, 1.5


def random_gratings(seed: int, metal_share: float, least_angle_deg: float) -> Iterator[dict[str, Any]]:
    random = np.random.default_rng(seed)
    while True:
        wavelength_nm, index = round(random.uniform(600, 1600)), round(random.uniform(1.5, 4), 2)
        is_metal = random.random() < metal_share
        yield {
            "wavelength_nm": wavelength_nm,
            "angle_deg": round(random.uniform(least_angle_deg, 80), 1),
            "order": int(random.choice([1, 1, 2, 3])),
            "polarisation": str(random.choice(["TM", "TM", "TE"])),
            "material": str(random.choice(["Au", "Ag", "Al"])) if is_metal else index,
            # Around the thickness that delays the light by one wavelength.
            "thickness_nm": round(random.uniform(0.5, 1.5) * wavelength_nm / (3 if is_metal else index - 1)),
        }


def default_run(settings: dict[str, Any], **job: Any) -> tuple[list[dict[str, Any]], Any, float]:
    """The rows of a job in an empty store, the first one's design, and the job's CPU seconds."""
    Metagrating(**settings).prepare()
    with tempfile.TemporaryDirectory() as out:
        start = time.process_time()
        results = run({"problem": {"kind": "metagrating", **settings}, **job}, out, executor="serial")
        seconds, rows = time.process_time() - start, results.table().to_dict("records")
        return rows, results.design(rows[0]["run"]) if rows[0]["status"] == "done" else None, seconds


def convergence(count: int) -> None:
    errors = []
    for _, settings in zip(range(count), random_gratings(2027, 0.15, 3), strict=False):
        label = " ".join(map(str, settings.values()))
        try:
            [row], design, seconds = default_run(settings)
        except InputError as error:
            print(f"{label}: refused: {error}", flush=True)
            continue
        if design is None:
            print(f"{label}: failed: {row['error']}", flush=True)
            continue
        orders = max(_LEAST_REFERENCE_ORDERS, math.ceil(_REFERENCE_FACTOR * row["orders_used"]))
        with one_thread():
            [reference] = Metagrating(**settings, orders=orders, solver="meent").evaluate([design])
        errors.append(100 * abs(row["objective"] - reference))
        print(
            f"{label}: {100 * row['objective']:.2f}% at {row['orders_used']} orders in {seconds:.0f} s;"
            f" meent at {orders} differs by {errors[-1]:.3f} points",
            flush=True,
        )
    print(f"{len(errors)} of {count} gave a figure; the largest difference is {max(errors):.3f} points")


def methods(count: int) -> None:
    found = []
    for _, settings in zip(range(count), random_gratings(404, 0, 30), strict=False):
        found.append([])
        for method in "notes-plus", "topopt":
            rows, _, seconds = default_run(settings, search={"method": method}, sweep={"seed": {"count": 3}})
            found[-1].append([100 * np.mean([row["objective"] for row in rows]), seconds])
        print(
            *settings.values(),
            *(f"| {mean:.2f}% in {seconds:.1f} s" for mean, seconds in found[-1]),
            flush=True,
        )
    (plus, plus_seconds), (topopt, topopt_seconds) = np.transpose(found, (1, 2, 0))
    print(
        f"notes-plus {plus.mean():.2f}%, topopt {topopt.mean():.2f}%; notes-plus is behind by"
        f" {(topopt - plus).max():.2f} points at most, and takes"
        f" {plus_seconds.sum() / topopt_seconds.sum():.2f} times the CPU time"
        f" ({(plus_seconds / topopt_seconds).max():.2f} at most)"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("check", choices=["convergence", "methods"])
    parser.add_argument("--count", type=int, help="of gratings: 40 for convergence and 12 for methods")
    options = parser.parse_args()
    convergence(options.count or 40) if options.check == "convergence" else methods(options.count or 12)
