"""`lockstep mlperf check` against MLCommons' checker. Both take the installed package's rules."""

import gzip
import json
import os
import random

import pytest

from mlperf import official
from mlperf.mutations import mutated
from support.runs import lockstep

ROUNDS = int(os.environ.get("LOCKSTEP_MUTATION_ROUNDS", "1"))


@pytest.fixture(scope="module")
def logs(corpus):
    return sorted((corpus / "mlperf" / "results").glob("*/result_*.txt"))


def check(*arguments, status):
    return json.loads(lockstep("mlperf", "check", *arguments, "--json", status=status).stdout)


def test_the_published_logs_pass_as_they_do_officially(logs, corpus):
    assert len(logs) == 11
    assert all(official.passes(log) for log in logs)
    result = check(*logs, "--rules", corpus / "mlperf", status=0)
    assert result["passed"]
    assert [log["passed"] for log in result["logs"]] == [True] * 11


@pytest.mark.parametrize(("ruleset", "count", "least_share"), [("6.0.0", 132, 0.3), ("6.1.0", 44, 0.1)])
def test_verdicts_on_mutated_logs_equal_the_official_ones(logs, tmp_path, ruleset, count, least_share):
    # No rule reads the thousand lines of statistics in one of the logs.
    originals = [[r for r in official.read_records(log) if r["key"] != "tracked_stats"] for log in logs]
    files = [
        official.write_records(tmp_path / f"{seed}.txt", mutated(originals[seed % 11], random.Random(seed)))
        for seed in range(count * ROUNDS)
    ]
    expected = {str(file): official.passes(file, ruleset) for file in files}
    result = check(*files, "--ruleset", ruleset, status=1)
    assert {log["file"]: log["passed"] for log in result["logs"]} == expected
    assert least_share < sum(expected.values()) / len(files) < 1 - least_share


def test_what_the_official_rules_let_through_is_warned_of(logs, tmp_path):
    def changed(key, /, **fields):
        records = official.read_records(logs[0])
        next(record for record in records if record["key"] == key).update(fields)
        return records

    records = official.read_records(logs[0])
    stop, evaluation = official.last_of(records, "run_stop"), official.last_of(records, "eval_accuracy")
    before_stop = records[: records.index(stop)]
    cases = [
        ("repeated-key", [official.last_of(records, "opt_name"), *records]),
        ("run-aborted", changed("run_stop", metadata={"status": "aborted"})),
        ("after-run-stop", [*records, evaluation]),
        ("wrong-sample-count", changed("train_samples", value=None)),
        ("wrong-sample-count", changed("eval_samples", value=27776)),
        ("no-seed", changed("seed", key="other")),
        ("evaluation-not-finite", changed("eval_accuracy", value=float("nan"))),
        ("cache-not-cleared", changed("cache_clear", value=False)),
        ("time-reversed", changed("run_stop", time_ms=0)),
        ("success-above-target", [*before_stop, evaluation | {"value": 0.6}, stop]),
    ]
    files = [official.write_records(tmp_path / f"{n}.txt", case[1]) for n, case in enumerate(cases)]
    assert all(official.passes(file) for file in files)
    findings = check(logs[0], *files, status=0)["findings"]
    assert {finding["severity"] for finding in findings} == {"warning"}
    expected = [(str(file), code) for file, (code, _) in zip(files, cases, strict=True)]
    assert [(finding["file"], finding["code"]) for finding in findings] == expected


def test_a_failure_names_the_line_the_value_and_the_rule(logs, tmp_path):
    records = official.read_records(logs[0])
    beta = official.last_of(records, "opt_adamw_beta_2")
    beta["value"] = 0.999
    log = official.write_records(tmp_path / "log.txt", ["starting", *records])
    report = lockstep("mlperf", "check", log, status=1).stdout
    assert f"{log}:{records.index(beta) + 2}: error: opt_adamw_beta_2: the value 0.999 fails" in report
    assert "`v['value'] == 0.95` (closed_flux1.yaml:" in report
    assert "absent.txt" in lockstep("mlperf", "check", tmp_path / "absent.txt", status=2).stderr


def test_a_log_in_utf_16_is_read_and_a_gzipped_one_is_no_failed_run(logs, tmp_path):
    log = tmp_path / "log.txt"
    log.write_text(logs[0].read_text(), "utf-16")
    assert check(log, status=0)["passed"]
    log.write_bytes(gzip.compress(logs[0].read_bytes()))
    assert "is gzipped" in lockstep("mlperf", "check", log, status=2).stderr
