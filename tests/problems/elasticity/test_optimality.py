import numpy as np
import pytest

from notes_hpc.problems.elasticity.problem import MBBBeam
from notes_hpc.problems.elasticity.search.optimality import OptimalityState, optimise
from notes_hpc.problems.elasticity.structure import Structure


class BeamWithHole(MBBBeam):
    def build_structure(self):
        plain = super().build_structure()
        solid, void = np.zeros((2, *self.shape), dtype=bool)
        solid[0], void[3:6, 8:12] = True, True
        return Structure(self.width, self.height, plain.fixed, plain.loads, plain.case_weights, solid, void)


def test_a_uniform_start_matches_published_optimality_criteria():
    # Hoyer et al. (2019) give 210.51 as typical after 1,000 steps, and 220.68 for L-BFGS.
    beam = MBBBeam(width=96, height=32, volume=0.5)
    compliance, fractions = optimise(beam, np.zeros(beam.shape), solves=80)
    assert 205 < compliance < 211
    assert fractions.mean() == pytest.approx(0.5, abs=1e-9)
    assert beam.evaluate([beam.filtered(fractions)])[0] == pytest.approx(compliance, rel=1e-6)


def test_free_elements_end_with_the_same_saving():
    # sum(weights / x) is least where x is proportional to the root of its weight.
    weights = np.linspace(1, 4, 50)
    state = OptimalityState.start(np.zeros(50), volume=0.3)
    for _ in range(60):
        state = state.step(-weights / state.fractions**2, volume=0.3)
    assert state.fractions == pytest.approx(0.3 * weights**0.5 / np.mean(weights**0.5), abs=1e-6)


@pytest.mark.parametrize("volume", [1e-3, 0.4, 0.999])
@pytest.mark.parametrize("scale", [0, 1, 1e4])
def test_every_step_keeps_the_volume(volume, scale):
    random = np.random.default_rng(0)
    state = OptimalityState.start(scale * random.standard_normal(200), volume)
    for gradient in (-random.random(200), np.zeros(200), -1e12 * random.random(200) ** 20):
        state = state.step(gradient, volume)
        assert state.fractions.mean() == pytest.approx(volume, abs=1e-9)
        assert 0 <= state.fractions.min() <= state.fractions.max() <= 1


def test_passive_elements_stay_out_of_the_design():
    beam = BeamWithHole(width=24, height=8, volume=0.4)
    solid, void = beam.structure.passive_solid, beam.structure.passive_void
    compliance, fractions = optimise(beam, np.zeros(beam.shape), solves=15)
    assert (fractions[solid] == 1).all() and (fractions[void] == 0).all()
    assert fractions[~(solid | void)].mean() == pytest.approx(0.4)
    assert compliance < 0.7 * beam.evaluate(beam.project(np.zeros((1, *beam.shape))))[0]


def test_a_failed_solve_ends_the_search_with_the_best_so_far(monkeypatch):
    beam = MBBBeam(width=12, height=4, volume=0.5)
    answers = iter([9.0, 7.0, 8.0, np.nan])
    monkeypatch.setattr(MBBBeam, "compliance_with_gradient", lambda self, x: (next(answers), -x))
    assert optimise(beam, np.zeros(beam.shape), solves=10).compliance == 7
