"""A user's own detector: reading it, feeding it a table's cells, and matching its outputs to the classes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import joblib
import keras
import numpy as np
import polars as pl
from keras import ops
from scipy.optimize import linear_sum_assignment
from sklearn.metrics import confusion_matrix

from evidencekit.errors import InputError
from evidencekit.readers import Table, is_missing, parse_numbers
from evidencekit.tables.cells import as_names, column_cells, find_column
from evidencekit.tables.labels import class_of, distinct_labels, guess_classes
from evidencekit.tables.spec import Column, Spec, fold

from .space import Space

_FEW_ROWS = 10
_MISMATCH = 0.3
"""If another order of the model's classes gains this much recall, summed over them, the order is wrong."""


def _cause(error: Exception) -> str:
    return " ".join(str(error).split())[:160].rstrip(".") or type(error).__name__


def load_own(model: Any) -> Any:
    if isinstance(model, str | os.PathLike):
        path = Path(model)
        if path.suffix.lower() not in (".keras", ".joblib", ".pkl", ".pickle") or not path.is_file():
            raise InputError(f"{path} is not a model's file; give --model one that ends in .keras, .joblib or .pkl.")
        try:
            is_keras = path.suffix.lower() == ".keras"
            model = keras.saving.load_model(path, compile=False, safe_mode=True) if is_keras else joblib.load(path)
        except Exception as error:  # A pickle can raise anything.
            raise InputError(f"{path} cannot be loaded ({_cause(error)}); pass the model itself, in Python.") from error
    if not isinstance(model, keras.Model) and not hasattr(model, "predict_proba"):
        raise InputError(f"A {type(model).__name__} is not a Keras model and has no predict_proba; give one that is.")
    return model


def input_names(model: Any, table: Table, spec: Spec, evidence: Sequence[str]) -> list[str]:
    """The model's own list, or else whichever has its length: all columns but the label, or those that are evidence."""
    if hasattr(model, "feature_names_in_"):
        return list(map(str, model.feature_names_in_))
    label = find_column(table, spec.label.column or "") if spec.label else None
    every = [name for name in table.cells if name != label]
    shape = getattr(model, "input_shape", None)
    width = int(np.prod(shape[1:])) if isinstance(shape, tuple) else getattr(model, "n_features_in_", len(every))
    for names in (every, [name for name in every if name in evidence]):
        if len(names) == width:
            return names
    raise InputError(
        f"The model reads {width} columns, and the table has {len(every)} besides the label; "
        "name each in order with --model-column."
    )


def input_cells(tables: Sequence[Table], names: Sequence[str], spec: Spec) -> tuple[pl.DataFrame, dict[str, Column]]:
    """As a script would read them: numbers where they are, and text as written. Codes and clocks stay put."""
    frame, columns = [], {}
    for name in names:
        text = [column_cells(table, name, "give the table that the model reads").alias(name) for table in tables]
        numbers = pl.concat(
            [parse_numbers(_as_bits(c), t.decimal).alias(name) for c, t in zip(text, tables, strict=True)]
        )
        cells, found = pl.concat(text), find_column(tables[0], name)
        said = spec.columns.get(str(found), Column(type="category", fixed=True))
        if said.type == "category" and (numbers.is_null() & ~is_missing(cells)).any():
            frame.append(cells)
        else:
            frame.append(numbers.set(~numbers.is_finite().fill_null(False), None))
            said = said.model_copy(update={"fixed": True}) if said.type == "category" else said
        columns[name] = said
    return pl.DataFrame(frame), columns


def _as_bits(cells: pl.Series) -> pl.Series:
    return cells.str.replace(r"^(?i)true$", "1").str.replace(r"^(?i)false$", "0")


def named_outputs(model: Any, spec: Spec) -> list[str]:
    """The model's own labels, unless the table knows none of them or they only count from 0."""
    named = as_names(pl.Series([str(value) for value in getattr(model, "classes_", ())], dtype=pl.String)).to_list()
    known = [class_of(value or "", spec.classes) for value in named]
    return named if (all if named == list(map(str, range(len(named)))) else any)(known) else []


def sorted_labels(tables: Sequence[Table], spec: Spec) -> list[str]:
    """The order that scikit-learn's encoders give."""
    values = pl.Series(distinct_labels(tables, spec))
    numbers = parse_numbers(values)
    return (values.sort() if numbers.has_nulls() else values[numbers.arg_sort()]).to_list()


def with_classes(spec: Spec, values: Sequence[str]) -> tuple[Spec, list[str]]:
    """The spec with a class for each of the model's labels that the table lacks, and the class of each label."""
    new = guess_classes([value for value in values if class_of(value, spec.classes) is None])
    spec = spec.but(classes=spec.classes | {name: known for name, known in new.items() if fold(name)})
    return spec, [str(class_of(value, spec.classes)) for value in values]


class _Fronted(keras.layers.Layer):
    """From z-scores to the model's own units, and from its outputs to a logit for each class."""

    def __init__(self, model: keras.Model, space: Space, outputs: np.ndarray, classes: int, as_odds: bool) -> None:
        super().__init__(dtype="float32")
        self.model, self.built, self._as_odds = model, True, as_odds
        self._mean, self._deviation = (space.of_numbers(name).astype(np.float32) for name in ("mean", "deviation"))
        codes = [number.missing[0] - number.mean if number.missing else 0 for number in space.numbers]
        self._codes = np.diag(codes)[space.of_numbers("blanks") > 0].astype(np.float32)
        self._barred = np.where(outputs[:, None] == np.arange(classes), 0, -1e4).astype(np.float32)

    def compute_output_shape(self, shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return shape[0], self._barred.shape[1]

    def call(self, x: keras.KerasTensor) -> keras.KerasTensor:
        scores, blank = x[:, : len(self._mean)], ops.stop_gradient(x[:, len(self._mean) :])
        given = _called(self.model, scores * self._deviation + self._mean + ops.matmul(blank, self._codes))
        # A softmax or a sigmoid keeps its logits for Keras's own losses. Probabilities round to 0, and hide the slope.
        logits = getattr(given, "_keras_logits", None)
        if logits is None and self._as_odds:
            logits = ops.log(given + 1e-30) - (ops.log(1 - given + 1e-30) if given.shape[1] == 1 else 0)
        logits = ops.cast(given if logits is None else logits, "float32")
        logits = ops.concatenate([ops.zeros_like(logits), logits], axis=1) if logits.shape[1] == 1 else logits
        return ops.max(logits[:, :, None] + self._barred, axis=1)


def _called(model: keras.Model, readings: Any) -> Any:
    shape = getattr(model, "input_shape", (None, readings.shape[1]))
    return model(ops.reshape(readings, (-1, *shape[1:])), training=False)


@dataclass(frozen=True)
class Own:
    """`outputs` has the class of each of the model's outputs."""

    model: Any
    space: Space
    outputs: np.ndarray

    def _scores(self, cells: pl.DataFrame) -> np.ndarray:
        try:
            if isinstance(self.model, keras.Model):
                filled = cells.with_columns(cells[n.name].fill_null(n.mean) for n in self.space.numbers)
                return np.asarray(_called(self.model, filled.to_numpy().astype(np.float32)))
            # As pandas reads a blank, which is what an imputer looks for.
            frame = cells.to_pandas().pipe(lambda read: read.where(read.notna(), np.nan))
            named = hasattr(self.model, "feature_names_in_")
            return np.asarray(self.model.predict_proba(frame if named else frame.to_numpy()), float)
        except Exception as error:  # It is the user's code.
            raise InputError(
                f"The model failed on the table's rows ({_cause(error)}); give it the columns that it was trained on."
            ) from error

    def answers(self, cells: pl.DataFrame) -> np.ndarray:
        """Of a model with `predict_proba`."""
        return self.outputs[self._scores(cells).argmax(axis=1)]

    def checked(self, cells: pl.DataFrame, y: np.ndarray, classes: int, guessed: bool) -> Own:
        """After a look at training rows. A Keras model then takes the space's inputs, and gives logits.

        `guessed` says that nothing named the outputs, so their order is in doubt.
        """
        scores, checked = self._scores(cells), self
        is_keras = isinstance(self.model, keras.Model)
        if scores.ndim != 2 or max(1 + is_keras, scores.shape[1]) != len(self.outputs) or not np.isfinite(scores).all():
            raise InputError(
                f"The model does not give a number for each of {len(self.outputs)} labels; "
                "name the label of each output in order with --model-class."
            )
        if is_keras:
            x = self.space.samples(cells, y).x
            as_odds = scores.min() >= 0 and np.allclose(scores.sum(axis=1).clip(scores.shape[1] == 1), 1, atol=1e-3)
            given = keras.Input(x.shape[1:])
            fronted = _Fronted(self.model, self.space, self.outputs, classes, bool(as_odds))
            checked = replace(self, model=keras.Model(given, fronted(given)))
        said = np.argmax(checked.model(x), axis=1) if is_keras else self.outputs[scores.argmax(axis=1)]
        if len(set(said)) == 1:
            raise InputError(
                "The model gives every training row the same answer; it gets the table's cells as they are, "
                "so put any scaling inside it."
            )
        own = np.unique(self.outputs)
        recalls = confusion_matrix(y, said, labels=own) / np.bincount(y, minlength=classes)[own, None].clip(_FEW_ROWS)
        if guessed and recalls[linear_sum_assignment(recalls, maximize=True)].sum() > recalls.trace() + _MISMATCH:
            raise InputError(
                "The model would do far better with its classes in another order than the sorted one; "
                "name the label of each output in order with --model-class."
            )
        return checked
