"""The time and memory that `check` and `rehearse` take on the trillion-parameter recipe."""

import os
import statistics
from pathlib import Path

from bench.contestants import ROOT
from bench.report import Verdict, at_most
from bench.suite import Outcome, Timed, time_lockstep

HEADING = ["Command", "Seconds", "Peak RSS"]


def recipe() -> Path:
    """MindFormers' own file if the corpus is there, and otherwise its native counterpart."""
    corpus = ROOT / os.environ.get("LOCKSTEP_CORPUS", "../shared/corpus")
    original = corpus / "mindformers" / "deepseek_v4_1024.yaml"
    return original if original.exists() else ROOT / "recipes" / "deepseek-v4-1t.yaml"


def median_run(command: str, options: str, rounds: int) -> tuple[list[str], Timed]:
    runs = [time_lockstep(command, recipe(), *options.split()) for _ in range(rounds)]
    seconds = statistics.median(run.seconds for run in runs)
    rss = max(run.peak_rss_bytes for run in runs)
    row = [f"`{command} {recipe().name} {options}`", f"{seconds:.1f}", f"{rss / 1e9:.2f} GB"]
    return row, Timed(runs[0].result, seconds, rss)


def passes(claim: str, run: Timed) -> Verdict:
    return Verdict(f"{claim} passes", float(run.result["passed"]), "1", run.result["passed"])


def check() -> Outcome:
    outcome = Outcome([HEADING], [])
    for options in ("--ranks 1024", "--ranks 16384", "train.global_batch=16384 --ranks 16384"):
        row, run = median_run("check", options, rounds=5)
        outcome.table.append(row)
        outcome.verdicts.append(passes(f"check {options}", run))
        outcome.verdicts.append(at_most(f"seconds of check {options}", run.seconds, 3))
        outcome.verdicts.append(at_most(f"GB of check {options}", run.peak_rss_bytes / 1e9, 1))
    return outcome


def rehearse() -> Outcome:
    row, run = median_run("rehearse", "--ranks 1024", rounds=3)
    return Outcome([HEADING, row], [passes("rehearse", run), at_most("seconds", run.seconds, 60)])


def rehearse_full() -> Outcome:
    row, run = median_run("rehearse", "--full --ranks 1024", rounds=1)
    verdicts = [
        passes("rehearse --full", run),
        at_most("minutes", run.seconds / 60, 20),
        at_most("GB", run.peak_rss_bytes / 1e9, 16),
    ]
    if worst := run.result["worst"]:
        verdicts.append(at_most(f"error of {worst['name']}", worst["error"], worst["allowed"]))
    return Outcome([HEADING, row], verdicts)
