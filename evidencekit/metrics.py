"""How good a set of verdicts is. The model and its baselines are scored by the same function on the same cases."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evidencekit.cases import Answer

_BINS = 10
_RESAMPLES, _MOST_UNITS = 1000, 500


@dataclass(frozen=True)
class Truth:
    """`classes[i]` is the position in `answers` of case `i`, which stands for `weights[i]` cases.

    Cases with the same number in `units` are not independent, so an interval resamples them together.
    """

    answers: Sequence[Answer]
    classes: np.ndarray
    weights: np.ndarray
    units: np.ndarray


@dataclass(frozen=True)
class ClassScores:
    cases: int
    precision: float
    recall: float
    f1: float
    called_attack: float
    """The share of the class that got any attack verdict. For a type never trained on, this is its detection."""


@dataclass(frozen=True)
class Scores:
    """A rate is `None` where there is no case to measure it on."""

    accuracy: float
    macro_f1: float
    macro_f1_interval: tuple[float, float]
    attack_macro_f1: float
    """Macro-F1 over two classes: attack, and everything else."""
    detection_rate: float | None
    false_alarm_rate: float | None
    calibration_error: float
    per_class: dict[str, ClassScores]
    confusion: dict[str, dict[str, int]]
    """Cases by true class, then by verdict."""


@dataclass(frozen=True)
class Overlap:
    """Means over written answers. The interval holds 95% of a bootstrap over them."""

    token_f1: float
    token_f1_interval: tuple[float, float]
    rouge_l: float


def overlap(answers: Sequence[str], references: Sequence[str]) -> Overlap:
    """F1 of the words that an answer shares with its reference: in any order, and in their longest common sequence.

    >>> found = overlap(["The relay tripped."], ["tripped: the RELAY of bay 2"])
    >>> round(found.token_f1, 2), round(found.rouge_l, 2)
    (0.67, 0.44)
    """
    f1s = []
    for texts in zip(answers, references, strict=True):
        said, wanted = (re.findall(r"\w+", text.lower()) for text in texts)
        common, longest = (Counter(said) & Counter(wanted)).total(), np.zeros(len(wanted) + 1, int)
        for same in np.array(said, str)[:, None] == np.array(wanted, str):
            longest[1:] = np.maximum.accumulate(np.maximum(longest[1:], longest[:-1] + same))
        f1s.append(2 * np.array([common, longest[-1]]) / max(1, len(said) + len(wanted)))
    tokens, sequences = np.transpose(f1s)
    means = np.random.default_rng(0).choice(tokens, (_RESAMPLES, len(tokens))).mean(axis=1)
    low, high = np.quantile(means, [0.025, 0.975]).tolist()
    return Overlap(float(tokens.mean()), (low, high), float(sequences.mean()))


def macro_f1(confusion: np.ndarray) -> np.ndarray:
    """The mean F1 of the classes that occur or are predicted. The last two axes are the truth and the verdict."""
    sizes = confusion.sum(axis=-1) + confusion.sum(axis=-2)
    return _ratio(2 * np.diagonal(confusion, axis1=-2, axis2=-1), sizes).sum(axis=-1) / (sizes > 0).sum(axis=-1)


def calibration_error(confidence: np.ndarray, right: np.ndarray, weights: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over ten equal bands of confidence."""
    bands = np.minimum((confidence * _BINS).astype(int), _BINS - 1)
    return float(np.abs(np.bincount(bands, weights * (right - confidence))).sum() / weights.sum())


def score(truth: Truth, verdicts: np.ndarray, confidence: np.ndarray) -> Scores:
    """The interval holds 95% of the macro-F1s of a bootstrap over the truth's units."""
    size, attacks = len(truth.answers), np.array([answer.kind == "attack" for answer in truth.answers])
    unit = np.unique(truth.units, return_inverse=True)[1] % _MOST_UNITS
    by_unit = np.zeros((unit.max() + 1, size, size))
    np.add.at(by_unit, (unit, truth.classes, verdicts), truth.weights)
    confusion = by_unit.sum(axis=0)
    draws = np.random.default_rng(0).multinomial(len(by_unit), np.full(len(by_unit), 1 / len(by_unit)), _RESAMPLES)
    low, high = np.quantile(macro_f1(np.tensordot(draws, by_unit, 1)), [0.025, 0.975]).tolist()

    sides = np.eye(2)[attacks.astype(int)]
    binary = sides.T @ confusion @ sides
    false_alarms, detections = (float(row[1] / row.sum()) if row.any() else None for row in binary)
    hits, cases, called = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
    rates = _ratio(
        np.stack([hits, hits, 2 * hits, confusion @ attacks]), np.stack([called, cases, cases + called, cases])
    )
    present = {answer.label: k for k, answer in enumerate(truth.answers) if cases[k] or called[k]}
    return Scores(
        accuracy=float(hits.sum() / cases.sum()),
        macro_f1=float(macro_f1(confusion)),
        macro_f1_interval=(low, high),
        attack_macro_f1=float(macro_f1(binary)),
        detection_rate=detections,
        false_alarm_rate=false_alarms,
        calibration_error=calibration_error(confidence, verdicts == truth.classes, truth.weights),
        per_class={label: ClassScores(round(cases[k]), *rates[:, k].tolist()) for label, k in present.items()},
        confusion={
            label: {other: round(confusion[k, j]) for other, j in present.items()} for label, k in present.items()
        },
    )


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return np.divide(part, whole, out=np.zeros(part.shape), where=whole > 0)
