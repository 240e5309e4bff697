"""Contestants take one step each in turn, so that a drift in the machine's speed reaches them all alike."""

import os
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from bench import contestants
from bench.contestants import LOCKSTEP, ROOT, WARM_UP_STEPS, BenchError, Run
from bench.workloads import THREADS, Files, Optimizer, Workload


class Paused:
    """A trainer that runs only when asked. It must print a line that starts with `step N` after each."""

    def __init__(self, command: list[str], environment: dict[str, str]) -> None:
        threads = {"OMP_NUM_THREADS": str(THREADS), "MKL_NUM_THREADS": str(THREADS)}
        self.child = subprocess.Popen(
            command,
            cwd=ROOT,
            env={**os.environ, **threads, **environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            # The kernel then hangs up on it if the benchmark dies, and not if only the shell does.
            process_group=0,
        )
        os.kill(self.child.pid, signal.SIGSTOP)
        self.log: list[bytes] = []
        self.seconds: list[float] = []

    def take_step(self) -> None:
        start = time.perf_counter()
        os.kill(self.child.pid, signal.SIGCONT)
        for line in self.child.stdout or ():
            self.log.append(line)
            if line.startswith(f"step {len(self.seconds) + 1}".encode()):
                os.kill(self.child.pid, signal.SIGSTOP)
                self.seconds.append(time.perf_counter() - start)
                return
        raise self.failure()

    def finish(self) -> int:
        """Returns its peak RSS in bytes."""
        os.kill(self.child.pid, signal.SIGCONT)
        self.log.extend(self.child.stdout or ())
        rss = contestants.wait_for(self.child)
        if self.child.returncode != 0:
            raise self.failure()
        return rss

    def failure(self) -> BenchError:
        log = b"".join(self.log)[-4000:].decode(errors="replace")
        return BenchError(f"{self.child.args!r} ended with status {self.child.wait()}:\n{log}")


@contextmanager
def paused(command: list[str], environment: dict[str, str]) -> Iterator[Paused]:
    trainer = Paused(command, environment)
    with trainer.child:
        try:
            yield trainer
        finally:
            trainer.child.kill()


@dataclass(frozen=True)
class Entry:
    contestant: str
    workload: Workload
    files: Files
    environment: dict[str, str] = field(default_factory=dict)  # Beyond a peer's own.


def run_of(entry: Entry, trainer: Paused, output: Path) -> Run:
    run = contestants.read_run(entry.contestant, entry.workload, output, trainer.finish())
    if entry.workload.optimizer is not Optimizer.MUON:
        # A trainer's own clock went on while it was stopped.
        return replace(run, seconds=trainer.seconds[WARM_UP_STEPS:])
    return replace(run, seconds=contestants.update_seconds(output)) if entry.contestant == LOCKSTEP else run


def take_turns(entries: Sequence[Entry]) -> list[Run]:
    """One round. All must have the same number of steps, and all are in memory at once."""
    with ExitStack() as stack:
        # A new output each time, since Lockstep would resume an old one.
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=entries[0].files.folder)))
        trainers = {}
        for number, entry in enumerate(entries):
            output = scratch / str(number)
            command, own = contestants.command_of(entry.contestant, entry.workload, entry.files, output)
            trainers[output] = stack.enter_context(paused(command, own | entry.environment))
        for _ in range(contestants.step_count(entries[0].workload)):
            for trainer in trainers.values():
                trainer.take_step()
        return [
            run_of(entry, trainers[output], output) for entry, output in zip(entries, trainers, strict=True)
        ]
