"""One model, one recipe and one set of samples, trained by the reference and by Lockstep."""

import itertools
import json
import os
import random
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from safetensors.torch import load_file

from oracles import reference
from oracles.routing import NearTieError
from support import runs, tiny_models

# With a smaller epsilon, AdamW would turn the rounding noise in tiny gradients into whole steps.
STEADY = {
    "device": "cpu",
    "data.seq_length": 32,
    "data.shuffle": False,
    "data.pack": False,
    "train.steps": 5,
    "train.global_batch": 8,
    "train.micro_batch": 1,
    "train.clip_norm": 1.0,
    "optimizer.lr": 1e-3,
    "optimizer.betas": [0.9, 0.95],
    "optimizer.eps": 1e-3,
    "optimizer.weight_decay": 0.1,
    "checkpoint.every": 0,
}
# Gives each step the same eight samples, in five rows.
PACKED = {"data.pack": True, "train.global_batch": 5}


def draw_samples(count, length, seed):
    """Of each eight samples two fill a row alone, and the others in pairs."""
    draw = random.Random(seed)
    lengths = []
    while len(lengths) < count:
        lengths += [length, length]
        for first in draw.sample(range(4, length - 3), 3):
            lengths += [first, length - first]
    return [draw_sample(size, draw) for size in lengths[:count]]


def draw_sample(length, draw):
    """Half of them begin with a prompt that has no targets."""
    ids = [draw.randrange(tiny_models.VOCAB_SIZE) for _ in range(length)]
    prompt = draw.choice([0, draw.randrange(length)])
    return {"input_ids": ids, "labels": [reference.NO_TARGET] * prompt + ids[prompt:]}


def layout(data=1, **parallel):
    """The number of ranks, and the overrides of the recipe."""
    ranks = data * parallel.get("tensor", 1) * parallel.get("pipeline", 1) * parallel.get("context", 1)
    return ranks, {f"parallel.{key}": value for key, value in parallel.items()}


class Experiment:
    def __init__(self, folder, model, settings=None, **saving):
        """`saving` goes to the model's save_pretrained."""
        self.folder = folder
        self.source = folder / "model"
        self.settings = STEADY | (settings or {})
        model.save_pretrained(self.source, **saving)
        self.initial = reference.weights_of(model)
        self.samples, self.expected = self.train_reference(model)
        data = runs.write_jsonl(folder / "samples.jsonl", self.samples)
        inputs = {"model.from": self.source, "data.train": data}
        self.recipe = runs.write_recipe(folder / "recipe.yaml", self.settings | inputs)

    def train_reference(self, model):
        count = self.settings["train.steps"] * self.settings["train.global_batch"]
        for seed in itertools.count():
            samples = draw_samples(count, self.settings["data.seq_length"], seed)
            try:
                return samples, reference.train(model, samples, self.settings)
            except NearTieError:
                assert seed < 50, "every draw of samples has a near tie"

    def edit_config(self, remove=(), **changes):
        """Changes the config.json that Lockstep reads, and not the reference's model."""
        path = self.source / "config.json"
        config = {key: value for key, value in json.loads(path.read_text()).items() if key not in remove}
        path.write_text(json.dumps(config | changes))

    def probe(self, ranks=1, overrides=None):
        """Lockstep's run, on ranks that are threads."""
        with tempfile.TemporaryDirectory(dir=self.folder) as name:
            output = Path(name)
            words = runs.as_overrides(overrides or {})
            one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
            runs.run_program(runs.PROBE, self.recipe, ranks, output, *words, env=one_thread)
            return reference.Run(
                metrics=runs.read_metrics(output),
                gradients=load_file(output / "gradients.safetensors"),
                weights=load_file(output / "weights.safetensors"),
            )

    def train(self, ranks=1, overrides=None):
        """Runs `lockstep train` on real processes, and returns its output folder."""
        output = Path(tempfile.mkdtemp(dir=self.folder))
        words = runs.as_overrides({"output": output} | (overrides or {}))
        runs.lockstep("train", self.recipe, *words, "--ranks", ranks)
        return output

    def assert_match(self, *layouts, overrides=None, compare=None):
        """Probes each layout, or else one rank. Two run at once, as starting up takes most of their time."""

        def check(ranks, parallel):
            run = self.probe(ranks, parallel | (overrides or {}))
            try:
                (compare or assert_same_run)(run, self.expected)
            except AssertionError as error:
                error.add_note(f"on {ranks} ranks with {parallel}")
                raise

        with ThreadPoolExecutor(max_workers=2) as pool:
            for result in [pool.submit(check, *each) for each in layouts or [layout()]]:
                result.result()


def assert_within(actual, expected, excess, what):
    """`excess(name, difference)` is a tensor's error as a multiple of its tolerance."""
    assert {name: value.shape for name, value in actual.items()} == {
        name: value.shape for name, value in expected.items()
    }
    errors = {name: float(excess(name, actual[name] - expected[name])) for name in expected}
    failed = {name: f"{error:.3g}" for name, error in errors.items() if not error <= 1}
    assert not failed, f"{len(failed)} of {len(errors)} {what} exceed their tolerance by these factors"


def assert_same_metrics(actual, expected):
    assert len(actual) == len(expected)
    for step, (ours, theirs) in enumerate(zip(actual, expected, strict=True), start=1):
        assert {key: ours[key] for key in theirs} == pytest.approx(theirs, abs=1e-4, rel=0), f"step {step}"


def assert_same_gradients(actual, expected):
    floor = 1e-7 * expected.metrics[0]["grad_norm"]

    def excess(name, difference):
        return difference.norm() / (1e-4 * expected.gradients[name].norm() + floor)

    assert_within(actual.gradients, expected.gradients, excess, "gradients")


def assert_same_weights(actual, expected):
    assert_within(actual, expected, lambda _, difference: difference.abs().max() / 1e-5, "weights")


def assert_same_run(actual, expected):
    assert_same_gradients(actual, expected)
    assert_same_metrics(actual.metrics, expected.metrics)
    assert_same_weights(actual.weights, expected.weights)


def assert_same_updates(actual, expected, initial):
    """Muon magnifies rounding, so its updates are compared within 5% of their norm."""

    def excess(name, difference):
        change = (expected[name] - initial[name]).float().norm()
        return difference.float().norm() / (0.05 * change) if difference.any() else 0

    assert_within(actual, expected, excess, "updates")
