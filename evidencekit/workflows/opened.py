"""What every kind of finished run can do with new files."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from evidencekit.cases import Decision, Verdict
from evidencekit.llm.calibration import check_budget
from evidencekit.readers import Table
from evidencekit.runs import RunFolder
from evidencekit.tables.casting import load_rows, log_repairs
from evidencekit.tables.encoder import Encoded, Encoder
from evidencekit.tables.reading import read_all
from evidencekit.tables.spec import Spec
from evidencekit.workflows.arguments import Paths, as_paths


def budget_of(folder: RunFolder, false_alarm_rate: float | None) -> float | None:
    """The false-alarm rate that is asked for, or else the run's own."""
    check_budget(false_alarm_rate)
    return folder.setting("false_alarm_rate", float) if false_alarm_rate is None else false_alarm_rate


class Opened(ABC):
    decision: Decision

    def __init__(self, folder: RunFolder, spec: Spec, encoder: Encoder) -> None:
        self.folder, self.spec, self.encoder = folder, spec, encoder

    def read(self, data: Paths) -> list[Table]:
        return read_all(as_paths(data), self.spec)

    def encode(self, tables: Sequence[Table], labels: Spec | None = None) -> Encoded:
        """With `labels`, a spec like the run's own, rows get their classes by it."""
        rows, repairs = load_rows(tables, labels or self.spec, labelled=labels is not None)
        log_repairs(repairs)
        return self.encoder.encode(rows)

    def budget(self, false_alarm_rate: float | None) -> float | None:
        return budget_of(self.folder, false_alarm_rate)

    @abstractmethod
    def verdicts(self, encoded: Encoded, index: np.ndarray, budget: float | None) -> list[Verdict]:
        """For the rows at `index`."""
