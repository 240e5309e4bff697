"""A draft's training step on dumped states, beside the PyTorch reference."""

import json
import statistics
import sys
import tempfile
from pathlib import Path

from bench import workloads
from bench.contestants import LOCKSTEP, PEERS, ROOT, WARM_UP_STEPS, Run, run_child
from bench.report import at_least, same_work
from bench.suite import Outcome

STEPS = WARM_UP_STEPS + 5
SEQ_LENGTH = 512
REPLY_LENGTH = 128
LEAST_SPEEDUP = 1.3


def recipe(folder: Path, output: Path) -> dict[str, object]:
    return {
        "task": "dflash",
        "output": str(output),
        "device": "cpu",
        "model": {"from": str(folder / "target")},
        "draft": {"from": str(folder / "draft"), "states": "offline", "dump": str(folder / "states")},
        "data": {"seq_length": SEQ_LENGTH, "shuffle": False},
        "train": {"steps": STEPS, "global_batch": 1, "clip_norm": workloads.CLIP_NORM},
        "optimizer": {
            "lr": workloads.LEARNING_RATE,
            "betas": workloads.BETAS,
            "eps": workloads.EPS,
            "weight_decay": workloads.WEIGHT_DECAY,
        },
        "checkpoint": {"every": 0},
    }


def run(contestant: str, folder: Path, output: Path) -> Run:
    if contestant == LOCKSTEP:
        (folder / "recipe.yaml").write_text(json.dumps(recipe(folder, output)))
        rss = run_child([str(ROOT / "build" / "lockstep"), "train", str(folder / "recipe.yaml")], {})
    else:
        peer = PEERS[contestant]
        command = [sys.executable, "-m", "bench.draft_peer", str(folder), "--output", str(output)]
        rss = run_child([*command, *peer.flags], peer.environment)
    steps = [json.loads(line) for line in (output / "metrics.jsonl").read_text().splitlines()]
    return Run([step["loss"] for step in steps], [step["seconds"] for step in steps[WARM_UP_STEPS:]], rss)


def measure(rounds: int) -> Outcome:
    runs: dict[str, list[Run]] = {LOCKSTEP: [], "stock": [], "tuned": []}
    with tempfile.TemporaryDirectory(dir=ROOT / "build", prefix="bench-") as scratch:
        folder = Path(scratch)
        run_child([sys.executable, "-m", "bench.draft_peer", scratch], {})
        for number in range(rounds):
            for name, done in runs.items():
                done.append(run(name, folder, folder / f"{name}-{number}"))

    seconds = {
        name: statistics.median(step for one in done for step in one.seconds) for name, done in runs.items()
    }
    table = [["Draft step", "Seconds", "Peak RSS", "Lockstep's speed"]]
    verdicts = []
    for name, done in runs.items():
        speedup = seconds[name] / seconds[LOCKSTEP]
        rss = max(one.peak_rss_bytes for one in done)
        table.append([name, f"{seconds[name]:.3f}", f"{rss / 1e9:.2f} GB", f"{speedup:.2f}x"])
        if name != LOCKSTEP:
            verdicts += same_work(name, runs[LOCKSTEP][0], done[0])
    speedup = seconds["stock"] / seconds[LOCKSTEP]
    verdicts.append(at_least("speed over stock's", speedup, LEAST_SPEEDUP))
    return Outcome(table, verdicts)
