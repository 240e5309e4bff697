import random

import pytest

from support.runs import write_jsonl, write_recipe

TINY_LLAMA = {
    "model_type": "llama",
    "vocab_size": 101,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "initializer_range": 0.15,
}


def random_rows(count, seed):
    draw = random.Random(seed)
    return [{"input_ids": draw.choices(range(101), k=draw.randint(3, 16))} for _ in range(count)]


@pytest.fixture
def recipe(tmp_path):
    """Five steps of a fresh model on 24 samples, with 13 to evaluate. Its output is `run`, beside it."""
    settings = {
        "model.config": TINY_LLAMA,
        "data.train": write_jsonl(tmp_path / "train.jsonl", random_rows(24, seed=1)),
        "data.eval": write_jsonl(tmp_path / "eval.jsonl", random_rows(13, seed=2)),
        "data.seq_length": 16,
        "data.pack": False,
        "train.steps": 5,
        "optimizer.lr": 1e-3,
        "optimizer.eps": 1e-3,
    }
    return write_recipe(tmp_path / "recipe.yaml", settings)
