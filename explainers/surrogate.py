"""Equations 18 and 19: a small tree that imitates the model from its heatmaps, and a case's path through it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from evidencekit.tables.selection import roundest

from .alignment import HeatFeature

type Heat = Mapping[HeatFeature, float]
_LEAVES = 25


@dataclass(frozen=True)
class Step:
    """One condition on a path. `evidence` is the id of the item that it is about, if it is about one."""

    feature: str
    evidence: str | None
    modality: str | None
    value: float
    operator: str
    threshold: float
    text: str


@dataclass(frozen=True)
class Tree:
    """Node 0 is the root. A case goes `left` if its feature is at most the threshold; a leaf's feature is `None`."""

    features: list[HeatFeature | None]
    thresholds: list[float]
    left: list[int]
    right: list[int]
    labels: list[str]
    prompts: list[int]

    @property
    def leaves(self) -> int:
        return self.features.count(None)

    def follow(self, heat: Heat) -> tuple[list[Step], str]:
        """The path, and the label of its leaf."""
        node, path = 0, []
        while (feature := self.features[node]) is not None:
            path.append(_step(feature, heat.get(feature), self.thresholds[node]))
            node = self.left[node] if path[-1].operator == "<=" else self.right[node]
        return path, self.labels[node]


def _step(feature: HeatFeature, heat: float | None, threshold: float) -> Step:
    value = heat or 0.0
    below = value <= threshold
    # As few digits as keep the printed comparison true.
    shown = next(text for digits in range(3, 18) if (float(text := f"{value:.{digits}g}") <= threshold) == below)
    operator = "<=" if below else ">"
    text = f"{feature} is {shown} {operator} {threshold!r}".removesuffix(".0")
    text += " (not in this prompt)" if heat is None else ""
    return Step(str(feature), feature.evidence or None, feature.modality or None, value, operator, threshold, text)


def fit_tree(cases: Sequence[Heat], verdicts: Sequence[str], weights: np.ndarray, seed: int) -> Tree:
    """`verdicts` are the model's, never the true labels."""
    from sklearn.tree import DecisionTreeClassifier

    features = list(dict.fromkeys(feature for heat in cases for feature in heat))
    x = np.array([[heat.get(feature, 0.0) for feature in features] for heat in cases], dtype=np.float32)
    fitted = DecisionTreeClassifier(max_leaf_nodes=_LEAVES, random_state=seed).fit(x, verdicts, sample_weight=weights)
    nodes, reached = fitted.tree_, fitted.decision_path(x).toarray().astype(bool)
    thresholds = [0.0] * nodes.node_count
    for node in np.flatnonzero(nodes.children_left >= 0):
        column = x[:, nodes.feature[node]]
        low, high = (
            column[reached[:, nodes.children_left[node]]].max(),
            column[reached[:, nodes.children_right[node]]].min(),
        )
        # The stored threshold is the printed one: a round number well inside the gap between the two branches.
        thresholds[node] = roundest(float(low + (high - low) / 4), float(high - (high - low) / 4))
    return Tree(
        features=[features[column] if column >= 0 else None for column in nodes.feature],
        thresholds=thresholds,
        left=nodes.children_left.tolist(),
        right=nodes.children_right.tolist(),
        labels=fitted.classes_[nodes.value[:, 0].argmax(axis=1)].tolist(),
        prompts=nodes.n_node_samples.tolist(),
    )
