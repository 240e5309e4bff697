"""Runs of real processes that are stopped, killed and started again."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest
from safetensors.numpy import load, save
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from support.networks import run_isolated
from support.runs import LOCKSTEP, ROOT, exported, files_in, lockstep, process_of_rank, read_metrics, wait_for

NOISY = ["model.config.attention_dropout=0.1", "parallel.shard=2", "eval.every=7"]


def losses(output):
    return [(line["step"], line["loss"], line["lr"]) for line in read_metrics(output)]


@pytest.mark.parametrize(("victim", "is_async"), [(0, False), (1, False), (1, True)])
def test_a_rank_killed_during_a_save_is_named_and_the_same_command_finishes(
    recipe, tmp_path, victim, is_async
):
    command = ["train", recipe, *NOISY, "train.steps=48", "--ranks", "2"]
    lockstep(*command, f"output={tmp_path / 'unbroken'}")

    command.append(f"checkpoint={{every: 2, async: {is_async}}}")
    run = tmp_path / "run"
    with subprocess.Popen([LOCKSTEP, *command], stderr=subprocess.PIPE, text=True) as launcher:
        wait_for(launcher, run, "checkpoints/step-?")
        process = process_of_rank(launcher, victim)
        wait_for(launcher, run, "checkpoints/*.partial")
        os.kill(process, signal.SIGKILL)
        _, errors = launcher.communicate(timeout=60)
    assert launcher.returncode == 1
    assert f"rank {victim} was killed" in errors

    assert "resuming from" in lockstep(*command).stderr
    assert losses(run) == losses(tmp_path / "unbroken")
    assert read_metrics(run, "eval_loss") == read_metrics(tmp_path / "unbroken", "eval_loss")
    assert exported(run) == exported(tmp_path / "unbroken")
    events = EventAccumulator(str(run / "tensorboard")).Reload()
    assert [event.step for event in events.Scalars("loss")] == list(range(1, 49))


def test_a_finished_run_goes_on_under_another_layout(recipe, tmp_path):
    lockstep("train", recipe, f"output={tmp_path / 'unbroken'}")
    lockstep("train", recipe, "train.steps=2", "parallel={tensor: 2, shard: 2}", "--ranks", 4)
    result = lockstep("train", recipe, "parallel.pipeline=2", "--ranks", 2)
    assert "warning" not in result.stderr
    expected = [line["loss"] for line in read_metrics(tmp_path / "unbroken")]
    assert [line["loss"] for line in read_metrics(tmp_path / "run")] == pytest.approx(expected, abs=1e-4)


def test_running_a_finished_run_again_changes_nothing(recipe, tmp_path):
    run = tmp_path / "run"
    lockstep("train", recipe)
    before = exported(run), (run / "metrics.jsonl").read_text(), (run / "summary.json").read_text()
    shutil.rmtree(run / "export")
    lockstep("train", recipe)
    assert (exported(run), (run / "metrics.jsonl").read_text(), (run / "summary.json").read_text()) == before


def test_resuming_with_other_mathematics_shows_the_difference_and_takes_a_flag(recipe, tmp_path):
    lockstep("train", recipe)
    assert "past the end" in lockstep("train", recipe, "train.steps=3", status=1).stderr
    data = tmp_path / "train.jsonl"
    data.write_text(data.read_text() * 2)
    changed = [recipe, "train.steps=6", "optimizer.lr=0.5"]

    refusal = lockstep("train", *changed, "--restarts", 1, status=1).stderr
    assert re.search("error: optimizer.lr: is 0.5, but .* with 0.001; .* --accept-changes", refusal)
    assert 'error: data.train: is "48 rows' in refusal
    assert "restart 1" not in refusal
    assert len(read_metrics(tmp_path / "run")) == 5

    lockstep("check", *changed, "--accept-changes")
    assert "warning: optimizer.lr: is 0.5, but" in lockstep("train", *changed, "--accept-changes").stderr
    assert read_metrics(tmp_path / "run")[-1]["lr"] == 0.5


def test_a_job_takes_the_flag_as_a_key(recipe):
    lockstep("train", recipe)
    job = ["launch", recipe, "train.steps=6", "seed=3"]
    assert "accept_changes: true" in lockstep(*job, status=1).stderr
    lockstep(*job, "accept_changes=true")
    assert len(read_metrics(recipe.parent / "run")) == 6


def test_edits_that_the_recipe_does_not_show_are_differences_too(recipe, tmp_path):
    config = json.loads(recipe.read_text())["model"]["config"] | {"rms_norm_eps": 1e-5}
    (tmp_path / "config.json").write_text(json.dumps(config))
    command = ["train", recipe, "model.config=null", f"model.from={tmp_path / 'config.json'}"]
    lockstep(*command)
    (tmp_path / "config.json").write_text(json.dumps(config | {"rms_norm_eps": 0.1}))
    data = tmp_path / "train.jsonl"
    data.write_text("".join(reversed(data.read_text().splitlines(keepends=True))))
    refusal = lockstep(*command, "train.steps=6", status=1).stderr
    assert "rms_norm_eps: is 0.1, but" in refusal
    assert 'data.train: is "tokens with the checksum' in refusal


def test_a_key_that_comes_or_goes_in_the_config_is_a_difference(recipe, tmp_path):
    config = json.loads(recipe.read_text())["model"]["config"]
    (tmp_path / "config.json").write_text(json.dumps(config | {"rope_theta": 50}))
    command = ["train", recipe, "model.config=null", f"model.from={tmp_path / 'config.json'}"]
    lockstep(*command)
    (tmp_path / "config.json").write_text(json.dumps(config | {"rms_norm_eps": 0.1}))
    refusal = lockstep(*command, "train.steps=6", status=1).stderr
    assert "rope_theta: is null, but" in refusal
    assert "rms_norm_eps: is 0.1, but" in refusal
    (tmp_path / "config.json").write_text(json.dumps(config | {"rope_theta": 50, "use_cache": False}))
    lockstep(*command, "train.steps=6")
    (tmp_path / "config.json").write_text(json.dumps(config | {"rope_theta": 50, "hidden_act": "silu"}))
    lockstep(*command, "train.steps=7", "--accept-changes")


def test_data_is_known_by_all_of_its_tokens_and_not_by_its_path(recipe, tmp_path):
    text = "abcdefghij" * 200_000
    (tmp_path / "a.txt").write_text(text)
    (tmp_path / "b.txt").write_text(text)
    command = ["train", recipe, "data={tokenizer: bytes, eval: null}", "model.config.vocab_size=256"]
    lockstep(*command, "data.train=a.txt", cwd=tmp_path)
    lockstep(*command, "data.train=b.txt", "train.steps=6", cwd=tmp_path)
    (tmp_path / "b.txt").write_text(text[:50_000] + "!" + text[50_001:])
    refusal = lockstep(*command, "data.train=b.txt", "train.steps=7", cwd=tmp_path, status=1).stderr
    assert 'data.train: is "tokens with the checksum' in refusal


def test_an_adapter_does_not_go_on_with_another_base_or_rank(recipe, tmp_path):
    base = ["train", recipe, "checkpoint.every=0", f"output={tmp_path / 'base'}"]
    command = ["train", recipe, "model.config=null", f"model.from={tmp_path / 'base/export'}"]
    lockstep(*base)
    lockstep(*command, "lora.rank=2", "train.steps=2")
    assert "lora.rank: is 4, but" in lockstep(*command, "lora.rank=4", "--accept-changes", status=1).stderr
    whole = [*command, f"output={tmp_path / 'whole'}"]
    lockstep(*whole)
    weights = tmp_path / "base/export/model.safetensors"
    weights.write_bytes(save(load(weights.read_bytes()), {"saved": "again"}))
    lockstep(*command, "lora.rank=2", "train.steps=3")
    lockstep(*base, "seed=7")
    assert 'warning: model.from: is "weights with the checksum' in lockstep(*whole).stderr
    assert 'model.from: is "weights with the checksum' in lockstep(*command, "lora.rank=2", status=1).stderr


def test_a_target_is_not_claimed_for_data_that_was_never_scored(recipe, tmp_path):
    command = ["train", recipe, "eval={every: 2, target_loss: 100}"]
    lockstep(*command)
    lockstep(*command, f"data.eval={shutil.copy(tmp_path / 'eval.jsonl', tmp_path / 'copy.jsonl')}")
    refusal = lockstep(*command, f"data.eval={tmp_path / 'train.jsonl'}", status=1).stderr
    assert re.search("data.eval: is .*no step is left", refusal)


def test_flux_does_not_go_on_with_other_samples(tmp_path):
    command = ["train", ROOT / "recipes/flux-tiny.yaml", "data={train: d/train, eval: d/val}", "output=run"]
    command += ["train.global_batch=8", "schedule.warmup_steps=0"]
    preparing = ["prepare", "flux", "--synthetic", 8, "-o", "d"]
    lockstep(*preparing, cwd=tmp_path)
    lockstep(*command, "train.steps=1", cwd=tmp_path)
    shutil.rmtree(tmp_path / "d")
    lockstep(*preparing, cwd=tmp_path)
    lockstep(*command, "train.steps=2", cwd=tmp_path)
    lockstep(*preparing, "--seed", 7, cwd=tmp_path)
    refusal = lockstep(*command, "train.steps=3", cwd=tmp_path, status=1).stderr
    assert 'data.train: is "samples with the checksum' in refusal


def test_a_decaying_run_takes_more_steps_without_a_flag(recipe):
    command = ["train", recipe, "schedule={type: cosine, warmup_steps: 7}"]
    assert lockstep(*command).stderr.count("warning") == 1
    assert "follows the longer schedule" in lockstep(*command, "train.steps=9").stderr


def test_a_run_resumes_after_its_model_is_gone_though_it_trains_only_adapters(recipe, tmp_path):
    lockstep("train", recipe, f"output={tmp_path / 'base'}")
    command = [
        "train",
        recipe,
        "model.config=null",
        f"model.from={tmp_path / 'base/export'}",
        "lora.rank=2",
    ]
    lockstep(*command, f"output={tmp_path / 'unbroken'}")
    lockstep(*command, "train.steps=2")
    shutil.rmtree(tmp_path / "base")
    assert "cannot be found" in lockstep(*command, "checkpoint={every: 1, keep: 1}").stderr
    assert files_in(tmp_path / "run/export") == files_in(tmp_path / "unbroken/export")


def test_a_damaged_checkpoint_is_named_kept_and_passed_over(recipe, tmp_path):
    run = tmp_path / "run"
    lockstep("train", recipe, "checkpoint.every=1", "eval.every=1")
    weights, evaluations = exported(run), read_metrics(run, "eval_loss")
    (run / "checkpoints/step-5/manifest.json").write_text("{")
    shard = run / "checkpoints/step-4/rank-00000.safetensors"
    shard.write_bytes(shard.read_bytes()[:-4] + b"flip")
    damaged = files_in(shard.parent)

    scored = lockstep("eval", recipe, "--json", "--ranks", 2)
    assert json.loads(scored.stdout)["weights"].endswith("step-3")
    assert json.loads(scored.stdout)["eval_loss"] == pytest.approx(evaluations[2]["eval_loss"], abs=1e-6)
    assert files_in(shard.parent) == damaged

    resumed = lockstep("train", recipe)
    for errors in (scored.stderr, resumed.stderr):
        assert re.search("step-5: warning.*manifest.json.*\n.*step-4: warning.*rank-00000", errors)
    assert files_in(run / "checkpoints/step-4.set-aside") == damaged
    assert exported(run) == weights


@pytest.mark.parametrize("change", [["seed=3"], ["model.config.rope_theta=5", "train.steps=6"]])
def test_a_run_never_claims_what_it_did_not_train(recipe, tmp_path, change):
    lockstep("train", recipe)
    resolved = (tmp_path / "run/recipe.yaml").read_text()
    assert lockstep("train", recipe, *change, "--ranks", 2, status=1).stderr.count("[resume-differs]") == 1
    assert (tmp_path / "run/recipe.yaml").read_text() == resolved


def test_more_epochs_follow_a_short_last_batch(recipe, tmp_path):
    for epochs in (0.5, 2):
        lockstep("train", recipe, f"train.epochs={epochs}")
    assert [line["rows"] for line in read_metrics(tmp_path / "run")] == [8, 4, 8, 8, 8, 8, 4]


def test_torchrun_gives_the_same_weights_as_local_ranks(recipe, tmp_path):
    # torchrun's store listens on every interface, so it gets a network that reaches nothing.
    one_thread = {**os.environ, "OMP_NUM_THREADS": "1"}
    lockstep("train", recipe, *NOISY, f"output={tmp_path / 'local'}", "--ranks", 2, env=one_thread)
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--master-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    run_isolated('"$@"', [*torchrun, "--no-python", LOCKSTEP, "train", recipe, *NOISY])
    assert exported(tmp_path / "run") == exported(tmp_path / "local")
