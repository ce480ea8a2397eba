"""What the recipe for a whole sweep needs to know about one physics."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar

from notes_hpc.arrays import Singles


class SweepPhysics[Kind](ABC):
    """Strips a problem of its resolution, and builds a cheap one from what is left."""

    periodic: ClassVar[bool] = False
    training_defaults: ClassVar[Mapping[str, Any]] = {}  # where they differ from the recipe's
    budget_share: ClassVar[float] = 0.1  # of the problem's default solves, for each condition

    @abstractmethod
    def settings_of(self, problem: Kind) -> dict[str, Any]:
        """Give the settings that hold at any resolution, as JSON values. A float may be varied."""

    @abstractmethod
    def cheap_problem(self, problem_class: type[Kind], settings: Mapping[str, Any]) -> Kind:
        """Build the problem with these settings on a coarse grid or truncation, or raise `InputError`."""

    @abstractmethod
    def conditions_of(self, problem: Kind) -> dict[str, float]:
        """Give the figures by which `Refiner.distances` compares a design that was made for this problem."""

    def align(self, problem: Kind, designs: Singles) -> Singles:
        """Shift or flip (count, *grid) designs, so that equivalent ones become equal."""
        return designs
