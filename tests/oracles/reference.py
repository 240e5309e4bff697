"""A PyTorch training loop that takes its settings from the dotted keys of a native recipe."""

import copy
from dataclasses import dataclass, field

import torch
from torch.nn import functional

from oracles import routing, updates
from oracles.composed import published

NO_TARGET = -100


@dataclass
class Run:
    """Tensors have their published names."""

    metrics: list = field(default_factory=list)
    gradients: dict = field(default_factory=dict)  # The first step's, before clipping.
    weights: dict = field(default_factory=dict)
    clipped_heads: list = field(default_factory=list)


class Batch:
    """One sample a row, padded on the right, where causal attention cannot see the padding."""

    def __init__(self, samples, first_row, length):
        def padded(rows, filler):
            return torch.tensor([row + [filler] * (length - len(row)) for row in rows])

        self.first_row = first_row
        self.ids = padded([sample["input_ids"] for sample in samples], 0)
        self.labels = padded([sample["labels"] for sample in samples], NO_TARGET)
        self.is_real = padded([[True] * len(sample["input_ids"]) for sample in samples], False)

    def cross_entropy(self, logits, ahead):
        return functional.cross_entropy(logits[:, :-ahead].flatten(0, 1), self.labels[:, ahead:].flatten())


def make_optimizers(model, settings):
    parameters = dict(model.named_parameters())
    for_muon = {}
    if settings.get("optimizer.type") == "muon":
        hidden = (name for name in parameters if not name.endswith(("embed_tokens.weight", "lm_head.weight")))
        for_muon = {name: parameters[name] for name in hidden if parameters[name].ndim > 1}
    others = [value for name, value in parameters.items() if name not in for_muon]
    adamw = torch.optim.AdamW(
        [
            {"params": [value for value in others if value.ndim > 1]},
            {"params": [value for value in others if value.ndim == 1], "weight_decay": 0.0},
        ],
        **{key: settings[f"optimizer.{key}"] for key in ("lr", "betas", "eps", "weight_decay")},
    )
    return adamw, updates.Muon(for_muon, model.config, settings)


def backward(model, routers, batch, settings):
    """Returns the unweighted losses."""
    for router in routers:
        router.batch = batch
    output = model(batch.ids)
    losses = {"loss": batch.cross_entropy(output.logits, ahead=1)}
    objective = losses["loss"]
    if hasattr(output, "mtp_logits"):
        losses["mtp_loss"] = batch.cross_entropy(output.mtp_logits, ahead=2)
        objective = objective + settings.get("mtp.loss_weight", 0.3) * losses["mtp_loss"]
    if settings.get("moe.balance_loss"):
        losses["balance_loss"] = sum(router.balance_loss() for router in routers)
        objective = objective + settings["moe.balance_loss"] * losses["balance_loss"]
    model.zero_grad()
    objective.backward()
    return {name: loss.item() for name, loss in losses.items()}


def weights_of(model):
    """Without the vision tower and its projector, which are no parameters of Lockstep's."""
    carried = ("model.vision_tower.", "model.multi_modal_projector.")
    tensors = {name: value for name, value in model.state_dict().items() if not name.startswith(carried)}
    if model.config.tie_word_embeddings:
        del tensors["lm_head.weight"]
    return published(model, tensors)


def train(model, samples, settings):
    """Trains a copy of the model. Raises NearTieError if these samples make a choice fragile."""
    model = copy.deepcopy(model)
    routers = routing.watch_routers(model, settings)
    if model.config.model_type in ("minimax_m3_vl", "deepseek_v4"):
        routing.watch_indexers_and_clamps(model)
    optimizers = make_optimizers(model, settings)
    threshold = settings.get("optimizer.qk_clip")
    if threshold:
        updates.keep_logits(model)
    run = Run()
    size = settings["train.global_batch"]
    for first in range(0, settings["train.steps"] * size, size):
        batch = Batch(samples[first : first + size], first, settings["data.seq_length"])
        losses = backward(model, routers, batch, settings)
        if first == 0:
            gradients = {name: value.grad for name, value in model.named_parameters()}
            run.gradients = published(model, {name: g for name, g in gradients.items() if g is not None})
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), settings["train.clip_norm"])
        run.metrics.append(losses | {"grad_norm": norm.item()})
        for optimizer in optimizers:
            optimizer.step()
        if threshold:
            run.clipped_heads += updates.clip_logits(model, threshold, batch.is_real)
        for router in routers:
            router.update_bias()
    run.weights = weights_of(model)
    return run
