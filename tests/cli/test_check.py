import json
import re
import shlex

import pytest

from support.runs import ROOT, lockstep, read_metrics


def check(*arguments, status=0):
    return json.loads(lockstep("check", *arguments, "--json", status=status).stdout)


def of_severity(report, severity):
    return [(found["line"], found["code"]) for found in report["findings"] if found["severity"] == severity]


@pytest.fixture(scope="module")
def trillion(corpus):
    return check(corpus / "mindformers/deepseek_v4_1024.yaml", "--ranks", 1024, "--memory", "64GB")


# The figures were worked out from the shapes in MindFormers' source.
def test_the_trillion_parameter_recipe_has_its_known_figures(trillion):
    expected = {
        "parameters": 1_065_078_750_484,
        "parameters_without_mtp": 1_047_829_244_126,
        "active_parameters": 38_413_794_580,
        "active_parameters_without_mtp": 37_723_400_414,
        "muon_parameters": 1_063_198_654_464,
        "micro_batches": 32,
        "tokens_per_step": 4_194_304,
        "experts_per_rank": 6,
        "rows": 514_560,
        "verdict": "sound",
    }
    assert {key: trillion[key] for key in expected} == expected
    degrees = {"data": 32, "shard": 32, "tensor": 4, "pipeline": 8, "chunks": 2, "context": 1}
    assert trillion["layout"] == {**degrees, "expert": 64, "expert_shard": 2}
    assert [stage["parameters"] for stage in trillion["stages"]] == [
        *(120_966_594_938, 120_027_070_842),
        *[137_173_795_248] * 4,
        *(154_320_519_654, 122_008_908_154),
    ]
    assert [stage["recomputed_layers"] for stage in trillion["stages"]] == [5, 5, 6, 6, 5, 5, 5, 2]
    for stage in trillion["stages"]:
        assert sum(stage["at_peak"].values()) == stage["peak_bytes"] < stage["worst_peak_bytes"]


def test_its_faults_are_reported_at_their_lines_and_nothing_else_is_a_warning(trillion):
    assert of_severity(trillion, "error") == []
    assert of_severity(trillion, "warning") == [
        (3, "saving-off"),
        (20, "data-replayed"),
        (36, "no-effect"),
        (38, "duplicate-key"),
        (73, "no-effect"),
        (99, "benchmark-switch"),
        (111, "implicit-rope-factor"),
        *[(line, code) for line in (154, 155) for code in ("unmatched-pattern", "recompute-past-end")],
    ]
    notes = {(62, "unbalanced-stages"), (88, "differs-upstream"), (152, "differs-upstream")}
    assert notes | {(175, "not-checked")} <= set(of_severity(trillion, "note"))


@pytest.mark.parametrize("name", ["profiler_test", "pynative_deepseek4", "pynative_ds3"])
def test_the_sibling_recipes_are_checked_given_other_data(corpus, name):
    report = check(corpus / f"mindformers/{name}.yaml", "data.train=plays.txt")
    assert report["verdict"] == "sound"


def test_the_stub_recipe_gets_findings_and_no_crash(corpus):
    assert of_severity(check(corpus / "mindformers/train_config.yaml", status=1), "error")


def test_bare_configs_have_the_parameters_that_transformers_counts(corpus):
    table = re.findall(
        r"^\| (\S+) \| \S+ \| ([\d,]+) \|", (corpus / "hf-configs/SOURCES.md").read_text(), re.M
    )
    assert len(table) == 11
    for name, count in table:
        report = check(corpus / "hf-configs" / name / "config.json", "train.global_batch=1")
        assert report["parameters"] == int(count.replace(",", "")), name


@pytest.mark.parametrize("path", sorted((ROOT / "recipes").glob("*.yaml")), ids=lambda path: path.stem)
def test_the_shipped_recipes_pass_strictly(path, hub_model):
    if named := re.search(r"^ +from: (\S+)", path.read_text(), re.M):
        hub_model(named[1])
    # A submitter's disclosures come from the environment, and `launch` checks the whole of a job.
    expected = {"flux-mlperf": {"missing-disclosure"}, "streamed-draft-job": {"part-of-job"}}.get(path.stem)
    report = check(path, "--strict", status=1 if expected else 0)
    assert {item["code"] for item in report["findings"] if item["severity"] != "note"} == (expected or set())


def test_the_exit_status_tells_warnings_errors_and_unreadable_input_apart(recipe):
    check(recipe, "checkpoint.every=0")
    check(recipe, "checkpoint.every=0", "--strict", status=1)
    assert of_severity(check(recipe, "--memory", "1KiB", status=1), "error") == [(None, "out-of-memory")]
    assert of_severity(check(recipe, "train.stepz=1", status=1), "error") == [(None, "unknown-key")]
    assert "such as 80GB" in lockstep("check", recipe, "--memory", "80", status=2).stderr
    lockstep("check", recipe.parent / "absent.yaml", status=2)
    assert not (recipe.parent / "run").exists()


def test_train_checks_first_and_takes_the_predicted_state(recipe):
    arguments = (recipe, "checkpoint.every=0", "parallel.shard=2", "--ranks", 2)
    assert lockstep("train", *arguments).stderr.count("[saving-off]") == 1
    (stage,) = check(*arguments)["stages"]
    output = recipe.parent / "run"
    assert json.loads((output / "summary.json").read_text())["state_bytes"] == stage["state_bytes"]
    assert read_metrics(output)[-1]["peak_bytes"] == pytest.approx(stage["peak_bytes"], rel=0.03)


def test_a_resume_that_train_would_refuse_fails_the_check(recipe):
    lockstep("train", recipe)
    assert check(recipe, "train.steps=6", "--strict")["passed"]
    report = check(recipe, "train.steps=6", "model.config.hidden_size=32", status=1)
    assert of_severity(report, "error") == [(None, "resume-differs")]


def test_a_bare_config_has_the_same_batch_in_check_and_train(recipe):
    settings = json.loads(recipe.read_text())
    config = recipe.with_name("config.json")
    config.write_text(json.dumps(settings["model"]["config"]))
    data = (f"data.train={settings['data']['train']}", "data.seq_length=16", "data.pack=false")
    arguments = (config, *data, "train.steps=1", f"output={settings['output']}", "--ranks", 3)
    lockstep("train", *arguments)
    assert read_metrics(recipe.parent / "run")[0]["rows"] * 16 == check(*arguments)["tokens_per_step"]


def test_the_page_never_replaces_a_file_of_another_kind(recipe):
    before = recipe.read_text()
    lockstep("check", recipe, "--html", recipe, status=2)
    assert recipe.read_text() == before


def test_the_trillion_parameter_recipe_passes_its_rehearsal(corpus):
    recipe = corpus / "mindformers/deepseek_v4_1024.yaml"
    report = json.loads(lockstep("rehearse", recipe, "--ranks", 1024, "--json").stdout)
    assert report["passed"]
    assert report["layout"] == {"data": 2, "tensor": 2, "pipeline": 2, "context": 1, "expert": 2, "shard": 2}
    assert report["tensors_compared"] > 200
    assert 0 < report["worst"]["error"] <= report["worst"]["allowed"]


def test_a_full_rehearsal_keeps_the_degrees_and_the_stage_lists(recipe):
    layout = ["model.config.num_hidden_layers=5", "parallel={pipeline: 3, stages: [0, 1-3, 4]}"]
    report = json.loads(lockstep("rehearse", recipe, *layout, "--ranks", 6, "--full", "--json").stdout)
    assert (report["passed"], report["ranks"], report["steps"], report["resumed_after"]) == (True, 6, 2, 1)
    assert not [change for change in report["changes"] if re.match("parallel|layers", change["what"])]


def test_fits_overrides_work_as_a_shell_reads_them(recipe):
    common = (recipe, "model.config.num_hidden_layers=4", "--ranks", 4, "--memory", "1MB")
    lines = re.findall(r"^ ?\d+\. (parallel\..*)", lockstep("fit", *common, "--top", 30).stdout, re.M)
    with_stages = next(line for line in lines if "stages" in line)
    assert check(recipe, *shlex.split(with_stages), *common[1:])["layout"]["pipeline"] > 1
    assert "each needs more than" in lockstep("fit", recipe, "--ranks", 2, "--memory", "1kB", status=1).stderr


@pytest.mark.parametrize(
    "command", [["rehearse"], ["fit", "--ranks", 1, "--memory", "1GB"]], ids=["rehearse", "fit"]
)
def test_a_setting_without_effect_is_reported_by_every_command(command, recipe):
    assert "has no effect" in lockstep(command[0], recipe, "flux.text_tokens=3", *command[1:]).stderr
