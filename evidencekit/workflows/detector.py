"""A tuned run, opened for use, and `predict`."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from evidencekit.cases import Statements, Verdict
from evidencekit.llm.calibration import DOUBT, Calibration, check_budget, decide
from evidencekit.llm.lessons import inclusion_chances
from evidencekit.presets import model_name
from evidencekit.progress import log
from evidencekit.readers import Table
from evidencekit.runs import STAGES, RunFolder, write_json
from evidencekit.tables.cells import read_all
from evidencekit.tables.encoder import Encoded, Encoder
from evidencekit.tables.rows import load_rows
from evidencekit.tables.spec import Spec
from evidencekit.workflows.building import Built, PathLike, Paths, as_paths, stored_rows
from evidencekit.workflows.tuning import Tuned

if TYPE_CHECKING:
    from evidencekit.llm.scoring import Reasoner

T = TypeVar("T")


class Detector:
    """Pass one to `predict`, `evaluate` or `explain` in place of a path, and the model is loaded only once.

    `model` is where the base model that the run was tuned on is now, if it has moved.
    """

    def __init__(self, run: PathLike, model: PathLike | None = None) -> None:
        self.folder = RunFolder(Path(run))
        self.folder.require("calibrate")
        self.built = self.folder.read("build.json", Built)
        self.tuned = self.folder.read("tuning.json", Tuned)
        self.encoder = self.folder.read("encoder.json", Encoder)
        self.calibration = self.folder.read("calibration.json", Calibration)
        self.spec, self.decision = Spec.model_validate(self.built.spec), self.built.decision
        self.model = self.tuned.preset.model if model is None else model_name(model)
        self._unsaved: dict[str, Any] = {}

    @classmethod
    def of(cls, run: PathLike | Detector, model: PathLike | None = None) -> Detector:
        if not isinstance(run, Detector):
            return cls(run, model)
        return run if model is None else cls(run.folder.path, model)

    def cached(self, stage: str, inputs: dict[str, Any], kind: type[T], compute: Callable[[], T]) -> T:
        """A stage of one JSON file. It stays in memory if the run is read-only."""
        (file,) = STAGES[stage].files
        if os.access(self.folder.path, os.W_OK):
            self.folder.ensure(stage, inputs, lambda scratch: write_json(scratch / file, compute()))
        elif not self.folder.holds(stage, inputs):
            if (key := f"{stage} {inputs}") not in self._unsaved:
                self._unsaved[key] = compute()
            return self._unsaved[key]
        return self.folder.read(file, kind)

    @cached_property
    def reasoner(self) -> Reasoner:
        from evidencekit.llm.scoring import Reasoner

        return Reasoner.tuned(self.model, self.decision, self.tuned.frame, self.folder.path / "adapter", self.tuned.weights)

    @cached_property
    def stored(self) -> tuple[Encoded, np.ndarray]:
        return stored_rows(self.folder, self.encoder)

    def read(self, data: Paths) -> list[Table]:
        return read_all(as_paths(data), self.spec)

    def encode(self, tables: Sequence[Table], labels: Spec | None = None) -> Encoded:
        """With `labels`, a spec like the run's own, rows get their classes by it."""
        rows, repairs = load_rows(tables, labels or self.spec, labelled=labels is not None)
        if repairs:
            log.info("Repairs: %s.", "; ".join(f"{repair} {count:,}" for repair, count in repairs.items()))
        return self.encoder.encode(rows)

    def budget(self, false_alarm_rate: float | None) -> float | None:
        """The false-alarm rate that is asked for, or else the run's own."""
        check_budget(false_alarm_rate)
        return self.folder.setting("false_alarm_rate", float) if false_alarm_rate is None else false_alarm_rate

    def log_odds(self, cases: Sequence[Statements]) -> np.ndarray:
        return self.calibration.log_odds(self.reasoner.logits(cases))

    def judge(self, encoded: Encoded, index: np.ndarray, budget: float | None) -> tuple[np.ndarray, np.ndarray]:
        """For the rows at `index`, the calibrated probabilities and the position of the answer given."""
        patterns, which = np.unique(encoded.pattern[index], return_inverse=True)
        logits = self.reasoner.logits([self.encoder.statements(encoded.patterns[at]) for at in patterns])
        probabilities = self.calibration.probabilities(logits)[which]
        return probabilities, decide(probabilities, self.decision.attacks, self.calibration.alarm_threshold(budget))

    def verdicts(self, encoded: Encoded, index: np.ndarray, budget: float | None) -> list[Verdict]:
        probabilities, answers = self.judge(encoded, index, budget)
        rows = encoded.rows.take(index)
        doubts, labels, attacks = self.encoder.doubts(encoded, index), self.decision.labels, self.decision.attacks
        always = ["the training data carries no signal"] if self.built.summary.no_signal else []
        places = zip(rows.ids(), rows.about["source"], rows.about["row"], strict=True)
        verdicts = []
        for at, (place, odds, answer) in enumerate(zip(places, probabilities.tolist(), answers.tolist(), strict=True)):
            review = always + [f"confidence is under {DOUBT}"] * (odds[answer] < DOUBT) + doubts.get(at, [])
            if attacks[likeliest := odds.index(max(odds))] and not attacks[answer]:
                review.insert(0, f"the false-alarm budget held back an alarm for {labels[likeliest]}")
            named = dict(zip(labels, odds, strict=True))
            verdicts.append(Verdict(*place, self.decision.answers[answer], named, tuple(review), self.spec.simulated))
        return verdicts

    def sample(self, encoded: Encoded, index: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        """The labelled rows at `index` that read as one of about `most` prompts, and how many each stands for."""
        _, which, counts = encoded.tally(index, sorted(encoded.rows.about["label"][index].unique()))
        chance = inclusion_chances(counts, most)
        kept = (np.random.default_rng(self.built.seed).random(len(chance)) < chance)[which]
        return index[kept], 1 / chance[which[kept]]


def predict(
    run: PathLike | Detector, data: Paths, *, false_alarm_rate: float | None = None, model: PathLike | None = None
) -> list[Verdict]:
    """A verdict for every row of `data`, in the order read. The data needs no label."""
    detector = Detector.of(run, model)
    budget = detector.budget(false_alarm_rate)
    encoded = detector.encode(detector.read(data))
    return detector.verdicts(encoded, np.arange(len(encoded.rows)), budget)
