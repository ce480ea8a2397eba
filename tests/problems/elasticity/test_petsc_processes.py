"""PETSc in processes of its own: on real MPI ranks, and as a guest in a plain one."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from harness import LOCAL_MPI, mpiexec

from notes_hpc.problems.elasticity.multigrid.start import variables_for_mpi

ON_RANKS = """
import json, weakref
import numpy as np
from mpi4py.MPI import COMM_WORLD as world
from test_petsc_solver import *

def check(structure, young, communicator, options=MULTIGRID):
    solver, direct = PetscSolver(structure, communicator, options), DirectSolver(structure, skip_void=False)
    compliance, displacements = solver.compliance(young), solver.displacements(young)
    converged, iterations = solver.converged, solver.iterations
    solver.compliance(young[::-1])
    repeats = solver.compliance(young) == compliance
    assert math.isnan(solver.compliance(0 * young))
    repeats &= np.array_equal(solver.displacements(young), displacements)
    expected = direct.displacements(young)
    return {
        "error": abs(compliance / direct.compliance(young) - 1),
        "displacement_error": abs(displacements - expected).max() / abs(expected).max(),
        "repeats": bool(repeats),
        "shared": len(set(communicator.allgather((compliance, displacements.tobytes())))) == 1,
        "converged": converged,
        "iterations": iterations,
    }

report = {}
if world.size == 3:  # first, so that PETSc starts without the rank that is left out
    pair = world.Split(world.rank // 2)
    if pair.size == 2:
        report["subgroup"] = check(beam(20, 8), grey(20, 8), pair)
report["truss"] = check(beam(101, 33), truss(101, 33), world)
report["tall"] = check(scattered(9, 14), grey(9, 14), world)
report["one element"] = check(beam(1, 1), grey(1, 1), world)
report["one level"] = check(beam(5, 2), grey(5, 2), world, "")
report["fallback"] = check(beam(12, 4), grey(12, 4), world, MULTIGRID + " -ksp_max_it 1")

for options in ("-ksp_rtoll 1", "-mg_levels_pc_type nothing"):
    with pytest.raises(InputError):
        PetscSolver(beam(4, 2), world, options)

dropped = PetscSolver(beam(4, 2), world)
dropped.compliance(grey(4, 2))
values = weakref.ref(dropped._system.levels[0]._blocks[0].values)
if world.rank == 0:
    del dropped
PetscSolver(beam(4, 2), world).compliance(grey(4, 2))
dropped = None
PetscSolver(beam(4, 2), world).compliance(grey(4, 2))
assert values() is None
if world.rank == 0:
    print(json.dumps(report))
"""

AS_GUEST = """
import json, os, signal, sys
import numpy as np, psutil

caught, before = [], dict(os.environ)
signal.signal(signal.SIGTERM, lambda number, _: caught.append(number))
sys.argv += ["-help", "-ksp_type", "nothing"]
from notes_hpc import MBBBeam

beam = MBBBeam(width=24, height=8, volume=0.4, solver="petsc", petsc_options="-pc_mg_levels 2")
compliance = beam.evaluate(np.full((1, 8, 24), 0.5))[0]
os.kill(os.getpid(), signal.SIGTERM)
sockets = psutil.Process().net_connections("inet")
print(json.dumps([compliance, caught, len(sockets), dict(os.environ) == before]), flush=True)
os.kill(os.getpid(), signal.SIGUSR1)  # fatal, unless a library took it over
"""


def run(*command, **variables):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)} | variables
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=240, check=False)


@pytest.mark.parametrize("ranks", [2, 3])
def test_ranks_agree_with_the_direct_solver_and_each_other(ranks):
    done = run(*mpiexec(ranks), sys.executable, "-m", "mpi4py", "-c", ON_RANKS, **LOCAL_MPI)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout.replace("\x1b[0m", ""))  # under Open MPI, every rank resets the colour
    assert report["truss"]["iterations"] > 3
    for name, case in report.items():
        assert case["error"] < 1e-6, name
        assert case["displacement_error"] < 1e-3, name
        assert case["repeats"], name
        assert case["shared"], name
        assert case["converged"] == (name != "fallback"), name


def test_a_plain_process_keeps_its_signals_arguments_and_environment_and_opens_no_socket():
    from notes_hpc import MBBBeam

    done = run(sys.executable, "-c", AS_GUEST, PETSC_OPTIONS="-mat_no_inode -ksp_rtol 0.5")
    beam = MBBBeam(width=24, height=8, volume=0.4, solver="petsc", petsc_options="-pc_mg_levels 2")
    assert json.loads(done.stdout) == [beam.evaluate([[[0.5] * 24] * 8])[0], [signal.SIGTERM], 0, True]
    assert "ignoring -ksp_rtol -mat_no_inode in PETSC_OPTIONS" in done.stderr
    assert done.returncode == -signal.SIGUSR1


def test_a_missing_petsc4py_names_the_install_command():
    code = "import sys; sys.modules['petsc4py'] = None; import notes_hpc.problems.elasticity.multigrid.solver"
    assert "pip install '.[petsc]'" in run(sys.executable, "-c", code).stderr.splitlines()[-1]


def test_a_forecast_imports_neither_petsc_nor_numba():
    code = (
        "import sys; from notes_hpc.problems.elasticity.multigrid.cost import forecast;"
        "assert forecast(3072, 1024, 4).seconds < forecast(3072, 1024, 1).seconds;"
        "assert not {'petsc4py', 'mpi4py', 'numba'} & sys.modules.keys()"
    )
    assert run(sys.executable, "-c", code).returncode == 0


def test_only_a_launchers_own_ranks_keep_the_launcher_slurm_and_the_network(monkeypatch):
    launched = {"PMIX_RANK": "1", "PMIX_NAMESPACE": "step", "SLURM_STEP_ID": "0", "SLURM_NODELIST": "n1"}
    monkeypatch.setattr(os, "environ", launched | {"PMIX_MCA_gds": "hash", "UCX_TLS": "rc"})
    assert variables_for_mpi() == {}
    os.environ["RAY_RAYLET_PID"] = "7"
    changes = variables_for_mpi()
    assert {name for name, value in changes.items() if value is None} == launched.keys()
    assert changes["UCX_TLS"] == "self,sm"
