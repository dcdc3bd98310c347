"""A trained detector on its test windows, beside its modalities and the baselines."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from evidencekit.ensembles import Outputs
from evidencekit.llm.calibration import decide
from evidencekit.metrics import Scores, Truth, score
from evidencekit.tables.rows import Rows
from evidencekit.tables.spec import Spec
from evidencekit.tables.splits import TEST, UNUSED, VALIDATION, Split

from .alarms import Watch
from .detector import Fusion, Judged
from .figures import Timeline, Warnings
from .outputs import as_outputs
from .study import Study

type Judge = Callable[[np.ndarray], Judged]
"""From the positions of rows to what a detector says of their windows."""


@dataclass(frozen=True)
class Trial:
    """A class that training lacks is scored too, and is never the answer. `strikes` marks simulated strikes' rows."""

    study: Study
    rows: Rows
    split: Split
    spec: Spec
    strikes: np.ndarray | None = None

    @cached_property
    def index(self) -> np.ndarray:
        return np.flatnonzero(self.split.side == TEST)

    @cached_property
    def _truth(self) -> Truth:
        labels = self.rows.about["label"][self.index]
        names = list(dict.fromkeys([*self.study.contents.decision.labels, *labels.unique().sort()]))
        classes = self.rows.classes(names)[self.index]
        return Truth(list(map(self.spec.answer, names)), classes, np.ones(len(classes)), self.split.units[self.index])

    def scored(self, probabilities: np.ndarray, threshold: float = 0.0) -> Scores:
        answers = decide(probabilities, self.study.contents.decision.attacks, threshold)
        return score(self._truth, answers, probabilities[np.arange(len(answers)), answers])

    def weights(self, weights: dict[str, np.ndarray]) -> dict[str, dict[str, float]]:
        return {
            self._truth.answers[k].label: {
                name: float(own[self._truth.classes == k].mean()) for name, own in weights.items()
            }
            for k in np.unique(self._truth.classes)
        }

    @cached_property
    def _watched(self) -> np.ndarray:
        """A row without a label is history to the next, so risk runs on through it, except among training rows."""
        streams, side = self.rows.streams, self.split.side
        latest = np.maximum.accumulate(np.where(side[streams.index] != UNUSED, np.arange(len(side)), 0))
        return streams.index[(side[streams.index[latest]] == TEST) & (streams.stream[latest] == streams.stream)]

    def judge(self, fusion: Fusion) -> Judge:
        """Every window that the trial asks about is judged here, once."""
        index = np.union1d(self._watched, np.flatnonzero(np.isin(self.split.side, (VALIDATION, TEST))))
        judged = fusion.judge(self.study.lesson.windows, index)
        return lambda some: judged.take(np.searchsorted(index, some))

    def warnings(self, judge: Judge) -> tuple[Warnings, list[Timeline]]:
        """And for each class, the timeline of its incident with the median peak of risk."""
        index, decision = self._watched, self.study.contents.decision
        watch = Watch(self.rows, index, judge(index), decision)
        kinds = {answer.kind for answer, threat in zip(decision.answers, decision.threats, strict=True) if threat}
        threatened = self.rows.labelled([name for kind in kinds for name in self.spec.of_kind(kind)])[index]
        strikes, by_class = None if self.strikes is None else self.strikes[index], dict[str, list]()
        for incident in sorted(watch.incidents(threatened), key=lambda one: watch.risk[one.answering].max()):
            by_class.setdefault(self.rows.about["label"][int(index[incident.inside[0]])], []).append(incident)
        timelines = [watch.timeline(own[len(own) // 2], name, strikes) for name, own in sorted(by_class.items())]
        return watch.warnings(threatened, strikes), timelines

    def for_reasoner(self, judge: Judge) -> Outputs:
        """The detector's validation windows are the reasoner's to train on, and the two share their test."""
        side = self.split.side
        index = np.flatnonzero(np.isin(side, (VALIDATION, TEST)) & (self.study.lesson.classes >= 0))
        rows, tested = self.rows.take(index), side[index] == TEST
        outputs = as_outputs(judge(index), rows, self.study.contents.decision)
        about = outputs.about.with_columns(
            label=rows.about["label"],
            split=pl.Series(np.where(tested, "test", "train")),
            group=pl.Series(2 * self.split.units[index] + tested),
        )
        return replace(outputs, about=about)
