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
from scipy.ndimage import center_of_mass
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
    assert 0.4 * row["objective"] < row["as_exported"] < row["objective"]
    design = np.hstack([half[:, ::-1], half]) if mirror else half
    mean_row, mean_column = center_of_mass(design)
    centre = [2 * mean_column + 1, 31 - 2 * mean_row, 2.5]

    grid = meshio.read(only_file(out, "vtk"))
    x, y, _ = grid.points[grid.cells[0].data].mean(axis=1).T
    densities = design[(16 - y / 2).astype(int), (x / 2).astype(int)]
    assert np.array_equal(grid.cell_data["density"][0].ravel(), densities)

    solid = trimesh.load(only_file(out, "stl"))
    assert solid.is_volume
    assert solid.volume == pytest.approx(design.sum() * 2 * 2 * 5, rel=1e-3)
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
    assert made.columns["as_exported"] == MBBBeam(**beam).with_shape((8, 24)).score(np.ones((8, 24)))


def test_a_robust_masks_score_is_not_given_as_its_nominal_efficiency():
    problem = Metagrating(**OPTICS, angle_deg=60, cells=4, thickness_offset_nm=[-9, 0, 9])
    made = problem.export_files(np.array([1.0, 0, 0, 0]), ["gds"], problem.export_options())
    assert made.sheet["Mask"]["objective of the polygons"] == f"{made.columns['as_exported']:.6f}"
    assert "efficiency of the polygons" not in made.sheet["Mask"]
    assert re.match("the least .* over thickness_offset_nm", made.sheet["Efficiency"]["objective"])


def test_an_own_problem_is_exported_without_its_code(write_job, tmp_path, out):
    results = run(write_job(), out, executor="serial")
    for module in tmp_path.rglob("standin.py"):
        module.write_text("raise SystemExit('imported')")
    cli("export", out, "--out", tmp_path / "files")
    assert {path.suffix for path in (tmp_path / "files").iterdir()} == {
        ".npy",
        ".csv",
        ".png",
        ".stl",
        ".vtk",
        ".txt",
    }
    design = results.design(results.table()["run"][0])
    assert np.array_equal(np.loadtxt(only_file(tmp_path / "files", "csv")), design)


SUBCLASSES = """
from notes_hpc import MBBBeam, Metagrating

class Halved(Metagrating):
    factor: float = 0.5

    def evaluate(self, designs):
        return self.factor * super().evaluate(designs)

    def assess(self, design, objective):
        return {}

class Remade(MBBBeam):
    def build_structure(self):
        return super().build_structure()
"""


def test_a_subclass_is_exported_as_its_parent_unless_it_changes_the_device(write_job, tmp_path, out):
    (tmp_path / "mine.py").write_text(SUBCLASSES)
    job = write_job(
        "[search]\nmethod = 'cma-pixels'\npopulation = 4\nsolves = 8\n[sweep]\nproblem = ["
        "{kind = 'mine:Halved', wavelength_nm = 900, period_nm = 1024, material = 3, cells = 16, orders = 6},"
        "{kind = 'mine:Remade', width = 6, height = 2, volume = 0.5}]"
    )
    run(job, out, executor="serial")
    (tmp_path / "mine.py").write_text("raise SystemExit('imported')")
    cli("export", out)
    grating, beam = export(out).sort_values("condition").to_dict("records")
    assert grating["files"].endswith("{gds,npy,csv,png,txt}")
    assert grating["efficiency_as_exported"] == pytest.approx(2 * grating["objective"])
    assert beam["files"].endswith("{vtk,stl,npy,csv,png,txt}")


def test_a_second_export_leaves_every_file_agreeing_with_the_sheet(stores, out):
    folder = stores["beam"].folder
    export(folder, out, formats=["stl"], thickness_mm=7)
    row = export(folder, out, formats=["svg"], threshold=0.3).iloc[0]
    assert trimesh.load(only_file(out, "stl")).volume == pytest.approx(row["solid_share"] * 48 * 16 * 7)
    before = only_file(out, "stl").read_bytes()
    export(folder, out, formats=["npy"])
    assert only_file(out, "stl").read_bytes() == before
    assert "is 0.3\n" in only_file(out, "txt").read_text()
    assert sorted(path.suffix for path in out.iterdir()) == [".npy", ".stl", ".svg", ".txt"]


def test_files_that_the_user_made_or_edited_are_never_lost(stores, out):
    folder = stores["beam"].folder
    export(folder, out, formats=["csv"])
    mine = {only_file(out, "csv"): b"edited", only_file(out, "txt").with_suffix(".png"): b"a photograph"}
    mine |= {only_file(out, "txt"): only_file(out, "txt").read_bytes() + b"sent on Monday\n"}
    untouched = {out / "notes.txt": b"mine", only_file(out, "txt").with_suffix(".step"): b"from CAD"}
    for path, content in (mine | untouched).items():
        path.write_bytes(content)
    export(folder, out, formats=["csv", "png"])
    assert {out / path.name: path.read_bytes() for path in (out / "earlier" / "1").iterdir()} == mine
    assert {path: path.read_bytes() for path in untouched} == untouched
    assert np.loadtxt(only_file(out, "csv"), delimiter=",").shape == (16, 48)


def test_a_run_that_is_no_longer_best_is_set_aside_unless_it_was_named(stores, tmp_path, out):
    job = stores["beam"].folder.with_suffix(".toml")
    worse, better = stores["beam"].table().sort_values("objective", ascending=False).to_dict("records")
    for row in worse, better:
        run(job, tmp_path / "store", executor="serial", overrides={"seed": row["seed"]})
        export(tmp_path / "store", out, formats=["npy"])
    assert better["run"] in only_file(out, "npy").name
    assert worse["run"] in only_file(out / "earlier" / "1", "npy").name
    export(tmp_path / "store", out, formats=["npy"], runs=[worse["run"]])
    export(tmp_path / "store", out, formats=["npy"])
    assert len(list(out.glob("*.npy"))) == 2


def test_an_exported_grating_keeps_its_period_under_other_light(stores, out):
    results = stores["gratings"]
    job, at_60 = results.folder.with_suffix(".toml"), {"problem.angle_deg": 60}
    design = results.design(export(results.folder, out, only=at_60)["run"].item())
    period_nm = 1000 / np.sin(np.radians(60))

    def by_meent(**light):
        return Metagrating(**OPTICS | light, period_nm=period_nm, solver="meent").score(design)

    table = evaluate(job, out, overrides=at_60 | {"sweep.problem.wavelength_nm": [900, 1100, 1200]})
    assert table["problem.period_nm"].tolist() == pytest.approx([period_nm] * 3)
    expected = [by_meent(wavelength_nm=900), by_meent(wavelength_nm=1100), 0]
    assert table["objective"].tolist() == pytest.approx(expected, abs=1e-7)
    table = evaluate(job, out, overrides=at_60 | {"sweep.problem.order": [-2, -1, 1, 2]})
    assert table["objective"].tolist() == pytest.approx([0, by_meent(order=-1), by_meent(), 0], abs=1e-7)
    for asked, expected_nm in ({"problem.period_nm": 1300}, 1300), ({"problem.angle_deg": 30}, 2000):
        assert evaluate(job, out, overrides=asked)["problem.period_nm"].item() == pytest.approx(expected_nm)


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
