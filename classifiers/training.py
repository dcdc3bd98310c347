"""Training any Keras classifier, plainly or on its own adversarial examples, so that it can be killed and resumed."""

from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from safetensors.numpy import load_file, save_file

from evidencekit.progress import log
from evidencekit.saving import replacing

from .attacks import ascend
from .recipes import Phase

_STEPS, _STRIDE = 5, 0.2
"""Attack steps on a sample in one epoch, and their length as a share of its budget."""
_RESTARTED = 0.1
"""The share of attacks that start again from a random point. Starting from FGSM's teaches a model that pattern."""
_LEVELS = 127
_WORTH_XLA = 1000
"""Steps that are sure to be taken. XLA takes seconds to compile one, and then saves a millisecond or a few on each."""


def train(
    model: keras.Model,
    x: np.ndarray,
    y: np.ndarray,
    scale: np.ndarray,
    phase: Phase,
    seed: int,
    checkpoint: Path | None = None,
    held_loss: Callable[[], float] | None = None,
) -> None:
    """A budget is the phase's times `scale`, which is by sample, or by sample and feature.

    Each epoch is saved to `checkpoint`, and taken up from there. With `held_loss`, the epoch where that is least is
    kept, and training stops a third of the epochs after it.

    Against a few fresh attack steps, a model learns to bend its gradient away and falls to a longer attack all the
    same. So each sample's attack goes on from where its last epoch left it, and is many steps deep at the cost of five.
    """
    batch = min(phase.batch // (2 if phase.epsilon else 1), len(x))
    steps = len(x) // batch
    schedule = keras.optimizers.schedules.CosineDecay(phase.learning_rate, max(1, phase.epochs * steps))
    optimizer = keras.optimizers.Nadam(schedule)
    optimizer.build(model.trainable_variables)
    variables = {str(at): variable for at, variable in enumerate(model.variables + optimizer.variables)}
    shifts = np.zeros(x.shape if phase.epsilon else 0, np.int8)
    if checkpoint and checkpoint.exists():
        saved = load_file(checkpoint)
        shifts = saved.pop("shifts")
        for name, value in saved.items():
            variables[name].assign(value.reshape(variables[name].shape))
    patience = phase.epochs / 3 if held_loss else phase.epochs
    step = _step_graph(model, optimizer, phase.clean_weight, xla=patience * steps > _WORTH_XLA)
    budgets = (phase.epsilon * scale).reshape(*scale.shape, *[1] * (x.ndim - scale.ndim)).astype(np.float32)
    least, best, kept = np.inf, 0, model.get_weights()
    for epoch in range(int(optimizer.iterations) // steps, phase.epochs):
        rng, losses = np.random.default_rng([seed, epoch]), []
        orders = (rng.permutation(len(x))[: steps * batch].reshape(steps, batch) for _ in range(2))
        for clean, attacked in zip(*orders, strict=True):
            if not phase.epsilon:
                losses.append(step(x[clean], y[clean])[0])
                continue
            anew = attacked[rng.random(batch) < (_RESTARTED if epoch else 1)]
            shifts[anew] = rng.integers(-_LEVELS, _LEVELS, shifts[anew].shape, np.int8, endpoint=True)
            loss, shifted = step(x[clean], y[clean], x[attacked], y[attacked], budgets[attacked], shifts[attacked])
            shifts[attacked] = shifted.numpy()
            losses.append(loss)
        if checkpoint:
            state = {name: np.atleast_1d(variable.numpy()) for name, variable in variables.items()}
            with replacing(checkpoint) as scratch:
                save_file(state | {"shifts": shifts}, scratch)
            log.info("%s: epoch %d of %d, loss %.3f", model.name, epoch + 1, phase.epochs, np.mean(losses))
        if held_loss and (held := held_loss()) < least:
            least, best, kept = held, epoch, model.get_weights()
        elif held_loss and epoch - best > patience:
            break
    if held_loss:
        model.set_weights(kept)


def _step_graph(model: keras.Model, optimizer: keras.Optimizer, clean_weight: float, xla: bool) -> Callable[..., tuple]:
    @tf.function(jit_compile=xla)
    def step(x: tf.Tensor, y: tf.Tensor, *attacked: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor | None]:
        weights, shift = tf.ones(len(x)), None
        if attacked:
            source, labels, budget, shift = attacked
            start = source + budget * tf.cast(shift, x.dtype) / _LEVELS
            adversarial = ascend(model, source, labels, start, budget, _STRIDE * budget, _STEPS)
            shift = tf.cast(tf.round(tf.math.divide_no_nan(adversarial - source, budget) * _LEVELS), tf.int8)
            kept = slice(0 if clean_weight else x.shape[0], None)
            x, y = tf.concat([x, adversarial], 0)[kept], tf.concat([y, labels], 0)[kept]
            weights = tf.concat([clean_weight * weights, weights], 0)[kept]
        with tf.GradientTape() as tape:
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(y, model(x, training=True))
            loss = tf.reduce_sum(weights * losses) / tf.reduce_sum(weights) + sum(model.losses)
        optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
        return loss, shift

    return step
