"""Self-weight, regions from files, and a start from the user's own design, in the plane and in solids."""

import pickle

import numpy as np
import pytest
import trimesh
from PIL import Image

import notes_hpc
from notes_hpc import ElasticStructure
from notes_hpc.errors import InputError
from notes_hpc.problems.elasticity.search.optimality import optimise

PLANE = {
    "size": [4, 2],
    "width": 24,
    "height": 12,
    "load_cases": [{"loads": [{"x": 4, "y": 0, "force": [0, -1]}]}],
}
SOLID = {"size": [4, 2, 1], "width": 16, "height": 8, "depth": 4}
SOLID["load_cases"] = [{"loads": [{"x": 4, "y": 0, "force": [0, -1, 0]}]}]
COMMON = {"volume": 0.4, "filter_radius": 1.4, "supports": [{"x": 0}]}
either = pytest.mark.parametrize("base", [PLANE, SOLID], ids=["plane", "solid"])


def structure(base, **changes):
    return ElasticStructure(**COMMON | base | changes)


def run(folder, problem, **search):
    job = {"problem": COMMON | problem | {"kind": "elasticity"}, "search": search}
    return notes_hpc.run(job, out=folder, executor="serial")


@pytest.mark.parametrize("solver", ["auto", "petsc"])
@either
def test_a_hanging_bar_stretches_under_its_own_weight(base, solver):
    gravity, material = [0, -10, 0][: len(base["size"])], {"youngs_modulus": 500, "mass_density": 3}
    thickness = {} if "depth" in base else {"thickness": 0.1}
    cases = [{"gravity": gravity}]
    bar = structure(
        base, supports=[{"y": 2}], load_cases=cases, poisson_ratio=0, solver=solver, **material | thickness
    )
    full, area = np.ones(bar.shape), 4 * thickness.get("thickness", 1)
    assert bar.assess(full, 0)["max_displacement"] == pytest.approx(30 * 2**2 / (2 * 500))
    # Linear elements take the mean stress in each of the bar's lengths.
    assert bar.score(full) == pytest.approx(area * 30**2 * 2**3 / (3 * 500) * (1 - 1 / (4 * bar.height**2)))
    assert bar.score(full / 2) == pytest.approx(bar.score(full) * 8 / 4)


@either
def test_gradients_with_self_weight_match_differences(base):
    gravity = [0.3, -2, 0.5][: len(base["size"])]
    cases = [base["load_cases"][0] | {"gravity": gravity, "weight": 2}, *base["load_cases"]]
    problem = structure(base, volume=0.12, load_cases=cases, regions=[{"fill": "solid", "x": [3, 4]}])
    logits, direction = np.random.default_rng(0).normal(size=(2, 1, *problem.shape))
    _, gradient = problem.evaluate_logits_with_gradient(logits)
    ahead, behind = (problem.score(problem.project(logits + h * direction)[0]) for h in (1e-3, -1e-3))
    assert (gradient * direction).sum() == pytest.approx((ahead - behind) / 2e-3, rel=1e-4)


def test_an_arch_under_its_own_weight_alone_is_designed_and_exported(tmp_path):
    arch = PLANE | {"supports": [{"x": 0, "y": 0}, {"x": 4, "y": 0}], "load_cases": [{"gravity": [0, -1]}]}
    results, problem = run(tmp_path, arch, solves=200), structure(arch)
    assert results.table()["objective"][0] < 0.2 * problem.score(np.full(problem.shape, 0.4))
    assert notes_hpc.export(tmp_path)["solid_share"][0] == pytest.approx(0.4, abs=0.01)


def test_a_picture_is_a_region_and_the_store_needs_it_no_more(tmp_path):
    pixels = np.full((120, 240), 255, np.uint8)
    pixels[:30, 60:120] = 0
    Image.fromarray(pixels).save(path := tmp_path / "keep-out.png")
    drawn = PLANE | {"regions": [{"fill": "void", "file": str(path)}]}
    problem = structure(drawn)
    boxed = structure(PLANE, regions=[{"fill": "void", "x": [1, 2], "y": [1.5, 2]}])
    np.testing.assert_array_equal(problem.structure.passive_void, boxed.structure.passive_void)
    run(tmp_path / "out", drawn, solves=40)
    Image.fromarray(pixels[:, ::-1]).save(path)
    assert structure(drawn).identity() != problem.identity()
    Image.fromarray(pixels[:, :200]).save(path)
    with pytest.raises(InputError, match=r"regions\.0.*in the proportion of size"):
        structure(drawn)
    path.unlink()
    assert pickle.loads(pickle.dumps(problem)).with_shape((24, 48)).structure.passive_void.sum() in range(
        68, 73
    )
    assert notes_hpc.export(tmp_path / "out")["pieces"].tolist() == [1]


def test_an_stl_of_overlapping_bodies_is_a_region(tmp_path):
    ball = trimesh.creation.icosphere(4, 0.8).apply_translation([2, 1.25, 0.25])
    box = trimesh.creation.box(bounds=[[1, 1.5, 0], [2, 3, 0.5]])
    trimesh.util.concatenate([ball, box]).export(path := tmp_path / "parts.stl")
    drawn = SOLID | {"regions": [{"fill": "solid", "file": str(path)}]}
    shapes = [{"centre": [2, 1.25, 0.25], "radius": 0.8}, {"x": [1, 2], "y": [1.5, 2], "z": [0, 0.5]}]
    expected = structure(SOLID, regions=[shape | {"fill": "solid"} for shape in shapes])
    np.testing.assert_array_equal(structure(drawn).structure.passive_solid, expected.structure.passive_solid)
    run(tmp_path / "out", drawn, solves=40)
    notes_hpc.export(tmp_path / "out")
    assert trimesh.load(next(tmp_path.glob("out/export/*.stl"))).is_volume

    with pytest.raises(InputError, match="a PNG in a 2D job and an STL in a 3D one"):
        structure(PLANE, regions=drawn["regions"])
    with pytest.raises(InputError, match="a file or a shape, not both"):
        structure(SOLID, regions=[drawn["regions"][0] | {"x": [0, 1]}])
    trimesh.Trimesh(ball.vertices, ball.faces[1:]).export(path)
    for _ in range(2):
        with pytest.raises(InputError, match=r"parts\.stl is not an STL of a closed surface"):
            structure(drawn)
        path.write_bytes(bytes(range(256)))


@pytest.mark.parametrize("method", ["notes-plus", "topopt"])
@either
def test_a_search_starts_from_the_users_design(base, method, tmp_path):
    problem = structure(base)
    best = optimise(problem, np.zeros(problem.shape), 30)
    np.save(
        path := tmp_path / "mine.npy",
        best.fractions.repeat(2, -1).repeat(2, -2).repeat(1 + problem.is_solid, 0),
    )
    results = run(tmp_path / "out", base | {"start_design": str(path)}, method=method, solves=9)
    assert results.history(results.table()["run"][0])["objectives"][0] < 1.25 * best.compliance
    path.unlink()
    assert "stl" in notes_hpc.export(tmp_path / "out")["files"][0]
