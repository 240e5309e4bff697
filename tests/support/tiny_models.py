"""Tiny random-weight Hugging Face models, one for each family.

    python tests/support/tiny_models.py FAMILY OUT_DIR [--seed N]

Every model is float32, with a vocabulary of 256 and four layers. Windows and RoPE scaling take effect
within 32 tokens. Every saved tensor is random, including those that transformers would leave constant.
"""

import argparse
import copy
import zlib
from pathlib import Path

import torch
import transformers

VOCAB_SIZE = 256
NUM_EXPERTS = 8


def rope(**overrides):
    """RoPE settings whose base is low enough to turn every channel."""
    return {"rope_type": "default", "rope_theta": 500.0, **overrides}


COMMON = {
    "vocab_size": VOCAB_SIZE,
    "hidden_size": 64,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 4,
    "intermediate_size": 96,
    "max_position_embeddings": 256,
    "rope_parameters": rope(),
    "rms_norm_eps": 1e-5,
    "tie_word_embeddings": False,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": None,
}
# The heads are wider than the model, so that a transposed projection or a derived head size fails.
WIDE_HEADS = {**COMMON, "head_dim": 16}
ALL_EXPERTS = {
    **WIDE_HEADS,
    "intermediate_size": 48,
    "num_local_experts": NUM_EXPERTS,
    "num_experts_per_tok": 2,
}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
YARN = {
    "rope_type": "yarn",
    "factor": 8.0,
    "original_max_position_embeddings": 32,
    "beta_fast": 4.0,
    "beta_slow": 0.25,
}

FAMILIES = {
    "llama": {**WIDE_HEADS, "rope_parameters": rope(**LLAMA3)},
    "qwen2": {**COMMON, "use_sliding_window": True, "sliding_window": 16, "max_window_layers": 2},
    "qwen3": {**WIDE_HEADS, "tie_word_embeddings": True},
    "qwen3_moe": {
        **WIDE_HEADS,
        "mlp_only_layers": [1],
        "moe_intermediate_size": 48,
        "num_experts": NUM_EXPERTS,
        "num_experts_per_tok": 2,
        "norm_topk_prob": True,
    },
    "mixtral": ALL_EXPERTS,
    "minimax_m2": {**ALL_EXPERTS, "rope_parameters": rope(partial_rotary_factor=0.5)},
    "deepseek_v3": {
        **COMMON,
        "num_key_value_heads": 8,
        "rope_parameters": rope(**YARN, mscale=1.0, mscale_all_dim=1.0),
        "q_lora_rank": 48,
        "kv_lora_rank": 32,
        "qk_nope_head_dim": 16,
        "qk_rope_head_dim": 8,
        "v_head_dim": 12,
        "first_k_dense_replace": 1,
        "moe_intermediate_size": 48,
        "n_routed_experts": 2 * NUM_EXPERTS,
        "n_group": 4,
        "topk_group": 2,
        "num_experts_per_tok": 4,
        "n_shared_experts": 1,
        "num_mtp_layers": 0,
    },
    "minimax_m3_vl": {
        "text_config": {
            **ALL_EXPERTS,
            "rope_parameters": rope(partial_rotary_factor=0.5),
            "rotary_dim": 8,
            "layer_types": ["full_attention"] + ["minimax_m3_sparse"] * 3,
            "index_n_heads": 4,
            "index_head_dim": 12,
            "index_block_size": 3,
            "index_topk_blocks": 4,
            "index_local_blocks": 2,
            "mlp_layer_types": ["dense"] + ["sparse"] * 3,
            "dense_intermediate_size": 96,
            "shared_intermediate_size": 40,
            "swiglu_limit": 2.5,
        },
        "vision_config": {
            "hidden_size": 32,
            "intermediate_size": 48,
            "num_hidden_layers": 2,
            "num_attention_heads": 2,
            "patch_size": 4,
        },
        "projector_hidden_size": 48,
    },
    "deepseek_v4": {
        **{key: value for key, value in COMMON.items() if key != "intermediate_size"},
        "num_key_value_heads": 1,
        "head_dim": 32,
        "partial_rotary_factor": 0.25,
        "rope_theta": 500.0,
        "compress_rope_theta": 2000.0,
        "rope_parameters": YARN,
        "q_lora_rank": 48,
        "o_groups": 4,
        "o_lora_rank": 24,
        "sliding_window": 6,
        "compress_ratios": [0, 4, 128, 4],
        "compress_rates": {"compressed_sparse_attention": 3, "heavily_compressed_attention": 7},
        # With fewer heads many scores would tie at zero, where torch.topk has no rule.
        "index_n_heads": 32,
        "index_head_dim": 16,
        "index_topk": 3,
        "num_hash_layers": 1,
        "moe_intermediate_size": 48,
        "n_routed_experts": NUM_EXPERTS,
        "num_experts_per_tok": 2,
        "swiglu_limit": 2.5,
        "hc_sinkhorn_iters": 4,
        "num_nextn_predict_layers": 0,
    },
}


def random_values(name, initial, seed):
    """Draws a replacement for a freshly initialised tensor, from its name and the seed."""
    generator = torch.Generator().manual_seed(zlib.crc32(f"{seed}:{name}".encode()))
    if name.endswith("tid2eid"):
        tokens, top_k = initial.shape
        return torch.rand(tokens, NUM_EXPERTS, generator=generator).argsort(dim=1)[:, :top_k]

    noise = torch.randn(initial.shape, generator=generator)
    if name.endswith("e_score_correction_bias"):
        return 0.1 * noise
    if name.endswith(("sinks", "position_bias")):
        return noise
    if initial.ndim == 1:
        # Norm weights, biases and scales stay centred on their neutral 0 or 1.
        return initial + 0.25 * noise
    if name.endswith("embed_tokens.weight"):
        return 0.25 * noise
    return noise / initial.shape[-1] ** 0.5


def randomise(model, seed=0):
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if not (model.config.tie_word_embeddings and name == "lm_head.weight"):
                tensor.copy_(random_values(name, tensor, seed))
    return model.eval()


def configure(family, **overrides):
    # transformers completes the nested settings in place.
    return transformers.AutoConfig.for_model(family, **copy.deepcopy(FAMILIES[family] | overrides))


def auto_class(family):
    is_multimodal = family == "minimax_m3_vl"
    return transformers.AutoModelForImageTextToText if is_multimodal else transformers.AutoModelForCausalLM


def build(family, seed=0, **overrides):
    """The family's tiny model, in evaluation mode. Overrides are keys of its config."""
    config = configure(family, **overrides)
    return randomise(auto_class(family).from_config(config, dtype=torch.float32), seed)


def main():
    parser = argparse.ArgumentParser(description="Write a tiny random-weight Hugging Face model.")
    parser.add_argument("family", choices=list(FAMILIES))
    parser.add_argument("out_dir", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()

    model = build(args.family, args.seed)
    model.save_pretrained(args.out_dir)
    print(f"{type(model).__name__}: {model.num_parameters():,} parameters in {args.out_dir}")


if __name__ == "__main__":
    main()
