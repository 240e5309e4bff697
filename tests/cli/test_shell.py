"""`--version` and completion."""

import re

import pytest
import torch

from support.runs import LOCKSTEP, lockstep, run_program

COMPLETE = r"""
source <("$1" completion bash)
shift
COMP_WORDS=(lockstep "$@")
COMP_CWORD=$#
_lockstep
echo "${COMPREPLY[*]}"
"""


def test_the_version_names_libtorch():
    lines = lockstep("--version").stdout.splitlines()
    assert re.fullmatch(r"lockstep \d+\.\d+\.\d+", lines[0])
    assert torch.__version__.split("+")[0] in lines[1]


@pytest.mark.parametrize(
    ("words", "offered"),
    [
        (["re"], "rehearse"),
        (["prepare", ""], "text flux states"),
        (["train", "--res"], "--restarts"),
        (["train", "--ranks", "2", "re"], ""),  # With nothing offered, the shell lists files.
        (["train", "a.yaml", "parallel.ten"], "parallel.tensor="),
        (["prepare", "text", "a.txt", "--loss-on", ""], "replies all"),
        (["mlperf", "check", "--rules"], "--rules --ruleset"),
    ],
)
def test_bash_completes(words, offered):
    assert run_program("bash", "-c", COMPLETE, "bash", LOCKSTEP, *words).stdout.strip() == offered
