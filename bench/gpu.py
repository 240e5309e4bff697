"""bf16 training on one GPU, beside transformers on the same card."""

import json
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bench import contestants
from bench.arithmetic import llama_flops
from bench.contestants import LOCKSTEP, Run
from bench.gpu_cards import CUDA_LOCKSTEP, reason_to_skip, visible_cards
from bench.report import at_least, at_most, summarise
from bench.suite import Outcome
from bench.workloads import SMOLLM2_SHAPE, Files, Workload

PEER = "transformers"
ROUNDS = 3
LEAST_SPEEDUP = 1.3
LOSS_TOLERANCE = 5e-2  # The two round to bf16 in different places.

LLAMA_1B_SHAPE = SMOLLM2_SHAPE | {
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
GPU_WORKLOADS = {
    "SmolLM2-135M, 8 x 2048": Workload(SMOLLM2_SHAPE, 20, seq_length=2048, batch=8, precision="bf16"),
    "Llama 1B, 2 x 2048": Workload(LLAMA_1B_SHAPE, 20, seq_length=2048, batch=2, precision="bf16"),
}
HEADING = ["bf16 on one GPU", "trainer", "tokens/s", "MFU"]

# The makers' figures for dense bf16 products. The first that is a part of the card's name applies.
PEAK_TFLOPS = {
    "H100 PCIe": 756,
    "H100 NVL": 835,
    "H200 NVL": 835,
    "H100": 989,
    "H200": 989,
    "A100": 312,
    "B200": 2250,
    "L40S": 362,
}


@dataclass(frozen=True)
class Venue:
    program: Path
    device: str


def run_lockstep(workload: Workload, files: Files, venue: Venue, output: Path) -> int:
    recipe = contestants.lockstep_recipe(workload, files, output) | {"device": venue.device}
    path = output.with_suffix(".yaml")
    path.write_text(json.dumps(recipe, indent=2))
    return contestants.run_child([str(venue.program), "train", str(path)], {})


def run_peer(workload: Workload, files: Files, venue: Venue, output: Path) -> int:
    command = [sys.executable, "-m", "bench.gpu_peer", str(files.folder), str(output)]
    return contestants.run_child([*command, "--batch", str(workload.batch), "--device", venue.device], {})


def race(workload: Workload, venue: Venue, rounds: int) -> dict[str, list[Run]]:
    runs: dict[str, list[Run]] = {LOCKSTEP: [], PEER: []}
    with tempfile.TemporaryDirectory(dir=venue.program.parent, prefix="bench-") as folder:
        files = Files(Path(folder))
        contestants.prepare(workload, files)
        for _ in range(rounds):
            for name, run in ((LOCKSTEP, run_lockstep), (PEER, run_peer)):
                with tempfile.TemporaryDirectory(dir=folder) as scratch:
                    output = Path(scratch) / "output"
                    rss = run(workload, files, venue, output)
                    runs[name].append(contestants.read_run(name, workload, output, rss))
    return runs


def utilisation(flops_per_second: float, card: str) -> str:
    for model, tflops in PEAK_TFLOPS.items():
        if model in card:
            return f"{flops_per_second / (tflops * 1e12):.1%}"
    return f"{flops_per_second / 1e12:.1f} TFLOP/s of an unknown peak"


def judge(name: str, runs: dict[str, list[Run]], card: str) -> Outcome:
    """Its table has no heading."""
    workload = GPU_WORKLOADS[name]
    seconds = {trainer: summarise(workload, rounds).seconds for trainer, rounds in runs.items()}
    rows = [
        [
            f"{name} on {card}",
            trainer,
            f"{workload.tokens / step:,.0f}",
            utilisation(llama_flops(workload) / step, card),
        ]
        for trainer, step in seconds.items()
    ]
    apart = abs(runs[LOCKSTEP][0].losses[-1] - runs[PEER][0].losses[-1])
    verdicts = [
        at_most(f"{name}: last loss apart from the peer's", apart, LOSS_TOLERANCE),
        at_least(f"{name}: speed over the peer's", seconds[PEER] / seconds[LOCKSTEP], LEAST_SPEEDUP),
    ]
    return Outcome(rows, verdicts)


def measure() -> Outcome:
    if reason := reason_to_skip(gpus=1):
        return Outcome([HEADING, *([name, f"skipped: {reason}", "", ""] for name in GPU_WORKLOADS)], [])
    outcome = Outcome([HEADING], [])
    for name, workload in GPU_WORKLOADS.items():
        part = judge(name, race(workload, Venue(CUDA_LOCKSTEP, "cuda"), ROUNDS), visible_cards()[0])
        outcome.table.extend(part.table)
        outcome.verdicts.extend(part.verdicts)
    return outcome
