"""Times `lockstep convert` to torch_dist and back, beside a plain copy and transformers."""

import json
import math
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench.contestants import ROOT, BenchError
from bench.report import at_most
from bench.suite import Outcome
from bench.workloads import THREADS

NAME = "convert"
MOST_TIME_OVER_COPY = 2.5
MOST_ANONYMOUS_MB = 512
COPY, THERE, BACK, PEER = "cp -r", "to torch_dist", "back to hf", "transformers"
RESAVE = """import sys, transformers
transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1]).save_pretrained(sys.argv[2])"""

LAYERS, WIDTH, HEADS, EXPERT_WIDTH = 4, 1024, 8, 1536
BF16_BYTES = 2


@dataclass(frozen=True)
class Timing:
    seconds: float  # From the start of the process to the end of a `sync` after it.
    peak_anonymous_bytes: int


def tensor_shapes(vocabulary: int, experts: int) -> Iterator[tuple[str, list[int]]]:
    yield "model.embed_tokens.weight", [vocabulary, WIDTH]
    yield "model.norm.weight", [WIDTH]
    for layer in (f"model.layers.{number}" for number in range(LAYERS)):
        for norm in ("input_layernorm", "post_attention_layernorm"):
            yield f"{layer}.{norm}.weight", [WIDTH]
        for part in "qkvo":
            yield f"{layer}.self_attn.{part}_proj.weight", [WIDTH, WIDTH]
        yield f"{layer}.block_sparse_moe.gate.weight", [experts, WIDTH]
        for expert in (f"{layer}.block_sparse_moe.experts.{number}" for number in range(experts)):
            yield f"{expert}.w1.weight", [EXPERT_WIDTH, WIDTH]
            yield f"{expert}.w2.weight", [WIDTH, EXPERT_WIDTH]
            yield f"{expert}.w3.weight", [EXPERT_WIDTH, WIDTH]


def write_checkpoint(folder: Path, gigabytes: float) -> int:
    """A bf16 Mixtral of random bits, whose embedding is a quarter of it. Returns its bytes."""
    elements = gigabytes * 1e9 / BF16_BYTES
    vocabulary = math.ceil(elements / 4 / WIDTH)
    experts = max(2, math.ceil(elements * 3 / 4 / (LAYERS * 3 * WIDTH * EXPERT_WIDTH)))
    config = {
        "model_type": "mixtral",
        "dtype": "bfloat16",
        "vocab_size": vocabulary,
        "hidden_size": WIDTH,
        "intermediate_size": EXPERT_WIDTH,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
        "num_key_value_heads": HEADS,
        "num_local_experts": experts,
        "tie_word_embeddings": True,
    }
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    size = 0
    for name, shape in tensor_shapes(vocabulary, experts):
        end = size + math.prod(shape) * BF16_BYTES
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [size, end]}
        size = end
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)

    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    # Its length is a prime, so no two tensors are alike.
    noise = random.Random(0).randbytes(16_777_213)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for start in range(0, size, len(noise)):
            file.write(noise[: size - start])
    return size


def anonymous_bytes(process: int) -> int:
    lines = Path(f"/proc/{process}/status").read_text().splitlines()
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith("RssAnon:"))


def timed(*words: str | Path) -> Timing:
    """The kernel keeps no peak of anonymous memory, so it is sampled."""
    command = [str(word) for word in words]
    os.sync()
    peak = 0
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        start = time.perf_counter()
        variables = os.environ | {"OMP_NUM_THREADS": str(THREADS)}
        child = subprocess.Popen(command, env=variables, stdout=log, stderr=log)
        while child.poll() is None:
            peak = max(peak, anonymous_bytes(child.pid))
            time.sleep(0.005)
        os.sync()
        seconds = time.perf_counter() - start
        if child.returncode != 0:
            log.seek(0)
            raise BenchError(
                f"{' '.join(command)} ended with status {child.returncode}:\n{log.read()[-4000:]}"
            )
    return Timing(seconds, peak)


def read_into_cache(folder: Path) -> None:
    """So that every contestant starts with its source in memory."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb", buffering=0) as file:
            while file.read(1 << 22):
                pass


def run_round(source: Path) -> dict[str, Timing]:
    lockstep = ROOT / "build" / "lockstep"
    dist, result = source.with_name("dist"), source.with_name("result")
    read_into_cache(source)
    timings = {COPY: timed("cp", "-r", "--reflink=never", source, result)}
    shutil.rmtree(result)
    timings[THERE] = timed(lockstep, "convert", source, dist, "--to", "megatron")
    read_into_cache(dist)
    timings[BACK] = timed(lockstep, "convert", dist, result, "--to", "hf")
    shutil.rmtree(dist)
    timed(lockstep, "inspect", source, result)  # It fails unless every tensor came back.
    shutil.rmtree(result)
    timings[PEER] = timed(sys.executable, "-c", RESAVE, source, result)
    shutil.rmtree(result)
    return timings


def judge(checkpoint_bytes: int, runs: dict[str, list[Timing]]) -> Outcome:
    """By the median time and the largest peak."""
    heading = [f"{checkpoint_bytes / 1e9:.2f} GB", "Seconds", "Rounds", "Over the copy", "Anonymous memory"]
    outcome = Outcome([heading], [])
    copy_seconds = statistics.median(timing.seconds for timing in runs[COPY])
    for name, rounds in runs.items():
        seconds = [timing.seconds for timing in rounds]
        median = statistics.median(seconds)
        ratio = median / copy_seconds
        megabytes = max(timing.peak_anonymous_bytes for timing in rounds) / 1e6
        spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
        outcome.table.append([name, f"{median:.2f}", spread, f"{ratio:.2f}x", f"{megabytes:.0f} MB"])
        if name in (THERE, BACK):
            outcome.verdicts.append(at_most(f"{name}: time over the copy's", ratio, MOST_TIME_OVER_COPY))
            outcome.verdicts.append(at_most(f"{name}: anonymous MB", megabytes, MOST_ANONYMOUS_MB))
    return outcome


def measure(gigabytes: float, rounds: int) -> Outcome:
    runs: dict[str, list[Timing]] = {}
    with tempfile.TemporaryDirectory(dir=ROOT / "build", prefix="bench-") as folder:
        source = Path(folder) / "source"
        size = write_checkpoint(source, gigabytes)
        for number in range(1, rounds + 1):
            print(f"  round {number} of {rounds}", file=sys.stderr)
            for name, timing in run_round(source).items():
                runs.setdefault(name, []).append(timing)
    return judge(size, runs)
