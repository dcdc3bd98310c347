"""Checks what a caller hands to an attack, and gives it the types that the graphs are traced for."""

import keras
import numpy as np
from numpy.typing import ArrayLike

from evidencekit.errors import InputError

from .graphs import run
from .losses import logits_of

_PROBED = 4


def samples(model: keras.Model, x: ArrayLike, y: ArrayLike, batch_size: int) -> tuple[np.ndarray, np.ndarray]:
    count("batch_size", batch_size)
    x, y = np.asarray(x, np.float32), np.asarray(y)
    if x.ndim < 2 or not x.size:
        raise InputError(f"There is nothing to attack in shape {x.shape}; give one sample a row.")
    wanted = getattr(model, "input_shape", (None,) * x.ndim)[1:]
    if len(wanted) != x.ndim - 1 or any(w not in (None, size) for w, size in zip(wanted, x.shape[1:], strict=True)):
        raise InputError(f"The model reads samples of shape {wanted}, not {x.shape[1:]}; reshape them.")
    if not np.isfinite(x).all():
        raise InputError("Some samples hold NaN or infinite values; fill or drop them.")
    classes = _classes(run(logits_of, model, x[:_PROBED]).numpy())
    if y.shape != (len(x),) or y.dtype.kind not in "iub" or y.min() < 0 or y.max() >= classes:
        raise InputError(f"Give one label for each of the {len(x)} samples, an integer from 0 to {classes - 1}.")
    return x, y.astype(np.int32)


def _classes(logits: np.ndarray) -> int:
    if logits.ndim != 2 or logits.shape[1] < 2:
        raise InputError(f"The model returns shape {logits.shape[1:]} a sample; it needs a logit for each class.")
    if logits.min() >= 0 and np.allclose(logits.sum(axis=1), 1, rtol=0, atol=1e-5):
        raise InputError("The model returns probabilities, which hide gradients; remove its final softmax.")
    return logits.shape[1]


def sizes(name: str, value: ArrayLike, x: np.ndarray) -> np.ndarray:
    """One for each sample, shaped to broadcast over x."""
    values = np.asarray(value, np.float32)
    if values.size not in (1, len(x)) or not (np.isfinite(values) & (values >= 0)).all():
        raise InputError(f"{name} must be a number of at least 0, or one for each of the {len(x)} samples.")
    return np.broadcast_to(values.ravel(), len(x)).reshape(-1, *[1] * (x.ndim - 1))


def number(name: str, value: float, zero: bool = False) -> np.float32:
    if not np.isfinite(value) or value < 0 or (value == 0 and not zero):
        raise InputError(f"{name} must be a number {'of at least' if zero else 'above'} 0, not {value}.")
    return np.float32(value)


def count(name: str, value: int, least: int = 1) -> np.int32:
    if not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value}.")
    return np.int32(value)
