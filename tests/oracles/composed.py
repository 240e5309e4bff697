"""Models that transformers has no class for, composed from the classes that it has.

These are deepseek_v3 with its multi-token prediction layer, and deepseek_v4_mla, which puts V3's
attention into V4's layers.
"""

import json
import math
import re
from types import SimpleNamespace

import torch
import transformers
from safetensors.torch import save_file
from torch import nn
from transformers.core_model_loading import revert_weight_conversion
from transformers.models.deepseek_v3 import modeling_deepseek_v3 as v3
from transformers.models.deepseek_v4 import modeling_deepseek_v4 as v4

from oracles.routing import refuse_values_at_the_clamp
from support import tiny_models

V4_MLA = {
    **tiny_models.FAMILIES["deepseek_v3"],
    "first_k_dense_replace": 0,
    "n_routed_experts": tiny_models.NUM_EXPERTS,
    "num_experts_per_tok": 2,
    "n_group": 1,
    "topk_group": 1,
    "routed_scaling_factor": 2.5,
    "scoring_func": "sigmoid",
    "use_routing_bias": True,
    "num_hash_layers": 1,
    "swiglu_limit": 2.5,
    "shared_intermediate_size": 40,
    "qk_layernorm": True,
    "hc_mult": 4,
    "hc_sinkhorn_iters": 20,
    # Large and all different, so that one epsilon in another's place shows.
    "rms_norm_eps": 1e-3,
    "hc_eps": 1e-2,
    "hc_norm_eps": 3e-2,
    "hc_head": False,
}


def v4_config(config):
    """The settings of V4's blocks, whose only norms are those of the hyper-connections."""
    layers = config.num_hidden_layers + 1
    same = ("vocab_size", "hidden_size", "moe_intermediate_size", "n_routed_experts", "num_experts_per_tok")
    return transformers.DeepseekV4Config(
        **{key: getattr(config, key) for key in (*same, "routed_scaling_factor", "hc_sinkhorn_iters")},
        num_hidden_layers=layers,
        num_hash_layers=min(config.num_hash_layers, config.num_hidden_layers),
        layer_types=["sliding_attention"] * layers,
        swiglu_limit=float(config.swiglu_limit or math.inf),
        hc_mult=max(config.hc_mult, 1),
        hc_eps=config.hc_eps,
        rms_norm_eps=config.hc_norm_eps,
        experts_implementation="eager",
    )


def score_function(name):
    return nn.Softmax(dim=-1) if name == "softmax" else transformers.activations.ACT2FN[name]


class WatchedExperts(v4.DeepseekV4Experts):
    def _apply_gate(self, gate_up):
        refuse_values_at_the_clamp(gate_up, self.limit)
        return super()._apply_gate(gate_up)


def v4_experts(config, index):
    block = v4.DeepseekV4SparseMoeBlock(v4_config(config), index)
    block.experts = WatchedExperts(v4_config(config))
    block.gate.score_fn = score_function(config.scoring_func)
    shared = v4_config(config)
    shared.moe_intermediate_size = config.shared_intermediate_size
    block.shared_experts = v4.DeepseekV4MLP(shared)
    for projection in (block.shared_experts.gate_proj, block.shared_experts.up_proj):
        projection.register_forward_hook(
            lambda _, __, out: refuse_values_at_the_clamp(out, shared.swiglu_limit)
        )
    if not block.is_hash and not config.use_routing_bias:
        del block.gate.e_score_correction_bias
        block.gate.e_score_correction_bias = 0.0
    return block


class V4MlaLayer(v3.DeepseekV3DecoderLayer):
    def __init__(self, config, index):
        super().__init__(config, index)
        self.mlp = v4_experts(config, index)
        for name in ("q_a_layernorm", "kv_a_layernorm"):
            getattr(self.self_attn, name).variance_epsilon = config.rms_norm_eps
            if not config.qk_layernorm:
                setattr(self.self_attn, name, nn.Identity())
        self.has_streams = config.hc_mult > 0
        if self.has_streams:
            self.attn_hc = v4.DeepseekV4HyperConnection(v4_config(config))
            self.ffn_hc = v4.DeepseekV4HyperConnection(v4_config(config))

    def forward(self, hidden, input_ids, **attention):
        if self.has_streams:
            return v4.DeepseekV4DecoderLayer.forward(self, hidden, input_ids, **attention)
        hidden = hidden + self.self_attn(self.input_layernorm(hidden), **attention)[0]
        return hidden + self.mlp(self.post_attention_layernorm(hidden), input_ids)


class Composed(v3.DeepseekV3ForCausalLM):
    """Its output has `logits`, and `mtp_logits` if the config asks for that layer."""

    def __init__(self, config):
        super().__init__(config)
        self.is_v4 = hasattr(config, "hc_mult")
        self.streams = config.hc_mult if self.is_v4 else 0
        layer_class = V4MlaLayer if self.is_v4 else v3.DeepseekV3DecoderLayer
        count = config.num_hidden_layers + config.num_mtp_layers
        self.model.layers = nn.ModuleList(layer_class(config, index) for index in range(count))
        self.add_collapse(self.model)
        if config.num_mtp_layers:
            self.add_mtp_parts(self.model.layers[-1])
        for name, parameter in self.named_parameters():
            if name.endswith(("base", "scale")):  # transformers leaves these uninitialised.
                nn.init.constant_(parameter, 1.0 if name.endswith("scale") else 0.0)

    def add_collapse(self, owner):
        if self.streams and self.config.hc_head:
            owner.hc_head = v4.DeepseekV4HyperHead(v4_config(self.config))

    def add_mtp_parts(self, layer):
        width, eps = self.config.hidden_size, self.config.rms_norm_eps
        layer.enorm = v3.DeepseekV3RMSNorm(width, eps)
        layer.hnorm = v3.DeepseekV3RMSNorm(width, eps)
        layer.eh_proj = nn.Linear(2 * width, width, bias=False)
        layer.shared_head = nn.ModuleDict({"norm": v3.DeepseekV3RMSNorm(width, eps)})
        self.add_collapse(layer)

    def through(self, layers, hidden, ids, owner):
        length = ids.shape[1]
        attention = {
            "attention_mask": torch.full((1, 1, length, length), -math.inf).triu(1),
            "position_embeddings": self.model.rotary_emb(hidden, torch.arange(length)[None]),
        }
        if self.streams:
            hidden = hidden.unsqueeze(2).expand(-1, -1, self.streams, -1)
        for layer in layers:
            hidden = layer(hidden, input_ids=ids, **attention)
        if not self.streams:
            return hidden
        return owner.hc_head(hidden) if self.config.hc_head else hidden.mean(dim=2)

    def forward(self, ids):
        model = self.model
        trunk = model.layers[: self.config.num_hidden_layers]
        hidden = model.norm(self.through(trunk, model.embed_tokens(ids), ids, model))
        output = SimpleNamespace(logits=self.lm_head(hidden))
        if self.config.num_mtp_layers:
            mtp = model.layers[-1]
            following = model.embed_tokens(nn.functional.pad(ids[:, 1:], (0, 1)))
            joined = mtp.eh_proj(torch.cat([mtp.enorm(following), mtp.hnorm(hidden)], dim=-1))
            output.mtp_logits = self.lm_head(mtp.shared_head.norm(self.through([mtp], joined, ids, mtp)))
        return output

    def save_pretrained(self, folder, with_copies=False):
        """`with_copies` repeats the embedding and the head in the MTP layer, as DeepSeek's release does."""
        folder.mkdir(exist_ok=True)
        tensors = published(self, self.state_dict())
        if with_copies:
            mtp = f"model.layers.{self.config.num_hidden_layers}"
            tensors[f"{mtp}.embed_tokens.weight"] = tensors["model.embed_tokens.weight"].clone()
            tensors[f"{mtp}.shared_head.head.weight"] = tensors["lm_head.weight"].clone()
        save_file(tensors, folder / "model.safetensors")
        config = self.config.to_diff_dict() | {"dtype": "float32"}
        config["model_type"] = "deepseek_v4_mla" if self.is_v4 else "deepseek_v3"
        config["num_nextn_predict_layers"] = self.config.num_mtp_layers
        config.pop("num_mtp_layers", None)
        (folder / "config.json").write_text(json.dumps(config, indent=2))


# Where save_pretrained does not restore the names of the release.
TO_PUBLISHED = {
    "minimax_m3_vl": [(r"block_sparse_moe\.(fc\d|gate_proj|up_proj|down_proj)", r"mlp.\1")],
    "deepseek_v4": [
        (r"^model\.", ""),
        (r"^embed_tokens", "embed"),
        (r"^hc_head\.hc_", "hc_head_"),
        (r"attn\.norm", "attn.kv_norm"),
    ],
}


def published(model, tensors):
    """Copies of tensors under the names of the family's files, in which experts are apart."""
    renamed = revert_weight_conversion(model, {name: value.detach() for name, value in tensors.items()})
    for pattern, replacement in TO_PUBLISHED.get(model.config.model_type, []):
        renamed = {re.sub(pattern, replacement, name): value for name, value in renamed.items()}
    return {name: value.clone(memory_format=torch.contiguous_format) for name, value in renamed.items()}


def deepseek_v3_with_mtp(**overrides):
    return tiny_models.randomise(
        Composed(tiny_models.configure("deepseek_v3", num_mtp_layers=1, **overrides))
    )


def deepseek_v4_mla(**overrides):
    return tiny_models.randomise(Composed(tiny_models.configure("deepseek_v3", **V4_MLA | overrides)))
