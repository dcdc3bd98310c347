"""What training rows looked like, so that a row unlike all of them can be sent for review."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from evidencekit.tables.rows import Rows
from evidencekit.tables.spec import Spec


@dataclass(frozen=True)
class Familiar:
    """It covers every evidence column, also those that no prompt mentions: a new attack may show only there."""

    ranges: dict[str, list[float]]
    levels: dict[str, list[str]]
    never_blank: list[str]

    def departures(self, rows: Rows) -> dict[int, list[str]]:
        """For each unfamiliar row, by position, what is new about it."""
        found: list[tuple[str, pl.Series]] = []
        for name, (low, high) in self.ranges.items():
            # A margin of the whole range again, since new data often passes the old extremes by a little.
            margin = high - low or abs(high) / 10
            outside = ~rows.values[name].is_between(low - margin, high + margin)
            found.append((f"{name} is far outside its range in training", outside))
        found += [(f"{n} has a value not seen in training", ~rows.values[n].is_in(v)) for n, v in self.levels.items()]
        found += [
            (f"{name} is blank, as it never was in training", rows.values[name].is_null()) for name in self.never_blank
        ]
        reasons: dict[int, list[str]] = {}
        for reason, marked in found:
            for position in marked.arg_true():
                reasons.setdefault(position, []).append(reason)
        return reasons


def closed_levels(known: pl.Series) -> bool:
    """Whether a new level would be a surprise. It is none where rows often bring a level of their own."""
    return (known.unique_counts() == 1).sum() <= 0.01 * len(known)


def fit_familiar(rows: Rows, train: np.ndarray, spec: Spec) -> Familiar:
    ranges, levels, never_blank = {}, {}, []
    for name, values in rows.values.items():
        seen = values.filter(train)
        known = seen.drop_nulls()
        if len(known) == len(seen):
            never_blank.append(name)
        if values.dtype == pl.String:
            if closed_levels(known):
                levels[name] = known.unique().sort().to_list()
        elif len(known) and spec.columns[name].type != "counter":
            ranges[name] = [float(known.to_numpy().min()), float(known.to_numpy().max())]
    return Familiar(ranges, levels, never_blank)
