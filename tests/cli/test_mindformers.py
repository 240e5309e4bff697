"""MindFormers' own recipes train, given only overrides."""

import json
import re
import shlex
import shutil

import pytest
import transformers

from support.runs import ROOT, lockstep, read_metrics

SMALL_MODEL = [
    "model={vocab_size: 256, hidden_size: 32, num_attention_heads: 4, q_lora_rank: 16, kv_lora_rank: 16}",
    "model={qk_nope_head_dim: 8, qk_rope_head_dim: 4, v_head_dim: 8, n_routed_experts: 8}",
    "model={moe_intermediate_size: 16, moe_shared_expert_intermediate_size: 16, seq_length: 32}",
]


def documented_overrides():
    """Those of the command that docs/mindformers.md shows for the 1,024-rank recipe."""
    page = (ROOT / "docs/mindformers.md").read_text()
    command = re.search(r"lockstep train deepseek_v4_1024.yaml (.*?) --ranks 8\n", page, re.DOTALL)
    return shlex.split(command[1].replace("\\\n", ""))


def numbers(output):
    names = ("loss", "mtp_loss", "balance_loss", "grad_norm")
    return [line[name] for line in read_metrics(output) for name in names]


@pytest.mark.parametrize("is_forced", [True, False])
def test_the_trillion_parameter_recipe_trains_small_under_any_layout(corpus, tmp_path, is_forced):
    def train(name, ranks, *overrides):
        lockstep(
            "train",
            corpus / "mindformers/deepseek_v4_1024.yaml",
            *documented_overrides(),
            f"data.train={corpus / 'text/shakespeare.txt'}",
            f"model.moe_router_force_expert_balance={is_forced}",
            *["train.steps=5", "checkpoint.every=3", "checkpoint.keep=2"],
            *["optimizer.lr=1e-3", "optimizer.eps=1e-3"],
            *overrides,
            f"output={tmp_path / name}",
            f"profile.output={tmp_path / name / 'profile'}",
            f"--ranks={ranks}",
        )
        return numbers(tmp_path / name)

    expected = train("one", 1, "parallel={tensor: 1, pipeline: 1, chunks: 1, expert: 1}")
    assert train("eight", 8) == pytest.approx(expected, abs=1e-4)
    assert (tmp_path / "eight/profile/rank_0/trace.json").exists()

    shutil.rmtree(tmp_path / "eight/checkpoints/step-5")
    other = "parallel={tensor: 1, pipeline: 1, chunks: 1, context: 2, expert: 2}"
    assert train("eight", 2, other) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "ranks", "overrides", "batches"),
    [
        (
            "pynative_deepseek4",
            8,
            ["model.num_hidden_layers=4", "training.rampup_batch_size=[4, 14, 8]"],
            [4, 18, 32],
        ),
        ("pynative_ds3", 1, ["model={num_hidden_layers: 4, intermediate_size: 32}"], [2, 2, 2]),
        ("profiler_test", 1, ["model={n_group: 2, topk_group: 2, num_experts_per_tok: 2}"], [2, 2, 2]),
    ],
)
def test_the_sibling_recipes_train_on_other_data(corpus, tmp_path, name, ranks, overrides, batches):
    command = ["train", corpus / f"mindformers/{name}.yaml", *SMALL_MODEL, *overrides, "training.steps=3"]
    command += [f"output={tmp_path / 'run'}", f"--ranks={ranks}"]
    assert "data.train=" in lockstep(*command, status=2, cwd=tmp_path).stderr
    lockstep(*command, f"data.train={corpus / 'text/shakespeare.txt'}", cwd=tmp_path)
    assert [line["rows"] for line in read_metrics(tmp_path / "run")] == batches


@pytest.mark.parametrize(("has_head", "model_type"), [(True, "deepseek_v4"), (False, "deepseek_v4_hybrid")])
def test_the_default_attention_trains_and_its_export_reloads(corpus, tmp_path, has_head, model_type):
    hybrid = [
        f"model={{experimental_attention_variant: null, enable_hc_head: {has_head}, num_hidden_layers: 4}}",
        "model={compress_ratios: [0, 4, 128, 4, 0], o_groups: 2, o_lora_rank: 8, sliding_window: 8}",
        "model={index_n_heads: 4, index_head_dim: 8, index_topk: 2}",
        "training={steps: 2, global_batch_size: 2, rampup_batch_size: null}",
        "parallelism={data_parallel_shard: 1, pipeline_parallel: 1, pipeline_parallel_interleave_num: 1}",
    ]
    command = ["train", corpus / "mindformers/pynative_deepseek4.yaml", *SMALL_MODEL, *hybrid, "--ranks=2"]
    command.append(f"data.train={corpus / 'text/shakespeare.txt'}")
    lockstep(*command, f"output={tmp_path / 'run'}")
    export = tmp_path / "run/export"
    assert json.loads((export / "config.json").read_text())["model_type"] == model_type
    assert all(line["mtp_loss"] > 0 for line in read_metrics(tmp_path / "run"))
    lockstep(*command, f"model.from={export}", "data.tokenizer=bytes", f"output={tmp_path / 'next'}")
    if has_head:
        _, report = transformers.AutoModelForCausalLM.from_pretrained(export, output_loading_info=True)
        assert not any(report.values()), report
