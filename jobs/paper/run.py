"""Run the paper's experiments into one store, so that they share datasets, decoders and runs."""

import sys
from typing import get_args

from experiments import JOBS, overrides, parser

from notes_hpc import InputError, run
from notes_hpc.errors import Interrupted, StorageError
from notes_hpc.runtime import choices, stop


def main() -> int:
    arguments = parser(__doc__)
    arguments.add_argument("--executor", default="auto", choices=get_args(choices.ExecutorName))
    given = arguments.parse_args()
    try:
        with stop.on_signals():  # between the jobs too
            for name in given.names or JOBS:
                stop.pause()
                print(name, file=sys.stderr)
                results = run(
                    JOBS[name], given.out, executor=given.executor, overrides=overrides(name, given)
                )
    except Interrupted:
        return stop.EXIT_STATUS
    except (InputError, StorageError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    return int(results.table()["status"].eq("failed").any())


if __name__ == "__main__":
    sys.exit(main())
