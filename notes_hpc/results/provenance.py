"""What a run was computed on and with: the machine, and the exact software environment."""

import json
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple, Self

from notes_hpc.results.record import Attributes
from notes_hpc.results.store import Store
from notes_hpc.settings import digest

_PRODUCT = "notes-hpc"
_NUMERICAL_PACKAGES = (_PRODUCT, "cma", "meent", "numba", "numpy", "petsc4py", "scipy", "zarr")
_PACKAGE_FOLDER = Path(__file__).parent.parent
_CONDA_FOLDER = Path(sys.prefix, "conda-meta")
_MAX_DIFFERENCES_SHOWN = 12


class Machine(NamedTuple):
    """Where a process runs. The CPU and the BLAS kernel decide how its results are rounded."""

    host: str
    cpu: str
    blas: str
    slurm_job: str  # empty outside Slurm


def this_machine() -> Machine:
    """Describe the machine of this process."""
    array_job, task = os.environ.get("SLURM_ARRAY_JOB_ID"), os.environ.get("SLURM_ARRAY_TASK_ID")
    job = f"{array_job}_{task}" if array_job and task else os.environ.get("SLURM_JOB_ID", "")
    return Machine(platform.node(), _cpu(), _blas(), job)


@cache
def _cpu() -> str:
    text = ""
    with suppress(OSError), Path("/proc/cpuinfo").open() as file:
        text = file.read(4096)  # the first core is enough, and the kernel is slow to describe hundreds
    # A virtual machine often gives many generations one name, so the numbers are kept too.
    fields = dict(re.findall(r"^(model name|cpu family|model|CPU part)\s*: (.*)", text, re.MULTILINE))
    name = fields.pop("model name", platform.machine())
    return ", ".join([name, *(f"{key} {value}" for key, value in fields.items())])


@cache
def _blas() -> str:
    import scipy.linalg  # noqa: F401 - SciPy's wheel has a BLAS of its own, which this loads
    from threadpoolctl import threadpool_info

    libraries = [one for one in threadpool_info() if one["user_api"] == "blas"]
    parts = ("internal_api", "version", "architecture")
    return ", ".join(sorted({" ".join(filter(None, map(one.get, parts))) for one in libraries}))


@cache
def versions() -> dict[str, str]:
    """Return the versions of Python, the product and the libraries that its numbers depend on."""
    found = {
        one.name: one.version for name in _NUMERICAL_PACKAGES for one in metadata.distributions(name=name)
    }
    return found | {"python": platform.python_version()}


class Environment(NamedTuple):
    """Everything that is installed, by name and version. It holds no address and no path."""

    product: dict[str, str]  # version, commit, and a digest of the source files, which shows local edits
    conda: dict[str, str]  # VERSION=BUILD by name
    pip: dict[str, str]

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read the description that `record_environment` wrote."""
        return cls(*(dict(json.loads(path.read_bytes())[field]) for field in cls._fields))

    @property
    def key(self) -> str:
        """The name of its files in a store's `environments/`."""
        return digest(self._asdict())

    def flat(self) -> dict[str, str]:
        """Return one table of every version."""
        return {f"{_PRODUCT} {name}": value for name, value in self.product.items()} | self.conda | self.pip


@cache
def this_environment() -> Environment:
    """Describe the environment of this process."""
    sources = b"".join(path.read_bytes() for path in sorted(_PACKAGE_FOLDER.rglob("*.py")))
    product = {"version": versions().get(_PRODUCT, ""), "commit": _commit(), "source": digest(sources)}
    builds = (path.stem.rsplit("-", 2) for path in sorted(_CONDA_FOLDER.glob("*-*-*.json")))
    conda = {name: f"{version}={build}" for name, version, build in builds}
    pip: dict[str, str] = {"python": platform.python_version()} if not conda else {}
    for one in metadata.distributions():
        # Not every conda package says that conda installed it.
        installer = (one.read_text("INSTALLER") or "conda").strip()
        if not (conda and installer == "conda") and one.name not in (None, _PRODUCT, *conda):
            pip.setdefault(one.name, one.version)
    return Environment(product, conda, dict(sorted(pip.items())))


def _commit() -> str:
    """Return the commit of the clone that the product runs from, or that pip installed it from."""
    if (_PACKAGE_FOLDER.parent / ".git").exists():
        with suppress(OSError):
            command = ["git", "-C", str(_PACKAGE_FOLDER.parent), "rev-parse", "--verify", "--quiet", "HEAD"]
            return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
    for one in metadata.distributions(name=_PRODUCT):
        origin = json.loads(one.read_text("direct_url.json") or "{}")
        return str(origin.get("vcs_info", {}).get("commit_id", ""))
    return ""


def record_environment(store: Store) -> None:
    """Write this environment into the store: as JSON to compare, and as a file for conda or pip."""
    own = this_environment()
    described = store.root / "environments" / f"{own.key}.json"
    recipe = described.with_suffix(".yml" if own.conda else ".txt")
    if not recipe.exists():
        store.write(recipe, "".join(f"{line}\n" for line in _recipe(own)).encode())
    store.write_once(described, json.dumps(own._asdict(), indent=1).encode())


def _recipe(own: Environment) -> Iterator[str]:
    commit = own.product["commit"] or "unknown"
    yield f"# Then install {_PRODUCT} {own.product['version']} (commit {commit}) with pip's --no-deps."
    pins = [f"{name}=={version}" for name, version in own.pip.items() if name != "python"]
    if not own.conda:
        yield from (f"# For Python {own.pip['python']}.", *pins)
        return
    channels = {_channel(json.loads(path.read_bytes())) for path in _CONDA_FOLDER.glob("*-*-*.json")}
    yield from ("channels:", *(f"  - {name}" for name in sorted(channels - {""})), "dependencies:")
    yield from (f"  - {name}={build}" for name, build in own.conda.items())
    if pins:
        yield from ("  - pip:", *(f"    - {pin}" for pin in pins))


def _channel(package: Attributes) -> str:
    """Return the channel's name alone. The rest of a package's address may hold a site's credentials."""
    parts = str(package.get("url") or "").split("/")  # SCHEME://HOST/.../CHANNEL/PLATFORM/FILE
    return parts[-3] if len(parts) > 5 else ""


def describe_differences(store: Store, runs: list[Attributes]) -> list[str]:
    """Say how this process differs from the store's other environments, and from what computed `runs`."""
    own, machine, found = this_environment(), this_machine(), []
    for path in sorted(store.root.glob("environments/[!.]*.json")):
        with suppress(ValueError, KeyError, TypeError):  # a damaged description is no reason to stop
            found.append(_differences(Environment.read(path).flat(), own.flat()))
    for run in runs:
        if "environment" not in run:  # release 0.1.0 recorded only these versions
            earlier = run.get("versions", {})
            found.append(_differences(earlier, {name: versions().get(name, "absent") for name in earlier}))
    for name, label in (("cpu", "the CPU"), ("blas", "BLAS")):
        seen = {one[name] for run in runs for one in run.get("machines", ())}
        if seen and getattr(machine, name) not in seen:
            found.append(f"{label} was {' or '.join(sorted(seen))} and is {getattr(machine, name)}")
    return list(dict.fromkeys(filter(None, found)))


def _differences(then: Mapping[str, str], now: Mapping[str, str]) -> str:
    names = [name for name in {**now, **then} if then.get(name) != now.get(name)]
    names.sort(key=lambda name: not name.startswith(_NUMERICAL_PACKAGES))
    parts = [f"{name} was {then.get(name) or 'absent'} and is {now.get(name) or 'absent'}" for name in names]
    if len(parts) > _MAX_DIFFERENCES_SHOWN:
        parts[_MAX_DIFFERENCES_SHOWN:] = [f"and {len(parts) - _MAX_DIFFERENCES_SHOWN} more"]
    return "; ".join(parts)
