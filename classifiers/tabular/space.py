"""A table's columns as a network's input, and what an attacker can do to each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from evidencekit.errors import InputError
from evidencekit.tables.spec import Column

from ..attacks import Domain
from ..robustness import Samples

_MOST_LEVELS, _MOST_INPUTS, _MOST_DECIMALS = 32, 2000, 15
_FARTHEST = 1e6
"""Deviations. A reading past this would overflow a network's sums."""


@dataclass(frozen=True)
class Number:
    name: str
    mean: float
    deviation: float
    low: float
    high: float
    integer: bool
    fixed: bool
    blanks: bool
    """Whether a second input says that the cell is blank."""
    missing: tuple[float, ...]
    """Codes that count as blank."""
    decimals: int


@dataclass(frozen=True)
class Category:
    name: str
    levels: tuple[str, ...]
    fixed: bool


@dataclass(frozen=True)
class Space:
    """The inputs are each number's z-score, then the flags for blanks, then each category's levels as 0 or 1."""

    numbers: tuple[Number, ...]
    categories: tuple[Category, ...]

    @cached_property
    def levels(self) -> list[slice]:
        """Where each category is among the inputs."""
        first = len(self.numbers) + sum(number.blanks for number in self.numbers)
        edges = first + np.cumsum([0, *(len(category.levels) for category in self.categories)])
        return [slice(*edges[at : at + 2].tolist()) for at in range(len(self.categories))]

    @property
    def names(self) -> list[str]:
        return [number.name for number in self.numbers] + [category.name for category in self.categories]

    def of_numbers(self, field: str) -> np.ndarray:
        return np.array([getattr(number, field) for number in self.numbers], float)

    def samples(self, cells: pl.DataFrame, y: np.ndarray) -> Samples:
        """`scale` is 1 where a number may move. A blank stands at the mean, and stays there."""
        scores = (self._readings(cells) - self.of_numbers("mean")) / self.of_numbers("deviation")
        blank = np.isnan(scores)
        parts = [np.nan_to_num(scores.clip(-_FARTHEST, _FARTHEST)), blank[:, self.of_numbers("blanks") > 0]]
        for category in self.categories:
            size = len(category.levels)
            parts.append(np.eye(size + 1, size)[_positions(cells[category.name], category.levels)])
        x = np.hstack(parts, dtype=np.float32)
        movable = np.zeros_like(x)
        movable[:, : len(self.numbers)] = ~blank & (self.of_numbers("fixed") == 0)
        return Samples(x, y, movable)

    def domain(self, samples: Samples) -> Domain:
        mean, deviation = self.of_numbers("mean"), self.of_numbers("deviation")
        limits = [(self.of_numbers(end) - mean) / deviation for end in ("low", "high")]
        rest = (0, samples.x.shape[1] - len(self.numbers))
        low, high, grid = (np.pad(part, rest) for part in (*limits, self.of_numbers("integer") / deviation))
        return Domain(low, high, grid, samples.scale == 0)

    def cells(self, cells: pl.DataFrame, x: np.ndarray) -> pl.DataFrame:
        """These rows as they would be with the inputs x. A cell that did not change is exactly as it was."""
        before = self.samples(cells, np.zeros(len(x))).x
        readings, changed = self._readings(cells), []
        for at, number in enumerate(self.numbers):
            moved, was = (x[:, at] - before[:, at].astype(float)) * number.deviation, readings[:, at]
            now = was + (moved.round() if number.integer else moved)
            now = now.clip(np.minimum(was, number.low), np.maximum(was, number.high))
            changed.append(pl.Series(number.name, now, nan_to_null=True).fill_null(cells[number.name]))
        for category, own in zip(self.categories, self.levels, strict=True):
            if category.levels:
                switched = pl.Series((x[:, own] != before[:, own]).any(axis=1))
                level = pl.Series(category.name, category.levels)[x[:, own].argmax(axis=1)]
                changed.append(level.zip_with(switched, cells[category.name]))
        return cells.with_columns(changed)

    def changes(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """By row and name: a number's move in deviations, or 1 for a switched category."""
        moved = after - before
        return np.column_stack([moved[:, : len(self.numbers)], *(moved[:, own].any(axis=1) for own in self.levels)])

    def _readings(self, cells: pl.DataFrame) -> np.ndarray:
        columns = [_without(number.missing, cells[number.name]) for number in self.numbers]
        return np.array(columns, float).reshape(-1, len(cells)).T


def _without(codes: Sequence[float], cells: pl.Series) -> np.ndarray:
    return np.where(np.isin(values := cells.to_numpy(), codes), np.nan, values)


def _number(cells: pl.Series, said: Column) -> Number:
    values = _without(said.missing or (), cells)
    blank = np.isnan(values)
    known = np.zeros(1) if blank.all() else values[~blank].clip(-1e150, 1e150)
    low, high = said.range or (float(known.min()), float(known.max()))
    decimals = next((n for n in range(_MOST_DECIMALS) if (known.round(n) == known).all()), _MOST_DECIMALS)
    # A constant has no deviation to measure a budget in.
    constant = bool(np.ptp(known) == 0)
    return Number(
        cells.name,
        float(known.mean()),
        1.0 if constant else float(known.std()),
        low,
        high,
        not decimals if said.integer is None else said.integer,
        bool(said.fixed) or constant,
        bool(blank.any()),
        tuple(said.missing or ()),
        decimals,
    )


def _positions(cells: pl.Series, levels: tuple[str, ...]) -> np.ndarray:
    """Any other level, or none, comes after them."""
    numbered = {level: at for at, level in enumerate(levels)}
    return np.array([numbered.get(cell, len(levels)) for cell in cells])


def fit_space(cells: pl.DataFrame, columns: Mapping[str, Column]) -> Space:
    """From training rows. What the spec does not say of a column's range and integers is taken from them."""
    numbers, categories = [], []
    for column in cells:
        said = columns[column.name]
        if column.dtype == pl.String:
            counts = column.alias("level").drop_nulls().value_counts().sort("count", "level", descending=True)
            categories.append(Category(column.name, tuple(counts["level"][:_MOST_LEVELS]), bool(said.fixed)))
        else:
            numbers.append(_number(column, said))
    space = Space(tuple(numbers), tuple(categories))
    if (inputs := space.levels[-1].stop if categories else len(numbers)) > _MOST_INPUTS:
        raise InputError(
            f"The columns make {inputs:,} inputs, and the most is {_MOST_INPUTS:,}; ignore some in a spec."
        )
    return space
