"""From logits to probabilities at the real class balance, and from those to an answer."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, logsumexp, softmax

from evidencekit.cases import Decision
from evidencekit.errors import InputError

DOUBT = 0.8
"""A verdict less sure than this needs review."""
_PULL = 0.01


@dataclass(frozen=True)
class Calibration:
    scale: float
    bias: list[float]
    harmless: list[list[float]]
    """Validation cases that are not attacks, as (probability of attack, number of cases), highest first."""

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return softmax(self.scale * logits + self.bias, axis=1)

    def log_odds(self, logits: np.ndarray) -> np.ndarray:
        """Of each answer against all the others. Unlike a probability, they do not saturate."""
        scores = self.scale * logits + self.bias
        others = np.where(np.eye(scores.shape[1], dtype=bool), -np.inf, scores[:, None, :])
        return scores - logsumexp(others, axis=2)

    def alarm_threshold(self, false_alarm_rate: float | None) -> float:
        return alarm_threshold(self.harmless, false_alarm_rate)


def alarm_threshold(harmless: list[list[float]], false_alarm_rate: float | None) -> float:
    """The probability of attack that at most this share of the `harmless` cases of a calibration exceed."""
    if false_alarm_rate is None or not harmless:
        return 0.0
    scores, counts = np.array(harmless).T
    over = np.cumsum(counts) > false_alarm_rate * counts.sum()
    # The margin covers rounding, which differs a little with the batch that a prompt is scored in.
    return float(scores[over.argmax()]) + 1e-4 if over.any() else 0.0


def check_budget(false_alarm_rate: float | None) -> None:
    if false_alarm_rate is not None and not 0 <= false_alarm_rate < 1:
        raise InputError(
            f"A false-alarm rate of {false_alarm_rate} is not a share; give one from 0 up to 1, such as 0.01."
        )


def calibrate(logits: np.ndarray, counts: np.ndarray, class_weights: np.ndarray, attacks: list[bool]) -> Calibration:
    """Fit a temperature, and a bias for each answer, to validation `counts`.

    The bias starts at what undoes tuning's `class_weights`, and is pulled back there: a few validation runs can have
    a class balance all their own. A rare class is pulled less, since it weighs so little in the loss.
    """
    start = -np.log(class_weights)
    shares = (counts.sum(axis=0) + 1) / (counts.sum() + len(start))

    def loss(fitted: np.ndarray) -> float:
        logs = log_softmax(fitted[0] * logits + start + fitted[1:], axis=1)
        return float(-(counts * logs).sum() / counts.sum() + _PULL * (shares * fitted[1:] ** 2).sum())

    fitted = minimize(loss, np.r_[1.0, np.zeros(len(start))], bounds=[(0.05, 4)] + [(-5, 5)] * len(start)).x
    calibration = Calibration(float(fitted[0]), (start + fitted[1:]).tolist(), [])
    scores = calibration.probabilities(logits)[:, attacks].sum(axis=1)
    harmless = counts[:, ~np.array(attacks)].sum(axis=1)
    ranked = sorted(np.column_stack([scores, harmless])[harmless > 0].tolist(), reverse=True)
    return Calibration(calibration.scale, calibration.bias, ranked)


def decide(probabilities: np.ndarray, attacks: list[bool], threshold: float) -> np.ndarray:
    """The likeliest answer, but no attack unless the attacks together are likelier than `threshold`."""
    quiet = probabilities[:, attacks].sum(axis=1) <= threshold
    return np.where(quiet[:, None] & np.array(attacks), -1.0, probabilities).argmax(axis=1)


def doubts_about(odds: list[float], answer: int, decision: Decision) -> list[str]:
    """The reasons for review that lie in a verdict's own probabilities."""
    likeliest, doubts = odds.index(max(odds)), []
    if likeliest != answer and decision.attacks[likeliest] and not decision.attacks[answer]:
        doubts.append(f"the false-alarm budget held back an alarm for {decision.labels[likeliest]}")
    return doubts + [f"confidence is under {DOUBT}"] * (odds[answer] < DOUBT)
