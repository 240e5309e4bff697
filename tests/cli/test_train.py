"""`lockstep train` and `lockstep eval` as a user meets them."""

import json
import os
import pty
import re
import subprocess

import pytest
from safetensors.numpy import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support.runs import LOCKSTEP, lockstep, read_metrics


def test_a_run_leaves_all_its_files(recipe, tmp_path):
    result = lockstep("train", recipe, "eval.every=2", "checkpoint={every: 2, keep: 2}", "--ranks", 2)
    run = tmp_path / "run"
    assert result.stdout == ""
    assert len(re.findall(r"^step \d/5 .* tokens/s .* left$", result.stderr, re.MULTILINE)) == 5

    steps = read_metrics(run)
    assert [line["step"] for line in steps] == [1, 2, 3, 4, 5]
    assert all(line[field] > 0 for line in steps for field in ("grad_norm", "lr", "seconds", "peak_bytes"))
    evaluations = read_metrics(run, "eval_loss")
    assert [(line["step"], line["eval_samples"]) for line in evaluations] == [(2, 13), (4, 13), (5, 13)]
    assert sorted(path.name for path in (run / "checkpoints").iterdir()) == ["step-4", "step-5"]

    events = EventAccumulator(str(run / "tensorboard")).Reload()
    assert [event.value for event in events.Scalars("loss")] == pytest.approx([s["loss"] for s in steps])

    summary = json.loads((run / "summary.json").read_text())
    for name in ("steps", "global_batch", "parameters", "ranks", "layout", "eval_rows"):
        assert summary[name]["configured"] == summary[name]["observed"]
    assert summary["tokens"]["observed"] == sum(line["tokens"] for line in steps)


def test_the_resolved_recipe_repeats_the_run(recipe, tmp_path):
    lockstep("train", recipe, "optimizer.betas=[0.8, 0.9]", "optimizer.lr=2e-3")
    lockstep("train", tmp_path / "run/recipe.yaml", f"output={tmp_path / 'again'}")
    first, again = (tmp_path / name / "export/model.safetensors" for name in ("run", "again"))
    assert first.read_bytes() == again.read_bytes()


def test_an_odd_vocabulary_is_exported_as_it_is(recipe, tmp_path):
    lockstep("train", recipe, "parallel.tensor=2", "checkpoint.every=0", "--ranks", 2)
    export = tmp_path / "run/export"
    weights = load_file(export / "model.safetensors")
    assert weights["lm_head.weight"].shape == weights["model.embed_tokens.weight"].shape == (101, 16)
    assert json.loads((export / "config.json").read_text())["vocab_size"] == 101
    assert not list((tmp_path / "run").glob("checkpoints/*"))


def test_eval_scores_the_newest_checkpoint_or_else_the_model(recipe, tmp_path):
    def score(*arguments):
        return json.loads(lockstep("eval", recipe, "--json", *arguments).stdout)

    before = score()
    lockstep("train", recipe)
    [logged] = read_metrics(tmp_path / "run", "eval_loss")
    after = score("train.micro_batch=2", "--ranks", 4)
    exported = score(f"model.from={tmp_path / 'run/export'}", f"output={tmp_path / 'none'}", "--ranks", 3)

    assert before["weights"] == "fresh weights"
    assert after["weights"].endswith("step-5")
    assert before["eval_samples"] == after["eval_samples"] == exported["eval_samples"] == 13
    assert after["eval_loss"] == pytest.approx(logged["eval_loss"], abs=1e-6)
    assert exported["eval_loss"] == pytest.approx(logged["eval_loss"], abs=1e-6)
    assert abs(before["eval_loss"] - after["eval_loss"]) > 1e-4


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["optimizer.lr=1e-4x"], 2, ["command line", "optimizer.lr", "1e-4x"]),
        (["trian.steps=1"], 2, ["did you mean"]),
        (["data.train=absent.txt"], 2, ["absent.txt"]),
        (["model.config.hidden_act=gelu"], 2, ["hidden_act", "gelu"]),
        (["parallel.tensor=3", "--ranks", 3], 1, ["4 query heads", "use one of 1, 2, 4"]),
        (["parallel.pipeline=2"], 1, ["parallel.pipeline", "--ranks"]),
    ],
)
def test_a_refusal_comes_once_before_any_rank_starts(recipe, tmp_path, arguments, status, words):
    result = lockstep("train", recipe, *arguments, status=status)
    assert all(word in result.stderr for word in words), result.stderr
    assert result.stderr.count("lockstep:") == 1
    assert not (tmp_path / "run").exists()


def test_a_terminal_gets_one_line_that_is_rewritten(recipe):
    ours, theirs = pty.openpty()
    subprocess.run([LOCKSTEP, "train", recipe], stderr=theirs, check=True)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    [line] = [line for line in shown.split("\n") if "tokens/s" in line]
    assert line.count("\rstep ") == 5


def test_the_profiler_names_actions_and_collectives(recipe, tmp_path):
    profile = "profile={enabled: true, first_step: 2, last_step: 3, ranks: [2, 9], operators: false}"
    result = lockstep("train", recipe, profile, "parallel={pipeline: 2, shard: 2}", "--ranks", 4)
    assert "no trace for 9" in result.stderr
    [trace] = (tmp_path / "run/profile").glob("*/*")
    assert trace.parent.name == "rank_2"
    names = [event["name"] for event in json.loads(trace.read_text())["traceEvents"]]
    assert names.count("backward chunk 0 micro-batch 3") == names.count("update") == 2
    for operation, label in [("all_gather", "layers.1"), ("reduce_scatter", "head"), ("receive", "hidden")]:
        assert any(name.startswith(operation) and label in name for name in names), operation
    assert not any(name.startswith("aten::") for name in names)
