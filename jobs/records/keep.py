"""Copy the best design of each case to designs/, from the stores of the long runs.

python jobs/records/keep.py out/gratings-best out/beams-best
"""

import sys
from pathlib import Path

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from notes_hpc import open_results
from notes_hpc.arrays import Floats

FOLDER = Path(__file__).with_name("designs")


def keep_gratings(store: str) -> None:
    results = open_results(store)
    table = results.table().query("verified and converged").sort_values("objective")
    table = table.rename(columns=lambda name: name.removeprefix("problem."))
    best = table.groupby(["wavelength_nm", "angle_deg"], as_index=False).last()
    best["cells"] = ["".join(str(int(cell)) for cell in results.design(run)) for run in best["run"]]
    columns = ["wavelength_nm", "angle_deg", "material", "objective", "efficiency_100_orders"]
    kept = best[[*columns, "min_ridge_nm", "min_gap_nm", "cells"]]
    kept.to_csv(FOLDER / "gratings.csv", index=False, float_format="%.9g")


def unfiltered(densities: Floats) -> Floats:
    """A store holds densities, but the volume limit is on the material before the filter of radius 2."""
    rows, columns = (sparse.eye_array(size) for size in densities.shape)
    above, beside = (sparse.eye_array(size, k=1) + sparse.eye_array(size, k=-1) for size in densities.shape)
    cone = sparse.kron(rows, 2 * columns + beside) + sparse.kron(above, columns + (2 - 2**0.5) * beside)
    fractions = spsolve(cone.tocsc(), cone.sum(axis=1) * densities.ravel())
    return fractions.reshape(densities.shape).round(7).clip(0, 1) + 0.0


def keep_beams(store: str) -> None:
    results = open_results(store)
    table = results.table().sort_values("objective", ascending=False)
    for row in table.groupby("problem.width").last().to_dict("records"):
        fractions = unfiltered(results.design(row["run"]))
        height, width = fractions.shape
        facts = {"volume": row["problem.volume"], "compliance": row["objective"]}
        np.savez_compressed(FOLDER / f"mbb-{width}x{height}.npz", fractions=fractions, **facts)


if __name__ == "__main__":
    keep_gratings(sys.argv[1])
    keep_beams(sys.argv[2])
