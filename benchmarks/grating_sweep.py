"""Time per run in a serial sweep, checks and store included, beside a plain pycma loop over meent."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import cma
import meent
import numpy as np

from notes_hpc import open_results
from notes_hpc.decoders.deeponet import Decoder

ROOT = Path(__file__).parent.parent
WAVELENGTH_NM, ANGLE_DEG, INDEX, SOLVES, POPULATION = 1000, 60, 3.70812038, 2000, 20


def plain_loop_seconds(seed: int) -> float:
    decoder = Decoder.load(ROOT / "notes_hpc/decoders/shipped/metagrating.safetensors")
    grid = decoder.on_grid((256,))
    start = time.perf_counter()
    period_nm = WAVELENGTH_NM / np.sin(np.radians(ANGLE_DEG))
    solver = meent.call_mee(
        pol=1,
        n_top=1.45,
        n_bot=1,
        fto=[40],
        period=[period_nm],
        wavelength=WAVELENGTH_NM,
        thickness=[325],
        fourier_type=1,
    )

    def loss(logits: np.ndarray) -> float:
        solver.ucell = np.where(logits > 0, INDEX, 1.0).reshape(1, 1, -1)
        return -float(solver.conv_solve().res.de_ti[0, 41])

    origin = np.random.default_rng(seed).standard_normal(decoder.latent_size)
    strategy = cma.CMAEvolutionStrategy(
        origin, 1.0, {"popsize": POPULATION, "seed": seed, "verbose": -10, "verb_log": 0}
    )
    for _ in range(SOLVES // POPULATION):
        latents = strategy.ask()
        strategy.tell(latents, [loss(logits) for logits in grid.logits(np.array(latents))])
    return time.perf_counter() - start


def sweep_seconds_per_run(seeds: int) -> float:
    """The whole command, from the start of Python to the picture."""
    settings = {
        "problem.wavelength_nm": WAVELENGTH_NM,
        "problem.angle_deg": ANGLE_DEG,
        "sweep.seed.count": seeds,
    }
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "notes_hpc", "run", ROOT / "jobs/gratings.toml", "--out", out]
        command += ["--executor=serial", *(f"--set={key}={value}" for key, value in settings.items())]
        start = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        seconds = time.perf_counter() - start
        assert open_results(out).table()["solves"].tolist() == [SOLVES] * seeds
    return seconds / seeds


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--peer-seeds", type=int, default=2)
    options = parser.parse_args()
    ours = sweep_seconds_per_run(options.seeds)
    peer = min(plain_loop_seconds(seed) for seed in range(1, options.peer_seeds + 1))
    print(f"notes-hpc {ours:.2f} s a run, pycma over meent {peer:.2f} s: {peer / ours:.1f}x")
