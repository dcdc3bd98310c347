"""Attacks that walk to the nearest decision boundary and stop there: DeepFool in L2, and JSMA in L0."""

from collections.abc import Callable, Sequence

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from evidencekit.errors import InputError

from .domain import Domain, bounds, clipped, open_to
from .graphs import BATCH_SIZE, batched, by_sample, flat, lengths
from .inputs import count, number, samples, sizes
from .losses import clearance, fooled, gradient, log_odds, logits_of, margin, own_and_rivals
from .results import Attacked, judge

_HALVINGS = 8


def deepfool(
    model: keras.Model,
    x: ArrayLike,
    y: ArrayLike,
    steps: int = 50,
    *,
    candidates: int = 10,
    overshoot: float = 0.02,
    domain: Domain | None = None,
    batch_size: int = BATCH_SIZE,
) -> Attacked:
    """Steps to the nearest linearised boundary among the `candidates` likeliest classes, the label included."""
    x, y = samples(model, x, y, batch_size)
    values = x, y, count("steps", steps), number("overshoot", overshoot, zero=True)
    rivals = int(count("candidates", candidates, least=2)) - 1
    reach = domain and domain.around(x)
    proposed = batched(cross_nearest, model, batch_size, *values, *bounds(reach), rivals=rivals)
    return judge(model, x, y, proposed, batch_size, reach=reach)


def cross_nearest(
    model: keras.Model, x: tf.Tensor, y: tf.Tensor, steps: tf.Tensor, overshoot: tf.Tensor, *box: tf.Tensor, rivals: int
) -> tf.Tensor:
    def advance(points: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        own = [tf.gather(bound, rows) for bound in box]
        stride = _to_nearest_plane(model, points, tf.gather(y, rows), rivals, own)
        return clipped(points + (1 + overshoot) * stride, own)

    return _retreat(model, x, y, _walk(model, x, y, steps, advance))


def _to_nearest_plane(
    model: keras.Model, x: tf.Tensor, y: tf.Tensor, rivals: int, box: Sequence[tf.Tensor]
) -> tf.Tensor:
    def leads(logits: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        own, others = own_and_rivals(logits, y)
        return tf.math.top_k(others, min(rivals, logits.shape[1] - 1)).values - own[:, None]

    logits, slopes = gradient(model, x, y, leads)
    slopes = [open_to(slope, x, box) for slope in tf.unstack(slopes)]
    gaps = 2 * clearance(logits)[:, None] - leads(logits, y)
    norms = tf.stack([lengths(slope) for slope in slopes], axis=1)
    nearest = tf.argmin(gaps / norms, axis=1)
    gap, norm, slope = (tf.gather(v, nearest, batch_dims=1) for v in (gaps, norms, tf.stack(slopes, axis=1)))
    return by_sample(tf.math.divide_no_nan(gap, norm**2), x) * slope


def _retreat(model: keras.Model, x: tf.Tensor, y: tf.Tensor, reached: tf.Tensor) -> tf.Tensor:
    """Bisects the line back to x. Where the boundary curves, the last step lands far beyond it."""
    share, stride = tf.ones_like(y, tf.float32), tf.constant(0.5)
    for _ in tf.range(_HALVINGS):
        logits = logits_of(model, x + by_sample(share - stride, x) * (reached - x))
        share, stride = tf.where(margin(logits, y) > clearance(logits), share - stride, share), stride / 2
    return x + by_sample(share, x) * (reached - x)


def jsma(
    model: keras.Model,
    x: ArrayLike,
    y: ArrayLike,
    theta: ArrayLike = 1.0,
    *,
    gamma: float = 0.1,
    moves: int = 1,
    targeted: bool = False,
    domain: Domain | None = None,
    batch_size: int = BATCH_SIZE,
) -> Attacked:
    """Moves the most salient feature up or down by `theta`, until the model is fooled. With `targeted`, y is the aim.

    It changes at most the share `gamma` of the features (and at least one), each at most `moves` times.
    """
    x, y = samples(model, x, y, batch_size)
    if not 0 < gamma <= 1:
        raise InputError(f"gamma is a share of the features, above 0 and at most 1, not {gamma}.")
    theta, features = sizes("theta", theta, x), np.int32(max(1, gamma * x[0].size + 1e-9))
    values, budget = (x, y, theta, features, count("moves", moves)), theta * np.float32(moves)
    reach = domain and domain.around(x, budget)
    proposed = batched(_move_salient, model, batch_size, *values, *bounds(reach), targeted=targeted)
    return judge(model, x, y, proposed, batch_size, budget, targeted, reach)


def _move_salient(
    model: keras.Model,
    x: tf.Tensor,
    y: tf.Tensor,
    theta: tf.Tensor,
    features: tf.Tensor,
    moves: tf.Tensor,
    *box: tf.Tensor,
    targeted: bool,
) -> tf.Tensor:
    def advance(points: tf.Tensor, rows: tf.Tensor) -> tf.Tensor:
        # On probabilities, what one class gains the others lose together, so the saliency map is this one gradient.
        slope = gradient(model, points, tf.gather(y, rows), log_odds)[1] * (-1.0 if targeted else 1.0)
        own = [tf.gather(bound, rows) for bound in box]
        slope = flat(open_to(slope, points, own))
        moved, size = flat(points - tf.gather(x, rows)), flat(tf.gather(theta, rows))
        spare = tf.math.count_nonzero(moved, axis=1, keepdims=True, dtype=tf.int32) < features
        further = (moved * slope > 0) & (tf.abs(moved) < (tf.cast(moves, tf.float32) - 0.5) * size)
        slope = tf.where(further | (tf.equal(moved, 0.0) & spare), slope, 0.0)
        chosen = tf.one_hot(tf.argmax(tf.abs(slope), axis=1), slope.shape[1])
        return clipped(points + tf.reshape(chosen * tf.sign(slope) * size, tf.shape(points)), own)

    return _walk(model, x, y, features * moves, advance, targeted)


def _walk(
    model: keras.Model,
    x: tf.Tensor,
    y: tf.Tensor,
    steps: tf.Tensor,
    advance: Callable[[tf.Tensor, tf.Tensor], tf.Tensor],
    targeted: bool = False,
) -> tf.Tensor:
    """Repeats `advance(points, their rows in x)`. A sample leaves the batch once it is across or cannot move."""
    rows = tf.where(~fooled(logits_of(model, x), y, targeted))[:, 0]
    points, step = x, tf.constant(0)
    while (step < steps) & (tf.size(rows) > 0):
        before = tf.gather(points, rows)
        after = advance(before, rows)
        points = tf.ensure_shape(tf.tensor_scatter_nd_update(points, rows[:, None], after), x.shape)
        logits = logits_of(model, after)
        across = margin(logits, tf.gather(y, rows)) * (-1.0 if targeted else 1.0) > clearance(logits)
        rows, step = rows[~across & (lengths(after - before) > 0)], step + 1
    return points
