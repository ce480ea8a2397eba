"""Compare the default method with `topopt` at equal budgets, each from an empty store.

No setting of either method was chosen on these problems. A time is the CPU time of the whole job in this
process, planning and storing included, once the solver is compiled.
"""

import argparse
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from notes_hpc import ElasticStructure, MBBBeam, Problem, run

sys.path.insert(0, str(Path(__file__).parents[1] / "jobs" / "heat-sink"))
from heat_sink import HeatSink


def structure(width: int, height: int, volume: float, *cases: Any, **keys: Any) -> ElasticStructure:
    """Build a structure whose unit of length is one element, with one load in each case."""
    load_cases = [{"loads": [load]} for load in cases]
    return ElasticStructure(
        size=[width, height], width=width, height=height, volume=volume, load_cases=load_cases, **keys
    )


PROBLEMS: dict[str, Problem] = {
    "Tower under side load": structure(
        36, 120, 0.28, {"x": 0, "y": [60, 120], "force": [1, -0.3]}, supports=[{"y": 0}]
    ),
    "Crane with a cut-out": structure(
        80,
        80,
        0.2,
        {"x": 80, "y": 64, "force": [0, -1]},
        supports=[{"x": [0, 28], "y": 0}],
        regions=[{"fill": "void", "x": [40, 80], "y": [0, 52]}],
    ),
    "Plate with a hole, two loads": structure(
        90,
        60,
        0.42,
        {"x": 90, "y": 0, "force": [0, -1]},
        {"x": 90, "y": 60, "force": [0.5, 1]},
        supports=[{"x": 0}],
        regions=[{"fill": "void", "centre": [30, 30], "radius": 18}],
    ),
    "Half a wheel": structure(
        104,
        52,
        0.18,
        {"x": 52, "y": 0, "force": [0, -1]},
        supports=[{"x": 0, "y": 0}, {"x": 104, "y": 0, "fix": "y"}],
    ),
    "Clamped span, wide filter": structure(
        160, 32, 0.35, {"y": 0, "force": [0, -1]}, supports=[{"x": 0}, {"x": 160}], filter_radius=3.2
    ),
    "Slender MBB beam": MBBBeam(width=196, height=28, volume=0.55),
    "Heavy MBB beam": MBBBeam(width=117, height=39, volume=0.7),
    "MBB beam, shipped decoder": MBBBeam(width=126, height=38, volume=0.37),
    "Solid stool, two loads": ElasticStructure(
        size=[14, 18, 14],
        width=14,
        height=18,
        depth=14,
        volume=0.17,
        supports=[{"x": x, "y": 0, "z": z} for x in ([0, 2], [12, 14]) for z in ([0, 2], [12, 14])],
        load_cases=[
            {"loads": [{"y": 18, "centre": [7, 7], "radius": 3, "force": force}]}
            for force in ([0, -1, 0], [0.3, 0, 0.1])
        ],
    ),
    "Solid arm in torsion": ElasticStructure(
        size=[31, 9, 13],
        width=31,
        height=9,
        depth=13,
        volume=0.25,
        filter_radius=1.6,
        supports=[{"x": 0}],
        load_cases=[
            {"loads": [{"x": 31, "z": 0, "force": [0, -1, 0]}, {"x": 31, "z": 13, "force": [0, 0.5, 0]}]}
        ],
    ),
    "Heat sink, a user's problem": HeatSink(cells=40, volume=0.2, contrast=150),
}


def measure(problem: Problem, method: str, solves: int, seeds: int) -> tuple[float, float]:
    """Run one job, and give its mean objective and its CPU seconds."""
    job = {
        "problem": problem,
        "search": {"method": method, "solves": solves},
        "sweep": {"seed": {"count": seeds}},
    }
    with TemporaryDirectory() as folder:
        start = time.process_time()
        results = run(job, Path(folder) / "store", executor="serial")
        seconds = time.process_time() - start
        return float(results.table()["objective"].mean()), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--solves", type=int, default=2000)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", default="", help="the problems whose names hold this text")
    options = parser.parse_args()
    print(
        "| Problem | `notes-plus` | `topopt` | Change | CPU seconds | Against `topopt` |\n" + "|---" * 6 + "|"
    )
    for name, problem in PROBLEMS.items():
        if options.only not in name:
            continue
        measure(problem, "topopt", solves=10, seeds=1)  # compiles and imports
        (ours, our_seconds), (theirs, their_seconds) = (
            measure(problem, method, options.solves, options.seeds) for method in ("notes-plus", "topopt")
        )
        print(
            f"| {name} | {ours:.5g} | {theirs:.5g} | {ours / theirs - 1:+.2%} "
            f"| {our_seconds:.1f} | {our_seconds / their_seconds:.2f}x |",
            flush=True,
        )


if __name__ == "__main__":
    main()
