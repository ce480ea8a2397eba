"""Parallel efficiency on Ray and MPI, with start-up excluded: workers first do a short job of each kind.

speedup   two workers against one, on a sweep of gratings and on single beam runs
busy      how busy 32 workers are when each solve sleeps 50 ms
driver    the driver's own CPU time for each task, and what follows for many workers
files     the files that an array task of gratings creates, and what follows for 10,000 cores
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np

from notes_hpc.errors import Interrupted
from notes_hpc.results.store import Store
from notes_hpc.runtime import stop
from notes_hpc.runtime.api import carry_out
from notes_hpc.runtime.driver import Driver
from notes_hpc.runtime.launch import Launch
from notes_hpc.runtime.progress import showing
from notes_hpc.runtime.work import Work

HERE = Path(__file__).parent
GRATING = {"kind": "metagrating", "wavelength_nm": 950, "angle_deg": 55, "material": 3.6}
BEAM = {"kind": "mbb", "width": 192, "height": 64, "volume": 0.4}
SLEEP_SECONDS, POPULATION = 0.05, 20


class Load(NamedTuple):
    problem: dict
    runs: int
    solves: int
    grain: str = "auto"
    spared: int = 0  # workers that sit it out


class Timing(NamedTuple):
    seconds: float
    driver_cpu_seconds: float
    tasks: int


def drive(executor_name: str, workers: int, loads: list[Load]) -> None:
    """In a process of its own, or under mpiexec: prints the timing of each load."""
    launch = Launch(executor=executor_name, workers=workers)
    with ExitStack() as stack:
        if world := launch.mpi_world():
            from notes_hpc.runtime.executors.mpi import MpiExecutor, serve

            if world.rank:
                return serve(world)
            executor = stack.enter_context(MpiExecutor(world))
        else:
            executor = stack.enter_context(launch.workers_without_mpi([], math.inf))
        while executor.idle < workers:
            executor.collect(0.1)

        executor.regroup = lambda ranks: None  # would bring back the spared workers
        submit, tickets = executor.submit, []
        executor.submit = lambda ticket, *rest: (tickets.append(ticket), submit(ticket, *rest))

        def timed(load: Load) -> Timing:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            (folder / "job.toml").touch()
            (folder / "sleeper.py").symlink_to(HERE / "sleeper.py")
            settings = {
                "search.method": "notes",
                "problem": load.problem,
                "search.solves": load.solves,
                "sweep.seed.count": load.runs,
            }
            work = Work(folder / "job.toml", folder / "out", settings)
            work.store.create()
            work.freeze()
            tickets.clear()
            spared = [executor._idle.pop() for _ in range(load.spared)]
            executor.workers -= load.spared
            with showing("runs", load.runs) as progress:
                start, cpu_start = time.perf_counter(), time.process_time()
                Driver(work, executor, load.grain, progress).drive(work.runs)
                timing = Timing(time.perf_counter() - start, time.process_time() - cpu_start, len(tickets))
            executor._idle += spared
            executor.workers += load.spared
            assert len(work.store.keys("runs")) == load.runs
            return timing

        for load in {repr(load.problem): load for load in loads}.values():
            timed(load._replace(runs=workers, solves=POPULATION, grain="run", spared=0))
            timed(load._replace(runs=1, solves=2 * POPULATION, grain="population", spared=0))
        print(json.dumps([timed(load) for load in loads]))
    return None


def measure(executor: str, workers: int, loads: list[Load]) -> list[Timing]:
    launcher = ["mpiexec.gforker", "-n", str(workers + 1)] if executor == "mpi" else []
    command = [*launcher, sys.executable, __file__, "--drive", json.dumps([executor, workers, loads])]
    result = subprocess.run(
        command, env=os.environ | {"UCX_TLS": "self,sm"}, capture_output=True, text=True, check=False
    )
    assert not result.returncode, result.stderr
    [line] = [line for line in result.stdout.splitlines() if line.startswith("[[")]  # Ray prints there too
    return [Timing(*timing) for timing in json.loads(line)]


def speedup(executor: str, pairs: int = 5) -> None:
    """One worker and two take turns, so that a drift in the machine's speed cancels."""
    loads = {
        "8 grating runs": Load(GRATING, 8, 1000),
        "two 192 x 64 beam runs, which share nothing but the machine": Load(BEAM, 2, 500, "run"),
        "a 192 x 64 beam run": Load(BEAM, 1, 1000),
        "a 384 x 128 beam run": Load(BEAM | {"width": 384, "height": 128}, 1, 200),
    }
    turns = [load._replace(spared=spared) for load in loads.values() for spared in (1, 0) * pairs]
    times = np.reshape([timing.seconds for timing in measure(executor, 2, turns)], (len(loads), pairs, 2))
    for name, (alone, paired) in zip(loads, times.transpose(0, 2, 1), strict=True):
        low, median, high = np.percentile(alone / paired, [0, 50, 100])
        ratio = f"{median:.2f}x ({low:.2f} to {high:.2f})"
        print(f"{executor}, {name}: {np.median(alone):.2f} s on one worker; two are {ratio}")


def busy(executor: str, workers: int = 32) -> None:
    loads = [Load({"kind": "sleeper:Sleeper"}, runs, solves) for runs, solves in ((8, 1600), (64, 200))]
    for load, timing in zip(loads, measure(executor, workers, loads), strict=True):
        share = load.runs * load.solves * SLEEP_SECONDS / workers / timing.seconds
        print(f"{executor}, {load.runs} runs of {load.solves} solves: {workers} workers {share:.1%} busy")


def driver(executor: str, workers: int = 256) -> None:
    instant = {"kind": "sleeper:Sleeper", "seconds": 0.0}
    loads = [Load(instant, 100, POPULATION, "run"), Load(instant, 4, 2000, "population")]
    for load, timing in zip(loads, measure(executor, 2, loads), strict=True):
        task_seconds = timing.driver_cpu_seconds / timing.tasks
        # The driver is a queue with one server, and a worker idles from its answer until its next task.
        shortest = next(
            seconds
            for seconds in (task_seconds * n for n in range(workers, 10**6))
            if seconds / (seconds + task_seconds / (1 - workers * task_seconds / (seconds * 1.001))) >= 0.9
        )
        print(
            f"{executor}, {load.grain} grain: {task_seconds * 1e3:.2f} ms of the driver's CPU a task;"
            f" projected, {workers} workers are 90% busy on tasks of {shortest:.2f} s or more"
        )


def files(seconds: float = 250, cores: int = 10_000, task_seconds: float = 3600) -> None:
    """Count every file and folder that one share of a sweep creates in a store which others have begun."""
    created: list[tuple[float, Path]] = []

    def count(event: str, arguments: tuple) -> None:
        if event == "os.mkdir" or (event == "open" and arguments[2] & os.O_CREAT):
            path = Path(str(arguments[0]))
            if path.is_relative_to(folder) and not path.exists():
                created.append((time.monotonic(), path))

    def run_share(index: int, solves: int, runs: int) -> Work:
        job = {"problem": GRATING, "search": {"solves": solves}, "sweep": {"seed": {"count": 2 * runs}}}
        work = Work(job, folder, None)
        work.take_share(index, 2)
        with suppress(Interrupted):
            carry_out(lambda: work, Launch(executor="serial"), "runs")
        return work

    with tempfile.TemporaryDirectory() as folder:
        run_share(0, 20, 200)
        before = len(Store(Path(folder)).keys("runs"))
        sys.addaudithook(count)
        threading.Timer(seconds, stop.request).start()
        end = time.monotonic() + seconds
        runs = len(run_share(1, 2000, 5000).store.keys("runs")) - before
    start = next(moment for moment, path in created if path.name.startswith("attempts-"))
    steady = sum(start < moment < end for moment, _ in created)
    once = len(created) - steady
    rate = cores * (steady / (end - start) + once / task_seconds)
    print(
        f"{runs} runs in {end - start:.0f} s created {steady} files, and starting and stopping {once} more;"
        f" projected, {cores:,} such tasks of an hour create {rate:.0f} a second"
    )


if __name__ == "__main__":
    parts = {"speedup": speedup, "busy": busy, "driver": driver, "files": files}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", choices=list(parts))
    parser.add_argument("--executor", nargs="+", choices=["ray", "mpi"], default=["ray", "mpi"])
    parser.add_argument("--drive", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.drive:
        name, count, fields = json.loads(options.drive)
        drive(name, count, [Load(*values) for values in fields])
    else:
        for part in options.parts or parts:
            if part == "files":
                files()
            else:
                for name in options.executor:
                    parts[part](name)
