"""The dense network, trained plainly or with one defence."""

from dataclasses import dataclass, replace

import keras
import numpy as np
from keras import layers
from scipy.special import log_softmax

from .. import defences
from ..recipes import Phase
from ..robustness import Samples, logits
from ..training import train
from .threat import Threat

_UNITS = (256, 128, 64)
_BATCH, _RATE = 128, 4e-3
_EPOCHS = (3, 120)
_NOISE, _SQUEEZE = 2.0, 2.0
"""Multiples of the budget: the deviation of the noise in training, and the step that inputs are rounded to."""
_NOISY_COPIES = 4
_ATTACKED = Phase(4, _RATE, epsilon=1.0, clean_weight=0.0, batch=256)
_MADE, _ROWS_A_STEP, _MOST_MADE, _MOST_CELLS = 0.8, 50, 20, 4_000_000
"""The share of made rows in adversarial training, and the bounds on all its rows: by steps, real rows and memory."""


@dataclass(frozen=True)
class Trainer:
    """`steps` bounds each training, whatever the number of rows."""

    rows: Samples
    held: Samples
    classes: int
    steps: int
    seed: int

    def plain(self, *front: keras.layers.Layer, activation: str = "relu") -> keras.Model:
        keras.utils.set_random_seed(self.seed)
        hidden = [layers.Dense(units, activation) for units in _UNITS]
        model = keras.Sequential([keras.Input(self.rows.x.shape[1:]), *front, *hidden, layers.Dense(self.classes)])

        def held_loss() -> float:
            logs = log_softmax(model(self.held.x).numpy(), axis=1)
            return -logs[np.arange(len(logs)), self.held.y].mean()

        train(
            model, self.rows.x, self.rows.y, np.zeros(len(self.rows.y)), self._phase(), self.seed, held_loss=held_loss
        )
        return model

    def defended(self, defence: str, plain: keras.Model, threat: Threat) -> keras.Model:
        """Noise and adversarial training cover only the numbers that can move."""
        rows, budgets = self.rows, threat.budgets(self.rows)
        match defence:
            case "adversarial":
                return self._adversarial(plain, threat)
            case "gaussian":
                copies = np.tile(np.arange(len(rows.y)), _NOISY_COPIES)
                noise = np.random.default_rng(self.seed).standard_normal(rows.x[copies].shape, np.float32)
                noise[: len(rows.y)] = 0
                noisy = replace(rows.take(copies), x=rows.x[copies] + _NOISE * budgets[copies] * noise)
                return replace(self, rows=noisy).plain()
            case "squeezing":
                return self.plain(defences.Squeeze(_SQUEEZE * threat.epsilon))
            case "pca":
                return self.plain(defences.projection(rows.x))
            case _:
                return self.plain(defences.autoencoder(rows.x, _NOISE * budgets, self.steps // 2, self.seed))

    def _adversarial(self, plain: keras.Model, threat: Threat) -> keras.Model:
        """A robust boundary takes far more rows than a table has, so most are made: each from the numbers of two
        real ones, and labelled by a smoother network.
        """
        rng, real = np.random.default_rng(self.seed), self.rows
        size = min(self.steps * _ROWS_A_STEP, _MOST_CELLS // real.x.shape[1], _MOST_MADE * len(real.y))
        rows, others = (real.take(rng.integers(len(real.y), size=size)) for _ in range(2))
        made = rng.random(size) < _MADE
        swapped = made[:, None] & (rng.random(rows.x.shape, np.float32) < 0.5 * rows.scale * others.scale)
        x = np.where(swapped, others.x, rows.x)
        y = np.where(made, logits(self.plain(activation="silu"), x).argmax(axis=1), rows.y).astype(np.int32)
        model = keras.models.clone_model(plain)
        model.set_weights(plain.get_weights())
        train(model, x, y, threat.budgets(replace(rows, x=x)), _ATTACKED, self.seed)
        return model

    def _phase(self) -> Phase:
        return Phase(int(np.clip(self.steps * _BATCH / len(self.rows.y), *_EPOCHS)), _RATE, batch=_BATCH)
