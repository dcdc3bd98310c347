"""Defences that discard detail: feature squeezing and PCA."""

from typing import Any

import keras
import numpy as np
from keras import ops
from sklearn.decomposition import PCA


@keras.saving.register_keras_serializable("evidencekit")
class Squeeze(keras.layers.Layer):
    """Rounds each feature to a multiple of `step`.

    Rounding has no slope, which would stop a gradient attack and no other. So it passes gradients as the identity does.
    """

    def __init__(self, step: float, **options: Any) -> None:
        super().__init__(**options)
        self.step = step

    def call(self, x: keras.KerasTensor) -> keras.KerasTensor:
        return ops.stop_gradient(ops.round(x / self.step) * self.step) + (x - ops.stop_gradient(x))


def projection(x: np.ndarray, variance: float = 0.95) -> keras.layers.Layer:
    """Onto the principal components that hold this share of the variance."""
    fitted = PCA(variance, svd_solver="full").fit(x)
    layer = keras.layers.Dense(int(fitted.n_components_), trainable=False)
    layer.build((None, x.shape[1]))
    layer.set_weights([fitted.components_.T, -fitted.components_ @ fitted.mean_])
    return layer
