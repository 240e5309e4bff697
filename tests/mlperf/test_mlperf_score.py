"""`lockstep mlperf rcp` and `score` against MLCommons' RCP checker and result summarizer."""

import json
import subprocess

import pytest

from mlperf import official
from support.runs import LOCKSTEP, lockstep


def verdict(command, folder):
    done = subprocess.run([LOCKSTEP, "mlperf", command, folder, "--json"], capture_output=True, check=False)
    result = json.loads(done.stdout)
    assert done.returncode == (0 if result["passed"] else 1)
    return result


def errors_in(result):
    return {finding["code"] for finding in result["findings"] if finding["severity"] == "error"}


def edit(log, key, value):
    records = official.read_records(log)
    official.last_of(records, key)["value"] = value
    official.write_records(log, records)


def test_the_published_campaign_has_its_published_score(published, corpus):
    result = json.loads(lockstep("mlperf", "score", published, "--rules", corpus / "mlperf", "--json").stdout)
    assert result["passed"]
    assert result["minutes"] == pytest.approx(146.26010625, abs=1e-9)
    assert result["rcp"]["mean"] == 9_371_648
    assert result["rcp"]["bound"] == pytest.approx(8_008_403.69, abs=0.01)


@pytest.mark.parametrize(
    ("shape", "errors"),
    [
        ({"evaluations": 31}, set()),
        ({"evaluations": 30}, {"converges-too-fast"}),
        ({"batch": 256, "evaluations": 28}, set()),
        ({"batch": 2048, "evaluations": 38, "unconverged": [3]}, set()),
        ({"batch": 8192, "evaluations": 99}, {"no-reference-point"}),
        ({"unconverged": [1, 2]}, {"unconverged-runs", "score-void"}),
    ],
)
def test_convergence_and_score_equal_the_official_ones(tmp_path, published, shape, errors):
    from mlperf_logging.rcp_checker import rcp_checker
    from mlperf_logging.result_summarizer.result_summarizer import _compute_strong_score_standalone

    official.write_submission(tmp_path, published, **shape)
    result = verdict("score", tmp_path)
    assert errors_in(result) == errors
    passed, _, factor = rcp_checker.check_directory(
        str(tmp_path), "training", "6.0.0", False, False, rcp_pass="pruned_rcps", set_scaling=True
    )
    assert result["passed"] == passed
    assert result["scaling_factor"] == pytest.approx(factor, rel=1e-12)
    if "converges-too-fast" not in errors:
        with official.cached_rules():
            score, _, _ = _compute_strong_score_standalone(
                "flux1", "", False, str(tmp_path), "training", "6.0.0"
            )
        assert result["minutes"] == pytest.approx(score, rel=1e-12)


def test_a_submission_needs_ten_runs_with_distinct_seeds_though_the_rcp_check_does_not(tmp_path, published):
    official.write_submission(tmp_path, published, runs=3)
    for run in (0, 1):
        edit(tmp_path / f"result_{run}.txt", "seed", 7)
    convergence = verdict("rcp", tmp_path)
    assert convergence["passed"]
    assert {finding["code"] for finding in convergence["findings"]} == {"run-count", "shared-seed"}
    assert errors_in(verdict("score", tmp_path)) == {"run-count", "shared-seed"}

    edit(tmp_path / "result_2.txt", "global_batch_size", 512)
    assert errors_in(verdict("rcp", tmp_path)) == {"mixed-batch-sizes"}


def test_a_reviewed_scaling_factor_is_applied_and_pointed_out(tmp_path, published):
    official.write_submission(tmp_path, published, evaluations=36)
    (tmp_path / "scaling.json").write_text('{"scaling_factor": 2}')
    result = verdict("score", tmp_path)
    assert result["minutes"] == pytest.approx(2 * 146.26010625)
    assert [finding["code"] for finding in result["findings"]] == ["scaling-differs"]
