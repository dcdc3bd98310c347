"""A trained ensemble, and its folder."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from evidencekit.ensembles import check_names
from evidencekit.errors import InputError
from evidencekit.runs import RunFolder

from .. import stored
from .window import SAMPLES

if TYPE_CHECKING:
    import keras

    from ..fingerprints import Fingerprint

SHIPPED = Path(__file__).parent / "shipped"
ROBUST, PLAIN, SIGNALS = "members", "members-plain", "signals.safetensors"


@dataclass(frozen=True)
class Contents:
    """What `ensemble.json` holds."""

    members: tuple[str, ...]
    classes: tuple[str, ...]
    size: str
    epsilon: float
    seed: int
    simulated: bool

    def __post_init__(self) -> None:
        check_names(self.members)


@dataclass(frozen=True)
class Ensemble:
    """Each member maps per-unit windows of shape (n, 640, 1) to logits, in the order of `classes`."""

    members: dict[str, keras.Model]
    classes: tuple[str, ...]
    path: Path

    @property
    def fingerprints(self) -> list[Fingerprint]:
        from ..fingerprints import Fingerprint

        return RunFolder(self.path).read("fingerprints.json", list[Fingerprint])

    def probabilities(self, windows: np.ndarray) -> np.ndarray:
        """By member, window and class. The ensemble's opinion is their mean over members."""
        from scipy.special import softmax

        from ..robustness import logits

        x = np.asarray(windows, np.float32)
        if x.shape[1:] not in ((SAMPLES,), (SAMPLES, 1)) or not np.isfinite(x).all():
            raise InputError(
                f"Give finite windows of shape (n, {SAMPLES}), not {x.shape}; `pq_classify` takes any length."
            )
        return softmax(np.array([logits(model, x.reshape(-1, SAMPLES, 1)) for model in self.members.values()]), axis=-1)


def read_contents(path: Path) -> Contents:
    if path != SHIPPED and "ensemble" not in RunFolder(path).stages():
        raise InputError(f"{path} holds no trained ensemble; make one, or finish it, with `evidencekit pq train`.")
    return RunFolder(path).read("ensemble.json", Contents)


def identity(path: Path) -> str:
    return stored.models_identity("pq", read_contents(path).members, path / ROBUST)


def load_ensemble(path: str | os.PathLike[str] | None = None, *, plain: bool = False) -> Ensemble:
    """The one in a folder from `pq train`, or else the shipped one. With `plain`, as before adversarial training."""
    folder = SHIPPED if path is None else Path(path)
    contents = read_contents(folder)
    return Ensemble(
        stored.load_models(contents.members, folder / (PLAIN if plain else ROBUST)), contents.classes, folder
    )
