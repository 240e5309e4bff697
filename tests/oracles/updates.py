"""References for Muon and QK-clip on transformers' parameters."""

import math

import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import eager_mask

DEFAULT_SCHEDULE = [{"coefficients": [3.4445, -4.775, 2.0315], "steps": 5}]


def pieces(name, matrix, config):
    """Views of the parts of a parameter that Muon orthogonalises apart."""
    if name.endswith("gate_up_proj"):
        return [half for expert in matrix for half in expert.chunk(2)]
    if matrix.ndim == 3:
        return list(matrix)
    if name.endswith("kv_a_proj_with_mqa.weight"):
        return matrix.split([config.kv_lora_rank, config.qk_rope_head_dim])
    if hasattr(config, "kv_lora_rank") and name.endswith(("q_proj.weight", "_b_proj.weight")):
        by_head = matrix.unflatten(0, (config.num_attention_heads, -1))
        return by_head.tensor_split([config.qk_nope_head_dim], dim=1)
    return [matrix]


def orthogonalised(matrix, schedule):
    rows, columns = matrix.shape
    if rows > columns:
        return orthogonalised(matrix.T, schedule).T
    x = matrix / (matrix.norm() + 1e-7)
    for phase in schedule:
        a, b, c = phase["coefficients"]
        for _ in range(phase["steps"]):
            gram = x @ x.T
            x = a * x + (b * gram + c * gram @ gram) @ x
    return 0.2 * math.sqrt(columns) * x


class Muon:
    def __init__(self, parameters, config, settings):
        self.parameters = parameters
        self.config = config
        self.settings = settings
        self.momentum = {name: torch.zeros_like(value) for name, value in parameters.items()}

    @torch.no_grad()
    def step(self):
        lr, decay = self.settings["optimizer.lr"], self.settings["optimizer.weight_decay"]
        schedule = self.settings.get("optimizer.muon.schedule", DEFAULT_SCHEDULE)
        for name, weight in self.parameters.items():
            momentum = self.momentum[name].mul_(0.95).add_(weight.grad)
            update = weight.grad + 0.95 * momentum
            for piece in pieces(name, update, self.config):
                piece.copy_(orthogonalised(piece.flatten(0, -2), schedule).view_as(piece))
            weight.mul_(1 - lr * decay).sub_(lr * update)


def attend_and_keep_logits(module, query, key, value, attention_mask, scaling, **options):
    keys = key.repeat_interleave(query.shape[1] // key.shape[1], dim=1)
    module.largest_logits = (scaling * query @ keys.mT + attention_mask).detach().amax(-1)
    return sdpa_attention_forward(module, query, key, value, attention_mask, scaling=scaling, **options)


def keep_logits(model):
    """Makes each attention module keep `largest_logits` [rows, heads, queries]."""
    transformers.AttentionInterface.register("keep_logits", attend_and_keep_logits)
    transformers.AttentionMaskInterface.register("keep_logits", eager_mask)
    model.config._attn_implementation = "keep_logits"


def scale_heads(projection, factors, channels=slice(None)):
    for tensor in projection.parameters():
        tensor.view(len(factors), len(tensor) // len(factors), -1)[:, channels] *= factors[:, None, None]


@torch.no_grad()
def clip_logits(model, threshold, is_real):
    """Returns, for every head of every layer, whether it was clipped."""
    config = model.config
    clipped = []
    for layer in model.model.layers:
        attention = layer.self_attn
        largest = attention.largest_logits.transpose(1, 2)[is_real].amax(0)
        gamma = torch.where(largest >= threshold, threshold / largest, 1.0)
        clipped += (largest >= threshold).tolist()
        if hasattr(config, "kv_lora_rank"):
            query = attention.q_b_proj or attention.q_proj
            scale_heads(query, gamma.sqrt(), slice(config.qk_nope_head_dim))
            scale_heads(query, gamma, slice(config.qk_nope_head_dim, None))
            scale_heads(attention.kv_b_proj, gamma.sqrt(), slice(config.qk_nope_head_dim))
        elif config.num_key_value_heads == config.num_attention_heads:
            scale_heads(attention.q_proj, gamma.sqrt())
            scale_heads(attention.k_proj, gamma.sqrt())
        else:
            scale_heads(attention.q_proj, gamma)
    return clipped
