"""The classes that an audit tells apart: all of the data's, the three kinds, or attack and no attack."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from evidencekit.cases import Answer
from evidencekit.errors import InputError
from evidencekit.tables.spec import Spec

_KINDS = {"benign": "normal", "fault": "fault", "attack": "attack"}


@dataclass(frozen=True)
class Labels:
    answers: tuple[Answer, ...]
    positions: dict[str, int]
    """For each class of the spec, its answer."""

    @classmethod
    def of(cls, spec: Spec, present: Iterable[str], grouping: str) -> Labels:
        def answer(name: str) -> Answer:
            kind = spec.classes[name].kind
            kind = "benign" if grouping == "binary" and kind == "fault" else kind
            return spec.answer(name) if grouping == "all" else Answer(_KINDS[kind], kind, "unspecified")

        given = {name: answer(name) for name in spec.classes if name in set(present)}
        answers = tuple(dict.fromkeys(given.values()))
        if len(answers) < 2:
            raise InputError(f"With --classes {grouping}, every row is {answers[0].label!r}; use --classes all.")
        return cls(answers, {name: answers.index(one) for name, one in given.items()})

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(answer.label for answer in self.answers)

    def coded(self, labels: pl.Series) -> np.ndarray:
        """A row with no label is -1."""
        return labels.replace_strict(self.positions, default=-1, return_dtype=pl.Int32).to_numpy()
