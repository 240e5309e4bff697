"""Ranks started by other launchers. Each case has a network of its own that reaches nothing."""

import sys

import pytest

from support.networks import TWO_HOSTS, run_isolated
from support.runs import BUILD

# Started as a rank, this test joins the world that its variables describe. It needs three ranks.
RANK = [
    str(BUILD / "tests/comm_test"),
    "--gtest_filter=Conformance/1.OperationsInFlightMayBeWaitedForInAnyOrder",
]

# Ranks 0 and 1 run on the near host, and rank 2 on the far one.
THREE_TASKS = r"""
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


def run_ranks(script, arguments, variables):
    result = run_isolated(script, arguments, variables)
    assert result.stdout.count("[ RUN      ]") == 3
    return result


def test_torchrun_starts_ranks_on_its_own_store():
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1"]
    run_ranks('"$@"', [*torchrun, "--nproc-per-node=3", "--no-python", *RANK], {})


@pytest.mark.parametrize("interface", ["", "cable"])
def test_the_variables_of_srun_join_two_hosts(interface):
    result = run_ranks(TWO_HOSTS + THREE_TASKS, RANK, {**SLURM_STEP, "GLOO_SOCKET_IFNAME": interface})
    assert result.stderr == ""
