"""What has become of each submission: from Slurm while it remembers, and from the store and the logs."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from notes_hpc.errors import InputError
from notes_hpc.results.store import Store
from notes_hpc.runtime.slurm.queue import SlurmState, Submission, accounted_states, queue_states, submissions

_DEATHS_SHOWN = 3  # for each submission
_LOG_TAIL_BYTES = 2**16
_CAUSE = re.compile(r"error|giving up|not found|killed", re.IGNORECASE)
# Slurm writes this for scancel, and adds "DUE TO" when it ends a job itself.
_CANCELLED_BY_USER = re.compile(r"\*\*\* JOB \S+ ON \S+ CANCELLED AT \S+ \*\*\*")


@dataclass
class SubmissionStatus:
    """The state of each task of a submission, such as "running", "finished" or "died"."""

    submission: Submission
    states: list[str] = field(default_factory=list)
    causes: dict[int, str] = field(default_factory=dict)  # for the tasks that died, by index


def log_paths(submission: Submission) -> dict[int, Path]:
    """Find the log of each task that has started, by the task's index."""
    names = ((re.fullmatch(r"\d+(?:_(\d+))?", path.stem), path) for path in submission.folder.glob("*.log"))
    return dict(sorted((int(name[1] or 0), path) for name, path in names if name))


def log_tail(path: Path) -> list[str]:
    """Read the last lines of a log."""
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
        return file.read().decode(errors="replace").splitlines()


def read_submissions(store: Store) -> tuple[list[SubmissionStatus], str | None]:
    """Return the status of each submission, oldest first, and the reason if Slurm could not be asked.

    A task has died if it has left the queue with work that is neither done nor in a later submission.
    """
    if not (listed := submissions(store)):
        return [], None
    settled = _settled_keys(store)
    unfinished = [one for one in listed if not all(map(settled.issuperset, one.tasks))]
    try:
        states, trouble = queue_states(unfinished), None
    except InputError as error:
        states, trouble = {}, str(error)
    forgotten = [one for one in unfinished if any((one.name, i) not in states for i in range(len(one.tasks)))]
    if unfinished and not trouble:
        states = accounted_states(forgotten) | states
        settled = _settled_keys(store)  # again, since a task may have finished meanwhile

    statuses, later = [], set[str]()
    for submission in reversed(listed):
        status, logs = SubmissionStatus(submission), log_paths(submission)
        for index, keys in enumerate(submission.tasks):
            state, lacking = states.get((submission.name, index)), set(keys) - settled
            if state and not state.has_ended:
                text = state.name.lower() + (f" ({state.reason})" if state.reason else "")
            elif not lacking:
                text = "finished"
            elif lacking <= later:
                text = "submitted again"
            elif trouble:
                text = "unknown"
            elif cause := _cause_of_death(submission, state, logs.get(index)):
                text, status.causes[index] = "died", cause
            else:
                text = "cancelled"
            status.states.append(text)
        if submission.job_id or logs or (submission.name, 0) in states:  # otherwise sbatch refused it
            later.update(*submission.tasks)
            statuses.append(status)
    return statuses[::-1], trouble


def _settled_keys(store: Store) -> set[str]:
    models = {path.stem for path in store.model_path("any").parent.glob("*")}
    return store.keys("runs") | store.keys("failures") | store.keys("datasets") | models


def _cause_of_death(submission: Submission, state: SlurmState | None, log: Path | None) -> str | None:
    """Say why a task ended early, or return None if someone cancelled it."""
    lines = [line.strip() for line in log_tail(log) if line.strip()] if log else []
    if submission.cancelled or any(map(_CANCELLED_BY_USER.search, lines)):
        return None
    if (
        state
        and state.name == "CANCELLED"
        and not state.reason.startswith("Dependency")
        and not submission.after
    ):
        return None
    slurm = [state.name + (f" ({state.reason})" if state.reason else "")] if state else []
    if lines:
        return ": ".join([*slurm, next(filter(_CAUSE.search, reversed(lines)), lines[-1])])
    if submission.after and not log:
        return ": ".join([*slurm, f"it never started, and was waiting for job {', '.join(submission.after)}"])
    return ": ".join([*slurm, "it left no log"])


def task_label(submission: Submission, index: int) -> str:
    """Name a task as Slurm does, such as "812_3"."""
    return f"{submission.job_id}_{index}" if len(submission.tasks) > 1 else submission.job_id


def describe_submissions(statuses: Sequence[SubmissionStatus], trouble: str | None) -> str:
    """Write a line for each submission, and the cause and log of its first tasks that died."""
    lines = []
    for status in statuses:
        submission = status.submission
        counts = ", ".join(f"{count:,} {state}" for state, count in Counter(status.states).items())
        lines.append(f"job {submission.label}, {submission.name}: {counts}")
        logs = log_paths(submission) if status.causes else {}
        for index, cause in list(status.causes.items())[:_DEATHS_SHOWN]:
            lines.append(f"  {task_label(submission, index)} died: {cause}")
            if index in logs:
                lines.append(f"    log: {logs[index]}")
    if trouble:
        lines.append(f"Slurm could not be asked: {trouble}")
    return "\n".join(lines)


def find_submissions(store: Store, job_ids: Sequence[str]) -> list[Submission]:
    """Return the store's submissions that have these job ids, or all of them if none is given."""
    listed = submissions(store)
    if not listed:
        raise InputError(f"nothing was submitted to Slurm from {store.root}")
    if unknown := set(job_ids) - {submission.job_id for submission in listed}:
        known = ", ".join(submission.job_id for submission in listed if submission.job_id)
        raise InputError(f"this store has no job {min(unknown)}: its jobs are {known}")
    return [submission for submission in listed if not job_ids or submission.job_id in job_ids]


def choose_log(store: Store, task: str | None) -> Path:
    """Find the log of a job or task, such as "812" or "812_3".

    Of several logs, it takes that of the first task that died, or else the one that was written last.
    """
    job_id, _, index = (task or "").partition("_")
    logs = {
        (submission.name, number): path
        for submission in find_submissions(store, [job_id] if job_id else [])
        for number, path in log_paths(submission).items()
        if index in ("", str(number))
    }
    if not logs:
        raise InputError(
            f"{f'job {task} has no' if task else 'no job has a'} log: `status` shows what has started"
        )
    statuses = read_submissions(store)[0] if len(logs) > 1 else []
    died = ((status.submission.name, number) for status in statuses for number in status.causes)
    return next((logs[key] for key in died if key in logs), None) or max(logs.values(), key=os.path.getmtime)
