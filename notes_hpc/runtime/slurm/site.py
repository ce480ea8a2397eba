"""A site profile: what one cluster wants of a job."""

from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from notes_hpc.settings import Settings, read_toml, within

# sbatch splits its directives by rules of its own, so they hold nothing that would need an escape.
type Word = Annotated[str, Field(pattern=r"^[\w.,:+@/=-]+$")]
type Option = Annotated[str, Field(pattern=r"^--[\w-]+(=[^\s'\"\\#]+)?$")]


class Site(Settings):
    partition: Word | None = None
    account: Word | None = None
    qos: Word | None = None
    options: tuple[Option, ...] = ()
    training_options: tuple[Option, ...] = ()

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
    launcher: tuple[str, ...] = Field(("mpiexec",), min_length=1)

    @model_validator(mode="after")
    def _warns_after_the_start(self) -> Self:
        # Slurm may send the warning a minute early.
        if self.max_minutes * 60 < self.warning_seconds + 120:
            raise ValueError(
                f"max_minutes = {self.max_minutes} leaves no time to work: it must be at least two minutes"
                f" longer than warning_seconds = {self.warning_seconds}"
            )
        return self


def load_site(path: Path) -> Site:
    values = read_toml(path, "site profile")
    with within(path.name):
        return Site(**values)
