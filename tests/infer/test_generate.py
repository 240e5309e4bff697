"""`lockstep generate` against transformers, and on files of prompts."""

import json
import os
import random

import pytest
import torch
import transformers
from safetensors.torch import load_file

from data.toy_tokenizer import CHATML, toy_tokenizer
from support import tiny_models
from support.runs import lockstep, write_jsonl, write_recipe

NO_PYTHON = os.environ | {"LOCKSTEP_PYTHON": "/bin/false"}


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def drawn_ids(seed, count):
    return random.Random(seed).choices(range(3, 250), k=count)


def generate(model, ids, *flags, **options):
    result = lockstep("generate", model, "--ids", ",".join(map(str, ids)), "--json", *flags, **options)
    return json.loads(result.stdout)


def greedy(model, ids, count, **options):
    prompt = torch.tensor([ids])
    mask = torch.ones_like(prompt)
    text = model.generate(prompt, attention_mask=mask, max_new_tokens=count, do_sample=False, **options)
    return text[0, len(ids) :].tolist()


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize("family", tiny_models.FAMILIES)
def test_the_tokens_are_those_of_transformers(family, tiny_model):
    ids = drawn_ids(1, 13)
    expected = greedy(tiny_models.build(family), ids, 14)
    ranks = 2 if family == "minimax_m2" else 1
    result = generate(tiny_model(family), ids, "--max-tokens", 14, "--ranks", ranks, env=NO_PYTHON)
    assert result["ids"] == expected
    assert (result["target_passes"], result["acceptance_length"]) == (len(expected), 1)


def as_assistant(export):
    """An exported draft in the class that transformers decodes with."""
    config = json.loads((export / "config.json").read_text())
    same = ["hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads", "head_dim"]
    same += ["num_key_value_heads", "rms_norm_eps", "layer_types", "block_size"]
    settings = transformers.MuseGlimmerAssistantConfig(
        **{key: config[key] for key in same},
        **config["dflash_config"],
        **dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"]),
        rope_parameters={"rope_type": "default", "rope_theta": config["rope_theta"]},
    )
    weights = load_file(export / "model.safetensors")
    weights["encoder.fc.weight"] = weights.pop("fc.weight")
    weights["encoder.output_norm_enc.weight"] = weights.pop("hidden_norm.weight")
    assistant = transformers.MuseGlimmerAssistantModel(settings)
    assistant.load_state_dict(weights)
    return assistant.eval()


def test_transformers_needs_as_many_passes_with_our_draft(tmp_path):
    target = tiny_models.build("llama", num_hidden_layers=8, eos_token_id=None)
    folder = tmp_path / "target"
    target.save_pretrained(folder)
    prompts = [drawn_ids(seed, 8) for seed in range(4)]
    file = write_jsonl(tmp_path / "prompts.jsonl", [{"input_ids": ids} for ids in prompts])
    answering = ["generate", folder, "--prompts", file, "--max-tokens", 40, "--json"]
    lockstep(*answering, "--output", tmp_path / "answers.jsonl")
    settings = {
        "task": "dflash",
        "model.from": folder,
        "data": {"train": tmp_path / "answers.jsonl", "seq_length": 48, "pack": False},
        "draft": {"layers": 2, "anchors": 16, "mask_token": 255, "distill": False, "weights": "decay"},
        "train": {"steps": 80, "global_batch": 2, "micro_batch": 2},
        "optimizer.lr": 5e-3,
        "checkpoint.every": 0,
    }
    lockstep("train", write_recipe(tmp_path / "recipe.yaml", settings))
    export = tmp_path / "run" / "export"
    assistant = as_assistant(export)
    passes = []
    target.register_forward_hook(lambda *_: passes.append(1))

    def speculate(ids, count, **options):
        passes.clear()
        tokens = greedy(target, ids, count, assistant_model=assistant, speculation_type="dflash", **options)
        return tokens, len(passes)

    result = lockstep(*answering, "--draft", export, "--batch", 3, "--output", tmp_path / "drafted.jsonl")
    rows = read_rows(tmp_path / "drafted.jsonl")
    for ids, row, plain in zip(prompts, rows, read_rows(tmp_path / "answers.jsonl"), strict=True):
        assert (row["input_ids"][8:], row["target_passes"]) == speculate(ids, 40)
        assert row["input_ids"] == plain["input_ids"]
    acceptance = json.loads(result.stdout)["acceptance_length"]
    assert acceptance == pytest.approx(4 * 39 / sum(row["target_passes"] - 1 for row in rows))
    assert 2 < acceptance < 8

    # An end token in the middle of a block, on two ranks.
    end = rows[0]["input_ids"][8 + 21]
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [end]}))
    ours = generate(folder, prompts[0], "--draft", export, "--ranks", 2)
    assert (ours["ids"], ours["target_passes"]) == speculate(prompts[0], 40, eos_token_id=end)

    demanding = ["--draft", export, "--draft-tokens", 1, "--min-acceptance", 2.01]
    assert generate(folder, prompts[0], *demanding, status=1)["ids"] == ours["ids"]

    asking = ["generate", folder, "--ids", "5,6", "--max-tokens", 1, "--draft", export]
    assert "warning" not in lockstep(*asking).stderr
    config = json.loads((export / "config.json").read_text())
    config["dflash_config"]["projector_type"] = "other"
    (export / "config.json").write_text(json.dumps(config))
    for command in (asking, ["convert", export, tmp_path / "converted", "--to", "hf"]):
        assert "dflash_config.projector_type: has no effect" in lockstep(*command).stderr
    refusal = lockstep(*answering, "--draft", export, "--draft-tokens", 8, status=2)
    assert "use 1 to 7" in refusal.stderr


def test_a_file_of_prompts_resumes_and_keeps_what_is_there(tiny_model, tmp_path):
    prompts = [{"question": f"What is {number}²?" + "!" * number} for number in range(6)]
    file = write_jsonl(tmp_path / "prompts.jsonl", prompts)
    output = tmp_path / "answers.jsonl"
    command = ["generate", tiny_model("llama"), "--prompts", file, "--tokenizer", "bytes", "-o", output]
    command += ["--column", "question", "--skip", 1, "--limit", 4, "--batch", 3, "--json"]
    whole = json.loads(lockstep(*command, "--max-tokens", 6, env=NO_PYTHON).stdout)
    finished = output.read_text()
    assert [row["row"] for row in read_rows(output)] == [1, 2, 3, 4]
    for row in read_rows(output):
        asked = list(prompts[row["row"]]["question"].encode())
        assert row["input_ids"][: len(asked)] == asked
        assert row["labels"] == [-100] * len(asked) + row["input_ids"][len(asked) :]

    lines = finished.splitlines(keepends=True)
    output.write_text(lines[2] + lines[0] + lines[3][:40])
    resumed = lockstep(*command, "--max-tokens", 6)
    assert "already has 2 answers" in resumed.stderr
    assert json.loads(resumed.stdout)["tokens"] == whole["tokens"]
    assert output.read_text() == finished

    assert "max_tokens 6, not 7" in lockstep(*command, "--max-tokens", 7, status=2).stderr
    write_jsonl(file, prompts[::-1])
    assert "answers another prompt" in lockstep(*command, "--max-tokens", 6, status=2).stderr
    assert output.read_text() == finished
    output.write_text("my notes")
    assert "no answer of Lockstep's" in lockstep(*command, status=2).stderr
    assert output.read_text() == "my notes"
    write_jsonl(file, [*prompts[:2], {"answer": "4"}])
    assert "prompts.jsonl:3: the row has no value for `question`" in lockstep(*command, status=2).stderr


def test_the_answers_of_two_models_in_one_folder_are_not_mixed(tmp_path):
    model = tiny_models.build("llama")
    model.save_pretrained(tmp_path / "model")
    write_jsonl(tmp_path / "prompts.jsonl", [{"input_ids": [5, 6]}, {"input_ids": [7]}])
    (tmp_path / "link.jsonl").symlink_to("answers.jsonl")
    command = ["generate", "model", "--prompts", "prompts.jsonl", "--max-tokens", 2, "-o"]
    assert "plain JSON Lines" in lockstep(*command, "a.parquet", cwd=tmp_path, status=2).stderr
    lockstep(*command, "link.jsonl", "--limit", 1, cwd=tmp_path)
    assert len(read_rows(tmp_path / "answers.jsonl")) == 1
    model.model.layers[0].mlp.up_proj.weight.data *= 2
    model.save_pretrained(tmp_path / "model")
    assert "was made with weights" in lockstep(*command, "link.jsonl", cwd=tmp_path, status=2).stderr


def test_prompts_go_through_the_chat_template(tmp_path):
    tokenizer = toy_tokenizer(CHATML)
    tokenizer.save_pretrained(tmp_path / "model")
    tiny_models.build("llama", vocab_size=len(tokenizer)).save_pretrained(tmp_path / "model")
    share_gpt = [{"from": "human", "value": "Two and two?"}, {"from": "gpt", "value": "Five"}]
    file = write_jsonl(tmp_path / "prompts.jsonl", [{"prompt": "Two and two?"}, {"conversations": share_gpt}])
    output = tmp_path / "answers.jsonl"
    lockstep("generate", tmp_path / "model", "--prompts", file, "--max-tokens", 3, "-o", output)
    question = [{"role": "user", "content": "Two and two?"}]
    asked = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_dict=False)
    rows = read_rows(output)
    assert [row["input_ids"][:-3] for row in rows] == [asked, asked]
    assert rows[0]["reply"] == tokenizer.decode(rows[0]["input_ids"][-3:])


def test_a_run_takes_another_chat_template(tiny_model, tmp_path):
    template = tmp_path / "chat.jinja"
    template.write_text(
        "{% for m in messages %}{{ m.role[0] }}>{% if m.role == 'assistant' %}"
        "{% generation %}{{ m.content | upper }}.{% endgeneration %}{% else %}{{ m.content }}{% endif %}"
        "{% endfor %}"
    )
    chat = [{"from": "human", "value": "é?"}, {"from": "gpt", "value": "oui ç"}]
    chats = write_jsonl(tmp_path / "chats.jsonl", [{"conversations": chat}])
    text, reply = list("u>é?a>".encode()), list("OUI Ç.".encode())
    by_hand = [{"input_ids": text + reply, "labels": [-100] * len(text) + reply}]
    settings = {"model.from": tiny_model("llama"), "data": {"tokenizer": "bytes", "seq_length": 64}}
    recipe = write_recipe(tmp_path / "recipe.yaml", settings)

    def score(data, *overrides):
        result = lockstep("eval", recipe, f"data.eval={data}", *overrides, "--json")
        return json.loads(result.stdout)["eval_loss"]

    expected = score(write_jsonl(tmp_path / "by_hand.jsonl", by_hand))
    assert score(chats) != expected
    assert score(chats, f"data.chat_template={template}") == expected
    flags = ["--tokenizer", "bytes", "--chat-template", tmp_path / "absent.jinja", "-o", tmp_path / "out"]
    assert "no chat template at" in lockstep("prepare", "text", chats, *flags, status=2).stderr


def test_weights_that_are_not_finite_are_no_answer(tmp_path):
    model = tiny_models.build("llama")
    model.model.norm.weight.data[0] = float("nan")
    model.save_pretrained(tmp_path)
    assert "not finite" in lockstep("generate", tmp_path, "--ids", "1,2", status=1).stderr


@pytest.mark.parametrize("ids", ["", "1,,2", "1,256"])
def test_bad_ids_are_refused(ids, tiny_model):
    refusal = lockstep("generate", tiny_model("llama"), "--ids", ids, status=2).stderr
    assert ("outside the model's vocabulary" if ids == "1,256" else "no list of token ids") in refusal
