"""Muon, QK-clip and the learning-rate schedules."""

import pytest
import torch
import transformers

from oracles import composed
from oracles.experiment import Experiment, assert_same_gradients, assert_same_updates, layout
from support import tiny_models

MUON = {"optimizer.type": "muon", "train.steps": 3}
TWO_PHASES = [
    {"coefficients": [3.4445, -4.775, 2.0315], "steps": 3},
    {"coefficients": [2.0, -1.5, 0.5], "steps": 2},
]


def assert_same_muon(experiment, *layouts):
    def compare(run, expected):
        assert_same_gradients(run, expected)
        assert_same_updates(run.weights, expected.weights, experiment.initial)

    experiment.assert_match(*layouts, compare=compare)


@pytest.mark.parametrize("family", ["qwen3", "mixtral"])
def test_muon_matches_an_fp32_reference(tmp_path, family):
    experiment = Experiment(tmp_path, tiny_models.build(family), MUON)
    assert_same_muon(experiment, layout(), layout(tensor=2), layout(2, shard=2))


def test_muon_cuts_latent_attention_into_its_pieces(tmp_path):
    model = composed.deepseek_v4_mla(num_mtp_layers=1, hc_head=True)
    experiment = Experiment(tmp_path, model, MUON | {"optimizer.muon.schedule": TWO_PHASES})
    assert_same_muon(experiment, layout(), layout(2, tensor=2, pipeline=2, chunks=2, expert=2, shard=2))


def test_muon_matches_torch_on_full_rank_gradients(tmp_path):
    settings = MUON | {"train.steps": 1, "train.global_batch": 32}
    experiment = Experiment(tmp_path, tiny_models.build("llama"), settings)
    run = experiment.probe()
    oblong = ("q_proj.weight", "o_proj.weight", "gate_proj.weight", "up_proj.weight", "down_proj.weight")
    weights = {name: value.clone() for name, value in experiment.initial.items() if name.endswith(oblong)}
    assert len(weights) == 20
    for name, weight in weights.items():
        weight.grad = experiment.expected.gradients[name]
        assert torch.linalg.matrix_rank(weight.grad) == min(weight.shape)
    torch.optim.Muon(weights.values(), lr=1e-3, weight_decay=0.1, adjust_lr_fn="match_rms_adamw").step()
    assert_same_updates({name: run.weights[name] for name in weights}, weights, experiment.initial)


CLIPPED = {
    "latent": (composed.deepseek_v3_with_mtp, 5.5),
    "latent keys only": (lambda: tiny_models.build("deepseek_v3", q_lora_rank=None), 5.5),
    "grouped": (lambda: tiny_models.build("qwen2"), 4.0),
    "a key for each query": (lambda: tiny_models.build("qwen2", num_key_value_heads=8), 4.0),
}


@pytest.mark.parametrize(("build", "threshold"), CLIPPED.values(), ids=CLIPPED)
def test_qk_clip(tmp_path, build, threshold):
    experiment = Experiment(tmp_path, build(), {"optimizer.qk_clip": threshold})
    assert set(experiment.expected.clipped_heads) == {False, True}
    experiment.assert_match(
        layout(),
        layout(2, tensor=2, pipeline=2, chunks=2),
        layout(2, context=2, shard=2),
        layout(context=2, context_method="ulysses"),
    )


SCHEDULES = {
    "constant_with_warmup": ({"type": "constant"}, {}),
    "linear": ({"type": "linear"}, {}),
    "cosine": ({"type": "cosine"}, {}),
    "cosine_with_min_lr": ({"type": "cosine", "end_lr": 1e-4}, {"min_lr": 1e-4}),
    "polynomial": ({"type": "polynomial", "end_lr": 1e-5, "power": 2.5}, {"lr_end": 1e-5, "power": 2.5}),
    "warmup_stable_decay": (
        {"type": "wsd", "decay_steps": 4, "start_lr": 1e-4, "end_lr": 1e-4},
        {"num_decay_steps": 4, "decay_type": "linear", "min_lr_ratio": 0.1},
    ),
}


@pytest.mark.parametrize("name", SCHEDULES)
def test_schedule_matches_transformers(family_experiment, name):
    ours, theirs = SCHEDULES[name]
    steps, warmup = 12, 3
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=1e-3)
    scheduler = transformers.get_scheduler(name, optimizer, warmup, steps, theirs)
    expected = []
    for _ in range(steps):
        expected += scheduler.get_last_lr()
        optimizer.step()
        scheduler.step()
    overrides = {"train.steps": steps, "train.global_batch": 1, "schedule": ours | {"warmup_steps": warmup}}
    metrics = family_experiment("llama").probe(overrides=overrides).metrics
    assert [line["lr"] for line in metrics] == pytest.approx(expected, rel=1e-12)
