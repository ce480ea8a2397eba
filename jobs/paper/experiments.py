"""The job files in this folder, and the reduced scale at which one core runs them all within an hour."""

import argparse
import tomllib
from pathlib import Path
from typing import Any

JOBS = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}

_REDUCED_SEEDS = {"conditions": 3, "grating": 10, "beam": 3}
_REDUCED_SEEDS_BY_JOB = {"one-condition": 20, "topopt-beam": 5, "transfer-beam": 2, "random-beam": 2}
_REDUCED_STAGES = {
    "metagrating": {"dataset.batches": 24, "training.steps": 40_000},
    "mbb": {
        "dataset.batches": 20,
        "training.steps": 8_000,
        "training.designs_per_step": 64,
        "training.cells_per_step": 256,
    },
}


def reductions(name: str) -> dict[str, Any]:
    """Overrides for fewer seeds, designs and training steps. A search keeps its budget."""
    job = tomllib.loads(JOBS[name].read_text())
    kind, sweep = job["problem"]["kind"], job["sweep"]
    scale = "beam" if kind == "mbb" else "grating" if "angle_deg" in job["problem"] else "conditions"
    seeds = min(sweep["seed"]["count"], _REDUCED_SEEDS_BY_JOB.get(name, _REDUCED_SEEDS[scale]))
    return {"sweep.seed.count": seeds, **_REDUCED_STAGES[kind]}


def overrides(name: str, given: argparse.Namespace) -> dict[str, Any]:
    """What the command line changes in one job."""
    is_beam = tomllib.loads(JOBS[name].read_text())["problem"]["kind"] == "mbb"
    steps = {"training.steps": given.beam_steps} if is_beam and given.beam_steps is not None else {}
    return (reductions(name) if given.reduced else {}) | steps


def parser(description: str | None) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    arguments.add_argument("names", nargs="*", choices=JOBS, metavar="JOB", help="by name; all by default")
    arguments.add_argument("--out", default="out/paper", help="the store that they share")
    arguments.add_argument("--reduced", action="store_true", help="fewer seeds, designs and training steps")
    arguments.add_argument(
        "--beam-steps", type=int, help="of training, where the paper's 400,000 take too long"
    )
    return arguments
