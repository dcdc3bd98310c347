"""Small regression trees on banded columns, grown from histograms.

The splits are those of scikit-learn's `DecisionTreeRegressor`, which sorts every column again at every node. Its
histogram trees have one output, and these need one for each class.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csc_array

LEAVES, FEWEST_ROWS = 20, 5


@dataclass(frozen=True)
class Split:
    column: int
    threshold: float
    gain: float
    """The fall in the weighted squared error, over all outputs."""


@dataclass(frozen=True)
class _Leaf:
    fitted: np.ndarray
    others: np.ndarray
    sums: np.ndarray
    """Of each output, the weight and the rows, up to and including each bin of its column."""
    bin: int
    gain: float


class Grower:
    def __init__(self, x: np.ndarray) -> None:
        """`x` holds whole numbers from -1."""
        self._columns = np.ascontiguousarray(x.T, dtype=np.int16)
        sizes = self._columns.max(axis=1).astype(int) + 2
        self._starts, self._owner = np.cumsum(sizes) - sizes, np.repeat(np.arange(len(sizes)), sizes)
        self._bins = np.ascontiguousarray(self._columns.T + 1 + self._starts, dtype=np.int32)
        self._ones, self._ends = np.ones(x.size), np.arange(len(x) + 1, dtype=np.int32) * x.shape[1]

    def grow(self, targets: np.ndarray, weight: np.ndarray, fitted: np.ndarray) -> tuple[np.ndarray, list[Split]]:
        """The leaf of every row, and the splits. Only the rows marked in `fitted` shape the tree."""
        stats = np.column_stack([targets * weight[:, None], weight, np.ones(len(weight))])
        rows = np.flatnonzero(fitted)
        leaves, splits = [_leaf(rows, np.flatnonzero(~fitted), self._sums(stats, rows))], []
        while len(leaves) < LEAVES and (best := max(leaves, key=lambda leaf: leaf.gain)).gain > 1e-12:
            column = int(self._owner[best.bin])
            values = self._columns[column].take(best.fitted)
            low = values < best.bin - self._starts[column]
            threshold = (int(values[low].max()) + int(values[~low].min())) / 2
            beside = self._columns[column].take(best.others) <= threshold
            sides = [(best.fitted[low], best.others[beside]), (best.fitted[~low], best.others[~beside])]
            small, large = sorted(sides, key=lambda side: len(side[0]))
            sums = self._sums(stats, small[0])
            leaves = [leaf for leaf in leaves if leaf is not best]
            leaves += [_leaf(*small, sums), _leaf(*large, best.sums - sums)]
            splits.append(Split(column, threshold, best.gain))
        which = np.empty(len(weight), np.intp)
        for at, leaf in enumerate(leaves):
            which[leaf.fitted] = which[leaf.others] = at
        return which, splits

    def _sums(self, stats: np.ndarray, rows: np.ndarray) -> np.ndarray:
        bins = self._bins.take(rows, axis=0).ravel()
        marks = csc_array((self._ones[: len(bins)], bins, self._ends[: len(rows) + 1]), (len(self._owner), len(rows)))
        counted = np.ascontiguousarray((marks @ stats.take(rows, axis=0)).T)
        # Each column's bins add up to the same, so taking that off at its start makes one running sum do for all.
        counted[:, self._starts[1:]] -= np.add.reduceat(counted, self._starts, axis=1)[:, :-1]
        return np.cumsum(counted, axis=1, out=counted)


def _leaf(fitted: np.ndarray, others: np.ndarray, low: np.ndarray) -> _Leaf:
    whole = low[:, -1:]
    high = whole - low
    with np.errstate(divide="ignore", invalid="ignore"):
        scores = np.einsum("ij,ij->j", low[:-2], low[:-2]) / low[-2]
        scores += np.einsum("ij,ij->j", high[:-2], high[:-2]) / high[-2]
    scores[np.minimum(low[-1], high[-1]) < FEWEST_ROWS] = -np.inf
    best = int(scores.argmax())
    return _Leaf(fitted, others, low, best, float(scores[best] - (whole[:-2] ** 2).sum() / whole[-2, 0]))
