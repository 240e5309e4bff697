"""What `check` predicts, beside what runs on real processes then take."""

import json
import random
import shlex
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bench.contestants import ROOT, run_child
from bench.report import at_most
from bench.suite import Outcome, time_lockstep

VOCABULARY = 2001
SEQ_LENGTH = 256
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
}
HEADS = {"num_key_value_heads": 2, "head_dim": 32}
EXPERTS = {"num_local_experts": 8, "num_experts_per_tok": 2}
LATENTS = {
    **EXPERTS,
    "q_lora_rank": 64,
    "kv_lora_rank": 32,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 16,
    "v_head_dim": 32,
    "moe_intermediate_size": 64,
    "first_k_dense_replace": 1,
    "n_group": 1,
}
BLOCK_SPARSE = {
    "partial_rotary_factor": 0.5,
    "dense_intermediate_size": 256,
    "shared_intermediate_size": 64,
    "moe_layer_freq": [0, 1, 1, 1],
    "sparse_attention_config": {
        "sparse_attention_freq": [0, 1, 1, 1],
        "sparse_index_dim": 32,
        "sparse_block_size": 16,
        "sparse_topk_blocks": 4,
    },
}
COMPRESSED = {
    "head_dim": 32,
    "qk_rope_head_dim": 16,
    "q_lora_rank": 64,
    "o_groups": 2,
    "o_lora_rank": 32,
    "sliding_window": 32,
    "compress_ratios": [0, 4, 128, 4],
    "index_n_heads": 4,
    "index_head_dim": 32,
    "index_topk": 16,
    "num_hash_layers": 1,
    "num_nextn_predict_layers": 0,
}
CONFIGS: dict[str, dict[str, object]] = {
    "llama": {**HEADS},
    "qwen2": {**HEADS},
    "qwen3": {**HEADS, "tie_word_embeddings": True},
    "qwen3_moe": {**HEADS, **EXPERTS, "moe_intermediate_size": 64},
    "mixtral": {**HEADS, **EXPERTS},
    "minimax_m2": {**HEADS, **EXPERTS, "rotary_dim": 16},
    "deepseek_v3": {**LATENTS},
    "deepseek_v4_mla": {**LATENTS},
    "minimax_m3_vl": {**HEADS, **EXPERTS, **BLOCK_SPARSE},
    "deepseek_v4": {**EXPERTS, **COMPRESSED},
}
FORCED = "moe.force_balance=true"


@dataclass(frozen=True)
class Case:
    family: str
    ranks: int
    overrides: str = ""


CASES = [
    Case("llama", 1),
    Case("llama", 1, "train.recompute=full"),
    Case("llama", 1, "precision=bf16 train.micro_batch=4"),
    Case("llama", 2, "parallel.tensor=2 train.recompute=selective"),
    Case("llama", 4, "parallel.pipeline=4"),
    Case("qwen2", 2),
    Case("qwen2", 2, "parallel.shard=2 precision=bf16"),
    Case("qwen2", 2, "parallel.pipeline=2 parallel.schedule=gpipe"),
    Case("qwen3", 2, "parallel.context=2"),
    Case("qwen3", 2, "parallel.context=2 parallel.context_method=ulysses train.recompute=full"),
    Case("qwen3", 4, "parallel.pipeline=2 parallel.chunks=2 parallel.shard=2"),
    Case("qwen3_moe", 1, "optimizer.type=muon"),
    Case("qwen3_moe", 4, f"parallel.expert=4 {FORCED}"),
    Case("mixtral", 2, "parallel.shard=2 parallel.accumulation=whole"),
    Case("mixtral", 2, "parallel.shard=2 optimizer.type=muon train.recompute=full"),
    Case("mixtral", 4, f"parallel.tensor=2 parallel.expert=2 train.recompute=selective {FORCED}"),
    Case("minimax_m2", 4, "parallel.tensor=2 parallel.shard=2"),
    Case("minimax_m2", 2, f"parallel.expert=2 precision=bf16 {FORCED}"),
    Case("deepseek_v3", 1, "train.recompute=selective"),
    Case("deepseek_v3", 2, "parallel.pipeline=2 precision=bf16 optimizer.type=muon"),
    Case("deepseek_v4_mla", 1),
    Case("deepseek_v4_mla", 4, f"parallel.context=2 parallel.expert=4 train.recompute=full {FORCED}"),
    Case(
        "deepseek_v4_mla",
        8,
        "parallel.tensor=2 parallel.pipeline=2 parallel.chunks=2 parallel.expert=2 parallel.shard=2 "
        f"parallel.overlap_b_f=true optimizer.type=muon {FORCED}",
    ),
    Case("minimax_m3_vl", 2, "parallel.tensor=2"),
    Case("deepseek_v4", 2, "parallel.pipeline=2 train.recompute=selective"),
    Case("qwen3", 2, "lora.rank=8 parallel.shard=2"),
    # Routers choose here, so the assumption of balance is only roughly true.
    Case("qwen3_moe", 4, "parallel.expert=4"),
    Case("deepseek_v3", 2, "parallel.expert=2"),
]


def write_rows(path: Path) -> None:
    draw = random.Random(0)
    rows = [{"input_ids": draw.choices(range(VOCABULARY), k=SEQ_LENGTH)} for _ in range(16)]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def write_recipe(case: Case, folder: Path, rows: Path) -> Path:
    recipe = {
        "output": str(folder / "run"),
        "device": "cpu",
        "model": {"config": {"model_type": case.family, **SIZES, **CONFIGS[case.family]}},
        "data": {"train": str(rows), "seq_length": SEQ_LENGTH},
        "train": {"steps": 2, "global_batch": 8},
        "checkpoint": {"every": 0},
    }
    path = folder / "recipe.yaml"
    path.write_text(json.dumps(recipe))
    return path


@dataclass(frozen=True)
class Bytes:
    state: int
    peak: int


def predict_and_measure(case: Case, rows: Path) -> tuple[Bytes, Bytes]:
    with tempfile.TemporaryDirectory(dir=rows.parent) as scratch:
        recipe = write_recipe(case, Path(scratch), rows)
        arguments = [str(recipe), *shlex.split(case.overrides), "--ranks", str(case.ranks)]
        stages = time_lockstep("check", *arguments).result["stages"]
        run_child([str(ROOT / "build" / "lockstep"), "train", *arguments], {})
        summary = json.loads((Path(scratch) / "run" / "summary.json").read_text())
    predicted = Bytes(*(max(stage[key] for stage in stages) for key in ("state_bytes", "peak_bytes")))
    return predicted, Bytes(summary["state_bytes"], summary["peak_bytes"])


def memory_forecast() -> Outcome:
    table = [["Family", "Ranks", "Settings", "State", "Its error", "Peak", "Predicted", "Error"]]
    state_errors, peak_errors = [], []
    with tempfile.TemporaryDirectory(dir=ROOT / "build", prefix="bench-") as folder:
        rows = Path(folder) / "rows.jsonl"
        write_rows(rows)
        for case in CASES:
            predicted, measured = predict_and_measure(case, rows)
            state_errors.append(predicted.state - measured.state)
            peak_errors.append(100 * (predicted.peak / measured.peak - 1))
            settings = ", ".join(word.split(".")[-1] for word in case.overrides.split())
            sizes = (measured.state, state_errors[-1], measured.peak, predicted.peak)
            figures = [f"{size:,}" for size in sizes]
            table.append([case.family, str(case.ranks), settings, *figures, f"{peak_errors[-1]:+.2f}%"])
    verdicts = [
        at_most("largest error of the state, in bytes", max(map(abs, state_errors)), 0),
        at_most("largest error of the peak, in percent", max(map(abs, peak_errors)), 3),
    ]
    return Outcome(table, verdicts)
