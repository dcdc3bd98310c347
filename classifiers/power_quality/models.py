"""The four architectures, each defined once and built at the paper's size or at a compact one."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import keras
from keras import layers

from .filters import filter_bank
from .window import SAMPLES


@dataclass(frozen=True)
class Size:
    """`width` is the channels of a main layer, and `dropout` scales the paper's rates."""

    width: int
    dropout: float
    filtered: bool


SIZES = {"paper": Size(128, 1, False), "compact": Size(32, 0, True)}


def _normalised(x: Any) -> Any:
    return layers.BatchNormalization(momentum=0.9)(x)


def _convolution(x: Any, filters: int, kernel: int, dilation: int = 1, padding: str = "same") -> Any:
    return layers.Conv1D(filters, kernel, padding=padding, dilation_rate=dilation, use_bias=False)(x)


def _unit(x: Any, filters: int, kernel: int, dilation: int = 1, padding: str = "same") -> Any:
    return layers.ReLU()(_normalised(_convolution(x, filters, kernel, dilation, padding)))


def _dropped(x: Any, rate: float, size: Size) -> Any:
    return layers.Dropout(rate * size.dropout)(x) if size.dropout else x


def _causal_block(x: Any, dilations: tuple[int, ...], size: Size) -> Any:
    """Equations 2 and 3. The skip is projected where the block changes the number of channels."""
    z = x
    for dilation in dilations:
        z = _unit(z, size.width, 3, dilation, "causal")
    return _dropped(z, 0.2, size) + (x if x.shape[-1] == size.width else layers.Dense(size.width)(x))


def mstan(x: Any, size: Size, dilated: bool = True, attention: bool = True) -> Any:
    """Equations 1 to 6."""
    scales = [_unit(x, size.width // 4, kernel) for kernel in (3, 7, 15, 31)]
    z = layers.Dense(size.width // 2)(layers.Concatenate()(scales))
    for _ in range(2 * dilated):
        z = _causal_block(z, (1, 2, 4), size)
    if attention:
        query, key, value = (layers.Dense(z.shape[-1], use_bias=False)(z) for _ in range(3))
        z = layers.Attention()([query * z.shape[-1] ** -0.5, value, key])
    z = layers.GlobalAveragePooling1D()(z)
    for units, rate in ((2 * size.width, 0.5), (size.width, 0.3)):
        z = _dropped(layers.Dense(units, activation="relu")(z), rate, size)
    return z


def inception_time(x: Any, size: Size) -> Any:
    """Modules of three kernel lengths and a pooled branch, with a skip over every third. Frames need fewer, shorter."""
    kernels, blocks = ((3, 5, 11), 1) if size.filtered else ((10, 20, 40), 2)
    for _ in range(blocks):
        z = x
        for _ in range(3):
            narrow = (
                layers.Dense(size.width // (2 if size.filtered else 4), use_bias=False)(z) if z.shape[-1] > 1 else z
            )
            branches = [_convolution(narrow, size.width // 4, kernel) for kernel in kernels]
            pooled = layers.Dense(size.width // 4, use_bias=False)(layers.MaxPooling1D(3, 1, padding="same")(z))
            z = layers.ReLU()(_normalised(layers.Concatenate()([*branches, pooled])))
        x = layers.ReLU()(z + _normalised(layers.Dense(size.width, use_bias=False)(x)))
    return layers.GlobalAveragePooling1D()(x)


def tcn(x: Any, size: Size) -> Any:
    """The dilation doubles until the last step sees most of the window."""
    dilation = 1
    while 4 * dilation < x.shape[1] / 2:
        x = _causal_block(x, (dilation, dilation), size)
        dilation *= 2
    return layers.Concatenate()([layers.GlobalAveragePooling1D()(x), layers.GlobalMaxPooling1D()(x)])


def cnn_lstm(x: Any, size: Size) -> Any:
    for kernel in (7, 5):
        x = layers.MaxPooling1D(2, padding="same")(_unit(x, size.width, kernel))
    x = layers.LSTM(size.width, unroll=size.filtered)(x)
    return layers.Dense(size.width, activation="relu")(_dropped(x, 0.3, size))


ARCHITECTURES: dict[str, Callable[[Any, Size], Any]] = {
    "mstan": mstan,
    "inception_time": inception_time,
    "tcn": tcn,
    "cnn_lstm": cnn_lstm,
    "mstan_multiscale": partial(mstan, dilated=False, attention=False),
    "mstan_dilated": partial(mstan, attention=False),
    "mstan_attention": partial(mstan, dilated=False),
}


def build_model(name: str, size: str, classes: int, seed: int = 0) -> keras.Model:
    """From per-unit windows of shape (n, 640, 1) to logits."""
    keras.utils.set_random_seed(seed)
    signal, sized = keras.Input((SAMPLES, 1)), SIZES[size]
    x = _normalised(filter_bank(signal, 16, 8)) if sized.filtered else signal
    return keras.Model(signal, layers.Dense(classes)(ARCHITECTURES[name](x, sized)), name=name)
