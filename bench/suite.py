"""A benchmark that is no race of training steps."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.contestants import ROOT, BenchError, wait_for
from bench.report import Verdict


@dataclass(frozen=True)
class Outcome:
    table: list[list[str]]  # The first row is the heading.
    verdicts: list[Verdict]


Suite = Callable[[], Outcome]


@dataclass(frozen=True)
class Timed:
    result: Any  # What the command printed, as JSON.
    seconds: float
    peak_rss_bytes: int


def time_lockstep(*arguments: str | int | Path) -> Timed:
    """Runs a command with --json. A failed verdict is a result too."""
    command = [str(word) for word in (ROOT / "build" / "lockstep", *arguments, "--json")]
    with tempfile.TemporaryFile("w+") as output:
        start = time.perf_counter()
        child = subprocess.Popen(command, cwd=ROOT, stdout=output)
        rss = wait_for(child)
        seconds = time.perf_counter() - start
        output.seek(0)
        if text := output.read():
            return Timed(json.loads(text), seconds, rss)
    raise BenchError(f"{' '.join(command)} ended with status {child.returncode}")


def output_of(command: list[str], variables: dict[str, str]) -> str:
    ended = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)
    if ended.returncode != 0:
        log = (ended.stdout + ended.stderr)[-4000:]
        raise BenchError(f"{' '.join(command)} ended with status {ended.returncode}:\n{log}")
    return ended.stdout


def built(target: str) -> str:
    """The path of one of the benchmark's own programs, which the usual build leaves out."""
    output_of(["cmake", "--build", str(ROOT / "build"), "--target", target], {})
    return str(ROOT / "build" / target)


def as_markdown(table: list[list[str]]) -> str:
    heading, *rows = table
    return "\n".join(f"| {' | '.join(row)} |" for row in [heading, ["---"] * len(heading), *rows])
