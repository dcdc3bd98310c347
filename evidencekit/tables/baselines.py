"""What a verdict has to beat: the majority class, and gradient boosting given every raw and derived column."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from evidencekit.tables.arrays import in_blocks
from evidencekit.tables.benign import Benign
from evidencekit.tables.derive import Feature, derive
from evidencekit.tables.rows import Rows

if TYPE_CHECKING:
    from sklearn.ensemble import HistGradientBoostingClassifier

_MOST_ROWS = 200_000
# OpenMP threads spin while they wait, so with one on every core any other busy process slows a fit tenfold.
_THREADS = max(1, (os.cpu_count() or 1) // 2)


def fit_boosting(x: np.ndarray, y: np.ndarray, seed: int, **settings: Any) -> HistGradientBoostingClassifier:
    from sklearn.ensemble import HistGradientBoostingClassifier

    model = HistGradientBoostingClassifier(
        l2_regularization=1.0,
        # The library's own rule, except that its stratified hold-out fails on a class of one row.
        early_stopping="auto" if np.unique(y, return_counts=True)[1].min() > 1 else False,
        random_state=seed,
        **settings,
    )
    with threadpool_limits(min(_THREADS, 8), "openmp"):
        return model.fit(x, y)


class Baselines:
    """Both give probabilities over `labels`. They are refitted when wanted, so a run folder need not store a model."""

    def __init__(
        self, candidates: list[Feature], benign: Benign, rows: Rows, train: np.ndarray, labels: list[str], seed: int
    ) -> None:
        self._candidates, self._benign = candidates, benign
        self._levels = {
            feature.id: values.filter(train).alias("level").drop_nulls().value_counts()
            .sort(["count", "level"], descending=True)["level"][:250].to_list()
            for feature in candidates
            if feature.derivation == "value" and (values := rows.values[feature.columns[0]]).dtype == pl.String
        }  # fmt: skip
        index = np.sort(np.random.default_rng(seed).permutation(np.flatnonzero(train))[:_MOST_ROWS])
        y = rows.classes(labels)[index]
        self.shares = np.bincount(y, minlength=len(labels)) / len(y)
        x = self._matrix(rows, index)
        self._usable = ~np.isnan(x).all(axis=0)
        categorical = np.array([feature.id in self._levels for feature in candidates])
        self._model = fit_boosting(x[:, self._usable], y, seed, categorical_features=categorical[self._usable])

    def _matrix(self, rows: Rows, index: np.ndarray) -> np.ndarray:
        x = np.empty((len(index), len(self._candidates)))
        for position, values in enumerate(derive(rows, self._candidates, self._benign, index)):
            if values.name in self._levels:
                numbered = {level: k for k, level in enumerate(self._levels[values.name])}
                values = values.replace_strict(numbered, default=None, return_dtype=pl.Float64)
            x[:, position] = values.to_numpy()
        return x

    def boosting(self, rows: Rows, index: np.ndarray) -> np.ndarray:
        probabilities = np.zeros((len(index), len(self.shares)))
        probabilities[:, self._model.classes_] = np.concatenate(
            [self._model.predict_proba(self._matrix(rows, part)[:, self._usable]) for part in in_blocks(index)]
        )
        return probabilities

    def majority(self, index: np.ndarray) -> np.ndarray:
        return np.tile(self.shares, (len(index), 1))
