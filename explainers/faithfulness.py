"""How well a ranking of evidence matches what the model depends on, and a tree what it answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from evidencekit.cases import Case, Statements
from evidencekit.metrics import macro_f1
from evidencekit.tables.encoder import Encoder

type LogOdds = Callable[[Sequence[Statements]], np.ndarray]
"""From prompts to the calibrated log-odds of every answer, a row for each."""
TOP = 2
MAP, ABLATION, GRADIENTS = "calibrated map", "captum ablation", "integrated gradients"


@dataclass(frozen=True)
class Faithfulness:
    """Means over cases. An item that already has its benign value cannot be ablated, and takes no part."""

    cases: int
    correlation: float
    """Spearman's, with the effects of ablation."""
    top_item: float
    """The share of cases whose first item is ablation's first."""
    fall_benign: float
    fall_removed: float
    """How far the verdict's log-odds fall when the first `TOP` items take their benign values, or are left out."""


@dataclass(frozen=True)
class Fidelity:
    """A tree's agreement with the model: over held-out cases, as macro-F1 on those, and over their distinct prompts."""

    cases: float
    macro_f1: float
    prompts: float
    checked: int


def fidelity(imitated: Sequence[str] | np.ndarray, verdicts: Sequence[str] | np.ndarray, cases: np.ndarray) -> Fidelity:
    """For each prompt: the tree's label, the model's, and the cases that it stands for."""
    labels, both = np.unique([verdicts, imitated], return_inverse=True)
    confusion, (model, tree) = np.zeros((len(labels), len(labels))), both.reshape(2, -1)
    np.add.at(confusion, (model, tree), cases)
    agrees = model == tree
    return Fidelity(
        float(np.average(agrees, weights=cases)), float(macro_f1(confusion)), float(agrees.mean()), len(cases)
    )


def rankable(case: Case) -> bool:
    """With fewer than three items to rank, a correlation says little."""
    return sum(case.ablatable) >= 3


def ablation_falls(cases: Sequence[Case], answers: Sequence[int], log_odds: LogOdds) -> list[np.ndarray]:
    """For each item of each case, how far the log-odds of its answer fall when the item takes its benign value."""
    scored = log_odds([statements for case in cases for statements in (case.statements, *case.ablations)])
    by_case = np.split(scored, np.cumsum([len(case.evidence) + 1 for case in cases])[:-1])
    return [odds[0, answer] - odds[1:, answer] for odds, answer in zip(by_case, answers, strict=False)]


def rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    """Spearman's, and 0 where either side is all ties.

    >>> rank_correlation(np.array([1, 5, 9]), np.array([3, 2, 1])), rank_correlation(np.ones(3), np.arange(3))
    (-1.0, 0.0)
    """
    from scipy.stats import rankdata

    a, b = (rankdata(values) - (len(values) + 1) / 2 for values in (first, second))
    return float(a @ b / np.sqrt((a @ a) * (b @ b))) if a.any() and b.any() else 0.0


def measure(
    rankings: Sequence[np.ndarray], cases: Sequence[Case], answers: Sequence[int], encoder: Encoder, log_odds: LogOdds
) -> Faithfulness:
    """`rankings[i]` has a score for each item of `cases[i]`, higher for more important. All cases are `rankable`."""
    rows, prompts = [], []
    for scores, falls, case in zip(rankings, ablation_falls(cases, answers, log_odds), cases, strict=True):
        free = np.flatnonzero(case.ablatable)
        top = [case.evidence[at] for at in free[np.argsort(-scores[free], kind="stable")[:TOP]]]
        rows.append((rank_correlation(scores[free], falls[free]), scores[free].argmax() == falls[free].argmax()))
        removed = tuple(item.statement for item in case.evidence if item not in top)
        prompts += [case.statements, encoder.ablated(case, top), removed]
    odds = log_odds(prompts)[np.arange(len(prompts)), np.repeat(answers, 3)].reshape(-1, 3)
    return Faithfulness(len(cases), *np.mean(np.column_stack([rows, odds[:, :1] - odds[:, 1:]]), axis=0).tolist())
