"""From a feature's value on one row back to the cells that it was worked out from."""

from functools import cached_property

import numpy as np
import polars as pl

from evidencekit.cases import Source
from evidencekit.tables.benign import Benign
from evidencekit.tables.derive import Feature, arrival_order
from evidencekit.tables.rows import Rows
from evidencekit.tables.streams import FROM


class Tracer:
    def __init__(self, rows: Rows, benign: Benign) -> None:
        self._rows, self._benign, self._assets = rows, benign, rows.assets()
        streams = rows.streams
        self._place, self._starts = streams.place, np.searchsorted(streams.stream, streams.stream)
        self._numbers = rows.about["row"].to_numpy()[streams.index]

    @cached_property
    def _arrivals(self) -> pl.DataFrame:
        return arrival_order(self._rows)

    def origin(self, feature: Feature, at: int) -> tuple[Source, str]:
        """The cells behind the feature on row `at`, and the asset that it tells of."""
        place, asset = int(self._place[at]), self._assets[at]
        numbers = self._numbers[max(self._starts[place], place - feature.rule.reach) : place + 1].tolist()
        if feature.derivation == "peers":
            latest = self._latest_rows(at)
            peers, column = self._rows.take(latest["index"].to_numpy()[:-1]), feature.columns[0]
            odd = peers.assets().filter(peers.values[column] != self._benign.of_entity(peers, column))
            numbers, asset = latest["row"].to_list(), odd[-1] if len(odd) else asset
        words = feature.rule.words
        if feature.derivation == "offset":
            # The median is in no cell of the file, so without it nobody could check the value.
            median = self._benign.by_entity[feature.columns[0]].get(self._rows.about["entity"][at])
            words += "" if median is None else f" of {median:.12g}"
        if (origin := FROM + feature.columns[0].partition(".")[0]) in self._rows.about.columns:
            words += f", joined from {self._rows.about[origin][at] or 'no row of its stream'}"
        return Source(self._rows.about["source"][at], tuple(numbers), feature.columns, words), asset

    def _latest_rows(self, at: int) -> pl.DataFrame:
        """The latest row of each entity in the file and group of row `at`, up to that row."""
        before = self._arrivals.head((self._arrivals["index"] == at).arg_true()[0] + 1)
        same = before.filter(source=before["source"][-1], group=before["group"][-1])
        return same.unique("entity", keep="last", maintain_order=True)
