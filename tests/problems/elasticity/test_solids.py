"""Solids and real units as a job gives them: shapes, refusals, searches, pictures and exports."""

import io
import math
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import meshio
import numpy as np
import pytest
import trimesh
from matplotlib.figure import Figure

import notes_hpc
from notes_hpc import ElasticStructure
from notes_hpc.decoders.deeponet import Decoder
from notes_hpc.errors import InputError
from notes_hpc.job.file import load_job
from notes_hpc.job.plan import plan_runs
from notes_hpc.numerics import memory
from notes_hpc.problems.density.cone import ConeFilter
from notes_hpc.problems.density.export.surface import surface_of
from notes_hpc.problems.elasticity.export.options import PartOptions
from notes_hpc.problems.elasticity.search import drafts
from notes_hpc.runtime.resources import memory_bytes_per_rank
from notes_hpc.search.evaluator import Evaluator
from notes_hpc.search.methods import METHODS, SearchSettings
from notes_hpc.search.scorer import LocalScorer

CANTILEVER = {
    "size": [2, 1, 1],
    "width": 12,
    "height": 6,
    "depth": 6,
    "volume": 0.3,
    "filter_radius": 1.4,
    "supports": [{"x": 0}],
    "load_cases": [{"loads": [{"x": 2, "y": 0, "force": [0, -1, 0]}]}],
}
STEEL = {"youngs_modulus": 2e5, "poisson_ratio": 0.25, "mass_density": 8e-9}


def solid(**changes):
    return ElasticStructure(**CANTILEVER | changes)


def loaded(**load):
    return [{"loads": [load]}]


def test_the_uniform_cantilever_has_the_compliance_of_topopt_in_petsc():
    problem = solid(width=32, height=16, depth=16, load_cases=loaded(x=2, y=0, force=[0, -0.016, 0]))
    assert problem.evaluate(np.full((1, 16, 16, 32), 0.12))[0] == pytest.approx(6.301434405, rel=1e-8)


@pytest.mark.parametrize("axis", range(3))
def test_a_solid_bar_in_tension_has_the_textbook_figures(axis):
    size, force = np.array([60.0, 30, 20]), 900
    pull = loaded(**{"xyz"[axis]: size[axis]}, force=(force * np.eye(3)[axis]).tolist())
    rollers = [{name: 0, "fix": name} for name in "xyz"]
    bar = solid(size=size.tolist(), width=6, height=3, depth=2, supports=rollers, load_cases=pull, **STEEL)
    stress = force / size.prod() * size[axis]
    corner = stress / 2e5 * size * np.where(np.arange(3) == axis, 1, -0.25)
    full = np.ones(bar.shape)
    assert bar.symmetry_edges == ("left", "bottom", "back")
    assert bar.score(full) == pytest.approx(force * corner[axis])
    np.testing.assert_allclose(bar.displacements(full)[0, -1, 0, -1], corner)
    figures = {"max_von_mises": stress, "max_displacement": math.hypot(*corner), "mass": 8e-9 * 36000}
    assert bar.assess(full, 0) == pytest.approx(figures | {"mean_density": 1, "grey_fraction": 0})


@pytest.mark.parametrize(("height", "solver"), [(3, "direct"), (15, "direct"), (15, "petsc")])
def test_a_plane_bar_in_tension_has_the_textbook_figures(height, solver):
    grid = {"size": [60, 30], "width": 2 * height, "height": height, "depth": None, "solver": solver}
    rollers = [{name: 0, "fix": name} for name in "xy"]
    bar = solid(**grid, supports=rollers, load_cases=loaded(x=60, force=[900, 0]), thickness=2, **STEEL)
    full, stretch = np.ones(bar.shape), 15 / 2e5 * 60
    assert bar.score(full) == pytest.approx(900 * stretch)
    figures = {"max_von_mises": 15, "max_displacement": math.hypot(stretch, stretch / 8), "mass": 8e-9 * 3600}
    assert bar.assess(full, 0) == pytest.approx(figures | {"mean_density": 1, "grey_fraction": 0})


def test_pure_shear_gives_root_three_times_its_stress():
    faces = [{"x": 0, "force": [0, 0, -1]}, {"x": 2, "force": [0, 0, 1]}, {"z": 1, "force": [2, 0, 0]}]
    block = solid(supports=[{"z": 0}], load_cases=[{"loads": faces}])
    assert block.assess(np.ones(block.shape), 0)["max_von_mises"] == pytest.approx(math.sqrt(3))


def test_default_materials_leave_a_plane_structures_identity_alone():
    plane = solid(size=[2, 1], depth=None, load_cases=loaded(x=2, force=[0, 1])).identity()
    assert not plane.keys() & {"depth", "thickness", *STEEL}
    assert plane["supports"] == [{"x": 0, "fix": "xy"}]


@pytest.mark.parametrize(
    "changes",
    [
        {
            "regions": [{"fill": "void", "centre": [1, 0.5, 0.5], "radius": 0.3}],
            "load_cases": [*CANTILEVER["load_cases"], {"weight": 3, "loads": [{"y": 1, "force": [1, 0, 2]}]}],
        },
        {"width": 22, "height": 11, "depth": 11, "filter_radius": 3.6},  # by multigrid and the FFT
        {"size": [2, 1], "depth": None, "thickness": 0.1, "load_cases": loaded(x=2, force=[0, 1])},
    ],
)
def test_gradients_match_differences(changes):
    problem = solid(**STEEL | changes)
    logits, direction = np.random.default_rng(0).normal(size=(2, 1, *problem.shape))
    _, gradient = problem.evaluate_logits_with_gradient(logits)
    ahead, behind = (problem.evaluate(problem.project(logits + h * direction))[0] for h in (1e-3, -1e-3))
    assert (gradient * direction).sum() == pytest.approx((ahead - behind) / 2e-3, rel=1e-4)


@pytest.mark.parametrize("radius", [1.8, 4.2])
def test_the_filter_is_a_cone_in_three_dimensions(radius):
    values = np.random.default_rng(0).random((5, 6, 7))
    places = np.argwhere(values > -1)
    weights = np.maximum(0, radius - np.linalg.norm(places[:, None] - places, axis=2))
    expected = weights @ values.ravel() / weights.sum(axis=1)
    np.testing.assert_allclose(ConeFilter(values.shape, radius).apply(values).ravel(), expected)


@pytest.mark.parametrize(
    ("shape", "volume", "middle"),
    [
        ({"x": [0.5, 1], "z": [0, 0.25]}, 0.125, [0.75, 0.5, 0.125]),
        ({"centre": [1.2, 0.6, 0.4], "radius": 0.3}, 0.036 * math.pi, [1.2, 0.6, 0.4]),
        ({"x": [1, 1.5], "centre": [0.6, 0.4], "radius": 0.3}, 0.045 * math.pi, [1.25, 0.6, 0.4]),
        ({"y": [0.5, 1], "centre": [1.2, 0.4], "radius": 0.3}, 0.045 * math.pi, [1.2, 0.75, 0.4]),
        ({"z": [0, 0.5], "centre": [1.2, 0.6], "radius": 0.3}, 0.045 * math.pi, [1.2, 0.6, 0.25]),
        ({"y": [0, 0.5], "polygon": [[0.6, 0], [1.8, 0], [0.6, 0.9]]}, 0.27, [1, 0.25, 0.3]),
    ],
)
def test_shapes_lie_where_they_are_put(shape, volume, middle):
    problem = solid(width=80, height=40, depth=40, regions=[shape | {"fill": "solid"}])
    z, down, x = (np.argwhere(problem.structure.passive_solid).T + 0.5) / 40
    assert len(x) / 40**3 == pytest.approx(volume, rel=0.02)
    np.testing.assert_allclose([x.mean(), 1 - down.mean(), z.mean()], middle, atol=0.01)


@pytest.mark.parametrize("is_solid", [False, True])
def test_a_load_on_a_rim_is_spread_evenly_around_it(is_solid):
    hole = {"centre": [1.5, 0.5], "radius": 0.3} | ({"z": [0, 0.05]} if is_solid else {})
    grid = {"size": [2, 1, 0.05], "depth": 4} if is_solid else {"size": [2, 1], "depth": None}
    load = loaded(**hole, rim=True, force=[0, 1, 0][: 2 + is_solid])
    problem = solid(**grid, width=160, height=80, regions=[hole | {"fill": "void"}], load_cases=load)
    forces = problem.structure.loads[0, ..., 1].reshape(-1, 81, 161).sum(axis=0)
    offsets = (np.argwhere(forces) - [40, 120]) @ [1j, 1] / 80
    assert abs(abs(offsets) - 0.3).max() < 1 / 80
    assert forces.sum() == pytest.approx(1)
    assert abs(forces[forces > 0] @ np.exp(4j * np.angle(offsets))) < 0.01  # no more on the diagonals


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"supports": [{"x": 0, "fix": "xy"}]}, "can slide along z"),
        ({"supports": [{"x": 0, "y": 1}]}, "can turn about an axis along z"),
        ({"supports": [{"x": 0, "y": 1, "z": 0}, {"x": 1, "y": 0, "z": 1}]}, "turn about a slanting axis"),
        (
            {"regions": [{"fill": "void", "x": [1, 1.5]}]},
            "cuts off a part at x = 1.583, y = 0.9167, z = 0.08",
        ),
        ({"supports": [{"centre": [0, 0.5], "radius": 0.4}]}, "supports.0 is a 2D shape in a 3D job"),
        ({"regions": [{"fill": "void", "polygon": [[0, 0], [1, 0], [0, 1]]}]}, "regions.0 is a 2D shape"),
        ({"load_cases": loaded(x=2, force=[0, 1])}, "loads.0 has a force of 2 parts in a 3D job"),
        ({"load_cases": loaded(x=2, z=3, force=[0, 1, 0])}, "has z = 3, outside"),
        ({"load_cases": loaded(x=2, rim=True, force=[0, 1, 0])}, "only a shape with a centre and radius"),
        ({"size": [2, 1], "depth": None, "supports": [{"z": 0}]}, "supports.0 is a 3D shape"),
        ({"depth": None}, "needs both depth and three numbers in size"),
        ({"depth": 9}, "does not fit size = .2, 1, 1.: height = 6 goes with depth = 6"),
        ({"thickness": 2}, "thickness is for a plane structure"),
        ({"poisson_ratio": 0.5}, "poisson_ratio"),
        ({"petsc_options": "-ksp_type gmres"}, "petsc_options are for plane structures"),
        ({"width": 2000, "height": 1000, "depth": 1000}, "2000 x 1000 x 1000 is past the limit"),
    ],
)
def test_a_faulty_solid_is_refused_by_name(changes, message):
    with pytest.raises(InputError, match=message):
        solid(**changes)


def test_a_grid_beyond_memory_is_refused_before_it_is_built(monkeypatch):
    monkeypatch.setattr(memory, "local_memory_bytes", lambda: 10**8)
    with pytest.raises(InputError, match="a grid of 128 x 64 x 64 needs about"):
        solid(width=128, height=64, depth=64).prepare()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"supports": [{"x": 0, "fix": "xy"}]}, "can slide along z"),
        ({"supports": [{"centre": [0, 0.5], "radius": 0.4}]}, "a 2D shape in a 3D job"),
        ({"regions": [{"fill": "void", "file": "open.stl"}]}, "open.stl is not an STL of a closed surface"),
        ({"width": 256, "height": 128, "depth": 128}, "a grid of 256 x 128 x 128 needs about"),
    ],
)
def test_one_faulty_solid_stops_a_sweep_before_any_work(changes, message, monkeypatch, tmp_path):
    monkeypatch.setattr(memory, "local_memory_bytes", lambda: 10**9)
    monkeypatch.chdir(tmp_path)
    trimesh.creation.box().submesh([range(11)], repair=False)[0].export("open.stl")
    problem = CANTILEVER | {"kind": "elasticity"}
    job = {
        "problem": {key: value for key, value in problem.items() if key not in changes},
        "sweep": {"problem": [{key: problem.get(key, []) for key in changes}, changes]},
    }
    with pytest.raises(InputError, match=message):
        notes_hpc.run(job, out="out", executor="serial")
    assert not [path for path in Path("out").rglob("*") if "runs" in path.parts and path.is_file()]


def test_an_stl_may_hold_bodies_that_touch_and_faces_without_area(tmp_path):
    boxes = [trimesh.creation.box(bounds=[[x, 0, 0], [x + 0.5, 0.5, 0.5]]) for x in (0.5, 1)]
    mesh, path = trimesh.util.concatenate(boxes), tmp_path / "two.stl"
    trimesh.Trimesh(mesh.vertices, [*mesh.faces, [0, 0, 1]], process=False).export(path)
    regions = [{"fill": "solid", "file": str(path)}]
    assert solid(regions=regions).structure.passive_solid.sum() == 6 * 3 * 3
    path.write_text(mesh.export(file_type="stl_ascii").replace(".", ","))
    with pytest.raises(InputError, match=r"two\.stl is damaged"):
        solid(regions=regions)


def test_the_sweep_of_resolutions_fits_its_slurm_script_and_its_forecast_counts_the_drafts():
    root = Path(__file__).parents[3]
    gibibytes = int(re.findall(r"--mem-per-cpu=(\d+)G", (root / "slurm/petsc.sbatch").read_text())[0])
    cases = [run.case for run in plan_runs(load_job(root / "jobs/solids/resolutions.toml"))]
    assert max(map(memory_bytes_per_rank, cases)) < gibibytes * 2**30
    # A third of the last fifth is on the finest grid.
    assert 1 / 15 < cases[-1].cost.seconds / cases[-1].problem.cost().seconds < 1 / 10


@pytest.mark.parametrize("budget", [30, 70, 1000])
def test_the_forecast_spends_a_budget_on_the_grids_that_the_search_does(budget):
    problem = solid(width=128, height=64, depth=64)
    seconds = [drafts.draft_of(problem, halvings).cost().seconds for halvings in range(3)]
    used = [drafts.halvings_now(2, SimpleNamespace(budget=budget, remaining=left)) for left in range(budget)]
    assert problem.refining_cost(budget).seconds == pytest.approx(np.take(seconds, used).mean())


def test_a_small_solid_needs_neither_petsc_nor_mpi():
    grid = {"width": 22, "height": 11, "depth": 11}  # by multigrid
    script = (
        "import sys, numpy, notes_hpc; sys.modules.update(petsc4py=None, mpi4py=None);"
        f"problem = notes_hpc.ElasticStructure(**{CANTILEVER | grid}); problem.check_installed();"
        "print(problem.score(numpy.ones(problem.shape)))"
    )
    printed = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert float(printed) == solid(**grid).score(np.ones((11, 11, 22)))


def test_notes_plus_drafts_coarsely_finishes_finely_and_resumes_anywhere(monkeypatch):
    monkeypatch.setattr(drafts, "_LEAST_ELEMENTS", 50)
    problem, checkpoints = solid(), []
    settings, scorer = SearchSettings(solves=240).suited_to(problem), LocalScorer(problem, None)

    def search(history):
        def save():
            checkpoints.append({name: values.copy() for name, values in evaluator.checkpoint().items()})

        options = {"latent_size": 0, "budget": 240, "maximise": False, "before_solving": save}
        evaluator = Evaluator(scorer.score, history=history, **options)
        METHODS["notes-plus"].search(evaluator, problem, settings, np.random.default_rng(0))
        return evaluator

    whole = search(None)
    drafted = whole.history()["relaxed"]
    assert drafted[:190].all()
    assert not drafted[196:].any()
    best = whole.best()
    assert problem.score(scorer.finish(best).design) == pytest.approx(best.objective)
    assert best.objective < 0.2 * problem.score(np.full(problem.shape, 0.3))
    for checkpoint in checkpoints[94:100]:  # around the change of grid
        np.testing.assert_array_equal(
            search(checkpoint).history()["objectives"], whole.history()["objectives"]
        )


@pytest.fixture(scope="module")
def every_method(tmp_path_factory):
    """The folder and the results of a run of each method."""
    folder = tmp_path_factory.mktemp("solids")
    coarse = {"width": 8, "height": 4, "depth": 4, "batches": 1, "starts": 2, "restarts": 3, "solves": 8}
    job = {
        "problem": CANTILEVER | {"kind": "elasticity"},
        "search": {"solves": 24, "population": 6},
        "dataset": coarse,
        "training": {"steps": 30},
        "sweep": {"search.method": [name for name in METHODS if name != "glonet"]},
    }
    return folder, notes_hpc.run(job, out=folder, executor="serial")


@pytest.fixture(scope="module")
def coarse_decoder(every_method):
    return Decoder.load(next(every_method[0].rglob("*.safetensors")))


def test_every_method_designs_a_solid_and_a_coarse_decoder_serves_a_finer_grid(every_method):
    _, results = every_method
    table = results.table()
    assert table["status"].tolist() == ["done"] * 6
    for run, objective in zip(table["run"], table["objective"], strict=True):
        assert solid().score(results.design(run)) == pytest.approx(objective, rel=1e-5)


@pytest.mark.parametrize("method", [name for name in METHODS if name != "glonet"])
def test_every_method_resumes_on_an_odd_thin_solid_to_the_same_bits(method, coarse_decoder):
    problem, checkpoints = solid(size=[2, 1, 1 / 7], width=14, height=7, depth=1), []
    settings = SearchSettings(method=method, solves=30, population=6).suited_to(problem)
    decoder = coarse_decoder if METHODS[method].uses_decoder else None
    scorer = LocalScorer(problem, decoder and decoder.on_grid(problem.shape))

    def search(history):
        def save():
            checkpoints.append({name: values.copy() for name, values in evaluator.checkpoint().items()})

        options = {"latent_size": decoder.latent_size if decoder else 0, "budget": 30, "maximise": False}
        evaluator = Evaluator(scorer.score, decoder=decoder, history=history, before_solving=save, **options)
        METHODS[method].search(evaluator, problem, settings, np.random.default_rng(0))
        return evaluator.history()["objectives"].tolist(), evaluator.best().vector.tolist()

    whole = search(None)
    assert np.isfinite(whole[0]).all()
    assert search(checkpoints[len(checkpoints) // 2]) == whole


@pytest.mark.parametrize("levels", [[-1, 1], [-1, 0, 0.5, 1], np.linspace(-1, 1, 999)])
def test_any_surface_is_closed(levels):
    surface = surface_of(np.random.default_rng(0).choice(levels, (9, 10, 11)).astype(float))
    mesh = trimesh.Trimesh(surface.points.astype(np.float32), surface.triangles)
    assert mesh.is_volume
    assert mesh.volume == pytest.approx(surface.volume_share)


@pytest.fixture(scope="module")
def half():
    """Half of a cantilever with a hole, and a design for it."""
    from notes_hpc.problems.elasticity.search.optimality import optimise

    problem = solid(
        **{"size": [40, 20, 8], "width": 20, "height": 10, "depth": 4, "volume": 0.4} | STEEL,
        supports=[{"x": 0}, {"z": 0, "fix": "z"}],
        load_cases=loaded(x=40, y=0, force=[0, -100, 0]),
        regions=[
            {"fill": fill, "z": [0, 8], "centre": [20, 10], "radius": r}
            for fill, r in (("solid", 6), ("void", 3))
        ],
    )
    return problem, problem.filtered(optimise(problem, np.zeros(problem.shape), 20).fractions)


def test_the_stl_is_watertight_and_has_the_designs_volume_and_a_round_hole(half):
    problem, design = half
    made = problem.export_files(design, ["stl"], PartOptions(mirror=True))
    mesh = trimesh.load(io.BytesIO(made.files["stl"]), "stl")
    assert mesh.is_volume
    assert mesh.body_count == made.columns["pieces"] == 1
    assert mesh.volume == pytest.approx(design.mean() * 40 * 20 * 16, rel=2e-3)
    np.testing.assert_allclose(mesh.bounds, [[0, 0, 0], [40, 20, 16]])
    radii = np.linalg.norm(mesh.vertices[:, :2] - [20, 10], axis=1)[abs(mesh.vertices[:, 2] - 8) < 7]
    np.testing.assert_allclose(radii[radii < 4], 3, atol=0.03)
    assert 0.5 < made.columns["as_exported"] / problem.score(design) < 1.1


def test_the_vtk_has_mirrored_density_stress_and_displacement(half, tmp_path):
    problem, design = half
    (path := tmp_path / "part.vtk").write_bytes(
        problem.export_files(design, ["vtk"], PartOptions(mirror=True)).files["vtk"]
    )
    mesh, figures = meshio.read(path), problem.assess(design, 0)
    corners = mesh.points[mesh.cells_dict["hexahedron"]]
    assert np.linalg.det(corners[0, [1, 3, 4]] - corners[0, 0]) == pytest.approx(8)
    (density,), (stress,) = mesh.cell_data["density"], mesh.cell_data["von_mises"]
    x, y, z = (corners.mean(axis=1) - [0, 0, 8]).T
    assert (
        density.tolist()
        == design[abs(z).astype(int) // 2, 9 - y.astype(int) // 2, x.astype(int) // 2].tolist()
    )
    assert stress[density >= 0.5].max() == figures["max_von_mises"]
    moves = mesh.point_data["displacement"].reshape(9, 11, 21, 3)
    np.testing.assert_allclose(moves, moves[::-1] * [1, 1, -1])
    assert -100 * np.trapezoid(moves[:, 0, -1, 1]) / 8 == pytest.approx(problem.score(design))


@pytest.mark.parametrize(
    "changes",
    [
        {"volume": 0.08},
        {
            "volume": 0.2,
            "supports": [{"x": x, "y": 0, "z": z} for x in (0, 2) for z in (0, 1)],
            "load_cases": loaded(y=1, force=[0, -1, 0]),
        },
    ],
)
@pytest.mark.filterwarnings("error")
def test_faint_members_and_a_loaded_face_are_kept_in_the_stl(changes):
    from notes_hpc.problems.elasticity.search.optimality import optimise

    problem = solid(width=20, height=10, depth=10, filter_radius=2, **changes)
    design = problem.filtered(optimise(problem, np.zeros(problem.shape), 40).fractions)
    made = problem.export_files(design, ["stl"], PartOptions())
    assert made.sheet["Part"]["surface"].endswith("of its peak nearby")
    mesh = trimesh.load(io.BytesIO(made.files["stl"]), "stl")
    assert mesh.is_volume
    assert mesh.volume == pytest.approx(2 * design.mean(), rel=2e-3)
    assert made.columns["as_exported"] < problem.score(design)


def test_a_solid_has_no_svg_and_a_uniform_one_no_part(half):
    problem, design = half
    with pytest.raises(InputError, match="no outline for svg"):
        problem.export_files(design, ["svg"], PartOptions())
    with pytest.raises(InputError, match="no part with this design's volume"):
        solid().export_files(np.full((6, 6, 12), 0.3), ["stl"], PartOptions())


def test_a_solid_is_drawn_shaded_and_with_its_stress(half):
    problem, design = half
    plain, field = Figure().subplots(2)
    problem.draw(plain, design)
    assert problem.draw_field(field, design)
    faces = max(plain.collections, key=lambda one: len(one.get_paths()))
    assert np.ptp(faces.get_facecolor()[:, 0]) > 0.3
    assert f"peak stress {problem.assess(design, 0)['max_von_mises']:.3g}" in field.get_xlabel()
