"""A site profile: what one cluster wants of a job."""

import os
import re
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from notes_hpc.job.toml import read_toml
from notes_hpc.settings import Settings, expand_home, within

# By these, `submit` knows what is queued, and a task finds its runs and outlives its time limit.
_OWN_OPTIONS = ("array", "chdir", "dependency", "job-name", "signal", "wrap")
CLUSTER_OPTIONS = ("--clusters=", "--cluster=")


# sbatch splits its directives by rules of its own, so they hold nothing that would need an escape.
def _word(text: str) -> str:
    if not re.fullmatch(r"[\w.,:+@/=-]+", text):
        raise ValueError(f"{text!r} must be one word of letters, digits and .,:+@/=-")
    return text


def _option(text: str) -> str:
    if not (parts := re.fullmatch(r"--([\w-]+)(=[^\s'\"\\#]+)?", text)):
        raise ValueError(f"{text!r} must be --name or --name=value, with no space, quote, backslash or #")
    if parts[1] in _OWN_OPTIONS:
        raise ValueError(f"submit sets --{parts[1]} itself")
    return text


def _on_the_same_cluster(options: tuple[str, ...]) -> tuple[str, ...]:
    if any(option.startswith(CLUSTER_OPTIONS) for option in options):
        raise ValueError("a job cannot wait for one on another cluster, so give --clusters under `options`")
    return options


def _launcher(words: tuple[str, ...]) -> tuple[str, ...]:
    if " -" in words[0]:
        raise ValueError(f"give each word as its own entry: {words[0].split()}")
    return words


type Word = Annotated[str, AfterValidator(_word)]
type Option = Annotated[str, AfterValidator(_option)]


class Site(Settings):
    """The settings of one cluster. `slurm/site.toml` explains each key."""

    partition: Word | None = None
    account: Word | None = None
    qos: Word | None = None
    options: tuple[Option, ...] = ()
    training_options: Annotated[tuple[Option, ...], AfterValidator(_on_the_same_cluster)] = ()

    max_minutes: PositiveInt = 240
    task_minutes: PositiveFloat = 60.0  # the work that is packed into one array task
    warning_seconds: PositiveInt = Field(120, le=65535)
    max_array_size: PositiveInt = 1000
    max_running_tasks: PositiveInt | None = None
    workers: PositiveInt = 1  # of each array task, at least
    max_workers: PositiveInt = 64
    node_memory_gb: PositiveFloat | None = None
    max_stalled_requeues: NonNegativeInt = 3

    modules: tuple[str, ...] = ()
    setup: tuple[str, ...] = ()  # lines of shell, run as they are
    launcher: Annotated[tuple[str, ...], Field(min_length=1), AfterValidator(_launcher)] = ("mpiexec",)

    @model_validator(mode="after")
    def _warns_after_the_start(self) -> Self:
        # Slurm may send the warning a minute early.
        if self.max_minutes * 60 < self.warning_seconds + 120:
            raise ValueError(
                f"max_minutes = {self.max_minutes} leaves no time to work: it must be at least two minutes"
                f" longer than warning_seconds = {self.warning_seconds}"
            )
        return self

    def clusters(self) -> str | None:
        """Return the clusters that sbatch may choose from, with commas between, or None for the local one."""
        named = [option.partition("=")[2] for option in self.options if option.startswith(CLUSTER_OPTIONS)]
        return named[-1] if named else os.environ.get("SBATCH_CLUSTERS") or os.environ.get("SLURM_CLUSTERS")


def load_site(path: Path) -> Site:
    """Read and check a site profile."""
    values = read_toml(expand_home(path), "site profile")
    with within(path.name):
        return Site(**values)
