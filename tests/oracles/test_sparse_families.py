"""MiniMax-M3 and DeepSeek-V4 match transformers, in every spelling of their files."""

import functools
import json

import pytest
import torch
from safetensors.torch import load_file, save_file

from oracles import composed, reference
from oracles.experiment import PACKED, Experiment, assert_same_metrics, assert_same_weights, layout
from support import runs, tiny_models
from support.tiny_models import YARN

M3, V4 = "minimax_m3_vl", "deepseek_v4"
SETTINGS = {"train.steps": 3, "moe.bias_update_rate": 0.01}


@pytest.fixture(scope="module")
def experiment_of(tmp_path_factory):
    @functools.cache
    def make(family):
        return Experiment(tmp_path_factory.mktemp(family), tiny_models.build(family), SETTINGS)

    return make


@pytest.mark.parametrize("family", [M3, V4])
def test_every_axis(experiment_of, family):
    experiment_of(family).assert_match(
        layout(),
        layout(tensor=8, expert=2),  # More ranks than key/value heads, or than output groups.
        layout(2, pipeline=4, expert=2, shard=2),  # M3's first stage has no experts.
        layout(context=2, tensor=2, expert=4),
    )


@pytest.mark.parametrize("family", [M3, V4])
def test_blocks_and_windows_start_anew_in_each_packed_sample(experiment_of, family):
    experiment = experiment_of(family)
    experiment.assert_match(
        layout(tensor=2),
        layout(context=2, context_method="ulysses"),
        overrides=PACKED | {"train.micro_batch": 5, "train.recompute": "full"},
    )


@pytest.mark.parametrize(("family", "key"), [(M3, "index_topk_blocks"), (V4, "index_topk")])
def test_the_comparison_notices_attention_to_all_keys(experiment_of, family, key):
    with pytest.raises(AssertionError, match="gradients exceed"):
        experiment_of(family).assert_match(overrides={f"model.config.{key}": 99})


def publish_m3(config):
    text = config["text_config"]
    names = {
        "index_n_heads": "sparse_num_index_heads",
        "index_head_dim": "sparse_index_dim",
        "index_block_size": "sparse_block_size",
        "index_topk_blocks": "sparse_topk_blocks",
        "index_local_blocks": "sparse_local_block",
    }
    sparse = {published: text.pop(key) for key, published in names.items()}
    sparse["sparse_attention_freq"] = [int(kind != "full_attention") for kind in text.pop("layer_types")]
    text["moe_layer_freq"] = [int(kind == "sparse") for kind in text.pop("mlp_layer_types")]
    del text["rope_parameters"]
    text.update(sparse_attention_config=sparse, hidden_act="swigluoai", rope_theta=500.0)


def publish_v4(config):
    for key in ("layer_types", "mlp_layer_types", "rope_parameters", "partial_rotary_factor"):
        del config[key]
    scaling = {"type" if key == "rope_type" else key: value for key, value in YARN.items()}
    config.update(compress_ratios=[0, 4, 128, 4, 0], num_hash_layers=1, rope_scaling=scaling)


@pytest.mark.parametrize(("family", "publish"), [(M3, publish_m3), (V4, publish_v4)])
def test_the_published_config_with_the_names_in_memory(tmp_path, experiment_of, family, publish):
    tiny_models.build(family).save_pretrained(tmp_path, save_original_format=False)
    config = json.loads((tmp_path / "config.json").read_text())
    publish(config)
    (tmp_path / "config.json").write_text(json.dumps(config))
    experiment_of(family).assert_match(overrides={"model.from": tmp_path})


@pytest.mark.parametrize("family", [M3, V4])
def test_the_export_has_the_published_names_and_transformers_loads_it(experiment_of, family):
    experiment = experiment_of(family)
    output = experiment.train(2, {"parallel.tensor": 2})
    export = output / "export"
    assert_same_metrics(runs.read_metrics(output), experiment.expected.metrics)

    model, report = tiny_models.auto_class(family).from_pretrained(export, output_loading_info=True)
    assert not any(report.values()), report
    assert_same_weights(reference.weights_of(model), experiment.expected.weights)
    original = tiny_models.build(family)
    source = composed.published(original, original.state_dict())
    written = load_file(export / "model.safetensors")
    assert written.keys() == source.keys()
    untrained = [name for name in source if name not in experiment.expected.gradients and "bias" not in name]
    assert any("index" in name for name in untrained)
    assert all(written[name].equal(source[name]) for name in untrained)

    original.load_state_dict(model.state_dict())
    ids = reference.Batch(experiment.samples[:2], 0, 32).ids
    assert (model(ids).logits - original(ids).logits).abs().max() < 1e-4


def odd_tensors(prefix):
    """In dtypes that training would not keep."""
    return {
        f"{prefix}eh_proj.weight": torch.randn(4, 8).bfloat16(),
        f"{prefix}enorm.weight": torch.randn(4, dtype=torch.float64),
        f"{prefix}table": torch.arange(3, dtype=torch.int32),
    }


# The family, what its config announces, where the unused tensors lie, and the recipe's overrides.
UNUSED = [
    (M3, {}, "vision_tower.vision_model.pre_layrnorm.", {}),
    (V4, {"num_nextn_predict_layers": 1}, "mtp.0.", {}),
    ("minimax_m2", {"num_mtp_modules": 1}, "model.layers.4.", {}),
    ("deepseek_v3", {"num_mtp_layers": 1}, "model.layers.4.", {"model.config.num_nextn_predict_layers": 0}),
]


class Folder:
    """A tiny model's folder with further tensors and keys, and a recipe that trains it."""

    def __init__(self, path, family, keys, tensors):
        self.source = path / "model"
        tiny_models.build(family).save_pretrained(self.source)
        weights, config = self.source / "model.safetensors", self.source / "config.json"
        save_file(load_file(weights) | tensors, weights)
        saved = json.loads(config.read_text())
        if "num_mtp_layers" in keys:
            saved.pop("num_nextn_predict_layers", None)
        config.write_text(json.dumps(saved | keys))
        data = runs.write_jsonl(path / "data.jsonl", [{"input_ids": list(range(16))}] * 8)
        settings = {"model.from": self.source, "data.train": data, "output": path / "run", "device": "cpu"}
        sizes = {"data.seq_length": 16, "train.global_batch": 2, "train.steps": 1}
        self.recipe = runs.write_recipe(path / "recipe.yaml", settings | sizes)
        self.export = path / "run" / "export"

    def train(self, overrides=None, ranks=1, **options):
        words = runs.as_overrides(overrides or {})
        return runs.lockstep("train", self.recipe, *words, "--ranks", ranks, **options)


@pytest.mark.parametrize(("family", "keys", "prefix", "overrides"), UNUSED, ids=[row[0] for row in UNUSED])
def test_unused_tensors_survive_a_resume_and_a_run_from_the_export(tmp_path, family, keys, prefix, overrides):
    tensors = odd_tensors(prefix)
    folder = Folder(tmp_path, family, keys, tensors)
    folder.train(overrides, ranks=2)
    assert "resuming" in folder.train(overrides | {"train.steps": 2}).stderr
    folder.train({"model.from": folder.export, "output": tmp_path / "next", "checkpoint.every": 0})
    written = load_file(tmp_path / "next" / "export" / "model.safetensors")
    torch.testing.assert_close({name: written[name] for name in tensors}, tensors, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("family", "name"),
    [
        (M3, "vision_tower.vision_model.encoder.layers.2.layer_norm1.weight"),
        (V4, "layers.4.attn_norm.weight"),
        ("deepseek_v3", "model.layers.4.input_layernorm.weight"),
    ],
)
def test_any_other_extra_tensor_is_an_error(tmp_path, family, name):
    result = Folder(tmp_path, family, {}, {name: torch.ones(4)}).train(status=2)
    assert f"no place (1):\n    {name}" in result.stderr


def test_a_prediction_layer_that_transformers_announced_but_did_not_save(tmp_path):
    folder = Folder(tmp_path, "deepseek_v3", {"num_mtp_layers": 1}, {})
    assert "missing tensors" in folder.train({"model.config.num_nextn_predict_layers": 1}, status=2).stderr
    assert "the folder has no tensor of it" in folder.train().stderr
    assert json.loads((folder.export / "config.json").read_text())["num_mtp_layers"] == 0


def test_images_are_refused_and_their_tokens_noticed(tmp_path):
    folder = Folder(tmp_path, M3, {"image_token_index": 7}, {})
    assert "has the token 7, the model's image_token_index" in folder.train().stderr
    data = runs.write_jsonl(tmp_path / "images.jsonl", [{"input_ids": [1, 7, 3], "images": ["cat.png"]}])
    result = folder.train({"data.train": data}, status=2)
    assert "images.jsonl:1" in result.stderr
    assert "image and video input is not implemented" in result.stderr
