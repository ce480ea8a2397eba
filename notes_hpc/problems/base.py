"""What the rest of the package may know about a problem."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from notes_hpc.arrays import Floats
from notes_hpc.errors import InputError, RunError
from notes_hpc.problems.analysis import Analysis
from notes_hpc.problems.dataset import DatasetRecipe
from notes_hpc.problems.exports import Exported, ExportOptions
from notes_hpc.problems.optimisers import GRADIENT_SOLVES, Optimiser, Space
from notes_hpc.problems.ranking import violations
from notes_hpc.problems.refining import Refiner
from notes_hpc.problems.scalars import Ranges
from notes_hpc.problems.sweep_physics import SweepPhysics
from notes_hpc.settings import Settings

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from mpi4py.MPI import Intracomm

type Metrics = dict[str, float | int | bool]

USUAL_SOLVES = 2000
NUMERICAL_FAILURES = (np.linalg.LinAlgError, ArithmeticError)  # they fail one solve, and not its run


class Cost(NamedTuple):
    """A rough forecast for one solve. It decides placement and resource requests, never a result."""

    seconds: float
    memory_bytes: int  # summed over the ranks that share the solve
    ranks: int = 1

    @property
    def core_seconds(self) -> float:
        """The time of one solve, summed over the ranks that share it."""
        return self.seconds * self.ranks


class Problem(Settings, ABC):
    """The settings of something to optimise, and the physics that scores its designs.

    A design's score must not depend on its batch or on earlier calls, to the last bit. Instances are
    pickled to workers, so solver state belongs in a cache keyed by the settings.
    """

    maximise: ClassVar[bool]
    objective_name: ClassVar[str] = "objective"
    # The table columns of m values that a feasible design keeps at or under 0. With any, `evaluate` gives
    # (batch, 1 + m) values, the objective first, and the gradients have shape (batch, 1 + m, *shape).
    constraint_names: ClassVar[tuple[str, ...]] = ()
    code_settings: ClassVar[tuple[str, ...]] = ()  # those that can load code, which a report never applies
    revision: ClassVar[int] = 1  # raise it when results change, so that stored runs are not reused
    shipped_decoder: ClassVar[str | None] = None
    thresholds: ClassVar[bool] = False  # `project` is a step, so gradients are those of a grey stand-in
    why_no_uniform_start: ClassVar[str] = ""
    any_grid: ClassVar[bool] = False  # `with_shape` gives this problem on finer or coarser cells
    x_first: ClassVar[bool] = False  # a design's axes are (x, y), and not rows from the top like a picture's
    # Settings of which a job gives only one. Overriding one of a group removes the others from the job.
    alternative_settings: ClassVar[tuple[tuple[str, ...], ...]] = ()
    # A subclass of a built-in problem that overrides none of these is drawn and exported as the built-in one.
    device_members: ClassVar[tuple[str, ...]] = ("shape",)
    export_options: ClassVar[type[ExportOptions]] = ExportOptions

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of one design's array of cells."""

    @property
    def objective_label(self) -> str:
        """What pictures call the objective: `objective_name`, unless the settings change its meaning."""
        return self.objective_name

    @property
    def corners(self) -> int:
        """The number of solves that one design's objective takes. Each counts against a budget."""
        return 1

    @property
    def gradient_solves(self) -> int:
        """What a solve with all its gradients counts for: one, and one more for each adjoint."""
        return GRADIENT_SOLVES + len(self.constraint_names)

    @property
    def default_solves(self) -> int:
        """A run's budget, if its job does not state one."""
        return USUAL_SOLVES

    @property
    def scalars(self) -> Ranges:
        """The range of each number that a search designs beside the cells, by its table column's name.

        A problem with scalars and gradients gives them through its `space` named "logits".
        """
        return {}

    def with_scalars(self, values: Mapping[str, Any]) -> Self:
        """Give the problem with its scalars fixed at those of `values`, which may be a run's whole row."""
        return self

    @abstractmethod
    def project(self, logits: ArrayLike) -> Floats:
        """Turn (batch, *shape) logits into the physical designs that are scored."""

    @abstractmethod
    def evaluate(self, designs: ArrayLike) -> Floats:
        """Give the objective of each (batch, *shape) design, or NaN where its solve failed numerically."""

    def evaluate_with_constraints(self, designs: ArrayLike) -> Floats:
        """Give each design's objective and constraints, exactly and from one solve, as (batch, 1 + m).

        Define it only if `evaluate` is to give the objective alone although there are constraints.
        """
        return self.evaluate(designs)

    def designs_of(self, logits: Floats) -> Floats:
        """Call `project`, and check the shape of its result before any solve is spent on it."""
        designs = np.asarray(self.project(logits), np.float64)
        if designs.shape != logits.shape:
            raise RunError(f"project gave shape {designs.shape} for logits of shape {logits.shape}")
        return designs

    def values_of(self, designs: Floats) -> Floats:
        """Solve a copy of the designs, and give their objectives and constraints as (batch, 1 + m).

        A design's row is all NaN if any of its values is not finite.
        """
        names = self.constraint_names
        values = np.asarray((self.evaluate_with_constraints if names else self.evaluate)(designs.copy()))
        wanted = (len(designs), 1 + len(names)) if names else (len(designs),)
        if values.shape != wanted or np.iscomplexobj(values):
            each = f"a row of real numbers (objective, {', '.join(names)})" if names else "a real number"
            raise RunError(
                f"evaluate must give {each} for each of {len(designs)} designs,"
                f" not {values.dtype} of shape {values.shape}"
            )
        rows = values.astype(np.float64).reshape(len(designs), 1 + len(names))
        rows[~np.isfinite(rows).all(axis=1)] = np.nan
        return rows

    def score_with_constraints(self, design: ArrayLike) -> Floats:
        """Give one design's (1 + m,) objective and constraints, which are NaN if its solve fails."""
        self.prepare()
        with suppress(*NUMERICAL_FAILURES):
            return np.asarray(self.values_of(np.asarray(design, np.float64)[None])[0])
        return np.full(1 + len(self.constraint_names), np.nan)

    def score(self, design: ArrayLike) -> float:
        """Give one design's objective, or NaN if its solve fails."""
        return float(self.score_with_constraints(design)[0])

    def feasible_score(self, design: ArrayLike) -> float:
        """Give one design's objective, or NaN if its solve fails or it breaks a constraint."""
        values = self.score_with_constraints(design)
        return math.nan if violations(values[1:]) else float(values[0])

    def evaluate_logits_with_gradient(self, logits: ArrayLike) -> tuple[Floats, Floats]:
        """Give the objective of each projected design, and its gradient by the (batch, *shape) logits."""
        raise InputError(self.why_no_gradient())

    def evaluate_logits_with_constraints(self, logits: ArrayLike) -> tuple[Floats, Floats]:
        """Give (batch, 1 + m) objectives and constraints, and their (batch, 1 + m, *shape) gradients.

        Define it only if `evaluate_logits_with_gradient` is to leave the constraints out.
        """
        return self.evaluate_logits_with_gradient(logits)

    def gradients_of(self, logits: Floats) -> tuple[Floats, Floats]:
        """Give one design's (1 + m,) objective and constraints, and their (1 + m, *shape) gradients."""
        rows = 1 + len(self.constraint_names)
        solve = self.evaluate_logits_with_constraints if rows > 1 else self.evaluate_logits_with_gradient
        values, gradients = map(np.asarray, solve(logits[None]))
        leading = (1, rows) if rows > 1 else (1,)
        if values.shape != leading or gradients.size != rows * logits.size:
            raise RunError(
                f"evaluate_logits_with_gradient must give arrays of shapes {leading} and"
                f" {leading + logits.shape} for one design, not {values.shape} and {gradients.shape}"
            )
        return values.reshape(rows).astype(np.float64), gradients.reshape(rows, *logits.shape)

    def why_no_gradient(self) -> str:
        """Say why this problem has no gradients, or give an empty string if it has them."""
        if type(self).evaluate_logits_with_gradient is Problem.evaluate_logits_with_gradient:
            return f"{type(self).__name__} gives no gradient: define evaluate_logits_with_gradient"
        return ""

    def coarse(self) -> Self | None:
        """Give a cheaper version of this problem, with the same designs, for searches to explore.

        A design that looks the best so far is then solved again as stated, and only that score is a result.
        """
        return None

    def optimisers(self) -> Mapping[str, Optimiser]:
        """Give the gradient methods that know this physics, by name, with the strongest first."""
        return {}

    def refiner(self) -> Refiner | None:
        """Give the local search of `notes-plus`, or None to use L-BFGS on the logits."""
        return None

    @classmethod
    def conditions_of(cls, settings: Mapping[str, Any]) -> dict[str, float]:
        """Pick the settings by which `Refiner.distances` compares a stored run that is training data."""
        return {name: value for name, value in settings.items() if isinstance(value, float)}

    def space(self, name: str) -> Space:
        """Give the named way of describing designs by vectors, for `optimisers` and the refiner."""
        raise NotImplementedError(f"{type(self).__name__} has no space {name!r}")

    def assess(self, design: Floats, objective: float) -> Metrics:
        """Give table columns for a run's final design, or raise `RunError` if its score is in doubt."""
        return {}

    def constraint_columns(self, constraints: Iterable[float]) -> Metrics:
        """Give the table columns for one design's constraints, or none if the problem has no constraints."""
        values = dict(zip(self.constraint_names, map(float, constraints), strict=True))
        violation = float(violations(list(values.values())))
        return {"feasible": violation == 0, "violation": violation, **values} if values else {}

    def check_installed(self) -> None:
        """Raise `InputError` if this machine lacks what a solve needs. It is called before a job starts."""

    def prepare(self) -> None:
        """Do one-off work, such as compiling, that should not count towards a solve's time-out."""

    def cost(self) -> Cost:
        """Forecast the time and memory of one solve."""
        return Cost(seconds=1.0, memory_bytes=0)

    def refining_cost(self, solves: int) -> Cost:
        """Forecast the mean solve of so many by its `refiner`, which may spend most on coarser grids."""
        return self.cost()

    def on(self, communicator: "Intracomm") -> Self:
        """Give this problem with each solve shared by the ranks of `communicator`, which all call it."""
        raise InputError(f"{type(self).__name__} cannot share a solve between ranks")

    def dataset_recipe(self, table: Mapping[str, Any]) -> DatasetRecipe | None:
        """Return the generator of training designs for a [dataset] table, or None for a generic one."""
        return None

    def named_recipes(self) -> Mapping[str, Callable[..., DatasetRecipe]]:
        """Return further generators, by the value of `recipe` under [dataset] that chooses each."""
        return {}

    def sweep_physics(self) -> SweepPhysics[Any] | None:
        """Give what one dataset for a whole sweep needs to know, or None if there can be no such dataset."""
        return None

    def why_not_covered(self, recipe: Mapping[str, Any]) -> str:
        """Say how this problem lies outside the [dataset] table that a decoder records, or give nothing."""
        return ""

    def draw(self, axes: "Axes", design: Floats) -> None:
        """Draw one design on matplotlib axes."""
        picture = np.atleast_2d(design.mean(axis=tuple(range(design.ndim - 2))))  # a solid is seen through
        axes.imshow(picture, cmap="gray_r", vmin=0, vmax=1, aspect="equal" if design.ndim > 1 else "auto")
        axes.set(xticks=[], yticks=[])

    def draw_field(self, axes: "Axes", design: Floats) -> bool:
        """Solve a design and draw its field with a colour bar, or return False if there is none to draw."""
        return False

    def with_shape(self, shape: tuple[int, ...]) -> Self:
        """Give the same physics on a grid of `shape` cells. Define it together with `any_grid`."""
        return self

    def dimensions(self) -> dict[str, float]:
        """Give the device's dimensions that can follow from other settings, such as a period, by name."""
        return {}

    def for_device_of(self, made: "Problem") -> Self | None:
        """Give this problem with the `dimensions` of a device that was designed for the problem `made`.

        None means that the device's objective here is exactly zero, with nothing to solve.
        """
        return self

    def analysis(self, design: Floats | Path) -> Analysis | None:
        """Give what `analyse` and the report sweep, for a design or a file that `export_files` made."""
        return None

    def export_files(self, design: Floats, formats: Collection[str], options: Any) -> Exported:
        """Make one design's files in `formats`, which are among those that `export_options` lists."""
        return Exported({}, {}, {})

    def as_batch(self, values: ArrayLike, name: str, *, fractions: bool = False) -> Floats:
        """Convert `values` to a finite (batch, *shape) array, which must lie in [0, 1] if `fractions`."""
        try:
            batch = np.asarray(values).astype(np.float64, order="C", casting="same_kind", copy=False)
        except (TypeError, ValueError):
            raise InputError(f"{name} must be a rectangular array of real numbers") from None
        if batch.shape[1:] != self.shape:
            wanted = ", ".join(map(str, self.shape))
            raise InputError(f"{name} must have shape (batch, {wanted}), not {batch.shape}")
        valid = (batch >= 0) & (batch <= 1) if fractions else np.isfinite(batch)
        if not valid.all():
            where = np.argwhere(~valid)[0].tolist()
            rule = "lie in [0, 1]" if fractions else "be finite"
            raise InputError(f"{name} must {rule}, but {name}{where} is {batch[tuple(where)]}")
        return batch
