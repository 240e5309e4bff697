"""Trains with transformers, and writes metrics.jsonl as Lockstep does: python -m bench.peer --help."""

import argparse
import json
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import torch
import transformers

from bench.muon_peer import PiecewiseMuon
from bench.workloads import BATCH, BETAS, CLIP_NORM, EPS, LEARNING_RATE, WEIGHT_DECAY, Files, Optimizer


class Step(NamedTuple):
    loss: float
    seconds: float


def make_optimizer(model: torch.nn.Module, *, fused: bool) -> torch.optim.AdamW:
    groups = [
        {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": WEIGHT_DECAY},
        {"params": [p for p in model.parameters() if p.dim() == 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, lr=LEARNING_RATE, betas=BETAS, eps=EPS, fused=fused or None)


def accumulate_gradients(model: torch.nn.Module, ids: torch.Tensor) -> float:
    loss = model(input_ids=ids, labels=ids, use_cache=False).loss
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP_NORM)
    return float(loss.item())


def train_step(model: torch.nn.Module, optimizer: torch.optim.AdamW, ids: torch.Tensor) -> float:
    loss = accumulate_gradients(model, ids)
    optimizer.step()
    optimizer.zero_grad()
    return loss


def time_steps(model: torch.nn.Module, batches: Iterable[torch.Tensor], *, fused: bool) -> Iterator[Step]:
    optimizer = make_optimizer(model, fused=fused)
    for ids in batches:
        start = time.perf_counter()
        loss = train_step(model, optimizer, ids)
        yield Step(loss, time.perf_counter() - start)


def time_muon_updates(
    model: torch.nn.Module, batches: Iterable[torch.Tensor], *, fused: bool
) -> Iterator[Step]:
    muon = PiecewiseMuon(model, fused=fused)
    for ids in batches:
        loss = accumulate_gradients(model, ids)
        muon.share_gradients()
        start = time.perf_counter()
        muon.step()
        yield Step(loss, time.perf_counter() - start)
        model.zero_grad()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the workload's model and rows")
    parser.add_argument("output", type=Path)
    parser.add_argument("--fused", action="store_true", help="use PyTorch's fused AdamW")
    parser.add_argument("--compile", action="store_true", help="use torch.compile")
    parser.add_argument("--optimizer", type=Optimizer, choices=Optimizer, default=Optimizer.ADAMW)
    options = parser.parse_args()

    files = Files(options.folder)
    # Its attention is SDPA for every model that has it.
    model = transformers.AutoModelForCausalLM.from_pretrained(files.model, dtype=torch.float32)
    model.train()
    if options.compile:
        model.compile()
    rows = torch.tensor([json.loads(line)["input_ids"] for line in files.rows.read_text().splitlines()])

    train = time_muon_updates if options.optimizer is Optimizer.MUON else time_steps
    options.output.mkdir()
    with (options.output / "metrics.jsonl").open("w") as metrics:
        for number, step in enumerate(train(model, torch.split(rows, BATCH), fused=options.fused), start=1):
            print(json.dumps({"step": number, **step._asdict()}), file=metrics, flush=True)
            print(f"step {number}", flush=True)


if __name__ == "__main__":
    main()
