"""Races Lockstep against itself: long rows against short ones, and bf16 against fp32."""

import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

from bench import contestants
from bench.arithmetic import llama_flops
from bench.contestants import LOCKSTEP, ROOT, Run
from bench.report import Figures, at_least, at_most, ratios, summarise
from bench.suite import Outcome
from bench.turns import Entry, take_turns
from bench.workloads import SMOLLM2_SHAPE, Files, Workload

# A fifth of the layers, and an equally smaller vocabulary so that the head keeps its share.
FIFTH_OF_SMOLLM2 = SMOLLM2_SHAPE | {"num_hidden_layers": 6, "vocab_size": 9856}
# What "flat" and "only by attention's FLOPs" leave for noise.
SLACK = 1.05
LEAST_BF16_SPEED = 0.85
# oneDNN and Lockstep then use AVX-512 at most, without the later instructions for bf16.
WITHOUT_BF16 = {"ONEDNN_MAX_CPU_ISA": "AVX512_CORE"}


@dataclass(frozen=True)
class Variation:
    name: str
    workload: Workload
    environment: dict[str, str] = field(default_factory=dict)


def race(rounds: int, *variations: Variation) -> list[Figures]:
    runs: list[list[Run]] = [[] for _ in variations]
    with tempfile.TemporaryDirectory(dir=ROOT / "build", prefix="bench-") as folder:
        files = [Files(Path(folder) / str(index)) for index in range(len(variations))]
        for variation, own in zip(variations, files, strict=True):
            contestants.prepare(variation.workload, own)
        entries = [
            Entry(LOCKSTEP, each.workload, own, each.environment)
            for each, own in zip(variations, files, strict=True)
        ]
        for number in range(1, rounds + 1):
            print(f"  round {number} of {rounds}", file=sys.stderr)
            for done, run in zip(runs, take_turns(entries), strict=True):
                done.append(run)
    return [summarise(variation.workload, done) for variation, done in zip(variations, runs, strict=True)]


def table(title: str, *rows: tuple[Variation, Figures]) -> list[list[str]]:
    cells = [
        [
            variation.name,
            f"{llama_flops(variation.workload) / 1e9:.0f}",
            f"{1000 * figures.seconds:.0f}",
            f"{figures.peak_rss_bytes / 1e9:.2f} GB",
        ]
        for variation, figures in rows
    ]
    return [[title, "GFLOP", "ms a step", "peak RSS"], *cells]


def long_rows(rounds: int) -> Outcome:
    short = Variation("8 x 512", Workload(FIFTH_OF_SMOLLM2, timed_steps=3, batch=8, seq_length=512))
    long = Variation("1 x 4096", replace(short.workload, batch=1, seq_length=4096))
    of_short, of_long = race(rounds, short, long)
    speed, rss = ratios(of_long, of_short)
    more_flops = llama_flops(long.workload) / llama_flops(short.workload)
    verdicts = [
        at_most("peak RSS over short rows'", rss, SLACK),
        at_most("time for a FLOP over short rows'", 1 / speed / more_flops, SLACK),
    ]
    return Outcome(table("Rows", (short, of_short), (long, of_long)), verdicts)


def emulated_bf16(rounds: int) -> Outcome:
    fp32 = Variation("fp32", Workload(FIFTH_OF_SMOLLM2, timed_steps=6), WITHOUT_BF16)
    bf16 = Variation("bf16", replace(fp32.workload, precision="bf16"), WITHOUT_BF16)
    of_fp32, of_bf16 = race(rounds, fp32, bf16)
    speed, _ = ratios(of_bf16, of_fp32)
    verdict = at_least("speed over fp32's", speed, LEAST_BF16_SPEED)
    return Outcome(table("Without bf16 instructions", (fp32, of_fp32), (bf16, of_bf16)), [verdict])
