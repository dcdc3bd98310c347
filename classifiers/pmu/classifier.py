"""A trained pipeline: its folder, its probabilities and its verdicts."""

from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
from safetensors.numpy import save
from scipy.special import softmax
from sklearn.neighbors import NearestNeighbors

from .. import stored
from ..robustness import logits
from .features import as_floats, features, plain_features
from .images import GREY

MEMBERS = ("plain", "retrained", "cnn")
"""The LSTM before and after retraining, and the defender's substitute."""
_DENOISER, _KNOWN = "denoiser", "known.safetensors"


@dataclass(frozen=True)
class Seen:
    """Images, with the pipeline's features and the plain ones."""

    images: np.ndarray
    features: np.ndarray
    plain: np.ndarray

    @classmethod
    def of(cls, denoiser: keras.Model, images: np.ndarray) -> Seen:
        return cls(images, features(denoiser, images), plain_features(images))

    def take(self, index: np.ndarray) -> Seen:
        return Seen(self.images[index], self.features[index], self.plain[index])

    @property
    def measurements(self) -> dict[str, np.ndarray]:
        """For a reasoner. A colour map has 256 colours, and an attack leaves it."""
        packed = (self.images @ np.array([1, 2**8, 2**16], np.int32)).reshape(len(self.images), -1)
        roughness = [np.abs(np.diff(image.astype(int), axis=0)).mean() for image in self.images]
        return {
            "colours": np.array([len(np.unique(image)) for image in packed], float),
            "roughness": np.round(roughness, 2),
            "missing": (self.images == GREY).all(axis=3).mean(axis=(1, 2)).round(2),
        }


@dataclass(frozen=True)
class EventClassifier:
    classes: tuple[str, ...]
    denoiser: keras.Model
    members: dict[str, keras.Model]
    known: np.ndarray
    """The plain features of the training events."""

    def probabilities(self, seen: Seen) -> np.ndarray:
        """By member, event and class."""
        given = {name: as_floats(seen.images) if name == "cnn" else seen.features for name in self.members}
        return softmax([logits(model, given[name]) for name, model in self.members.items()], axis=-1)

    def unfamiliar(self, seen: Seen) -> np.ndarray:
        """Whether each is farther from the training events than 99% of those are from the rest."""
        neighbours = NearestNeighbors(n_neighbors=1).fit(self.known)
        return neighbours.kneighbors(seen.plain)[0][:, 0] > np.quantile(neighbours.kneighbors()[0], 0.99)

    def save(self, folder: Path) -> None:
        stored.save_models(self.members | {_DENOISER: self.denoiser}, folder)
        (folder / _KNOWN).write_bytes(save({"known": self.known}))

    @classmethod
    def load(cls, folder: Path, classes: tuple[str, ...]) -> EventClassifier:
        models = stored.load_models([*MEMBERS, _DENOISER], folder)
        return cls(classes, models.pop(_DENOISER), models, stored.load_arrays(folder / _KNOWN)["known"])
