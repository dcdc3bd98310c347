"""How far a row lies from the nearest of some known rows, over every column and not only the chosen evidence.

A classifier gives every row one of its answers. This is what notices a row that belongs to none of them.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import polars as pl
from sklearn.cluster import kmeans_plusplus
from sklearn.metrics import pairwise_distances_argmin_min

from evidencekit.tables.benign import Benign
from evidencekit.tables.derive import Feature, derive
from evidencekit.tables.familiar import closed_levels
from evidencekit.tables.rows import Rows
from evidencekit.tables.spec import Spec

_NOISE = 0.5
"""Departures smaller than this count as none, or the noise of many columns would drown a large one in a few."""
_UNSEEN = 4.0
_MOST_REFERENCES, _MOST_NUMBERS, _SAMPLE = 1000, 100_000, 20_000


@dataclass(frozen=True)
class Axis:
    """A feature as a departure from benign: a number by its deviations, on a log scale, and a level by its rarity."""

    feature: Feature
    centre: float
    scale: float
    rarity: dict[str, float] | None

    def departures(self, values: pl.Series) -> np.ndarray:
        if self.rarity is not None:
            unseen = max(self.rarity.values()) + _UNSEEN
            raw = values.replace_strict(self.rarity, default=unseen, return_dtype=pl.Float64).to_numpy()
        else:
            raw = np.arcsinh((values.to_numpy() - self.centre) / self.scale)
        return np.where(values.is_null().to_numpy(), 0, np.sign(raw) * np.maximum(np.abs(raw) - _NOISE, 0))


def fit_axes(rows: Rows, usual: np.ndarray, spec: Spec, benign: Benign) -> list[Axis]:
    """An axis for each column, fitted on the rows marked `usual`. A counter counts by its steps."""
    features = [Feature("gap", tuple(spec.time))] if spec.time and not any(map(spec.leaves_out, spec.time)) else []
    for name in rows.values:
        by_type = {
            "number": ["offset" if name in benign.by_entity else "value"],
            "counter": ["step"] * bool(spec.time or spec.entity),
            "category": ["value", *["odd"] * (name in benign.by_entity)],
        }
        features += [Feature(how, (name,)) for how in by_type[str(spec.columns[name].type)]]
    features = [feature for feature in features if not spec.leaves_out(feature.id)]
    axes = []
    for feature, values in zip(features, derive(rows, features, benign), strict=True):
        known = values.filter(usual).drop_nulls()
        if len(known) and known.dtype != pl.String:
            low, centre, high = np.quantile(known.to_numpy(), [0.1, 0.5, 0.9], method="nearest").tolist()
            scale = (high - low) / 2.56 or float(known.to_numpy().std()) or abs(centre) / 100 or 0.01
            axes.append(Axis(feature, centre, scale, None))
        elif len(known) and closed_levels(known):
            counts = dict(known.alias("level").value_counts().sort("level").iter_rows())
            most = max(counts.values())
            axes.append(Axis(feature, 0, 1, {level: float(np.log(most / n)) / 2 for level, n in counts.items()}))
    return axes


def points(axes: list[Axis], rows: Rows, benign: Benign) -> np.ndarray:
    """A row for each of `rows`, with its departure along each axis."""
    placed = np.zeros((len(rows), max(1, len(axes))), dtype=np.float32)
    for at, (axis, values) in enumerate(zip(axes, derive(rows, [axis.feature for axis in axes], benign), strict=True)):
        placed[:, at] = axis.departures(values)
    return placed


@dataclass(frozen=True)
class Cloud:
    """Some known rows as points, and the distances from those of held-out rows of the same kind, in order."""

    references: list[list[float]]
    held_out: list[float]

    @classmethod
    def of(cls, known: np.ndarray, held_out: np.ndarray, seed: int) -> Cloud:
        rng = np.random.default_rng(seed)
        distinct = np.unique(rng.permutation(known)[:_SAMPLE].astype(float).round(2), axis=0)
        most = min(_MOST_REFERENCES, max(50, _MOST_NUMBERS // known.shape[1]))
        if len(distinct) > most:
            # Seeding for k-means spreads its picks out, so that a rare but harmless state keeps a reference.
            distinct = kmeans_plusplus(distinct, most, random_state=seed, n_local_trials=1)[0]
        distances = cls(distinct.tolist(), []).nearest(rng.permutation(held_out)[:_SAMPLE])[1]
        return cls(distinct.tolist(), np.sort(distances).tolist())

    def nearest(self, placed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The position of each point's nearest reference, and its distance."""
        which, distances = pairwise_distances_argmin_min(placed.astype(float), np.array(self.references))
        return which, distances.round(3)

    def threshold(self, rate: float) -> float:
        """The distance that at most this share of held-out rows pass. Rounding the references moves a row a little."""
        return max(0.5, self.held_out[-1 - int(rate * len(self.held_out))])


@dataclass(frozen=True)
class Novelty:
    """The harmless training rows and the attacks, each as a cloud. One without validation rows is `None`."""

    axes: list[Axis]
    harmless: Cloud | None
    attacks: Cloud | None

    def unlike(self, placed: np.ndarray, attack: np.ndarray) -> np.ndarray:
        """Whether each point is far from all training rows on the side of its verdict: attack, or not."""
        far = np.zeros(len(placed), bool)
        for cloud, side, rate in ((self.harmless, ~attack, 0.015), (self.attacks, attack, 0.05)):
            if cloud and side.any():
                far[side] = cloud.nearest(placed[side])[1] > cloud.threshold(rate)
        return far


def fit_novelty(
    rows: Rows, train: np.ndarray, validation: np.ndarray, spec: Spec, benign: Benign, seed: int
) -> Novelty:
    kinds = {name: known.kind for name, known in spec.classes.items()}
    kind = rows.about["label"].replace_strict(kinds, default="").to_numpy()
    axes = fit_axes(rows, train & (kind == "benign"), spec, benign)
    placed = points(axes, rows, benign)
    harmless, attacks = (
        Cloud.of(placed[train & side], placed[validation & side], seed)
        if (train & side).any() and (validation & side).any()
        else None
        for side in (kind != "attack", kind == "attack")
    )
    return Novelty(axes, harmless, attacks)
