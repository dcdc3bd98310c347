"""What the attacks read from a model, as tensors. Each loss is by sample, and rises as the label loses."""

from collections.abc import Callable

import keras
import tensorflow as tf

from evidencekit.errors import InputError

type Loss = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]


def logits_of(model: keras.Model, x: tf.Tensor) -> tf.Tensor:
    return tf.cast(model(x, training=False), tf.float32)


def own_and_rivals(logits: tf.Tensor, y: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """The label's logit, and all logits with the label's put out of the running."""
    own = tf.one_hot(y, tf.shape(logits)[1], on_value=True, off_value=False)
    return tf.reduce_sum(tf.where(own, logits, 0.0), axis=1), tf.where(own, tf.float32.min, logits)


def log_odds(logits: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """The cross-entropy is the softplus of this, so the two gradients point the same way.

    The cross-entropy's shrinks with 1 - p and rounds to nothing on a confident model, which then looks robust.
    """
    own, rivals = own_and_rivals(logits, y)
    return tf.reduce_logsumexp(rivals, axis=1) - own


def margin(logits: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
    """The lead of the strongest other class."""
    own, rivals = own_and_rivals(logits, y)
    return tf.reduce_max(rivals, axis=1) - own


LOSSES: dict[str, Loss] = {"cross_entropy": log_odds, "margin": margin}


def fooled(logits: tf.Tensor, y: tf.Tensor, targeted: bool = False) -> tf.Tensor:
    chosen = tf.argmax(logits, axis=1, output_type=tf.int32) == tf.cast(y, tf.int32)
    return chosen if targeted else ~chosen


def clearance(logits: tf.Tensor) -> tf.Tensor:
    """A lead that survives rounding, which differs with a sample's place in its batch."""
    return 1e-4 * tf.reduce_max(tf.abs(logits), axis=1) + 1e-6


def gradient(model: keras.Model, x: tf.Tensor, y: tf.Tensor, loss: Loss) -> tuple[tf.Tensor, tf.Tensor]:
    """The logits, and each sample's gradient of the loss. A loss with columns has one for each, on a new first axis."""
    with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
        tape.watch(x)
        logits = logits_of(model, x)
        values = loss(logits, y)

    def slope_of(weights: tf.Tensor) -> tf.Tensor:
        slope = tape.gradient(values, x, tf.broadcast_to(weights, tf.shape(values)))
        if slope is None:
            raise InputError("The model passes no gradient to its input; attack a differentiable substitute instead.")
        # A root or a norm has no slope at zero, and one NaN would spoil the sample for every later step.
        return tf.where(tf.math.is_finite(slope), slope, 0.0)

    # In a loop the backward pass is traced once, and not once a column.
    return logits, slope_of(1.0) if len(values.shape) == 1 else tf.map_fn(slope_of, tf.eye(values.shape[1]))
