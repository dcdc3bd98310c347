"""Networks that learn to take Gaussian noise off their input."""

import keras
import numpy as np
from keras import layers

_STEPS_A_CALL = 50


def autoencoder(x: np.ndarray, noise: np.ndarray | float, steps: int, seed: int) -> keras.Model:
    """For rows of features. `noise` is the deviation of each."""
    keras.utils.set_random_seed(seed)
    hidden = [layers.Dense(units, "relu") for units in (128, 64, 128)]
    model = keras.Sequential([keras.Input(x.shape[1:]), *hidden, layers.Dense(x.shape[1])], name="autoencoder")
    return _fitted(model, x, noise, steps, 128, seed)


def image_denoiser(patches: np.ndarray, noise: np.ndarray | float, steps: int, seed: int) -> keras.Model:
    """A small DnCNN, which predicts the noise and subtracts it. It takes colour images of any size, from 0 to 1."""
    keras.utils.set_random_seed(seed)
    image = keras.Input((None, None, 3))
    found = layers.Rescaling(4, -2)(image)
    for _ in range(3):
        found = layers.Conv2D(16, (5, 3), padding="same", activation="relu")(found)
    found = layers.Conv2D(3, 3, padding="same", kernel_initializer="zeros")(found)
    model = keras.Model(image, layers.Subtract()([image, layers.Rescaling(0.1)(found)]), name="denoiser")
    return _fitted(model, patches, noise, steps, 8, seed)


def _fitted(
    model: keras.Model, x: np.ndarray, noise: np.ndarray | float, steps: int, batch: int, seed: int
) -> keras.Model:
    rng = np.random.default_rng(seed)
    # A twin is trained, so that the model is saved with no optimizer.
    twin = keras.Sequential([keras.Input(x.shape[1:]), model])
    schedule = keras.optimizers.schedules.CosineDecay(5e-3, steps)
    twin.compile(keras.optimizers.Adam(schedule), "mse", steps_per_execution=_STEPS_A_CALL)
    for _ in range(0, steps, 4 * _STEPS_A_CALL):
        drawn = rng.integers(len(x), size=4 * _STEPS_A_CALL * batch)
        clean = x[drawn]
        noisy = clean + np.broadcast_to(noise, x.shape)[drawn] * rng.standard_normal(clean.shape, np.float32)
        twin.fit(noisy, clean, batch, shuffle=False, verbose=0)
    model.trainable = False
    return model
