"""The universal perturbation: one pattern, fitted on some samples and added to any."""

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from evidencekit.errors import InputError

from .graphs import BATCH_SIZE, fading, run
from .inputs import count, samples, sizes
from .losses import gradient, log_odds
from .results import Attacked, judge

_MOMENTUM = 0.8
_FIRST_STEP = 0.3
"""As a share of the budget."""


def fit_universal(
    model: keras.Model,
    x: ArrayLike,
    y: ArrayLike,
    epsilon: ArrayLike,
    steps: int = 200,
    *,
    scale: ArrayLike = 1.0,
    seed: int = 0,
    batch_size: int = BATCH_SIZE,
) -> np.ndarray:
    """The pattern within +-`epsilon` that, times each sample's `scale`, fools the model on most of x.

    With an `epsilon` for each sample, the pattern lies within +-1, and the budgets are its `scale` in `universal`.
    """
    x, y = samples(model, x, y, batch_size)
    budgets = sizes("epsilon", epsilon, x) * sizes("scale", scale, x)
    size, rng = min(batch_size, len(x)), np.random.default_rng(seed)
    drawn = int(count("steps", steps)) * size
    order = np.concatenate([rng.permutation(len(x)) for _ in range(0, drawn, len(x))])[:drawn]
    pattern = run(_fit, model, x, y, budgets, order, np.int32(steps)).numpy()
    return pattern if np.ndim(epsilon) else pattern * np.asarray(epsilon, np.float32)


def _fit(
    model: keras.Model, x: tf.Tensor, y: tf.Tensor, budgets: tf.Tensor, order: tf.Tensor, steps: tf.Tensor
) -> tf.Tensor:
    pattern = velocity = tf.zeros(x.shape[1:])
    batches = tf.reshape(order, [steps, -1])
    for step in tf.range(steps):
        clean, labels, budget = (tf.gather(value, batches[step]) for value in (x, y, budgets))
        _, slope = gradient(model, clean + budget * pattern, labels, _soft_count)
        velocity = _MOMENTUM * velocity + tf.reduce_sum(budget * slope, axis=0)
        pattern = tf.clip_by_value(pattern + _FIRST_STEP * fading(step, steps) * tf.sign(velocity), -1.0, 1.0)
    return pattern


def _soft_count(logits: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """Near 1 for a fooled sample and 0 for a safe one, so that those at the boundary shape the pattern.

    The width grows with the logits, or a confident model would leave no slope.
    """
    odds = log_odds(logits, y)
    return tf.sigmoid(odds / tf.stop_gradient(tf.maximum(2.0, tf.reduce_mean(tf.abs(odds)) / 4)))


def universal(
    model: keras.Model,
    x: ArrayLike,
    y: ArrayLike,
    pattern: ArrayLike,
    scale: ArrayLike = 1.0,
    *,
    batch_size: int = BATCH_SIZE,
) -> Attacked:
    """Adds `scale` times the pattern to each sample."""
    x, y = samples(model, x, y, batch_size)
    pattern, scale = np.asarray(pattern, np.float32), sizes("scale", scale, x)
    if pattern.shape != x.shape[1:] or not np.isfinite(pattern).all():
        raise InputError(f"The pattern must be finite and have one sample's shape, {x.shape[1:]}; fit it again.")
    return judge(model, x, y, x + scale * pattern, batch_size, scale * np.abs(pattern).max())
