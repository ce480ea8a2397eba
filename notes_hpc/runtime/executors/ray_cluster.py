"""Starting or joining Ray: on loopback, across a Slurm allocation, or by address.

Left to its defaults, Ray listens on every interface without authentication, and probes cloud metadata
addresses. Run as a module, this joins one node of an allocation to the head.
"""

import logging
import os
import re
import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from notes_hpc.errors import InputError
from notes_hpc.runtime.executors.base import environment
from notes_hpc.runtime.resources import allocated_cpus

_OBJECT_STORE_BYTES = 2**29  # only final designs pass through it; the default reserves 30% of the node
_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
_NO_REPORTING = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}


@contextmanager
def ray_cluster(workers: int, address: str | None) -> Iterator[int]:
    """Connect for the block, which is given the number of CPUs that workers may use."""
    if (ray := sys.modules.get("ray")) and ray.is_initialized():  # the caller's own cluster
        yield int(ray.cluster_resources().get("CPU", 1))
    elif address:
        with _existing(address) as cpus:
            yield cpus
    elif len(allocated_cpus()) > 1:
        with _allocation():
            yield sum(allocated_cpus())
    else:
        with _head(workers, None):
            yield workers


@contextmanager
def _existing(address: str) -> Iterator[int]:
    with environment(**_NO_REPORTING):
        import ray

        try:
            ray.init(address=address, **_QUIET)
        except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            raise InputError(f"cannot join the Ray cluster at {address}: {error}") from None
        try:
            yield int(ray.cluster_resources().get("CPU", 1))
        finally:
            ray.shutdown()


@contextmanager
def _head(cpus: int, node_address: str | None) -> Iterator[tuple[str, str]]:
    """A head behind a token, on loopback unless given an address. Gives its address and its folder."""
    with ExitStack() as stack:
        variables = {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1" if node_address else "0",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }
        stack.enter_context(environment(**variables, **_NO_REPORTING))
        import ray
        from ray._private import node, ray_constants

        # Ray reads those variables once, and the caller may have imported it already.
        stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", bool(node_address)))
        raylet: Any = ray._raylet
        raylet.Config.initialize("")
        raylet.AuthenticationTokenLoader.instance().reset_cache()
        # The API server starts even with the dashboard off, and it is what probes metadata addresses.
        stack.enter_context(mock.patch.object(node.Node, "start_api_server"))
        # Not TMPDIR: it may be long or shared, and socket paths end at 107 bytes.
        folder = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp", ignore_cleanup_errors=True)
        )
        stack.callback(ray.shutdown)
        context = ray.init(
            address="local",
            num_cpus=cpus,
            num_gpus=0,
            include_dashboard=False,
            object_store_memory=_OBJECT_STORE_BYTES,
            _temp_dir=folder,
            _node_ip_address=node_address or "127.0.0.1",
            **_QUIET,
        )
        yield context.address_info["gcs_address"], folder


@contextmanager
def _allocation() -> Iterator[None]:
    nodes = len(allocated_cpus())
    on_every_node = ["srun", f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1", "--overlap"]
    on_every_node += [
        "--whole",
        "--mpi=none",
        "--export=ALL",
        "--no-kill",
        "--kill-on-bad-exit=0",
        "--wait=0",
    ]
    with _head(0, _address_towards(_last_node_address())) as (address, folder):
        command = [*on_every_node, sys.executable, "-m", __name__, address]
        # In its own session, so that a signal for the driver's checkpoint does not end the workers first.
        step = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, process_group=0)
        try:
            yield
        finally:
            step.terminate()
            step.wait()
            subprocess.run([*on_every_node, "rm", "-rf", folder], stdin=subprocess.DEVNULL, check=False)


def _last_node_address() -> str:
    command = ["scontrol", "show", "node", os.environ["SLURM_JOB_NODELIST"]]
    return str(re.findall(r"NodeAddr=(\S+)", subprocess.check_output(command, text=True))[-1])


def _address_towards(host: str) -> str:
    """Our end of the route to another node. Ray would ask for the route to a public address."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((host, 9))  # sends nothing
        return str(probe.getsockname()[0])


def _join(address: str) -> None:
    options = {
        "address": address,
        "node-ip-address": _address_towards(address.rpartition(":")[0]),
        "num-cpus": allocated_cpus()[int(os.environ["SLURM_NODEID"])],
        "num-gpus": 0,
        "object-store-memory": _OBJECT_STORE_BYTES,
        # Zero means any free port: other jobs may share the node.
        "min-worker-port": 0,
        "max-worker-port": 0,
        "dashboard-agent-listen-port": 0,
    }
    arguments = [f"--{name}={value}" for name, value in options.items()]
    os.execv(sys.executable, [sys.executable, "-m", "ray.scripts.scripts", "start", "--block", *arguments])


if __name__ == "__main__":
    _join(sys.argv[1])
