"""Orthogonalised momentum (the Muon rule) for low-rank adapters."""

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
        super().__init__(adapters, {"lr": learning_rate})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for weights in group["params"]:
                if weights.grad is None:
                    continue
                momentum = self.state[weights].setdefault("momentum", torch.zeros_like(weights))
                momentum.lerp_(weights.grad, 1 - _MOMENTUM)
                # The factor gives an update the mean square that Adam's has, so learning rates carry over.
                size = group["lr"] * 0.2 * max(weights.shape) ** 0.5
                weights.sub_(polar_factor(weights.grad.lerp(momentum, _MOMENTUM)), alpha=size)


def polar_factor(update: torch.Tensor) -> torch.Tensor:
    """The matrix with the same singular vectors, and every singular value 1."""
    if update.shape[0] > update.shape[1]:
        return polar_factor(update.T).T
    unit = update.float() / update.float().norm().clamp_min(1e-20)
    energies, directions = torch.linalg.eigh((unit @ unit.T).double())
    whitening = (directions * (energies + _FLOOR).rsqrt()) @ directions.T
    return (whitening.float() @ unit).to(update.dtype)
