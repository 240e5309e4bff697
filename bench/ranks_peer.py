"""Trains on two ranks over Gloo, and writes metrics.jsonl as Lockstep does: python -m bench.ranks_peer -h."""

import argparse
import json
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor
from transformers import LlamaForCausalLM
from transformers.distributed.tensor_parallel import apply_tensor_parallelism

from bench.peer import make_optimizer
from bench.workloads import CLIP_NORM, Files

RANKS = 2


class TensorPlan:
    """The model's own plan, which `from_pretrained` would apply only with accelerate installed."""

    data_ranks = 1

    def __init__(self, model: LlamaForCausalLM, mesh: DeviceMesh) -> None:
        self.model = apply_tensor_parallelism(model, mesh)
        model.lm_head.weight = model.model.embed_tokens.weight

    def before_micro_batch(self, *, is_last: bool) -> None:
        pass


class Sharded:
    """FSDP2 at its fastest: it gathers the weights and scatters the gradients once a step."""

    data_ranks = RANKS

    def __init__(self, model: LlamaForCausalLM, mesh: DeviceMesh) -> None:
        for layer in model.model.layers:
            fully_shard(layer, mesh=mesh, reshard_after_forward=False)
        self.model = fully_shard(model, mesh=mesh, reshard_after_forward=False)

    def before_micro_batch(self, *, is_last: bool) -> None:
        self.model.set_reshard_after_backward(is_last)
        self.model.set_requires_gradient_sync(is_last)


Layout = TensorPlan | Sharded
LAYOUTS: dict[str, type[Layout]] = {"tensor": TensorPlan, "shard": Sharded}


def clip_gradients(model: torch.nn.Module) -> None:
    """`clip_grad_norm_` refuses a model in which only some parameters are split."""
    gradients = [parameter.grad for parameter in model.parameters()]
    split = [gradient.to_local() for gradient in gradients if isinstance(gradient, DTensor)]
    whole = [gradient for gradient in gradients if not isinstance(gradient, DTensor)]
    squares = torch.nn.utils.get_total_norm(split) ** 2
    dist.all_reduce(squares)
    norm = (squares + torch.nn.utils.get_total_norm(whole) ** 2).sqrt()
    factor = (CLIP_NORM / (norm + 1e-6)).clamp(max=1)
    for gradient in split + whole:
        gradient.mul_(factor)


def train_step(layout: Layout, optimizer: torch.optim.AdamW, rows: torch.Tensor) -> float:
    total = torch.zeros(())
    for number, ids in enumerate(rows.split(1), start=1):
        layout.before_micro_batch(is_last=number == len(rows))
        loss = layout.model(input_ids=ids, labels=ids, use_cache=False).loss / len(rows)
        loss.backward()
        total += loss.detach()
    clip_gradients(layout.model)
    optimizer.step()
    optimizer.zero_grad()
    dist.all_reduce(total)
    return float(total.item()) / RANKS


def be_a_rank(rank: int, options: argparse.Namespace) -> None:
    store = dist.FileStore(str(options.output / "store"), RANKS)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=RANKS)
    files = Files(options.folder)
    model = LlamaForCausalLM.from_pretrained(files.model, dtype=torch.float32, attn_implementation="sdpa")
    model.train()
    layout = LAYOUTS[options.layout](model, init_device_mesh("cpu", (RANKS,)))
    optimizer = make_optimizer(model, fused=True)
    rows = torch.tensor([json.loads(line)["input_ids"] for line in files.rows.read_text().splitlines()])

    lines = []
    for step, batch in enumerate(rows.split(options.batches), start=1):
        start = time.perf_counter()
        loss = train_step(layout, optimizer, batch[rank % layout.data_ranks :: layout.data_ranks])
        lines.append(json.dumps({"step": step, "loss": loss, "seconds": time.perf_counter() - start}))
    if rank == 0:
        (options.output / "metrics.jsonl").write_text("".join(f"{line}\n" for line in lines))
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layout", choices=LAYOUTS, help="tensor: transformers' own plan; shard: FSDP2")
    parser.add_argument("folder", type=Path, help="the workload's model and rows")
    parser.add_argument("output", type=Path)
    parser.add_argument("batches", type=int, nargs="+", help="the rows of each step")
    options = parser.parse_args()
    options.output.mkdir()
    # Forked ranks need not import everything again.
    torch.multiprocessing.start_processes(be_a_rank, (options,), RANKS, start_method="fork")


if __name__ == "__main__":
    main()
