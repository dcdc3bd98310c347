"""Samples as an ensemble may meet them: clean, noisy, or attacked through one member or through all."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.signal import lfilter

from evidencekit.ensembles import ALL, NONE

from . import attacks
from .budgets import UNIVERSAL
from .robustness import Samples

if TYPE_CHECKING:
    import keras

ATTACKS = ("FGSM", "PGD", "C&W", "UAP")
_OFF_BUDGET = 0.4
"""The share of tuning samples whose perturbation has another size than the one that is tested."""
_PER_PATTERN = 255
"""Samples that share a universal pattern. With one pattern for all, a reasoner would learn that pattern."""


@dataclass(frozen=True)
class Trial:
    """A condition, and how many samples it gets for each that the test gives an attack."""

    share: float
    attack: str = NONE
    target: str | None = None
    noise: str | None = None
    size: float = 0.0
    """Of the perturbation, as a share of a sample's scale: its peak for an attack, and its RMS for noise."""


def plan(members: list[str], epsilon: float, testing: bool) -> list[Trial]:
    """A test has equal numbers of each condition. Tuning has more of what is hard to learn, and no random signs."""
    sizes = dict(zip(ATTACKS, (epsilon, epsilon, 0.0, UNIVERSAL), strict=True))
    shares = dict(zip(ATTACKS, (1, 1, 1, 1) if testing else (5, 8, 1.5, 3), strict=True))
    targets = {ALL: 1.0} | {member: 1 / len(members) for member in members if len(members) > 1}
    trials = [Trial(2 if testing else 24)]
    trials += [Trial(shares[a] * part, a, target, size=sizes[a]) for a in ATTACKS for target, part in targets.items()]
    noises = {"Gaussian": 1, "random-sign": 1} if testing else {"Gaussian": 2, "coloured": 1}
    return trials + [Trial(n, noise=kind, size=size) for kind, n in noises.items() for size in (epsilon, UNIVERSAL)]


class Stager:
    """`known` are the samples from which the attacker makes universal patterns."""

    def __init__(self, members: Mapping[str, keras.Model], known: Samples, seed: int) -> None:
        self._models, self._known = {**members, ALL: attacks.joint(members)}, known
        self._rng = np.random.default_rng(seed)

    def perturbed(self, trial: Trial, samples: Samples, testing: bool) -> np.ndarray:
        rng, x, y = self._rng, samples.x, samples.y
        varied = rng.random(len(y)) < (0 if testing else _OFF_BUDGET)
        scale = (samples.scale * np.where(varied, 2 ** rng.uniform(-0.7, 0.7, len(y)), 1)).astype(np.float32)
        if trial.target is None:
            noise = self._noise(trial.noise, x.reshape(len(x), -1).shape) * trial.size * scale[:, None]
            return x + noise.reshape(x.shape).astype(np.float32)
        model = self._models[trial.target]
        if trial.attack == "FGSM":
            return attacks.fgsm(model, x, y, trial.size * scale).adversarial
        if trial.attack == "PGD":
            return attacks.pgd(model, x, y, trial.size * scale, seed=self._seed()).adversarial
        if trial.attack == "C&W":
            return attacks.carlini_wagner(model, x, y).adversarial
        parts = np.array_split(np.arange(len(y)), -(-len(y) // _PER_PATTERN))
        return np.concatenate(
            [attacks.universal(model, x[at], y[at], self._pattern(model), scale[at]).adversarial for at in parts]
        )

    def _seed(self) -> int:
        return int(self._rng.integers(2**31))

    def _pattern(self, model: keras.Model) -> np.ndarray:
        known = self._known
        return attacks.fit_universal(model, known.x, known.y, UNIVERSAL, scale=known.scale, seed=self._seed())

    def _noise(self, kind: str | None, shape: tuple[int, ...]) -> np.ndarray:
        """With an RMS of 1."""
        white = self._rng.standard_normal(shape)
        if kind == "coloured":
            # A recorder's filters tilt the spectrum of its noise, and that alone must not pass for an attack.
            poles = self._rng.uniform(0.2, 0.9, len(white))
            return np.array([lfilter([(1 - a**2) ** 0.5], [1, -a], row) for a, row in zip(poles, white, strict=True)])
        return np.sign(white) if kind == "random-sign" else white
