"""The Krylov solver's options: the defaults, and the user's on top, under a prefix of their own."""

import re
from typing import Any

from notes_hpc.errors import InputError
from notes_hpc.problems.elasticity.multigrid.start import PETSc
from notes_hpc.problems.elasticity.multigrid.syntax import parse_options
from notes_hpc.settings import digest

_DEFAULTS: dict[str, str | None] = {
    "ksp_type": "cg",
    # The square of this norm estimates the error in compliance.
    "ksp_norm_type": "natural",
    "ksp_divtol": "1e30",  # the norm leaps when CG finds a part that hangs by void
    "pc_type": "mg",
    "mg_levels_ksp_type": "richardson",
    "mg_levels_ksp_max_it": "1",
    "mg_levels_pc_type": "sor",
    "mg_coarse_ksp_type": "preonly",
    "mg_coarse_pc_type": "redundant",
    "mg_coarse_redundant_pc_type": "cholesky",
    # Both report a zero pivot as a reason, where CHOLMOD would raise in the middle of a cycle.
    "mg_coarse_redundant_pc_factor_mat_solver_type": (
        "mumps" if PETSc.Sys.hasExternalPackage("mumps") else "petsc"
    ),
    "mg_coarse_redundant_mat_mumps_icntl_7": "2",  # an ordering that draws no random numbers
}
# Forwards on the way down and backwards on the way up keeps the cycle symmetric for half the sweeps.
# Left out once the user touches the cycle, whose options should then apply to both directions.
_ONE_WAY_SWEEPS = {
    "pc_mg_distinct_smoothup": None,
    "mg_levels_pc_sor_local_forward": None,
    "mg_levels_up_ksp_type": "richardson",
    "mg_levels_up_ksp_max_it": "1",
    "mg_levels_up_pc_type": "sor",
    "mg_levels_up_pc_sor_local_backward": None,
}
_STOPPING_OPTIONS = {
    "ksp_type",
    "ksp_norm_type",
    "ksp_rtol",
    "ksp_atol",
    "ksp_divtol",
    "ksp_convergence_test",
}
_CYCLE_OPTIONS = ("mg_levels_", "mg_fine_", "pc_mg_")
# Others, such as Chebyshev and GAMG, may carry what they learn from one matrix to the next.
_FORGETFUL_TYPES = {"cg", "preonly", "richardson", "mg", "sor", "jacobi", "redundant", "cholesky", "mumps"}


class Options:
    """The solver's options, entered in PETSc's database under `prefix`."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.given = parse_options(text)
        self.chooses_stop = not _STOPPING_OPTIONS.isdisjoint(self.given)
        self.remembers = any(
            "reuse" in name or (name.endswith("_type") and value not in _FORGETFUL_TYPES)
            for name, value in self.given.items()
        )
        # The levels are built here and handed to PETSc, so this option is not passed on.
        self.levels = int(self.given.pop("pc_mg_levels", None) or 0)  # 0 leaves it to the grid
        self.prefix = f"notes_{digest(text.encode())}_"
        database = PETSc.Options(self.prefix)
        defaults = dict(_DEFAULTS)
        if self.multigrid and not any(name.startswith(_CYCLE_OPTIONS) for name in self.given):
            defaults |= _ONE_WAY_SWEEPS
        if self.given.get("ksp_type", "cg") != "cg":
            del defaults["ksp_norm_type"]  # few other methods have it
        for name, value in (defaults | self.given).items():
            database[name] = value

    @property
    def multigrid(self) -> bool:
        """Whether the preconditioner is this package's multigrid."""
        return self.given.get("pc_type", "mg") == "mg"

    def used(self) -> set[str]:
        """Name the given options that PETSc has read on this rank."""
        return {name for name in self.given if PETSc.Options().used(self.prefix + name)}

    def refusal(self, error: Any) -> InputError:
        """Turn PETSc's error into a message with its explanation but not its stack."""
        lines = [re.sub(r"^\[\d+\] *", "", line) for line in str(error).splitlines()[1:]]
        cause = " ".join(line for line in lines if not re.search(r"\(\) at \S+:\d+$", line))
        return InputError(f"PETSc refuses the options {self.text!r}: {cause.replace(self.prefix, '')}")
