"""A small network that sums up many numbers in a few, since a prompt has room for only a few."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, fields
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save
from scipy.special import ndtri, softmax

from evidencekit.errors import InputError

if TYPE_CHECKING:
    from sklearn.neural_network import MLPClassifier

_FOLDS, _HIDDEN, _MOST_ROWS, _QUANTILES = 4, 128, 40_000, 101
_UPDATES = 5000
_ABSENT = -30.0


@dataclass(frozen=True)
class Meter:
    """A small network for each fold of the training rows, on normal scores. New rows get the mean of all."""

    quantiles: np.ndarray
    usual: np.ndarray
    """Each input's median on clean rows."""
    hidden: np.ndarray
    output: np.ndarray
    """Each layer is by fold, and has its biases as a last row."""

    def by_fold(self, values: np.ndarray) -> np.ndarray:
        x = _in_pieces(normal_scores(values, self.quantiles), (self.hidden.shape[1] - 1) // values.shape[1])
        hidden = np.maximum(x @ self.hidden[:, :-1] + self.hidden[:, -1:], 0)
        return softmax(hidden @ self.output[:, :-1] + self.output[:, -1:], axis=2)

    def read(self, values: np.ndarray, folds: np.ndarray | None = None) -> np.ndarray:
        """Probabilities. A training row, which has a fold from 0 up, is read by the network that did not see it."""
        parts = []
        for at in np.array_split(np.arange(len(values)), 1 + len(values) // 8192):
            each, own = self.by_fold(values[at]), np.full(len(at), -1) if folds is None else folds[at]
            parts.append(np.where(own[:, None] < 0, each.mean(axis=0), each[own, np.arange(len(at))]))
        return np.concatenate(parts)

    def occluded(self, row: np.ndarray) -> np.ndarray:
        """The reading of one row, and then its reading with each input in turn at its usual value."""
        return self.read(np.vstack([row, np.where(np.eye(len(row), dtype=bool), self.usual, row)]))


def marks_of(values: np.ndarray) -> np.ndarray:
    """The quantiles of each column. One that is all blank has zeros."""
    filled = np.where(np.isnan(values).all(axis=0), 0, values)
    return np.nanquantile(filled, np.linspace(0, 1, _QUANTILES), axis=0).T


def normal_scores(values: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """Blanks take the median. A value that many rows share takes the middle of their ranks."""
    ranks = np.linspace(0.002, 0.998, quantiles.shape[1])
    columns = [
        np.interp(column, marks, ranks) - np.interp(-column, -marks[::-1], -ranks[::-1])
        for column, marks in zip(values.T, quantiles, strict=True)
    ]
    return np.nan_to_num(ndtri(np.column_stack(columns) / 2)).astype(np.float32)


def _in_pieces(scores: np.ndarray, pieces: int) -> np.ndarray:
    """A ramp for each stretch of a score's range, which lets a network set thresholds as readily as a tree does."""
    if pieces == 1:
        return scores
    edges = np.linspace(-2.5, 2.5, pieces + 1).tolist()
    return np.hstack([np.clip((scores - low) / (high - low), 0, 1) - 0.5 for low, high in pairwise(edges)])


def deal_folds(units: np.ndarray, train: np.ndarray, seed: int) -> np.ndarray:
    """A fold for each training row, the same within a unit, and -1 for the others."""
    _, unit = np.unique(units[train], return_inverse=True)
    unit = unit if unit.max() + 1 >= _FOLDS else np.arange(len(unit))
    folds = np.full(len(units), -1)
    folds[train] = (np.random.default_rng(seed).permutation(unit.max() + 1) % _FOLDS)[unit]
    return folds


def network(x: np.ndarray, y: np.ndarray, seed: int, ramps: bool = False) -> MLPClassifier:
    """It takes about as many updates whatever the number of rows.

    The penalty keeps one network about as sure as the mean of several, so that new rows read as training rows did.
    Ramps are smaller than scores, and need larger weights.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.neural_network import MLPClassifier

    epochs, (penalty, rate) = int(np.clip(_UPDATES * 200 // len(y), 10, 400)), (0.05, 1e-3) if ramps else (0.1, 5e-4)
    model = MLPClassifier((_HIDDEN,), alpha=penalty, learning_rate_init=rate, max_iter=epochs, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return model.fit(x, y)


def fit_meter(
    values: np.ndarray, y: np.ndarray, answers: int, folds: np.ndarray, usual: np.ndarray, seed: int, pieces: int = 1
) -> Meter:
    kept = np.random.default_rng(seed).permutation(np.flatnonzero(folds >= 0))[:_MOST_ROWS]
    quantiles, y, folds = marks_of(values[kept]), y[kept], folds[kept]
    x = _in_pieces(normal_scores(values[kept], quantiles), pieces)
    hidden = np.zeros((_FOLDS, x.shape[1] + 1, _HIDDEN), np.float32)
    output = np.zeros((_FOLDS, _HIDDEN + 1, answers), np.float32)
    output[:, -1] = _ABSENT
    for fold in range(_FOLDS):
        model = network(x[folds != fold], y[folds != fold], seed + fold, ramps=pieces > 1)
        hidden[fold], last = map(np.vstack, zip(model.coefs_, model.intercepts_, strict=True))
        # Of two classes, scikit-learn scores only the second.
        output[fold][:, model.classes_] = np.hstack([0 * last, last]) if len(model.classes_) == 2 else last
    return Meter(quantiles, marks_of(values[usual])[:, _QUANTILES // 2], hidden, output)


def save_meters(meters: dict[str, Meter], path: Path) -> None:
    arrays = {f"{name}.{part}": array for name, meter in meters.items() for part, array in vars(meter).items()}
    path.write_bytes(save({name: np.ascontiguousarray(array) for name, array in arrays.items()}))


def load_meters(path: Path) -> dict[str, Meter]:
    try:
        arrays = load_file(path)
        names = {name.partition(".")[0] for name in arrays}
        return {name: Meter(*(arrays[f"{name}.{part.name}"] for part in fields(Meter))) for name in names}
    except (OSError, SafetensorError, KeyError) as error:
        raise InputError(f"{path} is missing or damaged; restore it, or start a new run.") from error
