"""Several classifiers as one, so that an attack has to beat their common answer."""

import math
from collections.abc import Iterable, Mapping

import keras
from keras import ops

from evidencekit.errors import InputError


def joint(models: Iterable[keras.Model] | Mapping[str, keras.Model]) -> keras.Model:
    """A model whose logits are the log of the members' mean probability. It shares their weights."""
    members: list[keras.Model] = list(models.values() if isinstance(models, Mapping) else models)
    if len({(member.input_shape, member.output_shape) for member in members}) != 1:
        raise InputError("An ensemble needs one or more models, all with the same input shape and classes.")
    x = keras.Input(members[0].input_shape[1:])
    return keras.Model(x, _LogMeanProbability(members, dtype="float32")(x), name="joint")


class _LogMeanProbability(keras.layers.Layer):
    """Holds the members itself, because a functional model refuses two of the same name."""

    def __init__(self, members: list[keras.Model], dtype: str) -> None:
        super().__init__(dtype=dtype)
        self.members = members
        self.built = True

    def compute_output_shape(self, shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return shape[0], self.members[0].output_shape[1]

    def call(self, x: keras.KerasTensor, training: bool = False) -> keras.KerasTensor:
        logits = ops.stack([ops.cast(member(x, training=training), "float32") for member in self.members])
        # The shift changes no value. Its gradient restores the top class's 1 - p, which a sure member rounds to 0.
        shifted = logits - ops.max(logits, axis=-1, keepdims=True)
        return ops.logsumexp(ops.log_softmax(shifted), axis=0) - math.log(len(self.members))
