"""Every method keeps to a problem's constraints, whatever their units and however it is interrupted."""

import zlib
from contextlib import suppress

import numpy as np
import pytest
from bars import Bars
from harness import ROOT

from notes_hpc import DensityProblem, InputError, MBBBeam, Metagrating, RunError
from notes_hpc.decoders.deeponet import Decoder
from notes_hpc.errors import Interrupted
from notes_hpc.problems.ranking import Rank, order_of
from notes_hpc.search.evaluator import Evaluator, Query
from notes_hpc.search.methods import METHODS, SearchSettings
from notes_hpc.search.scorer import LocalScorer

DECODER = Decoder.load(ROOT / "notes_hpc/decoders/shipped/metagrating.safetensors")


class Knapsack(DensityProblem):
    """The most worth in whole cells. Its grey stand-in understates the weight by a fifth."""

    maximise = True
    constraint_names = ("overweight",)
    shape = property(lambda self: (16,))

    crisp: bool = True

    def solve(self, design):
        worth, weight = np.arange(1.0, 17), 1 / 5.5 if np.isin(design, (0, 1)).all() else 0.8 / 5.5
        return [(worth * design).sum(), weight * design.sum() - 1], [worth, np.full(16, weight)]


class Failing(Bars):
    def solve(self, design):
        values, gradients = super().solve(design)
        values[2] = np.nan if zlib.crc32(design.tobytes()) % 20 == 0 else values[2]
        return values, gradients


class CoarseBars(Bars):
    """Its coarse version lets the bars stretch a tenth too far."""

    def coarse(self):
        return Bars(max_stretch=1.1 * self.max_stretch)


def search(problem, solves, *, history=None, calls=None, with_decoder=False, **table):
    """The evaluator after a search, or after `calls` batches, and the solves that it really made."""
    settings = SearchSettings(solves=solves, **table).suited_to(problem)
    needs_decoder = METHODS[settings.method].uses_decoder and not settings.can_do_without_decoder(problem)
    decoder, made = DECODER if with_decoder or needs_decoder else None, []
    scorer = LocalScorer(problem, decoder and decoder.on_grid(problem.shape))

    def score(vectors, query):
        if len(made) == calls:
            raise Interrupted
        made.append(len(vectors) * query.solves)
        return scorer.score(vectors, query)

    evaluator = Evaluator(
        score,
        latent_size=decoder.latent_size if decoder else 0,
        decoder=decoder,
        budget=solves,
        maximise=problem.maximise,
        constraint_count=len(problem.constraint_names),
        gradient_solves=problem.gradient_solves,
        relaxed_gradients=problem.thresholds,
        searches_coarsely=problem.coarse() is not None,
        history=history,
    )
    with suppress(Interrupted):
        METHODS[settings.method].search(evaluator, problem, settings, np.random.default_rng(0))
    return evaluator, sum(made)


def bits(evaluator):
    history = evaluator.history()
    return [history[name].tobytes() for name in history if "seconds" not in name], repr(evaluator.best())


TABLES = [{"method": name} for name in METHODS if name != "glonet"]
TABLES += [{"gradients": False}, {"with_decoder": True}]
every_method = pytest.mark.parametrize("table", TABLES, ids=str)


def test_feasible_designs_come_first_and_failures_last():
    values = np.array(
        [[np.nan, np.nan, np.nan], [-9, 2, -1], [5, 0, -3], [-1, 1, 1], [4, -1, -1], [-2, 1, 0]]
    )
    assert (
        order_of(values).tolist()
        == sorted(range(6), key=lambda row: Rank.of(values[row]))
        == [4, 2, 5, 3, 1, 0]
    )


@pytest.mark.parametrize("max_stretch", [0.5, 0.25])  # with the second, random starts are far from feasible
@pytest.mark.parametrize(
    ("method", "solves", "gap"),
    [("topopt", 300, 1e-6), ("notes-plus", 400, 1e-4), ("cma-pixels", 2000, 1e-3)],
)
def test_it_reaches_the_closed_form_from_the_feasible_side(method, solves, gap, max_stretch):
    problem = Bars(max_stretch=max_stretch)
    evaluator, _ = search(problem, solves, method=method)
    best = evaluator.best()
    assert max(best.constraints) <= 0
    assert 0 <= best.objective / problem.optimum - 1 < gap
    history = evaluator.history()
    assert history["objectives"].min() < best.objective == evaluator.best_so_far()[-1]
    assert problem.evaluate(problem.project([best.vector]))[0].tolist() == [best.objective, *best.constraints]


@every_method
def test_the_search_follows_the_limit(table):
    loose, tight = (search(Bars(max_stretch=limit), 500, **table)[0].best() for limit in (1.0, 0.3))
    assert max(loose.constraints + tight.constraints) <= 0
    assert loose.objective < 0.9 * tight.objective


@every_method
def test_no_unit_matters(table):
    units = (2.0**-70, 2.0**50, 2.0**-30, 8.0)
    plain, scaled = (search(Bars(units=one), 300, **table)[0].history() for one in ((1, 1, 1, 1), units))
    np.testing.assert_array_equal(plain["objectives"] * units[0], scaled["objectives"])
    np.testing.assert_array_equal(plain["constraints"] * units[1:], scaled["constraints"])


@pytest.mark.parametrize(
    ("problem", "table"),
    [(Failing(), table) for table in TABLES]
    + [(Knapsack(), {}), (CoarseBars(), {}), (Bars(max_stretch=0.1), {})],
    ids=str,
)
def test_it_resumes_to_the_same_bits_and_solves_nothing_twice(problem, table):
    whole, made = search(problem, 240, **table)
    assert made == whole.solves <= 240
    history, total = None, 0
    for calls in (1, 2, 5, 11, 17, None):
        evaluator, made = search(problem, 240, history=history, calls=calls, **table)
        history, total = {name: one.copy() for name, one in evaluator.checkpoint().items()}, total + made
    assert total == whole.solves
    assert bits(evaluator) == bits(whole)


def test_each_constraints_gradient_counts_as_a_solve():
    evaluator, made = search(Bars(), 100, method="topopt", calls=3)
    assert made == evaluator.solves == 3 * (2 + 3)


@pytest.mark.parametrize("method", ["topopt", "notes-plus"])
def test_only_an_exact_solve_decides_feasibility(method):
    best = search(Knapsack(), 600, method=method)[0].best()
    assert best.constraints == pytest.approx((5 / 5.5 - 1,))
    assert 60 < best.objective <= 16 + 15 + 14 + 13 + 12
    best = search(CoarseBars(), 600, method=method)[0].best()
    assert max(best.constraints) <= 0
    assert best.objective == pytest.approx(Bars().optimum, rel=0.05)


@pytest.mark.parametrize("method", ["topopt", "notes-plus", "cma-pixels"])
def test_limits_that_cannot_be_met_give_the_least_violation_and_no_result(method):
    problem = Bars(max_stretch=0.1)
    evaluator, _ = search(problem, 600, method=method)
    assert evaluator.best_rank.violation == evaluator.history()["constraints"].max(axis=1).min()
    assert evaluator.best_rank.violation == pytest.approx(problem.loads.sum() / 0.1 - 1, rel=0.1)
    assert np.isnan(evaluator.best_so_far()).all()
    assert evaluator.least_loss == np.inf


class DoorwayBeam(MBBBeam):
    """A built-in physics with a user's limit on the material in its lower half."""

    constraint_names = ("too_low",)
    shipped_decoder = None

    def evaluate_with_constraints(self, designs):
        return np.column_stack([self.evaluate(designs), designs[:, 2:].mean(axis=(1, 2)) / 0.4 - 1])

    def why_no_gradient(self):
        return "it has none"


def test_searches_that_know_nothing_of_a_users_constraints_are_not_used():
    class Smooth(DoorwayBeam):
        def why_no_gradient(self):
            return ""

    beam = Smooth(width=12, height=4, volume=0.5)
    assert SearchSettings(method="topopt").suited_to(beam).variant == "mma"
    for table in ({"variant": "lbfgs"}, {"variant": "optimality"}, {"method": "glonet"}):
        with pytest.raises(InputError, match="cannot keep to constraints"):
            SearchSettings(**{"method": "topopt"} | table).suited_to(beam)
    with pytest.raises(RunError, match=r"shapes \(1, 2\) and \(1, 2, 4, 12\)"):
        LocalScorer(beam, None).score(np.zeros((1, 48)), Query("pixels", gradient=True))
    assert (
        search(DoorwayBeam(width=12, height=4, volume=0.5), 200, method="cma-pixels")[0].least_loss < np.inf
    )


def test_constraints_on_a_designed_thickness_are_searched_without_gradients():
    class Sparse(Metagrating):
        constraint_names = ("too_full",)

    grating = Sparse(wavelength_nm=1000, angle_deg=50, material=3.5, thickness_nm={"min": 250, "max": 450})
    assert not SearchSettings().suited_to(grating).gradients
    assert SearchSettings().suited_to(grating.with_thickness(300)).gradients
    with pytest.raises(InputError, match="designed thickness"):
        SearchSettings(method="topopt").suited_to(grating)
