"""A trained detector on its test windows, beside its modalities and the baselines."""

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
from .detector import Fusion
from .figures import Timeline, Warnings
from .outputs import as_outputs
from .study import Study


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

    def warnings(self, fusion: Fusion) -> tuple[Warnings, list[Timeline]]:
        """And for each class, the timeline of its incident with the median peak of risk."""
        streams, side, decision = self.rows.streams, self.split.side, fusion.contents.decision
        # A row without a label is history to the next, so risk runs on through it, unless it lies among training rows.
        latest = np.maximum.accumulate(np.where(side[streams.index] != UNUSED, np.arange(len(side)), 0))
        index = streams.index[(side[streams.index[latest]] == TEST) & (streams.stream[latest] == streams.stream)]
        watch = Watch(self.rows, index, fusion.judge(self.study.lesson.windows, index), decision)
        kinds = {answer.kind for answer, threat in zip(decision.answers, decision.threats, strict=True) if threat}
        threatened = self.rows.labelled([name for kind in kinds for name in self.spec.of_kind(kind)])[index]
        strikes, by_class = None if self.strikes is None else self.strikes[index], dict[str, list]()
        for incident in sorted(watch.incidents(threatened), key=lambda one: watch.risk[one.answering].max()):
            by_class.setdefault(self.rows.about["label"][int(index[incident.inside[0]])], []).append(incident)
        timelines = [watch.timeline(own[len(own) // 2], name, strikes) for name, own in sorted(by_class.items())]
        return watch.warnings(threatened, strikes), timelines

    def for_reasoner(self, fusion: Fusion) -> Outputs:
        """The detector's validation windows are the reasoner's to train on, and the two share their test."""
        side = self.split.side
        index = np.flatnonzero(np.isin(side, (VALIDATION, TEST)) & (self.study.lesson.classes >= 0))
        rows, tested = self.rows.take(index), side[index] == TEST
        outputs = as_outputs(fusion.judge(self.study.lesson.windows, index), rows, fusion.contents.decision)
        about = outputs.about.with_columns(
            label=rows.about["label"],
            split=pl.Series(np.where(tested, "test", "train")),
            group=pl.Series(2 * self.split.units[index] + tested),
        )
        return replace(outputs, about=about)
