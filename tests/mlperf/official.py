"""MLCommons' own checkers, run in this process, and logs to try them on."""

import functools
import json
from unittest import mock

import yaml
from mlperf_logging.compliance_checker import mlp_compliance

MARKER = ":::MLLOG "
EVALUATION_INTERVAL = 262144


@functools.cache
def _parsed_rules(path):
    with open(path) as file:
        return yaml.BaseLoader(file).get_single_data()


def cached_rules():
    """The checker would spend most of its time parsing the same rule files again."""
    return mock.patch.object(yaml, "load", lambda file, Loader: _parsed_rules(file.name))


def passes(log, ruleset="6.0.0"):
    """A crash is a failure, as it is for whoever runs the checker."""
    mlp_compliance.enqueued_configs.clear()
    checker = mlp_compliance.make_checker("training", ruleset, quiet=True, werror=False)
    try:
        with cached_rules():
            return checker.check_file(str(log), f"training_{ruleset}/common.yaml")
    except (TypeError, KeyError, OSError, ValueError):
        return False


def read_records(log):
    lines = log.read_text(encoding="latin-1").splitlines()
    return [json.loads(line.split(MARKER)[-1]) for line in lines if MARKER in line]


def write_records(log, records):
    """A record that is text already is written as it is."""
    lines = (record if isinstance(record, str) else MARKER + json.dumps(record) for record in records)
    log.write_bytes("".join(line + "\n" for line in lines).encode("latin-1"))
    return log


def last_of(records, key):
    return next(record for record in reversed(records) if record["key"] == key)


def write_submission(folder, published, batch=1024, evaluations=32, unconverged=(), runs=10):
    """The published runs at another batch size, converging after about that many evaluations."""
    for run in range(runs):
        records = read_records(published / f"result_{run}.txt")
        last_of(records, "global_batch_size")["value"] = batch
        last = last_of(records, "eval_accuracy")
        last["metadata"]["samples_count"] = (evaluations + run % 3 - 1) * EVALUATION_INTERVAL
        if run in unconverged:
            last["value"] = 0.59
            last_of(records, "run_stop")["metadata"]["status"] = "aborted"
        write_records(folder / f"result_{run}.txt", records)
