"""What fusion has to beat: gradient boosting on the same windows, laid out flat."""

from functools import reduce

import numpy as np
from scipy.sparse import coo_array

from evidencekit.tables.arrays import in_blocks, thinned
from evidencekit.tables.baselines import fit_boosting

from .training import Lesson
from .windows import Windows

_MOST_WORDS, _MOST_CELLS = 200, 25_000_000


def flattened(windows: Windows, index: np.ndarray) -> np.ndarray:
    """For each window: its latest row, its mean row, its neighbours' mean row, and how often it has each word."""
    past, kept = windows.past(index), [flag for one in windows.layout.modalities for flag in one.distinct]
    parts = [windows.values[index][:, kept]]
    groups = [past] * (past.shape[1] > 1) + ([windows.neighbours[index]] if windows.layout.wiring else [])
    for rows in groups:
        total = reduce(np.add, (windows.values[column] for column in rows.T))[:, kept]
        parts.append(total / (rows >= 0).sum(axis=1, keepdims=True).clip(1))
    for tokens in windows.tokens.values():
        uses = np.bincount(tokens.ravel())
        words = np.argsort(-uses[1:], kind="stable")[: min(_MOST_WORDS, np.count_nonzero(uses[1:]))] + 1
        said = tokens[past].reshape(len(index), -1)
        window, at = np.nonzero(said)
        counts = coo_array((np.ones(len(at)), (window, said[window, at])), (len(index), len(uses)))
        parts.append(counts.tocsc()[:, words].toarray())
    return np.hstack(parts, dtype=np.float32)


def boosting(lesson: Lesson, index: np.ndarray, seed: int) -> np.ndarray:
    """Its probabilities for the windows at `index`."""
    windows, train = lesson.windows, np.isin(np.arange(len(lesson.classes)), lesson.train)
    fitted = thinned(train, lesson.classes, _MOST_CELLS // flattened(windows, index[:1]).shape[1])
    model = fit_boosting(flattened(windows, fitted), lesson.classes[fitted], seed)
    return np.concatenate([model.predict_proba(flattened(windows, block)) for block in in_blocks(index)])
