"""The fixed, differentiable filters in front of a compact model. They turn 640 samples into some 40 frames.

They are built from stock Keras layers, so a saved model loads without this package.
"""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from .window import PER_CYCLE, SAMPLES

_FRAME = PER_CYCLE // 2
_ORDERS = np.arange(1, _FRAME, 2)
"""Over half a cycle the odd harmonics are orthogonal, and together they span every frame."""


def _fixed(x: Any, matrix: np.ndarray) -> Any:
    layer = layers.Dense(matrix.shape[1], use_bias=False, trainable=False)
    out = layer(x)
    layer.set_weights([matrix])
    return out


def _magnitude(pairs: Any) -> Any:
    first, second = ops.split(ops.square(pairs), 2, axis=-1)
    return ops.sqrt(first + second + 1e-5)


def filter_bank(signal: Any, hop: int, learned: int) -> Any:
    """For half a cycle every `hop` samples: the envelope, the odd harmonics' amplitudes, and what those leave over.

    That remainder is given by its peak, and by the amplitudes of `learned` filters that differ between members.
    """
    blocks, parts = layers.Reshape((SAMPLES // hop, hop))(signal), _FRAME // hop
    frames = ops.concatenate([blocks[:, at : blocks.shape[1] - parts + 1 + at] for at in range(parts)], axis=-1)
    angles = 2 * np.pi / PER_CYCLE * np.outer(np.arange(_FRAME), _ORDERS)
    basis = np.hstack([np.cos(angles), np.sin(angles)])
    amplitudes = _magnitude(_fixed(frames, basis * 2 / _FRAME))
    steady = basis[:, np.tile(_ORDERS <= 7, 2)]
    remainder = _fixed(frames, np.eye(_FRAME) - steady @ steady.T * 2 / _FRAME)
    bands = layers.Dense(2 * learned, use_bias=False, kernel_initializer=keras.initializers.RandomNormal(0, 0.1))
    envelope = amplitudes[:, :, :1]
    sizes = [amplitudes, ops.max(ops.abs(remainder), axis=-1, keepdims=True), _magnitude(bands(remainder))]
    slope = ops.pad(envelope[:, parts:] - envelope[:, :-parts], [(0, 0), (parts // 2, parts - parts // 2), (0, 0)])
    # Each is steep where the classes part, and flat where more of the same tells nothing new.
    squashed = [ops.log(ops.concatenate(sizes, axis=-1) * 20 + 1), ops.tanh(envelope * 5 - 5), ops.tanh(slope * 10)]
    return ops.concatenate(squashed, axis=-1)
