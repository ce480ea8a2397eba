"""The named methods, and a job's [search] table."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from pydantic import Field, field_validator

from notes_hpc.search.cmaes import minimise
from notes_hpc.search.evaluator import Evaluator
from notes_hpc.settings import Settings, unknown


class SearchSettings(Settings):
    method: str = "notes"
    population: int = Field(20, ge=3, le=100_000)
    solves: int = Field(2000, ge=1, le=10_000_000)
    # Both in standard deviations of the training latents.
    sigma0: float = Field(1.0, gt=0, le=1e6)
    start_scale: float = Field(1.0, ge=0, le=1e6)

    @field_validator("method")
    @classmethod
    def _known(cls, method: str) -> str:
        if method not in METHODS:
            raise unknown("method", method, METHODS)
        return method


class Method(NamedTuple):
    search: Callable[[Evaluator, SearchSettings, np.random.Generator], str]  # gives the reason it stopped
    revision: int  # raise it when results change
    extendable: bool  # its steps do not depend on the budget, so a larger one continues a stored run


def _notes(evaluator: Evaluator, settings: SearchSettings, generator: np.random.Generator) -> str:
    start = settings.start_scale * generator.standard_normal(evaluator.latent_size)
    return minimise(evaluator, start, settings.sigma0, settings.population, generator)


METHODS = {"notes": Method(_notes, revision=1, extendable=True)}
