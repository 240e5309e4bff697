"""Times hidden states from a replica's process to a trainer's, beside memcpy."""

import json
import statistics
from typing import Any

from bench.report import Verdict
from bench.suite import Outcome, built, output_of

DRIVER = "lockstep_transport_bench"
LEAST_SHARE_OF_MEMCPY = 0.5
ROUNDS, SAMPLES = 7, 24
TCP_ROUNDS, TCP_SAMPLES = 3, 6


def run_driver(rounds: int, samples: int, transports: str) -> Any:
    command = [built(DRIVER), str(rounds), str(samples)]
    return json.loads(output_of(command, {"UCX_TLS": transports, "OMP_NUM_THREADS": "1"}))


def shares_of_memcpy(run: Any) -> list[float]:
    return [one["memcpy_seconds"] / one["transport_seconds"] for one in run["rounds"]]


def row(name: str, run: Any, seconds_key: str) -> list[str]:
    seconds = statistics.median(one[seconds_key] for one in run["rounds"])
    shares = [one["memcpy_seconds"] / one[seconds_key] for one in run["rounds"]]
    return [
        name,
        f"{seconds * 1e3:.1f}",
        f"{run['sample_bytes'] / seconds / 1e9:.2f}",
        f"{statistics.median(shares):.2f}x",
        f"{min(shares):.2f} to {max(shares):.2f}",
    ]


def judge(local: Any, tcp: Any) -> Outcome:
    """Each round is compared with the memcpy just before it, and the median round counts."""
    table = [
        [f"{local['sample_bytes'] / 2**20:g} MiB samples", "ms each", "GB/s", "Of memcpy", "Rounds"],
        row("memcpy", local, "memcpy_seconds"),
        row(local["client"]["replicas"][0]["route"], local, "transport_seconds"),
        row("TCP on loopback", tcp, "transport_seconds"),
    ]
    share = statistics.median(shares_of_memcpy(local))
    target = f"at least {LEAST_SHARE_OF_MEMCPY:g}"
    return Outcome(table, [Verdict("speed over memcpy's", share, target, share >= LEAST_SHARE_OF_MEMCPY)])


def measure() -> Outcome:
    return judge(run_driver(ROUNDS, SAMPLES, "all"), run_driver(TCP_ROUNDS, TCP_SAMPLES, "tcp"))
