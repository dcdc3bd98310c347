"""From the probabilities of one asset's successive windows to a vote, a risk score and a level of alarm."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

SMOOTHING, WARNING_AT, CRITICAL_AT = 0.3, 0.6, 0.85
VOTERS = 5
LEVELS = ("none", "warning", "critical")


@dataclass(frozen=True)
class Outlook:
    """How an asset stands once its latest windows are weighed together. `label` is the one that they vote for."""

    risk: float
    label: str
    confidence: float

    @property
    def level(self) -> str:
        return LEVELS[(self.risk > WARNING_AT) + (self.risk > CRITICAL_AT)]

    def to_json(self) -> dict[str, Any]:
        return {"risk": self.risk, "level": self.level, "vote": {"label": self.label, "confidence": self.confidence}}


def confidence_weighted_vote(probabilities: np.ndarray) -> np.ndarray:
    """Equation 5, for each window in turn: the latest few, weighted by a softmax of their highest probabilities.

    >>> confidence_weighted_vote(np.array([[1.0, 0.0], [0.4, 0.6]])).round(3).tolist()
    [[1.0, 0.0], [0.759, 0.241]]
    """
    weighted = np.exp(probabilities.max(axis=1, keepdims=True)) * probabilities
    votes = weighted.copy()
    for back in range(1, VOTERS):
        votes[back:] += weighted[:-back]
    return votes / votes.sum(axis=1, keepdims=True)


def risk_scores(probabilities: np.ndarray, threats: Sequence[bool], before: float = 0.0) -> np.ndarray:
    """Equation 6, for each window in turn: the likeliest threat's probability, smoothed with the risk `before` it.

    >>> risk_scores(np.array([[0.0, 1.0]] * 3), [False, True]).round(3).tolist()
    [0.3, 0.51, 0.657]
    """
    likeliest = probabilities[:, np.array(threats, bool)].max(axis=1, initial=0.0).tolist()
    smoothed = accumulate(likeliest, lambda risk, now: SMOOTHING * now + (1 - SMOOTHING) * risk, initial=before)
    return np.array(list(smoothed)[1:])


def outlooks(
    probabilities: np.ndarray, labels: Sequence[str], threats: Sequence[bool], earlier: int = 0, before: float = 0.0
) -> list[Outlook]:
    """Of one asset's windows in order. The `earlier` ones at the start only vote, and left its risk at `before`."""
    votes = confidence_weighted_vote(probabilities)[earlier:]
    found = risk_scores(probabilities[earlier:], threats, before), votes.argmax(axis=1), votes.max(axis=1)
    return [Outlook(risk, labels[at], sure) for risk, at, sure in zip(*(own.tolist() for own in found), strict=True)]
