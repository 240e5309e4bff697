"""The work that is timed, and the figures that Lockstep must reach on it."""

from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

THREADS = 2
BATCH = 2
LEARNING_RATE = 3e-4
BETAS = (0.9, 0.95)
EPS = 1e-8
WEIGHT_DECAY = 0.1
CLIP_NORM = 1.0


class Optimizer(StrEnum):
    ADAMW = "adamw"
    MUON = "muon"  # Of its steps only the update is timed.


@dataclass(frozen=True)
class Workload:
    config: dict[str, Any]  # A Hugging Face config; the weights are random.
    timed_steps: int
    # By peer: Lockstep's speed over the peer's, and Lockstep's peak RSS over the peer's.
    least_speedup: dict[str, float] = field(default_factory=dict)
    most_rss: dict[str, float] = field(default_factory=dict)
    least_share_of_peak: float | None = None  # Of the cores' multiply-adds; for a llama.
    seq_length: int = 512
    batch: int = BATCH
    precision: str = "fp32"
    optimizer: Optimizer = Optimizer.ADAMW

    @property
    def tokens(self) -> int:
        return self.batch * self.seq_length


@dataclass(frozen=True)
class Files:
    """What every contestant of one workload reads."""

    folder: Path

    @property
    def model(self) -> Path:
        return self.folder / "model"

    @property
    def rows(self) -> Path:
        return self.folder / "rows.jsonl"


SMOLLM2_SHAPE: dict[str, Any] = {
    "model_type": "llama",
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "max_position_embeddings": 8192,
    "rms_norm_eps": 1e-5,
    "rope_parameters": {"rope_type": "default", "rope_theta": 100000.0},
    "tie_word_embeddings": True,
}
SMALL_DEEPSEEK_V3: dict[str, Any] = {
    "model_type": "deepseek_v3",
    "vocab_size": 8192,
    "hidden_size": 256,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "q_lora_rank": 128,
    "kv_lora_rank": 64,
    "qk_nope_head_dim": 32,
    "qk_rope_head_dim": 32,
    "v_head_dim": 64,
    "first_k_dense_replace": 0,
    "intermediate_size": 512,
    "moe_intermediate_size": 128,
    "n_routed_experts": 32,
    "num_experts_per_tok": 4,
    "n_shared_experts": 1,
    "n_group": 1,
    "topk_group": 1,
    "num_mtp_layers": 0,
}
# The same width and experts, and every kind of V4's attention and routing.
SMALL_DEEPSEEK_V4: dict[str, Any] = {
    "model_type": "deepseek_v4",
    "vocab_size": 8192,
    "hidden_size": 256,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "head_dim": 64,
    "partial_rotary_factor": 0.25,
    "q_lora_rank": 128,
    "o_groups": 4,
    "o_lora_rank": 64,
    "sliding_window": 128,
    "compress_ratios": [0, 4, 128, 4],
    "index_n_heads": 32,
    "index_head_dim": 32,
    "index_topk": 64,
    "num_hash_layers": 1,
    "moe_intermediate_size": 128,
    "n_routed_experts": 32,
    "num_experts_per_tok": 4,
    "num_nextn_predict_layers": 0,
}

WORKLOADS = {
    "dense": Workload(
        SMOLLM2_SHAPE,
        timed_steps=8,
        least_speedup={"stock": 1.45, "compiled": 1.15},
        most_rss={"stock": 0.75},
        least_share_of_peak=0.78,
    ),
    "moe": Workload(SMALL_DEEPSEEK_V3, timed_steps=16, least_speedup={"stock": 1.8, "tuned": 1.55}),
    "v4": Workload(SMALL_DEEPSEEK_V4, timed_steps=8, least_speedup={"tuned": 2.5}),
    "muon": Workload(
        SMALL_DEEPSEEK_V4, timed_steps=5, least_speedup={"tuned": 1.3}, optimizer=Optimizer.MUON
    ),
}
