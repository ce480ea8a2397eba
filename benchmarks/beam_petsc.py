"""Time `MBBBeam.evaluate` on large grids, one thread a rank, each figure in processes of its own.

    mumps      multigrid beside PETSc with MUMPS Cholesky, under its two best orderings
    ranks      one rank beside several
    memory     peak memory of each rank at 3072 x 1024
    crossover  the direct solver beside PETSc, in time and memory

The design is an optimality-criteria result at 192 x 64, upsampled on its logits and projected on the fine
grid. A time is the best of a few solves after the first, so it counts assembly and reuses every set-up.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from notes_hpc import MBBBeam
from notes_hpc.problems.elasticity.search.optimality import optimise

VOLUME = 0.4
MUMPS = "-ksp_type preonly -pc_type cholesky -pc_factor_mat_solver_type mumps -mat_mumps_icntl_7"
MUMPS_ORDERINGS = {"SCOTCH": 3, "METIS": 5}  # AMF takes twice as long
CROSSOVER_GRIDS = ((384, 128), (768, 256), (1536, 512), (2304, 768), (3072, 1024))


class Measurement(NamedTuple):
    compliance: float
    seconds: float
    cpu_seconds: float  # of the busiest rank, waiting included
    peak_gb: list[float]  # of each rank

    def __str__(self) -> str:
        peaks = " + ".join(f"{peak:.2f}" for peak in self.peak_gb)
        times = f"{self.seconds:7.3f} s ({self.cpu_seconds:.3f} CPU)"
        return f"{times}  {peaks} GB  compliance {self.compliance:.7f}"


type Measure = Callable[..., Measurement]


def solve_on_these_ranks(design_file: str, repeats: int, **settings: Any) -> None:
    from mpi4py.MPI import COMM_WORLD, MAX

    beam = MBBBeam(volume=VOLUME, ranks=COMM_WORLD.size, **settings).on(COMM_WORLD)
    designs = np.load(design_file)
    beam.evaluate(0.99 * designs)
    times = []
    for _ in range(repeats):
        COMM_WORLD.barrier()
        wall, cpu = time.perf_counter(), time.process_time()
        compliance = beam.evaluate(designs)[0]
        assert not beam.uses_petsc or beam._workspace.solver.converged, "timed the fallback"
        times.append(
            [COMM_WORLD.allreduce(t, MAX) for t in (time.perf_counter() - wall, time.process_time() - cpu)]
        )
    peak_gb = COMM_WORLD.gather(peak_bytes() / 1e9)
    if COMM_WORLD.rank == 0:
        print(json.dumps([compliance, *np.min(times, axis=0), peak_gb]))


def peak_bytes() -> int:
    """Unlike getrusage's, this peak does not start from the parent's."""
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])


def measure(
    arguments: argparse.Namespace, logits: Any, grid: tuple[int, int], ranks: int = 1, **settings: Any
) -> Measurement:
    width, height = grid
    zoom = height / logits.shape[0], width / logits.shape[1]
    fine = ndimage.zoom(logits, zoom, order=1, mode="nearest", grid_mode=True)
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, MBBBeam(width=width, height=height, volume=VOLUME).project(fine[None]))
        task = {"design_file": file.name, "repeats": arguments.repeats, "solver": "petsc", **settings}
        command = [*shlex.split(arguments.launcher), "-n", str(ranks), sys.executable, __file__]
        command += ["--task", json.dumps(task | {"width": width, "height": height})]
        threads = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        output = subprocess.check_output(command, env={"UCX_TLS": "self,sm", **os.environ, **threads})
    return Measurement(*json.loads(output.splitlines()[-1]))


def mumps(run: Measure, arguments: argparse.Namespace) -> None:
    ours = run(arguments.grid)
    print(f"{'multigrid':14}{ours}")
    for name, code in MUMPS_ORDERINGS.items():
        peer = run(arguments.grid, petsc_options=f"{MUMPS} {code}")
        print(f"MUMPS, {name:7}{peer}  {peer.seconds / ours.seconds:.2f}x ours")


def ranks(run: Measure, arguments: argparse.Namespace) -> None:
    one = run(arguments.grid)
    print(f"1 rank  {one}")
    for count in range(2, arguments.max_ranks + 1):
        shared = run(arguments.grid, count)
        print(f"{count} ranks {shared}  speed-up {one.seconds / shared.seconds:.2f}")


def memory(run: Measure, arguments: argparse.Namespace) -> None:
    for count in range(1, arguments.max_ranks + 1):
        print(f"ranks {count} {run(CROSSOVER_GRIDS[-1], count, repeats=1)}")


def crossover(run: Measure, arguments: argparse.Namespace) -> None:
    for grid in CROSSOVER_GRIDS:
        for solver in ("direct", "petsc"):
            print(f"{grid[0]:5} x {grid[1]:<5}{solver:7}{run(grid, solver=solver)}")


def main() -> None:
    parts = {part.__name__: part for part in (mumps, ranks, memory, crossover)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", choices=list(parts), help="all of them by default")
    parser.add_argument("--grid", type=int, nargs=2, default=(1536, 512), help="for mumps and ranks")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--max-ranks", type=int, default=2)
    parser.add_argument("--launcher", default=str(Path(sys.executable).with_name("mpiexec.gforker")))
    parser.add_argument("--grey", action="store_true", help="a design with no void instead")
    parser.add_argument("--task", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.task:
        solve_on_these_ranks(**arguments.task)
        return
    logits = np.random.default_rng(0).normal(size=(64, 192))
    if not arguments.grey:
        fractions = optimise(MBBBeam(width=192, height=64, volume=VOLUME), 0 * logits, solves=100).fractions
        logits = 16 * (fractions - 0.5)
    for name in arguments.parts or parts:
        print(f"\n{name}")
        parts[name](partial(measure, arguments, logits), arguments)


if __name__ == "__main__":
    main()
