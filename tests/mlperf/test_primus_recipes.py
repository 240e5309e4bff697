"""Primus' published MLPerf recipes, through the command line."""

import json
import os
import shutil

import pytest

from mlperf import official
from support.runs import lockstep, read_metrics

SMALL_MODEL = [
    *("num_joint_layers=1", "num_single_layers=1", "hidden_size=32", "num_attention_heads=2"),
    *("axes_dim=[4,6,6]", "context_dim=32", "vec_in_dim=16", "flux.text_tokens=8", "flux.latent_size=[8,8]"),
]
SHORT_RUN = ["train_iters=4", "eval_interval=2", "global_batch_size=8", "micro_batch_size=4"]
REPAIRS = ["fp8=null", "eval_samples=16", "eval_timestep_source=dataset"]
DISCLOSURES = {
    "MLLOG_SUBMISSION_ORG": "Example",
    "MLLOG_SUBMISSION_DIVISION": "closed",
    "MLLOG_SUBMISSION_PLATFORM": "a laptop",
    "MLPERF_CLEAR_CACHES": "false",
    "EXP": "flux.yaml",
} | {f"MLLOG_LOWEST_NUMERICAL_PRECISION_IN_{part}": "bfloat16" for part in ("LINEAR", "ATTN", "COMM")}


@pytest.fixture
def recipe(corpus):
    folder = corpus / "primus/examples/megatron/configs/MI355X/diffusion"
    return lambda kernels: folder / f"flux_12b_ddp_energon_schnell_resample_{kernels}_spec_fp8_mlperf.yaml"


@pytest.mark.parametrize(
    ("kernels", "ranks", "read"), [("local", ["--ranks", 8], "27,776"), ("te", [], "28,928")]
)
def test_check_reports_the_recipes_faults_at_their_lines(recipe, kernels, ranks, read):
    few_blocks = ["num_joint_layers=1", "num_single_layers=1"]
    result = json.loads(lockstep("check", recipe(kernels), *few_blocks, *ranks, "--json", status=1).stdout)
    assert result["parameters"] == 535_318_336
    findings = {finding["key"]: finding for finding in result["findings"]}
    lines = recipe(kernels).read_text().splitlines()
    for key, words in {
        "eval_iters": "reads 5,120 of 29,696 samples",
        "train_iters": "5,000 steps (2,560,000 samples) end before any reference run converged",
        "num_workers": f"read only {read} of 29,696",
        "fp8": "fp8=null",
    }.items():
        assert words in findings[key]["message"]
        assert lines[findings[key]["line"] - 1].strip().startswith(f"{key}:")


@pytest.mark.parametrize(("kernels", "ranks"), [("local", 1), ("te", 2)])
def test_the_recipes_train_small_and_log_the_launchers_seed(recipe, flux_data, tmp_path, kernels, ranks):
    log = tmp_path / "result_0.txt"
    paths = [f"data_path={flux_data}", f"workspace={tmp_path}", "exp_name=small"]
    variables = os.environ | DISCLOSURES | {"MLLOG_OUTPUT_FILE": str(log), "PRIMUS_SEED": "1234567"}
    overrides = [*SMALL_MODEL, *SHORT_RUN, *REPAIRS, *paths, "lr=3e-3", "lr_warmup_iters=0"]
    lockstep("train", recipe(kernels), *overrides, "--ranks", ranks, env=variables)
    first, last = read_metrics(tmp_path / "amd" / "root" / "small", having="eval_loss")
    assert last["eval_loss"] < first["eval_loss"]
    assert last["eval_samples"] == 16
    assert official.last_of(official.read_records(log), "seed")["value"] == 1234567


def test_skip_train_evaluates_with_no_train_split(recipe, flux_data, tmp_path):
    shutil.copytree(flux_data / "val", tmp_path / "val")
    paths = [f"data_path={tmp_path}", f"workspace={tmp_path}"]
    skipping = [recipe("te"), *SMALL_MODEL, *REPAIRS, *paths, "skip_train=true", "micro_batch_size=4"]
    done = lockstep("train", *skipping, "--ranks", 2)
    assert "over 16 samples" in done.stdout
    assert "writes no MLPerf log" in done.stderr
    assert "the run needs [8, 31]" in lockstep("check", *skipping, "context_dim=31", status=1).stdout
    assert "skip_train=false" in lockstep("mlperf", "campaign", *skipping, status=2).stderr
