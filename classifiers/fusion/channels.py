"""From a column of evidence to the numbers that a network reads."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.special import ndtri

from evidencekit.tables.derive import Feature

_KNOTS, _MOST_LEVELS, _FURTHEST = 33, 24, 4.0


@dataclass(frozen=True)
class Channel:
    """A category gives a flag for each of `levels`. A number gives its rank among the training rows as a normal
    score, which is `scores` at `knots`, and then its distance from their median, which shows how far out it lies."""

    feature: Feature
    levels: list[str]
    knots: list[float]
    scores: list[float]
    spread: float
    blanks: bool
    """Whether a flag marks a blank."""

    @property
    def width(self) -> int:
        return len(self.levels) + bool(self.knots) + bool(self.spread) + self.blanks

    def read(self, values: pl.Series) -> list[np.ndarray]:
        flags = [values.is_null().to_numpy()] if self.blanks else []
        if not self.knots:
            codes = values.replace_strict(self.levels, range(len(self.levels)), default=-1).to_numpy()
            return [*(codes == at for at in range(len(self.levels))), *flags]
        x = values.to_numpy()
        found = [np.interp(x, self.knots, self.scores)]
        if self.spread:
            apart = (x - np.interp(0, self.scores, self.knots)) / self.spread
            found.append(np.clip(np.arcsinh(apart) / 2, -_FURTHEST, _FURTHEST))
        return [*(np.where(np.isnan(x), 0, one) for one in found), *flags]


def fit_channel(feature: Feature, values: pl.Series) -> Channel | None:
    """From its values on training rows. There is none for a feature that they cannot vary."""
    known, blanks = values.alias("x").drop_nulls(), values.has_nulls()
    if known.n_unique() + blanks < 2:
        return None
    if values.dtype == pl.String:
        levels = known.value_counts().sort("count", "x", descending=True)["x"][:_MOST_LEVELS].to_list()
        return Channel(feature, levels, [], [], 0.0, blanks)
    x = np.sort(known.to_numpy())
    distinct = np.unique(x)
    knots = (
        distinct if len(distinct) <= _KNOTS else np.unique(np.quantile(x, np.linspace(0, 1, _KNOTS), method="lower"))
    )
    ranks = (np.searchsorted(x, knots) + np.searchsorted(x, knots, side="right")) / (2 * len(x))
    apart = np.abs(x - np.median(x))
    spread = float(np.median(apart[apart > 0])) if len(distinct) > 2 else 0.0
    return Channel(feature, [], knots.tolist(), ndtri(ranks.clip(0.005, 0.995)).tolist(), spread, blanks)
