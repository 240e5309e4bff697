"""Every spelling and feature of a Hugging Face folder is read as transformers reads it, and written back."""

import json

import pytest
import torch
from safetensors.torch import load_file

from oracles.experiment import Experiment, layout
from support import tiny_models
from support.tiny_models import LLAMA3, YARN, rope

VARIANTS = {
    "llama with biases": ("llama", {"attention_bias": True, "mlp_bias": True}),
    "qwen3 with biases": ("qwen3", {"attention_bias": True}),
    "one key/value head": ("llama", {"num_key_value_heads": 1}),
    "linear RoPE": ("llama", {"rope_parameters": rope(rope_type="linear", factor=4.0)}),
    "YaRN": ("qwen2", {"rope_parameters": rope(**YARN)}),
    "YaRN with its own amplitude": (
        "qwen3",
        {"rope_parameters": rope(**YARN, attention_factor=1.5, truncate=False)},
    ),
    "YaRN with unequal mscales": (
        "deepseek_v3",
        {"rope_parameters": rope(**YARN, mscale=1.0, mscale_all_dim=0.5)},
    ),
    "mixtral with a window": ("mixtral", {"sliding_window": 8}),
    "qwen3 with windows": (
        "qwen3",
        {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 1},
    ),
    "qwen3_moe with a window": ("qwen3_moe", {"use_sliding_window": True, "sliding_window": 8}),
    "qwen3_moe with raw weights": ("qwen3_moe", {"norm_topk_prob": False, "decoder_sparse_step": 2}),
    "deepseek_v3 without a query latent": ("deepseek_v3", {"q_lora_rank": None}),
    "deepseek_v3 in halves": (
        "deepseek_v3",
        {"rope_interleave": False, "norm_topk_prob": False, "n_shared_experts": 2},
    ),
}


@pytest.mark.parametrize(("family", "config"), VARIANTS.values(), ids=VARIANTS)
def test_config_variant(tmp_path, family, config):
    Experiment(tmp_path, tiny_models.build(family, **config)).assert_match(layout(tensor=2))


@pytest.mark.parametrize("family", ["llama", "qwen3"])
def test_the_padding_token_gets_no_gradient_from_its_lookup(tmp_path, family_experiment, family):
    token = family_experiment(family).samples[0]["input_ids"][0]
    experiment = Experiment(tmp_path, tiny_models.build(family, pad_token_id=token))
    assert experiment.samples[0]["input_ids"][0] == token
    experiment.assert_match(layout(tensor=2))


OLD_SPELLINGS = {
    "llama": {"rope_scaling": LLAMA3},
    "qwen2": {"rope_scaling": None},
    "qwen3_moe": {"num_experts": tiny_models.NUM_EXPERTS},
    "deepseek_v3": {
        "rope_scaling": {
            "type": "yarn",
            **{key: value for key, value in YARN.items() if key != "rope_type"},
            "mscale": 1.0,
            "mscale_all_dim": 1.0,
        }
    },
    "minimax_m2": {"rotary_dim": 8, "num_local_experts": tiny_models.NUM_EXPERTS},
}


@pytest.mark.parametrize("family", OLD_SPELLINGS)
def test_config_as_transformers_4_spelt_it(tmp_path, family):
    experiment = Experiment(tmp_path, tiny_models.build(family))
    new_keys = ("rope_parameters", "partial_rotary_factor", "dtype", "layer_types", "num_local_experts")
    experiment.edit_config(remove=new_keys, rope_theta=500.0, torch_dtype="float32", **OLD_SPELLINGS[family])
    experiment.assert_match()


@pytest.mark.parametrize("family", ["qwen3", "mixtral"])
def test_folder_of_several_files(tmp_path, family):
    experiment = Experiment(tmp_path, tiny_models.build(family), max_shard_size="200KB")
    assert len(list(experiment.source.glob("*.safetensors"))) > 2
    experiment.assert_match(layout(tensor=2))


@pytest.mark.parametrize("family", ["mixtral", "qwen3_moe", "minimax_m2", "deepseek_v3"])
def test_experts_fused_as_in_memory(tmp_path, family):
    experiment = Experiment(tmp_path, tiny_models.build(family), save_original_format=False)
    assert "model.layers.3.mlp.experts.gate_up_proj" in load_file(experiment.source / "model.safetensors")
    experiment.assert_match(layout(4, expert=2, shard=4))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_export_keeps_the_dtype_and_the_files_beside_the_weights(tmp_path, dtype):
    model = tiny_models.build("qwen3").to(dtype)
    experiment = Experiment(tmp_path, tiny_models.build("qwen3"), {"train.steps": 1})
    model.save_pretrained(experiment.source)
    carried = {
        "tokenizer_config.json": '{"model_max_length": 7}',
        "tokenizer.json": "{}",
        "chat_template.jinja": "{{ messages }}",
        "generation_config.json": '{"max_new_tokens": 3}',
    }
    for name, text in carried.items():
        (experiment.source / name).write_text(text)

    export = experiment.train(overrides={"optimizer.lr": 0}) / "export"

    assert {name: (export / name).read_text() for name in carried} == carried
    assert f"torch.{json.loads((export / 'config.json').read_text())['dtype']}" == str(dtype)
    files = [load_file(folder / "model.safetensors") for folder in (export, experiment.source)]
    torch.testing.assert_close(*files, rtol=0, atol=0)
