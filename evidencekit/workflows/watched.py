"""For each kind of run: how new rows are typed, which earlier ones bear on them, and their verdicts."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from evidencekit.cases import Answer, Decision, Verdict
from evidencekit.early_warning import VOTERS, outlooks
from evidencekit.ensembles import ATTACK, CLASS, NONE, Outputs
from evidencekit.errors import InputError
from evidencekit.progress import log
from evidencekit.readers import Table
from evidencekit.runs import NO_EVIDENCE
from evidencekit.tables.beside import Beside
from evidencekit.tables.casting import load_rows, needed_columns, with_blanks
from evidencekit.tables.cells import find_column
from evidencekit.tables.derive import Feature
from evidencekit.tables.familiar import Familiar
from evidencekit.tables.rows import Rows
from evidencekit.tables.spec import BY_FILE, BY_FOLDER, Spec
from evidencekit.threats import WINDOW, EnsembleVerdict
from evidencekit.workflows.answerer import Answerer
from evidencekit.workflows.arguments import check_range
from evidencekit.workflows.decider import Decider
from evidencekit.workflows.ensemble_reasoner import EnsembleReasoner
from evidencekit.workflows.ensemble_run import ensemble_only
from evidencekit.workflows.opened import Opened

if TYPE_CHECKING:
    from evidencekit.workflows.fusion_run import FusionDetector
    from evidencekit.workflows.kinds import AnyRun

MOST_REMEMBERED = 250_000
"""Rows. Past it the oldest are forgotten, and their entities start afresh."""
_STREAM, _TIDY = "stream", 8
_RISK, _ODDS = "warning risk", "warning odds"

type AnyVerdict = Verdict | EnsembleVerdict


class Watched(ABC):
    """Rows are frames with a `stream` column. Only the last `reach` rows of a stream bear on its next."""

    header: Sequence[str] | None = None
    reach: int
    apart: bool = True
    """Whether the streams of one `group` have no bearing on one another."""
    decision: Decision
    """Its answers are those that windows vote on."""

    def refresh(self) -> None:  # noqa: B027
        """Take in whatever else has been written."""

    @abstractmethod
    def prepare(self) -> None:
        """Load the model, so that the first row does not wait for it."""

    @abstractmethod
    def cast(self, table: Table, sparse: bool) -> pl.DataFrame: ...

    @abstractmethod
    def _judge(self, frame: pl.DataFrame, earlier: int) -> Sequence[AnyVerdict]: ...

    def _odds(self, verdict: Any) -> list[float]:
        # An anomaly's confidence is a rank, and half of all normal rows are over 0.5 by it.
        sure = {verdict.label: 1.0} if verdict.unlabelled else verdict.probabilities
        return [sure.get(label, 0.0) for label in self.decision.labels]

    def verdicts(self, history: pl.DataFrame, rows: pl.DataFrame) -> tuple[list[AnyVerdict], pl.DataFrame]:
        """Each with its outlook. The rows come back with what later outlooks need of them."""
        verdicts, streams = list(self._verdicts(history, rows)), dict[str | None, list[int]]()
        for at, stream in enumerate(rows[_STREAM]):
            streams.setdefault(stream, []).append(at)
        odds, earlier, risks = list(map(self._odds, verdicts)), _earlier(history, streams), [0.0] * len(verdicts)
        labels, threats = self.decision.labels, self.decision.threats
        for stream, own in streams.items():
            # A run may have been tuned again, with other classes, since its state was kept.
            past = [one for one in earlier.get(stream, [])[1 - VOTERS :] if len(one[1]) == len(labels)]
            said = np.array([*(one[1] for one in past), *(odds[at] for at in own)])
            found = outlooks(said, labels, threats, len(past), past[-1][0] if past else 0.0)
            for at, outlook in zip(own, found, strict=True):
                verdicts[at], risks[at] = replace(verdicts[at], outlook=outlook), outlook.risk
        return verdicts, rows.hstack([pl.Series(_RISK, risks), pl.Series(_ODDS, odds, pl.List(pl.Float64))])

    def _verdicts(self, history: pl.DataFrame, rows: pl.DataFrame) -> Sequence[AnyVerdict]:
        if history.is_empty():
            return self._judge(rows, 0)
        key = _STREAM if self.apart else "group"
        near = history.filter(history[key].is_in(rows[key].implode()))
        frame = pl.concat([near, rows], how="diagonal", rechunk=True)
        if near.height and not (near["source"] == rows["source"][0]).all():
            # The file was named another way before a restart.
            frame = frame.with_columns(source=pl.lit(rows["source"][0]))
        return self._judge(frame, near.height)

    def remember(self, history: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
        joined = pl.concat([history, rows], how="diagonal")
        if rows.height < _TIDY and joined.n_chunks() < _TIDY + history.height // 1000:
            return joined
        recent = pl.int_range(pl.len(), 0, -1).over(_STREAM) <= max(self.reach, VOTERS)
        return joined.filter(recent).tail(MOST_REMEMBERED).rechunk()


def _earlier(history: pl.DataFrame, streams: Collection[str | None]) -> dict[str | None, list[Any]]:
    """The risk and the probabilities of each stream's remembered rows, where they had a verdict."""
    earlier: dict[str | None, list[Any]] = {}
    if _RISK in history.columns:
        own = history[_STREAM].is_in(list(streams), nulls_equal=True) & history[_RISK].is_not_null()
        for stream, *said in pl.DataFrame([history[_STREAM], history[_RISK], history[_ODDS]]).filter(own).iter_rows():
            earlier.setdefault(stream, []).append(said)
    return earlier


class _Table(Watched):
    """Rows of a table, with any streams beside them."""

    def __init__(self, spec: Spec, beside: Sequence[Path]) -> None:
        self._spec, self._beside, self.header = spec, Beside(beside, spec), spec.header
        self._told = set[str]()

    def refresh(self) -> None:
        self._beside.refresh()

    def _completed(self, table: Table) -> Table:
        return table

    def cast(self, table: Table, sparse: bool) -> pl.DataFrame:
        table = self._beside.join(table)
        needed = needed_columns(self._spec) if sparse else []
        if 0 < len(absent := [name for name in needed if not find_column(table, name)]) < len(needed):
            table = with_blanks(table, absent)
        rows, _ = load_rows([self._completed(table)], self._spec, labelled=False)
        # A group that is the file or its folder is the same for every row, however the file is named.
        group = pl.lit("") if self._spec.group in (BY_FILE, BY_FOLDER) else pl.col("group")
        return rows.to_frame().with_columns(group=group, stream=group + "\0" + pl.col("entity"))

    def _check(self, rows: Rows, familiar: Familiar) -> None:
        blank = [name for name in familiar.never_blank if rows.values[name].has_nulls()]
        faults = [f"{name} is blank, absent or not a number, as it never was in training" for name in blank]
        order, within = (
            (rows.streams.index, rows.streams.stream) if self.apart else (rows.arrival, rows.recordings[rows.arrival])
        )
        if ((np.diff(order) < 0) & (np.diff(within) == 0)).any():
            faults.append("rows are out of time order, so verdicts near them can differ from predict's")
        for fault in faults:
            if fault not in self._told:
                log.warning("By row %d, %s. This is said once.", rows.about["row"][-1], fault)
        self._told.update(faults)


class _Windows(_Table):
    def __init__(self, run: FusionDetector, budget: float | None, beside: Sequence[Path]) -> None:
        super().__init__(run.spec, beside)
        layout, self._run, self._budget, self.decision = run.fusion.contents.layout, run, budget, run.decision
        self.reach, self.apart = layout.reach, not layout.wiring and _apart(layout.features)

    def prepare(self) -> None:
        """It is loaded already."""

    def _completed(self, table: Table) -> Table:
        return self._run.completed(table)

    def _judge(self, frame: pl.DataFrame, earlier: int) -> Sequence[Verdict]:
        rows, index = Rows.from_frame(frame), np.arange(earlier, frame.height)
        self._check(rows, self._run.fusion.contents.familiar)
        return self._run.verdicts(rows, index, self._run.judge(rows, index), self._budget)


def _apart(features: Iterable[Feature]) -> bool:
    return all(feature.derivation != "peers" for feature in features)


class _Rows(_Table):
    def __init__(self, run: Opened, budget: float | None, beside: Sequence[Path]) -> None:
        super().__init__(run.spec, beside)
        self._run, self._budget, self.decision = run, budget, run.decision
        self.reach, self.apart = run.encoder.reach, _apart(item.feature for item in run.encoder.items)

    def prepare(self) -> None:
        if isinstance(self._run, Decider):
            self._run.warm()

    def _judge(self, frame: pl.DataFrame, earlier: int) -> list[Verdict]:
        encoded = self._run.encoder.encode(Rows.from_frame(frame))
        self._check(encoded.rows, self._run.encoder.familiar)
        return self._run.verdicts(encoded, np.arange(earlier, frame.height), self._budget)


class _Signals(Watched):
    def __init__(self, run: EnsembleReasoner, budget: float, window: int | None) -> None:
        check_range("window", window, 1, 1000)
        self._run, self._budget, self._window, self.reach = run, budget, window, window or WINDOW
        attacks = run.deciders[ATTACK].decision.answers if ATTACK in run.deciders else ()
        threats = [*(answer.label for answer in attacks if answer.label != NONE), *run.built.intrusions]
        answers = [
            Answer(NONE, "benign", NONE),
            *(Answer(name, "attack", "unspecified") for name in dict.fromkeys(threats)),
        ]
        self.decision = Decision("threat", "", tuple(answers))

    def _odds(self, verdict: EnsembleVerdict) -> list[float]:
        """The threats are each perturbation, and each class that is an intrusion in a signal that has none."""
        attacks = verdict.decisions[ATTACK].probabilities if ATTACK in verdict.decisions else {NONE: 1.0}
        classes, intrusions = verdict.decisions[CLASS].probabilities, self._run.built.intrusions
        threats = [
            attacks.get(name, 0.0) + attacks[NONE] * classes.get(name, 0.0) * (name in intrusions)
            for name in self.decision.labels[1:]
        ]
        return [max(0.0, 1 - sum(threats)), *threats]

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


def watched(
    run: AnyRun | FusionDetector, false_alarm_rate: float | None, window: int | None, beside: Sequence[Path] = ()
) -> Watched:
    if beside and (isinstance(run, EnsembleReasoner | Answerer) or not run.spec.streams):
        raise InputError("The run has no streams; leave --beside out.")
    if isinstance(run, EnsembleReasoner):
        return _Signals(run, run.budget(false_alarm_rate), window)
    if window is not None:
        ensemble_only(run.folder.path, "window")
    if isinstance(run, Answerer):
        raise InputError(NO_EVIDENCE.format(run.folder.path))
    if isinstance(run, Opened):
        return _Rows(run, run.budget(false_alarm_rate), beside)
    return _Windows(run, run.budget(false_alarm_rate), beside)
