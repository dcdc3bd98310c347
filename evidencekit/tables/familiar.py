"""What training rows looked like, so that a row unlike all of them can be sent for review."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from evidencekit.readers.numbers import FEW_CELLS
from evidencekit.tables.rows import Rows
from evidencekit.tables.spec import Spec


@dataclass(frozen=True)
class Familiar:
    """It covers every evidence column, also those that no prompt mentions: a new attack may show only there."""

    ranges: dict[str, list[float]]
    levels: dict[str, list[str]]
    never_blank: list[str]

    @cached_property
    def _levels(self) -> dict[str, set[str]]:
        return {name: set(levels) for name, levels in self.levels.items()}

    def departures(self, rows: Rows) -> dict[int, list[str]]:
        """For each unfamiliar row, by position, what is new about it."""
        found: list[tuple[str, np.ndarray]] = []
        for name, (low, high) in self.ranges.items():
            # A margin of the whole range again, since new data often passes the old extremes by a little.
            margin, numbers = high - low or abs(high) / 10, rows.values[name].to_numpy()
            outside = (numbers < low - margin) | (numbers > high + margin)
            found.append((f"{name} is far outside its range in training", outside))
        for name, levels in self._levels.items():
            values = rows.values[name]
            if new := set((values.unique() if len(values) > FEW_CELLS else values).to_list()) - levels - {None}:
                unseen = values.is_in(new).fill_null(False).to_numpy()
                found.append((f"{name} has a value not seen in training", unseen))
        for name in self.never_blank:
            if (values := rows.values[name]).has_nulls():
                found.append((f"{name} is blank, as it never was in training", values.is_null().to_numpy()))
        reasons: dict[int, list[str]] = {}
        for reason, marked in found:
            for position in np.flatnonzero(marked).tolist():
                reasons.setdefault(position, []).append(reason)
        return reasons


def closed_levels(known: pl.Series) -> bool:
    """Whether a new level would be a surprise. It is none where rows often bring a level of their own."""
    return (known.unique_counts() == 1).sum() <= 0.01 * len(known)


def fit_familiar(rows: Rows, train: np.ndarray, spec: Spec) -> Familiar:
    ranges, levels, never_blank = {}, {}, []
    mask = pl.Series(train)
    for name, values in rows.values.items():
        seen = values.filter(mask)
        known = seen.drop_nulls()
        if len(known) == len(seen):
            never_blank.append(name)
        if values.dtype == pl.String:
            if closed_levels(known):
                levels[name] = known.unique().sort().to_list()
        elif len(known) and spec.columns[name].type != "counter":
            ranges[name] = [float(known.to_numpy().min()), float(known.to_numpy().max())]
    return Familiar(ranges, levels, never_blank)
