"""Whole-column operations that stay quick and small on millions of rows."""

from collections.abc import Iterable

import numpy as np
import polars as pl

from evidencekit.readers.grid import by_position
from evidencekit.readers.numbers import FEW_CELLS

MOST_FITTED = 200_000
"""Medians, quantiles and the like are taken from about this many rows."""
_FEWEST_OF_A_KIND = 500
_BLOCK = 2**15


def coded(names: pl.Series) -> tuple[pl.Series, np.ndarray]:
    """The distinct names in order, and each row's position among them. A blank is -1."""
    names = names.alias("name")
    if len(names) <= FEW_CELLS:
        known = {name: at for at, name in enumerate(sorted(set(names.to_list()) - {None}))}
        return pl.Series("name", list(known), names.dtype), np.array(
            [known.get(n, -1) for n in names.to_list()], np.int32
        )
    if not varies(names) and names[0] is not None:
        return names.head(1), np.zeros(len(names), np.int32)
    distinct = names.unique().drop_nulls().sort()
    numbers = pl.int_range(len(distinct), dtype=pl.Int32, eager=True)
    return distinct, names.replace_strict(distinct, numbers, default=-1, return_dtype=pl.Int32).to_numpy()


def blanks(values: pl.Series) -> np.ndarray:
    return values.is_null().to_numpy() if values.has_nulls() else np.zeros(len(values), bool)


def varies(values: pl.Series) -> bool:
    """A blank counts as a value."""
    return any(some.ne_missing(values.head(1)).any() for some in (values.head(1000), values[1000:]) if len(some))


def thinned(marked: np.ndarray, kinds: np.ndarray | None = None, most: int | None = None) -> np.ndarray:
    """The positions of the marked rows, or of a random `most` of them in which rare `kinds` keep their rows."""
    index, most = np.flatnonzero(marked), most or MOST_FITTED
    if len(index) <= most:
        return index
    chance = np.full(1, most / len(index))
    if kinds is not None:
        sizes = np.bincount(kinds[index])
        fewest = min(_FEWEST_OF_A_KIND, max(30, most // np.count_nonzero(sizes)))
        chance = np.maximum(chance, fewest / np.maximum(sizes, 1))[kinds[index]]
    return index[np.random.default_rng(0).random(len(index)) < chance]


def distinct_rows(columns: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Of columns of small whole numbers: the first row of each distinct kind, in sorted order, and each row's kind."""
    key, size = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        levels = int(column.max(initial=0)) + 1
        if size * levels >= 2**62:
            key, size = dense_ranks(key), len(key)
        key *= levels
        key += column
        size *= levels
    kind = dense_ranks(key)
    first = np.empty(kind.max(initial=-1) + 1, np.int64)
    first[kind[::-1]] = np.arange(len(kind))[::-1]
    return first, kind


def dense_ranks(key: np.ndarray | pl.Series) -> np.ndarray:
    """Numbers from 0, the same for equal values."""
    return pl.Series(key).rank("dense").to_numpy().astype(np.int64) - 1


def in_blocks(array: np.ndarray, size: int = _BLOCK) -> list[np.ndarray]:
    return np.split(array, range(size, len(array), size))


def is_prose(cells: pl.Series) -> bool:
    """Whether a column holds messages: its cells have three words or more on average."""
    sample = cells.alias("cell").drop_nulls().head(1000)
    return cells.dtype == pl.String and len(sample) > 0 and sample.str.count_matches(r"\S+").sum() >= 3 * len(sample)


def side_by_side(columns: Iterable[pl.Series], separator: str) -> pl.Series:
    """Each row's cells as one text, less the blanks."""
    frame = by_position(list(columns))
    return frame.select(pl.concat_str(pl.all(), separator=separator, ignore_nulls=True)).to_series()
