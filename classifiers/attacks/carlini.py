"""Carlini and Wagner's L2 attack: the least |delta|^2 + c * max(the label's lead, -kappa), with c found by search."""

import math
from dataclasses import replace

import keras
import tensorflow as tf
from numpy.typing import ArrayLike

from .boundary import deepfool
from .graphs import BATCH_SIZE, batched, by_sample, fading, lengths
from .inputs import count, number, samples
from .losses import clearance, fooled, gradient, logits_of, margin
from .results import Attacked, judge, worst_case

_MOMENTUM = 0.8


def carlini_wagner(
    model: keras.Model,
    x: ArrayLike,
    y: ArrayLike,
    steps: int = 50,
    *,
    searches: int = 4,
    kappa: float = 0.0,
    rate: float = 0.12,
    batch_size: int = BATCH_SIZE,
) -> Attacked:
    """Tries `searches` values of c, with `steps` of descent for each. A wrong class must lead by `kappa` logits.

    It searches twice, from DeepFool's answer and from x, which often lead to different boundaries. The slope at the
    start gives the first c, so no setting depends on the units of x.
    """
    x, y = samples(model, x, y, batch_size)
    values = count("steps", steps), count("searches", searches), number("kappa", kappa, zero=True), number("rate", rate)
    found = []
    for start in (deepfool(model, x, y, batch_size=batch_size).adversarial, x):
        result = judge(model, x, y, batched(_search, model, batch_size, x, y, start, *values), batch_size)
        found.append(replace(result, success=margin(result.logits, y).numpy() > kappa))
    return judge(model, x, y, worst_case(found).adversarial, batch_size)


def _search(
    model: keras.Model,
    x: tf.Tensor,
    y: tf.Tensor,
    best: tf.Tensor,
    steps: tf.Tensor,
    searches: tf.Tensor,
    kappa: tf.Tensor,
    rate: tf.Tensor,
) -> tf.Tensor:
    clean, (logits, slope) = logits_of(model, x), gradient(model, best, y, margin)
    lead, distance = kappa + clearance(clean), lengths(best - x)
    least = tf.where(fooled(clean, y) | (margin(logits, y) > kappa), distance, math.inf)
    distance += tf.math.divide_no_nan(tf.nn.relu(lead - margin(logits, y)), lengths(slope))
    # At a flat boundary the two terms balance where c = 2 * distance / slope. Twice that holds the point against it.
    c = tf.math.divide_no_nan(4 * distance, lengths(slope))
    low, high = tf.zeros_like(c), tf.zeros_like(c) + math.inf
    for _ in tf.range(searches):
        point, velocity, held = best, tf.zeros_like(x), tf.zeros_like(y, tf.bool)
        for step in tf.range(steps):
            logits, slope = gradient(model, point, y, margin)
            across, length = margin(logits, y) > lead, lengths(point - x)
            better = across & (length < least)
            best, least = tf.where(by_sample(better, x), point, best), tf.where(better, length, least)
            # Early steps may be across only because they started there, which says nothing of c.
            held |= across & (2 * step >= steps)
            downhill = by_sample(tf.where(across, 0.0, c), x) * slope - 2 * (point - x)
            velocity = _MOMENTUM * velocity + (1 - _MOMENTUM) * downhill
            point += rate * fading(step, steps) * velocity
        low, high = tf.where(held, low, c), tf.where(held, c, high)
        c = tf.where(high < math.inf, (low + high) / 2, 10 * c)
    return best
