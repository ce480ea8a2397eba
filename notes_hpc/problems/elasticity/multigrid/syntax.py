"""What can be checked of `petsc_options` while planning, without starting MPI and PETSc."""

import re
import shlex

from notes_hpc.errors import InputError

_MAX_LEVELS = 12
_VALUED_SUFFIXES = ("_type", "tol", "_it", "_its", "_levels", "_omega")


def parse_options(text: str) -> dict[str, str | None]:
    """Split PETSc's command-line options into names and values, with None for a flag."""
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise InputError(f"PETSc options {text!r}: {str(error).lower()}") from None
    options: dict[str, str | None] = {}
    name = None
    for word in words:
        if re.fullmatch(r"-[a-zA-Z]\w*", word):
            name = word[1:].lower()
            options[name] = None
        elif name is None:
            raise InputError(f"PETSc options {text!r}: expected '-name value', but found {word!r}")
        else:
            options[name], name = word, None
    for name, value in options.items():
        if value is None and name.endswith(_VALUED_SUFFIXES):  # PETSc would keep its default in silence
            raise InputError(f"PETSc option -{name} needs a value")
    levels = options.get("pc_mg_levels", "1")
    if str(levels) not in map(str, range(1, _MAX_LEVELS + 1)):
        raise InputError(f"PETSc option -pc_mg_levels must be from 1 to {_MAX_LEVELS}, not {levels!r}")
    return options
