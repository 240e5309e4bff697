"""Jobs through a real Slurm."""

import json

import pytest

from support.runs import LOCKSTEP, ROOT, as_overrides, read_metrics, write_recipe
from support.slurm import private_slurm, wait_until

TINY_TARGET = {
    "model_type": "llama",
    "vocab_size": 256,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 6,
    "num_attention_heads": 4,
}
AWKWARD = 'it\'s "50%j" #1 $(touch made) `touch made`; é'


@pytest.fixture(scope="module")
def slurm():
    with private_slurm() as cluster:
        yield cluster


def submit(slurm, *arguments, **options):
    """The ids of the tasks' jobs."""
    result = slurm.run(LOCKSTEP, "launch", *arguments, "--slurm", "--json", **options)
    return [task.get("job_id") for task in json.loads(result.stdout)["tasks"]]


def logs_in(output):
    return "\n".join(f"{log}:\n{log.read_text()}" for log in sorted(output.glob("logs/*")))


def test_a_streamed_job_runs_in_order_on_several_nodes_and_keeps_text_as_text(slurm, chats, tmp_path):
    output = tmp_path / AWKWARD
    (tmp_path / "config.json").write_text(json.dumps(TINY_TARGET))
    settings = {
        "name": AWKWARD,
        "output": output,
        "data.inputs": chats,
        "training.replicas": 1,
        "training.serve.tensor": 2,
        "training.model.from": "config.json",
        "training.data": {"tokenizer": "bytes", "seq_length": 64},
        "training.train.steps": 2,
        "training.schedule.warmup_steps": 0,
        "trial.prompt": f"{AWKWARD}\nEND\n",
        "trial.max_tokens": 4,
        "trial.min_acceptance": 99,
    }
    job = [ROOT / "recipes/streamed-draft-job.yaml", *as_overrides(settings)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(slurm.environment, "SBATCH_PARTITION", "usual")
        ids = submit(slurm, *job, "--nodes=3", "--partition=other", "--time=30", cwd=tmp_path)

    states = [slurm.final_state(id) for id in ids]
    assert states == ["COMPLETED", "COMPLETED", "FAILED"], logs_in(output)
    shown = [slurm.field(ids[1], name) for name in ("Name", "NumNodes", "Partition", "TimeLimit")]
    assert shown == [f"{AWKWARD}.training", "3", "other", "30:00"]
    assert "on cpu (data 2)" in (output / "logs/training.log").read_text()
    assert " at n1:" in (output / "logs/training.replica-0.log").read_text()
    assert [step["step"] for step in read_metrics(output / "draft")] == [1, 2]
    assert len(json.loads((output / "logs/trial.json").read_text())["ids"]) > 0
    assert "asks for at least 99" in (output / "logs/trial.slurm.log").read_text()
    assert not list(tmp_path.rglob("made"))
    assert not list(output.glob("draft/replicas/*.json"))

    again = submit(slurm, *job, "--nodes=3", "slurm.options=--hold", cwd=tmp_path)
    assert [id is not None for id in again] == [False, False, True]
    assert slurm.field(again[2], "Name") == f"{AWKWARD}.trial"
    assert slurm.field(again[2], "STDOUT").endswith("trial.slurm.log")
    refusal = slurm.run(LOCKSTEP, "launch", *job, "--slurm", "--nodes=3", cwd=tmp_path, status=1)
    assert f"`scancel {again[2]}`" in refusal.stderr


def test_a_plain_recipe_is_requeued_at_the_signal_and_resumes(slurm, chats, tmp_path):
    settings = {
        "model.config": {**TINY_TARGET, "num_hidden_layers": 1},
        "data": {"train": chats, "tokenizer": "bytes", "seq_length": 64},
        "train": {"steps": 1_000_000, "global_batch": 2},
        "checkpoint.every": 2,
    }
    recipe = write_recipe(tmp_path / "recipe.yaml", settings)
    output = tmp_path / "run"
    [id] = submit(slurm, recipe, "slurm.requeues=1", "--nodes=1", "--ranks=2", cwd=tmp_path)

    def warn_once(has_happened):
        wait_until(has_happened, lambda: logs_in(output) + slurm.queue())
        slurm.run("scancel", "--batch", "--signal=USR1", id)

    warn_once(lambda: any(output.glob("checkpoints/step-*/manifest.json")) and "step 4/" in logs_in(output))
    slurm.restart_now(id)
    warn_once(lambda: "resuming from" in logs_in(output))

    assert slurm.final_state(id) == "FAILED"
    assert slurm.field(id, "RestartCnt") == "1"
    assert "not requeued" in (output / "logs/train.slurm.log").read_text()
