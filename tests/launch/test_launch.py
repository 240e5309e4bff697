"""Model-Optimizer's MiniMax job through `lockstep launch`."""

import json
import os
import shlex
import signal
import subprocess
import time
from pathlib import Path

import pytest

from support.runs import LOCKSTEP, ROOT, lockstep, read_metrics
from support.slurm import wait_until

JOB = "MiniMax-M2.7_hf_streaming_dflash_multi_node.yaml"


@pytest.fixture
def tiny_job(corpus, tiny_model, chats, tmp_path):
    """The arguments of the manual's command, whose files are in tmp_path."""
    (tmp_path / "tiny").symlink_to(tiny_model("minimax_m2"))
    (tmp_path / JOB).symlink_to(corpus / "modelopt" / JOB)
    manual = (ROOT / "docs/launch.md").read_text()
    [command] = [block for block in manual.split("```") if "hf_model=tiny" in block]
    return shlex.split(command[command.index("lockstep launch") :].replace("\\\n", ""))[1:]


def processes_in(folder):
    """The ids of the live processes that work in this folder."""
    return [
        int(link.parent.name)
        for link in Path("/proc").glob("[0-9]*/cwd")
        if os.path.exists(link) and os.path.realpath(link) == str(folder)
    ]


def test_the_dry_run_needs_only_a_config_and_leaves_nothing(corpus, tmp_path):
    model = tmp_path / "models/MiniMaxAI/MiniMax-M2.7"
    model.mkdir(parents=True)
    (model / "config.json").symlink_to(corpus / "modelopt/configs/MiniMaxAI--MiniMax-M2.7_config.json")
    job = ["launch", corpus / "modelopt" / JOB, "--map", "/hf-local=models"]

    report = json.loads(lockstep(*job, "--dry-run", "--slurm", "--json", cwd=tmp_path).stdout)
    training = report["tasks"][1]
    assert (training["ranks"], training["replicas"]) == (8, 2)
    assert training["recipe"]["train"]["global_batch"] == 16
    assert round(training["parameters"] / 1e9, 2) == 1.31
    found = {(finding["line"], finding["code"]) for finding in report["findings"]}
    assert found >= {(42, "absent-input"), (64, "absent-input"), (91, "scaled-export")}
    assert not any("gather" in finding["message"] for finding in report["findings"])
    for task in report["tasks"]:
        subprocess.run(["bash", "-n"], input=task["script"], text=True, check=True)

    refusal = lockstep(*job, status=2, cwd=tmp_path).stderr
    assert "task_0.inputs=FILE" in refusal
    assert "has no weights" in refusal
    assert [path.name for path in tmp_path.iterdir()] == ["models"]


def test_a_schedulers_two_signals_leave_the_trainers_time_to_save(tiny_job, tmp_path):
    run = tmp_path / "runs/tiny/dflash"
    endless = [LOCKSTEP, *tiny_job, "task_1.training.max_steps=100000"]
    with subprocess.Popen(endless, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as launcher:
        metrics = run / "metrics.jsonl"
        wait_until(lambda: metrics.exists() and metrics.stat().st_size, lambda: "no step was taken")
        children = Path(f"/proc/{launcher.pid}/task/{launcher.pid}/children").read_text().split()
        commands = {int(pid): Path(f"/proc/{pid}/cmdline").read_text().split("\0") for pid in children}
        (trainers,) = [pid for pid, words in commands.items() if "train" in words]
        # Held, so that the second signal comes during the stop and too late to be an echo of the first.
        os.kill(trainers, signal.SIGSTOP)
        for number in (signal.SIGUSR1, signal.SIGTERM):
            launcher.send_signal(number)
            time.sleep(1.2)
        os.kill(trainers, signal.SIGCONT)
        assert "the same command resumes" in launcher.communicate()[1]
    assert (run / f"checkpoints/step-{len(read_metrics(run))}").is_dir()


def test_the_job_runs_on_a_tiny_model_after_its_launcher_was_killed(tiny_job, tmp_path):
    output = tmp_path / "runs/tiny"
    with subprocess.Popen([LOCKSTEP, *tiny_job], cwd=tmp_path, stderr=subprocess.PIPE, text=True) as first:
        assert any("is ready" in line for line in first.stderr)
        assert len(processes_in(tmp_path)) >= 5
        ready = json.loads(next(output.glob("dflash/replicas/*.json")).read_text())
        assert os.getpgid(ready["pid"]) != os.getpgid(first.pid), "Ctrl-C would stop the replica"
        first.send_signal(signal.SIGKILL)
    wait_until(lambda: not processes_in(tmp_path), lambda: processes_in(tmp_path), seconds=30)

    report = json.loads(lockstep(*tiny_job, "--json", cwd=tmp_path).stdout)
    assert [task["state"] for task in report["tasks"]] == ["finished before", "finished", "finished"]
    assert not processes_in(tmp_path)
    for replica in ("replica-0", "replica-1"):
        log = (output / f"logs/task_1.{replica}.log").read_text()
        assert "--ranks=2" in log
        assert "serves layers [2, 2, 4]" in log
    assert "(data 2)" in (output / "logs/task_1.log").read_text()
    losses = [step["loss"] for step in read_metrics(output / "dflash")]
    assert len(losses) == 4
    assert losses[-1] < losses[0]
    exported = json.loads((output / "export/config.json").read_text())
    assert exported["rope_scaling"]["factor"] == 48
    assert exported["dflash_config"] == {"mask_token_id": 255, "target_layer_ids": [1, 1]}
    assert report["tasks"][2]["measured"]["acceptance_length"] >= 1
