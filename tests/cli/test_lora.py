import json

import pytest

from support.runs import ROOT, lockstep, read_metrics


def test_a_rehearsal_keeps_adapters_and_whole_blocks_with_their_layers(recipe):
    overrides = [
        "model.config={num_hidden_layers: 9, num_attention_heads: 3, head_dim: 4}",
        "lora={rank: 8, dropout: 0.1, targets: [layers.6.self_attn]}",
        "parallel={tensor: 2, plan: {layers.*.self_attn: replicate}}",
    ]
    text = lockstep("rehearse", recipe, *overrides, "--ranks", 2).stdout
    assert "(numbers 0, 6)" in text
    assert "deviation of lora_B" in text


def test_training_warns_of_a_random_base_but_checking_a_config_does_not(recipe, tmp_path):
    assert "[lora-fresh-weights]" in lockstep("train", recipe, "lora.rank=2", "train.steps=1").stderr
    (tmp_path / "config.json").write_text(json.dumps(json.loads(recipe.read_text())["model"]["config"]))
    shipped = ROOT / "recipes" / "smollm2-gsm8k-lora.yaml"
    assert "lora-fresh" not in lockstep("check", shipped, f"model.from={tmp_path}", "--strict").stdout


def test_an_adapter_is_not_taken_for_a_model(recipe, tmp_path):
    (tmp_path / "adapter_config.json").write_text("{}")
    assert "is an adapter" in lockstep("eval", recipe, f"model.from={tmp_path}", status=2).stderr


def test_a_run_merges_from_its_checkpoint_and_its_export_with_the_config_it_trained(recipe, tmp_path):
    base, run = tmp_path / "run" / "export", tmp_path / "tuned"
    lockstep("train", recipe, "train.steps=1")
    (base / "preprocessor_config.json").write_text('{"size": 14}')
    tuning = (f"model.from={base}", f"output={run}", "lora.rank=2", "optimizer.lr=0.05")
    assert "[lora-base-config]" in lockstep("train", recipe, *tuning, "model.config.rope_theta=50").stderr

    lockstep("convert", run, tmp_path / "a", "--to", "hf")
    lockstep("convert", base, tmp_path / "b", "--to", "hf", "--adapter", run / "export")
    lockstep("inspect", tmp_path / "a", tmp_path / "b")
    trained = read_metrics(run, "eval_loss")[-1]["eval_loss"]
    for merged in (tmp_path / "a", tmp_path / "b"):
        scoring = (f"model.from={merged}", f"output={tmp_path / 'none'}", "--json")
        loss = json.loads(lockstep("eval", recipe, *scoring).stdout)["eval_loss"]
        assert loss == pytest.approx(trained, abs=1e-5)
        assert (merged / "preprocessor_config.json").read_text() == '{"size": 14}'
    assert "run with LoRA" in lockstep("inspect", run, base, status=2).stderr
