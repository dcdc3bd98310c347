"""A trained fusion detector, opened from its run folder, and its verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evidencekit.cases import Verdict
from evidencekit.classifiers.fusion.detector import Fusion, Judged, identity_of
from evidencekit.classifiers.fusion.layout import Modality
from evidencekit.classifiers.fusion.outputs import as_outputs
from evidencekit.early_warning import Outlook
from evidencekit.errors import InputError
from evidencekit.llm.calibration import decide, doubts_about
from evidencekit.progress import log
from evidencekit.readers import Table
from evidencekit.runs import FUSION, FUSION_MODEL, RunFolder
from evidencekit.tables.casting import load_rows, log_repairs, with_blanks
from evidencekit.tables.cells import find_column
from evidencekit.tables.reading import read_all
from evidencekit.tables.rows import Rows
from evidencekit.tables.spec import Spec
from evidencekit.workflows.arguments import PathLike, Paths, as_paths
from evidencekit.workflows.opened import budget_of


@dataclass(frozen=True)
class Heard:
    """One modality's share of the attention, and what it says on its own."""

    weight: float
    label: str
    confidence: float


@dataclass(frozen=True)
class FusionVerdict(Verdict):
    """A modality that is absent from the window is `None`."""

    asset: str = ""
    time: float | None = None
    modalities: dict[str, Heard | None] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        heard = {name: one and dict(vars(one)) for name, one in self.modalities.items()}
        return super().to_json() | {"asset": self.asset, "time": self.time, "modalities": heard}


class FusionDetector:
    """Pass one to `fusion_predict` or `watch` in place of a path, and it is loaded only once."""

    def __init__(self, run: PathLike) -> None:
        self.folder = RunFolder(Path(run))
        if FUSION not in self.folder.stages():
            raise InputError(f"{run} holds no fusion detector; make one with `evidencekit fusion train`.")
        self.fusion = Fusion.load(self.folder.path / FUSION_MODEL)
        self.spec, self.decision = Spec.model_validate(self.fusion.contents.spec), self.fusion.contents.decision

    def budget(self, false_alarm_rate: float | None) -> float | None:
        return budget_of(self.folder, false_alarm_rate)

    def read(self, data: Paths) -> Rows:
        tables = read_all(as_paths(data), self.spec)
        rows, repairs = load_rows(list(map(self.completed, tables)), self.spec, labelled=False)
        log_repairs(repairs)
        if absent := [one.name for one in self.fusion.contents.layout.modalities if _lacks(rows, one)]:
            log.warning("The data has no %s, so the verdicts rest on the other modalities.", " and no ".join(absent))
        return rows

    def completed(self, table: Table) -> Table:
        """A file may lack a whole modality. If it lacks only part of one, a column has more likely been renamed."""
        # A log that may be silent cannot be told from one that is missing, so its column has to be there.
        modalities = [one.columns for one in self.fusion.contents.layout.modalities if one.columns and not one.silent]
        absent = [own for own in modalities if not any(find_column(table, name) for name in own)]
        return (
            with_blanks(table, [name for own in absent for name in own])
            if len(absent) < len(self.fusion.contents.layout.modalities)
            else table
        )

    def judge(self, rows: Rows, index: np.ndarray) -> Judged:
        return self.fusion.judge(self.fusion.windows(rows, index), index)

    def verdicts(
        self, rows: Rows, index: np.ndarray, judged: Judged, budget: float | None, outlooks: Sequence[Outlook] = ()
    ) -> list[FusionVerdict]:
        contents, taken, labels = self.fusion.contents, rows.take(index), self.decision.labels
        answers = decide(judged.probabilities, self.decision.attacks, contents.calibration.alarm_threshold(budget))
        doubts, heard = contents.doubts(taken, judged), {name: _heard(judged, name, labels) for name in judged.alone}
        about = zip(taken.ids(), *taken.about.select("source", "row", "time"), taken.assets(), strict=True)
        return [
            FusionVerdict(
                name,
                source,
                row,
                self.decision.answers[answer],
                dict(zip(labels, odds, strict=True)),
                (*doubts_about(odds, answer, self.decision), *doubts.get(at, ())),
                self.spec.simulated,
                outlook=outlooks[at] if outlooks else None,
                asset=asset,
                time=time,
                modalities={modality: own[at] for modality, own in heard.items()},
            )
            for at, ((name, source, row, time, asset), odds, answer) in enumerate(
                zip(about, judged.probabilities.tolist(), answers.tolist(), strict=True)
            )
        ]

    def outputs(self, data: Paths) -> pl.DataFrame:
        rows = self.read(data)
        made = as_outputs(self.judge(rows, np.arange(len(rows))), rows, self.decision)
        return made.marked(identity_of(self.folder.path / FUSION_MODEL), self.spec.simulated)


def _lacks(rows: Rows, modality: Modality) -> bool:
    return bool(modality.columns and not modality.silent) and not any(rows.values[n].count() for n in modality.columns)


def _heard(judged: Judged, name: str, labels: Sequence[str]) -> list[Heard | None]:
    own = judged.alone[name]
    found = judged.present[name], judged.weights[name].round(4), own.argmax(axis=1), own.max(axis=1).round(4)
    return [
        Heard(weight, labels[at], sure) if present else None
        for present, weight, at, sure in zip(*(one.tolist() for one in found), strict=True)
    ]
