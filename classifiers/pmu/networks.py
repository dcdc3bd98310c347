"""The small LSTM, and the image network through which it is attacked."""

import keras
import numpy as np
from imblearn.over_sampling import SMOTE
from keras import layers

from .. import attacks
from ..recipes import Phase
from ..training import train
from .features import STRIPS, as_floats
from .images import PMUS, ROWS

ATTACKS = ("FGSM", "BIM")
_LSTM_STEPS, _SUBSTITUTE_STEPS, _BATCH = 800, 300, 32
_BIM_STEPS, _AT_ONCE = 20, 256
_PIXELS = attacks.Domain(0, 1, 1 / 255)


def balanced(x: np.ndarray, y: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """By SMOTE. This makes events out of their neighbours, so it is for training events only."""
    smote = SMOTE(k_neighbors=min(5, np.unique_counts(y).counts.min() - 1), random_state=seed)
    flat, labels = smote.fit_resample(x.reshape(len(x), -1), y)
    return flat.reshape(-1, *x.shape[1:]), labels


def _trained(model: keras.Model, x: np.ndarray, y: np.ndarray, steps: float, rate: float, seed: int) -> keras.Model:
    phase = Phase(max(2, round(steps * _BATCH / len(y))), rate, batch=_BATCH)
    train(model, x, y.astype(np.int32), np.zeros(len(y)), phase, seed)
    return model


def fit_lstm(x: np.ndarray, y: np.ndarray, classes: int, effort: float, seed: int) -> keras.Model:
    keras.utils.set_random_seed(seed)
    scaling = layers.Normalization(mean=x.mean(axis=(0, 1)).tolist(), variance=(x.var(axis=(0, 1)) + 1e-6).tolist())
    # The event is in the first strips, so they are read last.
    memory = layers.LSTM(20, go_backwards=True, kernel_regularizer=keras.regularizers.L2(1e-3))
    model = keras.Sequential([keras.Input(x.shape[1:]), scaling, memory, layers.Dense(classes)])
    return _trained(model, *balanced(x, y, seed), effort * _LSTM_STEPS, 1e-2, seed)


def fit_substitute(images: np.ndarray, y: np.ndarray, classes: int, effort: float, seed: int) -> keras.Model:
    """Two of SqueezeNet's fire modules. The pipeline has no gradient, so attacks are made on this.

    It sees only the mean of each strip and half. A network on single pixels is easier to fool, but by fine patterns
    that the pipeline averages away, so its attacks do not transfer.
    """
    keras.utils.set_random_seed(seed)
    image = keras.Input(images.shape[1:])
    means = layers.AveragePooling2D((ROWS // STRIPS, PMUS))(layers.Rescaling(4, -2)(image))
    x = layers.Conv2D(16, 1, activation="relu")(means)
    for _ in range(2):
        x = layers.Conv2D(8, 1, activation="relu")(x)
        x = layers.Concatenate()([layers.Conv2D(12, size, padding="same", activation="relu")(x) for size in (1, 3)])
    model = keras.Model(image, layers.Dense(classes)(layers.Flatten()(x)))
    chance = 1 / np.bincount(y)[y]
    drawn = np.r_[: len(y), np.random.default_rng(seed).choice(len(y), len(y), p=chance / chance.sum())]
    return _trained(model, as_floats(images[drawn]), y[drawn], effort * _SUBSTITUTE_STEPS, 3e-3, seed)


def attacked(attack: str, model: keras.Model, images: np.ndarray, y: np.ndarray, levels: int, seed: int) -> np.ndarray:
    """Images again, each colour within `levels` of what it was. BIM aims at a random wrong class."""
    classes, epsilon, parts = model.output_shape[1], levels / 255, []
    targets = (y + np.random.default_rng(seed).integers(1, classes, len(y))) % classes
    for some in np.array_split(np.arange(len(y)), -(-len(y) // _AT_ONCE)):
        x = as_floats(images[some])
        if attack == "FGSM":
            found = attacks.fgsm(model, x, y[some], epsilon, domain=_PIXELS)
        else:
            found = attacks.targeted_bim(model, x, targets[some], epsilon, _BIM_STEPS, step=epsilon / 8, domain=_PIXELS)
        parts.append((255 * found.adversarial).round().astype(np.uint8))
    return np.concatenate(parts)
