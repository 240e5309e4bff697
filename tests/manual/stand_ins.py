"""Small files under the names that the manual's commands use."""

import shutil

from data.toy_tokenizer import LLAMA3, toy_tokenizer
from support import flux_samples, tiny_models
from support.runs import ROOT, lockstep, write_jsonl, write_recipe

HUB_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SUMS = [(first, first % 7) for first in range(24)]
DRAFT = {"layers": 2, "block_size": 4, "anchors": 4, "mask_token": 3}
IN_THE_CORPUS = {
    "config.json": "hf-configs/Llama-3.1-8B/config.json",
    "Llama-3.1-70B/config.json": "hf-configs/Llama-3.1-70B/config.json",
    "deepseek_v4_1024.yaml": "mindformers/deepseek_v4_1024.yaml",
    "MiniMax-M2.7_hf_streaming_dflash_multi_node.yaml": (
        "modelopt/MiniMax-M2.7_hf_streaming_dflash_multi_node.yaml"
    ),
    "results/flux1": "mlperf/results/campaign_gbs1024",
}


def text(path):
    path.write_text("".join(f"{first} and {second} are {first + second}.\n" for first, second in SUMS) * 8)


def questions(path):
    write_jsonl(path, [{"question": f"What is {a} + {b}?", "answer": f"It is {a + b}."} for a, b in SUMS])


def chats(path):
    turns = [[("user", f"{a} + {b}?"), ("assistant", f"It is {a + b}, I say.")] for a, b in SUMS]
    write_jsonl(path, [{"messages": [{"role": r, "content": c} for r, c in chat]} for chat in turns])


def model(path, family="llama"):
    tokenizer = toy_tokenizer(LLAMA3)
    sizes = {"vocab_size": len(tokenizer), "max_position_embeddings": 1024}
    tiny_models.build(family, **sizes).save_pretrained(path)
    tokenizer.save_pretrained(path)


def recipe(path, **more):
    folder = path.parent
    if not (folder / HUB_MODEL).exists():
        model(folder / HUB_MODEL)
    chats(folder / "chats.jsonl")
    settings = {"model.from": HUB_MODEL, "data.train": "chats.jsonl", "data.seq_length": 128}
    write_recipe(path, settings | more)


def draft_recipe(path):
    recipe(path, task="dflash", draft=DRAFT)


def draft(path):
    folder = path.parents[2]
    draft_recipe(folder / "draft.yaml")
    lockstep("train", "draft.yaml", f"output={path.parent}", "train.steps=1", cwd=folder)


def megatron_run(path):
    source = path.parent / "models/Mixtral-8x7B"
    lockstep("convert", source, path, "--to", "megatron")
    shutil.copyfile(source / "config.json", path.parent / "config.json")


def arrow_folder(path):
    flux_samples.write_arrow_folder(path, [8])


def manifest(path):
    folder = path.with_suffix("")
    arrow_folder(folder)
    flux_samples.write_manifest(folder, folder)


# In order, because a later one may read or replace an earlier one.
MADE = {
    HUB_MODEL: model,
    "MODEL": model,
    "BASE": model,
    "models/Mixtral-8x7B": lambda path: model(path, "mixtral"),
    "megatron-run/": megatron_run,
    "plays.txt": text,
    "shakespeare.txt": text,
    "gsm8k_train.jsonl": questions,
    "gsm8k_test.jsonl": questions,
    "chats.jsonl": chats,
    "RECIPE": recipe,
    "recipe.yaml": recipe,
    "draft.yaml": draft_recipe,
    "runs/draft/export": draft,
    "downloads/part-one": arrow_folder,
    "flux-1-coco-preprocessed.uri": manifest,
}
LINKED = ["recipes", "tests"]


def provide(folder, words, find_corpus):
    """Puts in `folder` each file that is among the words. A local folder wins over a Hub name."""
    for name in LINKED:
        (folder / name).symlink_to(ROOT / name)
    for name, source in IN_THE_CORPUS.items():
        if name in words:
            source = find_corpus() / source
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if source.is_dir() else shutil.copyfile)(source, folder / name)
    if any(word.startswith("recipes/s") for word in words):
        words = {*words, HUB_MODEL}
    for name, make in MADE.items():
        if name in words:
            make(folder / name)
