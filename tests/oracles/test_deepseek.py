"""Multi-token prediction, deepseek_v4_mla, and the ways of balancing experts."""

import pytest
from safetensors.torch import load_file

from oracles import composed
from oracles.experiment import PACKED, Experiment, assert_same_metrics, assert_same_weights, layout
from support import runs, tiny_models

MIXED = layout(2, tensor=2, pipeline=2, expert=4, shard=2)
SPLIT_ROWS = layout(context=2, expert=2)


@pytest.fixture(scope="module")
def mtp(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mtp")
    return Experiment(folder, composed.deepseek_v3_with_mtp(), {"mtp.loss_weight": 0.7}, with_copies=True)


def test_multi_token_prediction(mtp):
    mtp.assert_match(
        layout(), layout(2, pipeline=2, chunks=2, shard=2), layout(context=2, tensor=2, expert=4)
    )


def test_multi_token_prediction_never_crosses_packed_samples(mtp):
    mtp.assert_match(SPLIT_ROWS, overrides=PACKED)


def test_export_repeats_the_trained_embedding_and_head_in_the_mtp_layer(mtp):
    weights = load_file(mtp.train() / "export" / "model.safetensors")
    assert weights.pop("model.layers.4.embed_tokens.weight").equal(weights["model.embed_tokens.weight"])
    assert weights.pop("model.layers.4.shared_head.head.weight").equal(weights["lm_head.weight"])
    assert_same_weights(weights, mtp.expected.weights)


V4_VARIANTS = {
    "mean of the streams": {"num_mtp_layers": 1},
    "hyper-connection head": {"num_mtp_layers": 1, "hc_head": True, "scoring_func": "sqrtsoftplus"},
    "two streams": {"hc_mult": 2, "hc_sinkhorn_iters": 1, "num_hash_layers": 3, "swiglu_limit": None},
    "ordinary residuals": {
        "hc_mult": 0,
        "scoring_func": "softmax",
        "use_routing_bias": False,
        "num_hash_layers": 0,
        "qk_layernorm": False,
    },
}


@pytest.mark.parametrize("config", V4_VARIANTS.values(), ids=V4_VARIANTS)
def test_deepseek_v4_mla(tmp_path, config):
    Experiment(tmp_path, composed.deepseek_v4_mla(**config)).assert_match(layout(), MIXED)


def test_deepseek_v4_mla_reloads_its_export(tmp_path):
    experiment = Experiment(tmp_path, composed.deepseek_v4_mla(num_mtp_layers=1, hc_head=True))
    output = experiment.train(2, {"parallel.pipeline": 2, "optimizer.lr": 0})
    assert_same_metrics(runs.read_metrics(output)[:1], experiment.expected.metrics[:1])
    experiment.assert_match(overrides={"model.from": output / "export"})


def build(family, **config):
    if family == "deepseek_v4_mla":
        return composed.deepseek_v4_mla(num_mtp_layers=1, hc_sinkhorn_iters=3, **config)
    return tiny_models.build(family, **config)


@pytest.mark.parametrize(
    ("family", "scope"),
    [("mixtral", "batch"), ("deepseek_v3", "sequence"), ("deepseek_v4_mla", "sequence")],
)
def test_balance_loss(tmp_path, family, scope):
    settings = {"moe.balance_loss": 0.5, "moe.balance_scope": scope, "train.micro_batch": 2}
    experiment = Experiment(tmp_path, build(family), settings)
    experiment.assert_match(layout(), MIXED, SPLIT_ROWS)


@pytest.mark.parametrize("family", ["minimax_m2", "deepseek_v3", "deepseek_v4_mla"])
def test_bias_update(tmp_path, family):
    experiment = Experiment(tmp_path, build(family), {"moe.bias_update_rate": 0.01})
    experiment.assert_match(layout(), MIXED)
    experiment.assert_match(SPLIT_ROWS, overrides={"train.recompute": "full"})


@pytest.mark.parametrize(
    ("family", "key"), [("mixtral", "num_local_experts"), ("deepseek_v4_mla", "n_routed_experts")]
)
def test_forced_balance(tmp_path, family, key):
    # With twelve experts, neither a row nor a step holds a whole number of turns.
    settings = {"moe.force_balance": True, "moe.balance_loss": 0.5}
    experiment = Experiment(tmp_path, build(family, **{key: 12}), settings)
    experiment.assert_match(layout(), MIXED, SPLIT_ROWS)
