"""Times two ranks of one thread: against PyTorch's parallelism, and against one rank."""

import json
import statistics
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bench.contestants import KEEP_MEMORY, ROOT, BenchError, Run, lockstep_recipe, run_child
from bench.report import at_least, same_work
from bench.suite import Outcome
from bench.workloads import SMALL_DEEPSEEK_V3, SMOLLM2_SHAPE, Files, Workload

BINARY = str(ROOT / "build" / "lockstep")
MICRO_BATCHES = 16
# A first step of two micro-batches a rank touches all the memory that a full one does.
WARM_UP_BATCH = 4
ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
LEAST_SPEEDUP = 1.5


def batches_of(workload: Workload) -> list[int]:
    return [WARM_UP_BATCH] + [workload.batch] * workload.timed_steps


def dense(layers: int) -> dict[str, Any]:
    """SmolLM2's shape, with heads that two ranks can share."""
    return SMOLLM2_SHAPE | {"num_hidden_layers": layers, "num_attention_heads": 8, "num_key_value_heads": 4}


def train_command(workload: Workload, files: Files, output: Path, *overrides: str) -> list[str]:
    recipe = output.with_suffix(".yaml")
    recipe.write_text(json.dumps(lockstep_recipe(workload, files, output)))
    return [BINARY, "train", str(recipe), *overrides]


@dataclass(frozen=True)
class Lockstep:
    ranks: int
    overrides: tuple[str, ...] = ()

    def train(self, workload: Workload, files: Files, output: Path) -> int:
        """Returns the largest rank's peak RSS."""
        ramp = {"start": WARM_UP_BATCH, "increment": workload.batch - WARM_UP_BATCH, "samples": WARM_UP_BATCH}
        settings = [
            f"train.steps={len(batches_of(workload))}",
            "train.micro_batch=1",
            f"train.batch_ramp={json.dumps(ramp)}",
        ]
        command = train_command(workload, files, output, *settings, *self.overrides)
        return run_child([*command, "--ranks", str(self.ranks)], ONE_THREAD)


@dataclass(frozen=True)
class PyTorch:
    layout: str

    def train(self, workload: Workload, files: Files, output: Path) -> int:
        arguments = [self.layout, str(files.folder), str(output), *map(str, batches_of(workload))]
        environment = ONE_THREAD | KEEP_MEMORY | {"GLOO_SOCKET_IFNAME": "lo"}
        return run_child([sys.executable, "-m", "bench.ranks_peer", *arguments], environment)


Contestants = Mapping[str, Lockstep | PyTorch]

PEER_WORKLOAD = Workload(dense(layers=2), timed_steps=2, batch=MICRO_BATCHES)
PEER_CONTESTANTS: Contestants = {
    "shard 2": Lockstep(2, ("parallel.shard=2", "parallel.accumulation=whole")),
    "FSDP2": PyTorch("shard"),
    "tensor 2": Lockstep(2, ("parallel.tensor=2",)),
    "tensor plan": PyTorch("tensor"),
}
PEER_OF = {"shard 2": "FSDP2", "tensor 2": "tensor plan"}

# The head has the FLOPs of 7.2 layers, so nine are the fewest that two stages can balance.
DENSE_WORKLOAD = replace(PEER_WORKLOAD, config=dense(layers=9), timed_steps=1)
DENSE_CONTESTANTS: Contestants = {
    "data 2": Lockstep(2),
    "one rank": Lockstep(1),
    "pipeline 2": Lockstep(2, ("parallel.pipeline=2", 'parallel.stages=["0-7", "8"]')),
}
MOE_WORKLOAD = replace(PEER_WORKLOAD, config=SMALL_DEEPSEEK_V3, timed_steps=3)
MOE_CONTESTANTS: Contestants = {
    "one rank, MoE": Lockstep(1),
    "expert 2": Lockstep(2, ("parallel.expert=2",)),
}
# For each layout, the run that it is compared with and its least efficiency.
SCALING_TARGETS = {
    "data 2": ("one rank", 0.9),
    "pipeline 2": ("one rank", 0.8),
    "expert 2": ("one rank, MoE", 0.8),
}


@contextmanager
def model_and_rows(workload: Workload, rows: int) -> Iterator[Files]:
    with tempfile.TemporaryDirectory(dir=ROOT / "build", prefix="bench-") as folder:
        command = [sys.executable, "-m", "bench.prepare", folder, str(rows), str(workload.seq_length)]
        run_child(command, {}, json.dumps(workload.config))
        yield Files(Path(folder))


def run(contestant: Lockstep | PyTorch, workload: Workload, files: Files) -> Run:
    with tempfile.TemporaryDirectory(dir=files.folder) as scratch:
        output = Path(scratch) / "output"
        rss = contestant.train(workload, files, output)
        steps = [json.loads(line) for line in (output / "metrics.jsonl").read_text().splitlines()]
    if len(steps) != len(batches_of(workload)):
        raise BenchError(f"{contestant} ran {len(steps)} steps, not {len(batches_of(workload))}")
    seconds = [step["seconds"] for step in steps[1:]]
    return Run([step["loss"] for step in steps], seconds, rss)


def take_turns(contestants: Contestants, workload: Workload) -> dict[str, Run]:
    runs = {}
    with model_and_rows(workload, sum(batches_of(workload))) as files:
        for name, contestant in contestants.items():
            print(f"  {name}", file=sys.stderr)
            runs[name] = run(contestant, workload, files)
    return runs


def speedup(ours: Run, theirs: Run) -> float:
    return statistics.median(theirs.seconds) / statistics.median(ours.seconds)


def tabulate(runs: dict[str, Run], heading: str, ratios: dict[str, str]) -> list[list[str]]:
    table = [["One thread a rank", "tokens/s", "seconds of each step", "peak RSS of a rank", heading]]
    for name, done in runs.items():
        speed = PEER_WORKLOAD.tokens / statistics.median(done.seconds)
        steps = ", ".join(f"{seconds:.2f}" for seconds in done.seconds)
        table.append(
            [name, f"{speed:.0f}", steps, f"{done.peak_rss_bytes / 1e9:.2f} GB", ratios.get(name, "")]
        )
    return table


def judge_peers(runs: dict[str, Run]) -> Outcome:
    ratios, verdicts = {}, []
    for name, peer in PEER_OF.items():
        ratio = speedup(runs[name], runs[peer])
        ratios[name] = f"{ratio:.2f}x"
        verdicts += same_work(peer, runs[name], runs[peer])
        verdicts.append(at_least(f"{name}: speed over {peer}", ratio, LEAST_SPEEDUP))
    return Outcome(tabulate(runs, "over its peer", ratios), verdicts)


def judge_scaling(runs: dict[str, Run]) -> Outcome:
    ratios, verdicts = {}, []
    for name, (alone, least) in SCALING_TARGETS.items():
        efficiency = speedup(runs[name], runs[alone]) / 2
        ratios[name] = f"{efficiency:.0%}"
        verdicts += same_work(name, runs[alone], runs[name])
        verdicts.append(at_least(f"{name}: scaling efficiency", efficiency, least))
    return Outcome(tabulate(runs, "efficiency", ratios), verdicts)


def against_peers() -> Outcome:
    return judge_peers(take_turns(PEER_CONTESTANTS, PEER_WORKLOAD))


def scaling() -> Outcome:
    runs = take_turns(DENSE_CONTESTANTS, DENSE_WORKLOAD) | take_turns(MOE_CONTESTANTS, MOE_WORKLOAD)
    return judge_scaling(runs)
