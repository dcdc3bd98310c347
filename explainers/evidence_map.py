"""The default heatmap: what each layer takes from each item, for or against the verdict, calibrated against ablation.

Raw attention says where a head looks, but not what it finds there or whether that matters. So each head gets a weight
for each dimension of what it carries, fitted to how the answers' scores change when the item is ablated. What an item
is worth depends on the rest of its case, so the weights lean on the training prompts that are most like this one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save
from scipy.linalg import solve
from scipy.sparse import csr_array
from scipy.special import softmax

from evidencekit.cases import Case, Statements
from evidencekit.errors import InputError
from evidencekit.llm.calibration import Calibration

from .contributions import Reading

_PENALTY = 0.015
_MOST_ITEMS = 4000
_ALONG = (np.arange(32) + 0.5) / 32


@dataclass(frozen=True)
class HeadWeights:
    """A kernel ridge regression. It has no `items` where nothing could be fitted."""

    items: np.ndarray
    """What the heads carried from each training item, over `item_scale`: by item, layer and number."""
    item_scale: np.ndarray
    prompts: np.ndarray
    """The same summed over each training prompt, over `prompt_scale`."""
    prompt_scale: np.ndarray
    owners: np.ndarray
    """The prompt of each item."""
    coefficients: np.ndarray
    """By item and answer."""

    @cached_property
    def flat(self) -> np.ndarray:
        return self.items.reshape(len(self.items), -1).astype(np.float32)

    def save(self, path: Path) -> None:
        path.write_bytes(save({part.name: np.ascontiguousarray(getattr(self, part.name)) for part in fields(self)}))

    @classmethod
    def load(cls, path: Path) -> HeadWeights:
        try:
            return cls(**load_file(path))
        except (SafetensorError, TypeError) as error:
            raise InputError(f"{path} is damaged; delete it, and it is fitted again.") from error


def _stacked(readings: Sequence[Reading]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every item by layer and number, every prompt's sum of those, and the prompt of each item."""
    items = np.concatenate([reading.carried for reading in readings])
    prompts = np.array([reading.carried.sum(axis=0).ravel() for reading in readings])
    owners = np.repeat(np.arange(len(readings)), [len(reading.carried) for reading in readings])
    return items.reshape(*items.shape[:2], -1), prompts, owners


def fit_heads(
    cases: Sequence[Case],
    readings: Sequence[Reading],
    logits: Callable[[Sequence[Statements]], np.ndarray],
    calibration: Calibration,
) -> HeadWeights:
    free = np.flatnonzero(np.concatenate([case.ablatable for case in cases]))
    if not len(free) or not readings[0].carried.size:
        return HeadWeights(*[np.zeros(0)] * 6)
    free = np.random.default_rng(0).permutation(free)[:_MOST_ITEMS]
    items, prompts, owners = _stacked(readings)
    whole, ablated = logits([case.statements for case in cases]), logits([a for case in cases for a in case.ablations])
    changes = calibration.scale * (whole[owners] - ablated)[free]
    items, owners = items[free], owners[free]
    # Heads differ in scale by orders of magnitude. After this an item's length, and the distance between two prompts,
    # are about 1.
    item_scale = np.sqrt((items**2).mean(axis=0) * items[0].size) + 1e-6
    prompt_scale = np.sqrt(2 * prompts.var(axis=0) * prompts.shape[1]) + 1e-3
    items, prompts = (items / item_scale).astype(np.float16), prompts / prompt_scale
    flat = items.reshape(len(items), -1).astype(np.float32)
    kernel = (flat @ flat.T).astype(float) * _likeness(prompts, prompts)[np.ix_(owners, owners)]
    centred = changes - changes.mean(axis=1, keepdims=True)
    coefficients = solve(kernel + _PENALTY * np.eye(len(kernel)), centred, assume_a="sym")
    return HeadWeights(items, item_scale, prompts, prompt_scale, owners, coefficients)


def _likeness(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    first, second = first.astype(float), second.astype(float)
    return np.exp(2 * first @ second.T - (first**2).sum(axis=1, keepdims=True) - (second**2).sum(axis=1))


def evidence_maps(
    readings: Sequence[Reading], answers: Sequence[int], heads: HeadWeights, calibration: Calibration
) -> list[np.ndarray]:
    """Each by layer and item. An item's layers add up to the estimated effect of ablating it."""
    if not heads.items.size:
        return [np.zeros((0, len(reading.carried))) for reading in readings]
    items, prompts, owners = _stacked(readings)
    items = items / heads.item_scale
    likeness = _likeness(prompts / heads.prompt_scale, heads.prompts).astype(np.float32)
    changes = np.empty((items.shape[1], len(items), heads.coefficients.shape[1]))
    for answer, coefficients in enumerate(heads.coefficients.T.astype(np.float32)):
        # Summing the training items by prompt first spares a product of every item with every other.
        by_prompt = csr_array(
            (coefficients, (heads.owners, range(len(coefficients)))), (len(heads.prompts), len(coefficients))
        )
        weights = (likeness @ (by_prompt @ heads.flat)).reshape(len(prompts), *items.shape[1:])
        changes[..., answer] = np.einsum("iln,iln->li", items, weights[owners])
    return [
        _falls(changes[:, owners == at], calibration.scale * reading.logits + calibration.bias, answer)
        for at, (reading, answer) in enumerate(zip(readings, answers, strict=True))
    ]


def _falls(changes: np.ndarray, scores: np.ndarray, answer: int) -> np.ndarray:
    """Log-odds are not linear in the scores, so the rivals' shares are averaged over the way to the ablated case."""
    rivals = scores - _ALONG[:, None, None] * changes.sum(axis=0)
    rivals[..., answer] = -np.inf
    return changes[..., answer] - (changes * softmax(rivals, axis=2).mean(axis=0)).sum(axis=2)
