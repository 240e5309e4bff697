"""Turns one workload's runs into figures, checks them against its targets, and prints both."""

import statistics
from dataclasses import dataclass

from bench.contestants import LOCKSTEP, Run
from bench.workloads import Workload

FIRST_LOSS_TOLERANCE = 1e-4
# Rounding grows from step to step, but far less than a skipped or different update would show.
LATER_LOSS_TOLERANCE = 1e-2


@dataclass(frozen=True)
class Figures:
    seconds: float  # The median of all rounds' warm steps.
    tokens_per_second: float
    by_round: list[float]  # Seconds.
    peak_rss_bytes: int  # The largest of the rounds.


@dataclass(frozen=True)
class Verdict:
    claim: str
    value: float
    target: str
    met: bool


@dataclass(frozen=True)
class Report:
    figures: dict[str, Figures]
    verdicts: list[Verdict]
    runs: dict[str, list[Run]]


def summarise(workload: Workload, runs: list[Run]) -> Figures:
    seconds = statistics.median(step for run in runs for step in run.seconds)
    return Figures(
        seconds=seconds,
        tokens_per_second=workload.tokens / seconds,
        by_round=[statistics.median(run.seconds) for run in runs],
        peak_rss_bytes=max(run.peak_rss_bytes for run in runs),
    )


def ratios(ours: Figures, theirs: Figures) -> tuple[float, float]:
    """Lockstep's speed and peak RSS, as multiples of a peer's."""
    return ours.tokens_per_second / theirs.tokens_per_second, ours.peak_rss_bytes / theirs.peak_rss_bytes


def at_most(claim: str, value: float, most: float) -> Verdict:
    return Verdict(claim, value, f"at most {most:g}", value <= most)


def at_least(claim: str, value: float, least: float) -> Verdict:
    return Verdict(claim, value, f"at least {least:g}", value >= least)


def same_work(peer: str, ours: Run, theirs: Run) -> list[Verdict]:
    first, last = (abs(ours.losses[step] - theirs.losses[step]) for step in (0, -1))
    return [
        at_most(f"first loss apart from {peer}'s", first, FIRST_LOSS_TOLERANCE),
        at_most(f"last loss apart from {peer}'s", last, LATER_LOSS_TOLERANCE),
    ]


def make_report(workload: Workload, runs: dict[str, list[Run]]) -> Report:
    figures = {name: summarise(workload, rounds) for name, rounds in runs.items()}
    verdicts = []
    for peer in (name for name in runs if name != LOCKSTEP):
        verdicts += same_work(peer, runs[LOCKSTEP][0], runs[peer][0])
        speed, rss = ratios(figures[LOCKSTEP], figures[peer])
        if (least := workload.least_speedup.get(peer)) is not None:
            verdicts.append(at_least(f"speed over {peer}'s", speed, least))
        if (most := workload.most_rss.get(peer)) is not None:
            verdicts.append(at_most(f"peak RSS over {peer}'s", rss, most))
    return Report(figures, verdicts, runs)


def render(name: str, report: Report) -> str:
    row = "{:<10}{:>10}{:>10}{:>16}{:>11}{:>18}{:>16}"
    lines = [row.format(name, "tokens/s", "ms", "rounds", "peak RSS", "Lockstep's speed", "Lockstep's RSS")]
    for contestant, figures in report.figures.items():
        speed, rss = ratios(report.figures[LOCKSTEP], figures)
        cells = (
            f"{figures.tokens_per_second:.1f}",
            f"{1000 * figures.seconds:.0f}",
            f"{1000 * min(figures.by_round):.0f} to {1000 * max(figures.by_round):.0f}",
            f"{figures.peak_rss_bytes / 1e9:.2f} GB",
            f"{speed:.2f}x",
            f"{rss:.2f}x",
        )
        lines.append(row.format(contestant, *cells))
    return "\n".join([*lines, *map(render_verdict, report.verdicts)])


def render_verdict(verdict: Verdict) -> str:
    outcome = "met" if verdict.met else "MISSED"
    return f"  {outcome:<8}{verdict.claim}: {verdict.value:.3g} ({verdict.target})"
