"""Recipes, configs and data as people save them give what clean ones give, or name the cause."""

import gzip
import json
import os
import struct

import pytest

from data.toy_tokenizer import CHATML, toy_tokenizer
from support.runs import files_in, lockstep, read_metrics, write_jsonl

CONFIG = {
    "model_type": "llama",
    "vocab_size": 256,
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
RECIPE = """\
model: {from: config.json}
data:
  train: &rows rows.jsonl
  eval: *rows

  tokenizer: bytes
  seq_length: 6_4
  pack: True
train: {steps: 2, global_batch: 2}
optimizer: {lr: 1e-4}
checkpoint: {every: 0}
output: run
"""
ROWS = "".join(json.dumps({"text": f"Café {number} 😀"}, ensure_ascii=False) + "\n" for number in range(9))
FILES = {"recipe.yaml": RECIPE, "config.json": json.dumps(CONFIG, indent="\t"), "rows.jsonl": ROWS}

SAVED = {
    "marked": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-big": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "blank-lines": lambda text: ("\n" + text.replace("\n", "\n\n")).encode(),
}


def write_files(folder, save=str.encode):
    folder.mkdir(exist_ok=True)
    for name, text in FILES.items():
        (folder / name).write_bytes(save(text))
    return folder


def losses(folder, *overrides, **options):
    lockstep("train", "recipe.yaml", *overrides, cwd=folder, **options)
    return [line["loss"] for line in read_metrics(folder / "run")]


@pytest.fixture(scope="module")
def clean_losses(tmp_path_factory):
    return losses(write_files(tmp_path_factory.mktemp("clean")))


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving_gives_the_same_run(way, tmp_path, clean_losses):
    assert losses(write_files(tmp_path, SAVED[way])) == clean_losses


@pytest.mark.parametrize("source", ["rows.jsonl.gz", "array.json", "mes données", "mes données/*.gz"])
def test_every_way_of_naming_the_rows_gives_the_same_run(source, tmp_path, clean_losses):
    lines = ROWS.encode().splitlines(keepends=True)
    halves = [gzip.compress(b"".join(half)) for half in (lines[:4], lines[4:])]
    (tmp_path / "rows.jsonl.gz").write_bytes(b"".join(halves))
    (tmp_path / "array.json").write_text(json.dumps([json.loads(line) for line in lines], indent=2))
    (tmp_path / "mes données").mkdir()
    for number, half in enumerate(halves):
        (tmp_path / f"mes données/part {number}.jsonl.gz").write_bytes(half)
    assert losses(write_files(tmp_path), f"data.train={source}") == clean_losses
    checked = lockstep("check", "recipe.yaml", f"data.train={source}", "--json", cwd=tmp_path)
    assert "the data was not read" not in checked.stdout


@pytest.mark.parametrize("locale", ["C", "tr_TR.ISO-8859-9"])
def test_a_tokenizer_and_accents_need_no_locale(locale, tmp_path):
    folder = write_files(tmp_path / "été 2026")
    tokenizer = toy_tokenizer(CHATML)
    tokenizer.save_pretrained(folder / "découpeur")
    variables = os.environ | {"LC_ALL": locale, "LOCKSTEP_CACHE": str(folder / "cache é")}
    arguments = ["rows.jsonl", "--tokenizer", "découpeur", "--output", "prêt", "--json"]
    manifest = json.loads(lockstep("prepare", "text", *arguments, cwd=folder, env=variables).stdout)
    texts = [json.loads(line)["text"] for line in ROWS.splitlines()]
    assert manifest["tokens"] == sum(len(tokenizer(text).input_ids) + 1 for text in texts)


def test_a_long_text_is_the_same_in_utf_16_and_gzipped(tmp_path):
    text = "a😀" * 200_000  # Some pair of surrogates lies across each block of the file.
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(text.encode("utf-16")))
    lockstep("prepare", "text", "a.txt.gz", "--tokenizer", "bytes", "--output", "out", cwd=tmp_path)
    assert (tmp_path / "out/tokens.bin").read_bytes()[::2] == text.encode()


def reply(**fields):
    return json.dumps({"messages": [{"role": "assistant", **fields}]}).encode()


def prepared(folder, source, *flags):
    """The tokens and the mask."""
    lockstep("prepare", "text", source, "--output", "out", *(flags or ["--tokenizer", "bytes"]), cwd=folder)
    return [file.read_bytes() for file in sorted(folder.glob("out/tokens.*"))]


def test_spellings_of_a_conversation_give_the_same_tokens(tmp_path):
    def row(system, weight, **extra):
        replies = [{"role": "assistant", "content": "a", "weight": weight, **extra}]
        return [{"role": "system", "content": system}, *replies, {"role": "assistant", "content": "b"}]

    write_jsonl(tmp_path / "clean.jsonl", [{"messages": row("S", 0)}])
    write_jsonl(
        tmp_path / "other.jsonl",
        [{"system": "S", "messages": row("", False, tool_calls=[], function_call={"name": None})}],
    )
    assert prepared(tmp_path, "other.jsonl") == prepared(tmp_path, "clean.jsonl")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_tokenizer_with_marks_is_read_and_exported_as_a_plain_one(encoding, tmp_path):
    write_files(tmp_path)
    tokenizer = toy_tokenizer(CHATML)
    for name in ("plain", "marked"):
        tokenizer.save_pretrained(tmp_path / name)
    for file in (tmp_path / "marked").iterdir():
        file.write_text(file.read_text("utf-8"), encoding)
    (tmp_path / "rows.jsonl").write_bytes(reply(content="Café"))
    tokens = [prepared(tmp_path, "rows.jsonl", "--tokenizer", name) for name in ("plain", "marked")]
    assert tokens[0] == tokens[1]
    losses(tmp_path, "data.tokenizer=marked", f"model.config.vocab_size={len(tokenizer)}")
    assert files_in(tmp_path / "plain").items() <= files_in(tmp_path / "run/export").items()


def test_a_folder_gives_each_of_its_rows_once(tmp_path):
    folder = tmp_path / "v [1]"
    for parent in (folder, tmp_path / "v 1"):
        parent.mkdir()
        for name in ("banking", "license"):
            write_jsonl(parent / f"{name}.jsonl", [{"text": f"{name} in {parent.name}. "}])
    for source in (folder, folder / "*.jsonl"):
        assert prepared(tmp_path, source)[0][::2] == b"banking in v [1]. license in v [1]. "
    for name, cause in [("testset.jsonl", "different splits"), ("banking.jsonl.gz", "would be read")]:
        (folder / name).touch()
        assert cause in lockstep("prepare", "text", folder, "-o", tmp_path / "out", status=2).stderr
        (folder / name).unlink()


def test_a_text_of_two_encodings_is_refused(tmp_path):
    (tmp_path / "a.txt").write_bytes(b"hello\n" + "world".encode("utf-16-le"))
    result = lockstep("prepare", "text", "a.txt", "--tokenizer", "bytes", "-o", "out", cwd=tmp_path, status=2)
    assert "a.txt:2: a zero byte" in result.stderr


def test_a_recipe_may_hold_anchors_apart_and_start_at_home(tmp_path, clean_losses):
    recipe = RECIPE.replace("train: {steps: 2,", "x-short: &short {steps: 2}\ntrain: {<<: *short,")
    (write_files(tmp_path) / "recipe.yaml").write_text(recipe)
    assert (
        losses(tmp_path, "data.train=~/rows.jsonl", env=os.environ | {"HOME": str(tmp_path)}) == clean_losses
    )


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["train", "recipe.yaml", "output=run #2"], "starts a comment"),
        (["train", "recipe.yaml", "optimizer.lr=${EMPTY:1e-5}"], "variable EMPTY is empty"),
        (["train", "recipe.yaml", "output=${FROM_WINDOWS}"], "ends in a carriage return"),
        (["trian", "recipe.yaml"], "did you mean 'train'"),
        (["inspect", "rows.jsonl"], "is no model, config or tokenised data"),
        (["launch", "recipe.yaml", "data.train=config.json"], "the row has no value for `text`"),
    ],
)
def test_a_slip_on_the_command_line_is_refused(words, cause, tmp_path):
    variables = os.environ | {"EMPTY": "", "FROM_WINDOWS": "run\r"}
    assert cause in lockstep(*words, cwd=write_files(tmp_path), env=variables, status=2).stderr


def test_numbers_in_flags_are_decimal_and_a_misspelt_null_is_reported(tmp_path):
    words = ["train.global_batch=40", "model.config.rope_thetta=null", "--ranks", "010", "--json"]
    report = json.loads(lockstep("check", "recipe.yaml", *words, cwd=write_files(tmp_path)).stdout)
    assert report["ranks"] == 10
    assert any("did you mean 'rope_theta'" in finding["message"] for finding in report["findings"])


ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))
DEEP = b"[" * 1_000_000


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("recipe.yaml", ALIAS_BOMB.encode(), "with its aliases expanded"),
        ("recipe.yaml", b"extends: ./recipe.yaml", "goes in a circle"),
        ("recipe.yaml", b"extends: /dev/zero", "/dev/zero is too large"),
        ("recipe.yaml", b"train:\n\tsteps: 2", "line 2 has a tab"),
        ("recipe.yaml", b"model: {config: {head_dim:4}}", "'head_dim:4' is a key without a value"),
        ("recipe.yaml", "train:\n\u00a0\u00a0steps: 2".encode(), "has a no-break space"),
        ("recipe.yaml", "seed: 1\n\ufeffoutput: a".encode(), "has an invisible character"),
        ("recipe.yaml", rb'output: "C:\Users"', "line 1 has a backslash"),
        ("recipe.yaml", gzip.compress(RECIPE.encode()), "recipe.yaml is gzipped"),
        ("config.json", DEEP, "config.json: values nest more than 64 deep"),
        ("config.json", b"[" + b"0," * 1_000_000 + b"0]", "config.json holds over 1000000 values"),
        ("config.json", "{}".encode("utf-32"), "config.json is in UTF-32"),
        ("rows.jsonl", gzip.compress(ROWS.encode())[:-9], "it is cut short or damaged"),
        ("rows.jsonl", b'{"messages": "' + DEEP + b'"}', "rows.jsonl:1: values nest more than 64 deep"),
        ("rows.jsonl", ROWS.encode("cp1252", "replace"), "rows.jsonl:1: the byte 0xe9 is not UTF-8"),
        ("rows.jsonl", gzip.compress(ROWS.encode()) + ROWS.encode(), "goes on after its gzipped part"),
        ("rows.jsonl", ROWS.encode("utf-32-le"), "rows.jsonl is in UTF-32LE"),
        ("rows.jsonl", b"version https://git-lfs.github.com/spec/v1\n", "is a Git LFS pointer"),
        ("rows.jsonl", reply(content=None, tool_calls=None), "a message needs `role` and `content`"),
        ("rows.jsonl", reply(content="", function_call={"name": "f"}), "write it as `tool_calls`"),
        ("rows.jsonl", reply(content="a", weight=0.5), "a reply has the weight 0.5"),
        ("model.safetensors", struct.pack("<Q", 2**60), "its header claims 1152921504606846976 bytes"),
        ("model.safetensors", struct.pack("<Q", len(DEEP)) + DEEP, "values nest more than 64 deep"),
        ("model.safetensors.index.json", DEEP, "values nest more than 64 deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_is_refused_with_the_cause(name, content, cause, tmp_path):
    (write_files(tmp_path) / name).write_bytes(content)
    overrides = ["model.from=."] if name.startswith("model") else []
    assert cause in lockstep("train", "recipe.yaml", *overrides, cwd=tmp_path, status=2).stderr


def test_a_row_that_unpacks_without_end_is_refused(tmp_path):
    megabyte = gzip.compress(b"x" * 2**20)
    (tmp_path / "rows.jsonl.gz").write_bytes(gzip.compress(b'{"text": "') + megabyte * 2000)
    result = lockstep("prepare", "text", "rows.jsonl.gz", "--output", "out", cwd=tmp_path, status=2)
    assert "rows.jsonl.gz:1: the row is longer than 256 MiB" in result.stderr
