"""Makes the draft benchmark's files, or with --output trains the PyTorch reference on them."""

import argparse
import json
import time
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from bench.draft import REPLY_LENGTH, SEQ_LENGTH, STEPS
from bench.draft_reference import Draft, Objective, Sample, score
from bench.peer import make_optimizer
from bench.workloads import CLIP_NORM, WORKLOADS

TARGET = WORKLOADS["dense"].config
TAPS = [1, 27]
EMBEDDING = "model.embed_tokens.weight"


def make_draft() -> Draft:
    sizes = ["vocab_size", "hidden_size", "intermediate_size", "num_attention_heads", "num_key_value_heads"]
    config = {key: TARGET[key] for key in sizes} | {
        "num_hidden_layers": len(TAPS),
        "head_dim": 64,
        "block_size": 8,
        "num_target_layers": TARGET["num_hidden_layers"],
        "dflash_config": {"mask_token_id": 0, "target_layer_ids": TAPS},
    }
    return Draft(config)


def prepare(folder: Path) -> None:
    torch.manual_seed(0)
    draft = make_draft()
    draft.save(folder / "draft")
    vocabulary, width = draft.config["vocab_size"], draft.config["hidden_size"]
    (folder / "target").mkdir()
    (folder / "target" / "config.json").write_text(json.dumps(TARGET))
    ends = {EMBEDDING: 0.1 * torch.randn(vocabulary, width), "model.norm.weight": torch.ones(width)}
    save_file(ends, folder / "target" / "model.safetensors")
    (folder / "states").mkdir()
    for step in range(STEPS):
        sample = {
            "input_ids": torch.randint(vocabulary, (SEQ_LENGTH,)),
            "loss_mask": torch.arange(SEQ_LENGTH) >= SEQ_LENGTH - REPLY_LENGTH,
            "aux_hidden_states": torch.randn(SEQ_LENGTH, len(TAPS) * width),
            "hidden_states": torch.randn(SEQ_LENGTH, width),
        }
        torch.save(sample, folder / "states" / f"{step:03}.pt")


def train(folder: Path, output: Path, *, fused: bool) -> None:
    draft = make_draft()
    draft.parts.load_state_dict(load_file(folder / "draft" / "model.safetensors"))
    embedding = load_file(folder / "target" / "model.safetensors")[EMBEDDING].clone()
    optimizer = make_optimizer(draft.parts, fused=fused)
    output.mkdir()
    with (output / "metrics.jsonl").open("w") as metrics:
        for step, file in enumerate(sorted((folder / "states").iterdir()), start=1):
            start = time.perf_counter()
            result = score(
                draft, embedding, embedding, Sample(*torch.load(file).values()), Objective(SEQ_LENGTH)
            )
            loss = result.weighted_loss / result.weight
            loss.backward()
            torch.nn.utils.clip_grad_norm_(draft.parts.parameters(), CLIP_NORM)
            optimizer.step()
            optimizer.zero_grad()
            seconds = time.perf_counter() - start
            print(json.dumps({"step": step, "loss": loss.item(), "seconds": seconds}), file=metrics)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--output", type=Path)
    parser.add_argument("--fused", action="store_true", help="use PyTorch's fused AdamW")
    options = parser.parse_args()
    if options.output:
        train(options.folder, options.output, fused=options.fused)
    else:
        prepare(options.folder)


if __name__ == "__main__":
    main()
