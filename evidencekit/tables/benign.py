"""The benign baseline that derived evidence stands against. It is fitted on benign training rows only."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from evidencekit.tables.arrays import thinned
from evidencekit.tables.rows import Rows
from evidencekit.tables.spec import Spec

_ROWS_AN_ENTITY = 20
_DEVIATIONS = 4


@dataclass(frozen=True)
class Benign:
    by_entity: dict[str, dict[str, float | str]]
    """Each entity's median or commonest level, for the columns where entities differ."""
    limits: dict[str, list[float]]
    """For each number, the range of benign values; of benign offsets, if the column is in `by_entity`."""

    def of_entity(self, rows: Rows, name: str) -> pl.Series:
        usual, (entities, which) = self.by_entity[name], rows.entities
        kind = pl.String if isinstance(next(iter(usual.values())), str) else pl.Float64
        return pl.Series([usual.get(entity) for entity in entities.to_list()], dtype=kind)[which]

    def centred(self, rows: Rows, name: str) -> pl.Series:
        return rows.values[name] - self.of_entity(rows, name) if name in self.by_entity else rows.values[name]

    def count_outside(self, rows: Rows, names: Sequence[str], side: str) -> pl.Series:
        """How many of the columns are `high`, `low`, or on either side of their benign range, on each row."""
        count = np.zeros(len(rows))
        for name in names:
            values, (low, high) = self.centred(rows, name).to_numpy(), self.limits[name]
            count += (side != "low") & (values > high) | (side != "high") & (values < low)
        return pl.Series(count)


def fit_benign(rows: Rows, benign: np.ndarray, spec: Spec) -> Benign:
    by_entity = {}
    rows = rows.take(thinned(benign, rows.entities[1]))
    entities = rows.about["entity"]
    # If an entity column is left out, a standing against each entity's own baseline would bring that identity back.
    for name, values in rows.values.items() if spec.entity and not any(map(spec.leaves_out, spec.entity)) else ():
        x = pl.col("x").drop_nulls()
        usual = x.mode().sort().first() if values.dtype == pl.String else x.median()
        seen = pl.DataFrame({"entity": entities, "x": values}).group_by("entity").agg(usual, pl.len())
        table = seen.filter(pl.col("len") >= _ROWS_AN_ENTITY).drop_nulls().sort("entity")
        if name not in (spec.entity or []) and table["x"].n_unique() > 1:
            by_entity[name] = dict(zip(table["entity"], table["x"], strict=True))
    centres, limits = Benign(by_entity, {}), {}
    for name in rows.values:
        if spec.columns[name].type == "number" and len(known := centres.centred(rows, name).drop_nulls()):
            low, middle, high = np.quantile(known.to_numpy(), [0.1, 0.5, 0.9]).tolist()
            # The 10th and 90th percentiles lie 1.28 deviations out, and a few mislabelled rows cannot move them.
            below, above = (_DEVIATIONS * spread / 1.28 or abs(middle) / 10 for spread in (middle - low, high - middle))
            limits[name] = [middle - below, middle + above]
    return Benign(by_entity, limits)
