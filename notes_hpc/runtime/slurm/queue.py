"""A store's submissions, and the Slurm commands that queue, list and cancel them."""

import json
import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from notes_hpc.errors import InputError
from notes_hpc.numerics.variables import launcher_variables
from notes_hpc.results.store import Store
from notes_hpc.runtime.slurm.site import CLUSTER_OPTIONS, Site

_DIRECTIVE = "#SBATCH "
# Of a job that `submit` is called in. A new job would inherit those that it does not set itself.
_ENCLOSING_JOB = ("ARRAY_", "CPU_BIND", "CPUS_PER_", "MEM_PER_", "NTASKS", "PTY_", "TRES_PER_")
# A user's defaults would hide jobs from squeue and scancel. The cluster is always named on the command line.
_USER_DEFAULTS = ("SQUEUE_", "SCANCEL_", "SBATCH_CLUSTERS", "SLURM_CLUSTERS")
_WITHHELD_VARIABLES = (*_USER_DEFAULTS, *(f"SLURM_{name}" for name in _ENCLOSING_JOB))
# sbatch --test-only fails in these words where sbatch itself accepts the job and lets it wait.
_ONLY_A_WAIT = re.compile("not available now|down, drained or reserved|nodes are busy", re.IGNORECASE)
# COMPLETING is among them, since it follows scancel.
_ENDED_STATES = re.compile(
    "BOOT_FAIL|CANCELLED|COMPLET|DEADLINE|FAILED|NODE_FAIL|OUT_OF_MEM|PREEMPTED|TIMEOUT"
)


class SlurmState(NamedTuple):
    """What Slurm says of a job, or of one task of an array."""

    job_id: str
    name: str  # such as PENDING
    reason: str = ""

    @property
    def has_ended(self) -> bool:
        """Whether it will do no more work."""
        return bool(_ENDED_STATES.match(self.name))


@dataclass(frozen=True)
class Submission:
    """One call of sbatch. Slurm is asked about it by its unique name, since job ids are used again."""

    store: Store
    name: str
    job_id: str = ""  # empty until sbatch has answered
    clusters: str | None = None  # None is the local one
    after: Sequence[str] = ()  # the ids of the jobs that it waits for
    cancelled: bool = False

    @property
    def folder(self) -> Path:
        """Where the job works and writes its logs. It is a new one, since Python imports modules from it."""
        return self.store.root / "slurm" / self.name

    @property
    def label(self) -> str:
        """The job id, with the cluster if one was named."""
        return (self.job_id or "?") + (f" on {self.clusters}" if self.clusters else "")

    @cached_property
    def tasks(self) -> list[list[str]]:
        """The keys that each array task makes: run ids, or those of datasets or models."""
        return read_tasks(tasks_path(self.store, self.name))

    def save(self) -> None:
        """Record the job id, cluster, dependencies and any cancellation in the job's folder."""
        facts = {name: getattr(self, name) for name in ("job_id", "clusters", "after", "cancelled")}
        self.store.write(self.folder / "submission.json", json.dumps(facts).encode())


def tasks_path(store: Store, name: str) -> Path:
    """Return the file that lists what each task of a submission makes."""
    return store.root / "slurm" / f"{name}.json"


def read_tasks(path: Path) -> list[list[str]]:
    """Read the keys that each task of a submission makes."""
    try:
        return list(json.loads(path.read_bytes()))
    except (OSError, ValueError) as error:
        raise InputError(f"{path} is damaged ({error}): cancel its job, and delete it") from None


def submissions(store: Store, clusters: str | None = None) -> list[Submission]:
    """List a store's submissions, oldest first. Any that recorded no cluster is taken to be on `clusters`."""
    found = []
    for path in sorted(store.root.glob("slurm/[!.]*.json"), key=lambda path: path.stat().st_mtime_ns):
        submission = Submission(store, path.stem, clusters=clusters)
        with suppress(OSError, ValueError, TypeError):
            submission = replace(
                submission, **json.loads((submission.folder / "submission.json").read_bytes())
            )
        found.append(submission)
    return found


def _call(
    command: str, *arguments: str, clusters: str | None, folder: Path | None = None, script: str = ""
) -> str:
    withheld = {*launcher_variables(), *(name for name in os.environ if name.startswith(_WITHHELD_VARIABLES))}
    variables = {name: value for name, value in os.environ.items() if name not in withheld}
    words = [command, *([f"--clusters={clusters}"] if clusters else []), *arguments]
    try:
        result = subprocess.run(
            words, cwd=folder, env=variables, input=script, capture_output=True, errors="replace", check=False
        )
    except FileNotFoundError:
        raise InputError(f"{command} was not found: use a Slurm login node") from None
    if result.returncode:
        raise InputError(f"{command} refused: {result.stderr.strip()}")
    return result.stdout


def _by_cluster(listed: Iterable[Submission]) -> dict[str | None, list[Submission]]:
    groups = defaultdict(list)
    for submission in listed:
        groups[submission.clusters].append(submission)
    return groups


def queue_states(listed: Iterable[Submission]) -> dict[tuple[str, int], SlurmState]:
    """Ask squeue about each task, by submission name and index. It forgets a job minutes after its end."""
    states = {}
    for clusters, group in _by_cluster(listed).items():
        query = ["--all", "--states=all", "--noheader", "--array", "--format=%j|%K|%F|%T|%r"]
        names = ",".join(submission.name for submission in group)
        for line in _call("squeue", *query, f"--name={names}", clusters=clusters).splitlines():
            match line.split("|", 4):  # with --clusters, other lines name the cluster
                case [name, indices, job_id, state, reason]:
                    for index in _indices(indices):
                        states[name, index] = SlurmState(job_id, state, reason.removeprefix("None"))
    return states


def accounted_states(listed: Iterable[Submission]) -> dict[tuple[str, int], SlurmState]:
    """Ask sacct about each task, by submission name and index. It is empty where a site keeps no accounts."""
    states = {}
    for clusters, group in _by_cluster(one for one in listed if one.job_id).items():
        query = ["--allocations", "--noheader", "--parsable2", "--format=JobName,JobID,State,ExitCode"]
        job_ids = ",".join(submission.job_id for submission in group)
        with suppress(InputError):
            for line in _call("sacct", *query, f"--jobs={job_ids}", clusters=clusters).splitlines():
                match line.split("|"):
                    case [name, task, state, exit_code]:
                        job_id, _, indices = task.partition("_")
                        reason = "" if exit_code == "0:0" else f"exit code {exit_code}"
                        for index in _indices(indices):
                            states[name, index] = SlurmState(job_id, state.partition(" ")[0], reason)
    return states


def _indices(text: str) -> list[int]:
    """Read array indices, such as "7" or "[0,3-9%2]". A job that is no array is its own task 0."""
    spans = re.findall(r"(\d+)(?:-(\d+))?", text.partition("%")[0])
    return [index for first, last in spans for index in range(int(first), int(last or first) + 1)] or [0]


def queued_keys(store: Store, site: Site) -> dict[str, Submission]:
    """Find the waiting or running submission that will make each key, whoever submitted it."""
    by_name = {submission.name: submission for submission in submissions(store, site.clusters())}
    queued: dict[str, Submission] = {}
    for (name, index), state in queue_states(by_name.values()).items():
        if not state.has_ended:
            if not by_name[name].job_id:
                by_name[name] = replace(by_name[name], job_id=state.job_id)
            queued |= dict.fromkeys(by_name[name].tasks[index], by_name[name])
    return queued


def _rooted(flag: str, folder: Path) -> str:
    """Slurm would put the folder before a log's name itself, and then take any % in it for a pattern."""
    name, _, pattern = flag.partition("=")
    return (
        f"{name}={Path(str(folder).replace('%', '%%'), pattern)}" if name in ("--output", "--error") else flag
    )


def _sbatch_flags(script: str) -> list[str]:
    """Repeat a script's directives for the command line, which alone outranks SBATCH_ variables."""
    header = takewhile(lambda line: line.startswith(_DIRECTIVE), script.split("\n")[1:])
    flags = (line.removeprefix(_DIRECTIVE) for line in header)
    return [flag for flag in flags if not flag.startswith(CLUSTER_OPTIONS)]


def check_script(script: str, clusters: str | None) -> None:
    """Raise an InputError if Slurm would refuse a script. Nothing is queued."""
    try:
        _call("sbatch", "--test-only", *_sbatch_flags(script), clusters=clusters, script=script)
    except InputError as error:
        if not _ONLY_A_WAIT.search(str(error)):
            raise


def enqueue(submission: Submission, script: str, tasks: list[list[str]]) -> Submission:
    """Save and queue a script, and return its submission with the job id and the cluster that Slurm chose."""
    store, folder = submission.store, submission.folder
    if "\\" in str(folder):
        raise InputError(f"Slurm cannot write logs under {store.root}: choose a path without a backslash")
    store.write(folder / "job.sbatch", os.fsencode(script))
    submission.save()  # first, so that the job is found even if this process dies as sbatch answers
    store.write(tasks_path(store, submission.name), json.dumps(tasks).encode())
    flags = [_rooted(flag, folder) for flag in _sbatch_flags(script)]
    if submission.after:
        flags += [f"--dependency=afterok:{':'.join(submission.after)}", "--kill-on-invalid-dep=yes"]
    answer = _call("sbatch", "--parsable", *flags, "job.sbatch", clusters=submission.clusters, folder=folder)
    job_id, _, cluster = answer.strip().partition(";")
    submission = replace(submission, job_id=job_id, clusters=cluster or submission.clusters)
    submission.save()
    return submission


def cancel(listed: Sequence[Submission]) -> list[Submission]:
    """Cancel those of the submissions that are waiting or running, and return them."""
    live = {name: state.job_id for (name, _), state in queue_states(listed).items() if not state.has_ended}
    cancelled = [replace(one, job_id=live[one.name], cancelled=True) for one in listed if one.name in live]
    for clusters, group in _by_cluster(cancelled).items():
        _call("scancel", *(submission.job_id for submission in reversed(group)), clusters=clusters)
        for submission in group:
            submission.save()
    return cancelled
