"""Boosted trees scored on folds that they did not see: the measure by which features and their cuts are chosen."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import csc_array

from evidencekit.tables.trees import FEWEST_ROWS, LEAVES, Grower, Split

FOLDS = 4


@dataclass(frozen=True)
class Problem:
    x: np.ndarray
    """A column for each numeric feature, holding how many of its cuts lie below the value, and one for each level."""
    owner: np.ndarray
    plain: Sequence[int]
    """For each feature, the one that is its column as read. That wins a near tie, being easier to check."""
    y: np.ndarray
    weight: np.ndarray
    held: np.ndarray
    """For each fold, the rows that it holds out."""
    seed: int


@dataclass(frozen=True)
class Fit:
    scores: np.ndarray
    """Logits of every row under each fold's trees."""
    losses: np.ndarray
    """Each fold's part of the loss on held-out rows."""

    @property
    def loss(self) -> float:
        return float(self.losses.sum())

    def gain_over(self, other: Fit) -> float:
        """The fall in loss, where no fold counts for more than the next best.

        What is true of attacks helps both where it is learnt and where it is used. A column that only tells one
        recording from another can help a single fold by luck.
        """
        gains = np.sort(other.losses - self.losses)
        return float(gains[:-1].sum() + gains[-2])


def _softmax(scores: np.ndarray) -> np.ndarray:
    """Boosting keeps scores small, so they need no shift; and a product sums a short axis faster than `sum` does."""
    odds = np.exp(scores)
    return odds / (odds @ np.ones(odds.shape[-1]))[..., None]


def boost(
    problem: Problem, grower: Grower, scores: np.ndarray, fitted: np.ndarray, rounds: int
) -> tuple[np.ndarray, list[Split]]:
    """Newton boosting with one tree a round for all classes, which keeps the cost flat in their number."""
    weight, splits = problem.weight * fitted, []
    for _ in range(rounds):
        p = _softmax(scores)
        leaves, made = grower.grow(problem.y - p, problem.weight, fitted)
        members = csc_array((weight, leaves, np.arange(len(leaves) + 1)))
        steps = members @ (problem.y - p) / (members @ (p * (1 - p)) + 1)
        scores = scores + 0.5 * np.clip(steps, -3, 3).take(leaves, axis=0)
        splits += made
    return scores, splits


def _held_out(problem: Problem, scores: np.ndarray) -> np.ndarray:
    return (_softmax(scores) * problem.held[..., None]).sum(axis=0)


def fit_folds(problem: Problem, x: np.ndarray, start: np.ndarray, rounds: int) -> Fit:
    grower = Grower(x)
    folds = zip(start, problem.held, strict=True)
    scores = np.stack([boost(problem, grower, scores, ~held, rounds)[0] for scores, held in folds])
    # The Brier score is bounded, so one odd run among the folds cannot decide alone.
    errors = ((_softmax(scores) - problem.y) ** 2).sum(axis=2) * problem.held
    return Fit(scores, np.average(errors, axis=1, weights=problem.weight))


def fit_prior(problem: Problem) -> Fit:
    shares = np.average(problem.y, axis=0, weights=problem.weight)
    return fit_folds(
        problem, problem.x[:, :1], np.broadcast_to(np.log(shares), (len(problem.held), *problem.y.shape)), 0
    )


def merits(problem: Problem, fit: Fit, pool: np.ndarray, seed: int, trees: int) -> np.ndarray:
    """How much each feature of `pool` explains of what `fit` gets wrong."""
    from sklearn.tree import DecisionTreeRegressor

    columns = np.flatnonzero(np.isin(problem.owner, pool))
    x, residuals = problem.x[:, columns], problem.y - _held_out(problem, fit.scores)
    merit = np.zeros(problem.owner.max() + 1)

    def grown(k: int) -> Any:
        settings = {"max_leaf_nodes": LEAVES, "min_samples_leaf": FEWEST_ROWS, "max_features": 0.3}
        return DecisionTreeRegressor(**settings, random_state=seed + k).fit(x, residuals, problem.weight).tree_

    with ThreadPoolExecutor() as threads:
        for nodes in threads.map(grown, range(trees)):
            mass, splits = nodes.impurity * nodes.weighted_n_node_samples, nodes.children_left >= 0
            gain = mass - mass[nodes.children_left] - mass[nodes.children_right]
            np.add.at(merit, problem.owner[columns[nodes.feature[splits]]], gain[splits])
    return merit


def folds_of(y: np.ndarray, units: np.ndarray, rng: np.random.Generator | None) -> np.ndarray:
    """Whole units in folds, shared out among those with the same rarest class: at random, or without `rng` in order."""
    _, unit = np.unique(units, return_inverse=True)
    if unit.max() + 1 < FOLDS:
        unit = np.arange(len(y))
    rarest = np.full(unit.max() + 1, np.inf)
    np.minimum.at(rarest, unit, np.bincount(y)[y] + y / (y.max() + 1))
    if rng is None:
        in_order = (pl.int_range(pl.len()) * FOLDS // pl.len()).over("rarest")
        fold = pl.DataFrame({"rarest": rarest}).select(in_order).to_series().to_numpy()
    else:
        fold = np.lexsort((rng.random(len(rarest)), rarest)).argsort() % FOLDS
    return fold[unit] == np.arange(FOLDS)[:, None]
