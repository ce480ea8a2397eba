"""A store of many real runs: its inodes, the driver's memory as it fills, and the commands that read it."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from notes_hpc.results.bundles import Bundle
from notes_hpc.results.reader import read_runs
from notes_hpc.results.store import Store
from notes_hpc.search.clocks import cpu_seconds
from notes_hpc.settings import digest

ROOT = Path(__file__).parent.parent
NOTES_HPC = [sys.executable, "-m", "notes_hpc"]
RUNS_PER_BUNDLE = 46  # a minute of gratings on one core


def time_of(*arguments: object) -> str:
    start, cpu_start = time.perf_counter(), cpu_seconds()
    subprocess.run([*NOTES_HPC, *map(str, arguments)], check=True, capture_output=True)
    return f"{time.perf_counter() - start:.1f} s ({cpu_seconds() - cpu_start:.1f} s of CPU)"


def fill(folder: Path, runs: int) -> Path:
    """Short searches on small gratings, with every column of a full one."""
    settings = [
        "problem.orders=5",
        "search.solves=20",
        "problem.wavelength_nm=1000",
        f"sweep.seed.count={runs // 4}",
    ]
    out = folder / "out"
    command = [*NOTES_HPC, "run", ROOT / "jobs/gratings.toml", "--out", out, "--executor=serial"]
    start, marks = time.perf_counter(), [runs // 10, runs // 2, runs * 9 // 10]
    driver = psutil.Popen(
        [*command, *(f"--set={setting}" for setting in settings)], stdout=subprocess.DEVNULL
    )
    while driver.poll() is None:
        if marks and (done := Store(out).bundles.count_runs()) >= marks[0]:
            seconds, megabytes = time.perf_counter() - start, driver.memory_info().rss / 1e6
            print(f"driver after {done:,} runs, {seconds:.0f} s: {megabytes:.0f} MB")
            marks.pop(0)
        time.sleep(1)
    assert driver.returncode == 0
    print(f"gathered and summarised after {time.perf_counter() - start:.0f} s")
    return out


def enlarge(source: Path, out: Path, runs: int, *, distinct: bool) -> Path:
    """Copy real runs under new ids, without their arrays, which neither `status` nor `table` reads."""
    store, originals = Store(out), list(read_runs(Store(source)).values())
    store.create()
    run_ids = [f"{digest(str(number).encode())}-20" for number in range(runs)]
    for first in range(0, runs, RUNS_PER_BUNDLE):
        bundle = Bundle()
        for number, run_id in enumerate(run_ids[first : first + RUNS_PER_BUNDLE], first):
            run = originals[number % len(originals)]
            run = run | {"row": run["row"] | {"run": run_id, "seed": 0 if distinct else number}}
            if distinct:
                condition = {
                    "problem.wavelength_nm": 700.0 + number // 100,
                    "problem.angle_deg": 30 + number % 100 / 2,
                }
                run |= {"case": run_id[:16], "settings": run["settings"] | condition}
            group = {"zarr_format": 3, "node_type": "group", "attributes": run}
            bundle.add(run_id, {"zarr.json": json.dumps(group).encode()})
        store.save_bundle(bundle)
    [job] = Store(source).jobs()
    job["runs"] = [job["runs"][0] | {"ids": run_ids}]
    store.write(store.job_path(job["key"]), json.dumps(job).encode())
    return out


def planning(folder: Path, options: argparse.Namespace) -> None:
    plan = ["run", ROOT / "jobs/gratings.toml", "--out", folder / "none", "--dry-run"]
    print(f"planning 100,008 runs of 12 cases: {time_of(*plan, '--set=sweep.seed.count=8334')}")
    axes = [
        f"--set=sweep.problem.wavelength_nm={list(range(700, 1700))}",
        f"--set=sweep.problem.angle_deg={[30 + step / 2 for step in range(100)]}",
    ]
    for method in ("notes-plus", "notes"):
        taken = time_of(*plan, "--set=seed=0", f"--set=search.method={method}", *axes)
        print(f"planning 100,000 runs of {method}, each its own case: {taken}")


def reading(folder: Path, options: argparse.Namespace) -> None:
    real = fill(folder, options.runs)
    print(f"{options.runs:,} runs leave {len([real, *real.rglob('*')]):,} inodes")
    for name, distinct in (("seeds of 4 cases", False), ("each its own case", True)):
        store = enlarge(real, folder / name, options.copies, distinct=distinct)
        for command in (["status"], ["table"], ["table", "--csv"]):
            print(f"{' '.join(command)}, {options.copies:,} runs, {name}: {time_of(*command, store)}")


if __name__ == "__main__":
    parts = {"planning": planning, "reading": reading}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=list(parts))
    parser.add_argument("--runs", type=int, default=3000, help="real runs")
    parser.add_argument("--copies", type=int, default=100_000, help="runs in the stores that are read")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        for part in options.parts or parts:
            parts[part](Path(name), options)
