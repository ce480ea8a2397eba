"""Many groups of ranks form at once, while the driver is sending their members work."""

import os
import subprocess
import sys

import pytest
from harness import LOCAL_MPI, cli, fingerprint, mpiexec

LAUNCHES = int(os.environ.get("NOTES_HPC_TEST_LAUNCHES", "1"))
GROUPS = """
[problem]
kind = "mbb"
width = 33
height = 9
volume = 0.45
petsc_options = "-pc_mg_levels 2"
[search]
method = "cma-pixels"
population = 4
solves = 8
[sweep]
"problem.ranks" = [4, 2]
"""
REGROUP = """
from operator import attrgetter
from mpi4py.MPI import COMM_WORLD as world
from notes_hpc.runtime.executors.mpi import MpiExecutor, serve

if world.rank:
    serve(world)
else:
    with MpiExecutor(world) as executor:
        for ranks in range(8, 1, -1):
            executor.regroup(ranks)
            for ticket in range(executor.workers):
                executor.submit(ticket, attrgetter("size"))
            while executor.idle < executor.workers:
                for _, size in executor.collect(1):
                    print(size, end="")
"""


def test_a_waiting_rank_takes_no_message_of_a_group_that_is_forming():
    command = [*mpiexec(9), sys.executable, "-c", REGROUP]
    sizes = subprocess.check_output(command, env=os.environ | LOCAL_MPI, text=True, timeout=200)
    assert sizes == "876544332222"


@pytest.mark.parametrize("launch", range(LAUNCHES))
def test_nine_ranks_regroup_for_shared_solves(write_job, out, launch):
    cli("run", write_job(GROUPS), "--out", out, launcher=mpiexec(9))
    assert len(fingerprint(out)) == 2
