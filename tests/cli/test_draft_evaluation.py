import json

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
