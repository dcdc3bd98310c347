"""The operator's tree: it imitates the model, and every step is a reading against a threshold in its own unit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product
from typing import TYPE_CHECKING

import numpy as np

from evidencekit.cases import Case, Source
from evidencekit.tables.items import Item
from evidencekit.tables.variations import imitate

if TYPE_CHECKING:
    from sklearn.tree import DecisionTreeClassifier

LEAVES = 32
_GROWN = 160
"""Leaves before pruning. Some splits pay only further down, and a tree grown straight to its size would miss them."""


@dataclass(frozen=True)
class Judged:
    """Patterns of bands, the model's verdict on each, and the number of cases that each stands for."""

    patterns: np.ndarray
    verdicts: np.ndarray
    cases: np.ndarray

    def agreement(self, rules: Rules) -> float:
        return float(self.cases @ (rules.verdicts(self.patterns) == self.verdicts) / max(1, self.cases.sum()))


@dataclass(frozen=True)
class Condition:
    """All that a path asks of one item. A number that is not blank is `above` one bound and `at_most` the other."""

    evidence: str
    name: str
    modality: str
    value: float | str | None
    unit: str
    above: float | None
    at_most: float | None
    source: Source
    text: str


@dataclass(frozen=True)
class Rules:
    """Node 0 is the root. A case goes `left` if its band of the node's item is among `bands`. A leaf has no item."""

    items: list[int | None]
    bands: list[list[int]]
    left: list[int]
    right: list[int]
    labels: list[str]

    @property
    def leaves(self) -> int:
        return self.items.count(None)

    def _walk(self, pattern: Sequence[int]) -> list[int]:
        nodes = [0]
        while (item := self.items[nodes[-1]]) is not None:
            nodes.append((self.left if pattern[item] in self.bands[nodes[-1]] else self.right)[nodes[-1]])
        return nodes

    def verdicts(self, patterns: np.ndarray) -> np.ndarray:
        nodes = np.zeros(len(patterns), int)
        for node, item in enumerate(self.items):  # Children follow their parent.
            if item is not None:
                here = np.flatnonzero(nodes == node)
                nodes[here] = np.where(
                    np.isin(patterns[here, item], self.bands[node]), self.left[node], self.right[node]
                )
        return np.array(self.labels)[nodes]

    def _allowed(self, nodes: Sequence[int], items: Sequence[Item]) -> dict[int, set[int]]:
        """The bands that a way down from the root leaves to each item that it asks about."""
        allowed: dict[int, set[int]] = {}
        for node, child in pairwise(nodes):
            at = self.items[node]
            assert at is not None
            bands = allowed.get(at, set(range(items[at].blank + 1)))
            allowed[at] = bands & set(self.bands[node]) if child == self.left[node] else bands - set(self.bands[node])
        return allowed

    def follow(self, case: Case, items: Sequence[Item]) -> tuple[list[Condition], str]:
        """The path, with the conditions on one item merged, and the label of its leaf."""
        nodes = self._walk(case.bands)
        path = [_condition(items[at], case, at, bands) for at, bands in self._allowed(nodes, items).items()]
        return path, self.labels[nodes[-1]]

    def in_words(self, items: Sequence[Item], nodes: Sequence[int] = (0,)) -> list[tuple[list[str], str]]:
        """Each leaf's conditions and label."""
        if self.items[nodes[-1]] is None:
            asked = self._allowed(nodes, items).items()
            return [([f"{items[at].name} is {items[at].within(bands)}" for at, bands in asked], self.labels[nodes[-1]])]
        return [rule for side in (self.left, self.right) for rule in self.in_words(items, (*nodes, side[nodes[-1]]))]


def _condition(item: Item, case: Case, at: int, bands: set[int]) -> Condition:
    fact, asked = case.facts[at], item.within(bands)
    if fact.value is None:
        words = "blank" if case.bands[at] == item.blank else "not yet known, and is taken as typical"
    else:
        words = fact.reading if asked == fact.reading else f"{fact.reading}, which is {asked}"
    usually = f" (usually {fact.usual_reading})" if fact.value != fact.usual else ""
    above, at_most = item.bounds(bands) if isinstance(fact.value, float) else (None, None)
    text = f"{fact.name} is {words}{usually}"
    return Condition(fact.id, fact.name, fact.modality, fact.value, fact.unit, above, at_most, fact.source, text)


def spread(judged: Judged, patterns: np.ndarray, cases: np.ndarray, items: Sequence[Item], seed: int) -> Judged:
    """Verdicts on far more patterns than the model could be asked about, guessed by boosting on those that it was."""
    categories = [item.levels is not None for item in items]
    labels, given = np.unique(judged.verdicts, return_inverse=True)
    if len(labels) == 1:
        return Judged(patterns, labels.repeat(len(patterns)), cases)
    guessed = imitate(judged.patterns, np.eye(len(labels))[given], patterns, categories, seed).argmax(axis=1)
    known = dict(zip(map(tuple, judged.patterns.tolist()), given, strict=True))
    verdicts = [known.get(tuple(pattern), guess) for pattern, guess in zip(patterns.tolist(), guessed, strict=True)]
    return Judged(patterns, labels[verdicts], cases)


def fit_rules(items: Sequence[Item], heat: np.ndarray, train: Judged, validation: Judged, seed: int) -> Rules:
    """Of several trees, the most faithful on both splits. Each may ask only about the items with the most `heat`."""
    from sklearn.tree import DecisionTreeClassifier

    ranked = np.argsort(-heat, kind="stable").tolist()
    questions = [
        (at, list(range(band + 1)) if items[at].levels is None else [band])
        for at in ranked
        for band in range(items[at].blank + 1)
    ]
    x = np.column_stack([~np.isin(train.patterns[:, at], bands) for at, bands in questions]).astype(np.float32)
    trees = []
    for share, power, criterion in product((0.6, 0.8, 1), (0.5, 0.75, 1), ("gini", "entropy")):
        hot = ranked[: int(np.ceil(share * len(items)))]
        asked = x[:, : sum(at in hot for at, _ in questions)]
        grown = DecisionTreeClassifier(criterion=criterion, max_leaf_nodes=_GROWN, random_state=seed)
        trees.append(_pruned(grown.fit(asked, train.verdicts, train.cases**power), questions))
    return max(trees, key=lambda rules: sum(side.agreement(rules) for side in (train, validation)))


def _pruned(grown: DecisionTreeClassifier, questions: Sequence[tuple[int, list[int]]]) -> Rules:
    nodes = grown.tree_
    shares = nodes.value[:, 0]
    errors = (1 - shares.max(axis=1)) * nodes.weighted_n_node_samples
    splits = prune(nodes.children_left.tolist(), nodes.children_right.tolist(), errors.tolist(), LEAVES)
    kept = sorted({0, *nodes.children_left[splits].tolist(), *nodes.children_right[splits].tolist()})
    return Rules(
        items=[questions[nodes.feature[node]][0] if node in splits else None for node in kept],
        bands=[questions[nodes.feature[node]][1] if node in splits else [] for node in kept],
        left=[kept.index(nodes.children_left[node]) if node in splits else -1 for node in kept],
        right=[kept.index(nodes.children_right[node]) if node in splits else -1 for node in kept],
        labels=grown.classes_[shares[kept].argmax(axis=1)].tolist(),
    )


def prune(left: Sequence[int], right: Sequence[int], errors: Sequence[float], leaves: int) -> list[int]:
    """The splits to keep for the least error within `leaves`, and the fewest of those. Children follow their parent.

    >>> prune([1, 3, -1, -1, -1], [2, 4, -1, -1, -1], [9, 4, 5, 0, 1], leaves=3)
    [0, 1]
    >>> prune([1, 3, -1, -1, -1], [2, 4, -1, -1, -1], [9, 4, 5, 0, 1], leaves=2)
    []
    """
    best: dict[int, dict[int, tuple[float, list[int]]]] = {}
    for node in reversed(range(len(errors))):
        options = best.setdefault(node, {1: (errors[node], [])})
        if left[node] >= 0:
            for (m, (first, a)), (n, (second, b)) in product(best[left[node]].items(), best[right[node]].items()):
                if m + n <= leaves and first + second < options.get(m + n, (np.inf,))[0]:
                    options[m + n] = first + second, [node, *a, *b]
    return min(best[0].values(), key=lambda option: (round(option[0], 6), len(option[1])))[1]
