"""A tuned run, opened for use."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from evidencekit.cases import Verdict
from evidencekit.llm.calibration import Calibration, doubts_about
from evidencekit.presets import model_name
from evidencekit.runs import RunFolder
from evidencekit.tables.arrays import in_blocks
from evidencekit.tables.encoder import Encoded, Encoder
from evidencekit.tables.novelty import Novelty
from evidencekit.tables.spec import Spec
from evidencekit.workflows.arguments import PathLike
from evidencekit.workflows.building import Built, stored_rows
from evidencekit.workflows.decider import Decider
from evidencekit.workflows.opened import Opened
from evidencekit.workflows.tuned import Tuned

if TYPE_CHECKING:
    from evidencekit.llm.scoring import Reasoner

_AT_ONCE = 2**18
"""Rows. Each takes some bytes for every column while it is judged."""


class Detector(Opened, Decider):
    """Pass one to `predict`, `evaluate` or `explain` in place of a path, and the model is loaded only once.

    `model` is where the base model that the run was tuned on is now, if it has moved.
    """

    def __init__(self, run: PathLike, model: PathLike | None = None) -> None:
        folder = RunFolder(Path(run))
        folder.require("calibrate")
        self.built, self.tuned = folder.read("build.json", Built), folder.read("tuning.json", Tuned)
        super().__init__(folder, Spec.model_validate(self.built.spec), folder.read("encoder.json", Encoder))
        self.calibration, self.decision = folder.read("calibration.json", Calibration), self.built.decision
        self._novelty = folder.read("novelty.json", Novelty)
        self.model = self.tuned.preset.model if model is None else model_name(model)
        self.preset, self.seed = self.tuned.preset, self.built.seed

    @property
    def deciders(self) -> dict[str, Decider]:
        return {self.decision.name: self}

    @cached_property
    def reasoner(self) -> Reasoner:
        return self.tuned.load(self.folder, self.model, self.decision)

    @cached_property
    def stored(self) -> tuple[Encoded, np.ndarray]:
        return stored_rows(self.folder, self.encoder)

    def verdicts(self, encoded: Encoded, index: np.ndarray, budget: float | None) -> list[Verdict]:
        return [verdict for part in in_blocks(index, _AT_ONCE) for verdict in self._verdicts(encoded, part, budget)]

    def _verdicts(self, encoded: Encoded, index: np.ndarray, budget: float | None) -> list[Verdict]:
        rows = encoded.rows.take(index)
        doubts, labels, attacks = self.encoder.doubts(encoded, index), self.decision.labels, self.decision.attacks
        placed = self._novelty.place(encoded.rows, self.encoder.benign, index)
        places = list(zip(rows.ids(), rows.about["source"], rows.about["row"], strict=True))
        # The model comes last, since its weights push all else out of the processor's caches.
        probabilities, answers = self.judge(encoded, index, budget)
        for at in np.flatnonzero(self._novelty.unlike(placed, np.array(attacks)[answers])).tolist():
            kind = "attack" if attacks[answers[at]] else "harmless row"
            doubts.setdefault(at, []).append(f"its readings together are unlike any {kind} in training")
        always = ["the training data carries no signal"] if self.built.summary.no_signal else []
        verdicts = []
        for at, (place, odds, answer) in enumerate(zip(places, probabilities.tolist(), answers.tolist(), strict=True)):
            review = always + doubts_about(odds, answer, self.decision) + doubts.get(at, [])
            named = dict(zip(labels, odds, strict=True))
            verdicts.append(Verdict(*place, self.decision.answers[answer], named, tuple(review), self.spec.simulated))
        return verdicts
