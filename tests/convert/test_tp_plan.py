"""`lockstep inspect --tp-plan`, on transformers' own plans and models."""

import functools
import json
import struct

import pytest

from support.runs import lockstep

ATTENTION = {f"layers.*.self_attn.{name}_proj": "colwise" for name in "qkv"} | {
    "layers.*.self_attn.o_proj": "rowwise"
}
MIXTRAL_4_57 = ATTENTION | {
    "layers.*.block_sparse_moe.gate": "colwise_rep",
    "layers.*.block_sparse_moe.experts.*.w1": "colwise",
    "layers.*.block_sparse_moe.experts.*.w2": "rowwise",
    "layers.*.block_sparse_moe.experts.*.w3": "colwise",
}


@functools.cache
def real_model(model_type):
    """The shapes and the plan of the default config, built on the meta device."""
    import torch
    import transformers

    config = transformers.AutoConfig.for_model(model_type)
    is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    with torch.device("meta"):
        model = (transformers.AutoModelForCausalLM if is_causal else transformers.AutoModel).from_config(
            config
        )
    shapes = {name: list(weight.shape) for name, weight in model.named_parameters()}
    return shapes, dict(config.base_model_tp_plan)


@pytest.fixture
def audit(tmp_path):
    """audit(model, plan) is the JSON report. Each argument is a path, or what to write as JSON."""

    def as_path(name, value):
        if isinstance(value, (dict, list)):
            (tmp_path / name).write_text(json.dumps(value, indent=1))
            return tmp_path / name
        return value

    def run(model, plan, *flags, status=0):
        arguments = (as_path("tensors.json", model), "--tp-plan", as_path("plan.json", plan), "--json")
        report = json.loads(lockstep("inspect", *arguments, *flags, status=status).stdout)
        assert report["passed"] == (status == 0)
        return report

    return run


def keys(report, code):
    return {finding["key"] for finding in report["findings"] if finding["code"] == code}


def errors(report):
    return {
        (finding["code"], finding["key"]) for finding in report["findings"] if finding["severity"] == "error"
    }


def matched(report):
    return {rule["pattern"]: {kind["name"] for kind in rule["matches"]} for rule in report["rules"]}


def test_mixtrals_numbered_experts_are_matched(audit, tiny_model):
    experts = "model.layers.*.block_sparse_moe.experts.*"
    old = audit(tiny_model("mixtral"), MIXTRAL_4_57, "--tp", 2)
    for name in ("w1", "w2", "w3"):
        assert matched(old)[f"layers.*.block_sparse_moe.experts.*.{name}"] == {f"{experts}.{name}.weight"}

    shapes, plan = real_model("mixtral")
    new = audit(tiny_model("mixtral"), plan, "--tp", 4)
    assert matched(new)["layers.*.mlp.experts.gate_up_proj"] == {
        f"{experts}.w1.weight",
        f"{experts}.w3.weight",
    }

    starred = ATTENTION | {"layers.*.block_sparse_moe.experts.*.w*": "colwise"}
    assert len(keys(audit(tiny_model("mixtral"), starred, status=1), "rule-misspelt")) == 1
    assert len(keys(audit(shapes, MIXTRAL_4_57, status=1), "tensor-unsharded")) == 2


@pytest.mark.parametrize(
    ("model_type", "share"), [("qwen2_moe", 0.9), ("qwen3_vl_moe_text", 0.9), ("cohere2_moe", 0.9)]
)
def test_transformers_own_plan_leaves_the_experts_whole(audit, model_type, share):
    report = audit(*real_model(model_type), status=1)
    assert {"layers.*.mlp.experts.gate_up_proj", "layers.*.mlp.experts.down_proj"} <= keys(
        report, "tensor-unsharded"
    )
    assert {code for code, _ in errors(report)} == {"tensor-unsharded"}
    assert keys(report, "rule-unused") == {f"layers.*.mlp.{name}_proj" for name in ("gate", "up", "down")}
    assert report["whole_share"] > share


@pytest.mark.parametrize("model_type", ["llama", "mixtral", "qwen3_moe", "qwen3_next", "phi", "minicpm3"])
def test_sound_plans_pass_and_split_what_transformers_splits(audit, model_type):
    from transformers.distributed.tensor_parallel import (
        _get_parameter_tp_plan,
        replace_layer_number_by_wildcard,
    )

    shapes, plan = real_model(model_type)
    report = audit(shapes, plan, "--tp", 2)
    assert not keys(report, "rule-unmatched")
    for rule in report["rules"]:
        if rule["implied"] or rule["style"] == "moe_tp_experts":
            continue
        only_rule = {"model." + rule["pattern"]: rule["style"]}
        theirs = [name for name in shapes if _get_parameter_tp_plan(name, only_rule)]
        assert rule["tensors"] == len(theirs)
        assert matched(report)[rule["pattern"]] == set(map(replace_layer_number_by_wildcard, theirs))


@pytest.mark.parametrize(
    ("family", "plan_key"), [("minimax_m3_vl", "base_model_tp_plan"), ("deepseek_v4", "base_model_ep_plan")]
)
def test_renamed_files_are_audited_as_the_model_in_memory(audit, tiny_model, family, plan_key):
    from support import tiny_models

    model = tiny_models.build(family)
    plan = getattr(model.config.get_text_config(), plan_key)
    in_memory = {name: list(weight.shape) for name, weight in model.state_dict().items()}
    expected = matched(audit(in_memory, plan, status=1))
    assert any(expected.values())
    for path in (tiny_model(family), tiny_model(family) / "config.json"):
        assert matched(audit(path, plan, status=1)) == expected


def test_rules_on_wrappers_are_faults(audit):
    report = audit(*real_model("gemma4_vision"), status=1)
    assert "encoder.layers.*.mlp.up_proj" in keys(report, "rule-misspelt")
    assert report["whole_share"] == 1


def renamed(plan, old, new):
    return {pattern.replace(old, new): style for pattern, style in plan.items()}


@pytest.mark.parametrize(
    ("model_type", "change", "code", "key"),
    [
        ("qwen3_next", ("shared_expert.", "shared_experts."), "rule-misspelt", "mlp.shared_experts.up_proj"),
        ("llama", ("up_proj", "up_prj"), "rule-misspelt", "mlp.up_prj"),
        ("llama", ("self_attn", "attention"), "rule-misspelt", "attention.o_proj"),
        ("mixtral", ("down_proj", "down_proj.weight"), "rule-misspelt", "mlp.experts.down_proj.weight"),
        ("llama", {"adapter.dense": "colwise"}, "rule-unmatched", "adapter.dense"),
        ("llama", {"mlp.up_proj": "columnwise"}, "unknown-style", "mlp.up_proj"),
        ("llama", {"mlp.down_proj": None}, "column-split-unpaired", "mlp.up_proj"),
        ("phi", {"mlp.fc1": "colwise_gather_output"}, "row-split-unpaired", "mlp.fc2"),
        ("mixtral", {"self_attn.k_proj": None}, "companion-unsplit", "self_attn.k_proj"),
        ("mixtral", {"mlp.experts": None}, "sum-missing", "mlp.experts.down_proj"),
        ("minicpm3", {"self_attn.q_a_proj": "colwise"}, "norm-after-split", "self_attn.q_a_proj"),
        ("olmo2", {"self_attn.q_proj": "colwise"}, "norm-after-split", "self_attn.q_proj"),
    ],
)
def test_a_planted_fault_is_named(audit, model_type, change, code, key):
    shapes, plan = real_model(model_type)
    if isinstance(change, tuple):
        plan = renamed(plan, *change)
    else:
        plan = plan | {f"layers.*.{name}": style for name, style in change.items()}
    report = audit(shapes, {pattern: style for pattern, style in plan.items() if style}, status=1)
    assert (code, f"layers.*.{key}") in errors(report)


def test_numbers_in_rules_are_judged_as_transformers_does(audit):
    shapes = {f"a.0.{index}.{name}.weight": [8, 8] for index in (0, 1) for name in ("fc1", "fc2")}
    plan = {"a.*.*.fc1": "colwise", "a.*.*.fc2": "rowwise"}
    assert keys(audit(shapes, plan), "rule-consecutive-wildcards") == set(plan)
    assert keys(audit(shapes, renamed(plan, "a.*", "a.0"), status=1), "rule-numbered")


def test_a_degree_must_divide_shapes_and_heads(audit):
    shapes, plan = real_model("mixtral")
    config = {
        "model_type": "mixtral",
        "num_attention_heads": 32,
        "num_key_value_heads": 8,
        "base_model_tp_plan": plan,
    }
    assert audit(shapes, config)["degrees"] == [2, 4, 8]
    assert keys(audit(shapes, config, "--tp", 16, status=1), "shape-indivisible") == {
        "layers.*.self_attn.k_proj",
        "layers.*.self_attn.v_proj",
    }
    assert keys(audit(shapes, plan, "--tp", 16), "heads-unknown")
    assert "layers.*.mlp.experts.down_proj" in keys(
        audit(shapes, plan, "--tp", 3, status=1), "shape-indivisible"
    )


def test_every_form_of_input_gives_one_answer(audit, tmp_path):
    shapes, plan = real_model("phi")
    expected = audit(shapes, plan)["whole"]
    header = json.dumps({name: {"dtype": "F32", "shape": shape} for name, shape in shapes.items()}).encode()
    headers_only = tmp_path / "headers" / "part.safetensors"
    headers_only.parent.mkdir()
    headers_only.write_bytes(struct.pack("<Q", len(header)) + header)
    records = [{"name": name, "shape": shape} for name, shape in shapes.items()]
    for model in (list(shapes.items()), records, {"tensors": records}, headers_only, headers_only.parent):
        assert audit(model, plan)["whole"] == expected
    for form in (
        {"tp_plan": renamed(plan, "layers", "model.layers")},
        {"text_config": {"base_model_tp_plan": plan}},
    ):
        assert audit(shapes, form)["whole"] == expected

    as_yaml = tmp_path / "plan.yaml"
    as_yaml.write_text(
        "".join(f"{pattern}: {style}\n" for pattern, style in renamed(plan, "fc2", "fc3").items())
    )
    line = list(plan).index("layers.*.mlp.fc2") + 1
    text = lockstep("inspect", headers_only, "--tp-plan", as_yaml, status=1).stdout
    assert f"plan.yaml:{line}: error: layers.*.mlp.fc3: matches nothing" in text
    assert "did you mean 'layers.*.mlp.fc2'" in text


@pytest.mark.parametrize(
    ("tensors", "plan", "message"),
    [
        ('{"a.weight": [1, -2]}', "a: colwise", "not a list of sizes"),
        ('["a.weight"]', "a: colwise", "is no name with a shape"),
        ("[]", "a: colwise", "has no tensors"),
        ("{", "a: colwise", "not valid JSON"),
        ('{"a.weight": [2, 2]}', "[colwise]", "is no plan"),
        ('{"a.weight": [2, 2]}', "a: [colwise]", "must be a name"),
        ('{"a.weight": [2, 2]}', "model_type: llama", "without `base_model_tp_plan`"),
    ],
)
def test_unreadable_input_is_refused(tmp_path, tensors, plan, message):
    (tmp_path / "tensors.json").write_text(tensors)
    (tmp_path / "plan.yaml").write_text(plan)
    result = lockstep("inspect", tmp_path / "tensors.json", "--tp-plan", tmp_path / "plan.yaml", status=2)
    assert message in result.stderr


def test_own_placement_lists_every_tensor_from_the_config_alone(tiny_model, tmp_path):
    from safetensors import safe_open

    folder = tiny_model("mixtral")
    (tmp_path / "config.json").write_text((folder / "config.json").read_text())
    with safe_open(folder / "model.safetensors", "pt") as file:
        stored = {name: file.get_slice(name).get_shape() for name in file.keys()}  # noqa: SIM118
    for path in (folder, tmp_path, tmp_path / "config.json"):
        placement = {
            tensor["name"]: tensor
            for tensor in json.loads(lockstep("inspect", path, "--json").stdout)["placement"]
        }
        assert {name: tensor["shape"] for name, tensor in placement.items()} == stored
    assert placement["model.layers.0.self_attn.o_proj.weight"]["style"] == "rowwise"
    assert placement["model.layers.3.block_sparse_moe.experts.7.w2.weight"]["over"] == "parallel.expert"
    assert "outputs, by 4 key/value heads, over parallel.tensor" in lockstep("inspect", tmp_path).stdout


def test_another_models_plan_fails_however_small_the_tensors(audit):
    report = audit({"h.0.attn.c_attn.weight": [4, 12]}, ATTENTION, status=1)
    assert keys(report, "plan-unmatched") == {""}
