"""The work that is timed, and the figures that Lockstep must reach on it."""

from dataclasses import dataclass
from pathlib import Path

THREADS = 2
BATCH = 2
LEARNING_RATE = 3e-4
BETAS = (0.9, 0.95)
EPS = 1e-8
WEIGHT_DECAY = 0.1
CLIP_NORM = 1.0


@dataclass(frozen=True)
class Workload:
    config: dict[str, object]  # A Hugging Face config; the weights are random.
    timed_steps: int
    least_speedup: dict[str, float]  # By peer: Lockstep's tokens/s over the peer's.
    most_rss: dict[str, float]  # By peer: Lockstep's peak RSS over the peer's.
    seq_length: int = 512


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


WORKLOADS = {
    # The shape of SmolLM2-135M.
    "dense": Workload(
        config={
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
        },
        timed_steps=4,
        least_speedup={"stock": 1.25, "tuned": 1.0},
        most_rss={"stock": 0.85},
    ),
    "moe": Workload(
        config={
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
        },
        timed_steps=16,
        least_speedup={"stock": 1.4},
        most_rss={},
    ),
}
