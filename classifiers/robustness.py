"""How much of a classifier's accuracy survives each attack, and all of them together."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import keras
import numpy as np

from . import attacks
from .attacks.graphs import BATCH_SIZE, batched
from .attacks.losses import logits_of
from .budgets import CURVE, L2_BUDGETS, UNIVERSAL
from .fingerprints import Fingerprint, fingerprint

_FINGERPRINTED_L2 = 0.02
_RIVALS = 6
_STEPS = {"cross_entropy": 40, "margin": 200}


@dataclass(frozen=True)
class Samples:
    """Every budget is a share of a sample's `scale`."""

    x: np.ndarray
    y: np.ndarray
    scale: np.ndarray

    def take(self, index: np.ndarray | slice) -> Samples:
        return Samples(self.x[index], self.y[index], self.scale[index])


@dataclass(frozen=True)
class Robustness:
    """One model's accuracies. The curves and C&W are measured on fewer samples than the rest."""

    clean: float
    accuracy: dict[str, float]
    success: dict[str, float]
    """For each attack, the share of the samples that were right without it and are wrong under it."""
    curves: dict[str, list[float]]
    """Accuracy at each budget of `CURVE`, or for C&W of `L2_BUDGETS`."""
    distortion: float | None
    """The median RMS of C&W's perturbation, over the samples that were right. It is `None` if most of them held."""


def logits(model: keras.Model, x: np.ndarray) -> np.ndarray:
    return batched(logits_of, model, BATCH_SIZE, x)


def _likeliest_rivals(model: keras.Model, samples: Samples) -> np.ndarray:
    """Each sample's wrong classes, the likeliest first."""
    scores = logits(model, samples.x)
    scores[np.arange(len(scores)), samples.y] = -np.inf
    return np.argsort(-scores, axis=1)[:, : min(_RIVALS, scores.shape[1] - 1)]


def _universal(model: keras.Model, known: Samples, samples: Samples, seed: int) -> attacks.Attacked:
    pattern = attacks.fit_universal(model, known.x, known.y, UNIVERSAL, scale=known.scale, seed=seed)
    return attacks.universal(model, samples.x, samples.y, pattern, samples.scale)


def _least_rms(model: keras.Model, samples: Samples) -> tuple[attacks.Attacked, np.ndarray]:
    """C&W, and the RMS of each perturbation as a share of its sample's scale. Where it fails, that is infinite."""
    found = attacks.carlini_wagner(model, samples.x, samples.y)
    return found, np.where(found.success, found.l2 / np.sqrt(samples.x[0].size) / samples.scale, np.inf)


def survivors(
    model: keras.Model,
    samples: Samples,
    held: np.ndarray,
    epsilon: float,
    restarts: int,
    seed: int,
    reach: attacks.Domain | None = None,
) -> np.ndarray:
    """Which of the samples that have `held` so far also hold against more runs of PGD, on both losses, and BIM.

    BIM aims at each sample's likeliest wrong classes in turn.
    """
    held, rivals = held.copy(), _likeliest_rivals(model, samples)
    runs: list[tuple[Callable, np.ndarray]] = [(attacks.targeted_bim, rival) for rival in rivals.T]
    for loss, steps in _STEPS.items():
        runs.append((partial(attacks.pgd, steps=steps, restarts=restarts, loss=loss, seed=seed + 1), samples.y))
    for attack, aim in runs:
        if held.any():
            left = samples.take(held)
            found = attack(model, left.x, aim[held], epsilon * left.scale, domain=reach and reach.take(held))
            held[held] = found.logits.argmax(axis=1) == left.y
    return held


def _curve(attack: Callable, model: keras.Model, samples: Samples, held: dict[float, np.ndarray]) -> list[float]:
    """Accuracy at each budget of `CURVE`. `held` says which samples are right at the budgets already tried."""
    x, y, scale = samples.x, samples.y, samples.scale
    return [float(np.mean(held[b] if b in held else ~attack(model, x, y, b * scale).success)) for b in CURVE]


def measure(
    model: keras.Model, known: Samples, samples: Samples, few: int, epsilon: float, restarts: int, seed: int
) -> tuple[Robustness, np.ndarray]:
    """The figures, and PGD's samples. The universal pattern is fitted on `known`; curves use the first `few`."""
    x, y, some = samples.x, samples.y, samples.take(slice(few))
    right = logits(model, x).argmax(axis=1) == y
    found = attacks.pgd(model, x, y, epsilon * samples.scale, seed=seed)
    held = {"fgsm": ~attacks.fgsm(model, x, y, epsilon * samples.scale).success, "pgd": ~found.success}
    held["worst"] = survivors(model, samples, right & held["fgsm"] & held["pgd"], epsilon, restarts, seed)
    held["uap"] = ~_universal(model, known, samples, seed).success
    least = _least_rms(model, some)[1]
    curves = {
        name: _curve(attack, model, some, {0: right[:few], epsilon: held[name][:few]})
        for name, attack in (("fgsm", attacks.fgsm), ("pgd", partial(attacks.pgd, seed=seed)))
    }
    median = float(np.median(least[right[:few]])) if right[:few].any() else np.inf
    return Robustness(
        float(right.mean()),
        {name: float(kept.mean()) for name, kept in held.items()},
        {name: float(np.sum(right & ~kept) / max(1, right.sum())) for name, kept in held.items()},
        curves | {"cw": [float(np.mean(least > budget)) for budget in L2_BUDGETS]},
        median if np.isfinite(median) else None,
    ), found.adversarial


def fingerprints_of(
    name: str, model: keras.Model, known: Samples, samples: Samples, classes: tuple[str, ...], epsilon: float, seed: int
) -> list[Fingerprint]:
    """Unbounded, C&W fools every sample and so tells no model from another. Past its budget a sample stays clean."""
    x, y, clean = samples.x, samples.y, logits(model, samples.x)
    found, least = _least_rms(model, samples)
    attacked = {
        ("FGSM", f"peak {epsilon:g}"): attacks.fgsm(model, x, y, epsilon * samples.scale).logits,
        ("PGD", f"peak {epsilon:g}"): attacks.pgd(model, x, y, epsilon * samples.scale, seed=seed).logits,
        ("C&W", f"RMS {_FINGERPRINTED_L2:g}"): np.where(least[:, None] <= _FINGERPRINTED_L2, found.logits, clean),
        ("UAP", f"peak {UNIVERSAL:g}"): _universal(model, known, samples, seed).logits,
    }
    return [fingerprint(name, *attack, classes, y, clean, scores) for attack, scores in attacked.items()]
