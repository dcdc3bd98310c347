"""Equations 13 to 17: from a heatmap of tokens to one of evidence, and on to the surrogate's features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from evidencekit.cases import Evidence

WINDOW = 3
"""Layers in the smoothing window."""


@dataclass(frozen=True)
class Heatmap:
    """One signal of one case. Every array has a row for each layer."""

    tokens: np.ndarray
    aligned: np.ndarray
    """A column for each item of evidence."""
    modalities: list[str]
    smoothed: np.ndarray
    """A column for each of `modalities`."""
    reconstructed: np.ndarray
    """A column for each item of evidence."""


def align(tokens: np.ndarray, spans: Sequence[tuple[int, int]], items: int) -> np.ndarray:
    """Equation 13: the mean over each item's tokens. An item that was shed has no span, and gets zero."""
    aligned = np.zeros((len(tokens), items))
    for item, (start, end) in enumerate(spans):
        aligned[:, item] = tokens[:, start:end].mean(axis=1)
    return aligned


def aggregate(aligned: np.ndarray, modality: np.ndarray, weights: Sequence[float]) -> np.ndarray:
    """Equation 14: the weighted mean over each modality's items. `modality[i]` is a position in `weights`."""
    return np.column_stack([weight * aligned[:, modality == m].mean(axis=1) for m, weight in enumerate(weights)])


def smooth(by_modality: np.ndarray, window: int = WINDOW) -> np.ndarray:
    """Equation 15: a moving mean over layers. At either end it is over the layers that exist, or they would fade."""
    layers = np.arange(len(by_modality))
    near = np.abs(layers[:, None] - layers) <= window // 2
    return near @ by_modality / near.sum(axis=1, keepdims=True)


def reconstruct(smoothed: np.ndarray, aligned: np.ndarray, modality: np.ndarray) -> np.ndarray:
    """Equation 16: each item takes its modality's profile, scaled by its own heat over the mean of its modality's."""
    own = aligned.mean(axis=0)
    peers = (np.bincount(modality, own) / np.bincount(modality))[modality]
    return smoothed[:, modality] * np.divide(own, peers, out=np.ones_like(own), where=peers > 0)


def evidence_heatmap(
    tokens: np.ndarray, spans: Sequence[tuple[int, int]], evidence: Sequence[Evidence], weights: Mapping[str, float]
) -> Heatmap:
    modalities = list(dict.fromkeys(item.modality for item in evidence))
    modality = np.array([modalities.index(item.modality) for item in evidence])
    aligned = align(tokens, spans, len(evidence))
    smoothed = smooth(aggregate(aligned, modality, [weights.get(name, 1.0) for name in modalities]))
    return Heatmap(tokens, aligned, modalities, smoothed, reconstruct(smoothed, aligned, modality))


@dataclass(frozen=True)
class HeatFeature:
    """A signal's mean over some layers, on one item of evidence or, where `evidence` is empty, on the whole prompt."""

    signal: str
    first_layer: int
    last_layer: int
    evidence: str
    name: str
    modality: str

    def __str__(self) -> str:
        one = self.first_layer == self.last_layer
        layers = f"layer {self.first_layer}" if one else f"layers {self.first_layer}-{self.last_layer}"
        return f"{self.signal} of {self.name} in {layers}"


def heat_features(heatmaps: Mapping[str, Heatmap], evidence: Sequence[Evidence]) -> dict[HeatFeature, float]:
    """Equation 17, for the early, middle and late layers. An item that a case does not mention has no entry."""
    features = {}
    for signal, heatmap in heatmaps.items():
        for layers in np.array_split(np.arange(len(heatmap.tokens)), min(3, len(heatmap.tokens))):
            where = signal, int(layers[0]) + 1, int(layers[-1]) + 1
            if signal != "attention":  # Attention adds up to one, so its mean only says how long the prompt is.
                features[HeatFeature(*where, "", "the whole prompt", "")] = float(heatmap.tokens[layers].mean())
            for item, heat in zip(evidence, heatmap.reconstructed[layers].mean(axis=0).tolist(), strict=True):
                name = f'the words "{item.statement}"' if item.typical else item.name
                features[HeatFeature(*where, item.id, name, item.modality)] = heat
    return features
