"""Trains with transformers in bf16 over fp32 weights, and writes metrics.jsonl as Lockstep does."""

import argparse
import json
import time
from pathlib import Path

import torch
import transformers

from bench.peer import make_optimizer
from bench.workloads import CLIP_NORM, Files


def train_step(model: torch.nn.Module, optimizer: torch.optim.AdamW, ids: torch.Tensor) -> float:
    with torch.autocast(ids.device.type, torch.bfloat16):
        loss = model(input_ids=ids, labels=ids, use_cache=False).loss
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP_NORM)
    optimizer.step()
    optimizer.zero_grad()
    # Read last, so that the host waits once, and for the whole step.
    return float(loss.item())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the workload's model and rows")
    parser.add_argument("output", type=Path)
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--device", required=True)
    options = parser.parse_args()

    files = Files(options.folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        files.model, dtype=torch.float32, attn_implementation="sdpa"
    )
    model.to(options.device).train()
    optimizer = make_optimizer(model, fused=True)
    rows = [json.loads(line)["input_ids"] for line in files.rows.read_text().splitlines()]
    batches = torch.tensor(rows, device=options.device).split(options.batch)

    options.output.mkdir()
    with (options.output / "metrics.jsonl").open("w") as metrics:
        for number, ids in enumerate(batches, start=1):
            start = time.perf_counter()
            loss = train_step(model, optimizer, ids)
            seconds = time.perf_counter() - start
            print(json.dumps({"step": number, "loss": loss, "seconds": seconds}), file=metrics)


if __name__ == "__main__":
    main()
