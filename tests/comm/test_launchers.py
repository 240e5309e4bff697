"""Ranks started by other launchers. Each case has a network of its own that reaches nothing."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

# Started as a rank, this test joins the world that its variables describe. It needs three ranks.
RANK = [
    str(Path(__file__).parents[2] / "build/tests/comm_test"),
    "--gtest_filter=Conformance/1.OperationsInFlightMayBeWaitedForInAnyOrder",
]
ISOLATED = ["unshare", "--map-root-user", "--net"]

# Two hosts joined by a cable. Ranks 0 and 1 run on the near one, and rank 2 on the far one.
TWO_HOSTS = r"""
unshare --net sleep 120 &
far=$!
trap 'kill $far' EXIT
until [ "$(cat /proc/$far/comm)" = sleep ]; do sleep 0.01; done
on_far() { nsenter --net=/proc/$far/ns/net "$@"; }
ip link add name cable type veth peer name cable netns $far
ip address add 10.9.0.1/24 dev cable && ip link set cable up
on_far sh -c 'ip address add 10.9.0.2/24 dev cable && ip link set cable up && ip link set lo up'

SLURM_PROCID=0 SLURM_NODEID=0 SLURM_LOCALID=0 "$@" & first=$!
SLURM_PROCID=1 SLURM_NODEID=0 SLURM_LOCALID=1 "$@" & second=$!
on_far env SLURM_PROCID=2 SLURM_NODEID=1 SLURM_LOCALID=0 "$@"
wait $first
wait $second
"""
SLURM_STEP = {
    "SLURM_JOB_ID": "71",
    "SLURM_STEP_ID": "0",
    "SLURM_STEP_NUM_TASKS": "3",
    "SLURM_STEP_NODELIST": "10.9.0.[1-2]",
    "SLURM_STEP_TASKS_PER_NODE": "2,1",
}


def run_isolated(script, arguments, variables):
    path = os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin"])
    if not (shutil.which("unshare") and shutil.which("ip", path=path)):
        pytest.skip("needs unshare and ip")
    if subprocess.run([*ISOLATED, "true"], capture_output=True).returncode != 0:
        pytest.skip("this machine does not allow network namespaces")
    result = subprocess.run(
        [*ISOLATED, "bash", "-euc", f"ip link set lo up\n{script}", "bash", *arguments],
        env={**os.environ, "PATH": path, "OMP_NUM_THREADS": "1", **variables},
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("[ RUN      ]") == 3
    return result


def test_torchrun_starts_ranks_on_its_own_store():
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
    run_isolated('"$@"', [*torchrun, "--nproc-per-node=3", "--no-python", *RANK], {})


@pytest.mark.parametrize("interface", ["", "cable"])
def test_the_variables_of_srun_join_two_hosts(interface):
    result = run_isolated(TWO_HOSTS, RANK, {**SLURM_STEP, "GLOO_SOCKET_IFNAME": interface})
    assert result.stderr == ""
