"""Megatron-Core itself, on the CPU: python tests/convert/megatron_ranks.py FOLDER...

Each folder has `job.json`, and Lockstep's `dist` and `legacy` checkpoints. At the job's layout, Megatron
loads both into a GPTModel of local layers, strictly. It then writes the model's `logits.pt`, and its own
`their-dist` and `their-legacy`.
"""

import argparse
import json
import logging
import multiprocessing
import sys
import warnings
from pathlib import Path
from unittest import mock

import torch
import torch._dynamo  # It must not find the stand-in for Triton.
import torch.distributed as dist

warnings.simplefilter("ignore")
logging.disable(logging.WARNING)
# Megatron imports Triton, and names CUDA, whether or not there is a GPU.
sys.modules["triton"] = sys.modules["triton.language"] = mock.MagicMock(__version__="3.0.0")
torch.compile = lambda function=None, **options: function or (lambda inner: inner)
torch.cuda.current_device = lambda: "cpu"
torch.cuda.is_current_stream_capturing = lambda: False
torch.cuda.synchronize = lambda *device: None
torch.Tensor.cuda = lambda tensor, *arguments, **options: tensor

from megatron.core import dist_checkpointing, parallel_state, tensor_parallel  # noqa: E402
from megatron.core.models.common.embeddings import RotaryEmbedding  # noqa: E402
from megatron.core.models.gpt import GPTModel, gpt_layer_specs  # noqa: E402
from megatron.core.transformer import (  # noqa: E402
    MLATransformerConfig,
    TransformerConfig,
    multi_latent_attention,
    multi_token_prediction,
)

multi_latent_attention.QuantizedTensor = ()
multi_token_prediction.is_inference_column_parallel_linear = lambda module: False
tensor_parallel.get_cuda_rng_tracker = mock.MagicMock()
RotaryEmbedding._get_cached_emb = lambda rope, length, offset, *cache_key: (rope.get_emb(length, offset), 1.0)


class UnequalHeadsAttention(torch.nn.Module):
    """Megatron's local attention cannot take latent attention's head sizes. Neither has weights."""

    def __init__(self, softmax_scale, **settings):
        super().__init__()
        self.scale = softmax_scale

    def forward(self, query, key, value, *mask, **options):
        heads = (tensor.permute(1, 2, 0, 3) for tensor in (query, key, value))
        output = torch.nn.functional.scaled_dot_product_attention(*heads, is_causal=True, scale=self.scale)
        return output.permute(2, 0, 1, 3).flatten(2)


def build_chunks(job):
    kind = MLATransformerConfig if job["config"].get("multi_latent_attention") else TransformerConfig
    config = kind(
        **job["config"],
        normalization="RMSNorm",
        gated_linear_unit=True,
        activation_func=torch.nn.functional.silu,
        add_bias_linear=False,
        hidden_dropout=0.0,
        attention_dropout=0.0,
        use_cpu_initialization=True,
        perform_initialization=False,
        pipeline_dtype=torch.float32,
        transformer_impl="local",
        moe_token_dispatcher_type="allgather",
    )
    chunks = config.virtual_pipeline_model_parallel_size
    for chunk in range(chunks) if chunks else [None]:
        spec = gpt_layer_specs.get_gpt_decoder_block_spec(config, False, "RMSNorm", vp_stage=chunk)
        for layer in spec.layer_specs if config.multi_latent_attention else []:
            layer.submodules.self_attention.submodules.core_attention = UnequalHeadsAttention
        prediction = config.mtp_num_layers and gpt_layer_specs.get_gpt_mtp_block_spec(
            config, spec, False, vp_stage=chunk
        )
        yield GPTModel(
            config,
            spec,
            **job["model"],
            position_embedding_type="rope",
            parallel_output=False,
            pre_process=parallel_state.is_pipeline_first_stage(False, chunk),
            post_process=parallel_state.is_pipeline_last_stage(False, chunk),
            mtp_block_spec=prediction or None,
            vp_stage=chunk,
        ).eval()


def by_key(chunks):
    return {"model": chunks[0]} if len(chunks) == 1 else {f"model{n}": c for n, c in enumerate(chunks)}


def rank_file(config):
    name = f"mp_rank_{parallel_state.get_tensor_model_parallel_rank():02}"
    if config.pipeline_model_parallel_size > 1:
        name += f"_{parallel_state.get_pipeline_model_parallel_rank():03}"
    if config.expert_model_parallel_size > 1:
        name += f"_{parallel_state.get_expert_model_parallel_rank():03}"
    return Path(name) / "model_optim_rng.pt"


def sharded(models):
    return {key: model.sharded_state_dict() for key, model in models.items()}


def load_both(folder, models, file):
    loaded = dist_checkpointing.load(
        sharded(models), str(folder / "dist" / "release"), strict="raise_unexpected"
    )
    legacy = torch.load(folder / "legacy" / "release" / file, weights_only=False)
    for key, model in models.items():
        model.load_state_dict(loaded[key], strict=True)
        from_dist = {name: value.clone() for name, value in model.state_dict().items() if value is not None}
        model.load_state_dict(legacy[key], strict=True)
        torch.testing.assert_close(legacy[key], from_dist, rtol=0, atol=0)


def save_both(folder, models, file):
    (folder / "their-dist").mkdir(exist_ok=True)
    dist.barrier()
    dist_checkpointing.save(sharded(models), str(folder / "their-dist"))
    state = {key: model.state_dict_for_save_checkpoint() for key, model in models.items()}
    (folder / "their-legacy" / file).parent.mkdir(parents=True)
    torch.save(state | {"args": argparse.Namespace(), "iteration": 1}, folder / "their-legacy" / file)


def write_logits(folder, chunks, ids):
    """The stages take turns, and pass the hidden states to the whole pipeline."""
    group = parallel_state.get_pipeline_model_parallel_group()
    positions = torch.arange(ids.shape[1]).unsqueeze(0)
    mask = torch.ones(1, 1, ids.shape[1], ids.shape[1]).triu(1).bool()
    passed = [None]
    for model in chunks:
        for stage in range(group.size()):
            if stage == group.rank():
                model.set_input_tensor(passed)
                passed = [model(ids, positions, mask)]
            dist.broadcast_object_list(passed, group=group, group_src=stage)
    if dist.get_rank() == 0:
        torch.save(passed[0], folder / "logits.pt")


@torch.no_grad()
def run_rank(folder, job, rank):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=job["ranks"])
    parallel_state.initialize_model_parallel(
        **{key: value for key, value in job["config"].items() if key.endswith("model_parallel_size")}
    )
    chunks = list(build_chunks(job))
    file = rank_file(chunks[0].config)
    load_both(folder, by_key(chunks), file)
    save_both(folder, by_key(chunks), file)
    write_logits(folder, chunks, torch.tensor(job["ids"]))
    dist.barrier()


def run_job(folder):
    job = json.loads((folder / "job.json").read_text())
    fork = multiprocessing.get_context("fork")
    ranks = [fork.Process(target=run_rank, args=(folder, job, rank)) for rank in range(job["ranks"])]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join()
    return all(process.exitcode == 0 for process in ranks)


if __name__ == "__main__":
    failed = [folder for folder in sys.argv[1:] if not run_job(Path(folder))]
    sys.exit(f"Megatron failed on {failed}" if failed else 0)
