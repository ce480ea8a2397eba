"""`analyse`: every order of a fixed device, checked against meent and against the grating equation."""

import io
import re
import shutil

import gdstk
import klayout.db as kdb
import meent
import numpy as np
import pandas as pd
import pytest
from harness import ROOT, cli
from matplotlib.figure import Figure
from PIL import Image

from notes_hpc import InputError, RunError, analyse, evaluate, export, open_results, run
from notes_hpc.problems.optics.analysis.orders import OrderAnalysis
from notes_hpc.report import devices
from notes_hpc.report.page import write_report
from notes_hpc.report.study import Study
from notes_hpc.results.store import Store

ORDERS, PERIOD_NM = 10, 1000 / np.sin(np.radians(60))
SEARCH = {"method": "cma-pixels", "population": 6, "solves": 24}
GRATING = {
    "kind": "metagrating",
    "wavelength_nm": 1000,
    "angle_deg": 60,
    "material": "index.csv",
    "cells": 16,
    "orders": ORDERS,
}
TABLE = "wavelength (nm), n\n600, 3.9\n1400, 3.1\n"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """A store whose material table has since been deleted."""
    folder = tmp_path_factory.mktemp("analysed")
    (folder / "index.csv").write_text(TABLE)
    job = {"problem": GRATING | {"material": str(folder / "index.csv")}, "search": SEARCH}
    results = run(job, folder / "store", executor="serial")
    (folder / "index.csv").unlink()
    return results


@pytest.fixture
def design(results):
    return results.design(results.table()["run"][0])


def by_meent(cells, period_nm=PERIOD_NM, wavelength_nm=1000, incidence_deg=0, thickness_nm=325, cover=1):
    """Gives each TM order's power, by side and order."""
    index = np.interp(wavelength_nm, [600, 1400], [3.9, 3.1])
    solver = meent.call_mee(
        backend=0,
        pol=1,
        n_top=1.45,
        n_bot=cover,
        theta=np.radians(incidence_deg),
        fto=[ORDERS, 0],
        wavelength=wavelength_nm,
        period=[period_nm],
        thickness=[thickness_nm],
        ucell=np.where(cells, index, cover)[None, None],
        fourier_type=1,
    )
    solved = solver.conv_solve()
    sides = {"transmitted": solved.de_ti.ravel(), "reflected": solved.de_ri.ravel()}
    return {(side, m - ORDERS): power for side in sides for m, power in enumerate(sides[side])}


def assert_agrees(rows, expected):
    found = rows.set_index(["side", "order_x"])["efficiency"].to_dict()
    assert {order: found.get(order, 0) for order in expected} == pytest.approx(expected, abs=1e-6)


def test_a_stored_device_keeps_its_period_and_its_dispersion_over_two_variables(results, design):
    table = analyse(results.folder, {"wavelength_nm": "800:1300:3", "incidence_deg": [0, 7]})
    points = table.groupby(["wavelength_nm", "incidence_deg"])
    assert len(points) == 6
    assert points.size().nunique() == 1
    for (wavelength_nm, incidence_deg), rows in points:
        assert_agrees(rows, by_meent(design, wavelength_nm=wavelength_nm, incidence_deg=incidence_deg))
    cut_off = table.query("wavelength_nm == 1300 and side == 'transmitted' and order_x == 1")
    assert cut_off["efficiency"].tolist() == [0, 0]


def test_stated_orders_are_obeyed_and_shown_beside_the_converged_figure(results):
    few, converged = (analyse(results.folder, overrides={"problem.orders": n}) for n in (2, "auto"))
    assert few["efficiency_converged"].tolist() == converged["efficiency"].tolist()
    assert (few["efficiency"] - converged["efficiency"]).abs().max() > 0.01


def test_the_report_leads_with_the_device_its_spectrum_and_its_orders(results, design, tmp_path):
    [drawn] = devices.figures(Study(Store.open(results.folder), {}), [])
    section, spectrum, orders = drawn.figure.axes
    assert section.get_xlim() == pytest.approx((0, PERIOD_NM))
    wavelengths_nm, powers = spectrum.lines[0].get_data()
    assert (wavelengths_nm[0], wavelengths_nm[-1], spectrum.lines[0].get_label()) == (900, 1100, "T+1")
    assert powers[0] == pytest.approx(by_meent(design, wavelength_nm=900)["transmitted", 1], abs=1e-6)
    assert sum(bar.get_height() for bar in orders.patches) == pytest.approx(1)
    page = write_report(Store.open(results.folder), {}, 0, tmp_path).read_text()
    assert re.findall('<h2 id="(.*?)"', page)[:2] == ["devices", "results"]


def test_thickness_bias_and_overrides_change_the_device_as_stated(results, design):
    rows = analyse(results.folder, ["thickness_nm=300"], overrides={"problem.cover": 1.33})
    assert_agrees(rows, by_meent(design, thickness_nm=300, cover=1.33))
    fine = design.repeat(8)
    widened = np.max([np.roll(fine, shift) for shift in (-1, 0, 1)], axis=0)
    assert_agrees(analyse(results.folder, {"edge_bias_nm": PERIOD_NM / 128}), by_meent(widened))


@pytest.mark.parametrize(("tone", "aperture_um"), [("ridges", 10), ("gaps", 10), ("gaps", 1.5)])
def test_a_mask_is_analysed_as_drawn_with_its_sheet_or_with_a_job(results, tmp_path, tone, aperture_um):
    folder = shutil.copytree(results.folder, tmp_path / "store") / "export"
    row = export(folder.parent, tone=tone, grid_nm=25, aperture_um=aperture_um).iloc[0]
    [mask] = folder.glob("*.gds")
    layout = kdb.Layout()
    layout.read(str(mask))
    drawn = np.zeros(round(PERIOD_NM / 25), bool)
    for polygon in kdb.Region(layout.cell("PERIOD").shapes(layout.find_layer(1, 0))).each():
        drawn[polygon.bbox().left // 25 : polygon.bbox().right // 25] = True
    expected = by_meent(drawn ^ (tone == "gaps"), period_nm=25 * len(drawn))
    assert expected["transmitted", 1] == pytest.approx(row["as_exported"])
    assert_agrees(analyse(mask), expected)

    alone = shutil.copy(mask, tmp_path / "mask.gds")
    with pytest.raises(InputError, match="name a job with --job"):
        analyse(alone)
    assert_agrees(analyse(alone, job={"problem": GRATING | {"material": 3.5}}), expected)


def test_an_export_away_from_its_material_table_asks_for_the_job(results, design, tmp_path):
    export(results.folder, tmp_path / "sent")
    with pytest.raises(InputError, match=r"material table.*--job"):
        analyse(tmp_path / "sent")
    elsewhere = {"problem": GRATING | {"material": 3.6, "wavelength_nm": 900}}
    assert_agrees(analyse(tmp_path / "sent", job=elsewhere), by_meent(design, wavelength_nm=900))


def test_the_command_prints_a_table_and_plots_each_design_of_a_file(write_job, tmp_path):
    job = write_job("[problem]\nkind = 'metagrating'\nwavelength_nm = 1000\nangle_deg = 60\nmaterial = 3.5")
    np.save(tmp_path / "two.npy", designs := np.array([[1, 1, 0, 1, 0, 0, 0], [1, 0, 0, 0, 0, 0, 0]]))
    options = ["--job", job, "--set", f"problem.orders={ORDERS}", "--over", "incidence_deg=-4:4:3", "--csv"]
    table = pd.read_csv(io.StringIO(cli("analyse", tmp_path / "two.npy", *options).stdout))
    for (number, incidence_deg), rows in table.groupby(["design", "incidence_deg"]):
        assert_agrees(rows, by_meent(designs[number], incidence_deg=incidence_deg))
    plots = sorted((tmp_path / "analysis").glob("*.png"))
    assert [plot.name for plot in plots] == [f"two_npy_{number}_incidence_deg.png" for number in (0, 1)]
    assert Image.open(plots[0]).tobytes() != Image.open(plots[1]).tobytes()


def test_a_designed_thickness_and_every_targets_light_reach_the_files_and_the_analysis(tmp_path):
    problem = GRATING | {
        "angle_deg": None,
        "period_nm": 1200,
        "material": 3.5,
        "thickness_nm": {"min": 200, "max": 400},
        "layers_after": [{"material": "SiO2", "thickness_nm": 20}],
        "targets": [{"order": 1, "polarisation": "TM"}, {"order": -1, "polarisation": "TE"}],
    }
    job = {"problem": {key: value for key, value in problem.items() if value}, "search": SEARCH}
    row = run(job, tmp_path / "store", executor="serial").table().iloc[0]
    export(tmp_path / "store", tmp_path / "files", formats=["gds", "npy"])
    [mask] = (tmp_path / "files").glob("*.gds")
    texts = " ".join(label.text for label in gdstk.read_gds(mask).top_level()[0].labels)
    for fact in f"{row['thickness_nm']:.10g} nm thick", "20 nm thick", "order -1", "TE":
        assert fact in texts
        assert fact in mask.with_suffix(".txt").read_text()
    assert evaluate(job, tmp_path / "files")["objective"].item() == pytest.approx(row["objective"])
    alone = shutil.copy(mask, tmp_path / "mask.gds")
    for table in analyse(tmp_path / "store"), analyse(mask), analyse(alone, job=job):
        power = table.set_index(["polarisation", "side", "order_x"])["efficiency"]
        worst = min(power["TM", "transmitted", 1], power["TE", "transmitted", -1])
        assert worst == pytest.approx(row["objective"])


@pytest.mark.parametrize(
    ("over", "cause"),
    [
        (["wavelength_nm=900:1000:1000000000000"], "the limit is 100,000"),
        (["wavelength_nm=900:1000:1000", "incidence_deg=0:9:1000"], "1,000,000 points"),
        (["wavelength_nm=900:1500:90000"], "outside the table"),
        (["wavelength_nm=900:1000"], "START:STOP:COUNT"),
        (["wavelength_nm=900:inf:3"], "START:STOP:COUNT"),
        (["wavelength_nm"], "START:STOP:COUNT"),
        (["wavelength_nm=red"], "cannot be 'RED'"),
        (["wavelength_nm=900", "wavelength_nm=950"], "twice"),
        (["wavelength=900"], "did you mean 'wavelength_nm'"),
        (["angle_deg=50,60"], "use incidence_deg"),
        (["incidence_deg=0:90:3"], "incidence_deg"),
        (["thickness_nm=-5,100"], "thickness_nm"),
        (["polarisation=circular"], "polarisation"),
    ],
)
def test_a_bad_sweep_is_refused_by_name(results, out, over, cause):
    with pytest.raises(InputError, match=cause):
        analyse(results.folder, over, out=out)
    assert not out.exists()


def test_a_mixed_store_of_the_first_release_gives_its_gratings_orders():
    folder = ROOT / "tests/results/format_1/store"
    first = analyse(folder).query("side == 'transmitted' and order_x == 1")
    objectives = open_results(folder).table().set_index("run")["objective"]
    assert first["efficiency"].item() == pytest.approx(objectives[first["run"].item()])


def test_what_is_not_a_grating_or_its_mask_is_refused(tmp_path):
    np.save(tmp_path / "beam.npy", np.ones((2, 6)))
    with pytest.raises(InputError, match="only gratings"):
        analyse(
            tmp_path / "beam.npy", job={"problem": {"kind": "mbb", "width": 6, "height": 2, "volume": 0.5}}
        )
    library = gdstk.Library()
    library.new_cell("TOP").add(gdstk.rectangle((0, 0), (1, 1)))
    library.write_gds(path := tmp_path / "other.gds")
    for content, cause in (path.read_bytes(), "not a mask as `export`"), (b"text", "cannot be read as GDSII"):
        path.write_bytes(content)
        with pytest.raises(InputError, match=cause):
            analyse(path, job={"problem": GRATING | {"material": 3.5}})


def crossed_orders(wavelength_nm, incidence_deg):
    """Stands in for a device patterned in two directions, whose solve fails at one wavelength."""
    if wavelength_nm == 4:
        raise RunError("not converged")
    orders = [(0, 0), (1, 1)] if wavelength_nm < 3 else [(0, 0)]
    rows = [("transmitted", *order, 1 / len(orders)) for order in orders]
    return pd.DataFrame(rows, columns=["side", "order_x", "order_y", "efficiency"])


def test_orders_in_two_directions_are_zero_past_cut_off_and_empty_where_a_solve_fails():
    analysis = OrderAnalysis(
        crossed_orders, [{"wavelength_nm": 1, "incidence_deg": 0}], [("transmitted", 1, 1)]
    )
    sweep = {"wavelength_nm": [1, 2, 3, 4], "incidence_deg": [0, 1, 2, 3]}
    table = analysis.table(sweep, lambda: None)
    power = table.query("order_y == 1 and incidence_deg == 2")["efficiency"]
    assert power.tolist() == pytest.approx([0.5, 0.5, 0, np.nan], nan_ok=True)
    analysis.plot(figure := Figure(), table, sweep)
    assert [axes.get_title() for axes in figure.axes[:2]] == ["T(1, 1)", "T(0, 0)"]
