"""The default heatmap: what each layer takes from each item, for or against the verdict, calibrated against ablation.

Raw attention says where a head looks, but not what it finds there or whether that matters. So each head gets a weight
for each dimension of what it carries, fitted to how the answers' scores change when the item is ablated.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import RidgeCV

from evidencekit.cases import Case
from evidencekit.llm.calibration import Calibration

from .contributions import Reading

_PENALTIES = np.array([0.002, 0.005, 0.015, 0.05, 0.15, 0.5])
_ALONG = (np.arange(32) + 0.5) / 32


@dataclass(frozen=True)
class HeadWeights:
    """For each answer, a weight on every number that the heads carry. Empty where nothing could be fitted."""

    weights: list[list[float]]

    @cached_property
    def matrix(self) -> np.ndarray:
        return np.array(self.weights, dtype=np.float32)


def fit_heads(
    cases: Sequence[Case], readings: Sequence[Reading], ablated: np.ndarray, calibration: Calibration
) -> HeadWeights:
    """`ablated` has the logits of each case's ablations in turn."""
    free = np.concatenate([case.ablatable for case in cases])
    if free.sum() < 2 or not readings[0].carried.size:
        return HeadWeights([])
    x = np.concatenate([reading.carried.reshape(len(reading.carried), -1) for reading in readings])[free].astype(float)
    whole = np.repeat([reading.logits for reading in readings], [len(case.evidence) for case in cases], axis=0)
    changes = calibration.scale * (whole - ablated)[free]
    # Heads differ in scale by orders of magnitude, and one penalty must suit them all.
    scale = np.sqrt((x**2).mean(axis=0) * x.shape[1]) + 1e-6
    ridge = RidgeCV(_PENALTIES, fit_intercept=False).fit(x / scale, changes - changes.mean(axis=1, keepdims=True))
    return HeadWeights([[float(f"{weight:.4g}") for weight in row] for row in (ridge.coef_ / scale).tolist()])


def evidence_map(reading: Reading, answer: int, heads: HeadWeights, calibration: Calibration) -> np.ndarray:
    """By layer and item. An item's layers add up to the estimated fall in the answer's log-odds if it is ablated."""
    items, layers = reading.carried.shape[:2]
    if not heads.weights:
        return np.zeros((0, items))
    weights = heads.matrix.reshape(len(heads.matrix), layers, -1).transpose(1, 2, 0)
    changes = reading.carried.reshape(items, layers, -1).transpose(1, 0, 2) @ weights
    # Log-odds are not linear in the scores, so the rivals' shares are averaged over the way to the ablated case.
    scores = calibration.scale * reading.logits + calibration.bias - _ALONG[:, None, None] * changes.sum(axis=0)
    scores[..., answer] = -np.inf
    return changes[..., answer] - (changes * softmax(scores, axis=2).mean(axis=0)).sum(axis=2)
