import os
import re
import shutil
from unittest import mock

import pytest
from harness import REAL_PHYSICS, ROOT, STAND_IN, fingerprint
from hypothesis import settings

from notes_hpc import run

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112 - at Ray's own 15, its workers wait for every other test

# The Slurm tests mostly wait, and those beside them at the start leave the solvers for them to compile.
LONGEST_FILES = (
    "test_cluster",
    "test_failures",
    "test_kills",
    "test_executors",
    "test_stages",
    "test_ray",
    "test_simd",
    "test_objects",
    "test_compiling",
)


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would start with the files that have the most tests


def uses_mpi(item):
    """By its name, or because it calls the launcher, unless it is the Ray or serial case of such a test."""
    is_named = re.search(r"(?<![a-z])mpi|petsc", item.nodeid, re.IGNORECASE)
    return is_named or (
        "mpiexec" in item.function.__code__.co_names and not re.search(r"\[(ray|serial)", item.name)
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in filter(uses_mpi, items):
        item.add_marker("mpi")
    # A long file that starts last would run on with the other cores idle.
    places = {name: place for place, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: places.get(item.path.stem, len(places)))


@pytest.fixture
def write_job(tmp_path):
    """Writes a job file beside the stand-in problem's module."""
    shutil.copy(ROOT / "tests" / "standin.py", tmp_path)

    def write(text=STAND_IN, name="job.toml"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def undisturbed(tmp_path):
    """Gives a job's fingerprint from a serial run, which need not sit through the stand-in's sleeps."""

    def results_of(job, overrides=None):
        with mock.patch("time.sleep", lambda seconds: None):
            return fingerprint(
                run(job, tmp_path / "undisturbed", executor="serial", overrides=overrides).folder
            )

    return results_of


@pytest.fixture(scope="session")
def real_job(tmp_path_factory):
    path = tmp_path_factory.mktemp("real") / "real.toml"
    path.write_text(REAL_PHYSICS)
    return path


@pytest.fixture(scope="session")
def real_store(real_job):
    return run(real_job, real_job.parent / "serial", executor="serial").folder


@pytest.fixture(scope="session")
def real_results(real_store):
    return fingerprint(real_store)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"nothing may skip in CI: {report.longrepr}"
    return report
