"""What a problem adds to `evaluate` and `export`: other grids, and the formats of its trade."""

from collections.abc import Collection
from typing import Any, ClassVar, NamedTuple

from notes_hpc.arrays import Floats
from notes_hpc.problems.base import Metrics, Problem
from notes_hpc.settings import Settings

type Sheet = dict[str, dict[str, object]]  # facts, under headings


class Exported(NamedTuple):
    files: dict[str, bytes]  # by format
    columns: Metrics  # of what the files hold, which can differ from the design that was scored
    sheet: Sheet


class Exchange[P: Problem]:
    """As it stands, this is for a problem that adds nothing."""

    regrids: ClassVar[bool] = False
    formats: ClassVar[tuple[str, ...]] = ()
    options: ClassVar[type[Settings]] = Settings

    def __init__(self, problem: P) -> None:
        self.problem = problem

    def on_grid(self, shape: tuple[int, ...]) -> Problem:
        """The same physics on finer or coarser cells, if it `regrids`."""
        return self.problem

    def export(self, design: Floats, formats: Collection[str], options: Any) -> Exported:
        return Exported({}, {}, {})


def exchange_for(problem: Problem) -> Exchange[Any]:
    from notes_hpc.problems.elasticity.exchange import StructureExchange
    from notes_hpc.problems.elasticity.problem import Elasticity
    from notes_hpc.problems.metagrating.exchange import GratingExchange
    from notes_hpc.problems.metagrating.problem import Metagrating

    if isinstance(problem, Metagrating):
        return GratingExchange(problem)
    return StructureExchange(problem) if isinstance(problem, Elasticity) else Exchange(problem)
