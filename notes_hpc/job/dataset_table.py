"""The keys of [dataset] that are the same for every problem. The others belong to its recipe."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from notes_hpc.errors import InputError
from notes_hpc.files.options import ReadOptions
from notes_hpc.settings import Settings, unknown

type Names = Annotated[
    tuple[str, ...], BeforeValidator(lambda names: [names] if isinstance(names, str) else names)
]

_FOR_FILES = (*ReadOptions.model_fields, "trust_labels")


class ImportSettings(ReadOptions):
    """The keys that bring in designs from files and from earlier stores."""

    files: Names = ()
    stores: Names = ()
    min_objective: float | None = None
    max_objective: float | None = None
    trust_labels: bool = False

    @model_validator(mode="after")
    def _check_sources(self) -> Self:
        for key in sorted(self.model_dump(exclude_defaults=True).keys() - {"files", "stores"}):
            if not (self.files or (self.stores and key not in _FOR_FILES)):
                raise InputError(f"{key} needs {'files' if key in _FOR_FILES else 'files or stores'}")
        return self

    @property
    def filters(self) -> bool:
        """Whether designs are kept or dropped by their objective."""
        return self.min_objective is not None or self.max_objective is not None

    @property
    def solves_files(self) -> bool:
        """Whether the files' designs are scored again, as a filter needs unless it trusts their labels."""
        return bool(self.files) and self.filters and not self.trust_labels


class LoopSettings(Settings):
    """The keys for rounds of searching and retraining."""

    rounds: int = Field(0, ge=0, le=100)
    searches: int = Field(4, ge=1, le=10_000)  # in each round
    search_solves: int = Field(500, ge=1, le=10_000_000)


class ConditionSettings(Settings):
    """The key that makes the dataset at other problem settings than the job's own."""

    # In place of the job's own settings, where its designs are made and scored.
    problem: dict[str, Any] = Field(default_factory=dict)


_COMMON_KEYS = {*ImportSettings.model_fields, *LoopSettings.model_fields, *ConditionSettings.model_fields}


def check_spelling(table: Mapping[str, Any]) -> None:
    """Refuse a misspelt common key here, since a recipe could not suggest the right one."""
    for key in table.keys() - _COMMON_KEYS:
        if difflib.get_close_matches(key, _COMMON_KEYS, cutoff=0.85):
            raise unknown("key", key, _COMMON_KEYS)


def part_of(table: Mapping[str, Any], settings: type[Settings]) -> dict[str, Any]:
    """Return the entries of a table that belong to one class of settings."""
    return {key: value for key, value in table.items() if key in settings.model_fields}


def recipe_part(table: Mapping[str, Any]) -> dict[str, Any]:
    """Return the entries of a [dataset] table, or of a decoder's record, that are the recipe's."""
    return {key: value for key, value in table.items() if key not in {*_COMMON_KEYS, "imported"}}
