"""Every size under [dataset] and [training] has a limit, which is checked while the job is planned."""

import pytest
from harness import ROOT

from notes_hpc import InputError
from notes_hpc.job.dataset_table import LoopSettings
from notes_hpc.job.file import load_job
from notes_hpc.job.plan import plan_runs

GRATING = {"kind": "metagrating", "wavelength_nm": 900, "angle_deg": 60, "material": 3.6}
BEAM = {"kind": "mbb", "width": 48, "height": 16, "volume": 0.4}
OWN = {"kind": "heat_sink:HeatSink"}
HUGE = 10**12


@pytest.fixture(autouse=True)
def beside_the_heat_sink(monkeypatch):
    monkeypatch.chdir(ROOT / "jobs/heat-sink")


def model_of(problem, **tables):
    return plan_runs(load_job({"problem": problem, "search": {"method": "notes"}} | tables))[0].case.model


def enlargements(settings):
    """Each whole number made huge, and each list of them made huge or very long."""
    for key, value in settings:
        if type(value) is int and key != "seed":
            yield {key: HUGE}
        elif isinstance(value, tuple) and value and key.endswith(("widths", "radii", "shape", "ridges")):
            yield from ({key: [HUGE] * len(value)}, {key: list(value) * 1000})


@pytest.mark.parametrize(
    ("problem", "recipe"),
    [(one, name) for one in (GRATING, BEAM) for name in ("", "paper")]
    + [(OWN, name) for name in ("", "smooth", "random")],
)
def test_no_size_of_a_recipe_is_unlimited(problem, recipe):
    table = {"recipe": recipe} if recipe else {}
    for change in enlargements([*model_of(problem, dataset=table).dataset.recipe, *LoopSettings()]):
        with pytest.raises(InputError, match=r"^\[dataset\]"):
            model_of(problem, dataset=table | change)
            pytest.fail(f"{list(change)} has no limit")


def test_no_size_of_a_training_is_unlimited():
    changes = list(enlargements(model_of(BEAM, training={}).training))
    assert len(changes) > 10
    for change in changes:
        with pytest.raises(InputError, match=rf"^\[training\] {next(iter(change))}"):
            model_of(BEAM, training=change)


def test_sizes_that_are_too_large_together_are_refused():
    table = {"recipe": "random", "designs_per_batch": 10_000, "batches": 100_000}
    with pytest.raises(InputError, match="768,000,000,000 cells; the limit is 100,000,000,000"):
        model_of(BEAM, dataset=table)
