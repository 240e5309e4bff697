"""Trains with transformers, and writes metrics.jsonl as Lockstep does: python -m bench.peer --help."""

import argparse
import json
import time
from pathlib import Path

import torch
import transformers

from bench.workloads import BATCH, BETAS, CLIP_NORM, EPS, LEARNING_RATE, WEIGHT_DECAY, Files


def make_optimizer(model: torch.nn.Module, *, fused: bool) -> torch.optim.AdamW:
    groups = [
        {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": WEIGHT_DECAY},
        {"params": [p for p in model.parameters() if p.dim() == 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=LEARNING_RATE, betas=BETAS, eps=EPS, fused=fused or None)


def train_step(model: torch.nn.Module, optimizer: torch.optim.AdamW, ids: torch.Tensor) -> float:
    loss = model(input_ids=ids, labels=ids, use_cache=False).loss
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP_NORM)
    optimizer.step()
    optimizer.zero_grad()
    return float(loss.item())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the workload's model and rows")
    parser.add_argument("output", type=Path)
    parser.add_argument("--fused", action="store_true", help="use PyTorch's fused AdamW")
    parser.add_argument("--compile", action="store_true", help="use torch.compile")
    options = parser.parse_args()

    files = Files(options.folder)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        files.model, dtype=torch.float32, attn_implementation="sdpa"
    )
    model.train()
    optimizer = make_optimizer(model, fused=options.fused)
    if options.compile:
        model.compile()
    rows = torch.tensor([json.loads(line)["input_ids"] for line in files.rows.read_text().splitlines()])

    options.output.mkdir()
    with (options.output / "metrics.jsonl").open("w") as metrics:
        for step, ids in enumerate(torch.split(rows, BATCH), start=1):
            start = time.perf_counter()
            loss = train_step(model, optimizer, ids)
            seconds = time.perf_counter() - start
            print(json.dumps({"step": step, "loss": loss, "seconds": seconds}), file=metrics)


if __name__ == "__main__":
    main()
