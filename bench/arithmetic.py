"""The arithmetic that a step needs, and the most that the cores can do."""

import statistics

from bench.report import Verdict, at_least
from bench.suite import built, output_of
from bench.workloads import THREADS, Workload


def llama_flops(workload: Workload) -> int:
    """Of a step's matrix products and of the causal half of its attention, with no recomputation."""
    config = workload.config
    width, layers = config["hidden_size"], config["num_hidden_layers"]
    kv_width = width // config["num_attention_heads"] * config["num_key_value_heads"]
    layer_weights = width * (2 * width + 2 * kv_width + 3 * config["intermediate_size"])
    weights = layers * layer_weights + config["vocab_size"] * width
    pairs = workload.tokens * (workload.seq_length + 1) // 2
    forward = 2 * weights * workload.tokens + 4 * layers * pairs * width
    return int(3 * forward)


def fma_peak() -> float:
    """FLOP/s."""
    trials = output_of([built("lockstep_fma_peak")], {"OMP_NUM_THREADS": str(THREADS)})
    return statistics.median(float(trial) for trial in trials.split())


def share_of_peak(workload: Workload, seconds: float, peaks: list[float], least: float) -> Verdict:
    peak = statistics.median(peaks)
    share = llama_flops(workload) / seconds / peak
    return at_least(f"share of the FMA peak of {peak / 1e9:.0f} GFLOP/s", share, least)
