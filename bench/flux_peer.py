"""Trains Flux with diffusers, and writes metrics.jsonl as Lockstep does: python -m bench.flux_peer --help."""

import argparse
import io
import json
import sys
import tarfile
import time
from pathlib import Path

import numpy as np
import torch
from diffusers import FluxTransformer2DModel

from bench.peer import make_optimizer
from bench.workloads import BATCH, CLIP_NORM

VAE_SCALE, VAE_SHIFT = 0.3611, 0.1159
ARRAYS = ("t5", "clip", "mean", "logvar")


def read_samples(split: Path) -> list[torch.Tensor]:
    """All samples are in memory before the clock starts. Lockstep reads each within its step."""
    arrays: dict[str, list[torch.Tensor]] = {name: [] for name in ARRAYS}
    for path in sorted(split.glob("*.tar")):
        with tarfile.open(path) as shard:
            for member in shard:
                name = member.name.split(".")[1]
                if name in arrays and (file := shard.extractfile(member)):
                    arrays[name].append(torch.from_numpy(np.load(io.BytesIO(file.read()))))
    return [torch.stack(arrays[name]).view(torch.bfloat16).float() for name in ARRAYS]


def as_patches(latents: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.pixel_unshuffle(latents, 2).flatten(2).transpose(1, 2)


def loss_of(model: torch.nn.Module, batch: tuple[torch.Tensor, ...]) -> torch.Tensor:
    t5, clip, mean, logvar = batch
    clean = VAE_SCALE * (mean + (logvar / 2).exp() * torch.randn_like(mean) - VAE_SHIFT)
    noise, times = torch.randn_like(clean), torch.rand(len(clean))
    rows, columns = (torch.arange(side // 2) for side in clean.shape[2:])
    velocities = model(
        hidden_states=as_patches(torch.lerp(clean, noise, times.view(-1, 1, 1, 1))),
        encoder_hidden_states=t5,
        pooled_projections=clip,
        timestep=times,
        img_ids=torch.cartesian_prod(torch.tensor([0]), rows, columns),
        txt_ids=torch.zeros(t5.shape[1], 3),
    ).sample
    return torch.nn.functional.mse_loss(velocities, as_patches(noise - clean))


def train(folder: Path, output: Path, *, fused: bool) -> None:
    model = FluxTransformer2DModel.from_pretrained(folder / "model", low_cpu_mem_usage=False)
    model.train()
    optimizer = make_optimizer(model, fused=fused)
    batches = zip(*(array.split(BATCH) for array in read_samples(folder / "data" / "train")), strict=True)
    output.mkdir()
    with (output / "metrics.jsonl").open("w") as metrics:
        for step, batch in enumerate(batches, start=1):
            start = time.perf_counter()
            loss = loss_of(model, batch)
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP_NORM)
            optimizer.step()
            optimizer.zero_grad()
            seconds = time.perf_counter() - start
            print(json.dumps({"step": step, "loss": loss.item(), "seconds": seconds}), file=metrics)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["save", "train"], help="save reads a config from standard input")
    parser.add_argument("folder", type=Path, help="the workload's model and data")
    parser.add_argument("output", type=Path, nargs="?")
    parser.add_argument("--fused", action="store_true", help="use PyTorch's fused AdamW")
    options = parser.parse_args()
    torch.manual_seed(0)
    if options.action == "save":
        FluxTransformer2DModel(**json.load(sys.stdin)).save_pretrained(options.folder / "model")
    else:
        train(options.folder, options.output, fused=options.fused)


if __name__ == "__main__":
    main()
