"""Races a training step of a small Flux against diffusers."""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from bench import workloads
from bench.contestants import LOCKSTEP, PEERS, ROOT, WARM_UP_STEPS, BenchError, Run, run_child
from bench.report import at_least, at_most
from bench.suite import Outcome

TEXT_WIDTH = 512
POOLED_WIDTH = 128
# The benchmark's blocks, one double to two single, and its 256 text and 256 image tokens.
CONFIG = {
    "num_layers": 2,
    "num_single_layers": 4,
    "num_attention_heads": 4,
    "attention_head_dim": 64,
    "axes_dims_rope": [8, 28, 28],
    "joint_attention_dim": TEXT_WIDTH,
    "pooled_projection_dim": POOLED_WIDTH,
}
TEXT_TOKENS = 256
LATENT_SIDE = 32
STEPS = WARM_UP_STEPS + 16
CONTESTANTS = [LOCKSTEP, "stock", "tuned"]
LEAST_SPEEDUP = 1.25
# The contestants share their weights and samples, but each draws its own noise and times.
LOSS_TOLERANCE = 0.03

BINARY = str(ROOT / "build" / "lockstep")
PEER = [sys.executable, "-m", "bench.flux_peer"]


def prepare(folder: Path) -> None:
    flags: dict[str, list[int | Path]] = {
        "--synthetic": [STEPS * workloads.BATCH],
        "--text-tokens": [TEXT_TOKENS],
        "--text-width": [TEXT_WIDTH],
        "--pooled-width": [POOLED_WIDTH],
        "--latent-size": [LATENT_SIDE, LATENT_SIDE],
        "--output": [folder / "data"],
    }
    words = [str(word) for flag, values in flags.items() for word in (flag, *values)]
    run_child([BINARY, "prepare", "flux", *words], {})
    run_child([*PEER, "save", str(folder)], {}, json.dumps(CONFIG))


def lockstep_recipe(folder: Path, output: Path) -> dict[str, object]:
    return {
        "task": "flux",
        "output": str(output),
        "device": "cpu",
        "precision": "fp32",
        "model": {"from": str(folder / "model")},
        "flux": {"text_tokens": TEXT_TOKENS, "latent_size": [LATENT_SIDE] * 2, "prompt_dropout": 0},
        "data": {"train": str(folder / "data" / "train"), "shuffle": False},
        "train": {
            "steps": STEPS,
            "global_batch": workloads.BATCH,
            "micro_batch": workloads.BATCH,
            "clip_norm": workloads.CLIP_NORM,
        },
        "optimizer": {
            "lr": workloads.LEARNING_RATE,
            "betas": workloads.BETAS,
            "eps": workloads.EPS,
            "weight_decay": workloads.WEIGHT_DECAY,
        },
        "checkpoint": {"every": 0},
    }


def run(contestant: str, folder: Path) -> Run:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        output = Path(scratch) / "output"
        if contestant == LOCKSTEP:
            recipe = Path(scratch) / "recipe.yaml"
            recipe.write_text(json.dumps(lockstep_recipe(folder, output), indent=2))
            rss = run_child([BINARY, "train", str(recipe)], {})
        else:
            peer = PEERS[contestant]
            rss = run_child([*PEER, "train", str(folder), str(output), *peer.flags], peer.environment)
        steps = [json.loads(line) for line in (output / "metrics.jsonl").read_text().splitlines()]
    if len(steps) != STEPS:
        raise BenchError(f"{contestant} ran {len(steps)} steps, not {STEPS}")
    return Run([step["loss"] for step in steps], [step["seconds"] for step in steps[WARM_UP_STEPS:]], rss)


def judge(runs: dict[str, list[Run]]) -> Outcome:
    seconds = {name: statistics.median(s for run in done for s in run.seconds) for name, done in runs.items()}
    losses = {name: statistics.mean(done[0].losses) for name, done in runs.items()}
    table = [["Flux", "ms a step", "rounds", "mean loss", "peak RSS", "Lockstep's speed"]]
    verdicts = []
    for name, done in runs.items():
        rounds = [1000 * statistics.median(run.seconds) for run in done]
        speedup = seconds[name] / seconds[LOCKSTEP]
        table.append(
            [
                name,
                f"{1000 * seconds[name]:.0f}",
                f"{min(rounds):.0f} to {max(rounds):.0f}",
                f"{losses[name]:.3f}",
                f"{max(run.peak_rss_bytes for run in done) / 1e9:.2f} GB",
                f"{speedup:.2f}x",
            ]
        )
        if name == LOCKSTEP:
            continue
        apart = abs(losses[LOCKSTEP] / losses[name] - 1)
        verdicts.append(at_most(f"mean loss apart from {name}'s, as a share", apart, LOSS_TOLERANCE))
        least = LEAST_SPEEDUP if name == "stock" else 1
        verdicts.append(at_least(f"speed over {name}'s", speedup, least))
    return Outcome(table, verdicts)


def measure(rounds: int) -> Outcome:
    runs: dict[str, list[Run]] = {name: [] for name in CONTESTANTS}
    with tempfile.TemporaryDirectory(dir=ROOT / "build", prefix="bench-") as folder:
        prepare(Path(folder))
        for number in range(1, rounds + 1):
            for name, done in runs.items():
                print(f"  round {number} of {rounds}: {name}", file=sys.stderr)
                done.append(run(name, Path(folder)))
    return judge(runs)
