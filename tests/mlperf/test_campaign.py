"""`lockstep mlperf campaign` on the tiny Flux."""

import json
import shutil
import signal
import subprocess

import pytest

from mlperf import official
from support.runs import LOCKSTEP, ROOT, as_overrides, lockstep

DISCLOSURES = {
    "mlperf.org": "Example",
    "mlperf.division": "closed",
    "mlperf.platform": "a laptop",
    "mlperf.linear_precision": "fp32",
    "mlperf.attention_precision": "fp32",
    "mlperf.communication_precision": "fp32",
    "mlperf.clear_caches": False,
    "flux.eval_timesteps": "dataset",
}


@pytest.fixture(scope="module")
def command(flux_data):
    def arguments(output, settings=None):
        data = {"data.train": flux_data / "train", "data.eval": flux_data / "val"}
        short = {"train.steps": 6, "eval.every": 3, "schedule.warmup_steps": 0}
        short |= {"train.global_batch": 4, "train.micro_batch": 4}
        overrides = as_overrides(DISCLOSURES | data | short | {"output": output} | (settings or {}))
        return ["mlperf", "campaign", ROOT / "recipes" / "flux-tiny.yaml", *overrides, "--json"]

    return arguments


@pytest.fixture(scope="module")
def finished(command, tmp_path_factory):
    output = tmp_path_factory.mktemp("campaign") / "my ${runs}: #1"
    # An override's text is searched for variables.
    return output, lockstep(*command(str(output).replace("${", "$${")), status=1)


@pytest.fixture
def nine_runs(finished, tmp_path):
    """A copy of the campaign that lacks its last log."""
    output = shutil.copytree(finished[0], tmp_path / "moved")
    (output / "result_9.txt").unlink()
    return output


def value_in(log, key):
    return official.last_of(official.read_records(log), key)["value"]


def test_ten_runs_have_distinct_seeds_which_are_the_ones_logged_and_their_loss_falls(finished):
    output, done = finished
    assert [value_in(output / f"result_{run}.txt", "seed") for run in range(10)] == list(range(42, 52))
    runs = json.loads(done.stdout)["runs"]
    assert len({run["last_loss"] for run in runs}) == 10
    assert all(run["last_loss"] < run["first_loss"] for run in runs)


def test_each_run_is_checked_as_it_ends(finished):
    progress = finished[1].stderr
    for run in range(9):
        verdict = progress.index(f"run {run} did not converge, and is kept; its log breaks the rules")
        assert progress.index(f"result_{run}.txt:") < verdict < progress.index(f"run {run + 1} (of")


def test_unconverged_runs_are_kept_and_counted_and_the_rcp_check_follows(finished):
    result = json.loads(finished[1].stdout)
    errors = {finding["code"]: finding for finding in result["findings"] if finding["severity"] == "error"}
    assert set(errors) == {"unconverged-runs", "score-void"}
    assert "10 of 10 runs did not converge" in errors["unconverged-runs"]["message"]
    assert result["minutes"] is None


def pretend_made_with(folder, key, value):
    """Lets the last run differ from the nine before it."""
    record = json.loads((folder / "campaign.json").read_text())
    section, _, name = key.rpartition(".")
    (record["settings"][section] if section else record["settings"])[name] = value
    (folder / "campaign.json").write_text(json.dumps(record))


def test_a_campaign_gives_each_run_its_ranks_and_never_mixes_rank_counts(command, finished, nine_runs):
    assert "ranks was 1, and is 2" in lockstep(*command(nine_runs), "--ranks", 2, status=1).stderr
    pretend_made_with(nine_runs, "ranks", 2)
    pretend_made_with(nine_runs, "train.micro_batch", 2)
    done = lockstep(*command(nine_runs, {"train.micro_batch": 2}), "--ranks", 2, status=1)
    assert json.loads((nine_runs / "run_9" / "summary.json").read_text())["ranks"]["observed"] == 2
    on_one_rank, on_two = (json.loads(result.stdout)["runs"][9] for result in (finished[1], done))
    assert on_two["last_loss"] == pytest.approx(on_one_rank["last_loss"], abs=1e-4)


def test_a_campaign_resumes_where_a_signal_stopped_it(command, finished, nine_runs):
    pretend_made_with(nine_runs, "train.steps", 10**6)
    endless = [LOCKSTEP, *command(nine_runs, {"train.steps": 10**6})]
    with subprocess.Popen(endless, stderr=subprocess.PIPE, text=True) as campaign:
        next(line for line in campaign.stderr if line.startswith("training "))
        campaign.send_signal(signal.SIGTERM)
        assert "in run 9; the same command goes on from there" in campaign.stderr.read()
    assert campaign.returncode == 1
    cut_short = (nine_runs / "result_9.txt").read_text()

    pretend_made_with(nine_runs, "train.steps", 6)
    runs = json.loads(lockstep(*command(nine_runs), status=1).stdout)["runs"]
    for run in range(9):
        assert (nine_runs / f"result_{run}.txt").read_text() == (
            finished[0] / f"result_{run}.txt"
        ).read_text()
    assert cut_short in [log.read_text() for log in nine_runs.glob("interrupted/*/result_9.txt")]
    assert runs[9]["last_loss"] == json.loads(finished[1].stdout)["runs"][9]["last_loss"]


def test_runs_of_other_settings_are_never_mixed_in(command, nine_runs):
    refusal = lockstep(*command(nine_runs, {"train.steps": 9}), status=1).stderr
    assert "train.steps was 6, and is 9" in refusal
    assert not (nine_runs / "result_9.txt").exists()


def test_runs_on_data_of_another_size_are_never_mixed_in(command, nine_runs):
    record = json.loads((nine_runs / "campaign.json").read_text())
    assert record["settings"]["bytes_of_data"] > 0
    record["settings"]["bytes_of_data"] //= 2
    (nine_runs / "campaign.json").write_text(json.dumps(record))
    assert "bytes_of_data was" in lockstep(*command(nine_runs), status=1).stderr


def test_a_run_that_diverges_counts_as_unconverged(command, nine_runs):
    pretend_made_with(nine_runs, "optimizer.lr", 1e30)
    done = lockstep(*command(nine_runs, {"optimizer.lr": 1e30}), status=1)
    assert "stopped before the update" in done.stderr
    assert [run["converged"] for run in json.loads(done.stdout)["runs"]] == [False] * 10


def test_converged_runs_end_in_a_score_and_its_scaling_factor(command, nine_runs, published):
    official.write_submission(nine_runs, published, evaluations=31)
    result = json.loads(lockstep(*command(nine_runs)).stdout)
    factor = json.loads((nine_runs / "scaling.json").read_text())["scaling_factor"]
    assert factor == pytest.approx(8_247_826.96 / result["rcp"]["mean"])
    assert result["minutes"] == pytest.approx(146.26010625 * factor)
