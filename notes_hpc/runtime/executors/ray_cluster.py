"""Starting or joining Ray: on loopback, across a Slurm allocation, or by address.

Left to its defaults, Ray listens on every interface without authentication, and probes cloud metadata
addresses. Run as a module, this joins one node of an allocation to the head.
"""

import logging
import os
import re
import secrets
import select
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple

import psutil

from notes_hpc.errors import InputError, RunError
from notes_hpc.numerics.memory import local_memory_bytes
from notes_hpc.numerics.variables import environment, outside_mpi
from notes_hpc.runtime import stop
from notes_hpc.runtime.resources import allocated_cpus

_OBJECT_STORE_BYTES = 2**29  # only final designs pass through it; the default reserves 30% of the node
_JOIN_SECONDS = 120.0
_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
_NO_REPORTING = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0",
    "GRPC_VERBOSITY": "ERROR",
}
# Ray gives a worker a minute to start, and a node's worth of them importing from a shared disk can take more.
_PATIENCE = {"RAY_worker_register_timeout_seconds": "600"}
# From Slurm 23.11, these would hold each node's one task to some of the job's cores, in spite of --whole.
_TASK_SIZE_VARIABLES = ("SLURM_CPUS_PER_TASK", "SRUN_CPUS_PER_TASK", "SLURM_TRES_PER_TASK")


class Cluster(NamedTuple):
    """A Ray cluster that this process is connected to."""

    cpus: int  # that workers may use
    lost_part: Callable[[], str | None] = lambda: None  # names a part that it needs and that has died


class _Head(NamedTuple):
    address: str
    folder: str
    lost_part: Callable[[], str | None]


@contextmanager
def ray_cluster(workers: int, address: str | None, worker_bytes: int) -> Iterator[Cluster]:
    """Connect for a block to the caller's cluster, to the one at `address`, or to a new one."""
    if (ray := sys.modules.get("ray")) and ray.is_initialized():
        yield Cluster(_cluster_cpus())
    elif address:
        with _existing(address) as cpus:
            yield Cluster(cpus)
    elif len(allocated_cpus()) > 1:
        with _allocation(worker_bytes) as cluster:
            yield cluster
    else:
        with _head(workers, None) as head:
            yield Cluster(workers, head.lost_part)


@contextmanager
def _existing(address: str) -> Iterator[int]:
    with environment(**_NO_REPORTING):
        import ray

        try:
            ray.init(address=address, **_QUIET)
        except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
            raise InputError(f"cannot join the Ray cluster at {address}: {error}") from None
        try:
            yield _cluster_cpus()
        finally:
            ray.shutdown()


def _replace(stack: ExitStack, owner: object, name: str, value: object) -> None:
    stack.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


@contextmanager
def _head(cpus: int, node_address: str | None) -> Iterator[_Head]:
    """Start a head behind a token, on loopback unless it is given an address."""
    with ExitStack() as stack:
        variables = {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray then never looks up an address of its own
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }
        if allocated_cpus():
            # Ray kills workers when the whole node is 95% full, though other jobs may have filled it.
            variables["RAY_memory_monitor_refresh_ms"] = "0"
        stack.enter_context(environment(**variables, **_NO_REPORTING, **_PATIENCE))
        stack.enter_context(outside_mpi())
        import ray
        from ray._private import node, ray_constants

        # Ray reads those variables once, and the caller may have imported it already.
        _replace(stack, ray_constants, "ENABLE_RAY_CLUSTER", False)
        raylet: Any = ray._raylet
        raylet.Config.initialize("")
        raylet.AuthenticationTokenLoader.instance().reset_cache()
        # The API server starts even with the dashboard off, and it is what probes metadata addresses.
        # The monitors serve autoscaling and log forwarding, and would only slow the start.
        for service in ("start_api_server", "start_monitor", "start_log_monitor"):
            _replace(stack, node.Node, service, lambda *_, **__: None)
        # Not TMPDIR: it may be long or shared, and socket paths end at 107 bytes.
        folder = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp", ignore_cleanup_errors=True)
        )
        # When Ray loses its head, it may end this process at once, with the status that means failed runs.
        stop.report_status(stop.EXIT_STATUS)
        stack.callback(stop.report_status, None)
        processes: set[psutil.Process] = set()
        stack.callback(_kill, processes)
        stack.callback(ray.shutdown)
        try:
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
        except Exception as error:  # Ray raises the base class when a node is slow to start
            raise RunError(f"Ray did not start, so try again or use another executor: {error}") from None
        head: Any = ray._private.worker._global_node
        processes |= _processes_of(head)
        stack.callback(lambda: processes.update(_processes_of(head)))
        yield _Head(
            context.address_info["gcs_address"],
            folder,
            lambda: next((f"Ray's head ({name})" for name, _ in head.dead_processes()), None),
        )


def _processes_of(node: Any) -> set[psutil.Process]:
    """Find a node's processes and their children. Ray's agents outlive a dead head by a minute."""
    found = set()
    for _, started in node.live_processes():
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(started.pid)
            found |= {process, *process.children(recursive=True)}
    return found


def _kill(processes: set[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess):  # psutil also raises this if another process now has the id
            process.kill()


@contextmanager
def _allocation(worker_bytes: int) -> Iterator[Cluster]:
    nodes = len(allocated_cpus())
    on_every_node = ["srun", f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1", "--overlap"]
    on_every_node += ["--mpi=none", "--export=ALL", "--no-kill", "--kill-on-bad-exit=0", "--wait=0"]
    # A site's default binding may hold a task, and so all its workers, to one core.
    on_every_node += ["--whole", "--cpu-bind=none"]
    with environment(**dict.fromkeys(_TASK_SIZE_VARIABLES)), _head(0, _own_address(on_every_node)) as head:
        command = [
            *on_every_node,
            sys.executable,
            "-m",
            __name__,
            head.address,
            head.folder,
            str(worker_bytes),
        ]
        # In its own process group, so that a signal to checkpoint does not end the workers first.
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, process_group=0
        ) as step:
            _await_nodes(step, nodes)
            yield Cluster(
                _cluster_cpus(), lambda: head.lost_part() if step.poll() is None else "Ray on the job's nodes"
            )


def _cluster_cpus() -> int:
    import ray

    return int(ray.cluster_resources().get("CPU", 1))


def _await_nodes(step: subprocess.Popen[bytes], nodes: int) -> None:
    """Wait for every node to join, or for at least one once time is up. Ray lists the head as a node too."""
    import ray

    deadline = time.monotonic() + _JOIN_SECONDS
    while len(ray.nodes()) <= (nodes if time.monotonic() < deadline else 1):
        if step.poll() is not None:
            raise RunError(f"Ray did not start on the allocation's nodes: srun ended with {step.returncode}")
        time.sleep(0.2)


def _own_address(on_every_node: list[str]) -> str:
    """Ask the job's last node at what address it sees this one. A site may hide `scontrol show node`."""
    command = [*on_every_node, "--label", "printenv", "SLURM_LAUNCH_NODE_IPADDR"]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    if not (answers := re.findall(r"^ *(\d+): (\S+)$", result.stdout, re.MULTILINE)):
        raise RunError(f"srun cannot start Ray on the allocation's nodes: {result.stderr.strip()}")
    return str(max(answers, key=lambda answer: int(answer[0]))[1])


def _address_towards(host: str) -> str:
    """Find this node's address on the route to `host`. Ray would use the route to a public address."""
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        probe.connect((host, 9))  # sends nothing
        return str(probe.getsockname()[0])


def _join(address: str, folder: str, worker_bytes: str) -> None:
    """Run one node until the driver ends. `ray start` refuses to run with its address look-up off."""
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    index = int(os.environ["SLURM_NODEID"])
    parameters = RayParams(
        gcs_address=address,
        node_ip_address=_address_towards(address.rpartition(":")[0]),
        num_cpus=min(allocated_cpus()[index], max(1, local_memory_bytes() // int(worker_bytes))),
        num_gpus=0,
        object_store_memory=_OBJECT_STORE_BYTES,
        include_log_monitor=False,  # type: ignore[arg-type]
        # Nodes that share /tmp would race for the default names.
        raylet_socket_name=f"{folder}/raylet-{index}",
        plasma_store_socket_name=f"{folder}/plasma-{index}",
        # Zero means any free port: other jobs may share the node.
        node_manager_port=0,
        min_worker_port=0,
        max_worker_port=0,
        dashboard_agent_listen_port=0,
    )
    node = Node(parameters, head=False, shutdown_at_exit=True, spawn_reaper=True)
    processes = _processes_of(node)
    stop.reclaim_signals()  # a grace time begins with SIGTERM
    # The input ends when the driver closes it, or dies.
    while not (stop.requested() or node.dead_processes() or select.select([sys.stdin], [], [], 0.5)[0]):
        pass
    _kill(processes | _processes_of(node))
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _join(*sys.argv[1:])
