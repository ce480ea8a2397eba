"""Which decoder a point of a sweep uses: the one it names, the shipped one, or one to be made."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from notes_hpc.decoders.deeponet import Decoder
from notes_hpc.decoders.settings import TrainingSettings
from notes_hpc.errors import InputError
from notes_hpc.job.dataset_table import (
    ConditionSettings,
    ImportSettings,
    LoopSettings,
    check_spelling,
    part_of,
    recipe_part,
)
from notes_hpc.job.file import Job
from notes_hpc.job.imported_designs import Imported, find_designs
from notes_hpc.job.memo import Memo
from notes_hpc.job.runs import Dataset, Model, ModelFile, ModelRecipe, Round, Run
from notes_hpc.job.series import Generated, Series
from notes_hpc.job.sweep_recipe import SweepRecipe, recipe_for_sweep
from notes_hpc.problems.base import Problem
from notes_hpc.problems.dataset import DatasetRecipe
from notes_hpc.problems.kinds import Kind
from notes_hpc.problems.recipes import recipe_for
from notes_hpc.search.methods import SearchSettings
from notes_hpc.settings import Settings, digest, read_file, within

type Table = dict[str, Any]

_SHIPPED_PREFIX = "shipped:"
_SHIPPED_FOLDER = Path(__file__).parent.parent / "decoders" / "shipped"
_ROUNDS_FROM_NOTHING = 3


class _DecoderSettings(Settings):
    model: str


class Point(NamedTuple):
    """One point of the sweep, as far as the choice of its decoder needs it."""

    tables: dict[str, Table]
    kind: Kind
    problem: Problem
    problem_with: Callable[[Table], tuple[Kind, Problem]]  # some of its settings replaced
    searches: Callable[[ModelRecipe, int, list[int]], list[Run]]  # its own, with these solves and seeds


class ModelPlanner:
    """Chooses the decoder of each point of one job, and shares what the points have in common."""

    def __init__(self, job: Job, memo: Memo, points: Callable[[], Iterable[Point]]) -> None:
        self._job, self._memo, self._points = job, memo, points
        self._recorded_recipes: dict[str, Table] = {}  # by the digest of a model file

    def model(self, point: Point, search: SearchSettings) -> Model | None:
        """Choose a point's decoder. One is trained unasked only for a search that cannot do without."""
        tables, problem = point.tables, point.problem
        makes_its_own = "dataset" in tables or "training" in tables
        if "decoder" in tables:
            # A point of the sweep may name a model, to set it beside those that the other points train.
            if makes_its_own and "decoder.model" in self._job.settings:
                raise InputError(
                    "name a model under [decoder], or make one with [dataset] and [training], not both"
                )
            return self._file(self._memo.table("decoder", tables["decoder"], _DecoderSettings).model, problem)
        if makes_its_own:
            return self._recipe(point, "")
        shipped, reason = None, f"there is none for {point.kind.name}"
        if problem.shipped_decoder:
            shipped = self._file(_SHIPPED_PREFIX + problem.shipped_decoder, problem)
            reason = problem.why_not_covered(self._recorded_recipes[shipped.key])
        if not reason:
            return shipped
        return None if search.can_do_without_decoder(problem) else self._recipe(point, reason)

    def _file(self, name: str, problem: Problem) -> ModelFile:
        def check() -> ModelFile:
            shipped_path = _SHIPPED_FOLDER / f"{name.removeprefix(_SHIPPED_PREFIX)}.safetensors"
            path = self._job.locate(name, shipped_path if name.startswith(_SHIPPED_PREFIX) else None)
            decoder = Decoder.load(path)
            if (drawn := decoder.dimensions) != dimensions:
                raise InputError(f"{path} draws {drawn}-D designs, but this problem's are {dimensions}-D")
            key = digest(read_file(path, "model"))
            self._recorded_recipes[key] = decoder.record.recipe
            return ModelFile(name, path, key)

        dimensions = len(problem.shape)
        return self._memo.once("decoder", (name, dimensions), check)

    def _recipe(self, point: Point, reason: str) -> ModelRecipe:
        table = point.tables.get("dataset", {})
        dataset, given = self._dataset(point, table), point.tables.get("training", {})

        def first_model() -> tuple[ModelRecipe, LoopSettings]:
            with within("training"):
                training = TrainingSettings(**{**dataset.recipe.training_defaults, **given})
            rounds = {"rounds": _ROUNDS_FROM_NOTHING} if dataset.is_placeholder else {}
            with within("dataset"):
                loop = LoopSettings(**rounds | part_of(table, LoopSettings))
            return ModelRecipe(dataset, training, reason, may_shrink="latent_size" not in given), loop

        # The points that share a model are all told the first one's reason for making it.
        model, loop = self._memo.once("", (id(dataset), given, bool(reason)), first_model)
        for number in range(1, loop.rounds + 1):
            model = _retrained(model, number, loop, point)
        return model

    def _dataset(self, point: Point, table: Table) -> Dataset:
        def common_keys() -> tuple[Table, ImportSettings]:
            check_spelling(table)
            changes = ConditionSettings(**part_of(table, ConditionSettings)).problem
            return changes, ImportSettings(**part_of(table, ImportSettings))

        is_for_sweep = "dataset" in point.tables and (not table or table.get("recipe") == "sweep")
        # Outside the block below, since a fault in another point's problem is not the dataset's.
        peers = self._peers[_peer_key(point)] if is_for_sweep else []
        with within("dataset"):
            changes, settings = self._memo.once("", (table,), common_keys)
            kind, problem = point.problem_with(changes) if changes else (point.kind, point.problem)
            own = recipe_part(table)

            def over_sweep() -> SweepRecipe | None:
                problems = [peer.problem_with(changes)[1] for peer in peers]
                return SweepRecipe.over(problems, **own) if table else recipe_for_sweep(problems)

            shared = self._memo.once("", (id(peers),), over_sweep) if peers else None
            recipe = shared or self._memo.once("", (id(problem), own), lambda: recipe_for(problem, own))
            imported = None
            if settings.files or settings.stores:
                imported = self._imported(point, settings, changes, periodic=recipe.periodic)

            def build() -> Dataset:
                recipe.check_size(problem.shape)
                extras = settings.model_dump(mode="json", exclude_defaults=True)
                extras = {"problem": changes} | extras if changes else extras
                return _dataset_of(kind, recipe, imported, extras, has_recipe_keys=bool(own))

            # The memo keeps these objects alive, so their ids cannot pass to others.
            return self._memo.once("", (kind.key, id(recipe), id(imported), problem.shape, table), build)

    @cached_property
    def _peers(self) -> dict[str, list[Point]]:
        """The points that one dataset can serve, whatever their methods, with one for each problem."""
        groups: dict[str, dict[int, Point]] = {}
        for point in self._points():
            groups.setdefault(_peer_key(point), {}).setdefault(id(point.problem), point)
        return {key: list(group.values()) for key, group in groups.items()}

    def _imported(
        self, point: Point, settings: ImportSettings, changes: Table, *, periodic: bool
    ) -> Imported:
        kind, problem = point.problem_with(changes)
        open_settings = [name for name, value in problem if isinstance(value, float) and name not in changes]
        inputs = kind.name, problem.shape, open_settings, settings, periodic
        found = self._memo.once(
            "",
            inputs,
            lambda: find_designs(self._job, settings, kind, problem, open_settings, periodic=periodic),
        )
        from_files = found.filed.conditions if found.filed else {}
        others = {
            key: value for key, value in (point.tables["problem"] | changes).items() if key not in from_files
        }
        return self._memo.once(
            "",
            (inputs, others if settings.solves_files else None),
            lambda: Imported(found, settings, lambda condition: point.problem_with(changes | condition)),
        )


def _peer_key(point: Point) -> str:
    return repr((point.kind.key, len(point.problem.shape), point.tables.get("dataset")))


def _dataset_of(
    kind: Kind, recipe: DatasetRecipe, imported: Imported | None, extras: Table, *, has_recipe_keys: bool
) -> Dataset:
    generated = Generated(kind.key, recipe)
    if not imported:
        return Dataset(f"{generated.key}-{recipe.batches}", recipe, (generated,), extras=extras)
    generates = has_recipe_keys and not recipe.is_placeholder
    series: tuple[Series, ...] = (generated, imported) if generates else (imported,)
    # Even a recipe that makes no designs aligns them and makes their variants.
    batches = recipe.batches if generates else 0
    key = digest({"imported": imported.key, "recipe": generated.key, "batches": batches})
    return Dataset(key, recipe, series, extras=extras | {"imported": imported.key})


def _retrained(model: ModelRecipe, number: int, loop: LoopSettings, point: Point) -> ModelRecipe:
    earlier = model.dataset
    seeds = np.random.SeedSequence([earlier.recipe.seed, number]).generate_state(loop.searches)
    searches = point.searches(model, loop.search_solves, seeds.tolist())
    identity: Table = {"earlier": earlier.key, "searches": [run.id for run in searches]}
    if earlier.recipe.periodic and earlier.recipe.batch_shape(shape := point.problem.shape)[1:] != shape:
        identity["revision"] = 2  # their results wrap around as they are resampled
    dataset = Dataset(
        digest(identity),
        earlier.recipe,
        round=Round(number, model, searches),
        extras=earlier.extras | loop.identity() | {"rounds": number},
    )
    return replace(model, dataset=dataset)
