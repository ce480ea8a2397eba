"""The `notes-hpc` command. Each command imports what it needs, so that help is immediate."""

import gc
import os
import signal
import sys

import typer

from notes_hpc.cli import designs, installing, queue, reading, running
from notes_hpc.errors import InputError, Interrupted, RunError, StorageError
from notes_hpc.runtime import stop

app = typer.Typer(
    help="Inverse design under PDE constraints: a DeepONet decoder searched by CMA-ES.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

for command in (
    installing.init,
    running.run,
    running.submit,
    running.dataset,
    running.train,
    reading.status,
    queue.logs,
    queue.cancel,
    reading.table,
    reading.merge,
    reading.report,
    designs.export,
    designs.evaluate,
    designs.analyse,
    installing.doctor,
    running.supervise,
):
    app.command(cls=designs.ExportCommand if command is designs.export else None)(command)


def main() -> None:
    # Before NumPy loads, which would otherwise start a thread for every core in every rank.
    """Run the `notes-hpc` command."""
    os.environ |= dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    # From the first moment, since Slurm may warn early and the default action is to die.
    signal.signal(signal.SIGUSR1, lambda *_: stop.request())
    # Full collections between imports walk every library's objects for little gain.
    # Young ones keep their pace, since they free the large arrays that a search drops.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    try:
        app(prog_name="notes-hpc")
    except (InputError, RunError, StorageError) as error:
        print(f"error: {error}", file=sys.stderr)
        status = 2 if isinstance(error, InputError) else 1
        stop.report_status(status)
        sys.exit(status)
    except Interrupted:
        print("stopped with its progress saved: run the same command to carry on", file=sys.stderr)
        sys.exit(stop.EXIT_STATUS)
