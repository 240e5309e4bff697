"""`--version` and completion."""

import os
import pty
import re
import shutil
import subprocess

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


ZSH_SETUP = r"""
source <(lockstep completion zsh)
show() { print -r -- "<<$BUFFER>>"; exit }
zle -N show
bindkey '^X' show
"""


def after_a_tab(typed, folder):
    """The line that an interactive zsh shows once Tab is pressed."""
    (folder / ".zshrc").write_text(ZSH_SETUP)
    path = f"{os.path.dirname(LOCKSTEP)}:{os.environ['PATH']}"
    environment = os.environ | {"ZDOTDIR": str(folder), "PATH": path, "TERM": "dumb"}
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{typed}\t\x18".encode())
    shell = ["zsh", "--no-globalrcs", "-i"]
    shown = subprocess.check_output(
        shell, stdin=terminal, cwd=folder, env=environment, start_new_session=True, text=True, timeout=120
    )
    os.close(keyboard)
    os.close(terminal)
    return re.search("<<(.*)>>", shown)[1]


@pytest.mark.skipif(not shutil.which("zsh"), reason="needs zsh")
def test_zsh_completes(tmp_path):
    (tmp_path / "plays.txt").touch()
    lines = {
        "lockstep re": "lockstep rehearse ",
        "lockstep train --res": "lockstep train --restarts ",
        "lockstep train --ranks 2 pl": "lockstep train --ranks 2 plays.txt ",
        "lockstep train a.yaml parallel.ten": "lockstep train a.yaml parallel.tensor=",
        "lockstep train a.yaml data.train=pl": "lockstep train a.yaml data.train=plays.txt ",
    }
    assert {typed: after_a_tab(typed, tmp_path) for typed in lines} == lines
