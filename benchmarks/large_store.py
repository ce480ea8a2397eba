"""A store of many real runs: its inodes, the driver's memory as it fills, and the commands that read it."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).parent.parent
NOTES_HPC = [sys.executable, "-m", "notes_hpc"]


def seconds_of(*arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([*NOTES_HPC, *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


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
    start, marks = time.perf_counter(), [runs // 10, runs // 2, runs * 98 // 100]
    driver = psutil.Popen(
        [*command, *(f"--set={setting}" for setting in settings)], stdout=subprocess.DEVNULL
    )
    while driver.poll() is None:
        if marks and (done := len(list(out.glob("runs/*")))) >= marks[0]:
            seconds, megabytes = time.perf_counter() - start, driver.memory_info().rss / 1e6
            print(f"driver after {done:,} runs, {seconds:.0f} s: {megabytes:.0f} MB")
            marks.pop(0)
        time.sleep(1)
    assert driver.returncode == 0
    print(f"gathered and summarised after {time.perf_counter() - start:.0f} s")
    return out


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    runs = parser.parse_args().runs
    with tempfile.TemporaryDirectory() as name:
        plan = ["run", ROOT / "jobs/gratings.toml", "--out", Path(name, "none"), "--dry-run"]
        print(f"planning 100,008 runs of 12 cases: {seconds_of(*plan, '--set=sweep.seed.count=8334'):.1f} s")
        axes = [
            f"--set=sweep.problem.wavelength_nm={list(range(700, 1700))}",
            f"--set=sweep.problem.angle_deg={[30 + step / 2 for step in range(100)]}",
        ]
        for method in ("notes-plus", "notes"):
            seconds = seconds_of(*plan, "--set=seed=0", f"--set=search.method={method}", *axes)
            print(f"planning 100,000 runs of {method}, each its own case: {seconds:.1f} s")
        store = fill(Path(name), runs)
        print(f"{len(list(store.rglob('*'))) / runs:.3f} inodes a run")
        for command in (["status"], ["table"], ["table", "--csv"]):
            print(f"{' '.join(command)}: {seconds_of(*command, store):.1f} s")
