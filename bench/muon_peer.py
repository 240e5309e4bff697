"""torch.optim.Muon in fp32, on the matrices that Lockstep orthogonalises."""

from unittest import mock

import torch

from bench.workloads import BETAS, EPS, LEARNING_RATE, WEIGHT_DECAY

FOR_ADAMW = ("embed_tokens.weight", "lm_head.weight")


def pieces(name: str, tensor: torch.Tensor) -> list[torch.Tensor]:
    """Views. transformers keeps a layer's experts in one tensor, and their gate and up in one matrix."""
    if name.endswith("gate_up_proj"):
        return [half for expert in tensor for half in expert.chunk(2)]
    return list(tensor) if tensor.dim() == 3 else [tensor]


class PiecewiseMuon:
    def __init__(self, model: torch.nn.Module, *, fused: bool) -> None:
        named = dict(model.named_parameters())
        self.matrices = {name: p for name, p in named.items() if p.dim() > 1 and not name.endswith(FOR_ADAMW)}
        self.pieces = {name: pieces(name, matrix.detach()) for name, matrix in self.matrices.items()}
        self.muon = torch.optim.Muon(
            [piece for of_matrix in self.pieces.values() for piece in of_matrix],
            lr=LEARNING_RATE,
            weight_decay=WEIGHT_DECAY,
            adjust_lr_fn="match_rms_adamw",
        )
        others = [
            {"params": [p for name, p in named.items() if name.endswith(FOR_ADAMW)]},
            {"params": [p for p in named.values() if p.dim() == 1], "weight_decay": 0.0},
        ]
        self.adamw = torch.optim.AdamW(
            others, lr=LEARNING_RATE, betas=BETAS, eps=EPS, weight_decay=WEIGHT_DECAY, fused=fused or None
        )

    def share_gradients(self) -> None:
        for name, matrix in self.matrices.items():
            if matrix.grad is not None:
                for piece, grad in zip(self.pieces[name], pieces(name, matrix.grad), strict=True):
                    piece.grad = grad

    def step(self) -> None:
        self.adamw.step()
        # It has no setting for the iterations' dtype, and narrows each matrix by this call.
        with mock.patch.object(torch.Tensor, "bfloat16", torch.Tensor.float):
            self.muon.step()
