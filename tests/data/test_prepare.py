"""`lockstep prepare text` against Hugging Face's tokenizers and Arrow's writer."""

import json
import random
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from transformers import AutoTokenizer

from data.toy_tokenizer import CHATML, toy_tokenizer
from support.runs import lockstep, write_jsonl

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


def prepare(folder, *arguments, status=0):
    return lockstep("prepare", "text", *arguments, "--output", "out", cwd=folder, status=status)


def documents(folder, *arguments):
    """Prepares, and reads the result as Megatron does: the ids and the targets of each document."""
    result = prepare(folder, *arguments, "--json")
    prefix = folder / json.loads(result.stdout)["prefix"]
    index = prefix.with_suffix(".idx").read_bytes()
    magic, version, code, count, _ = struct.unpack_from("<9sQBQQ", index)
    assert (magic, version) == (b"MMIDIDX\0\0", 1)
    ids = np.fromfile(prefix.with_suffix(".bin"), {4: np.int32, 8: np.uint16}[code])
    lengths = np.frombuffer(index, np.int32, count, 34)
    starts = np.frombuffer(index, np.int64, count, 34 + 4 * count) // ids.itemsize
    mask = prefix.with_suffix(".mask")
    kept = np.fromfile(mask, np.int32) == 0 if mask.exists() else np.ones(len(ids), bool)
    spans = [slice(start, start + length) for start, length in zip(starts, lengths, strict=True)]
    return [(ids[span].tolist(), ids[span][kept[span]].tolist()) for span in spans]


@pytest.mark.parametrize("style", ["byte-level", "metaspace"])
def test_long_texts_get_the_ids_that_they_would_get_whole(tmp_path, style):
    tokenizer = toy_tokenizer(CHATML, style)
    tokenizer.save_pretrained(tmp_path / "tokenizer")
    draw = random.Random(0)
    words = draw.choices(["You", " are", " kind.", "\n", "\n\n", "  ", "é", " two"], k=40_000)
    texts = ["".join(words), "".join(draw.choices(["four\n", "two.\n"], k=10_000)), "short"]
    for number, text in enumerate(texts):
        (tmp_path / f"{number}.txt").write_text(text)
    # A file in the working folder must not stand in for a package.
    (tmp_path / "transformers.py").write_text("raise SystemExit(3)")
    prepared = documents(tmp_path, "0.txt", "1.txt", "2.txt", "--tokenizer", "tokenizer")
    expected = [[*tokenizer(text)["input_ids"], tokenizer.eos_token_id] for text in texts]
    assert [ids for ids, _ in prepared] == expected


def test_a_conversation_that_the_template_rejects_is_named(tmp_path):
    guard = "{% if messages[0].role == 'system' %}{{ raise_exception('No system') }}{% endif %}"
    toy_tokenizer(guard + CHATML).save_pretrained(tmp_path / "tokenizer")
    pair = {"prompt": "Q", "completion": "A"}
    rows = [{"input_ids": [1, 2]}, pair, {"text": "T"}, {**pair, "system": "S"}, pair]
    write_jsonl(tmp_path / "a.jsonl", rows)
    result = prepare(tmp_path, "a.jsonl", "--tokenizer", "tokenizer", status=2)
    assert "a.jsonl:4: the chat template rejects the conversation: No system" in result.stderr
    assert not list(tmp_path.glob("out*"))


CHAT = [{"role": "user", "content": "Q"}, {"role": "assistant", "content": "é", "weight": 1}]


@pytest.mark.parametrize(
    ("rows", "kind"),
    [
        ([{"text": f"row {number}"} for number in range(700)], pa.string()),
        ([{"text": "a"}, {"text": "b"}], pa.large_string()),
        ([{"text": "a"}, {"text": "b"}, {"text": "a"}], pa.dictionary(pa.int32(), pa.string())),
        ([{"messages": CHAT}, {"messages": CHAT * 2}], None),
        ([{"input_ids": [1, 70_000, 3], "labels": [-100, -100, 3]}], None),
        ([{"input_ids": [1, 2]}, {"input_ids": [3, 4]}], pa.list_(pa.uint16(), 2)),
    ],
    ids=["row-groups", "large", "dictionary", "messages", "labels", "fixed-size"],
)
def test_parquet_gives_what_json_lines_gives(tmp_path, rows, kind):
    table = pa.Table.from_pylist(rows, schema=kind and pa.schema(dict.fromkeys(rows[0], kind)))
    table = table.add_column(0, "unused", pa.array([{"at": b"\xff", "by": 1.5}] * len(rows)))
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=300, compression="zstd")
    write_jsonl(tmp_path / "a.jsonl", rows)
    prepared = documents(tmp_path, "a.parquet", "a.jsonl", "--tokenizer", "bytes")
    assert len(prepared) == 2 * len(rows)
    assert prepared[: len(rows)] == prepared[len(rows) :]


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"question": ["Q"], "answer": ["A"]}, "Its columns are: question, answer"),
        ({"text": ["a", None]}, "a.parquet:2: the row has no value"),
        ({"text": [b"\xff"]}, "a.parquet:1: `text`: its text is not UTF-8"),
        (None, "cannot read a.parquet"),
    ],
)
def test_a_bad_parquet_file_is_named(tmp_path, columns, cause):
    (tmp_path / "a.parquet").write_text("not Parquet")
    if columns:
        pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    result = prepare(tmp_path, "a.parquet", "--tokenizer", "bytes", status=2)
    assert cause in result.stderr


def test_real_text_and_questions_under_a_real_tokenizer(tmp_path, corpus, hub_model):
    tokenizer = AutoTokenizer.from_pretrained(hub_model(SMOLLM2))
    plays, questions = corpus / "text/shakespeare.txt", corpus / "text/gsm8k_test.jsonl"
    columns = ["--column", "prompt=question", "--column", "completion=answer"]
    (text, _), *answers = documents(tmp_path, *columns, plays, questions, "--tokenizer", SMOLLM2)
    assert text == [*tokenizer(plays.read_text())["input_ids"], tokenizer.eos_token_id]
    for (ids, targets), row in zip(
        answers, map(json.loads, questions.read_bytes().splitlines()), strict=True
    ):
        messages = [
            {"role": "user", "content": row["question"]},
            {"role": "assistant", "content": row["answer"]},
        ]
        assert ids == tokenizer.apply_chat_template(messages, return_dict=False)
        assert tokenizer.decode(targets) == row["answer"] + "<|im_end|>"
