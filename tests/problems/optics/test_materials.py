"""Named materials, and the YAML files of refractiveindex.info."""

import re
from importlib.util import find_spec
from math import sqrt
from pathlib import Path

import numpy as np
import pytest
from harness import ROOT

from notes_hpc import InputError
from notes_hpc.problems.optics.materials import refractive_index
from notes_hpc.problems.optics.named_materials import NAMES


@pytest.mark.parametrize(
    ("name", "wavelength_nm", "index"),
    [
        ("silicon", 1550, 3.4757),
        ("Si", 3000, 3.4302),
        ("silicon-lossless", 600, 3.94),
        ("SiO2", 587.6, 1.4585),
        ("Si3N4", 1550, 1.9963),
        ("TiO2", 532, 2.45),
        ("TiO2", 380, 2.7737 + 0.004j),
        ("GaN", 1550, 2.3169),
        ("sapphire", 587.6, 1.7682),
        ("Au", 659.5, 0.14 + 3.697j),
        ("Ag", 659.5, 0.05 + 4.483j),
        ("Al", 1000, 1.4358 + 9.4953j),
    ],
)
def test_names_give_the_published_index(name, wavelength_nm, index):
    found = refractive_index(name, wavelength_nm)
    assert found == pytest.approx(index, abs=1e-4)
    assert (found.imag == 0) == (index.imag == 0)


def test_silicon_has_every_bit_of_the_table_that_earlier_run_ids_hold():
    data = Path(find_spec("meent").origin).parent / "nk_data/refractiveindex_info/Si_green-2008.txt"
    metres, n, k = np.loadtxt(data, skiprows=1).T
    nodes_nm = (metres * 1e9).round(9)
    for wavelength_nm in [*nodes_nm, *np.random.default_rng(0).uniform(250, 1450, 200)]:
        expected = complex(np.interp(wavelength_nm, nodes_nm, n), np.interp(wavelength_nm, nodes_nm, k))
        assert refractive_index("silicon", wavelength_nm) == expected


@pytest.mark.parametrize("name", NAMES)
def test_a_name_covers_the_range_in_the_manual_and_no_more(name):
    row = re.search(
        rf'^\|[^|]*`"{name}"`.*?\| ([\d,]+) to ([\d,]+) \|',
        (ROOT / "docs/reference/materials.md").read_text(),
        re.M,
    )
    low_nm, high_nm = (int(limit.replace(",", "")) for limit in row.groups())
    indices = [refractive_index(name, wavelength_nm) for wavelength_nm in np.geomspace(low_nm, high_nm, 300)]
    assert np.isfinite(indices).all()
    for outside_nm in (low_nm - 1, high_nm + 1):
        with pytest.raises(InputError, match="is outside"):
            refractive_index(name, outside_nm)


def index_from(tmp_path, entries):
    text = f"COMMENTS: |\n  n to 1% at 0.9, 2% at 3 um\nDATA:\n{entries}\nCONDITIONS:\n  temperature: 300"
    (tmp_path / "a.yml").write_text(text)
    return refractive_index(str(tmp_path / "a.yml"), 2000)


def table(kind, *rows):
    return f"  - type: tabulated {kind}\n    data: |\n" + "".join(f"        {row}\n" for row in rows)


def formula(number, coefficients, span="0.4 3"):
    return f"  - type: formula {number}\n    wavelength_range: {span}\n    coefficients: {coefficients}\n"


@pytest.mark.parametrize(
    ("entries", "index"),
    [
        (table("nk", "1 3.6 2e-1", "", "3 3.4 0"), 3.5 + 0.1j),
        (table("n", "1 3.6", "3 3.4"), 3.5),
        (table("k", "0.5 0.3", "2.5 0.1") + table("n", "1 3.6", "3 3.4"), 3.5 + 0.15j),
        (formula(5, 1.5) + table("k", "1 0.2", "3 0"), 1.5 + 0.1j),
        (formula(1, "0.5 3 0.5 1 3"), sqrt(1.5 + 12 / 3.75 - 4 / 5)),
        (formula(2, "0.5 3 0.5 1"), sqrt(1.5 + 12 / 3.5 + 1)),
        (formula(3, "2 0.1 2 0.4 -2"), sqrt(2.5)),
        (formula(4, "2 0.3 2 0.5 2 0.2 0 3 1 0.1 3"), sqrt(2 + 1.2 / 3.75 + 0.2 + 0.8)),
        (formula(4, "2 0.3 0 0.5 1 0 0 2 2"), sqrt(2 + 0.3 / 3.5)),  # an unused term, at its pole
        (formula(5, "1.5 0.04 -2 0.16 -4"), 1.52),
        (formula(6, "0.01 0.5 100.25"), 1.015),
        (formula(7, "3 0.1 0.2 0.01 0.001 0.0001"), 3 + 0.1 / 3.972 + 0.2 / 3.972**2 + 0.04 + 0.016 + 0.0064),
        (formula(8, "0.2 0.13 2 0.01"), 2),  # (n² - 1) / (n² + 2) = 1/2
        (formula(9, "2 0.3 1 0.5 1.5 0.25"), sqrt(2.6)),
    ],
)
def test_yaml_tables_and_formulas(tmp_path, entries, index):
    assert index_from(tmp_path, entries) == pytest.approx(index, rel=1e-12)


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (formula(1, "0 3 0.1", span="0.4 1.5"), "outside .* 400 to 1500 nm"),
        (formula(3, -1), "formula is not real"),
        (formula(10, 1), "formula 1 to 9"),
        (formula(1, "0, 3, 0.1"), "'0,', which is not a number"),
        (table("n2", "1 1e-20"), "not tabulated n, k or nk"),
        (table("k", "1 0", "3 0"), "must give n once"),
        (formula(5, 1.5) + formula(5, 1.6), "must give n once"),
        (table("nk", "1 3.6", "3 3.4 0"), "needs 3 numbers"),
        ("  - type: formula 1", "wavelength_range"),
        ("  - [", "not valid YAML"),
    ],
)
def test_faulty_yaml_is_refused_with_the_cause(tmp_path, entries, message):
    with pytest.raises(InputError, match=message):
        index_from(tmp_path, entries)
