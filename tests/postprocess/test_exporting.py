"""`export`: every format is read back by a library that did not write it."""

import re
import sys
from xml.etree import ElementTree

import klayout.db as kdb
import meshio
import numpy as np
import pandas as pd
import pytest
import trimesh
from harness import cli
from PIL import Image
from scipy.spatial import KDTree

from notes_hpc import InputError, MBBBeam, Metagrating, evaluate, export, run
from notes_hpc.job.file import load_job
from notes_hpc.job.plan import plan_runs, recipes_of

SEARCH = "[search]\nmethod = 'notes'\npopulation = 8\nsolves = 24\n"
OPTICS = {"wavelength_nm": 1000, "material": 3.5, "orders": 12, "min_ridge_nm": 30, "min_gap_nm": 30}
JOBS = {
    "gratings": f"{SEARCH}[decoder]\nmodel = 'shipped:metagrating'\n[problem]\nkind = 'metagrating'\n"
    + "".join(f"{key} = {value}\n" for key, value in OPTICS.items())
    + "[sweep]\nseed = [0, 1, 2]\n'problem.angle_deg' = [50, 60]",
    "beam": f"{SEARCH}[decoder]\nmodel = 'shipped:mbb'\n"
    "[problem]\nkind = 'mbb'\nwidth = 48\nheight = 16\nvolume = 0.45\n[sweep]\nseed = [0, 1]",
}


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stores")
    for name, text in JOBS.items():
        (folder / f"{name}.toml").write_text(text)
    return {name: run(folder / f"{name}.toml", folder / name, executor="serial") for name in JOBS}


def only_file(folder, suffix):
    (path,) = folder.glob(f"*.{suffix}")
    return path


def test_by_default_each_conditions_best_run_is_written(stores):
    results = stores["gratings"]
    table = results.table()
    best = table.loc[table.groupby("problem.angle_deg")["objective"].idxmax()]
    printed = cli("export", results.folder).stdout
    assert [run_id in printed for run_id in table["run"]] == table["run"].isin(best["run"]).tolist()
    assert {path.name for path in (results.folder / "export").iterdir()} == {
        f"angle_deg={angle_deg:g}_{run_id}.{suffix}"
        for angle_deg, run_id in zip(best["problem.angle_deg"], best["run"], strict=True)
        for suffix in ("gds", "npy", "csv", "png", "txt")
    }


@pytest.mark.parametrize("name", JOBS)
def test_an_export_is_a_folder_of_designs_to_score_and_train_on(stores, out, name):
    results = stores[name]
    job, best = results.folder.with_suffix(".toml"), export(results.folder, out)
    scores = evaluate(job, out)
    assert scores["file"].nunique() == len(best)
    assert set(best["objective"]) <= set(scores["objective"])
    (out / "job.toml").write_text(re.sub(r"\[decoder]\n.*", "[dataset]\nfiles = '.'", JOBS[name]))
    [model] = recipes_of(plan_runs(load_job(out / "job.toml")))
    imported = model.dataset.series[0].task(0)().designs
    assert np.array_equal(imported, np.float32([results.design(run_id) for run_id in best["run"]]))


def test_a_tilde_is_the_home_folder(stores, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    folder = stores["beam"].folder
    best = export(folder, "~/parts", formats=["npy", "txt"])
    assert evaluate(folder.with_suffix(".toml"), "~/parts")["objective"].item() == best["objective"].item()
    (tmp_path / "home" / "n.csv").write_text("wavelength (nm), n\n900, 3\n1100, 4\n")
    assert Metagrating(wavelength_nm=1000, angle_deg=60, material="~/n.csv").stack.index == 3.5
    assert [path.name for path in tmp_path.iterdir()] == ["home"]


@pytest.mark.parametrize("name", JOBS)
def test_a_named_runs_cells_come_back_with_its_score(stores, out, name):
    results = stores[name]
    row = results.table().iloc[-1]
    export(results.folder, out, runs=[row["run"][:8]], formats=["npy,CSV", "png"])
    design = results.design(row["run"])
    assert np.array_equal(np.load(only_file(out, "npy")), design)
    by_pandas = pd.read_csv(only_file(out, "csv"), header=None, float_precision="round_trip")
    assert np.array_equal(by_pandas.squeeze(), design)
    pixels = np.asarray(Image.open(only_file(out, "png")))
    assert np.abs(1 - pixels / np.iinfo(pixels.dtype).max - design).max() < 1e-5

    files = [only_file(out, suffix) for suffix in ("npy", "csv", "png")]
    condition = {key: row[key] for key in row.index if "." in key}
    scores = evaluate(results.folder.with_suffix(".toml"), *files, overrides=condition)["objective"]
    assert scores.tolist() == [row["objective"], row["objective"], pytest.approx(row["objective"], rel=1e-4)]


@pytest.mark.parametrize(("tone", "grid_nm"), [("ridges", 1), ("gaps", 8), ("ridges", 0.25)])
def test_the_masks_own_polygons_have_the_stated_score_and_keep_the_rules(stores, out, tone, grid_nm):
    options = {"grid_nm": grid_nm, "tone": tone, "layer": "7/2", "aperture_um": "10x4"}
    row = export(stores["gratings"].folder, out, only={"problem.angle_deg": 60}, **options).iloc[0]
    layout = kdb.Layout()
    layout.read(str(only_file(out, "gds")))
    unit_nm = layout.dbu * 1e3
    drawn = kdb.Region(layout.top_cell().begin_shapes_rec(layout.find_layer(7, 2))).merged()
    assert drawn.bbox().height() * unit_nm == pytest.approx(4000)
    assert drawn.grid_check(round(grid_nm / unit_nm), round(grid_nm / unit_nm)).is_empty()
    assert drawn.width_check(round(30 / unit_nm)).is_empty()
    assert drawn.space_check(round(30 / unit_nm)).is_empty()

    cells = round(1000 / np.sin(np.radians(60)) / grid_nm)
    line = np.zeros(8 * cells)  # as many periods as fit
    for polygon in drawn.each():
        line[
            round(polygon.bbox().left * unit_nm / grid_nm) : round(polygon.bbox().right * unit_nm / grid_nm)
        ] = 1
    periods = (line if tone == "ridges" else 1 - line).reshape(8, cells)
    assert (periods == periods[0]).all()
    by_meent = Metagrating(**OPTICS, period_nm=cells * grid_nm, cells=cells, solver="meent")
    assert row["as_exported"] == pytest.approx(by_meent.evaluate(periods[:1])[0], abs=1e-7)
    assert row["as_exported"] == pytest.approx(row["objective"], abs=0.02 * grid_nm)

    sheet = only_file(out, "txt").read_text()
    angle_deg = np.degrees(np.arcsin(1000 / (cells * grid_nm)))
    for fact in (f"{row['as_exported']:.6f}", f"{angle_deg:.4f} degrees", "towards +x", "325 nm thick"):
        assert fact in sheet


@pytest.mark.parametrize("mirror", [False, True])
def test_a_structures_files_agree_in_size_and_orientation(stores, out, mirror):
    results = stores["beam"]
    row = export(results.folder, out, mirror=mirror, width_mm=96, thickness_mm=5).iloc[0]
    assert row["objective"] == results.table()["objective"].min()
    half = results.design(row["run"])
    assert row["as_exported"] == MBBBeam(width=48, height=16, volume=0.45).evaluate([half >= 0.5])[0]
    design = np.hstack([half[:, ::-1], half]) if mirror else half
    rows, columns = np.nonzero(design >= 0.5)
    centre = [2 * columns.mean() + 1, 31 - 2 * rows.mean(), 2.5]

    grid = meshio.read(only_file(out, "vtk"))
    x, y, _ = grid.points[grid.cells[0].data].mean(axis=1).T
    densities = design[(16 - y / 2).astype(int), (x / 2).astype(int)]
    assert np.array_equal(grid.cell_data["density"][0].ravel(), densities)

    solid = trimesh.load(only_file(out, "stl"))
    assert solid.is_volume
    assert solid.volume == pytest.approx(len(rows) * 2 * 2 * 5, rel=0.03)
    assert solid.center_mass == pytest.approx(centre, abs=0.7)

    picture = ElementTree.parse(only_file(out, "svg")).getroot()
    assert (picture.get("width"), picture.get("height")) == (f"{2 * design.shape[1]}mm", "32mm")
    loops = [np.float64(re.findall(r"(\S+),(\S+)", loop)) for loop in picture[0].get("d").split("Z")[:-1]]
    area = sum((y * np.roll(x, -1) - x * np.roll(y, -1)).sum() / 2 for x, y in map(np.transpose, loops))
    assert area == pytest.approx(solid.volume / 5, rel=1e-5)
    distances, _ = KDTree(solid.vertices[:, :2]).query([0, 32] + np.vstack(loops) * [1, -1])
    assert distances.max() < 1e-4


def test_a_run_that_petsc_solved_is_exported_where_there_is_no_petsc(monkeypatch):
    monkeypatch.setitem(sys.modules, "petsc4py", None)
    beam, design = {"width": 6, "height": 2, "volume": 0.5}, np.ones((2, 6))
    problem = MBBBeam(**beam, solver="petsc", ranks=4)
    made = problem.export_files(design, ["stl"], problem.export_options())
    assert made.columns["as_exported"] == MBBBeam(**beam).evaluate([design])[0]


def test_a_robust_masks_score_is_not_given_as_its_nominal_efficiency():
    problem = Metagrating(**OPTICS, angle_deg=60, cells=4, thickness_offset_nm=[-9, 0, 9])
    made = problem.export_files(np.array([1.0, 0, 0, 0]), ["gds"], problem.export_options())
    assert made.sheet["Mask"]["efficiency of the polygons"].endswith("the least over 3 corners")


def test_an_own_problem_is_exported_without_its_code(write_job, tmp_path, out):
    results = run(write_job(), out, executor="serial")
    for module in tmp_path.rglob("standin.py"):
        module.write_text("raise SystemExit('imported')")
    cli("export", out, "--out", tmp_path / "files")
    assert {path.suffix for path in (tmp_path / "files").iterdir()} == {".npy", ".csv", ".png", ".txt"}
    design = results.design(results.table()["run"][0])
    assert np.array_equal(np.loadtxt(only_file(tmp_path / "files", "csv")), design)


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("gratings", {"mirror": True}, "--mirror applies to none"),
        ("gratings", {"grid_nm": 5, "formats": ["png"]}, "--grid-nm applies to none"),
        ("gratings", {"formats": ["stl"]}, "unknown format for these runs 'stl'"),
        ("gratings", {"runs": ["z"]}, "no finished runs have an id"),
        ("gratings", {"runs": [""]}, "6 finished runs have an id"),
        ("gratings", {"aperture_um": 1.2}, "must hold 1 to 32,767 periods"),
        ("gratings", {"aperture_um": "9x1e7"}, "GDSII reaches"),
        ("gratings", {"layer": "metal"}, "layer"),
        ("gratings", {"grid_nm": 5000}, "the layer is uniform"),
        ("beam", {"threshold": 1}, "threshold"),
    ],
)
def test_a_refusal_writes_nothing(stores, out, name, options, cause):
    with pytest.raises(InputError, match=cause):
        export(stores[name].folder, out, **options)
    assert not out.exists()
