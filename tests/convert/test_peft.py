"""LoRA against PEFT: its adapters in Lockstep, ours in it, and the same training in both."""

import json
import warnings

import pytest
import torch
from safetensors.torch import load_file

from oracles import experiment, reference
from support import runs, tiny_models

ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
MLP = ["gate_proj", "up_proj", "down_proj"]
EXPERTS = ["experts.gate_up_proj", "experts.down_proj"]
LATENTS = ["q_a_proj", "q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj", "o_proj"]
SETTINGS = experiment.STEADY | {"train.steps": 3, "train.global_batch": 4}
SAMPLES = experiment.draw_samples(12, SETTINGS["data.seq_length"], seed=0)


def load_base(folder):
    import transformers

    is_composite = "text_config" in json.loads((folder / "config.json").read_text())
    loader = transformers.AutoModelForImageTextToText if is_composite else transformers.AutoModelForCausalLM
    return loader.from_pretrained(folder)


def load_adapted(base, adapter):
    import peft

    with warnings.catch_warnings():
        warnings.filterwarnings("error", message=".*missing adapter keys.*")
        return peft.PeftModel.from_pretrained(load_base(base), adapter)


def random_adapter(base, folder, **config):
    """PEFT's model with random factors, which it has also saved."""
    import peft

    torch.manual_seed(0)
    model = peft.get_peft_model(load_base(base), peft.LoraConfig(**{"r": 4, "lora_alpha": 6} | config))
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=0.05)
    model.save_pretrained(folder)
    return model


def loss_of(model, samples):
    batch = reference.Batch(samples, 0, SETTINGS["data.seq_length"])
    return batch.cross_entropy(model(input_ids=batch.ids).logits, ahead=1)


def logits_of(model):
    with torch.no_grad():
        return model(input_ids=reference.Batch(SAMPLES, 0, SETTINGS["data.seq_length"]).ids).logits


def train_with_peft(model):
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    options = {key: SETTINGS[f"optimizer.{key}"] for key in ("lr", "betas", "eps", "weight_decay")}
    optimizer = torch.optim.AdamW(trained, **options)
    metrics = []
    for first in range(0, len(SAMPLES), SETTINGS["train.global_batch"]):
        optimizer.zero_grad()
        loss = loss_of(model, SAMPLES[first : first + SETTINGS["train.global_batch"]])
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(trained, SETTINGS["train.clip_norm"])
        optimizer.step()
        metrics.append({"loss": loss.item(), "grad_norm": norm.item()})
    return metrics


def write_run(folder, base, **settings):
    data = runs.write_jsonl(folder / "samples.jsonl", SAMPLES)
    inputs = {"model.from": base, "data.train": data, "data.eval": data}
    return runs.write_recipe(folder / "recipe.yaml", SETTINGS | inputs | settings)


def eval_loss(recipe, *overrides):
    return json.loads(runs.lockstep("eval", recipe, *overrides, "--json").stdout)["eval_loss"]


@pytest.mark.parametrize(
    ("family", "config", "layout"),
    [
        (
            "qwen2",
            {
                "target_modules": ATTENTION + MLP,
                "use_rslora": True,
                "rank_pattern": {"v_proj": 2},
                "alpha_pattern": {r"layers\.1\..*": 3},
            },
            ["parallel.tensor=2", "--ranks", 2],
        ),
        ("mixtral", {"target_modules": ["v_proj"], "target_parameters": EXPERTS[1:]}, []),
        ("deepseek_v3", {"target_modules": LATENTS + MLP}, ["parallel.expert=2", "--ranks", 2]),
    ],
)
def test_training_matches_peft(tmp_path, tiny_model, family, config, layout):
    base = tiny_model(family)
    model = random_adapter(base, tmp_path / "start", **config)
    recipe = write_run(tmp_path, base, lora={"from": tmp_path / "start"})
    runs.lockstep("train", recipe, *layout)
    experiment.assert_same_metrics(runs.read_metrics(tmp_path / "run"), train_with_peft(model))

    model.save_pretrained(tmp_path / "theirs")
    export = tmp_path / "run" / "export"
    ours, theirs = (
        load_file(folder / "adapter_model.safetensors") for folder in (export, tmp_path / "theirs")
    )
    experiment.assert_same_weights(ours, theirs)
    torch.testing.assert_close(logits_of(load_adapted(base, export)), logits_of(model), atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", tiny_models.FAMILIES)
def test_peft_loads_a_fresh_runs_adapter_and_gives_its_loss(tmp_path, tiny_model, family):
    base = tiny_model(family)
    runs.lockstep("train", write_run(tmp_path, base, lora={"rank": 4, "alpha": 8}), "optimizer.lr=0.01")
    export = tmp_path / "run" / "export"
    model = load_adapted(base, export)
    ours = runs.read_metrics(tmp_path / "run", "eval_loss")[-1]["eval_loss"]
    assert loss_of(model, SAMPLES).item() == pytest.approx(ours, abs=1e-4)
    with model.disable_adapter():
        assert loss_of(model, SAMPLES).item() > ours + 0.01
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    in_peft = sum(weight.numel() for name, weight in model.named_parameters() if "lora_" in name)
    assert summary["parameters"] == {"configured": in_peft, "observed": in_peft}


def save_per_expert_adapter(base, folder):
    """As PEFT saved one under transformers 4, where every expert had modules of its own."""
    from safetensors.torch import save_file

    torch.manual_seed(0)
    tensors = {}
    for name, weight in load_file(base / "model.safetensors").items():
        if ".experts." in name:
            module = "base_model.model." + name.removesuffix(".weight")
            tensors[f"{module}.lora_A.weight"] = torch.randn(2, weight.shape[1]) * 0.1
            tensors[f"{module}.lora_B.weight"] = torch.randn(weight.shape[0], 2) * 0.1
    folder.mkdir()
    save_file(tensors, folder / "adapter_model.safetensors")
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 3, "target_modules": ["w1", "w2", "w3"]}
    (folder / "adapter_config.json").write_text(json.dumps(config))


def test_an_adapter_for_each_expert_is_read_as_peft_reads_it(tmp_path, tiny_model):
    base = tiny_model("mixtral")
    save_per_expert_adapter(base, tmp_path / "start")
    expected = loss_of(load_adapted(base, tmp_path / "start"), SAMPLES).item()
    recipe = write_run(tmp_path, base, lora={"from": tmp_path / "start"})
    assert eval_loss(recipe) == pytest.approx(expected, abs=1e-4)
    assert eval_loss(recipe, "lora=null") != pytest.approx(expected, abs=1e-3)
    runs.lockstep("convert", base, tmp_path / "merged", "--to", "hf", "--adapter", tmp_path / "start")
    theirs = load_adapted(base, tmp_path / "start").merge_and_unload().state_dict()
    torch.testing.assert_close(load_base(tmp_path / "merged").state_dict(), theirs, rtol=0, atol=1e-6)


def test_a_run_resumes_and_its_checkpoint_is_scored(tmp_path, tiny_model):
    recipe = write_run(tmp_path, tiny_model("qwen3"), lora={"rank": 2, "dropout": 0.1})
    runs.lockstep("train", recipe, f"output={tmp_path / 'straight'}")
    runs.lockstep("train", recipe, "checkpoint.every=1", "train.steps=1")
    runs.lockstep("train", recipe, "checkpoint.every=1")
    resumed, straight = (
        tmp_path / name / "export" / "adapter_model.safetensors" for name in ("run", "straight")
    )
    assert resumed.read_bytes() == straight.read_bytes()

    expected = runs.read_metrics(tmp_path / "run", "eval_loss")[-1]["eval_loss"]
    assert eval_loss(recipe) == pytest.approx(expected, abs=1e-6)
    assert "has no `lora` section" in runs.lockstep("eval", recipe, "lora=null", status=2).stderr
    replaced = runs.lockstep("train", recipe, f"lora.from={resumed.parent}", status=1)
    assert "output-replaces-input" in replaced.stderr


def test_convert_merges_an_adapter_as_peft_does(tmp_path, tiny_model):
    base = tiny_model("qwen3_moe")
    merged = random_adapter(base, tmp_path / "adapter", target_modules=ATTENTION, target_parameters=EXPERTS)
    flags = ["--to", "megatron", "--tp", 2, "--adapter", tmp_path / "adapter"]
    assert "Merged the adapter's" in runs.lockstep("convert", base, tmp_path / "dist", *flags).stdout
    runs.lockstep("convert", tmp_path / "dist", tmp_path / "hf", "--to", "hf")
    ours, theirs = load_base(tmp_path / "hf").state_dict(), merged.merge_and_unload().state_dict()
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-6)
