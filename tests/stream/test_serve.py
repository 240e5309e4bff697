"""`lockstep serve` as real processes, on loopback."""

import json
import os
import random
import signal
import subprocess

import pytest

from support.runs import LOCKSTEP, lockstep, read_metrics, write_jsonl, write_recipe

STEPS = 45
TARGET = {
    "model_type": "mixtral",
    "vocab_size": 64,
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 6,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    "initializer_range": 0.2,
}


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.delenv("LOCKSTEP_STREAM_TOKEN", raising=False)
    draw = random.Random(0)
    rows = [{"input_ids": draw.choices(range(60), k=draw.randint(9, 16))} for _ in range(2 * STEPS)]
    settings = {
        "task": "dflash",
        "device": "cpu",
        "model.config": TARGET,
        "data.train": write_jsonl(tmp_path / "rows.jsonl", rows),
        "data.seq_length": 16,
        "train": {"steps": STEPS, "global_batch": 2},
        "optimizer": {"lr": 1e-3, "eps": 1e-3},
        "checkpoint.every": 0,
        "draft": {"layers": 2, "block_size": 4, "anchors": 4, "mask_token": 63},
        "stream.timeout_seconds": 60,
    }
    return write_recipe(tmp_path / "draft.yaml", settings)


@pytest.fixture
def start():
    """start(*arguments) gives a running command, with all its output on `stdout`."""
    started = []

    def start_one(*arguments):
        command = [str(word) for word in (LOCKSTEP, *arguments)]
        started.append(subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True))
        return started[-1]

    yield start_one
    for process in started:
        process.kill()
        process.communicate()


def read_until(process, text):
    seen = ""
    while text not in seen:
        line = process.stdout.readline()
        assert line, f"it ended without saying {text!r}:\n{seen}"
        seen += line
    return seen


def test_a_run_whose_replicas_are_killed_gives_the_online_losses(recipe, start):
    folder = recipe.parent / "run" / "replicas"
    trainer = start("train", recipe, "draft.states=stream")
    read_until(trainer, "for a replica")
    trainer.send_signal(signal.SIGSTOP)
    first = start("serve", recipe, "serve.tensor=2", "--name", "a")
    second = start("serve", recipe, "serve.expert=2", "data.train=absent.jsonl", "--name", "b")
    for replica in (first, second):
        assert read_until(replica, "serves layers [2, 4, 6] at 127.0.0.1:").count("\n") == 1
    second.send_signal(signal.SIGUSR1)
    trainer.send_signal(signal.SIGCONT)

    read_until(trainer, f"step 10/{STEPS}")
    os.kill(json.loads((folder / "a.json").read_text())["pid"], signal.SIGKILL)
    log = read_until(trainer, f"step 20/{STEPS}")
    assert second.poll() is None
    second.kill()
    restarted = start("serve", recipe, "serve.tensor=2", "serve.expert=2", "--name", "a")
    log += trainer.communicate(timeout=120)[0]
    assert trainer.returncode == 0, log
    assert "replica a at" in log and "replica b at" in log and "has joined" in log
    assert (folder / "token").read_text().strip() not in log

    restarted.terminate()
    assert "stopped after 0 samples" not in restarted.communicate(timeout=60)[0]
    assert restarted.returncode == 0
    assert not (folder / "a.json").exists()

    lockstep("train", recipe, f"output={recipe.parent / 'online'}")
    streamed, online = (read_metrics(recipe.parent / name) for name in ("run", "online"))
    assert len(streamed) == STEPS
    for field in ("loss", "grad_norm"):
        assert [step[field] for step in streamed] == pytest.approx([step[field] for step in online], rel=1e-4)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--listen", "127.0.0.1:99999"], 2, "--listen: '127.0.0.1:99999' is no address"),
        (["--name", "../a"], 2, "cannot name a replica"),
        (["draft.capture_layers=[1,2,6]"], 1, "needs [2,4,6]"),
    ],
)
def test_serve_refuses_before_it_leaves_anything(recipe, arguments, status, message):
    assert message in lockstep("serve", recipe, *arguments, status=status, timeout=60).stderr
    assert not (recipe.parent / "run").exists()
