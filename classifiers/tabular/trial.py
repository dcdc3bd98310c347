"""One detector under every attack, once."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import keras
import numpy as np
import polars as pl

from ..robustness import Samples, logits
from .network import Trainer
from .own import Own
from .settings import ATTACKS, CLEAN, CURVE
from .threat import Threat

_CORNERS = 16
_QUERIED_COPIES, _QUERY_SPREAD = 3, 3.0


@dataclass(frozen=True)
class Target:
    """Attacks are made on `model`. With `replay` it is only a substitute, and that gives the detector's answers."""

    model: keras.Model
    threat: Threat
    samples: Samples
    replay: Callable[[np.ndarray], np.ndarray] | None = None

    @cached_property
    def start(self) -> Samples:
        """The rows with their best switches, from which every attack starts."""
        return self.threat.switched(self.model, self.samples)

    def answers(self, x: np.ndarray) -> np.ndarray:
        return self.replay(x) if self.replay else logits(self.model, x).argmax(axis=1)


@dataclass(frozen=True)
class Assault:
    """By attack, and for `CLEAN` too."""

    inputs: dict[str, np.ndarray]
    answers: dict[str, np.ndarray]
    seconds: dict[str, float]
    held: np.ndarray
    """Whether each row is right under everything within the budget."""


def assault(target: Target, transferred: Sequence[np.ndarray], seed: int) -> Assault:
    """`transferred` holds the same rows as they fooled another model. Those and random corners check the gradients."""
    model, threat, start, y = target.model, target.threat, target.start, target.samples.y
    inputs, seconds = {CLEAN: target.samples.x}, {}
    for name in ATTACKS:
        threat.attack(name, model, start.take(slice(1)))  # Tracing is not part of the attack's time.
        began = time.perf_counter()
        inputs[name] = threat.attack(name, model, start, seed)
        seconds[name] = time.perf_counter() - began
    answers, rng = {name: target.answers(x) for name, x in inputs.items()}, np.random.default_rng(seed)
    held = np.all([said == y for name, said in answers.items() if name != "JSMA"], axis=0)
    for x in (*transferred, *threat.corners(start, rng, _CORNERS)):
        held &= target.answers(x) == y
    return Assault(inputs, answers, seconds, held if target.replay else threat.survivors(model, start, held, seed))


def curve(target: Target, made: Assault, seed: int) -> list[float]:
    """Accuracy under PGD at each multiple of the budget in `CURVE`. `made` is the assault with this seed."""
    start, threat = target.start, target.threat
    inputs = {0.0: start.x, 1.0: made.inputs["PGD"]}
    for times in set(CURVE) - inputs.keys():
        inputs[times] = replace(threat, epsilon=times * threat.epsilon).attack("PGD", target.model, start, seed)
    return [float(np.mean(target.answers(inputs[times]) == start.y)) for times in CURVE]


def substitute(own: Own, cells: pl.DataFrame, threat: Threat, trainer: Trainer) -> keras.Model:
    """It learns the detector's answers, on training rows and on points around them. It never sees a label."""
    rng, rows = np.random.default_rng(trainer.seed), own.space.samples(cells, np.zeros(len(cells), np.int32))
    wider = replace(threat, epsilon=_QUERY_SPREAD * threat.epsilon)
    asked = [rows.x, *wider.corners(rows, rng, _QUERIED_COPIES)]
    said = np.concatenate([own.answers(own.space.cells(cells, x)) for x in asked]).astype(np.int32)
    taught = Samples(np.concatenate(asked), said, np.zeros(len(said)))
    checking = np.tile(np.arange(len(cells)) % 10 == 0, len(asked))
    return replace(trainer, rows=taught.take(~checking), held=taught.take(checking)).plain()
