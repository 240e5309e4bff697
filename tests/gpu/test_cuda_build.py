"""The program that `./run build --cuda` makes: without a GPU, and on two over NCCL."""

import os
import random

import pytest

from bench.gpu_cards import CUDA_LOCKSTEP, reason_to_skip
from support.runs import read_metrics, run_program, write_jsonl, write_recipe

NO_GPU = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
TINY_MIXTRAL = {
    "model_type": "mixtral",
    "vocab_size": 101,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_local_experts": 4,
    "num_experts_per_tok": 2,
    "initializer_range": 0.15,
}
LAYOUTS = ["{}", "{shard: 2}", "{tensor: 2}", "{context: 2}", "{expert: 2}", "{pipeline: 2, chunks: 2}"]


def needs(gpus):
    reason = reason_to_skip(gpus)
    return pytest.mark.skipif(reason is not None, reason=str(reason))


@pytest.fixture
def recipe(tmp_path):
    draw = random.Random(1)
    rows = [{"input_ids": draw.choices(range(101), k=draw.randint(3, 16))} for _ in range(60)]
    settings = {
        "model.config": TINY_MIXTRAL,
        "data.train": write_jsonl(tmp_path / "train.jsonl", rows),
        "data.seq_length": 16,
        "train.steps": 3,
        "train.global_batch": 4,
        "optimizer.lr": 1e-3,
        "optimizer.eps": 1e-3,
    }
    return write_recipe(tmp_path / "recipe.yaml", settings)


def train(recipe, name, *arguments, **options):
    """Each step's loss and gradient norm."""
    output = recipe.parent / name
    run_program(CUDA_LOCKSTEP, "train", recipe, f"output={output}", *arguments, **options)
    return [step[field] for step in read_metrics(output) for field in ("loss", "grad_norm")]


@needs(gpus=0)
def test_without_a_gpu_it_says_so(recipe):
    result = run_program(CUDA_LOCKSTEP, "train", recipe, "device=cuda", status=1, env=NO_GPU)
    assert "device is cuda, but this process sees no GPU" in result.stderr


@needs(gpus=0)
def test_without_a_gpu_it_trains_on_the_cpu(recipe):
    alone = train(recipe, "alone", "device=cpu", env=NO_GPU)
    assert len(alone) == 6
    sharded = train(recipe, "sharded", "device=auto", "parallel.shard=2", "--ranks", 2, env=NO_GPU)
    assert sharded == pytest.approx(alone, rel=1e-4)


@needs(gpus=2)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_two_gpus_match_one_cpu(recipe, layout):
    on_gpus = train(recipe, "gpus", "device=cuda", f"parallel={layout}", "--ranks", 2)
    assert on_gpus == pytest.approx(train(recipe, "cpu", "device=cpu"), rel=1e-4)
