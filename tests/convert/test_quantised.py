"""Quantised folders against plain PyTorch."""

import itertools
import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from support import tiny_models
from support.runs import lockstep, write_jsonl, write_recipe

FP4 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6])


def random_bytes(*shape, low=0, high=256):
    return torch.randint(low, high, shape, dtype=torch.uint8)


def random_e4m3(*shape):
    codes = random_bytes(*shape)
    return codes.masked_fill(codes & 0x7F == 0x7F, 1).view(torch.float8_e4m3fn)


def spread(scales, block, shape):
    return scales.repeat_interleave(block[0], -2).repeat_interleave(block[1], -1)[
        ..., : shape[-2], : shape[-1]
    ]


def grid(shape, block):
    return (*shape[:-2], -(-shape[-2] // block[0]), -(-shape[-1] // block[1]))


def random_exponents(shape, block):
    """Bytes, and what they mean. One is the smallest, whose value is subnormal."""
    exponents = random_bytes(*grid(shape, block), low=112, high=120)
    exponents.view(-1)[-1] = 0
    return exponents, spread((2.0 ** (exponents.double() - 127)).float(), block, shape)


def random_fp4(shape):
    pairs = random_bytes(*shape[:-1], shape[-1] // 2)
    return pairs, FP4[torch.stack([pairs & 15, pairs >> 4], -1).flatten(-2).long()]


# Each gives the stored tensors and the weight that they mean.
def block_fp8(name, shape, block=(128, 128)):
    codes, scales = random_e4m3(*shape), torch.rand(grid(shape, block)) / 1000
    return {name: codes, f"{name}_scale_inv": scales}, codes.float() * spread(scales, block, shape)


def small_blocks(name, shape):
    return block_fp8(name, shape, (32, 48))


def exponent_fp8(name, shape):
    codes, (exponents, scales) = random_e4m3(*shape), random_exponents(shape, (128, 128))
    stored = {name: codes, name.removesuffix("weight") + "scale": exponents.view(torch.float8_e8m0fnu)}
    return stored, codes.float() * scales


def mxfp8(name, shape):
    codes, (exponents, scales) = random_e4m3(*shape), random_exponents(shape, (1, 32))
    return {name: codes, f"{name}_scale_inv": exponents}, codes.float() * scales


def mxfp4(name, shape):
    (pairs, values), (exponents, scales) = random_fp4(shape), random_exponents(shape, (1, 32))
    scale_name = name.removesuffix("weight") + "scale"
    return {name: pairs.view(torch.int8), scale_name: exponents.view(torch.float8_e8m0fnu)}, values * scales


def nvfp4(name, shape):
    (pairs, values), scales, overall = (
        random_fp4(shape),
        random_e4m3(*grid(shape, (1, 16))),
        torch.rand(()) / 1e4,
    )
    stored = {name: pairs, f"{name}_scale": scales, f"{name}_scale_2": overall}
    stored[name.removesuffix("weight") + "input_scale"] = torch.ones(())
    return stored, values * spread(scales.float() * overall, (1, 16), shape)


@pytest.fixture(scope="module")
def model():
    """Its matrices span several blocks of 128, and end in partial ones."""
    return tiny_models.build("mixtral", hidden_size=160, intermediate_size=288, num_hidden_layers=1)


@pytest.fixture(scope="module")
def plain(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    model.save_pretrained(folder)
    return folder


def is_projection(name):
    return "_proj" in name or ".experts." in name


def write_quantised(plain, folder, quantise, **settings):
    """Returns the weights that the folder means."""
    torch.manual_seed(0)
    stored, meant = {}, load_file(plain / "model.safetensors")
    for name, tensor in meant.items():
        own, meant[name] = quantise(name, tensor.shape) if is_projection(name) else ({name: tensor}, tensor)
        stored |= own
    folder.mkdir()
    save_file(stored, folder / "model.safetensors")
    config = json.loads((plain / "config.json").read_text())
    config |= {"dtype": "bfloat16", "quantization_config": {"quant_method": "fp8"} | settings}
    (folder / "config.json").write_text(json.dumps(config))
    return meant


def converted(source, destination, *flags):
    lockstep("convert", source, destination, "--to", "hf", *flags)
    return load_file(destination / "model.safetensors")


def assert_same_bits(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name, tensor in ours.items():
        assert tensor.dtype == theirs[name].dtype, name
        assert torch.equal(tensor.view(torch.uint8), theirs[name].contiguous().view(torch.uint8)), name


def test_dequantisation_is_exact_in_a_folder_that_mixes_the_formats(tmp_path, plain):
    # There are five, and an expert has three matrices, so each format meets both of their shapes.
    formats = itertools.cycle([block_fp8, exponent_fp8, mxfp8, mxfp4, nvfp4])
    meant = write_quantised(plain, tmp_path / "source", lambda name, shape: next(formats)(name, shape))
    assert_same_bits(converted(tmp_path / "source", tmp_path / "fp32", "--dtype", "fp32"), meant)
    rounded = {name: value.bfloat16() if is_projection(name) else value for name, value in meant.items()}
    assert_same_bits(converted(tmp_path / "source", tmp_path / "default"), rounded)
    assert "quantization_config" not in (tmp_path / "default" / "config.json").read_text()
    report = json.loads(lockstep("inspect", tmp_path / "source", "--json").stdout)
    assert report["quantisation"] == {"block FP8": 12, "MXFP8": 6, "MXFP4": 5, "NVFP4": 5}


def test_the_config_gives_the_size_of_a_block(tmp_path, plain):
    meant = write_quantised(plain, tmp_path / "source", small_blocks, weight_block_size=[32, 48])
    assert_same_bits(converted(tmp_path / "source", tmp_path / "fp32", "--dtype", "fp32"), meant)


def test_fused_experts_have_blocks_of_their_own(tmp_path, model):
    model.save_pretrained(tmp_path / "fused", save_original_format=False)
    meant = write_quantised(tmp_path / "fused", tmp_path / "source", block_fp8)
    assert any(tensor.ndim == 3 for tensor in meant.values())
    save_file(
        {name: value.contiguous() for name, value in meant.items()}, tmp_path / "fused" / "model.safetensors"
    )
    lockstep("inspect", tmp_path / "source", tmp_path / "fused")


def test_a_run_starts_from_the_exact_values(tmp_path, plain):
    write_quantised(plain, tmp_path / "source", nvfp4)
    converted(tmp_path / "source", tmp_path / "fp32", "--dtype", "fp32")
    data = write_jsonl(tmp_path / "data.jsonl", [{"input_ids": list(range(16))}])
    recipe = write_recipe(
        tmp_path / "recipe.yaml", {"data.eval": data, "data.seq_length": 16, "parallel.tensor": 2}
    )
    scores = [
        json.loads(lockstep("eval", recipe, f"model.from={tmp_path / name}", "--ranks", 2, "--json").stdout)
        for name in ("source", "fp32")
    ]
    assert scores[0]["eval_loss"] == scores[1]["eval_loss"]


def test_scales_that_fit_no_format_are_refused(tmp_path, plain):
    def complaint(name, quantise, **settings):
        write_quantised(plain, tmp_path / name, quantise, **settings)
        return lockstep("convert", tmp_path / name, tmp_path / "out", "--to", "hf", status=2).stderr

    assert "weight_block_size" in complaint("other-blocks", small_blocks)
    assert "no scales" in complaint("bare", lambda name, shape: ({name: random_e4m3(*shape)}, None))
    assert "gptq weights are not implemented" in complaint("gptq", block_fp8, quant_method="gptq")


@pytest.mark.parametrize(
    ("quantise", "suffix"), [(block_fp8, "_scale_inv"), (mxfp8, "_scale_inv"), (nvfp4, "_scale_2")]
)
def test_a_scale_that_is_not_a_number_is_refused(tmp_path, plain, quantise, suffix):
    write_quantised(plain, tmp_path / "source", quantise)
    tensors = load_file(tmp_path / "source/model.safetensors")
    name = "model.layers.0.self_attn.o_proj.weight" + suffix
    # With all its bits set, a number of any of these dtypes is NaN.
    tensors[name].view(-1)[-1:].view(torch.uint8).fill_(255)
    save_file(tensors, tmp_path / "source/model.safetensors")
    refusal = lockstep("convert", tmp_path / "source", tmp_path / "out", "--to", "hf", status=2).stderr
    assert f"'{name}' is NaN" in refusal


def test_block_fp8_is_written_as_pytorch_rounds_it(tmp_path, plain):
    source = shutil.copytree(plain, tmp_path / "source")
    tensors = load_file(source / "model.safetensors")
    tensors["model.layers.0.self_attn.q_proj.weight"][:128, :128] = 0
    save_file(tensors, source / "model.safetensors")

    expected = dict(tensors)
    for name in filter(is_projection, tensors):
        bands = tensors[name].abs().split(128)
        largest = torch.tensor([[block.max() for block in band.split(128, 1)] for band in bands])
        scales = torch.where(largest > 0, largest / 448, 1)
        expected[f"{name}_scale_inv"] = scales
        expected[name] = (tensors[name] / spread(scales, (128, 128), tensors[name].shape)).to(
            torch.float8_e4m3fn
        )
    assert_same_bits(converted(source, tmp_path / "fp8", "--dtype", "fp8"), expected)
    settings = json.loads((tmp_path / "fp8" / "config.json").read_text())["quantization_config"]
    assert (settings["quant_method"], settings["weight_block_size"]) == ("fp8", [128, 128])


def test_transformers_reads_our_block_fp8(tmp_path):
    import transformers

    # Its dequantiser takes only whole blocks.
    sizes = {"hidden_size": 256, "intermediate_size": 128, "head_dim": 32, "num_hidden_layers": 1}
    tiny_models.build("llama", **sizes).save_pretrained(tmp_path / "plain")
    converted(tmp_path / "plain", tmp_path / "fp8", "--dtype", "fp8")
    theirs = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path / "fp8", dtype=torch.float32
    ).state_dict()
    torch.testing.assert_close(converted(tmp_path / "fp8", tmp_path / "back"), dict(theirs), rtol=0, atol=0)
