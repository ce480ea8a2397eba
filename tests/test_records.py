"""The record designs, scored by the package and with none of its code."""

import meent
import numpy as np
import pandas as pd
import pytest
from harness import ROOT
from scipy import ndimage, sparse
from scipy.sparse.linalg import spsolve

from notes_hpc import MBBBeam, Metagrating

DESIGNS = ROOT / "jobs/records/designs"
GRATINGS = pd.read_csv(DESIGNS / "gratings.csv", dtype={"cells": str})
PUBLISHED_PERCENT = [88, 98.75, 99.75, 98.32, 0, 97.95, 98.82, 94.73, 87, 98.48, 87.14, 79.86]


def by_meent(grating, orders):
    solid = np.array(list(grating.cells)) == "1"
    solver = meent.call_mee(
        backend=0,
        pol=1,
        n_top=1.45,
        n_bot=1,
        theta=0,
        fto=[orders],
        wavelength=grating.wavelength_nm,
        period=[grating.wavelength_nm / np.sin(np.radians(grating.angle_deg))],
        thickness=[325],
        ucell=np.where(solid, grating.material, 1.0)[None, None],
        fourier_type=1,
    )
    return solver.conv_solve().de_ti[0, orders + 1]


def test_the_gratings_beat_the_published_figures_by_meent():
    at_40, at_100 = (np.array([by_meent(one, n) for one in GRATINGS.itertuples()]) for n in (40, 100))
    np.testing.assert_allclose(at_40, GRATINGS["objective"], atol=1e-8)
    np.testing.assert_allclose(at_100, at_40, atol=3e-3)
    assert (100 * at_40 > PUBLISHED_PERCENT).all()
    assert at_40.mean() >= 0.966


def test_the_package_gives_the_gratings_recorded_efficiencies():
    for one in GRATINGS.itertuples():
        grating = Metagrating(
            wavelength_nm=one.wavelength_nm, angle_deg=one.angle_deg, material=one.material, orders=40
        )
        assert grating.score(list(map(int, one.cells))) == pytest.approx(one.objective, abs=1e-8)


def element_stiffness():
    """By Gauss quadrature, for nodes at (0, 0), (1, 0), (0, 1) and (1, 1)."""
    law = np.array([[1, 0.3, 0], [0.3, 1, 0], [0, 0, 0.35]]) / 0.91
    points, stiffness = 0.5 + np.array([-0.5, 0.5]) / np.sqrt(3), np.zeros((8, 8))
    for x in points:
        for y in points:
            by_x, by_y = np.array([y - 1, 1 - y, -y, y]), np.array([x - 1, -x, 1 - x, x])
            strain = np.array([np.kron(by_x, [1, 0]), np.kron(by_y, [0, 1]), np.kron(by_x, [0, 1])])
            strain[2] += np.kron(by_y, [1, 0])
            stiffness += strain.T @ law @ strain / 4
    return stiffness


def compliance(fractions):
    cone = 2 - np.hypot(*np.mgrid[-1:2, -1:2])
    blurred, weights = (ndimage.convolve(a, cone, mode="constant") for a in (fractions, fractions * 0 + 1))
    young = 1e-9 + (blurred / weights)[::-1] ** 3 * (1 - 1e-9)  # row 0 is now the bottom
    nodes = np.arange((len(young) + 1) * (young.shape[1] + 1)).reshape(len(young) + 1, -1)
    corners = np.stack([nodes[:-1, :-1], nodes[:-1, 1:], nodes[1:, :-1], nodes[1:, 1:]], axis=-1)
    unknowns = (2 * corners[..., None] + [0, 1]).reshape(-1, 8)
    places = unknowns.repeat(8, axis=1).ravel(), np.tile(unknowns, 8).ravel()
    matrix = sparse.csc_array((np.outer(young, element_stiffness()).ravel(), places))
    free = np.setdiff1d(np.arange(2 * nodes.size), [*2 * nodes[:, 0], 2 * nodes[0, -1] + 1])
    load = -1.0 * (free == 2 * nodes[-1, 0] + 1)
    return load @ spsolve(matrix[free][:, free], load, permc_spec="MMD_AT_PLUS_A")


@pytest.mark.parametrize(
    ("grid", "volume", "published"),
    [("96x32", 0.5, 205.48), ("192x64", 0.4, 237.86), ("384x128", 0.3, 294.75)],
)
def test_the_beams_beat_the_published_figures_by_superlu_and_by_the_package(grid, volume, published):
    record = np.load(DESIGNS / f"mbb-{grid}.npz")
    fractions = record["fractions"]
    assert 0 <= fractions.min() <= fractions.max() <= 1
    assert fractions.mean() == pytest.approx(volume, abs=1e-7)
    found = compliance(fractions)
    assert found == pytest.approx(record["compliance"], rel=1e-6)
    assert found < published
    beam = MBBBeam(width=fractions.shape[1], height=len(fractions), volume=volume)
    assert beam.score(beam.filtered(fractions)) == pytest.approx(found, rel=2e-7)
