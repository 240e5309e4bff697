"""`lockstep convert` and `lockstep inspect` on Megatron's formats, against PyTorch's readers and writers."""

import argparse
import io
import json
import resource
import shutil
import subprocess
import warnings
import zipfile

import numpy
import pytest
import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import load_file, save_file

from support.runs import LOCKSTEP, lockstep, read_metrics, write_jsonl, write_recipe

CORPUS = {"qwen3": ("qwen3-tp2-ep1", ["--tp", 2]), "mixtral": ("mixtral-tp1-ep2", ["--ep", 2])}


def convert(source, destination, to, *flags):
    return json.loads(lockstep("convert", source, destination, "--to", to, "--json", *flags).stdout)


def inspect(*arguments, status=0):
    return json.loads(lockstep("inspect", *arguments, "--json", status=status).stdout)


def weights(folder):
    return load_file(folder / "model.safetensors")


def assert_same(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def load_dist(folder):
    """Its tensors as torch.distributed.checkpoint reads them, and its metadata."""
    listed = dcp.FileSystemReader(folder).read_metadata().state_dict_metadata
    tensors = {
        key: torch.empty(entry.size, dtype=entry.properties.dtype)
        for key, entry in listed.items()
        if isinstance(entry, dcp.TensorStorageMetadata)
    }
    with warnings.catch_warnings(action="ignore"):
        dcp.load(tensors, checkpoint_id=folder, no_dist=True)
    return tensors, listed


@pytest.mark.parametrize("family", CORPUS)
def test_megatrons_checkpoints_are_the_tiny_models(tmp_path, corpus, tiny_model, family):
    theirs = corpus / "megatron" / CORPUS[family][0]
    report = convert(theirs, tmp_path / "hf", "hf", "--config", tiny_model(family) / "config.json")
    assert_same(weights(tmp_path / "hf"), weights(tiny_model(family)))

    tensors, listed = load_dist(theirs)
    assert (report["account"]["entries"], report["account"]["weights"]) == (len(listed), len(tensors))
    assert report["account"]["left_out"]["_extra_state"] == sum("_extra_state" in key for key in listed)
    assert "--config" in lockstep("convert", theirs, tmp_path / "bare", "--to", "hf", status=2).stderr
    bare = inspect(theirs)
    assert (bare["format"], bare["family"], bare["whole"]) == ("megatron", None, True)
    assert bare["dtypes"]["F32"]["elements"] == sum(tensor.numel() for tensor in tensors.values())


@pytest.mark.parametrize("family", CORPUS)
def test_what_we_write_equals_what_megatron_wrote(tmp_path, corpus, tiny_model, family):
    name, flags = CORPUS[family]
    convert(tiny_model(family), tmp_path / "ours", "megatron", *flags)
    ours, our_listing = load_dist(tmp_path / "ours" / "release")
    theirs, their_listing = load_dist(corpus / "megatron" / name)
    assert_same(ours, theirs)
    assert our_listing.keys() == their_listing.keys()
    for key in ours:
        assert sorted(map(str, our_listing[key].chunks)) == sorted(map(str, their_listing[key].chunks))


def engine_shard(tensors, layer, tp_rank, experts):
    """A layer of the tiny mixtral on one of two tensor ranks, under Transformer Engine's names."""

    def get(name):
        return tensors[f"model.layers.{layer}.{name}.weight"]

    def cut(tensor, axis=0):
        return tensor.chunk(2, axis)[tp_rank]

    groups = [get(f"self_attn.{part}_proj").view(4, -1, 64) for part in "qkv"]
    shard = {
        "self_attention.linear_qkv.layer_norm_weight": get("input_layernorm"),
        "self_attention.linear_qkv.weight": cut(torch.cat(groups, 1).flatten(0, 1)),
        "self_attention.linear_proj.weight": cut(get("self_attn.o_proj"), 1),
        "pre_mlp_layernorm.weight": get("post_attention_layernorm"),
        "mlp.router.weight": get("block_sparse_moe.gate"),
    }
    for local, expert in enumerate(experts):
        gate, down, up = (get(f"block_sparse_moe.experts.{expert}.w{number}") for number in (1, 2, 3))
        shard[f"mlp.experts.linear_fc1.weight{local}"] = torch.cat([cut(gate), cut(up)])
        shard[f"mlp.experts.linear_fc2.weight{local}"] = cut(down, 1)
    return shard


def engine_ranks(tensors, stages):
    """Each rank's folder and model, at TP 2 and EP 2. `stages` lists the layers of each stage."""
    for tp_rank, stage, ep_rank in numpy.ndindex(2, len(stages), 2):
        model = {
            f"decoder.layers.{local}.{name}": tensor
            for local, layer in enumerate(stages[stage])
            for name, tensor in engine_shard(
                tensors, layer, tp_rank, range(4 * ep_rank, 4 * ep_rank + 4)
            ).items()
        }
        if stage == 0:
            model["embedding.word_embeddings.weight"] = tensors["model.embed_tokens.weight"].chunk(2)[tp_rank]
        if stage == len(stages) - 1:
            model["decoder.final_layernorm.weight"] = tensors["model.norm.weight"]
            model["output_layer.weight"] = tensors["lm_head.weight"].chunk(2)[tp_rank]
        yield f"mp_rank_{tp_rank:02}_{stage:03}_{ep_rank:03}", model


def test_torch_load_reads_our_legacy_files(tmp_path, tiny_model):
    source = tiny_model("mixtral")
    convert(source, tmp_path / "ours", "megatron-legacy", "--tp", 2, "--pp", 2, "--ep", 2)
    assert (tmp_path / "ours" / "latest_checkpointed_iteration.txt").read_text() == "release"
    for folder, model in engine_ranks(weights(source), [[0, 1], [2, 3]]):
        file = tmp_path / "ours" / "release" / folder / "model_optim_rng.pt"
        assert zipfile.ZipFile(file).testzip() is None
        with torch.serialization.safe_globals([argparse.Namespace]):
            saved = torch.load(file, mmap=True)
        assert_same(saved["model"], model)
        assert (saved["checkpoint_version"], saved["args"].tensor_model_parallel_size) == (3.0, 2)


MIXTRAL_ARGS = {
    "num_layers": 4,
    "hidden_size": 64,
    "ffn_hidden_size": 48,
    "num_attention_heads": 8,
    "group_query_attention": True,
    "num_query_groups": 4,
    "kv_channels": 16,
    "num_experts": 8,
    "moe_router_topk": 2,
    "max_position_embeddings": 256,
    "padded_vocab_size": 256,
    "position_embedding_type": "rope",
    "rotary_base": 500,
    "normalization": "RMSNorm",
    "norm_epsilon": 1e-5,
    "swiglu": True,
    "untie_embeddings_and_output_weights": True,
    "params_dtype": torch.float32,
}


def save_run(root, tensors, **changed_args):
    """As a training run saves it, with an uneven pipeline, and views that are not contiguous."""
    for folder, model in engine_ranks(tensors, [[0], [1, 2, 3]]):
        model["decoder.layers.0.mlp.router.weight"] = (
            model["decoder.layers.0.mlp.router.weight"].T.contiguous().T
        )
        state = {
            "args": argparse.Namespace(**MIXTRAL_ARGS | changed_args),
            "iteration": 20,
            "model": model | {"decoder.layers.0.self_attention.linear_proj._extra_state": io.BytesIO(b"x")},
            "optimizer": {"state": {0: {"exp_avg": torch.ones(3), "exp_avg_sq": torch.ones(3)}}},
            "rng_state": [{"np": numpy.random.get_state(), "torch": torch.get_rng_state()}],
        }
        (root / "iter_0000020" / folder).mkdir(parents=True)
        torch.save(state, root / "iter_0000020" / folder / "model_optim_rng.pt")
    (root / "latest_checkpointed_iteration.txt").write_text("20\n")
    return root


def logits(folder):
    import transformers

    with torch.no_grad():
        return transformers.AutoModelForCausalLM.from_pretrained(folder)(torch.arange(20)[None]).logits


def test_a_training_runs_legacy_files_need_no_config(tmp_path, tiny_model):
    source = tiny_model("mixtral")
    account = convert(save_run(tmp_path / "run", weights(source)), tmp_path / "hf", "hf")["account"]
    assert_same(weights(tmp_path / "hf"), weights(source))
    assert_same(logits(tmp_path / "hf"), logits(source))
    left_out = {"optimizer state": 16, "random state": 8, "_extra_state": 8, "run settings and counters": 16}
    assert account["left_out"] == left_out
    report = inspect(tmp_path / "run")
    assert report["layout"] == {"tensor": 2, "pipeline": 2, "chunks": 1, "expert": 2}
    assert (report["format"], report["family"]) == ("megatron-legacy", "mixtral")
    assert report["parameters"] == sum(tensor.numel() for tensor in weights(source).values())


def test_experts_may_have_a_tensor_degree_of_their_own(tmp_path, tiny_model):
    """With TP 2, EP 2 and expert TP 1 there are just two ranks, each with four whole experts."""
    tensors = weights(tiny_model("mixtral"))
    degrees = {
        "tensor_model_parallel_size": 2,
        "expert_model_parallel_size": 2,
        "expert_tensor_parallel_size": 1,
    }
    args = argparse.Namespace(**MIXTRAL_ARGS | degrees)
    ranks = dict(engine_ranks(tensors, [range(4)]))
    for rank in range(2):
        model = ranks[f"mp_rank_{rank:02}_000_{rank:03}"]
        for layer, local in numpy.ndindex(4, 4):
            expert = f"model.layers.{layer}.block_sparse_moe.experts.{4 * rank + local}"
            gate, down, up = (tensors[f"{expert}.w{number}.weight"] for number in (1, 2, 3))
            model[f"decoder.layers.{layer}.mlp.experts.linear_fc1.weight{local}"] = torch.cat([gate, up])
            model[f"decoder.layers.{layer}.mlp.experts.linear_fc2.weight{local}"] = down
        (tmp_path / f"mp_rank_{rank:02}_{rank:03}").mkdir()
        torch.save(
            {"args": args, "model": model}, tmp_path / f"mp_rank_{rank:02}_{rank:03}" / "model_optim_rng.pt"
        )
    assert inspect(tmp_path, tiny_model("mixtral"))["equal"]
    shutil.rmtree(tmp_path / "mp_rank_01_001")
    assert "do not cover" in inspect(tmp_path, status=1)["fault"]


@pytest.mark.parametrize(
    ("args", "has_config"),
    [({"rotary_percent": 0.5}, False), ({"apply_layernorm_1p": True}, True), ({"num_query_groups": 2}, True)],
)
def test_args_that_mean_another_model_are_refused(tmp_path, tiny_model, args, has_config):
    run = save_run(tmp_path / "run", weights(tiny_model("mixtral")), **args)
    flags = ["--config", tiny_model("mixtral")] if has_config else []
    assert (
        next(iter(args)) in lockstep("convert", run, tmp_path / "hf", "--to", "hf", *flags, status=2).stderr
    )


def test_optimizer_state_in_torch_dist_is_left_out_and_a_stray_weight_is_not(tmp_path, tiny_model):
    source = tiny_model("qwen3_moe")
    convert(source, tmp_path / "ours", "megatron", "--dtype", "bf16")
    tensors, _ = load_dist(tmp_path / "ours" / "release")
    state = {"optimizer.state.exp_avg.output_layer.weight": torch.ones(4), "rng_state/shard_0_1": "state"}
    with warnings.catch_warnings(action="ignore"):
        dcp.save(tensors | state, checkpoint_id=tmp_path / "trained", no_dist=True)
        dcp.save(
            tensors | {"value_head.weight": torch.ones(4)}, checkpoint_id=tmp_path / "stray", no_dist=True
        )

    report = convert(tmp_path / "trained", tmp_path / "hf", "hf", "--config", source)
    assert report["account"]["left_out"] == {"optimizer state": 1, "random state": 1}
    assert_same(weights(tmp_path / "hf"), {name: value.bfloat16() for name, value in weights(source).items()})
    assert json.loads((tmp_path / "hf" / "config.json").read_text())["dtype"] == "bfloat16"
    assert {entry["kind"] for entry in inspect(source, tmp_path / "trained", status=1)["differences"]} == {
        "rounding"
    }
    refused = lockstep(
        "convert", tmp_path / "stray", tmp_path / "no", "--to", "hf", "--config", source, status=2
    )
    assert "value_head.weight" in refused.stderr


def test_training_starts_from_any_format_and_a_run_converts_to_its_export(tmp_path, tiny_model):
    source = tiny_model("mixtral")
    convert(source, tmp_path / "dist", "megatron", "--tp", 4)
    convert(source, tmp_path / "native", "lockstep")
    starts = [source, tmp_path / "dist", save_run(tmp_path / "legacy", weights(source)), tmp_path / "native"]
    data = write_jsonl(tmp_path / "data.jsonl", [{"input_ids": list(range(n, n + 16))} for n in range(8)])
    settings = {"data.train": data, "data.seq_length": 16, "train.steps": 1, "parallel.tensor": 2}
    for number, start in enumerate(starts):
        own = {"model.from": start, "output": tmp_path / f"run-{number}"}
        lockstep("train", write_recipe(tmp_path / "recipe.yaml", settings | own), "--ranks", 2)
        assert read_metrics(own["output"])[0]["loss"] == read_metrics(tmp_path / "run-0")[0]["loss"]

    account = convert(tmp_path / "run-1", tmp_path / "hf", "hf")["account"]
    assert account["left_out"] == {"optimizer state": 2 * account["weights"]}
    assert_same(weights(tmp_path / "hf"), weights(tmp_path / "run-0" / "export"))
    assert inspect(tmp_path / "run-1")["layout"]["tensor"] == 2


def test_inspect_names_the_tensors_that_differ(tmp_path, tiny_model):
    source = tiny_model("llama")
    changed = shutil.copytree(source, tmp_path / "changed")
    tensors = weights(source)
    tensors["model.layers.2.self_attn.k_proj.weight"][5, 7] += 0.5
    save_file(tensors, changed / "model.safetensors")
    convert(changed, tmp_path / "legacy", "megatron-legacy", "--tp", 2)
    (difference,) = inspect(source, tmp_path / "legacy", status=1)["differences"]
    assert (difference["name"], difference["elements"]) == ("model.layers.2.self_attn.k_proj.weight", 1)
    assert difference["largest"] == pytest.approx(0.5)

    lines = lockstep("inspect", source, tiny_model("qwen3"), status=1).stdout
    assert f"lm_head.weight: only in {source}" in lines and "q_norm.weight: only in" in lines
    tensors["model.norm.weight"][0] = 1e6
    save_file(tensors, changed / "model.safetensors")
    assert (
        "fp16 cannot"
        in lockstep("convert", changed, tmp_path / "no", "--to", "hf", "--dtype", "fp16", status=1).stderr
    )


def test_inspect_counts_a_dataset(tmp_path):
    data = write_jsonl(tmp_path / "data.jsonl", [{"input_ids": [1, 2, 3]}, {"input_ids": [4, 5]}])
    lockstep("prepare", "text", data, "--output", tmp_path / "prepared")
    for path in ("prepared", "prepared/tokens.idx"):
        report = inspect(tmp_path / path)
        assert (report["documents"], report["tokens"], report["whole"]) == (2, 5, True)
    (tmp_path / "prepared" / "tokens.bin").write_bytes(b"")
    assert not inspect(tmp_path / "prepared", status=1)["whole"]


def with_header_length(content, length):
    return length.to_bytes(8, "little") + content[8:]


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda content: content[:-1], "truncated"),
        (lambda content: with_header_length(content, 1 << 40), "above the limit"),
        (lambda content: content.replace(b'"F32"', b'"F16"', 1), "data_offsets"),
        (None, "missing files"),
    ],
)
def test_a_damaged_folder_is_named_and_leaves_nothing(tmp_path, tiny_model, damage, words):
    source = shutil.copytree(tiny_model("llama"), tmp_path / "source")
    file = source / "model.safetensors"
    if damage:
        file.write_bytes(damage(file.read_bytes()))
    else:
        index = {"weight_map": dict.fromkeys(weights(source), "model-00001-of-00001.safetensors")}
        (source / "model.safetensors.index.json").write_text(json.dumps(index))
        file.unlink()
    assert words in lockstep("convert", source, tmp_path / "out", "--to", "megatron", status=2).stderr
    assert damage or words in inspect(source, status=1)["fault"]
    assert list(tmp_path.iterdir()) == [source]


@pytest.mark.parametrize("to", ["hf", "megatron", "megatron-legacy"])
def test_a_write_that_fails_half_way_leaves_nothing(tmp_path, tiny_model, to):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    result = lockstep(
        "convert", tiny_model("llama"), tmp_path / "out", "--to", to, status=1, preexec_fn=limit_files
    )
    assert "cannot write" in result.stderr and "File too large" in result.stderr
    assert list(tmp_path.iterdir()) == []


def test_a_full_disk_is_found_before_anything_is_written(tmp_path, tiny_model):
    script = (
        'mount -t tmpfs -o size=200k none "$1" || exit 99; "$2" convert "$3" "$1/out" --to hf; ls -A "$1"'
    )
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", tmp_path, LOCKSTEP]
    result = subprocess.run([*command, tiny_model("llama")], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        pytest.skip(f"cannot mount a small disk here: {result.stderr}")
    assert "there is no space" in result.stderr and result.stdout == ""


def test_tokens_are_not_trimmed_as_padding_and_a_garbled_tracker_is_refused(tmp_path, tiny_model):
    megatron = tmp_path / "megatron"
    convert(tiny_model("qwen3"), megatron, "megatron")
    smaller = tmp_path / "config.json"
    smaller.write_text(json.dumps(json.loads((megatron / "config.json").read_text()) | {"vocab_size": 200}))
    arguments = ("convert", megatron, tmp_path / "hf", "--to", "hf")
    assert "would be cut off" in lockstep(*arguments, "--config", smaller, status=2).stderr
    (megatron / "release").rename(megatron / "iter_0000012")
    (megatron / "latest_checkpointed_iteration.txt").write_text("12abc")
    assert "says '12abc'" in lockstep(*arguments, status=2).stderr


def test_carried_tensors_that_stay_quantised_are_pointed_out(tmp_path, tiny_model):
    source = shutil.copytree(tiny_model("deepseek_v4"), tmp_path / "source")
    codes = {"mtp.0.e_proj.weight": torch.ones(4, 4).to(torch.float8_e4m3fn)}
    save_file(weights(source) | codes, source / "model.safetensors")
    assert "[carried-quantised]" in lockstep("convert", source, tmp_path / "hf", "--to", "hf").stderr
