"""Equation 13: how one model fails under one attack."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax
from sklearn.metrics import confusion_matrix

VULNERABLE, ROBUST = 0.5, 0.8


@dataclass(frozen=True)
class Fingerprint:
    """The first six fields are the paper's. Accuracies are shares of `signals`."""

    model: str
    attack: str
    accuracy_drop: float
    mean_confidence: float
    vulnerable_classes: list[str]
    robust_classes: list[str]
    budget: str
    signals: int
    clean_accuracy: float
    accuracy: float
    class_accuracy: dict[str, float]
    confusion: dict[str, dict[str, int]]
    """For each true class, how often each class was answered. Counts of 0 are left out."""


def fingerprint(
    model: str, attack: str, budget: str, classes: Sequence[str], y: np.ndarray, clean: np.ndarray, attacked: np.ndarray
) -> Fingerprint:
    """`clean` and `attacked` are the model's logits on the same signals."""
    counts = confusion_matrix(y, attacked.argmax(axis=1), labels=range(len(classes)))
    seen = {name: (at, row) for at, (name, row) in enumerate(zip(classes, counts, strict=True)) if row.any()}
    shares = {name: float(row[at] / row.sum()) for name, (at, row) in seen.items()}
    before, after = (float(np.mean(logits.argmax(axis=1) == y)) for logits in (clean, attacked))
    return Fingerprint(
        model,
        attack,
        round(before - after, 4),
        round(float(softmax(attacked, axis=1).max(axis=1).mean()), 4),
        [name for name, share in shares.items() if share < VULNERABLE],
        [name for name, share in shares.items() if share > ROBUST],
        budget,
        len(y),
        round(before, 4),
        round(after, 4),
        {name: round(share, 4) for name, share in shares.items()},
        {name: {classes[at]: int(row[at]) for at in np.flatnonzero(row).tolist()} for name, (_, row) in seen.items()},
    )
