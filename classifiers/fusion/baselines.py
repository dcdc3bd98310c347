"""What fusion has to beat: gradient boosting on the same windows, laid out flat."""

from functools import reduce

import numpy as np
from scipy.sparse import coo_array

from evidencekit.tables.arrays import in_blocks
from evidencekit.tables.baselines import fit_boosting

from .training import Lesson
from .windows import Windows

_MOST_WORDS, _MOST_CELLS = 200, 15_000_000
_REPEATED = ("", "mean", "peak", "offset")
"""The means of these over a window say what those of the values do."""


def flattened(windows: Windows, index: np.ndarray) -> np.ndarray:
    """For each window: its latest row, its mean row, its neighbours' mean row, and how often it has each word."""
    past = windows.past(index)
    derivations = np.array([how for one in windows.layout.modalities for how in one.derivations])
    parts, averaged = [windows.values[index][:, derivations != ""]], ~np.isin(derivations, _REPEATED)
    for rows in [past] * (past.shape[1] > 1) + ([windows.neighbours[index]] if windows.layout.wiring else []):
        total = reduce(np.add, (windows.values[column][:, averaged] for column in rows.T))
        parts.append(total / (rows >= 0).sum(axis=1, keepdims=True).clip(1))
    for name, tokens in windows.tokens.items():
        uses = windows.uses[name]
        words = np.argsort(-uses[1:], kind="stable")[: min(_MOST_WORDS, np.count_nonzero(uses[1:]))] + 1
        said = tokens[past].reshape(len(index), -1)
        window, at = np.nonzero(said)
        counts = coo_array((np.ones(len(at)), (window, said[window, at])), (len(index), len(uses)))
        parts.append(counts.tocsc()[:, words].toarray())
    return np.hstack(parts, dtype=np.float32)


def affordable(lesson: Lesson) -> np.ndarray:
    """As many training windows as boosting fits in about the time that the compact detector takes."""
    return lesson.sample(_MOST_CELLS // flattened(lesson.windows, lesson.train[:1]).shape[1])


def boosting(lesson: Lesson, fitted: np.ndarray, index: np.ndarray, seed: int) -> np.ndarray:
    """Its probabilities for the windows at `index`, once fitted on those at `fitted`."""
    windows = lesson.windows
    model = fit_boosting(flattened(windows, fitted), lesson.classes[fitted], seed)
    return np.concatenate([model.predict_proba(flattened(windows, block)) for block in in_blocks(index)])
