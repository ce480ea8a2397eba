"""The batch script's last process: it passes on Slurm's warning, and requeues a job that has work left."""

import os
import random
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from notes_hpc.errors import InputError, RunError
from notes_hpc.results.store import STALL_MARKER_VARIABLE
from notes_hpc.runtime.progress import say
from notes_hpc.runtime.stop import EXIT_STATUS, STATUS_FILE_VARIABLE

_FINAL_STATUSES = (1, 2)  # failed runs, bad input
_SCONTROL_ATTEMPTS = 6
_SECONDS_AFTER_SIGTERM = 15.0  # Slurm's SIGKILL follows 30 s after it, by default


def supervise(command: list[str], max_stalled_requeues: int) -> int:
    """Run a command, requeue the job if the command was stopped or killed, and return the exit status."""
    if not (job_id := os.environ.get("SLURM_JOB_ID")):
        raise InputError("supervise runs inside an sbatch script")
    # It grows at each start, and any saved work removes it. So it also counts Slurm's own requeues.
    marker = Path(f".notes-hpc-starts-{job_id}").absolute()
    if marker.exists() and (starts := marker.stat().st_size) > max_stalled_requeues:
        marker.unlink()
        say(f"giving up: the job started {starts} times and saved nothing. Does it need more time or memory?")
        return 1
    with marker.open("a") as file:
        file.write("+")

    report = marker.with_name(f".notes-hpc-status-{job_id}")
    variables = {
        STALL_MARKER_VARIABLE: str(marker),
        STATUS_FILE_VARIABLE: str(report),
        # After sbatch --export=NONE, some sites' default, srun would pass on neither these nor any module.
        "SLURM_EXPORT_ENV": "ALL",
        # By default srun lets the other ranks wait for a killed one until the time limit.
        "SLURM_KILL_BAD_EXIT": "1",
    }
    report.unlink(missing_ok=True)
    try:
        child = subprocess.Popen(command, env=os.environ | variables)
    except OSError as error:
        marker.unlink()
        raise InputError(f"cannot start {command[0]}: {error.strerror}") from None
    was_terminated = _wait_for(child)
    reported = report.read_text() if report.exists() else ""
    report.unlink(missing_ok=True)

    status = int(reported or child.returncode)
    # Any other status is a stop or a kill. So is any failure after SIGTERM, whatever a launcher makes of it.
    is_final = not status or (status in _FINAL_STATUSES and not was_terminated)
    # A grace time begins with a SIGTERM that reaches only the job's steps, after which Open MPI exits with 0.
    is_doubtful = not reported and (status or int(os.environ.get("SLURM_JOB_NUM_NODES", 1)) > 1)
    if is_final and not (is_doubtful and _is_preempted(job_id)):
        marker.unlink(missing_ok=True)
        return status
    if _may_requeue(job_id):
        say(
            "requeueing"
            if status == EXIT_STATUS
            else f"requeueing, since the command ended with status {status}"
        )
        # An array's own id is also its last task's, and would requeue every task.
        task = os.environ.get("SLURM_ARRAY_TASK_ID")
        target = f"{os.environ['SLURM_ARRAY_JOB_ID']}_{task}" if task else job_id
        _scontrol("requeue", target)
    return EXIT_STATUS


def _wait_for(child: subprocess.Popen[bytes]) -> bool:
    """Wait for the command, and pass Slurm's warning on to it. Return whether SIGTERM arrived meanwhile."""
    received: dict[int, float] = {}
    for number in (signal.SIGUSR1, signal.SIGTERM):
        signal.signal(number, lambda number, _: received.setdefault(number, time.monotonic()))
    warned = False
    while child.poll() is None:
        if received and not warned:
            child.send_signal(signal.SIGUSR1)  # srun and mpiexec pass this one on; SIGTERM makes them kill
            warned = True
        if time.monotonic() > received.get(signal.SIGTERM, float("inf")) + _SECONDS_AFTER_SIGTERM:
            child.kill()
        time.sleep(0.1)
    return signal.SIGTERM in received


def _scontrol(*arguments: str) -> str:
    """Call scontrol, with retries: a whole array reaches its limit at once, and may swamp the controller."""
    for attempt in range(_SCONTROL_ATTEMPTS):
        time.sleep(random.uniform(0, 3 * attempt))
        result = subprocess.run(["scontrol", *arguments], capture_output=True, errors="replace", check=False)
        if not result.returncode:
            return result.stdout
    raise RunError(f"scontrol {' '.join(arguments)} failed, so submit the job again: {result.stderr.strip()}")


def _job_fields(job_id: str) -> set[str]:
    jobs = _scontrol("--oneliner", "show", "job", job_id).splitlines()
    return set(next(job for job in jobs if job.startswith(f"JobId={job_id} ")).split())


def _is_preempted(job_id: str) -> bool:
    with suppress(RunError, OSError):  # a job that has ended well must not fail for want of an answer
        return any(field.startswith("PreemptTime=") for field in _job_fields(job_id) - {"PreemptTime=None"})
    return False


def _may_requeue(job_id: str) -> bool:
    """A job is left alone if the user has cancelled it, or if Slurm is already ending it by its own rules."""
    return not _job_fields(job_id).isdisjoint({"JobState=RUNNING", "Reason=TimeLimit"})
