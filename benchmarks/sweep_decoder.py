"""The CPU time in which a whole sweep reaches `topopt`'s mean result, with one decoder and with none.

python benchmarks/sweep_decoder.py jobs/sweeps/gratings.toml   # or metasurfaces.toml, or solids.toml

`topopt` has the problem's default budget. The budget of `notes-plus` doubles until its mean is as good.
"""

import argparse
import tempfile
import time
import tomllib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from notes_hpc import run
from notes_hpc.runtime.api import carry_out
from notes_hpc.runtime.launch import Launch
from notes_hpc.runtime.work import Work

_BUDGET_SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)


def cpu_seconds_of(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def mean_and_seconds(job: dict[str, Any], out: Path) -> tuple[float, float]:
    """Run a job, and give the mean objective of its own runs and its CPU time."""
    seconds = cpu_seconds_of(partial(run, job, out, executor="serial"))
    ids = [one.id for one in Work(job, out, None).runs]
    objectives = run(job, out, executor="serial").table().set_index("run")["objective"][ids]
    return objectives.mean(skipna=False), seconds


def compare(tables: dict[str, Any], folder: Path) -> None:
    plain = {name: table for name, table in tables.items() if name not in ("search", "dataset", "training")}
    topopt = plain | {"search": {"method": "topopt"}}
    runs = Work(topopt, folder / "topopt", None).runs
    problem, budget = runs[0].case.problem, runs[0].case.search.solves
    # Compile and import first, so that no method pays for it. The decoder still pays for importing torch.
    mean_and_seconds(plain | {"search": {"solves": 30 * problem.corners}}, folder / "warm-up")
    goal, topopt_seconds = mean_and_seconds(topopt, folder / "topopt")
    print(f"topopt, {len(runs)} runs of {budget} solves: {goal:.5g} in {topopt_seconds:.1f} s", flush=True)

    learning = partial(
        carry_out, partial(Work, tables, folder / "one decoder", None), Launch(executor="serial")
    )
    data_seconds, training_seconds = (cpu_seconds_of(partial(learning, one)) for one in ("dataset", "model"))
    print(f"data in {data_seconds:.1f} s, training in {training_seconds:.1f} s", flush=True)
    arms = ("one decoder", tables, data_seconds + training_seconds), ("no decoder", plain, 0.0)
    for name, job, upfront_seconds in arms:
        for share in _BUDGET_SHARES:
            solves = round(share * budget)
            mean, seconds = mean_and_seconds(job | {"search": {"solves": solves}}, folder / name)
            total = upfront_seconds + seconds
            print(
                f"{name}, {solves} solves: {mean:.5g} in {seconds:.1f} s, and {total:.1f} s in all:"
                f" {total / topopt_seconds:.2f} of topopt's",
                flush=True,
            )
            if mean >= goal if problem.maximise else mean <= goal:
                break


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", type=Path, help="a sweep with a [dataset] table")
    parser.add_argument("--seeds", type=int, default=1, help="at each condition")
    options = parser.parse_args()
    given = tomllib.loads(options.job.read_text())
    given["sweep"]["seed"] = {"count": options.seeds}
    with tempfile.TemporaryDirectory() as scratch:
        compare(given, Path(scratch))
