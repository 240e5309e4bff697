"""Runs Lockstep or a peer in a child process, and measures it."""

import json
import os
import subprocess
import sys
import sysconfig
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from bench import workloads
from bench.workloads import Files, Optimizer, Workload

ROOT = Path(__file__).resolve().parent.parent
LOCKSTEP = "lockstep"
WARM_UP_STEPS = 3


class BenchError(Exception):
    """A contestant failed, or did other work than it was given."""


@dataclass(frozen=True)
class Peer:
    flags: tuple[str, ...] = ()
    environment: dict[str, str] = field(default_factory=dict)


# glibc then keeps freed memory, which spares PyTorch most of its page faults.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
# torch.compile needs a compiler, and the machine may have none but the environment's.
COMPILER = {"CXX": str(Path(sysconfig.get_path("scripts")) / "g++")}

PEERS = {
    "stock": Peer(),
    "tuned": Peer(("--fused",), KEEP_MEMORY),
    "compiled": Peer(("--fused", "--compile"), KEEP_MEMORY | COMPILER),
}


@dataclass(frozen=True)
class Run:
    losses: list[float]  # Of every step.
    seconds: list[float]  # Of the steps after the warm-up.
    peak_rss_bytes: int


def wait_for(child: subprocess.Popen[bytes]) -> int:
    """Returns the child's peak RSS in bytes."""
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    return usage.ru_maxrss * 1024


def run_child(command: list[str], environment: dict[str, str], stdin: str = "") -> int:
    """Runs a command to its end, and returns its peak RSS in bytes."""
    threads = str(workloads.THREADS)
    variables = {**os.environ, "OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads, **environment}
    with tempfile.TemporaryFile("w+") as source, tempfile.TemporaryFile("w+", errors="replace") as log:
        source.write(stdin)
        source.seek(0)
        child = subprocess.Popen(command, cwd=ROOT, env=variables, stdin=source, stdout=log, stderr=log)
        rss = wait_for(child)
        if child.returncode != 0:
            log.seek(0)
            raise BenchError(
                f"{' '.join(command)} ended with status {child.returncode}:\n{log.read()[-4000:]}"
            )
    return rss


def step_count(workload: Workload) -> int:
    return WARM_UP_STEPS + workload.timed_steps


def prepare(workload: Workload, files: Files) -> None:
    shape = [str(step_count(workload) * workload.batch), str(workload.seq_length)]
    run_child(
        [sys.executable, "-m", "bench.prepare", str(files.folder), *shape], {}, json.dumps(workload.config)
    )


def lockstep_recipe(workload: Workload, files: Files, output: Path) -> dict[str, object]:
    return {
        "output": str(output),
        "device": "cpu",
        "precision": workload.precision,
        "model": {"from": str(files.model)},
        "data": {
            "train": str(files.rows),
            "seq_length": workload.seq_length,
            "pack": False,
            "shuffle": False,
        },
        "train": {
            "steps": step_count(workload),
            "global_batch": workload.batch,
            "micro_batch": workload.batch,
            "clip_norm": workloads.CLIP_NORM,
        },
        "optimizer": {
            "type": workload.optimizer,
            "lr": workloads.LEARNING_RATE,
            "betas": workloads.BETAS,
            "eps": workloads.EPS,
            "weight_decay": workloads.WEIGHT_DECAY,
        },
        "checkpoint": {"every": 0},
    }


def read_run(name: str, workload: Workload, output: Path, rss: int) -> Run:
    lines = [json.loads(line) for line in (output / "metrics.jsonl").read_text().splitlines()]
    steps = [line for line in lines if "loss" in line]
    if len(steps) != step_count(workload):
        raise BenchError(f"{name} ran {len(steps)} steps, not {step_count(workload)}")
    return Run([step["loss"] for step in steps], [step["seconds"] for step in steps[WARM_UP_STEPS:]], rss)


def update_seconds(output: Path) -> list[float]:
    events = json.loads((output / "profile" / "rank_0" / "trace.json").read_text())["traceEvents"]
    return [event["dur"] / 1e6 for event in events if event["name"] == "update"]


def command_of(name: str, workload: Workload, files: Files, output: Path) -> tuple[list[str], dict[str, str]]:
    """With the variables that it needs."""
    if name != LOCKSTEP:
        flags = [*PEERS[name].flags, "--optimizer", workload.optimizer]
        command = [sys.executable, "-m", "bench.peer", str(files.folder), str(output), *flags]
        return command, PEERS[name].environment
    recipe = lockstep_recipe(workload, files, output)
    if workload.optimizer is Optimizer.MUON:
        steps = {"first_step": WARM_UP_STEPS + 1, "last_step": step_count(workload)}
        recipe["profile"] = {"enabled": True, "operators": False, **steps}
    path = output.with_suffix(".yaml")
    path.write_text(json.dumps(recipe, indent=2))
    return [str(ROOT / "build" / "lockstep"), "train", str(path)], {}
