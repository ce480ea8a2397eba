"""Time a solid's solve on one thread a rank, on the cantilever of jobs/solids/cantilever.toml.

    peer        `evaluate` beside plain petsc4py, on an optimised design and on a grey one
    ranks       one rank beside two, in turns, and beside two that each solve alone
    memory      the peak memory of one solve
    decode      the peak memory of decoding, by one rank of eight and by a lone process
    cantilever  a default search from an empty store, with its result solved again by the peer

SIDE is the grid's height, so 32 means 64 x 32 x 32. The peer assembles the Q1 matrix, and runs CG to 1e-5
with Galerkin multigrid on a DMDA, one symmetric SOR sweep and CHOLMOD on the coarsest grid. It gets its best
number of levels. A time is the best of a few solves after the first, so it counts assembly and reuses every
set-up.
"""

import argparse
import math
import os
import resource
import shlex
import subprocess
import sys
import tempfile
import time
import tomllib
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
import psutil

import notes_hpc
from notes_hpc.arrays import Floats
from notes_hpc.decoders.deeponet import Decoder
from notes_hpc.numerics.threads import one_thread
from notes_hpc.problems.elasticity.search.optimality import optimise
from notes_hpc.problems.elasticity.search.starts import refined_logits
from notes_hpc.problems.elasticity.solid.element import element_stiffness

JOB = Path(__file__).parent.parent / "jobs/solids/cantilever.toml"
TOPOPT_IN_PETSC = {16: 0.118887, 32: 0.498908}  # its compliances, by side


def settings(side: int) -> dict[str, Any]:
    problem = tomllib.loads(JOB.read_text())["problem"] | {"width": 2 * side, "height": side, "depth": side}
    problem["load_cases"][0]["loads"][0]["force"][1] = -0.001 * side
    return problem


def cantilever(side: int, **changes: Any) -> Any:
    return notes_hpc.ElasticStructure(**{k: v for k, v in settings(side).items() if k != "kind"} | changes)


def optimised(side: int) -> Floats:
    """Optimality criteria from a uniform start, on each grid from 32 x 16 x 16 to 128 x 64 x 64 in turn."""
    fractions = optimise(cantilever(16), np.zeros((16, 16, 32)), 40).fractions
    for finer, steps in ((32, 20), (64, 6)):
        if finer <= side:
            problem = cantilever(finer)
            fractions = optimise(problem, refined_logits(fractions, problem.shape), steps).fractions
    return cantilever(min(side, 64)).filtered(fractions)


@numba.njit
def assemble(values: Floats, starts: Any, young: Floats, fixed: Any, element: Floats) -> None:
    """Write the rows of a 27-point CSR matrix, with the fixed components uncoupled."""
    values[:] = 0
    planes, rows, columns = young.shape
    for i, j, k in np.ndindex(planes + 1, rows + 1, columns + 1):
        node = (i * (rows + 1) + j) * (columns + 1) + k
        i0, j0, k0 = max(i - 1, 0), max(j - 1, 0), max(k - 1, 0)
        tall, wide = min(j + 1, rows) - j0 + 1, min(k + 1, columns) - k0 + 1
        for a in range(i0, min(i + 1, planes)):
            for b in range(j0, min(j + 1, rows)):
                for c in range(k0, min(k + 1, columns)):
                    own, modulus = 3 * (4 * (i - a) + 2 * (j - b) + k - c), young[a, b, c]
                    for corner in range(8):
                        p, q, r = a + corner // 4, b + corner // 2 % 2, c + corner % 2
                        if (fixed[i, j, k] or fixed[p, q, r]) and 3 * corner != own:
                            continue
                        at = 3 * (((p - i0) * tall + q - j0) * wide + r - k0)
                        for row in range(3):
                            first = starts[3 * node + row] + at
                            for column in range(3):
                                values[first + column] += modulus * element[own + row, 3 * corner + column]


class Peer:
    def __init__(self, problem: Any, levels: int) -> None:
        from notes_hpc.problems.elasticity.multigrid.start import PETSc

        self._structure = structure = problem.structure
        nodes = [count + 1 for count in problem.shape[::-1]]
        grid = PETSc.DMDA().create(
            sizes=nodes, dof=3, stencil_type="box", stencil_width=1, comm=PETSc.COMM_SELF
        )
        pattern = grid.createMatrix()
        self._starts, columns, self._values = pattern.getValuesCSR()
        pattern.destroy()
        self._matrix = PETSc.Mat().createAIJWithArrays(
            (len(self._starts) - 1,) * 2, (self._starts, columns, self._values), bsize=3, comm=PETSc.COMM_SELF
        )
        self._solution, self._load = self._matrix.createVecs()
        self._load.array[:] = (structure.loads[0, ..., ::-1] * [1, -1, 1]).ravel()  # along the array's axes
        options = PETSc.Options("peer_")
        for name, value in {
            "ksp_type": "cg",
            "ksp_rtol": 1e-5,
            "pc_mg_galerkin": "both",
            "mg_levels_ksp_type": "richardson",
            "mg_levels_ksp_max_it": 1,
            "mg_levels_pc_type": "sor",
            "mg_coarse_pc_type": "cholesky",
            "mg_coarse_pc_factor_mat_solver_type": "cholmod",
        }.items():
            options[name] = value
        self.krylov = PETSc.KSP().create(PETSc.COMM_SELF)
        self.krylov.setOptionsPrefix("peer_")
        self.krylov.setOperators(self._matrix)
        cycle = self.krylov.getPC()
        cycle.setType("mg")
        cycle.setMGLevels(levels)
        for level in range(levels - 1, 0, -1):
            coarse = grid.coarsen()
            cycle.setMGInterpolation(level, coarse.createInterpolation(grid)[0])
            grid = coarse
        self.krylov.setFromOptions()

    def compliance(self, design: Floats) -> float:
        structure = self._structure
        young, fixed = structure.moduli(design) * structure.element_length, structure.fixed.all(axis=-1)
        assemble(self._values, self._starts, young, fixed, element_stiffness(structure.poisson_ratio))
        self._matrix.assemble()
        self._matrix.stateIncrease()
        self.krylov.solve(self._load, self._solution)
        assert self.krylov.reason > 0
        return float(self._load.dot(self._solution))


def timed(
    solve: Callable[[], float], repeats: int, clock: Callable[[], float] = time.process_time
) -> tuple[float, float]:
    """The least time after a first call, and the answer."""
    answer, times = solve(), []
    for _ in range(repeats):
        start = clock()
        solve()
        times.append(clock() - start)
    return min(times), answer


def peer_at_best(problem: Any, design: Floats, repeats: int) -> tuple[float, float, str]:
    """Its CPU seconds, its compliance and its settings, with a coarsest grid of 8 x 4 x 4 to 32 x 16 x 16."""
    trials, usual = [], round(math.log2(problem.height / 8)) + 1
    for levels in range(max(usual - 1, 2), usual + 2):
        peer = Peer(problem, levels)
        seconds, compliance = timed(lambda peer=peer: peer.compliance(design), repeats)
        trials.append((seconds, compliance, f"{levels} levels, {peer.krylov.its} iterations"))
        del peer
    return min(trials)


def beside_peer(side: int, options: argparse.Namespace) -> None:
    problem = cantilever(side)
    grey = problem.project(np.random.default_rng(0).normal(size=(1, *problem.shape)))[0]
    for name, design in (("optimised", optimised(side)), ("grey", grey)):
        ours, compliance = timed(lambda design=design: problem.score(design), options.repeats)
        theirs, expected, note = peer_at_best(problem, design, options.repeats)
        print(
            f"  {name:9}  ours {ours:.3f} s ({problem._workspace.solver.iterations} iterations)"
            f"  peer {theirs:.3f} s ({note})  {theirs / ours:.1f}x"
            f"  compliances differ by {abs(compliance / expected - 1):.0e}",
            flush=True,
        )


def in_processes(launcher: list[str], mode: str, side: int, options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        design = optimised(side)
        for axis in range(3):
            design = design.repeat(side // min(side, 64), axis)
        np.save(path := Path(folder, "design.npy"), design)
        command = [*launcher, sys.executable, __file__, mode, str(side), f"--design={path}"]
        variables = os.environ | {"UCX_TLS": "self,sm"}
        subprocess.run([*command, f"--repeats={options.repeats}"], check=True, env=variables)


def on_ranks(side: int, options: argparse.Namespace) -> None:
    from notes_hpc.problems.elasticity.multigrid.start import PETSc  # noqa: F401, I001 - starts MPI
    from mpi4py.MPI import COMM_SELF, COMM_WORLD as world

    design, alone = np.load(options.design), cantilever(side, solver="petsc").on(COMM_SELF)
    shared = cantilever(side, solver="petsc", ranks=world.size).on(world)
    turns = {"one": None if world.rank else alone, "shared": shared, "each alone": alone}
    seconds: dict[str, list[float]] = {name: [] for name in turns}
    for _ in range(options.repeats + 1):
        for name, problem in turns.items():
            world.Barrier()
            start = time.perf_counter()
            if problem:
                problem.score(design)
            own, everyone = time.perf_counter() - start, world.Ibarrier()
            while not everyone.Test():  # a blocked rank would spin
                time.sleep(0.01)
            seconds[name].append(max(world.allgather(own)))
    difference = abs(shared.score(design) / alone.score(design) - 1)
    for name, choose in (("best", np.min), ("median", np.median)) if world.rank == 0 else ():
        one, together, apart = (choose(times[1:]) for times in seconds.values())
        print(
            f"  {name:6}  one rank {one:.3f} s of wall time  {world.size} ranks {together:.3f} s"
            f"  {one / together:.2f}x  (separate solves at once gain {world.size * one / apart:.2f}x;"
            f" compliances differ by {difference:.0e})"
        )


def peak_memory(side: int, options: argparse.Namespace) -> None:
    from notes_hpc.problems.elasticity.multigrid.start import PETSc  # noqa: F401 - part of the start-up

    cantilever(4).prepare()
    before, design = psutil.Process().memory_info().rss, np.load(options.design)
    compliance = cantilever(side, solver="petsc").score(design)
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(
        f"  compliance {compliance:.9g}  peak {peak / 1e9:.2f} GB,"
        f" or {(peak - before) / design.size:.0f} bytes an element above start-up"
    )


def decode(side: int, options: argparse.Namespace) -> None:
    """The decoder has the default size, and so the default cost, however briefly it is trained."""
    coarse = {"width": 8, "height": 4, "depth": 4, "batches": 1, "starts": 2, "restarts": 3, "solves": 8}
    job = {"problem": settings(4), "dataset": coarse, "training": {"steps": 5}}
    with tempfile.TemporaryDirectory() as folder:
        notes_hpc.run(job | {"search": {"method": "notes", "solves": 1}}, out=folder, executor="serial")
        decoder = Decoder.load(next(Path(folder).rglob("*.safetensors")))
    for ranks in (8, 1):
        tracemalloc.start()
        grid, seconds = decoder.on_grid((side, side, 2 * side), slice(side // ranks)), []
        for _ in range(2):
            start = time.process_time()
            grid.logits(decoder.record.latents[:1])
            seconds.append(time.process_time() - start)
        print(
            f"  one of {ranks} rank(s)  peak {tracemalloc.get_traced_memory()[1] / 1e9:.2f} GB"
            f"  {seconds[0]:.2f} s at first, and then {seconds[1]:.2f} s"
        )
        tracemalloc.stop()


def search(side: int, options: argparse.Namespace) -> None:
    problem = cantilever(side)
    problem.prepare()
    with tempfile.TemporaryDirectory() as folder:
        start = time.process_time()
        results = notes_hpc.run({"problem": settings(side)}, out=folder, executor="serial")
        seconds, row = time.process_time() - start, results.table().iloc[0]
        history, design = results.history(row["run"]), results.design(row["run"])
    peer_seconds, confirmed, _ = peer_at_best(problem, design, options.repeats)
    print(f"  compliance {row['objective']:.6f} (by the peer {confirmed:.6f}) at a mean density of")
    print(f"  {row['mean_density']:.4f}, in {row['solves']} solves and {seconds:.1f} CPU seconds")
    if theirs := TOPOPT_IN_PETSC.get(side):
        is_fine = ~history.get("relaxed", np.zeros(row["solves"], bool))
        first = np.flatnonzero(is_fine & (history["objectives"] <= theirs))[0]
        reached = history["cpu_seconds"][: first + 1].sum()
        print(f"  {1 - row['objective'] / theirs:.1%} below TopOpt_in_PETSc, whose compliance it reached in")
        print(f"  {reached:.1f} CPU seconds, or {reached / peer_seconds:.1f} solves of the peer")


MODES: dict[str, Callable[[int, argparse.Namespace], None]] = {
    "peer": beside_peer,
    "ranks": lambda side, o: in_processes([*shlex.split(o.mpiexec), "-n", "2"], "_ranks", side, o),
    "memory": lambda side, o: in_processes([], "_memory", side, o),
    "decode": decode,
    "cantilever": search,
    "_ranks": on_ranks,
    "_memory": peak_memory,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("mode", nargs="?", default="peer", choices=MODES)
    parser.add_argument("sides", nargs="*", type=int, default=[32], metavar="SIDE")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--mpiexec", default="mpiexec.gforker")
    parser.add_argument("--design", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    with one_thread():
        for one in arguments.sides:
            if not arguments.design:
                print(f"{2 * one} x {one} x {one}", flush=True)
            MODES[arguments.mode](one, arguments)
