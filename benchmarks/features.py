"""Time each feature as users call it, at a usual size and at ten times that, as rows of one table.

Times are by the wall clock, and a command's include its start-up. Memory is the peak of its largest process,
which on Ray leaves out the workers.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import chdir
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

import notes_hpc

if TYPE_CHECKING:
    from notes_hpc.results.reader import Results

GRATING = '[problem]\nkind = "metagrating"\nwavelength_nm = 930\nangle_deg = 48\nmaterial = 3.6\n'
BEAM = '[problem]\nkind = "mbb"\nwidth = 101\nheight = 33\nvolume = 0.42\n'
NOTES = "search.method=notes"
LAUNCHERS = {
    "serial": (),
    "ray": (),
    "mpi": (str(Path(sys.executable).with_name("mpiexec.gforker")), "-n", "3"),
}

type Row = tuple[str, str, str]


def command(*arguments: str, launcher: Sequence[str] = (), **variables: str) -> str:
    words = [*launcher, sys.executable, "-m", "notes_hpc", *arguments]
    start = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(words, stdout=log, stderr=log, env=os.environ | variables)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            log.seek(0)
            sys.exit(f"{' '.join(words)}\n{log.read().decode()}")
    return f"{time.perf_counter() - start:.1f} s, {usage.ru_maxrss / 1e3:.0f} MB"


def staged(
    stage: str, job: str, *settings: str, out: str = "", executor: str = "serial", **variables: str
) -> str:
    options = ["--out", out or tempfile.mkdtemp(dir="."), "--executor", executor]
    options += [f"--set={setting}" for setting in settings] + ["--workers=2"] * (executor == "ray")
    return command(stage, f"{job}.toml", *options, launcher=LAUNCHERS[executor], **variables)


def scaled(name: str, timed: Callable[[int], str]) -> Row:
    return name, timed(1), timed(10)


def methods() -> Iterator[Row]:
    for job, solves in (("grating", 500), ("beam", 200)):
        names = ["notes-plus", "notes", "cma-pca", "cma-pixels", "lbfgs-deeponet", "topopt"]
        for name in names + ["glonet"] * (job == "grating"):
            times = (
                staged("run", job, f"search.method={name}", f"search.solves={n}")
                for n in (solves, 10 * solves)
            )
            yield f"`{name}`, {job}, {solves} solves", next(times), next(times)


def sizes() -> Iterator[Row]:
    yield scaled("A run, 102 cells", lambda n: staged("run", "grating", f"problem.cells={102 * n}"))
    yield scaled(
        "A run of 500 solves, orders -10..10",
        lambda n: staged("run", "grating", f"problem.orders={10 * n}", "search.solves=500"),
    )
    yield scaled(
        "`notes`, population 8, and then 200",
        lambda n: staged("run", "grating", NOTES, f"search.population={8 if n == 1 else 200}"),
    )
    yield scaled(
        "A robust run, absorbing, 3 corners, 600 solves",
        lambda n: staged(
            "run",
            "grating",
            "problem.material=silicon",
            "problem.edge_bias_nm=[-5,0,5]",
            f"search.solves={600 * n}",
        ),
    )
    yield scaled(
        "A beam run of 200 solves, 3,333 elements",
        lambda n: staged(
            "run",
            "beam",
            f"problem.width={int(101 * n**0.5)}",
            f"problem.height={int(33 * n**0.5)}",
            "search.solves=200",
        ),
    )


def executors() -> Iterator[Row]:
    for name in LAUNCHERS:
        times = (staged("run", "grating", f"sweep.seed.count={n}", executor=name) for n in (2, 20))
        yield f"2 runs, {name}", next(times), next(times)


def stages() -> Iterator[Row]:
    yield scaled(
        "`dataset`, 1 batch", lambda n: staged("dataset", "grating", f"dataset.batches={n}", out="data")
    )
    yield scaled(
        "`train`, 500 steps",
        lambda n: staged("train", "grating", "dataset.batches=10", f"training.steps={500 * n}", out="data"),
    )
    for n in (1, 10):
        widths = np.random.default_rng(n).integers(0, 2, (1000 * n, 32))
        np.savez(f"{n}.npz", pattern=2 * widths.repeat(8, axis=1) - 1)
    yield scaled(
        "Import, 1,000 designs", lambda n: staged("dataset", "grating", f'dataset.files=["{n}.npz"]')
    )
    yield scaled(
        "`evaluate`, 1,000 designs", lambda n: command("evaluate", "grating.toml", f"{n}.npz", "--csv")
    )


def stores() -> Iterator[Row]:
    def sweep(n: int) -> str:
        angles = f"sweep.problem.angle_deg={list(range(45, 45 + n))}"
        return staged("run", "grating", angles, "sweep.seed.count=10", "search.solves=100", out=f"store{n}")

    yield scaled("10 runs of 100 solves, at 1 condition", sweep)
    yield scaled("The same command again", sweep)
    for name in ("status", "table", "export", "report"):
        yield f"`{name}` of that", command(name, "store1"), command(name, "store10")
    for n in (1, 10):
        staged(
            "run",
            "beam",
            f"problem.width={int(192 * n**0.5)}",
            f"problem.height={int(64 * n**0.5)}",
            "search.solves=20",
            out=f"beam{n}",
        )
    yield scaled("`export`, 192 x 64", lambda n: command("export", f"beam{n}"))


def python() -> Iterator[Row]:
    def seconds(action: Callable[[], object]) -> str:
        start = time.perf_counter()
        action()
        return f"{time.perf_counter() - start:.2f} s"

    def run(seeds: int, out: str) -> "Results":
        return notes_hpc.run("grating.toml", out, executor="serial", overrides={"sweep.seed.count": seeds})

    run(1, "warm").table()
    yield scaled("Python, `run`, 1 run", lambda n: seconds(lambda: run(n, f"python{n}")))
    yield scaled("Python, `table` of that", lambda n: seconds(notes_hpc.open_results(f"python{n}").table))


def start_up() -> Iterator[Row]:
    yield "`--help`", command("--help"), ""
    for job in ("grating", "beam"):
        cache = str(Path(tempfile.mkdtemp(dir=".")).absolute())
        for state in ("an empty", "a full"):
            yield (
                f"One solve, {job}, {state} numba cache",
                staged("run", job, "search.solves=1", NUMBA_CACHE_DIR=cache),
                "",
            )


# A command's peak memory starts from this process's, so `python` comes last.
PARTS = {part.__name__: part for part in (methods, sizes, executors, stages, stores, start_up, python)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parts = parser.parse_args().parts
    os.environ.setdefault("UCX_TLS", "self,sm")  # MPI then opens no network listener
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for job, text in (("grating", GRATING), ("beam", BEAM)):
            Path(f"{job}.toml").write_text(text)
            staged("run", job, "search.solves=20")  # compiles
        print("| Feature | Usual size | Ten times that |\n|---|---|---|")
        for part in parts:
            for row in PARTS[part]():
                print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
