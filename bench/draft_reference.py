"""DFlash training in plain PyTorch, on transformers' Qwen3 parts, with the dense mask and whole logits.

It shares nothing with Lockstep, whose tests and benchmark compare with it.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from torch.nn import functional
from transformers.models.qwen3 import modeling_qwen3 as qwen3


@dataclass(frozen=True)
class Sample:
    ids: torch.Tensor  # [tokens]
    is_target: torch.Tensor  # bool [tokens]
    tapped: torch.Tensor  # [tokens, taps * width]
    last: torch.Tensor  # [tokens, width], after the target's final norm


@dataclass(frozen=True)
class Objective:
    seq_length: int
    distill: bool = True
    weights: str = "dpace"
    dpace_alpha: float = 0.5
    decay: float = 4


@dataclass(frozen=True)
class Score:
    weighted_loss: torch.Tensor
    weight: torch.Tensor
    hits: torch.Tensor  # For each slot after the anchor.
    targets: torch.Tensor


class Draft:
    """`parts` has the names of an exported draft's tensors."""

    def __init__(self, config: dict[str, Any]) -> None:
        self.config = config
        qwen = transformers.Qwen3Config(**config)
        width = qwen.hidden_size
        taps = len(config["dflash_config"]["target_layer_ids"])
        layers = [qwen3.Qwen3DecoderLayer(qwen, index) for index in range(qwen.num_hidden_layers)]
        self.rotary = qwen3.Qwen3RotaryEmbedding(qwen)
        self.parts = torch.nn.ModuleDict(
            {
                "fc": torch.nn.Linear(taps * width, width, bias=False),
                "hidden_norm": qwen3.Qwen3RMSNorm(width),
                "layers": torch.nn.ModuleList(layers),
                "norm": qwen3.Qwen3RMSNorm(width),
            }
        )

    def save(self, folder: Path) -> Path:
        folder.mkdir()
        (folder / "config.json").write_text(json.dumps(self.config))
        save_file(self.parts.state_dict(), folder / "model.safetensors")
        return folder

    def mask(self, places: torch.Tensor, tokens: int) -> torch.Tensor:
        """Whether each slot sees each row of the context, and then each slot."""
        blocks, size = places.shape
        context = torch.arange(tokens)
        sees_context = (context < places[:, :1, None]).expand(blocks, size, tokens)
        if window := self.config["dflash_config"].get("swa_window_size"):
            sees_context = sees_context & (context > places[:, :, None] - window)
        block_of = torch.arange(blocks).repeat_interleave(size)
        return torch.cat([sees_context.flatten(0, 1), block_of[:, None] == block_of], dim=1)

    def __call__(self, x: torch.Tensor, tapped: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
        """x is [blocks * size, width], and `places` [blocks, size] has the slots' positions."""
        context = self.parts["hidden_norm"](self.parts["fc"](tapped))
        mask = self.mask(places, len(context))
        positions = torch.cat([torch.arange(len(context)), places.flatten()])
        cos, sin = self.rotary(x, positions[None])

        def heads(rows: torch.Tensor) -> torch.Tensor:
            return rows.unflatten(1, (-1, self.config["head_dim"])).transpose(0, 1)[None]

        def rotated(rows: torch.Tensor) -> torch.Tensor:
            count = rows.shape[2]
            return rows * cos[:, -count:] + qwen3.rotate_half(rows) * sin[:, -count:]

        for layer in self.parts["layers"]:
            attention = layer.self_attn
            slots = layer.input_layernorm(x)
            keys = torch.cat([context, slots])
            q = rotated(attention.q_norm(heads(attention.q_proj(slots))))
            k = rotated(attention.k_norm(heads(attention.k_proj(keys))))
            v = heads(attention.v_proj(keys))
            attended = functional.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)
            x = x + attention.o_proj(attended[0].transpose(0, 1).flatten(1))
            x = x + layer.mlp(layer.post_attention_layernorm(x))
        return self.parts["norm"](x)


def slot_weights(counts: torch.Tensor, probabilities: torch.Tensor, objective: Objective) -> torch.Tensor:
    """All are [blocks, slots after the anchor]."""
    if objective.weights == "decay":
        distances = torch.arange(counts.shape[1])
        return counts * (torch.exp(-distances / objective.decay) if objective.decay else 1.0)
    smoothed = objective.dpace_alpha + (1 - objective.dpace_alpha) * probabilities
    reached = torch.where(counts, smoothed, 1).cumprod(1) * counts
    return reached.flip(1).cumsum(1).flip(1) * counts


def score(
    draft: Draft, embedding: torch.Tensor, head: torch.Tensor, sample: Sample, objective: Objective
) -> Score:
    """With a block at every anchor that the sample allows."""
    size, tokens = draft.config["block_size"], len(sample.ids)
    anchors = sample.is_target[: objective.seq_length - size + 1].nonzero()
    places = anchors + torch.arange(size)
    inside = places.clamp(max=tokens - 1)
    inputs = torch.full_like(places, draft.config["dflash_config"]["mask_token_id"])
    inputs[:, 0] = sample.ids[anchors[:, 0]]
    hidden = draft(embedding[inputs.flatten()], sample.tapped, places).unflatten(0, places.shape)

    labels = sample.ids[inside][:, 1:]
    counts = (sample.is_target[inside] & (places < tokens))[:, 1:]
    log_shares = functional.log_softmax(functional.linear(hidden[:, 1:], head), dim=2)
    of_labels = log_shares.gather(2, labels[:, :, None])[:, :, 0]
    losses = -of_labels
    if objective.distill:
        rows, row_of_slot = inside[:, :-1].unique(return_inverse=True)
        teacher = functional.softmax(functional.linear(sample.last[rows], head), dim=1)
        losses = -(teacher[row_of_slot] * log_shares).sum(2)
    weights = slot_weights(counts, of_labels.detach().exp(), objective)
    hits = (log_shares.argmax(2) == labels) & counts
    return Score((weights * losses).sum(), weights.sum(), hits.sum(0), counts.sum(0))
