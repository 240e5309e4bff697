import json

from safetensors.numpy import load, save

from support.runs import lockstep, read_metrics


def test_a_draft_stops_at_its_target_loss_and_its_checkpoint_scores_as_in_the_run(recipe):
    draft = ["task=dflash", "draft={layers: 1, block_size: 4, anchors: 3, mask_token: 100}"]
    command = [recipe, *draft, "eval={every: 2, samples: 9, target_loss: 100}"]
    lockstep("train", *command)
    assert "resume-differs" not in lockstep("train", *command).stderr
    output = recipe.parent / "run"
    (in_run,) = read_metrics(output, having="eval_loss")
    summary = json.loads((output / "summary.json").read_text())
    assert (summary["steps"]["observed"], summary["eval_rows"]["observed"]) == (2, 9)
    assert summary["parameters"]["observed"] == summary["parameters"]["configured"]

    result = json.loads(lockstep("eval", *command, "--json").stdout)
    assert result.pop("weights") == str(output / "checkpoints" / "step-2")
    assert result | {"step": 2} == in_run


def test_a_dump_is_of_one_target_and_one_data_file(recipe, tmp_path):
    lockstep("train", recipe, f"output={tmp_path / 'target'}")
    target = tmp_path / "target/export"
    command = [recipe, "task=dflash", "model.config=null", f"model.from={target}"]
    command += ["draft={layers: 1, block_size: 4, mask_token: 100, states: offline, dump: dump}"]
    lockstep("prepare", "states", *command, cwd=tmp_path)

    def refusal(*words):
        return lockstep(*words, cwd=tmp_path, status=2).stderr

    assert "other weights, RoPE or norms" in refusal("train", *command, "model.config.rope_theta=50")
    data = tmp_path / "train.jsonl"
    data.write_text("".join(reversed(data.read_text().splitlines(keepends=True))))
    assert "a dump of other tokens" in refusal("prepare", "states", *command)
    assert "train.jsonl has changed since" in lockstep("train", *command, cwd=tmp_path).stderr

    weights = load((target / "model.safetensors").read_bytes())
    tuned = {name: 2 * values if ".mlp." in name else values for name, values in weights.items()}
    (target / "model.safetensors").write_bytes(save(tuned))
    assert "other weights, RoPE or norms" in refusal("train", *command)

    ends = {name: values for name, values in weights.items() if ".layers." not in name}
    (target / "model.safetensors").write_bytes(save(ends))
    assert "resuming" in lockstep("train", *command, "train.steps=6", cwd=tmp_path).stderr
