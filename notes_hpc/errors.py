"""The errors that end in a message rather than a traceback."""

from importlib.util import find_spec


class InputError(ValueError):
    """Something the user gave cannot be used. The message names the cause."""


class RunError(RuntimeError):
    """One run cannot give a result that can be trusted. The rest of the sweep goes on."""


class StorageError(RuntimeError):
    """The store cannot be written, so the whole job stops. What it already holds is intact."""


class Interrupted(BaseException):
    """The job was asked to stop and has saved its progress. Like KeyboardInterrupt, it is no failure."""


def require_extra(extra: str, *modules: str) -> None:
    """Raise `InputError`, with the command that installs them, if any of these modules is missing."""
    if missing := [module for module in modules if not find_spec(module)]:
        # Never by the project's own name, which a package index may give to someone else.
        raise InputError(
            f"this needs {' and '.join(missing)}: run `pip install {' '.join(missing)}`,"
            f" or in a clone `pip install '.[{extra}]'`"
        )
