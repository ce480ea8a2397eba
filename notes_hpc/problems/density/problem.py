"""A base for users' own problems that lay out one material, and need to supply only their solver."""

from abc import abstractmethod
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import model_validator

from notes_hpc.arrays import Floats
from notes_hpc.errors import RunError
from notes_hpc.problems.base import Problem
from notes_hpc.problems.density.projection import Projection, ProjectionSettings


class DensityProblem(ProjectionSettings, Problem):
    """A problem whose designs come from a `Projection`, whose settings it takes as its own.

    Define `shape`, `maximise` and `solve`.
    """

    periodic: ClassVar[bool | tuple[bool, ...]] = False  # for all the axes, or for each
    has_gradient: ClassVar[bool] = True

    @abstractmethod
    def solve(self, design: Floats) -> Any:
        """Give one design's objective and its gradient by the cells, or without `has_gradient` the first.

        With m `constraint_names`, they have shapes (1 + m,) and (1 + m, *shape), with the objective first.
        """

    def solve_without_gradient(self, design: Floats) -> Any:
        """Give what `solve` does but for the gradient. Define it if that saves time."""
        return self._solve_with_gradient(design)[0] if self.has_gradient else self.solve(design)

    @property
    def projection(self) -> Projection:
        """What turns this problem's logits into designs."""
        settings = {name: getattr(self, name) for name in ProjectionSettings.model_fields}
        return Projection(shape=self.shape, periodic=self.periodic, **settings)

    @property
    def thresholds(self) -> bool:  # type: ignore[override]
        """Whether gradients are those of a grey stand-in, as they are for a crisp design."""
        return self.is_crisp

    @model_validator(mode="after")
    def _check_projection(self) -> Self:
        _ = self.projection
        return self

    def prepare(self) -> None:
        self.projection.design(np.zeros(self.shape))

    def project(self, logits: ArrayLike) -> Floats:
        batch = self.as_batch(logits, "logits")
        return np.reshape(list(map(self.projection.design, batch)), batch.shape)

    def evaluate(self, designs: ArrayLike) -> Floats:
        batch = self.as_batch(designs, "designs", fractions=True)
        return np.array([self.solve_without_gradient(design) for design in batch])

    def why_no_gradient(self) -> str:
        return "" if self.has_gradient else f"{type(self).__name__} gives no gradient: has_gradient is false"

    def evaluate_logits_with_gradient(self, logits: ArrayLike) -> tuple[Floats, Floats]:
        if not self.has_gradient:
            return super().evaluate_logits_with_gradient(logits)
        values, gradients = [], []
        for design, pullback in map(self.projection.grey_design, self.as_batch(logits, "logits")):
            value, by_design = self._solve_with_gradient(design)
            values.append(value)
            gradients.append(pullback(by_design))
        return np.array(values), np.array(gradients)

    def _solve_with_gradient(self, design: Floats) -> tuple[Floats, Floats]:
        solved = self.solve(design)
        rows = (1 + len(self.constraint_names),) if self.constraint_names else ()
        shapes = [rows, rows + self.shape]
        if not isinstance(solved, tuple) or list(map(np.shape, solved)) != shapes:
            raise RunError(
                f"solve must give a pair, of shapes {shapes[0]} and {shapes[1]}."
                " If it has no gradient, set has_gradient = False"
            )
        return np.asarray(solved[0]), np.asarray(solved[1])
