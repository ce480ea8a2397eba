"""Design files as people save them."""

import io
import os
import struct
import zipfile

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.io import loadmat, savemat

from notes_hpc import InputError
from notes_hpc.files.designs import read_designs
from notes_hpc.files.picture import as_picture

CELLS = 24
ROWS = np.random.default_rng(0).integers(0, 2, (5, CELLS)).astype(float)
GREY = np.random.default_rng(1).integers(0, 5, (3, 4, 12)) / 4
DISC = (np.hypot(*np.mgrid[-16:16, -12:12]) < 9).astype(float)


def save_mat_73(path, arrays):
    with h5py.File(path, "w", userblock_size=512) as file:
        for name, array in arrays.items():
            stored = file.create_dataset(name, data=np.atleast_2d(array).T, compression="gzip")
            stored.attrs["MATLAB_class"] = np.bytes_("double")


NAMED = {
    "a.npz": lambda path, arrays: np.savez_compressed(path, **arrays),
    "old.MAT": lambda path, arrays: savemat(path, arrays, appendmat=False, do_compression=True),
    "new.mat": save_mat_73,
}


def saved(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    return tmp_path / "a.npy"


@pytest.mark.parametrize("name", NAMED)
@pytest.mark.parametrize("pattern", [ROWS, 2 * ROWS - 1, ROWS.T, ROWS[:, None]])
def test_designs_are_found_beside_their_labels(tmp_path, name, pattern):
    efficiency = np.linspace(0.9, 1, 5)
    others = {"efficiency": efficiency, "share": efficiency / 2, "wavelength": 900, "best": ROWS[3]}
    NAMED[name](tmp_path / name, others | {"pattern": pattern})
    for shape in ((CELLS,), (256,)):
        found = read_designs(tmp_path / name, shape, any_size=True)
        assert np.array_equal(found.designs, ROWS)
        assert {name: column.tolist() for name, column in found.columns.items()} == {
            "efficiency": efficiency.tolist(),
            "share": (efficiency / 2).tolist(),
            "wavelength": [900] * 5,
        }


@pytest.mark.parametrize("name", NAMED)
def test_grids_keep_their_orientation_and_rivals_need_a_name(tmp_path, name):
    NAMED[name](tmp_path / name, {"start": GREY[0], "pages": np.moveaxis(GREY[1:], 0, -1)})
    with pytest.raises(InputError, match=r"give `variable` as one of pages \(4 x 12 x 2\), start"):
        read_designs(tmp_path / name, (4, 12))
    assert np.array_equal(read_designs(tmp_path / name, (4, 12), "start").designs, GREY[:1])
    assert np.array_equal(read_designs(tmp_path / name, (8, 24), "pages", any_size=True).designs, GREY[1:])
    with pytest.raises(InputError, match="did you mean 'pages'"):
        read_designs(tmp_path / name, (4, 12), "page")


def lines(rows, delimiter=",", form="{:g}"):
    return "".join(delimiter.join(map(form.format, row)) + "\n" for row in rows)


HALVES = np.where(ROWS[:1], 0.25, 1)
NAMES = [f"c{cell}" for cell in range(CELLS)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (lines(ROWS), ROWS),
        (lines(2 * ROWS - 1, " ", "{:.18e}"), ROWS),
        (lines(ROWS[:2].T), ROWS[:2]),
        (lines(ROWS[:1].T), ROWS[:1]),
        ("x,fill\nnm,-\n" + lines(zip(range(5, 29), ROWS[0], strict=True)), ROWS[:1]),
        ("\ufeffMy designs, 2 May\r\n\r\n" + lines(ROWS, ";").replace("\n", ";;\r\n") + ";;;\r\n", ROWS),
        (lines(HALVES, ";").replace(".", ","), HALVES),
        (lines(HALVES.T).replace(".", ","), HALVES),
        (lines(ROWS[:1].T, form="{:.1f}").replace(".", ","), ROWS[:1]),
        (lines(ROWS == 1, "\t", "{}").upper(), ROWS),
        (pd.DataFrame(ROWS).to_csv(), ROWS),
        (pd.DataFrame(ROWS[:2]).to_csv(), ROWS[:2]),
        (pd.DataFrame(ROWS).to_csv(index=False), ROWS),
        (pd.Series(ROWS[0]).to_csv(), ROWS[:1]),
        (pd.DataFrame(ROWS).to_string(), ROWS),
        (pd.DataFrame({"x_nm": 5.0 * np.arange(CELLS), "fill": ROWS[0]}).to_csv(index=False), ROWS[:1]),
        (pd.DataFrame(ROWS, columns=NAMES).assign(name="a", efficiency=0.9).to_csv(), ROWS),
        (pd.DataFrame(ROWS, columns=NAMES).assign(efficiency=0.9, note="").to_csv(index=False), ROWS),
        (lines(ROWS[:2].T).replace("\n", ",\n"), ROWS[:2]),
        (lines(ROWS[:1, :9].T).replace("\n", ",\n"), ROWS[:1, :9]),
        ("".join(f",{line}\n" for line in lines(ROWS).split()), ROWS),
    ],
)
def test_text_gives_the_clean_files_designs(tmp_path, text, expected):
    (tmp_path / "é a.csv").write_text(text, newline="")
    assert np.array_equal(read_designs(tmp_path / "é a.csv", (CELLS,), any_size=True).designs, expected)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1,0,1\n1,0\n", "column 3 of line 2 is empty"),
        ("1,0,,1\n", "column 3 of line 1 is empty"),
        ("1,0,#N/A,1\n", "column 3 of line 1 is '#N/A'"),
        ("1\n0\nl\n1\n", "column 1 of line 3 is 'l'"),
        ("#DIV/0!,0,1\n1,0,1\n", "column 1 of line 1 is '#DIV/0!'"),
        ("n/a\n1\n0\n", "column 1 of line 1 is 'n/a'"),
        ("1\n# checked\n0\n\n1\n1\n", "line 4 is empty"),
        ("nothing\n", "no rows of numbers"),
        (pd.Series(ROWS[0]).to_csv(index=False), "header from pandas"),
        (pd.DataFrame(ROWS[:2]).to_csv(header=False), "an index"),
        (lines(np.column_stack([ROWS, np.linspace(0.9, 1, 5)])), "may be a score"),
    ],
)
def test_broken_text_is_refused_with_its_place(tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_designs(tmp_path / "a.csv", (CELLS,), any_size=True)


@pytest.mark.parametrize("place", [0, 7, -1])
@pytest.mark.parametrize("count", [1, 3, CELLS])
@pytest.mark.parametrize("cells", [CELLS, 40])
@pytest.mark.parametrize("names", [False, True])
def test_a_cell_that_every_design_lacks_never_gives_shorter_designs(tmp_path, place, count, cells, names):
    designs = np.random.default_rng(0).integers(0, 2, (count, cells)).astype(float)
    designs[:, place] = np.nan
    in_rows = pd.DataFrame(designs).add_prefix("c")
    for layout, table in ("rows", in_rows), ("columns", in_rows.T.add_prefix("design")):
        table.to_csv(tmp_path / "a.csv", index=False, header=names)
        with pytest.raises(InputError, match="is empty"):
            read_designs(
                tmp_path / "a.csv", (CELLS,), layout=layout if count == CELLS else None, any_size=True
            )


@pytest.mark.parametrize(
    ("array", "shape", "cause"),
    [
        (ROWS, (30,), "5 x 24 values are not designs of 30 cells"),
        (np.eye(4), (4,), "in rows or in columns"),
        (GREY[0].T, (4, 12), "transpose them"),
        (DISC, (CELLS,), "one device patterned in two directions"),
        (1 + 2.5 * ROWS, (CELLS,), "run from 1 to 3.5"),
        (ROWS - 0.1, (CELLS,), "run from -0.1 to 0.9"),
        (np.where(ROWS, np.nan, 0), (CELLS,), "not a number"),
        (ROWS + 0j, (CELLS,), "no plain array of real numbers"),
    ],
)
def test_doubtful_arrays_are_refused(tmp_path, array, shape, cause):
    with pytest.raises(InputError, match=cause):
        read_designs(saved(tmp_path, array), shape)


@pytest.mark.parametrize("seed", range(5))
def test_random_designs_are_not_taken_for_one_device(tmp_path, seed):
    designs = np.random.default_rng(seed).integers(0, 2, (40, CELLS))
    assert np.array_equal(read_designs(saved(tmp_path, designs), (CELLS,)).designs, designs)


def test_one_score_marks_one_device_unless_the_layout_is_given(tmp_path):
    save_mat_73(tmp_path / "a.mat", {"pattern": ROWS, "efficiency": 0.8, "period": [1270, 550]})
    with pytest.raises(InputError, match="two directions, since the file gives one score"):
        read_designs(tmp_path / "a.mat", (CELLS,), any_size=True)
    assert np.array_equal(read_designs(tmp_path / "a.mat", (CELLS,), layout="rows").designs, ROWS)


def test_a_picture_needs_its_solid_shade_unless_it_is_ours(tmp_path):
    path = tmp_path / "a.png"
    Image.fromarray(np.tile(255 * ROWS[0], (9, 1)).astype(np.uint8)).convert("RGB").save(path)
    with pytest.raises(InputError, match="which shade is material"):
        read_designs(path, (CELLS,))
    assert np.array_equal(read_designs(path, (CELLS,), solid="white").designs, ROWS[:1])
    assert np.array_equal(read_designs(path, (CELLS,), solid="black").designs, 1 - ROWS[:1])
    path.write_bytes(as_picture(GREY[0]))
    assert read_designs(path, (4, 12)).designs == pytest.approx(GREY[:1], abs=1e-5)
    with pytest.raises(InputError, match="rows of pixels differ"):
        read_designs(path, (12,))
    Image.new("RGB", (12, 4), "red").save(path)
    with pytest.raises(InputError, match="colour"):
        read_designs(path, (4, 12), solid="black")


def test_objects_are_never_loaded(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(InputError, match="no plain array"):
        read_designs(saved(tmp_path, np.array([MakesFolder()])), (CELLS,))
    np.savez(tmp_path / "a.npz", pattern=ROWS, notes=np.array([MakesFolder()]))
    assert np.array_equal(read_designs(tmp_path / "a.npz", (CELLS,)).designs, ROWS)
    assert not (tmp_path / "made").exists()


def test_sizes_past_the_limits_are_refused_from_headers(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (2**40,)})
    (tmp_path / "a.npy").write_bytes(header.getvalue())
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("pattern.npy", header.getvalue())
    with h5py.File(tmp_path / "new.mat", "w") as file:
        file.create_dataset("pattern", (2**20, 2**20), "f8", compression="gzip")
    savemat(tmp_path / "old.mat", {"pattern": np.zeros((7, 9))})
    content = (tmp_path / "old.mat").read_bytes()
    (tmp_path / "old.mat").write_bytes(
        content.replace(np.int32([7, 9]).tobytes(), np.int32([2**20] * 2).tobytes())
    )
    Image.new("1", (4097, 4096)).save(tmp_path / "a.png")
    with (tmp_path / "a.csv").open("wb") as file:
        file.truncate(2**27)
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=r"and the limit is|larger than 64 MiB"):
            read_designs(path, (CELLS,))


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".mat", ".png"])
def test_a_damaged_file_is_named(tmp_path, suffix):
    (tmp_path / f"a{suffix}").write_text("0,1,1\n" * 50)
    with pytest.raises(InputError, match=rf"a\{suffix}: it is damaged, or not a \{suffix} file"):
        read_designs(tmp_path / f"a{suffix}", (CELLS,))


def test_only_cells_of_plus_and_minus_one_are_rescaled_unasked(tmp_path):
    for stray in (-0.55, -1):
        with pytest.raises(InputError, match="give `void` as -1"):
            read_designs(saved(tmp_path, [1, stray, 0, 1]), (4,))
    path = saved(tmp_path, [1, -0.5, 0, -1])
    assert read_designs(path, (4,), void=-1).designs.tolist() == [[1, 0.25, 0.5, 0]]
    with pytest.raises(InputError, match="not from 0 to 1"):
        read_designs(saved(tmp_path, [1, 1, -1, 1]), (4,), void=0)


@pytest.mark.parametrize("name", ["c{}", "cell_{}", "x[{}]", "{}"])
@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_numbered_cells_are_put_back_in_order(tmp_path, name, layout):
    table = pd.DataFrame(ROWS, columns=map(name.format, range(CELLS))).sort_index(axis=1)
    (table if layout == "rows" else table.T).to_csv(tmp_path / "a.csv")
    assert np.array_equal(read_designs(tmp_path / "a.csv", (CELLS,)).designs, ROWS)


@pytest.mark.parametrize("text", ["0,1\n0,5\n1,0\n", "0,1\n1,0\n1,0\n"])
def test_a_comma_that_could_be_either_needs_the_decimal_mark(tmp_path, text):
    (path := tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match="give `decimal` as comma or point"):
        read_designs(path, (3,))
    assert read_designs(path, (3,), decimal="comma").designs[0, [0, 2]].tolist() == [0.1, 1]
    if "5" not in text:
        assert read_designs(path, (3,), decimal="point").designs.tolist() == [[0, 1, 1], [1, 0, 0]]


def test_matlab_objects_beside_the_designs_are_skipped(tmp_path):
    def element(kind, content):
        return struct.pack("<II", kind, len(content)) + content + bytes(-len(content) % 8)

    def matrix(name, values):
        savemat(content := io.BytesIO(), {name: values})
        return content.getvalue()[128:]

    savemat(path := tmp_path / "a.mat", {"pattern": ROWS})
    flags = element(6, struct.pack("<II", 17, 0))  # class 17 is an object, such as a string or a table
    names = b"".join(element(1, name) for name in (b"title", b"MCOS", b"string"))
    workspace = matrix("w", np.ones(CELLS, np.uint8)).replace(b"\1\0\1\0w\0\0\0", element(1, b""))
    path.write_bytes(path.read_bytes() + element(14, flags + names + matrix("x", np.uint32([7]))) + workspace)
    assert "__function_workspace__" in loadmat(path)
    assert np.array_equal(read_designs(path, (CELLS,)).designs, ROWS)
