"""Whether the evidence tells the classes apart at all, once the leaks are gone."""

import numpy as np

from evidencekit.cases import Decision
from evidencekit.tables.arrays import thinned
from evidencekit.tables.baselines import Baselines
from evidencekit.tables.encoder import Encoded, Encoder
from evidencekit.tables.splits import TRAIN, VALIDATION

_MOST_ROWS = 50_000
_CHANCE = 0.55
_FAIR = 0.7
"""An AUC this high is not called chance, even where validation has too few cases to prove it."""


def chance_auc(encoder: Encoder, encoded: Encoded, side: np.ndarray, decision: Decision, seed: int) -> float | None:
    """Boosting's validation AUC if it is no better than chance; `None` if the evidence carries a signal.

    One small tree on the bands settles most tables, so boosting on every column is fitted only where that fails.
    """
    from sklearn.tree import DecisionTreeClassifier

    y = encoded.rows.classes(decision.labels)
    taught, index = (thinned((side == split) & (y >= 0), y, _MOST_ROWS) for split in (TRAIN, VALIDATION))
    if len(np.unique(y[index])) < 2:
        return None
    known, held = (encoded.patterns[encoded.pattern[at]] for at in (taught, index))
    tree = DecisionTreeClassifier(max_leaf_nodes=64, min_samples_leaf=5, class_weight="balanced", random_state=seed)
    if against_chance(y[index], tree.fit(known, y[taught]).predict_proba(held))[1]:
        return None
    train = np.bincount(taught, minlength=len(y)) > 0
    fitted = Baselines(encoder.candidates, encoder.benign, encoded.rows, train, decision.labels, seed)
    boosted = fitted.boosting(encoded.rows, index)
    auc, better = against_chance(y[index], boosted)
    return None if better else auc


def against_chance(y: np.ndarray, probabilities: np.ndarray) -> tuple[float, bool]:
    """The mean AUC of each class against the rest, and whether that of any class is fair or clearly above chance."""
    from sklearn.metrics import roc_auc_score

    classes, counts = np.unique(y, return_counts=True)
    aucs = np.array([roc_auc_score(y == k, probabilities[:, k]) for k in classes])
    # The standard error of an AUC when scores are random (Mann-Whitney).
    errors = np.sqrt((len(y) + 1) / (12 * counts * (len(y) - counts)))
    return float(aucs.mean()), bool((aucs > np.clip(0.5 + 2.5 * errors, _CHANCE, _FAIR)).any())
