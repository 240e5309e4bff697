"""Flux against diffusers, on samples that pyarrow wrote and `lockstep prepare flux` ingested."""

import io
import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
import torch
from safetensors.torch import load_file

from support.runs import PROBE, ROOT, as_overrides, lockstep, read_metrics, run_program, write_recipe

CHANNELS, TEXT_WIDTH, POOLED_WIDTH = 2, 32, 6
VAE_SCALE, VAE_SHIFT = 0.3611, 0.1159
BATCH = 6


def random_model(**sizes):
    from diffusers import FluxTransformer2DModel

    torch.manual_seed(0)
    model = FluxTransformer2DModel(
        in_channels=4 * CHANNELS, joint_attention_dim=TEXT_WIDTH, pooled_projection_dim=POOLED_WIDTH, **sizes
    )
    for name, weight in model.named_parameters():
        deviation = 0.3 if weight.dim() == 1 else weight.shape[1] ** -0.5
        torch.nn.init.normal_(weight, 1 if "attn.norm" in name else 0, deviation)
    return model


def random_samples(count, text_tokens, latent_size):
    shapes = {
        "t5_encodings": (text_tokens, TEXT_WIDTH),
        "clip_encodings": (POOLED_WIDTH,),
        "mean": (CHANNELS, *latent_size),
        "logvar": (CHANNELS, *latent_size),
    }
    return {name: torch.randn(count, *shape).bfloat16() for name, shape in shapes.items()}


def npy_cells(tensors):
    """Each sample as a .npy file of its bfloat16 bits."""
    arrays = tensors.view(torch.uint16).numpy()
    first = io.BytesIO()
    np.save(first, arrays[0])
    header = first.getvalue()[: -arrays[0].nbytes]
    return [header + array.tobytes() for array in arrays]


def ingest(root, split, samples, timesteps, files=1):
    count = len(samples["mean"])
    columns = {name: npy_cells(tensors) for name, tensors in samples.items()}
    keys = [f"{number:08}" for number in range(count)]
    table = pa.table({"__key__": keys, **columns, "timestep": pa.array(timesteps, pa.int32())})
    source = root / f"arrow-{split}"
    source.mkdir(parents=True)
    for number in range(files):
        with pa.ipc.new_stream(str(source / f"data-{number:05}.arrow"), table.schema) as writer:
            writer.write_table(table.slice(number * count // files, count // files), max_chunksize=1000)
    lockstep("prepare", "flux", source, "--split", split, "-o", root / "data")
    return root / "data" / split


def velocities_and_targets(model, samples, times, noise, latent_noise):
    """Each [samples, tokens, patch width]."""
    mean, logvar = samples["mean"].float(), samples["logvar"].float()
    clean = VAE_SCALE * (mean + (logvar / 2).exp() * latent_noise.view_as(mean) - VAE_SHIFT)
    noise, t = noise.view_as(mean), times.view(-1, 1, 1, 1)

    def patches(latents):
        return torch.nn.functional.pixel_unshuffle(latents, 2).flatten(2).transpose(1, 2)

    rows, columns = (torch.arange(side // 2) for side in mean.shape[2:])
    velocities = model(
        hidden_states=patches((1 - t) * clean + t * noise),
        encoder_hidden_states=samples["t5_encodings"].float(),
        pooled_projections=samples["clip_encodings"].float(),
        timestep=times,
        img_ids=torch.cartesian_prod(torch.tensor([0]), rows, columns),
        txt_ids=torch.zeros(samples["t5_encodings"].shape[1], 3),
    ).sample
    return velocities, patches(noise - clean)


class Experiment:
    """One step on an image that is not square, and an evaluation of 11 samples."""

    def __init__(self, root):
        self.model = random_model(
            num_layers=2,
            num_single_layers=2,
            num_attention_heads=3,
            attention_head_dim=12,
            axes_dims_rope=(2, 4, 6),
        )
        self.folder = root / "pipeline" / "transformer"
        self.model.save_pretrained(self.folder, max_shard_size="300KB")
        self.train, self.val = random_samples(BATCH, 5, (4, 10)), random_samples(11, 5, (4, 10))
        self.timesteps = [5 * number % 8 for number in range(11)]
        self.empty = {name: self.train[name][:1].flip(-1) for name in ("t5_encodings", "clip_encodings")}
        (root / "empty").mkdir()
        for name, encoding in self.empty.items():
            np.save(root / "empty" / name.replace("encodings", "empty.npy"), encoding.float().numpy())
        settings = {
            "task": "flux",
            "model.from": self.folder.parent,
            "flux.text_tokens": 5,
            "flux.latent_size": [4, 10],
            "flux.prompt_dropout": 0.5,
            "flux.empty_encodings": root / "empty",
            "data.train": ingest(root, "train", self.train, [3] * BATCH),
            "data.eval": ingest(root, "val", self.val, self.timesteps),
            "data.shuffle": False,
            "train.steps": 1,
            "train.global_batch": BATCH,
            "train.micro_batch": 3,
        }
        self.recipe = write_recipe(root / "recipe.yaml", settings)
        self.probed = root / "probed"
        self.probed.mkdir()
        run_program(PROBE, self.recipe, 1, self.probed)
        self.drawn = load_file(self.probed / "flux.safetensors")


@pytest.fixture(scope="module")
def experiment(tmp_path_factory):
    return Experiment(tmp_path_factory.mktemp("flux"))


def relative_error(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()


def test_the_output_the_loss_and_every_gradient_match_diffusers(experiment):
    drawn, samples = experiment.drawn, {name: value.clone() for name, value in experiment.train.items()}
    assert 0 < drawn["drops"].sum() < BATCH
    for name, encoding in experiment.empty.items():
        samples[name][drawn["drops"].bool()] = encoding
    velocities, targets = velocities_and_targets(
        experiment.model, samples, drawn["times"], drawn["noise"], drawn["latent_noise"]
    )
    loss = torch.nn.functional.mse_loss(velocities, targets)
    loss.backward()

    torch.testing.assert_close(drawn["output"].transpose(0, 1), velocities, rtol=0, atol=1e-4)
    assert read_metrics(experiment.probed)[0]["loss"] == pytest.approx(loss.item(), abs=1e-5)
    ours = load_file(experiment.probed / "gradients.safetensors")
    theirs = {name: weight.grad for name, weight in experiment.model.named_parameters()}
    assert ours.keys() == theirs.keys()
    errors = {name: relative_error(ours[name], gradient) for name, gradient in theirs.items()}
    assert {name: error for name, error in errors.items() if not error < 1e-4} == {}


def test_diffusers_loads_the_export_and_scores_it_as_the_evaluation_did(experiment, tmp_path):
    lockstep("train", experiment.recipe, f"output={tmp_path}")
    trained, report = type(experiment.model).from_pretrained(tmp_path / "export", output_loading_info=True)
    assert not any(report.values())
    probed = load_file(experiment.probed / "weights.safetensors")
    torch.testing.assert_close(trained.state_dict(), probed, rtol=0, atol=1e-5)

    timesteps, drawn = torch.tensor(experiment.timesteps), experiment.drawn
    velocities, targets = velocities_and_targets(
        trained, experiment.val, timesteps / 8, drawn["eval_noise"], drawn["eval_latent_noise"]
    )
    losses = (velocities - targets).square().mean((1, 2))
    by_timestep = [losses[timesteps == timestep].mean().item() for timestep in range(8)]
    (line,) = read_metrics(tmp_path, "eval_loss")
    assert line["eval_loss"] == pytest.approx(losses.mean().item(), abs=1e-5)
    assert line["eval_timestep_counts"] == timesteps.bincount().tolist()
    assert line["eval_timestep_losses"] == pytest.approx(by_timestep, abs=1e-5)
    assert line["eval_timestep_mean_loss"] == pytest.approx(np.mean(by_timestep), abs=1e-5)

    lockstep("convert", tmp_path, tmp_path / "converted", "--to", "hf")
    converted = type(trained).from_pretrained(tmp_path / "converted")
    torch.testing.assert_close(converted.state_dict(), trained.state_dict(), rtol=0, atol=0)


def test_inspect_and_check_compare_a_diffusers_folder_with_its_config(experiment):
    parameters = experiment.model.num_parameters()
    report = json.loads(lockstep("inspect", experiment.folder.parent, "--json").stdout)
    assert (report["family"], report["parameters"]) == ("flux", parameters)
    result = lockstep("check", experiment.recipe, "model.config.num_layers=3", status=1)
    assert "transformer_blocks.2" in result.stdout + result.stderr


def test_without_stored_timesteps_only_equidistant_evaluates_and_evenly_at_any_batch(experiment, tmp_path):
    bare = ingest(tmp_path, "val", random_samples(16, 5, (4, 10)), [None] * 16)
    command = ["eval", experiment.recipe, f"data.eval={bare}", "--json"]
    assert "flux.eval_timesteps=equidistant" in lockstep(*command, status=2).stderr
    report = json.loads(lockstep(*command, "flux.eval_timesteps=equidistant").stdout)
    assert report["eval_timestep_counts"] == [2] * 8


def test_a_full_size_evaluation_reads_each_sample_once_on_any_ranks_and_repeats_exactly(tmp_path):
    count = 29_696
    model = random_model(
        num_layers=1,
        num_single_layers=1,
        num_attention_heads=1,
        attention_head_dim=8,
        axes_dims_rope=(0, 4, 4),
    )
    model.save_pretrained(tmp_path / "model")
    block_ordered = [number // 7424 + 4 * (number % 2) for number in range(count)]
    settings = {
        "task": "flux",
        "model.from": tmp_path / "model",
        "flux.text_tokens": 8,
        "flux.latent_size": [8, 8],
        "flux.prompt_dropout": 0,
        "data.train": ingest(tmp_path, "train", random_samples(200, 8, (8, 8)), [None] * 200),
        "data.eval": ingest(tmp_path, "val", random_samples(count, 8, (8, 8)), block_ordered, files=4),
        "train.steps": 2,
        "train.global_batch": 100,
        "train.micro_batch": 100,
        "checkpoint.every": 1,
    }
    recipe = write_recipe(tmp_path / "recipe.yaml", settings)
    lockstep("train", recipe)
    resumed = {"output": tmp_path / "resumed", "checkpoint.resume_from": tmp_path / "run/checkpoints/step-1"}
    lockstep("train", recipe, *as_overrides(resumed))
    (straight,), (after_resume,) = (read_metrics(tmp_path / run, "eval_loss") for run in ("run", "resumed"))
    repeats = [json.loads(lockstep("eval", recipe, "--ranks", ranks, "--json").stdout) for ranks in (1, 3, 8)]
    shutil.rmtree(tmp_path / "data")

    for report in [straight, after_resume, *repeats]:
        assert (report["eval_samples"], report["eval_timestep_counts"]) == (count, [3712] * 8)
        assert report["eval_loss"] == pytest.approx(straight["eval_loss"], abs=1e-6)
        assert report["eval_timestep_mean_loss"] == pytest.approx(report["eval_loss"], abs=1e-12)
    for report in (after_resume, repeats[0]):
        for field in ("eval_loss", "eval_timestep_losses"):
            assert report[field] == straight[field]


def test_the_tiny_recipe_learns(tmp_path):
    lockstep("prepare", "flux", "--synthetic", 64, "-o", "data/flux-tiny", cwd=tmp_path)
    lockstep("train", ROOT / "recipes" / "flux-tiny.yaml", "train.steps=20", cwd=tmp_path)
    output = tmp_path / "runs" / "flux-tiny"
    assert read_metrics(output, "eval_loss")[-1]["eval_loss"] < 0.75 * read_metrics(output)[0]["loss"]


def test_the_benchmark_recipe_passes_check():
    recipe = ROOT / "recipes" / "flux-mlperf.yaml"
    report = json.loads(lockstep("check", recipe, "--ranks", 16, "--memory", "80GB", "--json").stdout)
    assert (report["parameters"], report["tokens_per_step"]) == (11_891_178_560, 512 * 512)
    # So it has the closed division's settings, and steps enough for the slowest reference run.
    assert {item["code"] for item in report["findings"] if item["severity"] != "note"} <= {
        "missing-disclosure"
    }
