"""What every attack returns, and the one place that decides whether it succeeded."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import keras
import numpy as np

from evidencekit.errors import InputError

from .domain import Domain
from .graphs import batched
from .losses import fooled, logits_of

NORMS = ("linf", "l2", "l0")


@dataclass(frozen=True)
class Attacked:
    """A row for each sample. `logits` are the model's on `adversarial`, and the norms are of the perturbation.

    `success` is a wrong class, or the target of a targeted attack. Without it, `adversarial` is an attempt that failed.
    """

    adversarial: np.ndarray
    logits: np.ndarray
    success: np.ndarray
    linf: np.ndarray
    l2: np.ndarray
    l0: np.ndarray


def judge(
    model: keras.Model,
    x: np.ndarray,
    y: np.ndarray,
    proposed: np.ndarray,
    batch_size: int,
    epsilon: np.ndarray | None = None,
    targeted: bool = False,
    reach: Domain | None = None,
) -> Attacked:
    """Takes an attack's word for nothing: clips to the `reach`, or else the budget, and asks the model again."""
    adversarial = np.where(np.isfinite(proposed), proposed, x)
    if reach is not None:
        adversarial = reach.snapped(x, adversarial)
    elif epsilon is not None:
        adversarial = np.clip(adversarial, x - epsilon, x + epsilon)
        # The bounds themselves are rounded, half of them outwards.
        adversarial = np.where(np.abs(adversarial - x) > epsilon, np.nextafter(adversarial, x), adversarial)
    logits = batched(logits_of, model, batch_size, adversarial)
    success = fooled(logits, y, targeted).numpy() & ~np.isnan(logits).any(axis=1)
    moved = np.abs(adversarial - x).reshape(len(x), -1)
    return Attacked(adversarial, logits, success, moved.max(1), np.linalg.norm(moved, axis=1), (moved > 0).sum(1))


def worst_case(results: Sequence[Attacked], norm: str = "l2") -> Attacked:
    """For each sample, the successful result of least norm, or the first result where none succeeded."""
    if norm not in NORMS:
        raise InputError(f"There is no norm {norm!r}; choose from {', '.join(NORMS)}.")
    if len({result.adversarial.shape for result in results}) != 1:
        raise InputError("A worst case needs one or more results, all for the same samples.")
    best = np.argmin([np.where(result.success, getattr(result, norm), np.inf) for result in results], axis=0)
    rows = np.arange(len(best))
    return Attacked(*(np.stack([getattr(r, field.name) for r in results])[best, rows] for field in fields(Attacked)))
