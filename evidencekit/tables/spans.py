"""The rows of a stream that each case takes. Only `nearest` ever takes one from after its case."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from evidencekit.tables.spec import Stream
from evidencekit.tables.streams import Pool, microseconds


@dataclass(frozen=True)
class Spans:
    """Each case takes the rows of `pool` from `start` up to, but not including, `stop`."""

    pool: Pool
    start: np.ndarray
    stop: np.ndarray

    @classmethod
    def of(cls, pool: Pool, keys: pl.Series, times: np.ndarray, stream: Stream) -> Spans:
        (assets, known, moments, line), at = pool.timeline, microseconds(times)
        within = round((stream.within or 0) * 1e6)
        wanted = keys.replace_strict(assets, range(len(assets)), default=-1, return_dtype=pl.Int64).to_numpy()

        def after(moment: np.ndarray) -> np.ndarray:
            """The first row of the case's asset that is later than this."""
            return np.searchsorted(line, wanted * (len(moments) + 1) + np.searchsorted(moments, moment, side="right"))

        stop = after(at)
        start = after(at - within) if stream.match == "window" else np.maximum(after(at - within - 1), stop - 1)
        if stream.match == "nearest" and len(known):
            ahead = np.where(after(at + within) > stop, known[np.minimum(stop, len(known) - 1)] - at, np.inf)
            later = ahead < np.where(start < stop, at - known[stop - 1], np.inf)
            start, stop = np.where(later, stop, start), stop + later
        return cls(pool, start, np.where(np.isnan(times), start, stop))

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.stop - self.start

    def row(self, cells: pl.Series, back: int = 0) -> pl.Series:
        """Of each case's last row, or of one so many before that."""
        return cells.gather(pl.Series(self.stop - 1 - back).set(pl.Series(self.sizes <= back), None))

    def counted(self, marked: np.ndarray) -> np.ndarray:
        running = np.r_[0, np.cumsum(marked)]
        return running[self.stop] - running[self.start]

    def summary(self, numbers: np.ndarray, how: str) -> np.ndarray:
        """Each span is reduced on its own, so that a result does not depend on the rows outside it."""
        order, known = np.argsort(self.start, kind="stable"), np.isfinite(numbers)
        reducer = {"mean": np.add, "min": np.fmin, "max": np.fmax}[how]
        values = np.append(np.where(known, numbers, 0 if how == "mean" else np.nan), 0)
        found, counts = np.empty(len(order)), self.counted(known)
        found[order] = reducer.reduceat(values, np.column_stack([self.start, self.stop])[order].ravel())[::2]
        return np.where(counts > 0, found / (np.maximum(counts, 1) if how == "mean" else 1), np.nan)

    def origins(self) -> pl.Series:
        ends = {name: self.pool.placed[name] for name in ("source", "row")}
        opening = pl.Series(self.start).set(pl.Series(self.sizes == 0), None)
        frame = pl.DataFrame(
            {name: self.row(cells) for name, cells in ends.items()}
            | {f"first {name}": cells.gather(opening) for name, cells in ends.items()}
            | {"size": self.sizes}
        )
        elsewhere = pl.when(pl.col("first source") != pl.col("source")).then(" of " + pl.col("first source"))
        several = pl.format("{} rows, from row {}{} to ", "size", "first row", elsewhere.otherwise(pl.lit("")))
        lead = pl.when(pl.col("size") > 1).then(several).otherwise(pl.lit(""))
        return frame.select(pl.format("{}row {} of {}", lead, "row", "source")).to_series()
