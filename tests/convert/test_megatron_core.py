"""Megatron-Core loads our checkpoints and gives the logits of transformers, and we read what it saves."""

import json
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from support import tiny_models
from support.runs import lockstep, run_program

IDS = [[(37 * place + 5) % 256 for place in range(12)]]
PLAIN_ROPE = {"rope_parameters": tiny_models.rope()}
LAYOUT_KEYS = {
    "--tp": "tensor_model_parallel_size",
    "--pp": "pipeline_model_parallel_size",
    "--chunks": "virtual_pipeline_model_parallel_size",
    "--ep": "expert_model_parallel_size",
}
# The family, changes to its tiny config, and the layout.
CASES = {
    "llama": ("llama", PLAIN_ROPE, {"--pp": 2, "--chunks": 2}),
    "qwen2": ("qwen2", {"use_sliding_window": False, "vocab_size": 300}, {"--tp": 2}),
    "qwen3": ("qwen3", {}, {"--tp": 2, "--pp": 2}),
    "qwen3_moe": ("qwen3_moe", {}, {"--pp": 2, "--ep": 2}),
    "mixtral": ("mixtral", {}, {"--tp": 2, "--ep": 2}),
    "deepseek_v3": ("deepseek_v3", PLAIN_ROPE | {"num_mtp_layers": 1}, {"--tp": 2, "--pp": 2}),
}


def mixture_settings(model):
    config = model.config
    is_sparse = [int(hasattr(layer.mlp, "experts")) for layer in model.model.layers]
    if not any(is_sparse):
        return {}
    experts, _, width = model.model.layers[-1].mlp.experts.down_proj.shape
    settings = {
        "num_moe_experts": experts,
        "moe_ffn_hidden_size": width,
        "moe_router_topk": config.num_experts_per_tok,
        "moe_layer_freq": 1 if all(is_sparse) else is_sparse,
    }
    if config.model_type != "deepseek_v3":
        return settings
    return settings | {
        "moe_router_score_function": "sigmoid",
        "moe_router_enable_expert_bias": True,
        "moe_router_num_groups": config.n_group,
        "moe_router_group_topk": config.topk_group,
        "moe_router_topk_scaling_factor": config.routed_scaling_factor,
        "moe_shared_expert_intermediate_size": width,
    }


def attention_settings(config):
    if config.model_type != "deepseek_v3":
        return {
            "num_query_groups": config.num_key_value_heads,
            "kv_channels": getattr(config, "head_dim", None),
            "qk_layernorm": config.model_type.startswith("qwen3"),
            "add_qkv_bias": config.model_type == "qwen2",
        }
    return {
        "multi_latent_attention": True,
        "qk_layernorm": True,
        "q_lora_rank": config.q_lora_rank,
        "kv_lora_rank": config.kv_lora_rank,
        "qk_head_dim": config.qk_nope_head_dim,
        "qk_pos_emb_head_dim": config.qk_rope_head_dim,
        "v_head_dim": config.v_head_dim,
        "rope_type": "rope",
        "mtp_num_layers": 1,
        "rotary_base": config.rope_parameters["rope_theta"],
    }


def megatron_job(model, layout):
    config = model.config
    multiple = 128 * layout.get("--tp", 1)
    settings = {
        "num_layers": config.num_hidden_layers,
        "hidden_size": config.hidden_size,
        "num_attention_heads": config.num_attention_heads,
        "ffn_hidden_size": config.intermediate_size,
        "layernorm_epsilon": config.rms_norm_eps,
    }
    degrees = {LAYOUT_KEYS[flag]: degree for flag, degree in layout.items()}
    return {
        "config": settings | attention_settings(config) | mixture_settings(model) | degrees,
        "model": {
            "vocab_size": -(-config.vocab_size // multiple) * multiple,
            "max_sequence_length": config.max_position_embeddings,
            "share_embeddings_and_output_weights": config.tie_word_embeddings,
            "rotary_base": config.rope_parameters["rope_theta"],
        },
        "ranks": layout.get("--tp", 1) * layout.get("--pp", 1) * layout.get("--ep", 1),
        "ids": IDS,
    }


def add_prediction_layer(file):
    """transformers has none, so only its names, shapes and cuts are tested."""
    tensors = load_file(file)
    last = "model.layers.3."
    layer = {name.removeprefix(last): -value for name, value in tensors.items() if name.startswith(last)}
    layer |= {f"{norm}.weight": torch.randn(64) for norm in ("enorm", "hnorm", "shared_head.norm")}
    layer["eh_proj.weight"] = torch.randn(64, 128)
    save_file(tensors | {f"model.layers.4.{name}": value for name, value in layer.items()}, file)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """For each case, its folder and transformers' logits. Importing Megatron is slow, so it runs once."""
    cases = {}
    for name, (family, changes, layout) in CASES.items():
        folder = tmp_path_factory.mktemp(name)
        # transformers gives the latent norms this epsilon, and Megatron has one for all norms.
        model = tiny_models.build(family, rms_norm_eps=1e-6, **changes)
        model.save_pretrained(folder / "hf")
        if family == "deepseek_v3":
            add_prediction_layer(folder / "hf" / "model.safetensors")
        flags = ["--transformer-impl", "local", *(word for pair in layout.items() for word in pair)]
        lockstep("convert", folder / "hf", folder / "dist", "--to", "megatron", *flags)
        lockstep("convert", folder / "hf", folder / "legacy", "--to", "megatron-legacy", *flags)
        (folder / "job.json").write_text(json.dumps(megatron_job(model, layout)))
        with torch.no_grad():
            cases[name] = (folder, model(torch.tensor(IDS)).logits)
    script = Path(__file__).with_name("megatron_ranks.py")
    run_program(sys.executable, script, *(folder for folder, _ in cases.values()))
    return cases


@pytest.mark.parametrize("case", CASES)
def test_megatron_gives_the_logits_of_transformers(finished, case):
    folder, expected = finished[case]
    logits = torch.load(folder / "logits.pt")[..., : expected.shape[-1]]
    torch.testing.assert_close(logits, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("saved", ["their-dist", "their-legacy"])
@pytest.mark.parametrize("case", CASES)
def test_what_megatron_saves_is_the_model(finished, case, saved):
    folder, _ = finished[case]
    report = json.loads(lockstep("inspect", folder / saved, folder / "hf", "--json").stdout)
    assert report["equal"] and report["tensors"] > 30
