"""How far a row lies from the nearest of some known rows, over every column and not only the chosen evidence.

A classifier gives every row one of its answers. This is what notices a row that belongs to none of them.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from evidencekit.tables.arrays import MOST_FITTED, coded, thinned
from evidencekit.tables.benign import Benign
from evidencekit.tables.derive import Feature, derive
from evidencekit.tables.familiar import closed_levels
from evidencekit.tables.rows import Rows
from evidencekit.tables.spec import Spec

_NOISE = 0.5
"""Departures smaller than this count as none, or the noise of many columns would drown a large one in a few."""
_UNSEEN = 4.0
_AT_ONCE = 512
_MOST_REFERENCES, _MOST_NUMBERS, _SAMPLE = 500, 100_000, 20_000
_DOUBTED_HARMLESS, _DOUBTED_ATTACKS = 0.02, 0.05


@dataclass(frozen=True)
class Axis:
    """A feature as a departure from benign: a number by its deviations, on a log scale, and a level by its rarity."""

    feature: Feature
    centre: float
    scale: float
    rarity: dict[str, float] | None

    def departures(self, values: pl.Series) -> np.ndarray:
        if self.rarity is not None:
            unseen, (levels, which) = max(self.rarity.values()) + _UNSEEN, coded(values)
            raw = np.array([*(self.rarity.get(level, unseen) for level in levels.to_list()), np.nan])[which]
        else:
            raw = np.arcsinh((values.to_numpy() - self.centre) / self.scale)
        return np.where(np.isnan(raw), 0, np.sign(raw) * np.maximum(np.abs(raw) - _NOISE, 0))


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
    for feature, values in zip(features, derive(rows, features, benign, thinned(usual)), strict=True):
        # A sample would miss the rare levels, which are not new.
        known = (rows.values[feature.columns[0]].filter(usual) if values.dtype == pl.String else values).drop_nulls()
        if len(known) and known.dtype != pl.String:
            low, centre, high = np.quantile(known.to_numpy(), [0.1, 0.5, 0.9], method="nearest").tolist()
            scale = (high - low) / 2.56 or float(known.to_numpy().std()) or abs(centre) / 100 or 0.01
            axes.append(Axis(feature, centre, scale, None))
        elif len(known) and closed_levels(known):
            counts = dict(known.alias("level").value_counts().sort("level").iter_rows())
            most = max(counts.values())
            axes.append(Axis(feature, 0, 1, {level: float(np.log(most / n)) / 2 for level, n in counts.items()}))
    return axes


def points(axes: Sequence[Axis], values: Iterable[pl.Series], rows: int) -> np.ndarray:
    """The departure of each row along each axis. `values` has each axis's feature."""
    placed = np.zeros((rows, max(1, len(axes))), dtype=np.float32)
    for at, (axis, own) in enumerate(zip(axes, values, strict=True)):
        placed[:, at] = axis.departures(own)
    return placed


@dataclass(frozen=True)
class Tail:
    """The top of a sample, taken to fall off exponentially past its highest value."""

    highest: float
    decay: float
    size: int

    @classmethod
    def of(cls, values: np.ndarray) -> Tail:
        top = np.sort(values)[-max(2, len(values) // 10) :]
        return cls(float(top[-1]), float(np.sum(top - top[0]) / max(1, len(top) - 1)), len(values))

    def beyond(self, rate: float) -> float:
        """What new values pass at this rate, where that is too rare for the sample to show."""
        return self.highest + self.decay * max(0, -float(np.log(max(rate, 1e-9) * self.size)))


@dataclass(frozen=True)
class Cloud:
    """Some known rows as points, and the distances from those of held-out rows of the same kind, in order."""

    references: list[list[float]]
    held_out: list[float]
    leaning: list[float] = field(default_factory=list)
    """A direction in which straying from the nearest reference counts for more."""

    @classmethod
    def of(cls, known: np.ndarray, seed: int) -> Cloud:
        from sklearn.cluster import KMeans, kmeans_plusplus

        distinct = np.unique(_some(known, seed).astype(float).round(2), axis=0)
        most = min(_MOST_REFERENCES, max(50, _MOST_NUMBERS // known.shape[1]))
        if len(distinct) > most:
            # The seeds are spread out, so that a rare state keeps a reference. The means then shed the seeds' noise.
            seeds = kmeans_plusplus(distinct, most, random_state=seed, n_local_trials=1)[0]
            with threadpool_limits(1, "openmp"):
                distinct = KMeans(most, init=seeds, max_iter=10).fit(distinct).cluster_centers_.round(2)
        return cls(distinct.tolist(), [])

    @cached_property
    def centres(self) -> np.ndarray:
        return np.array(self.references)

    def strays(self, placed: np.ndarray) -> np.ndarray:
        """Each point less its nearest reference."""
        sizes = np.einsum("ij,ij->i", self.centres, self.centres)
        blocks = np.array_split(placed, len(placed) // _AT_ONCE + 1)
        return placed - self.centres[np.concatenate([(sizes - 2 * b @ self.centres.T).argmin(axis=1) for b in blocks])]

    def distances(self, placed: np.ndarray) -> np.ndarray:
        strays = self.strays(placed)
        leaned = np.maximum(strays @ self.leaning, 0) if self.leaning else 0
        return (np.linalg.norm(strays, axis=1) + leaned).round(3)

    def leaning_towards(self, others: np.ndarray, own: np.ndarray, seed: int) -> Cloud:
        """New attacks often share a trait with known ones, so the way in which those stray from here counts for more.

        The direction is that of a logistic regression, and weighs as much in the end as the plain distance does.
        """
        from sklearn.linear_model import LogisticRegression

        strays = [self.strays(_some(placed, seed)) for placed in (own, others)]
        x = np.concatenate(strays)
        x, y = np.column_stack([x, np.linalg.norm(x, axis=1)]), np.arange(len(x)) >= len(strays[0])
        with threadpool_limits(1, "openmp"):
            # Light rows make a strong penalty.
            weights = LogisticRegression(max_iter=1000).fit(x, y, np.full(len(x), 20 / len(x))).coef_[0]
        spread = (x[~y] @ weights).std() / max(x[~y, -1].std(), 1e-9)
        lean = weights[:-1] / (max(weights[-1], 0) + spread + 1e-9)
        return replace(self, leaning=lean.round(4).tolist())

    def measured(self, held_out: np.ndarray, seed: int) -> Cloud:
        return replace(self, held_out=np.sort(self.distances(_some(held_out, seed))).tolist())

    def threshold(self, rate: float) -> float:
        """The distance that this share of new rows should pass. Rounding the references moves a row a little."""
        passing = int(rate * len(self.held_out))
        return max(0.5, self.held_out[-1 - passing] if passing else Tail.of(np.array(self.held_out)).beyond(rate))


def _some(placed: np.ndarray, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(placed)[:_SAMPLE]


@dataclass(frozen=True)
class Novelty:
    """The harmless training rows and the attacks, each as a cloud. One without validation rows is `None`."""

    axes: list[Axis]
    harmless: Cloud | None
    attacks: Cloud | None

    def place(self, rows: Rows, benign: Benign, index: np.ndarray) -> np.ndarray:
        return points(self.axes, derive(rows, [axis.feature for axis in self.axes], benign, index), len(index))

    def unlike(self, placed: np.ndarray, attack: np.ndarray) -> np.ndarray:
        """Whether each point is far from all training rows on the side of its verdict: attack, or not."""
        far = np.zeros(len(placed), bool)
        for cloud, side, rate in (
            (self.harmless, ~attack, _DOUBTED_HARMLESS),
            (self.attacks, attack, _DOUBTED_ATTACKS),
        ):
            if cloud and side.any():
                far[side] = cloud.distances(placed[side]) > cloud.threshold(rate)
        return far


def fit_novelty(
    rows: Rows, train: np.ndarray, validation: np.ndarray, spec: Spec, benign: Benign, seed: int
) -> Novelty:
    usual, attack = (rows.labelled(spec.of_kind(kind)) for kind in ("benign", "attack"))
    novelty = Novelty(fit_axes(rows, train & usual, spec, benign), None, None)
    # A cloud is made of a sample anyway, so of a large table only some rows of each part are placed.
    most = _SAMPLE if len(rows) > MOST_FITTED else None
    parts = [thinned(split & side, most=most) for split in (train, validation) for side in (attack, ~attack)]
    index = np.sort(np.concatenate(parts))
    placed = novelty.place(rows, benign, index)
    train, validation, attack = train[index], validation[index], attack[index]

    def cloud(side: np.ndarray, towards: np.ndarray | None = None) -> Cloud | None:
        known, held_out = placed[train & side], placed[validation & side]
        if not len(known) or not len(held_out):
            return None
        made = Cloud.of(known, seed)
        if towards is not None and len(towards):
            made = made.leaning_towards(towards, known, seed)
        return made.measured(held_out, seed)

    return replace(novelty, harmless=cloud(~attack, placed[train & attack]), attacks=cloud(attack))
