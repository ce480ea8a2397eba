from contextlib import nullcontext

import pytest
from scipy.io import savemat

from notes_hpc import InputError
from notes_hpc.problems.optics.materials import refractive_index


def index_from(tmp_path, content):
    path = tmp_path / "my matériau.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return refractive_index(str(path), 1000)


@pytest.mark.parametrize(
    "content",
    [
        "wavelength (nm),n,k\n900,3.6,0.2\n1100,3.4,0\n",
        "900,3.6,0.2\n1100,3.4,0",
        "wavelength,Re(n),Im(n)\n900,3.6,0.2\n1100,3.4,0",
        "wavelength,n,Ext. coeff.\n900,3.6,0.2\n1100,3.4,0",
        "1100 3.4 0\n 900   3.6  2E-1\n",
        "a-Si\num\nNK\n1.1 3.4 0\n 0.9   3.6  2E-1\n",
        "wavelength (nm),n_real,n_imag\n900,3.6,0.2\n1100,3.4,0",
        "wavelength (nm),Imag_n,n_SiO2\n900,0.2,3.6\n1100,0,3.4",
        "wl,n\n0.12,1\n0.9,3.6\n1.1,3.4\n125,5\n\nwl,k\n0.05,1\n0.8,0.3\n1.1,0\n125,1\n",
        "wl,n,k\n900,3.6,0.2\n900,3.6,0.2\n1100,3.4001,0\n1100,3.3999,0\n2000,3,0\n2500,2,0\n2500,1,0",
        "a-Si, evaporated in steps\nnm\nNK\n900 3.6 0.2\n1100 3.4 0\n",
        "9e-7\t3.6\t0.2\n1.1e-6\t3.4\t0\n",
        "\ufeffSi, 300 K\r\n\r\nWellenlänge [µm];N;K\r\n0,9;3,6;0,2\r\n;;\r\n1,1;3,4;0\r\nSource: ours\r\n",
        "Wavelength (µm)\tn\tk\r\n0.9\t3.6\t0.2\r\n1.1\t3.4\t0\r\n".encode("utf-16"),
        "Wavelength (µm),n,k\r0.9,3.6,0.2\r1.1,3.4,0\r".encode("cp1252"),
        '"wl_nm","n","k"\n"900","3,6","0,2"\n"1100","3,4","0"\n',
        "# wavelength (nm)  k  n\n900 0.2 3.6\n# 1000 9 9\n1100 0 3.4  # checked\n",
        "index,lambda,n,k,note\n,um,,,\n0,0.9,3.6,0.2,old\n1,1.1,3.4,0,\n",
        "wl,n\n0.9,3.6\n1.1,3.4\n\nwl,k\n0.8,0.3\n1.1,0\n",
    ],
)
def test_tables_read_as_people_save_them(tmp_path, content):
    assert index_from(tmp_path, content) == pytest.approx(3.5 + 0.1j)


@pytest.mark.parametrize(("header", "end"), [("wavelength,n", ""), ("wl,n,k", ""), ("wl,n,k", ",")])
def test_k_may_be_absent_or_wholly_empty(tmp_path, header, end):
    assert index_from(tmp_path, f"{header}\n900,3.6{end}\n1100,3.4{end}\n") == 3.5


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("900,3.6\n11000,3.4\n", "cannot tell the unit"),
        ("wavelength (Å),n\n900,3.6\n1100,3.4\n", "cannot tell the unit"),
        ("energy (eV),n,k\n0.9,3.6,0\n1.5,3.4,0\n", "cannot tell the columns on line 1"),
        ("wavelength,eps1,eps2\n0.9,12,0\n1.5,11,0\n", "cannot tell the columns on line 1"),
        ("a-Si, sample 3\neV\nNK\n0.9 3.6 0.2\n1.1 3.4 0\n", "cannot tell the columns on line 2"),
        ("a-Si\nnm\nE1E2\n900 13 1\n1100 12 0\n", "cannot tell the columns on line 3"),
        ("# f in THz\n# measured\n200,3.6,0.2\n1100,3.4,0\n", "cannot tell the columns on line 1"),
        ("wavelength,n,n\n900,3.6,3.5\n1100,3.4,3.3\n", "several columns for n"),
        ("wavelength,n,k\n900,3.6,0\n1000,n/a,0\n1100,3.4,0\n", "n on line 3 is 'n/a'"),
        ("wavelength,n,k\n900,3.6,\n1100,3.4,0\n", "k on line 2 is empty"),
        ("2.5 4.3 0.1\n1.5 3.7 0\n0.8 3.5 0\n", "cannot tell the unit"),  # eV or um
        ("900 13 1\n1100 12 0\n", "could be a permittivity"),
        ("400 -2 5\n1100 3 0\n", "could be a permittivity"),
        ("wl,n,k\nnm,,x1e-3\n900,3.6,2\n1100,3.4,0\n", "seems scaled"),
        *[
            (f"{header}\n900,3.6,2\n1100,3.4,0\n", "seems scaled")
            for header in (
                "wl,n,k*100",
                "wl,n,k (%)",
                "wl,n,k (1/cm)",
                "wl,n-1,k",
                "wl,n²,k",
                "wl (10 nm),n,k",
            )
        ],
        ("wavelength;n\n900;3,6\n1.100;3,4\n", "thousands separator"),
        ("wavelength,n,k\n900,3,6,0,2\n1100,3,4,0,1\n", "line 2 has more columns"),
        ("900,3.6\n1100,3.4,0.1\n", "line 2 has more columns"),
        ("900,3.6\n900,3.5\n1100,3.4\n", "repeats a neighbouring wavelength"),
        ("900,3.6\n950,3.5\n", "1000 is outside .* 900 to 950 nm"),
        ("900,3.6,-0.2\n1100,3.4,0\n", "k = -0.1"),
        (",3.6,0.2\n1.1,3.4,0\n", "wavelength on line 1 is empty"),
        ("wl,n\n0.9,3.6\n1.1,3.4\nwl,alpha\n1,0.2\n", "line 4 interrupts the table"),
        ("", "no rows"),
        ("wavelength (nm),Re(eps),Im(eps)\n900,13,0\n1100,12,0\n", "another quantity"),
        ("wavelength,n,k1\n900,3.6,0.2\n1100,3.4,0\n", "is 'k1' the absorption"),
        (bytes(range(256)), "no rows"),
    ],
)
def test_doubtful_tables_are_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        index_from(tmp_path, content)


N, K = [3.6, 3.4], [0.2, 0]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"WL": [900, 1100], "n": N, "k": K, "temperature": 300}, None),
        ({"k": K, "n": N, "wavelength_um": [0.9, 1.1], "error": [0.1, 0.1]}, None),
        ({"table": [[9e-7, 3.6, 0.2], [1.1e-6, 3.4, 0]]}, None),
        ({"WL": [900, 11000], "n": N}, "cannot tell the unit"),
        ({"absorption": K, "WL": [900, 1100], "n": N}, "is 'absorption' the absorption"),
        ({"WL": [900, 1100], "n": [3.6 + 0.2j, 3.4]}, "n must be a list of real numbers"),
        ({"WL": [900, 1100], "n": N, "k": 0.1}, "k must be a list of real numbers"),
        ({"WL": [900, 1000, 1100], "n": N}, "lists of one length"),
    ],
)
def test_matlab_tables_follow_the_same_rules(tmp_path, arrays, message):
    savemat(tmp_path / "a.mat", arrays)
    with pytest.raises(InputError, match=message) if message else nullcontext():
        assert refractive_index(str(tmp_path / "a.mat"), 1000) == pytest.approx(3.5 + 0.1j)
