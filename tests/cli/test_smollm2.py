"""The shipped recipe on a real model and real text, cut to a few short steps."""

import json

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from support.runs import ROOT, lockstep, read_metrics

RECIPE = ROOT / "recipes/smollm2-finetune.yaml"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SEQ_LENGTH = 128


def transformers_loss(folder, text):
    """The mean over every token of the text and its end token, in pieces of SEQ_LENGTH targets."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    ids = torch.tensor([*tokenizer(text).input_ids, tokenizer.eos_token_id])
    total = 0.0
    with torch.no_grad():
        for inputs, targets in zip(ids[:-1].split(SEQ_LENGTH), ids[1:].split(SEQ_LENGTH), strict=True):
            total += torch.nn.functional.cross_entropy(
                model(inputs[None]).logits[0], targets, reduction="sum"
            ).item()
    return total / (len(ids) - 1)


def eval_loss(*arguments):
    return json.loads(lockstep("eval", RECIPE, *arguments, "--json").stdout)["eval_loss"]


def test_plays_are_learnt_and_transformers_agrees(hub_model, corpus, tmp_path):
    text = (corpus / "text/shakespeare.txt").read_text()
    training, held_out = text[:50_000], text[50_000:52_000]
    (tmp_path / "train.txt").write_text(training)
    (tmp_path / "eval.txt").write_text(held_out)
    data = [f"data.eval={tmp_path / 'eval.txt'}", f"data.seq_length={SEQ_LENGTH}"]
    run = tmp_path / "run"

    expected = transformers_loss(hub_model(MODEL), held_out)
    before = eval_loss(*data, f"output={run}")
    assert before == pytest.approx(expected, abs=1e-4)

    short = [f"data.train={tmp_path / 'train.txt'}", "train.steps=4", "checkpoint.every=0"]
    lockstep("train", RECIPE, *data, *short, f"output={run}", "--ranks", 2)
    after = eval_loss(*data, f"model.from={run / 'export'}", f"output={tmp_path / 'none'}")
    assert after < before
    assert after == pytest.approx(transformers_loss(run / "export", held_out), abs=1e-4)


def test_answers_are_learnt(hub_model, corpus, tmp_path):
    hub_model(MODEL)
    lines = (corpus / "text/gsm8k_train.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "gsm8k.jsonl").write_text("".join(lines[:40]))
    settings = [
        f"data.train={tmp_path / 'gsm8k.jsonl'}",
        "data={eval: 0.1, seq_length: 256, columns: {prompt: question, completion: answer}}",
        f"output={tmp_path / 'run'}",
    ]
    before = eval_loss(*settings)
    lockstep("train", RECIPE, *settings, "train={steps: 4, global_batch: 1}", "checkpoint.every=0")
    assert read_metrics(tmp_path / "run", "eval_loss")[0]["eval_loss"] < before
