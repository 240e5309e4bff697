"""Runs the commands in each page's `sh` blocks, in order, in a folder of small stand-in files."""

import contextlib
import functools
import os
import re
import shlex
import subprocess

import pytest

from manual import stand_ins
from support.runs import BUILD, ROOT, lockstep, run_program

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

# Commands that cannot run here. Lockstep's flags in them are still held against its help.
NOT_RUN = {
    r"^(\./run |tar |\S+/setup$)": "builds or installs, as tests/install does",
    r"^(torchrun|srun) |--slurm": "needs a cluster; tests/comm and tests/launch stand one in",
    r"^build-cuda/": "needs a GPU",
    r"(train|campaign) recipes/flux-mlperf|mlperf_flux1.yaml": "needs MLPerf's own data",
    r"train (flux_12b|dflash.yaml)|/mnt/models|Qwen1.5-MoE": "needs another project's checkout or model",
}
# Words added to a command, so that it takes seconds.
SHORTENED = {
    r"lockstep train .*--ranks 8$": "train.steps=2",
    r"lockstep train (recipes/smollm2-dflash)": "train.steps=12 schedule.decay_steps=2",
    r"lockstep train (?!.*(--ranks 8|smollm2-dflash))": "train.steps=10",
    r"launch recipes/streamed-draft-job": "training.train.steps=40",
    r"mlperf campaign": "train.steps=10",
    r"lockstep fit ": "--top 1",
}
# Commands whose verdict on the stand-ins is a failure, as the page says.
FAILING = r"campaign recipes/flux-tiny"


def is_whole(command):
    try:
        shlex.split(command, comments=True)
    except ValueError:
        return False
    return True


def commands_of(page):
    commands = []
    for block in re.findall(r"^```sh\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL):
        pending = ""
        for line in block.replace("\\\n", " ").splitlines():
            pending += re.sub(r"\s+# .*", "", line) + " "
            if is_whole(pending):
                commands.append(pending.strip())
                pending = ""
    return [command for command in commands if command]


@functools.cache
def help_of(*words):
    return lockstep(*words, "--help").stdout


def subcommands_in(help_text):
    return re.findall(r"^  (\w+) ", help_text.partition("SUBCOMMANDS:")[2], re.MULTILINE)


def assert_flags_exist(command):
    words = shlex.split(command)
    starts = [place for place, word in enumerate(words) if re.fullmatch(r"(build[\w-]*/)?lockstep", word)]
    if not starts:
        return
    path, rest = [], words[starts[0] + 1 :]
    while rest and rest[0] in subcommands_in(help_of(*path)):
        path.append(rest.pop(0))
    known = help_of(*path) + help_of(*path[:-1])
    assert [word for word in rest if word.startswith("--") and word not in known] == [], command


@pytest.mark.parametrize("page", [page for page in PAGES if commands_of(page)], ids=lambda page: page.stem)
def test_the_commands_of_a_page_run(page, tmp_path, request):
    commands = []
    for command in commands_of(page):
        if any(re.search(pattern, command) for pattern in NOT_RUN):
            assert_flags_exist(command)
        else:
            added = [words for pattern, words in SHORTENED.items() if re.search(pattern, command)]
            commands.append(" ".join([command, *added]))
    words = {part for command in commands for word in shlex.split(command) for part in word.split("=")}
    stand_ins.provide(tmp_path, words, lambda: request.getfixturevalue("corpus"))
    (tmp_path / "build").symlink_to(BUILD)
    variables = {"PATH": f"{BUILD}:{os.environ['PATH']}", "OMP_NUM_THREADS": "1"}
    options = {"cwd": tmp_path, "env": os.environ | variables}

    with contextlib.ExitStack() as background:
        for command in commands:
            if command.endswith("&"):
                server = background.enter_context(subprocess.Popen(shlex.split(command[:-1]), **options))
                background.callback(server.terminate)
            else:
                status = 1 if re.search(FAILING, command) else 0
                run_program("bash", "-euc", command, status=status, **options)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_links_of_a_page_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_readme_quotes_what_check_prints():
    excerpt = re.search(r"An excerpt:\n\n```\n(.*?)```", PAGES[0].read_text(), re.DOTALL)[1]
    printed = lockstep("check", "recipes/deepseek-v4-1t.yaml", "--ranks", 1024, "--memory", "64GB", cwd=ROOT)
    for line in excerpt.splitlines():
        assert line.removesuffix("…") in printed.stdout


def test_each_command_has_an_example_whose_flags_exist():
    paths = [()]
    for path in paths:
        text = help_of(*path)
        paths += [(*path, name) for name in subcommands_in(text)]
        example = " ".join(text.partition("Example")[2].split())
        assert " ".join(["lockstep", *path]) in example, path
        assert_flags_exist(example)
    assert ("prepare", "flux") in paths
