"""Training on imbalanced windows, with modalities dropped at random so that any may be absent later."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy

from evidencekit.llm.precision import device
from evidencekit.progress import progress_bar
from evidencekit.tables.arrays import thinned

from .network import Said
from .sizes import Size
from .windows import Windows

_DROPPED, _MASKED, _ALONE, _FEWEST_STEPS = 0.05, 0.2, 0.3, 400
_SCORED_AT_ONCE = 2**16
"""Windows, times the width into which they are projected."""


@dataclass(frozen=True)
class Lesson:
    """`classes` has the class of every row, and `train` the positions of those to learn from."""

    windows: Windows
    classes: np.ndarray
    train: np.ndarray

    def sample(self, most: int) -> np.ndarray:
        """Of the training windows. Rare classes keep theirs."""
        return thinned(np.isin(np.arange(len(self.classes)), self.train), self.classes, most)

    @property
    def class_weights(self) -> np.ndarray:
        """How much oftener than its share each class is drawn: by the inverse square root of its size."""
        counts = np.bincount(self.classes[self.train])
        return counts**-0.5 * counts.sum() / np.sqrt(counts).sum()


def train(network: nn.Module, lesson: Lesson, modalities: list[str], size: Size, effort: float, seed: int) -> None:
    """AdamW with a cosine schedule. Each modality's own opinion is trained too, on the windows that have it."""
    rng, place = np.random.default_rng(seed), device()
    steps = math.ceil(effort * np.clip(size.epochs * len(lesson.train) / size.batch, _FEWEST_STEPS, size.steps))
    odds = lesson.class_weights[lesson.classes[lesson.train]]
    drawn = rng.choice(lesson.train, (steps, size.batch), p=odds / odds.sum())
    optimizer = torch.optim.AdamW(
        network.to(place).train().parameters(), size.learning_rate, weight_decay=0.1, fused=True
    )
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(1, 20 * (step + 1) / steps) * (1 + math.cos(math.pi * step / steps)) / 2
    )
    with progress_bar("Training", steps) as advance:
        for index in drawn:
            batch, truth = (
                lesson.windows.batch(index, modalities).to(place),
                torch.from_numpy(lesson.classes[index]).to(place),
            )
            batch = replace(batch, inputs={name: (_masked(own[0]), *own[1:]) for name, own in batch.inputs.items()})
            kept = batch.present & torch.from_numpy(rng.random(batch.present.shape) >= _DROPPED).to(place)
            said: Said = network(replace(batch, present=kept.where(kept.any(dim=1, keepdim=True), batch.present)))
            alone = cross_entropy(said.alone.mT, truth[:, None].expand(batch.present.shape), reduction="none")
            loss = cross_entropy(said.logits, truth) + _ALONE * (alone * batch.present).mean()
            optimizer.zero_grad()
            loss.backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1.0, foreach=True)
            optimizer.step()
            schedule.step()
            advance(1)
    network.eval()


def _masked(values: torch.Tensor) -> torch.Tensor:
    """Some channels are hidden for a whole window, so that no answer hangs on one that marks a training run."""
    return values * nn.functional.dropout(torch.ones_like(values[:, :1]), _MASKED)


@torch.inference_mode()
def infer(network: nn.Module, windows: Windows, index: np.ndarray, modalities: list[str], size: Size) -> list[Any]:
    """The fields of `Said`, as arrays, for the windows that end in these rows."""
    place, most = next(network.parameters()).device, _SCORED_AT_ONCE // (4 * size.shared)
    said = [network(windows.batch(index[at : at + most], modalities).to(place)) for at in range(0, len(index), most)]
    return [torch.cat(own).cpu().double().numpy() for own in zip(*said, strict=True)]
