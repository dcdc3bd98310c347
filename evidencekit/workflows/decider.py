"""One decision of a tuned run: the calibrated model that makes it, and the rows that it was built from."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from evidencekit.cases import Decision, Statements
from evidencekit.llm.calibration import Calibration, decide
from evidencekit.llm.lessons import weighted_sample
from evidencekit.presets import Preset
from evidencekit.runs import RunFolder
from evidencekit.tables.encoder import Encoded, Encoder
from evidencekit.tables.spec import Spec

if TYPE_CHECKING:
    from evidencekit.llm.scorer import Scorer
    from evidencekit.llm.scoring import Reasoner


class Asker(ABC):
    """What puts one decision to a model: the tuned one, unless it is `using` another."""

    decision: Decision
    _other: Scorer | None = None

    @property
    @abstractmethod
    def reasoner(self) -> Reasoner: ...

    @property
    def scorer(self) -> Scorer:
        return self._other or self.reasoner

    def using(self, scorer: Scorer) -> Self:
        twin = copy(self)
        twin._other = scorer
        return twin

    def swapped(self, swap: Callable[[Any], Any]) -> Self:
        """The run, with what `swap` makes of each of its askers. Here there is only this one."""
        return swap(self)


class Decider(Asker):
    """This is all that the explainer knows of a run. It keeps what it fits in `folder`."""

    folder: RunFolder
    spec: Spec
    encoder: Encoder
    calibration: Calibration
    preset: Preset
    seed: int

    @property
    @abstractmethod
    def stored(self) -> tuple[Encoded, np.ndarray]:
        """The rows that the run was built from, and the split of each."""

    def warm(self) -> None:
        """Load the model, and have it read the question."""
        self.scorer.warm(self.encoder.statements([item.typical for item in self.encoder.items]))

    def log_odds(self, cases: Sequence[Statements]) -> np.ndarray:
        return self.calibration.log_odds(self.scorer.logits(cases))

    def answer(self, cases: Sequence[Statements], budget: float | None = None) -> tuple[np.ndarray, np.ndarray]:
        """For each prompt, the calibrated probabilities and the position of the answer given."""
        probabilities = self.calibration.probabilities(self.scorer.logits(cases))
        return probabilities, decide(probabilities, self.decision.attacks, self.calibration.alarm_threshold(budget))

    def judge(self, encoded: Encoded, index: np.ndarray, budget: float | None) -> tuple[np.ndarray, np.ndarray]:
        """The same for the rows at `index`."""
        patterns, which = np.unique(encoded.pattern[index], return_inverse=True)
        probabilities, answers = self.answer(self.encoder.prompts(encoded.patterns[patterns]), budget)
        return probabilities[which], answers[which]

    def sample(self, encoded: Encoded, index: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        """The labelled rows at `index` that read as one of about `most` prompts, and how many each stands for."""
        _, which, counts = encoded.tally(index, sorted(encoded.rows.about["label"][index].unique()))
        kept, scaled = weighted_sample(counts, most, self.seed)
        weights = np.zeros(len(counts))
        weights[kept] = scaled.sum(axis=1) / counts[kept].sum(axis=1)
        return index[weights[which] > 0], weights[which][weights[which] > 0]
