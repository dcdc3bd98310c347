"""What a reasoner has to beat: rules on the members' outputs, and classifiers given all its evidence unrounded."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from evidencekit.ensembles import ATTACK, CLASS, NONE, Outputs
from evidencekit.llm.calibration import alarm_threshold, decide
from evidencekit.progress import log
from evidencekit.tables.baselines import fit_boosting
from evidencekit.tables.splits import TRAIN, VALIDATION
from evidencekit.threats import UNKNOWN

from .facts import RANKS, Facts, Witnesses, surest
from .meter import marks_of, network, normal_scores
from .questions import true_answers

_UNSURE = 0.6
_MOST_ROWS = 40_000
type _Fit = Callable[[np.ndarray, np.ndarray, int], Any]


def _regression(x: np.ndarray, y: np.ndarray, _: int) -> Any:
    from sklearn.linear_model import LogisticRegression

    return LogisticRegression(max_iter=200).fit(x, y)


def _forest(x: np.ndarray, y: np.ndarray, seed: int) -> Any:
    from sklearn.ensemble import RandomForestClassifier

    return RandomForestClassifier(min_samples_leaf=2, n_jobs=-1, random_state=seed).fit(x, y)


_LEARNERS: dict[str, _Fit] = {
    "logistic_regression": _regression,
    "random_forest": _forest,
    "boosting": partial(fit_boosting, max_features=0.3),
    "mlp": network,
}
TRAINED = tuple(_LEARNERS)


@dataclass(frozen=True)
class Calls:
    """A method's answers on some signals. Classes and members are positions, and member -1 is none."""

    classes: np.ndarray
    members: np.ndarray
    perturbations: np.ndarray | None = None
    """`None` for a method that does not look for attacks."""


def by_rule(outputs: Outputs, training: Outputs, witnesses: Witnesses) -> dict[str, Calls]:
    """The oracle knows the truth, but can only pick a member."""
    rows = np.arange(len(outputs))

    def following(member: np.ndarray, perturbations: np.ndarray | None = None) -> Calls:
        return Calls(outputs.said[member, rows], member, perturbations)

    best, voted = int((training.said == training.truth).mean(axis=1).argmax()), surest(outputs, outputs.majority)
    unsure = np.where(outputs.confidence.mean(axis=0) < _UNSURE, UNKNOWN, NONE)
    found = {
        "best_member": following(np.full(len(rows), best)),
        "majority": following(voted),
        "confidence_threshold": following(outputs.confidence.argmax(axis=0), unsure),
    }
    if known := witnesses.knowledge:
        nearest = known.nearest(outputs, witnesses.clean)
        named, overall = np.array([*known.attacks, NONE])[nearest], known.accuracy.mean(axis=2).argmax(axis=0)
        found["nearest_fingerprint"] = following(np.where(nearest < 0, voted, overall[nearest]), named)
        found["equation_16"] = following(np.where(nearest < 0, voted, known.most_reliable(outputs, nearest)), named)
    right = surest(outputs, outputs.truth)
    return found | {"oracle": Calls(outputs.said[np.where(right < 0, voted, right), rows], right)}


class Learners:
    """They are fitted when wanted, so that a run folder need not store them."""

    def __init__(self, outputs: Outputs, facts: Facts, side: np.ndarray, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self._train, self._held = (rng.permutation(np.flatnonzero(side == k))[:_MOST_ROWS] for k in (TRAIN, VALIDATION))
        self._levels = [
            fact.values[self._train].unique().sort().to_list() if fact.values.dtype == pl.String else None
            for fact in facts.columns
        ]
        self._quantiles = marks_of(self._numbers(outputs, facts)[self._train])
        self._x, self._answers = self._matrix(outputs, facts), true_answers(outputs, facts)
        self._truth, self._choices, self._seed = outputs.truth, facts.choices, seed

    def _numbers(self, outputs: Outputs, facts: Facts) -> np.ndarray:
        numbers = [fact.values.to_numpy() for fact in facts.columns if fact.values.dtype != pl.String]
        return np.column_stack([*numbers, *outputs.probabilities])

    def _matrix(self, outputs: Outputs, facts: Facts) -> np.ndarray:
        pairs = zip(facts.columns, self._levels, strict=True)
        flags = [(fact.values == level).to_numpy() for fact, levels in pairs for level in levels or ()]
        return np.column_stack([normal_scores(self._numbers(outputs, facts), self._quantiles), *flags])

    def calls(self, outputs: Outputs, facts: Facts, budget: float) -> dict[str, Calls]:
        """Each is held to the reasoner's false-alarm budget."""
        from sklearn.exceptions import ConvergenceWarning

        x, found = self._matrix(outputs, facts), {}
        # OpenMP threads spin while they wait, so any other busy process would slow a fit tenfold.
        with threadpool_limits(1, "openmp"), warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            for name, fit in _LEARNERS.items():
                log.info("Fitting the %s baseline", name.replace("_", " "))
                classes = self._classes(fit, x, facts.choices)
                found[name] = Calls(classes, surest(outputs, classes), self._perturbations(fit, x, budget))
        return found

    def _classes(self, fit: _Fit, x: np.ndarray, choices: np.ndarray) -> np.ndarray:
        """A learner may name the class, or pick a choice as the reasoner does. It keeps what validates better."""
        train, held = self._train, self._held
        naming, picking = (fit(self._x[train], y[train], self._seed) for y in (self._truth, self._answers[CLASS]))

        def picked(x: np.ndarray, choices: np.ndarray) -> np.ndarray:
            odds = dict(zip(picking.classes_, picking.predict_proba(x).T, strict=True))
            ranks = np.argmax([odds.get(rank, np.zeros(len(x))) for rank in RANKS[: choices.shape[1]]], axis=0)
            return choices[np.arange(len(x)), ranks]

        named, chosen = naming.predict(self._x[held]), picked(self._x[held], self._choices[held])
        better = np.mean(named == self._truth[held]) > np.mean(chosen == self._truth[held])
        return naming.predict(x) if better else picked(x, choices)

    def _perturbations(self, fit: _Fit, x: np.ndarray, budget: float) -> np.ndarray | None:
        y = self._answers[ATTACK]
        if (y[self._train] == NONE).all():
            return None
        model = fit(self._x[self._train], y[self._train], self._seed)
        attacks, harmless = model.classes_ != NONE, self._held[y[self._held] == NONE]
        scores = model.predict_proba(self._x[harmless])[:, attacks].sum(axis=1) if len(harmless) else []
        threshold = alarm_threshold([[score, 1] for score in sorted(scores, reverse=True)], budget)
        return model.classes_[decide(model.predict_proba(x), attacks.tolist(), threshold)]
