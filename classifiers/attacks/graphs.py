"""Runs a function of a model and tensors as one graph, batch after batch.

The graphs are TensorFlow's own, without XLA. On a CPU, XLA runs a convolution inside a loop several times slower, and
it compiles again for each number of samples, which falls as an attack drops those that it has finished.
"""

import math
import weakref
from collections.abc import Callable, Hashable
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from evidencekit.errors import InputError

BATCH_SIZE = 128

_GRAPHS: weakref.WeakKeyDictionary[keras.Model, dict[Hashable, Callable[..., Any]]] = weakref.WeakKeyDictionary()


def run(function: Callable[..., Any], model: keras.Model, *values: Any, **fixed: Hashable) -> Any:
    """`function(model, *values, **fixed)`, traced once for any values and any length of their first axes."""
    tensors = [tf.convert_to_tensor(value) for value in values]
    specs = tuple(tf.TensorSpec([None, *t.shape[1:]] if t.shape.rank else [], t.dtype) for t in tensors)
    graphs, key = _GRAPHS.setdefault(model, {}), (function, specs, *fixed.items())
    if key not in graphs:
        # A graph that held its model would keep its own entry alive.
        held = weakref.ref(model)

        def bound(*arguments: tf.Tensor) -> Any:
            return function(held(), *arguments, **fixed)

        try:
            graphs[key] = tf.function(bound).get_concrete_function(*specs)
        except Exception as error:
            # Tracing wraps our errors in one of its own.
            if isinstance(error.__context__, InputError):
                raise error.__context__ from None
            raise
    return graphs[key](*tensors)


def batched(
    function: Callable[..., tf.Tensor], model: keras.Model, batch_size: int, *values: Any, **fixed: Hashable
) -> np.ndarray:
    """Arrays hold a row for each sample and are cut into batches; numbers go to every batch."""
    parts = []
    for first in range(0, max(len(values[0]), 1), batch_size):
        batch = [value[first : first + batch_size] if np.ndim(value) else value for value in values]
        parts.append(run(function, model, *batch, **fixed).numpy())
    return np.concatenate(parts)


def by_sample(values: tf.Tensor, x: tf.Tensor) -> tf.Tensor:
    """One value, or one a sample, shaped to broadcast over x."""
    return tf.reshape(values, [-1] + [1] * (len(x.shape) - 1))


def flat(x: tf.Tensor) -> tf.Tensor:
    return tf.reshape(x, [-1, math.prod(x.shape[1:])])


def lengths(x: tf.Tensor) -> tf.Tensor:
    return tf.norm(flat(x), axis=1)


def fading(step: tf.Tensor, steps: tf.Tensor) -> tf.Tensor:
    """Half a cosine, from 1 at the first step towards 0 at the last."""
    return 0.5 + 0.5 * tf.cos(math.pi * tf.cast(step / steps, tf.float32))
