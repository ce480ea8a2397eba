import os
import shutil

import pytest
from harness import REAL_PHYSICS, ROOT, STAND_IN, fingerprint
from hypothesis import settings

from notes_hpc import run

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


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
