"""For each kind of run: how new rows are typed, which earlier ones bear on them, and their verdicts."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from evidencekit.cases import Verdict
from evidencekit.ensembles import Outputs
from evidencekit.errors import InputError
from evidencekit.progress import log
from evidencekit.readers import Table
from evidencekit.runs import NO_EVIDENCE
from evidencekit.tables.casting import load_rows, needed_columns
from evidencekit.tables.cells import find_column
from evidencekit.tables.rows import Rows
from evidencekit.tables.spec import BY_FILE, BY_FOLDER
from evidencekit.threats import WINDOW, EnsembleVerdict
from evidencekit.workflows.arguments import check_range
from evidencekit.workflows.decider import Decider
from evidencekit.workflows.ensemble_reasoner import EnsembleReasoner
from evidencekit.workflows.ensemble_run import ensemble_only
from evidencekit.workflows.opened import Opened

if TYPE_CHECKING:
    from evidencekit.workflows.kinds import AnyRun

MOST_REMEMBERED = 250_000
"""Rows. Past it the oldest are forgotten, and their entities start afresh."""
_STREAM, _TIDY = "stream", 8


class Watched(ABC):
    """Rows are frames with a `stream` column. Only the last `reach` rows of a stream bear on its next."""

    header: Sequence[str] | None = None
    reach: int
    apart: bool = True
    """Whether streams have no bearing on one another."""

    @abstractmethod
    def prepare(self) -> None:
        """Load the model, so that the first row does not wait for it."""

    @abstractmethod
    def cast(self, table: Table, sparse: bool) -> pl.DataFrame: ...

    @abstractmethod
    def _judge(self, frame: pl.DataFrame, earlier: int) -> Sequence[Verdict | EnsembleVerdict]: ...

    def verdicts(self, history: pl.DataFrame, rows: pl.DataFrame) -> Sequence[Verdict | EnsembleVerdict]:
        if history.is_empty():
            return self._judge(rows, 0)
        near = history.filter(history[_STREAM].is_in(rows[_STREAM].implode())) if self.apart else history
        frame = pl.concat([near, rows], how="diagonal", rechunk=True)
        if near.height and not (near["source"] == rows["source"][0]).all():
            # The file was named another way before a restart.
            frame = frame.with_columns(source=pl.lit(rows["source"][0]))
        return self._judge(frame, near.height)

    def remember(self, history: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
        joined = pl.concat([history, rows], how="diagonal")
        if rows.height < _TIDY and joined.n_chunks() < _TIDY + history.height // 1000:
            return joined
        recent = pl.int_range(pl.len(), 0, -1).over(_STREAM) <= self.reach
        return joined.filter(recent).tail(MOST_REMEMBERED).rechunk()


class _Rows(Watched):
    def __init__(self, run: Opened, budget: float | None) -> None:
        self._run, self._budget, self.header, self.reach = run, budget, run.spec.header, run.encoder.reach
        self.apart = all(item.feature.derivation != "peers" for item in run.encoder.items)
        self._told = set[str]()

    def prepare(self) -> None:
        if isinstance(self._run, Decider):
            self._run.warm()

    def cast(self, table: Table, sparse: bool) -> pl.DataFrame:
        needed = needed_columns(self._run.spec) if sparse else []
        if 0 < len(absent := [name for name in needed if not find_column(table, name)]) < len(needed):
            blank = pl.repeat(None, table.height, dtype=pl.String, eager=True)
            table = replace(table, cells={**table.cells, **dict.fromkeys(absent, blank)})
        rows, _ = load_rows([table], self._run.spec, labelled=False)
        # A group that is the file or its folder is the same for every row, however the file is named.
        group = pl.lit("") if self._run.spec.group in (BY_FILE, BY_FOLDER) else pl.col("group")
        return rows.to_frame().with_columns(group=group, stream=group + "\0" + pl.col("entity"))

    def _judge(self, frame: pl.DataFrame, earlier: int) -> list[Verdict]:
        encoded = self._run.encoder.encode(Rows.from_frame(frame))
        rows, streams = encoded.rows, encoded.rows.streams
        blank = [name for name in self._run.encoder.familiar.never_blank if rows.values[name].has_nulls()]
        faults = [f"{name} is blank, absent or not a number, as it never was in training" for name in blank]
        if ((np.diff(streams.index) < 0) & (np.diff(streams.stream) == 0)).any():
            faults.append("an entity's rows are out of time order, so verdicts near them can differ from predict's")
        for fault in faults:
            if fault not in self._told:
                log.warning("By row %d, %s. This is said once.", frame["row"][-1], fault)
        self._told.update(faults)
        return self._run.verdicts(encoded, np.arange(earlier, frame.height), self._budget)


class _Signals(Watched):
    def __init__(self, run: EnsembleReasoner, budget: float, window: int | None) -> None:
        check_range("window", window, 1, 1000)
        self._run, self._budget, self._window, self.reach = run, budget, window, window or WINDOW

    def prepare(self) -> None:
        for decider in self._run.deciders.values():
            decider.warm()

    def cast(self, table: Table, sparse: bool) -> pl.DataFrame:
        outputs = self._run.outputs_of([table])
        stream = outputs.column("channel")
        return outputs.to_frame().with_columns(stream=stream.fill_null("") if self._window else stream)

    def _judge(self, frame: pl.DataFrame, earlier: int) -> list[EnsembleVerdict]:
        layout = self._run.built.layout
        outputs = Outputs.from_frame(frame, layout.members, layout.classes, layout.measurements)
        return self._run.verdicts(self._run.consider(outputs), self._budget, self._window)[earlier:]


def watched(run: AnyRun, false_alarm_rate: float | None, window: int | None) -> Watched:
    if window is not None:
        ensemble_only(run, "window")
    if isinstance(run, EnsembleReasoner):
        return _Signals(run, run.budget(false_alarm_rate), window)
    if isinstance(run, Opened):
        return _Rows(run, run.budget(false_alarm_rate))
    raise InputError(NO_EVIDENCE.format(run.folder.path))
