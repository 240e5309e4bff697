"""A run destroys nothing in its output that it did not write, or cannot write again."""

import json
import math
import struct
import subprocess

import pytest

from support.runs import LOCKSTEP, exported, files_in, lockstep, wait_for


def test_two_runs_cannot_share_an_output(recipe, tmp_path):
    with subprocess.Popen(
        [LOCKSTEP, "train", recipe, "train.steps=1000000"], stderr=subprocess.DEVNULL
    ) as first:
        try:
            wait_for(first, tmp_path, "run/metrics.jsonl")
            assert "another run is using" in lockstep("train", recipe, status=1).stderr
        finally:
            first.kill()


def test_an_export_does_not_replace_its_own_source(recipe, tmp_path):
    lockstep("train", recipe, "checkpoint.every=0")
    source = f"model.from={tmp_path / 'run/export'}"
    assert "would replace" in lockstep("train", recipe, source, status=1).stderr
    assert "[export-not-scored]" in lockstep("eval", recipe, "checkpoint.every=0").stderr


def test_a_run_stops_when_its_output_is_taken_away(recipe, tmp_path):
    endless = [LOCKSTEP, "train", recipe, "train.steps=1000000", "checkpoint.every=0"]
    with subprocess.Popen(endless, stderr=subprocess.PIPE, text=True) as first:
        try:
            wait_for(first, tmp_path, "run/recipe.yaml")
            (tmp_path / "run").rename(tmp_path / "old")
            (tmp_path / "run").mkdir()
            assert "was moved or removed during step" in first.communicate(timeout=120)[1]
        finally:
            first.kill()
    assert not files_in(tmp_path / "run")


def test_files_that_others_put_there_are_kept(recipe, tmp_path):
    run = tmp_path / "run"
    lockstep("train", recipe)
    lockstep("train", recipe, "train.steps=6")
    assert not list(run.glob("export.*"))

    (run / "export/README.md").write_text("A model card")
    events = run / "tensorboard/events.out.tfevents.1700000000.host.123456.0"
    events.touch()
    earlier = files_in(run / "export")
    assert "export.set-aside" in lockstep("train", recipe, "train.steps=7").stderr
    assert files_in(run / "export.set-aside") == earlier
    assert events.exists()
    assert len(list(events.parent.iterdir())) == 2


def test_a_run_replaces_neither_its_data_nor_a_written_recipe(recipe, tmp_path):
    (tmp_path / "run/export/data").mkdir(parents=True)
    (tmp_path / "run/export/data/a.jsonl").write_text((tmp_path / "train.jsonl").read_text())
    for change in ("data.train=run/export/data/*.jsonl", "output=."):
        assert "[output-replaces-input]" in lockstep("train", recipe, change, cwd=tmp_path, status=1).stderr
    lockstep("train", recipe)
    resolved = tmp_path / "run/recipe.yaml"
    lockstep("train", resolved, "train.steps=6")
    resolved.write_text(resolved.read_text().partition("\n")[2])
    lockstep("train", resolved, "train.steps=7")


@pytest.mark.parametrize("name", ["run", "run/checkpoints", "run/export"])
def test_a_link_that_cannot_serve_is_refused_before_training(name, recipe, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).symlink_to("elsewhere")
    assert "[bad-output]" in lockstep("train", recipe, status=1).stderr


def test_an_old_checkpoint_does_not_replace_a_later_export(recipe, tmp_path):
    lockstep("train", recipe)
    lockstep("train", recipe, "train.steps=9", "checkpoint.every=0")
    weights = exported(tmp_path / "run")
    (tmp_path / "run/summary.json").unlink()  # As a later start does before it is killed.
    assert "only weights of step 9" in lockstep("train", recipe, status=1).stderr
    assert "[export-not-scored]" in lockstep("eval", recipe).stderr
    assert exported(tmp_path / "run") == weights


def test_weights_that_overflow_push_out_no_checkpoint(recipe, tmp_path):
    run = tmp_path / "run"
    command = ["train", recipe, "checkpoint.keep=1", "--ranks", 2, "--accept-changes"]
    lockstep(*command)
    before = files_in(run / "checkpoints"), exported(run)
    errors = lockstep(*command, "train.steps=6", "optimizer.lr=1e39", status=1).stderr
    assert "warning: the evaluation's loss is not finite" in errors
    assert errors.count("after step 6 a weight is not finite") == 1
    assert (files_in(run / "checkpoints"), exported(run)) == before


def test_eval_fails_on_a_loss_that_is_not_finite(recipe, tmp_path):
    lockstep("train", recipe)
    file = tmp_path / "run/export/model.safetensors"
    file.write_bytes(file.read_bytes()[:-4] + struct.pack("<f", math.nan))
    scoring = ["eval", recipe, f"model.from={file.parent}", f"output={tmp_path / 'other'}", "--ranks", 2]
    assert "loss is not finite" in lockstep(*scoring, status=1).stderr


def test_damaged_metrics_are_reported_before_anything_is_removed(recipe, tmp_path):
    run = tmp_path / "run"
    lockstep("train", recipe)
    first_line = (run / "metrics.jsonl").read_text().splitlines(keepends=True)[0]
    (run / "metrics.jsonl").write_text(first_line + "?\n")
    before = files_in(run)
    assert "metrics.jsonl:2" in lockstep("train", recipe, "train.steps=6", status=2).stderr
    assert files_in(run) == before
    (run / "metrics.jsonl").write_text(first_line)
    assert "[metrics-incomplete]" in lockstep("train", recipe, "train.steps=6").stderr


def test_convert_removes_nothing_and_refuses_odd_destinations_at_once(recipe, tmp_path):
    lockstep("train", recipe)
    source = (tmp_path / "run/export").rename(tmp_path / "new.replaced")
    (tmp_path / "new").mkdir()
    (tmp_path / "dangling").symlink_to("nowhere")
    converting = ["convert", source, "--to", "hf"]
    for name, status, cause in [("", 2, "is empty"), (".", 1, "working folder"), ("../dangling", 1, "there")]:
        assert cause in lockstep(*converting, name, cwd=tmp_path / "new", status=status).stderr
    before = files_in(source)
    lockstep(*converting, tmp_path / "new")
    assert files_in(source) == before


def test_a_job_keeps_its_own_file_and_sees_new_matches_of_a_pattern(tmp_path):
    job = tmp_path / "own/launch/job.yaml"
    job.parent.mkdir(parents=True)
    text = "output: own\ntasks:\n  data: {run: prepare text, inputs: '*.txt', tokenizer: bytes}  # Mine\n"
    job.write_text(text)
    states = []
    for name in ("a.txt", "a.jsonl", "b.txt"):
        (tmp_path / name).write_text("words")
        states.append(json.loads(lockstep("launch", job, "--json", cwd=tmp_path).stdout)["tasks"][0]["state"])
    assert states == ["finished", "finished before", "finished"]
    assert job.read_text() == text
