import ipaddress
import os
import re
import subprocess
import sys

import psutil
from harness import cli, fingerprint

from notes_hpc import run

# Ray is imported first, as it may be in a user's script, which must not switch the safeguards off.
HOLD_A_CLUSTER = """
import os, sys, ray
from notes_hpc.runtime.executors.ray_cluster import ray_cluster
with ray_cluster(1, None, 1):
    print(ray.get_runtime_context().gcs_address, os.environ["RAY_AUTH_TOKEN"], flush=True)
    sys.stdin.read()
"""
# As on a cluster that lacks notes-hpc.
START_BROKEN_WORKERS = """
import sys
from notes_hpc.runtime.executors import ray_actors, ray_cluster
class Broken:
    def start(self):
        import absent_from_the_cluster
ray_actors.Worker = Broken
with ray_cluster.ray_cluster(1, sys.argv[1], 1), ray_actors.RayExecutor(1) as executor:
    while not executor.idle:
        executor.collect(1)
"""
KNOCK = "import sys, ray; ray._raylet.GcsClient(address=sys.argv[1]).get_all_node_info(timeout=5)"


def is_loopback(address):
    parsed = ipaddress.ip_address(address)
    return (getattr(parsed, "ipv4_mapped", None) or parsed).is_loopback


def test_local_ray_stays_on_loopback_behind_a_token_and_can_be_joined_with_it(write_job, out, tmp_path):
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": os.environ | {"PMI_RANK": "0"}}
    with subprocess.Popen([sys.executable, "-c", HOLD_A_CLUSTER], text=True, **options) as holder:
        address, token = holder.stdout.readline().split()
        family = [psutil.Process(holder.pid), *psutil.Process(holder.pid).children(recursive=True)]
        ends = [
            end.ip for process in family for link in process.net_connections() for end in link[3:5] if end
        ]
        assert ends
        assert all(map(is_loopback, ends)), ends
        assert not any("dashboard.py" in " ".join(process.cmdline()) for process in family)
        # A worker that starts PETSc must not take itself for the rank that srun launched.
        assert not any("PMI_RANK" in process.environ() for process in family[1:])

        loopback = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        impatient = {"RAY_py_gcs_connect_timeout_s": "2", "RAY_nums_py_gcs_reconnect_retry": "1"}
        variables = os.environ | loopback | impatient
        stranger = subprocess.run(
            [sys.executable, "-c", KNOCK, address], env=variables, capture_output=True, check=False
        )
        assert stranger.returncode
        assert b"token" in stranger.stderr.lower()

        credentials = loopback | {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}
        assert (
            "Ray workers: 1"
            in cli("run", write_job(), "--out", out, "--ray-address", address, variables=credentials).stderr
        )
        command = [sys.executable, "-c", START_BROKEN_WORKERS, address]
        broken = subprocess.run(command, env=os.environ | credentials, capture_output=True, check=False)
        assert re.search(b"fail as they start: .*absent_from_the_cluster", broken.stderr)
    run(write_job(), tmp_path / "serial")
    assert fingerprint(out) == fingerprint(tmp_path / "serial")
