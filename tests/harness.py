"""Running the product as its users do."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from notes_hpc import open_results

ROOT = Path(__file__).parent.parent
NOTES_HPC = [sys.executable, "-m", "notes_hpc"]
TIMES = ["seconds", "cpu_seconds"]
# With these, MPICH opens no network listener.
LOCAL_MPI = {"UCX_TLS": "self,sm", "MPIR_CVAR_ENABLE_HEAVY_YIELD": "1"}  # ranks may outnumber cores
OPEN_MPI = Path(sys.executable).with_name("ompi_info").exists()

STAND_IN = """
[problem]
kind = "standin:Match"
[decoder]
model = "shipped:metagrating"
[search]
method = "notes"
population = 8
solves = 60
"""

REAL_PHYSICS = """
[search]
population = 8
solves = 60
[sweep]
seed = [0]
"search.method" = ["notes", "notes-plus"]
problem = [
  { kind = "metagrating", wavelength_nm = 950, angle_deg = 55, material = 3.6, orders = 12 },
  { kind = "metagrating", wavelength_nm = 800, angle_deg = 45, material = "silicon", orders = 8 },
  { kind = "mbb", width = 48, height = 16, volume = 0.45 },
]
"""

SHARED_SOLVES = """
[problem]
kind = "mbb"
width = 97
height = 33
volume = 0.45
[search]
method = "notes"
population = 4
solves = 8
start_scale = 0
sigma0 = 0.3
[sweep]
problem = [{ ranks = 1 }, { ranks = 2, petsc_options = "-pc_mg_levels 2" }]
"""


def mpiexec(ranks):
    """The environment's own launcher, out of reach of any network."""
    if not OPEN_MPI:
        return [str(Path(sys.executable).with_name("mpiexec.gforker")), "-n", str(ranks)]
    # Open MPI's launcher always listens, so it gets a network that has only loopback.
    private = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    options = ["--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", str(ranks)]
    return [*private, str(Path(sys.executable).with_name("mpiexec")), *options]


def read_only(*folders):
    """A launcher under which these folders cannot be written, even by root."""
    mounts = "".join(f'mount --rbind -o ro "{folder}" "{folder}" && ' for folder in folders)
    launcher = ["unshare", "--map-root-user", "--mount", "sh", "-c", f'{mounts}cd "$PWD" && exec "$@"', "sh"]
    if subprocess.run([*launcher, "test", "!", "-w", folders[0]], check=False).returncode:
        pytest.skip("this needs a private mount namespace")
    return launcher


def start(*arguments, launcher=(), variables=None):
    command = [*launcher, *NOTES_HPC, *map(str, arguments)]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, env=os.environ | LOCAL_MPI | (variables or {}), **pipes)


def finish(process, status=0):
    try:
        stdout, stderr = process.communicate(timeout=200)
    finally:
        process.kill()
    assert status is None or process.returncode == status, stderr
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


def cli(*arguments, status=0, **options):
    return finish(start(*arguments, **options), status)


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


def stand_in(folder, name, script):
    """Write a shell script that takes a program's place once `folder` leads PATH."""
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)


def lines_of(path):
    return path.read_text().splitlines() if path.exists() else []


def fingerprint(folder):
    """Every bit of every result, without the times."""
    results = open_results(folder)
    table = results.table()
    assert (table["status"] == "done").all(), table
    return {
        row["run"]: (
            repr(row),
            results.design(row["run"]).tobytes(),
            {name: rows.tobytes() for name, rows in results.history(row["run"]).items() if name not in TIMES},
        )
        for row in table.drop(columns=TIMES).to_dict("records")
    }


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
