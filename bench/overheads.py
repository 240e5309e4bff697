"""Times what is no training step: the start of a run, and an asynchronous save."""

import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bench.contestants import LOCKSTEP, PEERS, ROOT, BenchError, run_child
from bench.ranks import BINARY, model_and_rows, train_command
from bench.report import FIRST_LOSS_TOLERANCE, Verdict, at_most
from bench.suite import Outcome
from bench.workloads import THREADS, WORKLOADS, Files, Workload

WORKLOAD = WORKLOADS["dense"]

START_PEER = "tuned"
MOST_START_SHARE = 0.5

SAVE_EVERY = 4
# The first maps the memory for its copy, and the second removes the first.
SAVED_STEPS = (SAVE_EVERY, 2 * SAVE_EVERY)
MOST_SAVE_SHARE = 0.25


@dataclass(frozen=True)
class Start:
    seconds: float  # From the command to the end of the first step.
    step_seconds: float
    loss: float


def time_start(contestant: str, workload: Workload, files: Files, prepared: Path) -> Start:
    with tempfile.TemporaryDirectory(dir=files.folder) as scratch:
        output = Path(scratch) / "output"
        if contestant == LOCKSTEP:
            command = train_command(workload, files, output, "train.steps=1", f"data.train={prepared}")
            environment = {}
        else:
            peer = PEERS[contestant]
            command = [sys.executable, "-m", "bench.peer", str(files.folder), str(output), *peer.flags]
            environment = peer.environment
        started = time.time()
        run_child(command, environment)
        # Each writes this file for the last time when its one step ends.
        metrics = output / "metrics.jsonl"
        step = json.loads(metrics.read_text())
        return Start(metrics.stat().st_mtime - started, step["seconds"], step["loss"])


def judge_start(starts: dict[str, list[Start]]) -> Outcome:
    seconds = {name: statistics.median(start.seconds for start in done) for name, done in starts.items()}
    table = [["Start", "seconds to the end of step 1", "rounds", "of which the step"]]
    for name, done in starts.items():
        rounds = [start.seconds for start in done]
        step = statistics.median(start.step_seconds for start in done)
        table.append([name, f"{seconds[name]:.2f}", f"{min(rounds):.2f} to {max(rounds):.2f}", f"{step:.2f}"])
    apart = abs(starts[LOCKSTEP][0].loss - starts[START_PEER][0].loss)
    verdicts = [
        at_most(f"first loss apart from {START_PEER}'s", apart, FIRST_LOSS_TOLERANCE),
        at_most(f"time over {START_PEER}'s", seconds[LOCKSTEP] / seconds[START_PEER], MOST_START_SHARE),
    ]
    return Outcome(table, verdicts)


def take_starts(workload: Workload, rounds: int) -> dict[str, list[Start]]:
    starts: dict[str, list[Start]] = {LOCKSTEP: [], START_PEER: []}
    with model_and_rows(workload, workload.batch) as files:
        prepared = files.folder / "prepared"
        run_child([BINARY, "prepare", "text", str(files.rows), "--output", str(prepared)], {})
        os.sync()
        for number in range(1, rounds + 1):
            for name, done in starts.items():
                print(f"  round {number} of {rounds}: {name}", file=sys.stderr)
                done.append(time_start(name, workload, files, prepared))
    return starts


def start_up(rounds: int) -> Outcome:
    return judge_start(take_starts(WORKLOAD, rounds))


@dataclass(frozen=True)
class SavingRun:
    """Times are on the clock of files."""

    step_ends: dict[int, float]  # By step.
    published: dict[int, float]  # When the checkpoint of a step got its manifest.

    def steps_touched_by(self, saved: int) -> range:
        """Each counts from the end of the one before. The first has the copy, the last the publishing."""
        last_written = max(step for step, end in self.step_ends.items() if end <= self.published[saved])
        return range(saved + 1, last_written + 2)

    def seconds_of(self, step: int) -> float:
        return self.step_ends[step] - self.step_ends[step - 1]


def watch_saves(command: list[str], checkpoints: Path) -> SavingRun:
    """Notes when each step is announced, and ends the run in the step after the last save is published."""
    variables = os.environ | {"OMP_NUM_THREADS": str(THREADS), "MKL_NUM_THREADS": str(THREADS)}
    run, log = SavingRun({}, {}), []
    with subprocess.Popen(command, cwd=ROOT, env=variables, stderr=subprocess.PIPE, text=True) as child:
        for line in child.stderr or ():
            log.append(line)
            step = len(run.step_ends) + 1
            if not line.startswith(f"step {step}/"):
                continue
            run.step_ends[step] = time.time()
            for saved in SAVED_STEPS:
                with suppress(FileNotFoundError):
                    run.published[saved] = (checkpoints / f"step-{saved}" / "manifest.json").stat().st_mtime
            if run.published.get(SAVED_STEPS[-1], math.inf) < run.step_ends[step]:
                child.kill()
                return run
    raise BenchError(f"{' '.join(command)} ended before its last save:\n{''.join(log)[-4000:]}")


def judge_saves(run: SavingRun) -> Outcome:
    touched = {saved: run.steps_touched_by(saved) for saved in run.published}
    quiet = set(run.step_ends).difference([1], *touched.values())
    usual = statistics.median(run.seconds_of(step) for step in quiet)
    table = [["Asynchronous save", "seconds of the steps it touches", "lost", f"of a step of {usual:.2f} s"]]
    shares = []
    for saved, steps in touched.items():
        seconds = [run.seconds_of(step) for step in steps]
        lost = sum(seconds) - usual * len(seconds)
        shares.append(lost / usual)
        each = ", ".join(f"{one:.2f}" for one in seconds)
        table.append([f"after step {saved}", each, f"{lost:.2f}", f"{shares[-1]:.0%}"])
    share = statistics.mean(shares)
    claim = "time lost to a save, in steps"
    return Outcome(table, [Verdict(claim, share, f"under {MOST_SAVE_SHARE:g}", share < MOST_SAVE_SHARE)])


def run_with_saves(workload: Workload) -> SavingRun:
    # However slow the disk, a save is published when the next comes due.
    steps = SAVED_STEPS[-1] + SAVE_EVERY + 1
    settings = [f"train.steps={steps}", f"checkpoint={{every: {SAVE_EVERY}, async: true, keep: 1}}"]
    with model_and_rows(workload, steps * workload.batch) as files:
        os.sync()
        output = files.folder / "output"
        return watch_saves(train_command(workload, files, output, *settings), output / "checkpoints")


def saving() -> Outcome:
    return judge_saves(run_with_saves(WORKLOAD))
