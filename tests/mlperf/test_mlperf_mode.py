"""`lockstep train` in MLPerf mode, as a submitter starts it."""

import json
import os
import signal
import subprocess

import pytest

from mlperf import official
from support.runs import LOCKSTEP, ROOT, lockstep

RECIPE = ROOT / "recipes" / "flux-tiny.yaml"
PRIMUS_RECIPE = (
    "primus/examples/megatron/configs/MI355X/diffusion/"
    "flux_12b_ddp_energon_schnell_resample_te_spec_fp8_mlperf.yaml"
)
VARIABLES = {
    "MLLOG_SUBMISSION_ORG": 'Société "Anonyme"',
    "MLLOG_SUBMISSION_DIVISION": "closed",
    "MLLOG_SUBMISSION_PLATFORM": "two cores",
    "MLLOG_LOWEST_NUMERICAL_PRECISION_IN_LINEAR": "fp32",
    "MLLOG_LOWEST_NUMERICAL_PRECISION_IN_ATTN": "fp32",
    "MLLOG_LOWEST_NUMERICAL_PRECISION_IN_COMM": "fp32",
    "MLPERF_CLEAR_CACHES": "false",
    "EXP": "flux-tiny.yaml",
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    lockstep("prepare", "flux", "--synthetic", 40, "-o", folder)
    return folder


@pytest.fixture
def timed(data, tmp_path):
    """The recipe and overrides of a timed run."""
    splits = [f"data.train={data}/train", f"data.eval={data}/val", f"output={tmp_path}/run"]
    return [RECIPE, *splits, "mlperf.enabled=true", "flux.eval_timesteps=dataset", "checkpoint.every=0"]


@pytest.fixture
def log(tmp_path, monkeypatch):
    """Sets every variable, and gives the log's path."""
    path = tmp_path / "result_0.txt"
    for name, value in (VARIABLES | {"MLLOG_OUTPUT_FILE": str(path)}).items():
        monkeypatch.setenv(name, value)
    return path


def records_in(log):
    return [json.loads(line.removeprefix(official.MARKER)) for line in log.read_text().splitlines()]


def test_rank_0_alone_writes_a_converged_log_that_the_official_checker_passes(timed, log, tmp_path):
    # With latents this near zero, the velocity is nearly the noise, which a few steps learn to find.
    easy = [
        "flux.vae_scale=0.001",
        "train={steps: 25, global_batch: 8, micro_batch: 4}",
        "optimizer.lr=0.01",
        "model.config.num_single_layers=1",
    ]
    closed = ["eval.every_samples=262144", "mlperf.warmup_steps=1"]
    errors = lockstep("train", *timed, *easy, *closed, "--ranks", 2).stderr
    records = records_in(log)
    assert official.passes(log)
    assert len({record["key"] for record in records}) == len(records)
    assert (records[-1]["key"], records[-1]["metadata"]["status"]) == ("run_stop", "success")
    assert {record["key"]: record["value"] for record in records}["submission_org"] == 'Société "Anonyme"'
    assert errors.count("eval loss") == 1


def test_an_unconverged_log_lacks_only_the_target(timed, log):
    lockstep("train", *timed, "train.steps=1", "eval.every_samples=262144")
    assert not official.passes(log)
    (loss,) = (record["value"] for record in records_in(log) if record["key"] == "eval_accuracy")
    log.write_text(log.read_text().replace(repr(loss), "0.5"))
    assert official.passes(log)


def test_startup_fails_naming_each_missing_variable_of_which_check_only_warns(timed, log, monkeypatch):
    names = [*VARIABLES, "MLLOG_OUTPUT_FILE"]
    for name in names:
        monkeypatch.delenv(name)
    errors = lockstep("train", *timed, status=1).stderr
    assert [name for name in names if f"needs {name};" not in errors] == []
    assert not log.exists()
    findings = json.loads(lockstep("check", *timed, "--json").stdout)["findings"]
    assert [item["severity"] for item in findings if item["code"] == "missing-disclosure"] == ["warning"] * 9


def test_check_reports_what_train_would_refuse(timed, log):
    faults = ["eval.samples=8", "flux.eval_timesteps=null", "mlperf.linear_precision=fp8"]
    findings = json.loads(lockstep("check", *timed, *faults, "--json", status=1).stdout)["findings"]
    errors = {item["code"] for item in findings if item["severity"] == "error"}
    assert errors == {"partial-evaluation", "mlperf-timesteps", "false-disclosure"}


def test_a_partial_evaluation_is_refused_before_any_log_is_written(timed, log):
    assert "eval_samples=40" in lockstep("train", *timed, "eval.samples=8", status=1).stderr
    assert not log.exists()


def test_not_even_the_launcher_touches_the_data_before_the_clock_runs(timed, log, tmp_path):
    errors = lockstep("train", *timed, f"data.train={tmp_path}/absent", "--ranks", 2, status=2).stderr
    assert "there is no folder" in errors
    assert [record["key"] for record in records_in(log)][-2:] == ["run_start", "run_stop"]


def test_a_signal_leaves_one_aborted_run_stop(timed, log):
    command = [LOCKSTEP, "train", *timed, "train.steps=1000000", "eval.target_loss=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("step 1/"))
        os.kill(process.pid, signal.SIGTERM)
        process.communicate(timeout=60)
    assert process.returncode == -signal.SIGTERM
    stops = [record for record in records_in(log) if record["key"] == "run_stop"]
    assert stops == records_in(log)[-1:]
    assert stops[0]["metadata"]["status"] == "aborted"


def test_a_primus_evaluation_needs_no_training_split_and_reads_all_at_any_worker_count(
    data, corpus, tmp_path
):
    (tmp_path / "val").symlink_to(data / "val")
    model = "num_joint_layers=1 num_single_layers=1 hidden_size=24 num_attention_heads=2 axes_dim=[4,4,4]"
    sizes = "context_dim=32 vec_in_dim=16 flux.text_tokens=8 flux.latent_size=[8,8] fp8=null"
    reading = (
        "skip_train=true eval_timestep_source=dataset num_workers=16 val_num_workers=7 micro_batch_size=3"
    )
    command = ["eval", corpus / PRIMUS_RECIPE, *f"{model} {sizes} {reading}".split(), f"data_path={tmp_path}"]
    result = json.loads(lockstep(*command, "full_validation=true", "--json", cwd=tmp_path).stdout)
    assert (result["eval_samples"], result["eval_timestep_counts"]) == (40, [5] * 8)
    assert "no batches" in lockstep(*command, "eval_iters=0", status=2, cwd=tmp_path).stderr
