"""Training matches transformers with torch.optim.AdamW, under any layout."""

import pytest
import transformers

from oracles import reference
from oracles.experiment import (
    PACKED,
    assert_same_metrics,
    assert_same_run,
    assert_same_weights,
    layout,
)
from support import runs, tiny_models

DENSE = ["llama", "qwen2", "qwen3"]
SPARSE = ["mixtral", "qwen3_moe", "minimax_m2", "deepseek_v3"]


@pytest.mark.parametrize("data", range(1, 9))
@pytest.mark.parametrize("family", DENSE)
def test_every_mix_of_data_shard_and_tensor_up_to_8_ranks(family_experiment, family, data):
    layouts = [
        layout(data, shard=shard, tensor=tensor)
        for tensor in (1, 2, 4, 8)
        for shard in range(1, data + 1)
        if data * tensor <= 8 and data % shard == 0
    ]
    family_experiment(family, global_batch=8 // data * data).assert_match(*layouts)


@pytest.mark.parametrize("family", SPARSE)
def test_family_with_experts(family_experiment, family):
    family_experiment(family).assert_match(
        layout(),
        layout(4, expert=2, shard=4),
        layout(2, tensor=2, pipeline=2, chunks=2, expert=4),
        layout(context=2, tensor=2, expert=2),
        layout(context=2, context_method="ulysses", pipeline=2, schedule="gpipe"),
    )


@pytest.mark.parametrize("family", ["qwen2", "qwen3"])
def test_windows_and_tied_embeddings_across_stages_and_contexts(family_experiment, family):
    family_experiment(family).assert_match(
        layout(2, pipeline=2, shard=2), layout(context=4), layout(context=2, context_method="ulysses")
    )


@pytest.mark.parametrize("family", ["llama", "deepseek_v3"])
def test_micro_batches_of_several_rows(family_experiment, family):
    family_experiment(family).assert_match(layout(tensor=2), overrides={"train.micro_batch": 4})


@pytest.mark.parametrize(
    ("family", "ranks", "parallel"),
    [
        ("llama", 1, {}),
        ("qwen2", 2, {"parallel.shard": 2}),
        ("qwen3", 4, {"parallel.tensor": 2}),
        ("qwen3_moe", 2, {"parallel.pipeline": 2}),
        ("mixtral", 2, {"parallel.expert": 2}),
        ("minimax_m2", 2, {"parallel.tensor": 2}),
        ("deepseek_v3", 4, {"parallel.context": 2, "parallel.expert": 2, "parallel.shard": 2}),
    ],
)
def test_real_processes_leave_an_export_that_transformers_loads(family_experiment, family, ranks, parallel):
    experiment = family_experiment(family)
    output = experiment.train(ranks, parallel)
    assert_same_metrics(runs.read_metrics(output), experiment.expected.metrics)
    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        output / "export", output_loading_info=True
    )
    assert not any(report.values()), report
    assert_same_weights(reference.weights_of(model), experiment.expected.weights)
    batch = reference.Batch(experiment.samples[:8], 0, 32)
    original = tiny_models.build(family)
    original.load_state_dict(model.state_dict())
    assert (model(batch.ids).logits - original(batch.ids).logits).abs().max() < 1e-4


@pytest.mark.parametrize("family", ["qwen2", "deepseek_v3"])
def test_packed_rows_match_the_same_samples_apart(family_experiment, family):
    family_experiment(family).assert_match(layout(), layout(context=2, tensor=2), overrides=PACKED)


@pytest.mark.parametrize("family", ["qwen3", "deepseek_v3"])
def test_bf16_stays_near_fp32(family_experiment, family):
    experiment = family_experiment(family)
    run = experiment.probe(2, {"precision": "bf16", "parallel.tensor": 2})
    losses = [[line["loss"] for line in each.metrics] for each in (run, experiment.expected)]
    assert losses[0] != pytest.approx(losses[1], abs=1e-4)
    assert losses[0] == pytest.approx(losses[1], rel=0.02)
    assert run.metrics[0]["grad_norm"] == pytest.approx(experiment.expected.metrics[0]["grad_norm"], rel=0.05)


def test_the_comparison_notices_one_doubled_gradient(family_experiment):
    experiment = family_experiment("llama")
    run = experiment.probe()
    run.gradients["model.norm.weight"] *= 2
    with pytest.raises(AssertionError, match="1 of 39 gradients"):
        assert_same_run(run, experiment.expected)
