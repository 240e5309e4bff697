import json

from support.runs import ROOT, lockstep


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
