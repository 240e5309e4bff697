"""Preparing data and starting on it, at a usual size and at ten times that."""

import gzip
import json
import random
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from bench.contestants import ROOT, run_child
from bench.report import Verdict, at_most
from bench.suite import Outcome

USUAL_CHATS = 50_000
GROWTH = 10
# Of a command on the larger data, over the same on the smaller.
MOST_TIME = 1.2 * GROWTH
MOST_MEMORY = 1.25
MODEL = {
    "model_type": "llama",
    "vocab_size": 256,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


@dataclass(frozen=True)
class Cost:
    seconds: float
    peak_rss_bytes: int


def write_chats(path: Path, count: int) -> None:
    draw = random.Random(0)
    with gzip.open(path, "wt", compresslevel=1) as file:
        for number in range(count):
            chat = {"prompt": f"Say word {number}.", "completion": "word " * draw.randint(20, 150)}
            file.write(json.dumps(chat) + "\n")


def cost_of(*arguments: str | Path) -> Cost:
    start = time.perf_counter()
    rss = run_child([str(word) for word in (ROOT / "build" / "lockstep", *arguments)], {})
    return Cost(time.perf_counter() - start, rss)


def costs_at(count: int) -> dict[str, Cost]:
    with tempfile.TemporaryDirectory(dir=ROOT / "build", prefix="bench-") as name:
        folder = Path(name)
        chats, prepared, recipe = folder / "chats.jsonl.gz", folder / "prepared", folder / "recipe.yaml"
        write_chats(chats, count)
        settings = {"model": {"config": MODEL}, "data": {"train": str(prepared)}, "train": {"steps": 1}}
        recipe.write_text(json.dumps(settings | {"output": str(folder / "run")}))
        return {
            "prepare": cost_of("prepare", "text", chats, "--tokenizer", "bytes", "--output", prepared),
            "start": cost_of("train", recipe),
        }


def measure() -> Outcome:
    usual, larger = costs_at(USUAL_CHATS), costs_at(GROWTH * USUAL_CHATS)
    table = [["Command", "Chats", "Seconds", "Peak RSS"]]
    verdicts: list[Verdict] = []
    for name in usual:
        for chats, cost in ((USUAL_CHATS, usual[name]), (GROWTH * USUAL_CHATS, larger[name])):
            table.append([name, f"{chats:,}", f"{cost.seconds:.2f}", f"{cost.peak_rss_bytes / 1e6:.0f} MB"])
        seconds = larger[name].seconds / usual[name].seconds
        memory = larger[name].peak_rss_bytes / usual[name].peak_rss_bytes
        verdicts.append(at_most(f"{name}: time on ten times the data", seconds, MOST_TIME))
        verdicts.append(at_most(f"{name}: RSS on ten times the data", memory, MOST_MEMORY))
    return Outcome(table, verdicts)
