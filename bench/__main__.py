"""Measures Lockstep, beside its peers where it has any. Exits with 1 if a target is missed."""

import argparse
import dataclasses
import json
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from bench import (
    contestants,
    conversion,
    draft,
    flux,
    gpu,
    growth,
    overheads,
    preflight,
    ranks,
    transport,
    variations,
)
from bench.arithmetic import fma_peak, share_of_peak
from bench.chart import write_chart
from bench.contestants import LOCKSTEP, PEERS, ROOT, BenchError, Run
from bench.memory_forecast import memory_forecast
from bench.report import Report, make_report, render, render_verdict
from bench.suite import Outcome, Suite, as_markdown
from bench.turns import Entry, take_turns
from bench.workloads import THREADS, WORKLOADS, Files, Workload

FORMAT_VERSION = 1
# These take the number of rounds.
RACES: dict[str, Callable[[int], Outcome]] = {
    "long": variations.long_rows,
    "bf16": variations.emulated_bf16,
    "start": overheads.start_up,
    "draft": draft.measure,
    "flux": flux.measure,
}
SUITES: dict[str, Suite] = {
    "ranks": ranks.against_peers,
    "scaling": ranks.scaling,
    "save": overheads.saving,
    "transport": transport.measure,
    "growth": growth.measure,
    "gpu": gpu.measure,
    "check": preflight.check,
    "memory": memory_forecast,
    "rehearse": preflight.rehearse,
    "rehearse-full": preflight.rehearse_full,
}


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./run bench", description=__doc__)
    names = [*WORKLOADS, *RACES, *SUITES, conversion.NAME]
    parser.add_argument("--workloads", nargs="+", choices=names, default=names)
    parser.add_argument(
        "--convert-gb",
        type=float,
        default=4,
        help="size of the checkpoint to convert; the disk needs three times that (default: 4)",
    )
    parser.add_argument(
        "--peers",
        nargs="*",
        choices=PEERS,
        help="stock: transformers with SDPA and AdamW; tuned: with fused AdamW and malloc settings; "
        "compiled: tuned, with torch.compile (default: those that the workload has targets for)",
    )
    parser.add_argument("--rounds", type=int, default=3, help="runs of each contestant (default: 3)")
    parser.add_argument(
        "--json",
        type=Path,
        default=ROOT / "build" / "bench.json",
        help="for every figure; the chart goes beside it (default: build/bench.json)",
    )
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error(f"--rounds must be at least 1, not {options.rounds}")
    if not options.convert_gb > 0:
        parser.error(f"--convert-gb must be above 0, not {options.convert_gb}")
    return options


def measure(workload: Workload, peers: list[str], rounds: int) -> Report:
    runs: dict[str, list[Run]] = {name: [] for name in [LOCKSTEP, *peers]}
    peaks = []
    with tempfile.TemporaryDirectory(dir=ROOT / "build", prefix="bench-") as folder:
        files = Files(Path(folder))
        contestants.prepare(workload, files)
        entries = [Entry(name, workload, files) for name in runs]
        for number in range(1, rounds + 1):
            if workload.least_share_of_peak:
                peaks.append(fma_peak())
            print(f"  round {number} of {rounds}", file=sys.stderr)
            for name, run in zip(runs, take_turns(entries), strict=True):
                runs[name].append(run)
    report = make_report(workload, runs)
    if least := workload.least_share_of_peak:
        report.verdicts.append(share_of_peak(workload, report.figures[LOCKSTEP].seconds, peaks, least))
    return report


def run_and_print(name: str, options: argparse.Namespace) -> Report | Outcome:
    if name in WORKLOADS:
        workload = WORKLOADS[name]
        peers = list(workload.least_speedup) if options.peers is None else options.peers
        report = measure(workload, peers, options.rounds)
        print(render(name, report), end="\n\n", flush=True)
        return report
    if name in RACES:
        outcome = RACES[name](options.rounds)
    elif name in SUITES:
        outcome = SUITES[name]()
    else:
        outcome = conversion.measure(options.convert_gb, options.rounds)
    print(as_markdown(outcome.table), *map(render_verdict, outcome.verdicts), "", sep="\n", flush=True)
    return outcome


def save(reports: dict[str, Report | Outcome], path: Path) -> None:
    workloads = {name: dataclasses.asdict(report) for name, report in reports.items()}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        json.dumps({"version": FORMAT_VERSION, "threads": THREADS, "workloads": workloads}, indent=2)
    )


def main() -> int:
    options = parse_options()
    reports = {}
    for name in options.workloads:
        print(f"bench: {name}", file=sys.stderr)
        try:
            reports[name] = run_and_print(name, options)
        except BenchError as error:
            print(f"bench: {error}", file=sys.stderr)
            return 1
        save(reports, options.json)
        write_chart([options.json], options.json.with_suffix(".svg"))
    print(f"bench: every step's figures are in {options.json}", file=sys.stderr)
    return 0 if all(verdict.met for report in reports.values() for verdict in report.verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
