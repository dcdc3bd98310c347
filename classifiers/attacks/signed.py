"""Attacks that follow the sign of the gradient within an L-infinity budget: FGSM, PGD and targeted BIM."""

import keras
import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from evidencekit.errors import InputError

from .domain import Domain, bounds, clipped
from .graphs import BATCH_SIZE, batched, by_sample
from .inputs import count, samples, sizes
from .losses import LOSSES, fooled, gradient, logits_of
from .results import Attacked, judge


def ascend(
    model: keras.Model,
    x: tf.Tensor,
    y: tf.Tensor,
    start: tf.Tensor,
    epsilon: tf.Tensor | float,
    step: tf.Tensor | float,
    steps: tf.Tensor | int,
    *box: tf.Tensor,
    loss: str = "cross_entropy",
    targeted: bool = False,
    keep: bool = False,
) -> tf.Tensor:
    """The point that `steps` signed steps reach from the point `start`, each projected to within `epsilon` of x.

    It is the last iterate or, with `keep`, the last that fooled the model if any did, for one more forward pass.
    `epsilon` and `step` are a number, one a sample, or shaped as x. `box` is a lowest and a highest point, around x.
    Under XLA give `steps` as a Python int: the loop is then unrolled, and several times faster on a CPU.
    """
    given = tf.cast(epsilon, x.dtype), tf.cast(step, x.dtype)
    epsilon, step = [size if len(size.shape) == len(x.shape) else by_sample(size, x) for size in given]
    low, high, step = clipped(x - epsilon, box), clipped(x + epsilon, box), -step if targeted else step
    point = kept = tf.ensure_shape(tf.clip_by_value(start, low, high), x.shape)
    found = tf.zeros_like(y, tf.bool)
    for _ in range(steps):
        logits, slope = gradient(model, point, y, LOSSES[loss])
        if keep:
            hit = fooled(logits, y, targeted)
            kept, found = tf.where(by_sample(hit, x), point, kept), found | hit
        point = tf.clip_by_value(point + step * tf.sign(slope), low, high)
    if keep:
        point = tf.where(by_sample(found & ~fooled(logits_of(model, point), y, targeted), x), kept, point)
    return tf.stop_gradient(point)


def fgsm(
    model: keras.Model,
    x: ArrayLike,
    y: ArrayLike,
    epsilon: ArrayLike,
    *,
    domain: Domain | None = None,
    batch_size: int = BATCH_SIZE,
) -> Attacked:
    """One step of the whole budget."""
    x, y = samples(model, x, y, batch_size)
    epsilon = sizes("epsilon", epsilon, x)
    proposed = batched(_one_step, model, batch_size, x, y, epsilon)
    return judge(model, x, y, proposed, batch_size, epsilon, reach=domain and domain.around(x, epsilon))


def _one_step(model: keras.Model, x: tf.Tensor, y: tf.Tensor, epsilon: tf.Tensor) -> tf.Tensor:
    return ascend(model, x, y, x, epsilon, epsilon, 1)


def pgd(
    model: keras.Model,
    x: ArrayLike,
    y: ArrayLike,
    epsilon: ArrayLike,
    steps: int = 40,
    *,
    step: ArrayLike | None = None,
    restarts: int = 1,
    random_start: bool = True,
    loss: str = "cross_entropy",
    seed: int = 0,
    domain: Domain | None = None,
    batch_size: int = BATCH_SIZE,
) -> Attacked:
    """`restarts` counts the runs in all; each after the first takes only the samples that have held so far."""
    if loss not in LOSSES:
        raise InputError(f"There is no loss {loss!r}; choose from {', '.join(LOSSES)}.")
    x, y = samples(model, x, y, batch_size)
    epsilon, step = _budget_and_step(x, epsilon, step)
    rng, cap = np.random.default_rng(seed), count("steps", steps)
    proposed, left, reach = x.copy(), np.arange(len(x)), domain and domain.around(x, epsilon)
    for _ in range(count("restarts", restarts)):
        start = x + epsilon * (2 * rng.random(x.shape, np.float32) - 1) if random_start else x
        values = [value[left] for value in (x, y, start, epsilon, step)]
        box = [bound[left] for bound in bounds(reach)]
        proposed[left] = batched(ascend, model, batch_size, *values, cap, *box, loss=loss, keep=True)
        proposed = reach.snapped(x, proposed) if reach else proposed
        left = left[~judge(model, x[left], y[left], proposed[left], batch_size, epsilon[left]).success]
        if not len(left):
            break
    else:
        # Noise can put a wrong answer right, and leaving the sample alone is within every budget.
        wrong = left[judge(model, x[left], y[left], x[left], batch_size).success]
        proposed[wrong] = x[wrong]
    return judge(model, x, y, proposed, batch_size, epsilon, reach=reach)


def targeted_bim(
    model: keras.Model,
    x: ArrayLike,
    targets: ArrayLike,
    epsilon: ArrayLike,
    steps: int = 40,
    *,
    step: ArrayLike | None = None,
    domain: Domain | None = None,
    batch_size: int = BATCH_SIZE,
) -> Attacked:
    """Descends the cross-entropy of each sample's target class, from the sample itself."""
    x, targets = samples(model, x, targets, batch_size)
    epsilon, step = _budget_and_step(x, epsilon, step)
    reach = domain and domain.around(x, epsilon)
    values = x, targets, x, epsilon, step, count("steps", steps), *bounds(reach)
    proposed = batched(ascend, model, batch_size, *values, targeted=True, keep=True)
    return judge(model, x, targets, proposed, batch_size, epsilon, targeted=True, reach=reach)


def _budget_and_step(x: np.ndarray, epsilon: ArrayLike, step: ArrayLike | None) -> tuple[np.ndarray, np.ndarray]:
    epsilon = sizes("epsilon", epsilon, x)
    return epsilon, epsilon / 10 if step is None else sizes("step", step, x)
