"""Networks of a test's own, which reach nothing."""

import os
import shutil
import subprocess

import pytest

from support.runs import run_program

ISOLATED = ["unshare", "--map-root-user", "--net"]

# The start of a script. It joins its own host, 10.9.0.1, by the interface `cable` to a second,
# 10.9.0.2, on which `on_far` runs a command.
TWO_HOSTS = r"""
unshare --net sleep 180 &
far=$!
trap 'kill $far' EXIT
until [ "$(cat /proc/$far/comm)" = sleep ]; do sleep 0.01; done
on_far() { nsenter --net=/proc/$far/ns/net "$@"; }
ip link add name cable type veth peer name cable netns $far
ip address add 10.9.0.1/24 dev cable && ip link set cable up
on_far sh -c 'ip address add 10.9.0.2/24 dev cable && ip link set cable up && ip link set lo up'
"""


def run_isolated(script, arguments, variables=None):
    """Runs a bash script, which must succeed, in a new network namespace and with one thread."""
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin"])
    if not (shutil.which("unshare") and shutil.which("ip", path=path)):
        pytest.skip("needs unshare and ip")
    if subprocess.run([*ISOLATED, "true"], capture_output=True).returncode != 0:
        pytest.skip("this machine does not allow network namespaces")
    environment = {**os.environ, "PATH": path, "OMP_NUM_THREADS": "1", **(variables or {})}
    shell = ["bash", "-euc", f"ip link set lo up\n{script}", "bash"]
    return run_program(*ISOLATED, *shell, *arguments, env=environment, timeout=180)
