"""Draft training against the PyTorch reference, on the hidden states of transformers' models."""

import dataclasses
import json
import random
import shutil

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from bench.draft_reference import Draft, Objective, Sample, score
from support import tiny_models
from support.runs import PROBE, as_overrides, lockstep, read_metrics, run_program, write_jsonl, write_recipe

SEQ_LENGTH = 24
BLOCK = 4
TAPS = [0, 2]


def conversations():
    """Of all lengths up to a full row, some with a prompt between two replies."""
    draw = random.Random(1)
    for length, prompts in [(24, [0, 1, 2]), (9, []), (17, [0, 1, 8, 9, 12]), (6, [0, 1, 2])]:
        ids = draw.choices(range(200), k=length)
        yield {"input_ids": ids, "labels": [-100 if at in prompts else token for at, token in enumerate(ids)]}


class Case:
    def __init__(self, folder, family="llama", window=None, **target_keys):
        self.folder = folder
        self.target = tiny_models.build(family, num_hidden_layers=4, **target_keys).requires_grad_(False)
        self.target.save_pretrained(folder / "target")
        self.draft = Draft(self.draft_config(window))
        for name, tensor in self.draft.parts.state_dict().items():
            tensor.copy_(tiny_models.random_values(name, tensor, seed=0))
        rows = list(conversations())
        self.samples = [self.sample_of(row) for row in rows]
        settings = {
            "task": "dflash",
            "model.from": folder / "target",
            "draft.from": self.draft.save(folder / "draft"),
            "data.train": write_jsonl(folder / "rows.jsonl", rows),
            "data.seq_length": SEQ_LENGTH,
            "train.steps": 1,
            "train.global_batch": len(rows),
            "train.micro_batch": 2,
        }
        self.recipe = write_recipe(folder / "recipe.yaml", settings)

    def draft_config(self, window):
        windowed = {"use_swa": True, "swa_window_size": window} if window else {}
        return {
            "vocab_size": self.target.config.vocab_size,
            "hidden_size": self.target.config.hidden_size,
            "intermediate_size": 40,
            "num_hidden_layers": 2,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "head_dim": 8,
            "rope_theta": 50.0,
            "block_size": BLOCK,
            "num_target_layers": 4,
            "dflash_config": {"mask_token_id": 250, "target_layer_ids": TAPS} | windowed,
        }

    def sample_of(self, row):
        ids = torch.tensor(row["input_ids"])
        states = self.target(ids[None], output_hidden_states=True).hidden_states
        tapped = torch.cat([states[layer + 1][0] for layer in TAPS], dim=1)
        return Sample(ids, torch.tensor(row["labels"]) >= 0, tapped, states[-1][0])

    def dump(self, change=lambda entry: entry):
        """As Model-Optimizer does."""
        for number, sample in enumerate(self.samples):
            entry = {
                "conversation_id": f"chat-{number}",
                "input_ids": sample.ids,
                "loss_mask": sample.is_target.long(),
                "aux_hidden_states": sample.tapped,
                "hidden_states": sample.last,
            }
            (self.folder / "states" / "part").mkdir(parents=True, exist_ok=True)
            torch.save(change(entry), self.folder / "states" / "part" / f"chat-{number}.pt")
        return {"draft.states": "offline", "draft.dump": self.folder / "states", "data.train": None}

    def before_the_norm(self, entry):
        states = []
        hook = self.target.model.norm.register_forward_pre_hook(lambda _, given: states.append(given[0][0]))
        self.target(entry["input_ids"][None])
        hook.remove()
        return entry | {"hidden_states": states[0]}

    def assert_matches(self, objective=None, settings=None, ranks=1):
        objective = objective or {}
        ends = self.target.get_input_embeddings().weight, self.target.get_output_embeddings().weight
        scores = [score(self.draft, *ends, one, Objective(SEQ_LENGTH, **objective)) for one in self.samples]
        loss, weight, hits, targets = (
            sum(getattr(one, field.name) for one in scores) for field in dataclasses.fields(scores[0])
        )
        self.draft.parts.zero_grad()
        (loss / weight).backward()

        settings = {f"draft.{key}": value for key, value in objective.items()} | (settings or {})
        run_program(PROBE, self.recipe, ranks, self.folder, *as_overrides(settings))
        [step] = read_metrics(self.folder)
        assert step["loss"] == pytest.approx((loss / weight).item(), abs=1e-5)
        assert step["targets"] == targets.sum()
        assert step["accuracy_by_slot"] == pytest.approx((hits / targets).tolist())
        gradients = load_file(self.folder / "gradients.safetensors")
        assert gradients.keys() == dict(self.draft.parts.named_parameters()).keys()
        for name, parameter in self.draft.parts.named_parameters():
            assert (gradients[name] - parameter.grad).norm() <= 1e-4 * parameter.grad.norm(), name


@pytest.mark.parametrize(
    "objective",
    [
        {},
        {"distill": False, "dpace_alpha": 0.1},
        {"weights": "decay", "decay": 2},
        {"weights": "decay", "decay": 0, "distill": False},
    ],
    ids=str,
)
def test_loss_and_gradients_match_the_reference(tmp_path, objective):
    Case(tmp_path).assert_matches(objective, {"train.loss_chunks": 3})


def test_a_window_and_sharded_trainers_match_the_reference(tmp_path):
    case = Case(tmp_path, "minimax_m2", window=6)
    case.assert_matches(settings={"parallel.shard": 2, "train.recompute": "full"}, ranks=2)


def test_a_tied_target_that_stores_only_its_ends_lends_its_embedding_as_the_head(tmp_path):
    case = Case(tmp_path, tie_word_embeddings=True)
    file = tmp_path / "target" / "model.safetensors"
    ends = {name: tensor.clone() for name, tensor in load_file(file).items() if ".layers." not in name}
    assert ends.keys() == {"model.embed_tokens.weight", "model.norm.weight"}
    save_file(ends, file)
    case.assert_matches(settings=case.dump())
    assert "only the target's ends" in lockstep("train", case.recipe, status=2).stderr


def test_states_from_before_the_norm_are_normalised_if_told_and_refused_if_not(tmp_path):
    case = Case(tmp_path)
    case.assert_matches(
        settings=case.dump(lambda entry: case.before_the_norm(entry) | {"hidden_states_prenorm": True})
    )
    first = tmp_path / "states" / "part" / "chat-0.pt"
    shutil.copy(first, tmp_path / "flagged.pt")

    unflagged = case.dump(case.before_the_norm)
    case.assert_matches(settings=unflagged | {"draft.dump_final_state": "before_norm"})
    refusal = lockstep("train", case.recipe, *as_overrides(unflagged), status=2).stderr
    assert "draft.dump_final_state=before_norm" in refusal

    shutil.copy(tmp_path / "flagged.pt", first)
    refusal = lockstep("train", case.recipe, *as_overrides(unflagged), status=2).stderr
    assert "chat-1.pt: its last states are from after the final norm" in refusal


def test_a_dump_of_other_layers_is_refused(tmp_path):
    case = Case(tmp_path)
    settings = case.dump(lambda entry: entry | {"aux_hidden_states": entry["hidden_states"]})
    assert "2 tapped layers" in lockstep("train", case.recipe, *as_overrides(settings), status=2).stderr


def test_the_export_is_the_draft_alone_with_the_base_that_was_trained(tmp_path):
    case = Case(tmp_path, rope_parameters={"rope_type": "default", "rope_theta": 777.0})
    scaling = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32}
    settings = {
        "draft.from": None,
        "draft.layers": 2,
        "draft.mask_token": 7,
        "draft.export_rope_scaling": scaling,
    }
    lockstep("train", case.recipe, *as_overrides(settings))

    export = tmp_path / "run" / "export"
    config = json.loads((export / "config.json").read_text())
    assert config["dflash_config"] == {"mask_token_id": 7, "target_layer_ids": [1, 1]}
    assert (config["rope_theta"], config["rope_scaling"]) == (777, scaling)
    for size in ["num_attention_heads", "num_key_value_heads", "head_dim", "intermediate_size"]:
        assert config[size] == getattr(case.target.config, size)
    loaded = transformers.AutoConfig.from_pretrained(export).rope_parameters
    assert (loaded["rope_theta"], loaded["rope_type"]) == (777, "yarn")
    tensors = load_file(export / "model.safetensors")
    assert len(tensors) == 3 + 11 * 2
    Draft(config).parts.load_state_dict(tensors, strict=True)

    lockstep(
        "convert",
        tmp_path / "run" / "checkpoints" / "step-1",
        tmp_path / "served",
        "--to",
        "hf",
        "--dtype",
        "bf16",
    )
    served = load_file(tmp_path / "served" / "model.safetensors")
    assert served.keys() == tensors.keys()
    assert all(torch.equal(served[name], tensor.bfloat16()) for name, tensor in tensors.items())
    assert json.loads(lockstep("inspect", export, "--json").stdout)["family"] == "dflash"
    afresh = ["check", case.recipe, f"output={tmp_path / 'another'}"]
    assert "scaling-dropped" in lockstep(*afresh, f"draft.from={export}").stdout
    assert "scaling-dropped" not in lockstep(*afresh).stdout
