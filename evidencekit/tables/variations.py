"""Combinations of evidence that the training rows lack, answered by trees fitted on the ones that they have.

A small language model learns the prompts that it is shown and guesses wildly between them, which is where a new
incident, an ablation or a counterfactual falls. Trees guess well there, so they supply the missing answers.
"""

import numpy as np
from threadpoolctl import threadpool_limits

from evidencekit.cases import Statements, Variation
from evidencekit.tables.encoder import Encoder

_DRAWS = 8000
_SWAPPED, _ABLATED = 0.25, 0.05
"""The chances that an item takes its band from a second case, and that it becomes typical."""


def mix(
    encoder: Encoder, patterns: np.ndarray, counts: np.ndarray, size: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct patterns among `size` that are made up from the given ones, and how often each was made."""
    rng = np.random.default_rng(seed)
    # Rare classes and rare patterns are varied more often than their share.
    chance = np.sqrt(counts @ np.maximum(counts.sum(axis=0), 1) ** -0.5)
    own, other = patterns[rng.choice(len(patterns), (2, size), p=chance / chance.sum())]
    swapped = np.where(rng.random(own.shape) < _SWAPPED, other, own)
    mixed = np.where(rng.random(own.shape) < _ABLATED, np.array([item.typical for item in encoder.items]), swapped)
    return np.unique(mixed, axis=0, return_counts=True)


def vary(encoder: Encoder, patterns: np.ndarray, counts: np.ndarray, seed: int) -> dict[Statements, Variation]:
    """`counts[i]` holds the training cases of each answer whose bands are `patterns[i]`. Those are answered too."""
    made, draws = mix(encoder, patterns, counts, _DRAWS, seed)
    asked, draws = np.concatenate([patterns, made]), np.r_[np.zeros(len(patterns), int), draws]
    answers = imitate(patterns, counts, asked, [item.levels is not None for item in encoder.items], seed)
    # Patterns read the same once the token budget has shed the items in which they differ.
    alike: dict[Statements, list[int]] = {}
    for at, said in enumerate(encoder.prompts(asked)):
        alike.setdefault(said, []).append(at)
    return {said: Variation(answers[at].mean(axis=0).tolist(), int(draws[at].sum())) for said, at in alike.items()}


def imitate(
    patterns: np.ndarray, counts: np.ndarray, asked: np.ndarray, categories: list[bool], seed: int
) -> np.ndarray:
    """The mean of shallow boosted trees and a forest. Both spread their splits over items, so none decides alone."""
    from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier

    at, y = np.nonzero(counts)
    boosted = HistGradientBoostingClassifier(
        max_iter=200,
        max_depth=4,
        max_features=0.3,
        min_samples_leaf=1,
        l2_regularization=1.0,
        categorical_features=categories,
        early_stopping=False,
        random_state=seed,
    )
    forest = ExtraTreesClassifier(min_weight_fraction_leaf=min(0.5, 2 / counts.sum()), random_state=seed)
    answers = np.zeros((len(asked), counts.shape[1]))
    # The tables are small, and OpenMP threads would spend longer waiting than working.
    with threadpool_limits(1, "openmp"):
        for trees in (boosted, forest):
            trees.fit(patterns[at], y, sample_weight=counts[at, y])
            answers[:, trees.classes_] += trees.predict_proba(asked) / 2
    return answers
