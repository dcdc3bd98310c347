"""Orthogonalised momentum (the Muon rule) for low-rank adapters."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch

_MOMENTUM = 0.9
_FLOOR = 1e-5
"""Directions with less than this share of an update's energy are not raised to full size, since they are noise."""


class AdapterMuon(torch.optim.Optimizer):
    """Every direction of an update gets the same size, which learns a short run in far fewer steps than Adam does.

    An adapter has one short side, so the polar factor comes exactly from a small Gram matrix. torch's own Muon iterates
    in bfloat16, which is slow on a CPU that lacks it.
    """

    def __init__(self, adapters: Iterable[torch.Tensor], learning_rate: float) -> None:
        # Those of one shape are updated together, since a GPU would wait on each small decomposition.
        shapes = defaultdict(list)
        for weights in adapters:
            shapes[weights.shape].append(weights)
        super().__init__([{"params": alike} for alike in shapes.values()], {"lr": learning_rate})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            updates = {}
            for weights in group["params"]:
                if weights.grad is not None:
                    momentum = self.state[weights].setdefault("momentum", torch.zeros_like(weights))
                    updates[weights] = weights.grad.lerp(momentum.lerp_(weights.grad, 1 - _MOMENTUM), _MOMENTUM)
            factors = polar_factor(torch.stack(list(updates.values()))).unbind() if updates else ()
            for weights, factor in zip(updates, factors, strict=True):
                # This gives an update the mean square that Adam's has, so learning rates carry over.
                weights.sub_(factor, alpha=group["lr"] * 0.2 * max(weights.shape) ** 0.5)


def polar_factor(updates: torch.Tensor) -> torch.Tensor:
    """For each matrix, the one with the same singular vectors, and every singular value 1."""
    if updates.shape[-2] > updates.shape[-1]:
        return polar_factor(updates.mT).mT
    unit = updates.float() / torch.linalg.matrix_norm(updates.float(), keepdim=True).clamp_min(1e-20)
    energies, directions = torch.linalg.eigh((unit @ unit.mT).double())
    whitening = (directions * (energies + _FLOOR).rsqrt().unsqueeze(-2)) @ directions.mT
    return (whitening.float() @ unit).to(updates.dtype)
