"""Stacks, lights, targets and a designed thickness, through the problem's public interface."""

import math
import pickle

import meent
import numpy as np
import pytest
from matplotlib.figure import Figure

from notes_hpc import InputError, Metagrating, RunError, export, run
from notes_hpc.report.study import Study
from notes_hpc.results.reader import read_runs
from notes_hpc.results.store import Store
from notes_hpc.results.summary import summarise

DESIGN = np.repeat([1.0, 0, 1, 0, 1, 0], [20, 6, 9, 11, 4, 14])
USUAL = {"wavelength_nm": 900, "period_nm": 1400, "material": 3.1, "cells": 64, "orders": 10}
STACKED = {
    "gap": 1.2,
    "cover": 1.6,
    "layers_before": [{"material": 2.0, "thickness_nm": 90}, {"material": [0.3, 5], "thickness_nm": 8}],
    "layers_after": [{"material": [2.4, 0.1], "thickness_nm": 40}],
}
TARGETS = [
    {"order": 1, "share": 0.5},
    {"order": 0, "side": "reflected", "polarisation": "TE"},
    {"order": -1, "wavelength_nm": 950, "incidence_deg": 7},
    {"order": 0, "share": 0.25},
]
DESIGNED = {"thickness_nm": {"min": 200, "max": 500}}


def grating(**changes):
    return Metagrating(**USUAL | changes)


@pytest.mark.parametrize("polarisation", ["TM", "TE"])
@pytest.mark.parametrize(("incidence_deg", "azimuth_deg"), [(0, 0), (-14, 0), (20, 35)])
def test_the_stack_and_the_light_mean_what_they_do_to_meent(polarisation, incidence_deg, azimuth_deg):
    rows = [np.full(64, 2.0), np.full(64, 0.3 - 5j), np.where(DESIGN, 3.1, 1.2), np.full(64, 2.4 - 0.1j)]
    result = meent.call_mee(
        backend=0, pol=int(polarisation == "TM"), n_top=1.45, n_bot=1.6, theta=math.radians(incidence_deg),
        phi=math.radians(azimuth_deg) if azimuth_deg else None, fto=[10], wavelength=900, period=[1400],
        thickness=[90, 8, 325, 40], ucell=np.array(rows)[:, None], fourier_type=1,
    ).conv_solve().res  # fmt: skip
    light = {"polarisation": polarisation, "incidence_deg": incidence_deg, "azimuth_deg": azimuth_deg}
    table = grating(**STACKED).diffraction(DESIGN, **light)
    for side, powers in ("reflected", result.de_ri.ravel()), ("transmitted", result.de_ti.ravel()):
        own = table[table["side"] == side]
        assert own["order_x"].tolist() == (np.flatnonzero(powers > 1e-14) - 10).tolist()
        np.testing.assert_allclose(own["efficiency"], powers[10 + own["order_x"]], atol=1e-8, rtol=0)
    assert grating(**STACKED, **light).evaluate([DESIGN])[0] == pytest.approx(
        result.de_ti.ravel()[11], abs=1e-8
    )


@pytest.mark.parametrize("optimise_for", ["worst", "mean"])
def test_the_objective_combines_each_targets_efficiency_over_its_share(optimise_for):
    problem, scores = grating(targets=TARGETS, optimise_for=optimise_for), []
    for target in map(dict, TARGETS):
        order, side, share = target.pop("order"), target.pop("side", "transmitted"), target.pop("share", 1)
        table = grating().diffraction(DESIGN, **target).set_index(["side", "order_x"])
        scores.append(table.loc[(side, order), "efficiency"] / share)
    expected = min(scores) if optimise_for == "worst" else np.mean(scores)
    assert problem.evaluate([DESIGN])[0] == pytest.approx(expected, abs=1e-10)
    assert problem.corners == 3  # the first and the last share their light
    assert problem.model_copy(update={"solver": "meent"}).evaluate([DESIGN])[0] == pytest.approx(expected)


class Phase(Metagrating):
    def merit(self, amplitudes):
        return (amplitudes[0, 0] * np.exp(-0.7j)).real + abs(amplitudes[-1]).prod()


@pytest.mark.parametrize("space", ["widths", "widths, soft", "logits"])
@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        (Metagrating, STACKED | {"targets": TARGETS}),
        (Metagrating, {"sidewall_deg": 4, "edge_bias_nm": [-3, 5], "optimise_for": "mean"}),
        (Phase, {"targets": TARGETS, "incidence_deg": 9, "azimuth_deg": 30, "thickness_offset_nm": [0, 9]}),
    ],
    ids=["targets", "taper", "merit"],
)
def test_gradients_match_finite_differences_with_the_thickness(kind, changes, space):
    with_gradient = kind(**USUAL | DESIGNED | changes).space(space).with_gradient
    random = np.random.default_rng(0)
    cells = random.normal(size=64) if space == "logits" else np.array([0.3, 0.1, 0.15, 0.2, 0.1, 0.15])
    vector = np.append(cells, 0.4)
    along_cells = np.append(step := random.normal(size=len(cells)), 0)
    along_cells[:-1] -= step.mean()  # the period is fixed
    for direction in along_cells, np.eye(len(vector))[-1]:
        ahead, behind = (with_gradient(vector + sign * 1e-6 * direction)[0] for sign in (1, -1))
        assert with_gradient(vector)[1] @ direction == pytest.approx(
            (ahead - behind) / 2e-6, rel=1e-5, abs=1e-8
        )


def test_walls_that_narrow_towards_the_cover_are_slices_of_falling_width():
    problem = grating(sidewall_deg=6)
    slices = problem.device.slices(np.array([[0.1, 0.4]]))
    widths_nm = [1400 * (end - start) for [(start, end)] in slices]
    depths_nm = 325 * (0.5 - (np.arange(len(slices)) + 0.5) / len(slices))
    np.testing.assert_allclose(widths_nm, 420 + 2 * math.tan(math.radians(6)) * depths_nm)
    [by_meent] = problem.model_copy(update={"solver": "meent"}).evaluate([DESIGN])
    assert problem.evaluate([DESIGN])[0] == pytest.approx(by_meent, abs=1e-8)
    assert problem.evaluate_ridges(problem.ridges_nm(DESIGN)) == pytest.approx(by_meent, abs=1e-8)
    assert abs(by_meent - grating().evaluate([DESIGN])[0]) > 1e-3


def test_diffraction_holds_the_device_and_looks_materials_up_again():
    named = {"material": "silicon", "substrate": "SiO2", "orders": "auto"}
    table = grating(**named, period_nm=None, angle_deg=40).diffraction(DESIGN, wavelength_nm=1500)
    period_nm = 900 / math.sin(math.radians(40))
    there = grating(**named, period_nm=period_nm, wavelength_nm=1500, order=0)
    transmitted = table[table["side"] == "transmitted"]
    assert transmitted["order_x"].tolist() == [0]  # the target order is past cut-off
    assert transmitted["efficiency"].item() == pytest.approx(there.evaluate([DESIGN])[0], abs=1e-3)
    assert table["efficiency"].sum() == pytest.approx(1)


def test_exact_ridges_keep_their_place_and_so_their_phases():
    problem, design = grating(), np.roll(DESIGN, 9)
    of_cells, of_ridges = (
        problem.diffraction(design),
        problem.diffraction_of_ridges(problem.ridges_nm(design)),
    )
    np.testing.assert_allclose(of_ridges["phase_deg"], of_cells["phase_deg"], atol=1e-6)


@pytest.mark.parametrize(("order", "azimuth_deg"), [(1, 0), (-1, 0), (2, 50)])
def test_an_angle_sets_the_period_under_oblique_light(order, azimuth_deg):
    problem = grating(period_nm=None, angle_deg=55, order=order, incidence_deg=12, azimuth_deg=azimuth_deg)
    table = problem.diffraction(DESIGN).set_index(["side", "order_x"])
    assert table.loc[("transmitted", order), "angle_deg"] == pytest.approx(math.copysign(55, order))


def test_fields_far_from_the_layer_are_its_transmitted_orders():
    problem = grating(polarisation="TE")
    x_nm = np.arange(32) * 1400 / 32
    [harmonics] = np.fft.fft(problem.fields(DESIGN, x_nm, [20_000])["Ey"]) / 32
    power = abs(harmonics[1]) ** 2 * math.cos(math.radians(problem.exit_angle_deg)) / 1.45
    assert power == pytest.approx(problem.evaluate([DESIGN])[0], rel=1e-6)


def test_ids_follow_every_index_that_is_used_and_workers_need_no_table(tmp_path):
    table = tmp_path / "film.csv"

    def problem(last_n):
        table.write_text(f"wavelength (nm),n\n800,2.0\n900,2.1\n1000,{last_n}\n")
        return grating(targets=TARGETS, layers_after=[{"material": str(table), "thickness_nm": 50}])

    first, second = problem(2.2), problem(2.25)
    sent = pickle.dumps(first)
    table.unlink()
    assert first.identity() != second.identity()
    for copy in pickle.loads(sent).coarse() or pickle.loads(sent), Metagrating(**first.identity()):
        assert copy.identity() == first.identity()
        assert copy.evaluate([DESIGN]) == first.evaluate([DESIGN])


@pytest.mark.parametrize(
    ("method", "search"),
    [
        ("notes-plus", {}),
        ("notes-plus", {"gradients": False}),
        ("topopt", {"variant": "ridges"}),
        ("topopt", {"variant": "adjoint"}),
        ("topopt", {"variant": "lbfgs"}),
        ("glonet", {}),
        ("cma-pixels", {}),
        ("notes", None),
        ("cma-pca", None),
        ("lbfgs-deeponet", None),
        ("notes-plus", None),
    ],
    ids=str,
)
def test_every_method_designs_the_thickness(out, method, search):
    problem = grating(**DESIGNED, targets=TARGETS[:2], min_gap_nm=50, orders=6)
    job = {"problem": problem, "search": {"method": method, "solves": 300, **(search or {})}}
    results = run(job | ({"decoder": {"model": "shipped:metagrating"}} if search is None else {}), out)
    [row] = results.table().to_dict("records")
    design = results.design(row["run"])
    assert design.shape == (64,) and 200 <= row["thickness_nm"] <= 500
    assert row["objective"] == problem.evaluate([design], thickness_nm=row["thickness_nm"])[0] > 0.1
    assert row["objective"] == pytest.approx(min(row["target_0"] / 0.5, row["target_1"]))
    assert row["verified"] and row["meets_limits"]


def test_notes_trains_on_optima_of_the_device_itself(out):
    problem = grating(**DESIGNED, targets=TARGETS[:1], incidence_deg=5, orders=6)
    job = {"problem": problem, "search": {"method": "notes", "solves": 200}}
    table = run(job | {"dataset": {"batches": 2, "starts": 12}, "training": {"steps": 200}}, out).table()
    assert table["objective"].item() > 1.2  # an efficiency of 60%


class HalfWave(Metagrating):
    def merit(self, amplitudes):
        return abs(amplitudes[0, 0] - amplitudes[1, 0]) ** 2 / 4


def test_a_merit_of_ones_own_is_polished_and_exported(out):
    lights = [{"order": 0, "polarisation": name} for name in ("TM", "TE")]
    plate = HalfWave(wavelength_nm=900, period_nm=350, material=3.1, targets=lights, cells=64, **DESIGNED)
    results = run({"problem": plate, "search": {"solves": 400}}, out)
    [row] = results.table().to_dict("records")
    design, thickness_nm = results.design(row["run"]), row["thickness_nm"]
    tm, te = (
        plate.diffraction(design, polarisation=name, thickness_nm=thickness_nm)["phase_deg"].iloc[-1]
        for name in ("TM", "TE")
    )
    assert row["objective"] > 0.9 and abs(tm - te) % 360 == pytest.approx(180, abs=15)
    assert "gds" in export(out)["files"].item()


@pytest.mark.parametrize("unit", [1e-12, 1e12])
def test_a_merit_converges_alike_in_any_unit(unit):
    class Scaled(Metagrating):
        unit: float

        def merit(self, amplitudes):
            return self.unit * amplitudes[0, 0].real

    plain, scaled = (
        Scaled(**USUAL | {"orders": "auto"}, unit=one).evaluate([DESIGN])[0] for one in (1, unit)
    )
    assert scaled / unit == pytest.approx(plain, rel=1e-12)


def test_a_picture_shows_the_stack_in_nm():
    axes = Figure().subplots()
    grating(**STACKED, sidewall_deg=-5).draw(axes, DESIGN)
    assert (axes.get_xlabel(), axes.get_ylabel(), axes.get_xlim()) == ("x (nm)", "z (nm)", (0, 1400))
    assert axes.get_ylim()[0] < -98 and axes.get_ylim()[1] > 365


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"targets": [{"order": 0}, {"order": 2}]}, "targets.1: order 2 is evanescent in the cover"),
        ({"targets": [{"order": 3, "side": "reflected"}]}, "evanescent in the substrate .* exceed 1862"),
        ({"targets": [{"order": 0, "incidence_deg": 60}]}, "no period helps"),
        ({"order": -1, "incidence_deg": 80, "period_nm": 9000}, "must be under"),
        ({"cover": "Au"}, "the cover absorbs"),
        (
            {"cover": "Au", "period_nm": None, "angle_deg": 50, "targets": [{"side": "reflected"}]},
            "the cover absorbs, .* give period_nm",
        ),
        ({"substrate": [1.5, 0.01]}, "substrate absorbs at 900 nm"),
        ({"layers_after": [{"material": 2, "thickness_nm": -5}]}, "layers_after.0.*thickness_nm = -5"),
        ({"thickness_nm": {"min": 500, "max": 100}}, "min = 500 must be less than max"),
        ({"thickness_nm": {"min": 100}}, "max is required"),
        ({"sidewall_deg": 85}, "measured from the vertical"),
        ({"sidewall_deg": 40, "thickness_nm": 900}, "quarter of the period"),
        ({"targets": [{"order": 1, "sahre": 1}]}, "did you mean 'share'"),
        ({"targets": []}, "at least 1 item"),
        ({"incidence_deg": 90}, "incidence_deg = 90"),
        ({"period_nm": None, "angle_deg": 10, "incidence_deg": 30}, "no period sends order 1"),
    ],
)
def test_impossible_devices_are_refused_by_name(changes, message):
    with pytest.raises(InputError, match=message):
        grating(**changes)


def test_a_designed_thickness_must_be_given_to_score_a_design():
    for call in grating(**DESIGNED).evaluate, lambda designs: grating(**DESIGNED).diffraction(designs[0]):
        with pytest.raises(InputError, match="give thickness_nm"):
            call([DESIGN])
    for walls in {}, {"sidewall_deg": 9}:
        designed = grating(**DESIGNED, **walls).evaluate([DESIGN], thickness_nm=210)
        assert designed == grating(thickness_nm=210, **walls).evaluate([DESIGN])


@pytest.mark.parametrize(
    ("changes", "thickness_nm", "message"),
    [
        ({"thickness_offset_nm": [-20, 20]}, 15, "thickness_offset_nm = -20 leaves nothing"),
        ({"sidewall_deg": 20}, 5000, "sidewall_deg over 5000 nm, moves edges by a quarter"),
    ],
)
def test_a_given_thickness_must_suit_the_corners_and_the_walls(changes, thickness_nm, message):
    problem = grating(**changes)
    for call in problem.evaluate, problem.evaluate_with_gradient:
        with pytest.raises(InputError, match=message):
            call([DESIGN], thickness_nm=thickness_nm)


def test_arguments_that_are_not_numbers_are_refused_by_name():
    with pytest.raises(InputError, match="design must be a rectangular array"):
        grating().diffraction([[1], [0, 1]])
    with pytest.raises(InputError, match="z_nm must be a list of finite numbers"):
        grating().fields(DESIGN, [0], "top")


def test_a_target_takes_a_numpy_order_but_no_fraction_or_boolean():
    problem = grating(targets=[{"order": order} for order in np.arange(-1, 2)])
    assert problem.identity() == grating(targets=[{"order": -1}, {"order": 0}, {"order": 1}]).identity()
    for order in 0.5, True:
        with pytest.raises(InputError, match=r"targets\.0.*order"):
            grating(targets=[{"order": order}])


@pytest.mark.parametrize("slip", [lambda own: own[0], abs, lambda own: None])
def test_a_merit_must_give_one_real_number(slip):
    class Slip(Metagrating):
        def merit(self, amplitudes):
            return slip(amplitudes[:, 0])

    for call in Slip(**USUAL).evaluate, Slip(**USUAL).evaluate_with_gradient:
        with pytest.raises(RunError, match="merit must give one real number"):
            call([DESIGN])


def test_a_score_that_is_no_efficiency_is_not_called_one(out):
    problem = grating(targets=[{"order": 1, "share": 0.1}], **DESIGNED)
    [row] = run({"problem": problem, "search": {"solves": 20}}, out).table().to_dict("records")
    [condition] = Study(store := Store.open(out), {}).conditions
    assert condition.objective_name == problem.objective_label == "efficiency over share"
    assert (grating().objective_label, Phase(**USUAL).objective_label) == ("efficiency", "merit")
    assert summarise(read_runs(store))["best's thickness_nm"].item() == round(row["thickness_nm"], 1)
