"""References for what transformers' routers leave out: balance losses, forced balance and bias updates."""

import torch
from torch.nn import functional


class NearTieError(Exception):
    """A choice that rounding could flip, so that two correct programs may differ."""


def refuse_values_at_the_clamp(values, limit):
    """The clamp's gradient jumps at its limit."""
    if ((values.abs() - limit).abs() < 3e-6).any():
        raise NearTieError


class Router:
    """Watches one router of a model, through a forward hook."""

    def __init__(self, name, model, settings):
        self.gate = model.get_submodule(name)
        self.settings = settings
        block = model.get_submodule(name.removesuffix(".gate"))
        buffers = dict(block.named_buffers())
        self.bias = buffers.get("gate.e_score_correction_bias", buffers.get("e_score_correction_bias"))
        self.is_forced = settings.get("moe.force_balance") and not hasattr(self.gate, "tid2eid")
        self.normalises = getattr(model.config, "norm_topk_prob", True)
        is_softmax = model.config.model_type in ("mixtral", "qwen3_moe")
        self.score = getattr(self.gate, "score_fn", torch.nn.Softmax(-1) if is_softmax else torch.sigmoid)
        self.batch = self.scores = self.chosen = None
        self.gate.register_forward_hook(self.observe)

    def observe(self, gate, inputs, output):
        logits, weights, self.chosen = output
        self.scores = self.score(logits)
        if self.is_forced:
            tokens = torch.arange(len(logits)) + self.batch.first_row * self.batch.ids.shape[1]
            self.chosen = (tokens[:, None] * gate.top_k + torch.arange(gate.top_k)) % gate.num_experts
            weights = self.scores.gather(1, self.chosen)
            if self.normalises:
                weights = weights / weights.sum(-1, keepdim=True)
            weights = weights * getattr(gate, "routed_scaling_factor", 1.0)
        else:
            self.refuse_near_ties(*inputs)
        return logits, weights, self.chosen

    @torch.no_grad()
    def refuse_near_ties(self, hidden, *others):
        noise = 3e-6 * torch.randn(hidden.shape, generator=torch.Generator().manual_seed(0))
        less, more = (self.choices(hidden + sign * noise, *others) for sign in (-1, 1))
        if (less != more)[self.batch.is_real.flatten()].any():
            raise NearTieError

    def choices(self, *inputs):
        """Each token's experts, and then those that the balance loss counts."""
        logits, _, chosen = self.gate.forward(*inputs)
        counted = logits.topk(self.gate.top_k).indices if self.settings.get("moe.balance_loss") else chosen
        return torch.cat([chosen.sort().values, counted.sort().values], dim=1)

    def by_row(self, values):
        """[rows, length, experts], with zeros at the padding."""
        return values.view(*self.batch.ids.shape, -1) * self.batch.is_real[..., None]

    def counts(self, chosen):
        return self.by_row(functional.one_hot(chosen, self.gate.num_experts).sum(1))

    def balance_loss(self):
        """E / (K·T²) · Σ count · share over the T tokens of a scope, averaged over the scopes."""
        experts, top_k = self.gate.num_experts, self.gate.top_k
        shares = self.scores / self.scores.sum(-1, keepdim=True)
        chosen = self.chosen if self.is_forced else shares.topk(top_k).indices
        scopes = len(self.batch.ids)
        if self.settings.get("moe.balance_scope") == "batch":
            scopes //= self.settings["train.micro_batch"]
        counts = self.counts(chosen).view(scopes, -1, experts).sum(1)
        shares = self.by_row(shares).view(scopes, -1, experts).sum(1)
        tokens = self.batch.is_real.view(scopes, -1).sum(1)
        return (experts / (top_k * tokens**2) * (counts * shares).sum(1)).mean()

    def update_bias(self):
        if self.bias is not None:
            load = self.counts(self.chosen).sum((0, 1)).double()
            self.bias += self.settings.get("moe.bias_update_rate", 0) * (load.mean() - load).sign()


def watch_routers(model, settings):
    return [Router(name, model, settings) for name, _ in model.named_modules() if name.endswith("mlp.gate")]


@torch.no_grad()
def refuse_fragile_index(indexer, inputs, _):
    hidden, *others = inputs
    noise = 1e-6 * torch.randn(hidden.shape, generator=torch.Generator().manual_seed(0))
    less, more = (indexer.forward(hidden + sign * noise, *others).sort().values for sign in (-1, 1))
    if not less.equal(more):
        raise NearTieError


def watch_indexers_and_clamps(model):
    config = model.config.get_text_config()
    config.use_cache = False  # An indexer could not run twice.

    def watched(function):
        def apply(values):
            refuse_values_at_the_clamp(values, config.swiglu_limit)
            return function(values)

        return apply

    for name, module in model.named_modules():
        if name.endswith(".indexer"):
            module.register_forward_hook(refuse_fragile_index)
        elif name.endswith(".experts"):
            module._apply_gate = watched(module._apply_gate)
        elif ".mlp." in name and name.endswith(("gate_proj", "up_proj")):
            module.register_forward_hook(lambda _, __, output: watched(lambda values: values)(output))
