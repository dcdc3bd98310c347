"""`tune`: fit an adapter to a built run, and calibrate its verdicts."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from evidencekit.cases import Decision, Statements, Variation
from evidencekit.ensembles import MEMBER
from evidencekit.llm.calibration import calibrate, check_budget
from evidencekit.llm.lessons import Lessons, weighted_sample
from evidencekit.llm.tokens import Frame
from evidencekit.presets import Preset, find_preset
from evidencekit.progress import log
from evidencekit.runs import RunFolder, file_hash, write_json
from evidencekit.tables.encoder import Encoded, Encoder
from evidencekit.tables.splits import TRAIN
from evidencekit.tables.variations import vary
from evidencekit.workflows.arguments import PathLike
from evidencekit.workflows.building import Built, stored_rows
from evidencekit.workflows.ensemble_run import DECISIONS, EnsembleRun, is_ensemble_run

if TYPE_CHECKING:
    from evidencekit.llm.scoring import Reasoner

_MOST_VARIED = 12_000
_MEMBER_WEIGHT = 0.4
"""The trusted member is chosen among those that name the final class, so it has the least riding on it."""


@dataclass(frozen=True)
class Tuned:
    """What `tuning.json` holds. `history` has the validation Brier score at each check."""

    preset: Preset
    frame: Frame
    weights: int
    """A checksum of the base model, on which alone the adapter means anything."""
    history: list[dict[str, float]]
    kept_step: int

    def load(self, folder: RunFolder, model: str, decision: Decision) -> Reasoner:
        from evidencekit.llm.scoring import Reasoner

        return Reasoner.tuned(model, decision, self.frame, folder.path / "adapter", self.weights)


@dataclass(frozen=True)
class _Subject:
    """A decision of a built run. `stored` gives its rows, and the split of each."""

    decision: Decision
    encoder: Encoder
    stored: Callable[[], tuple[Encoded, np.ndarray]]


def tune(
    run: PathLike,
    *,
    preset: str | Preset | None = None,
    model: PathLike | None = None,
    steps: int | None = None,
    false_alarm_rate: float | None = None,
    overwrite: bool = False,
) -> Tuned:
    """Tune on the run's training split. Settings that are not given stay as the run last had them.

    `false_alarm_rate` is the share of harmless validation cases that may get an attack verdict. It becomes the run's
    default, and changing it does not tune again.
    """
    check_budget(false_alarm_rate)
    folder = RunFolder(Path(run))
    subjects, seed = _subjects(folder)
    settings = find_preset(preset or folder.setting("preset", Preset) or "cpu", model, steps)
    splits = [folder.path / "dataset" / f"{name}.jsonl" for name in ("train", "validation")]

    def fit(scratch: Path) -> None:
        from evidencekit.llm.scoring import ADAPTER_CONFIG, ADAPTER_WEIGHTS, Reasoner

        reasoner = Reasoner.untuned(settings.model, subjects[0].decision, tuning=True)
        from evidencekit.llm.models import checksum
        from evidencekit.llm.tuning import Course, tune_adapter

        weights, courses = checksum(reasoner.model), []
        for subject in subjects:
            train, validation = (Lessons.read(path, subject.decision) for path in splits)
            variations = _variations(subject, seed) if settings.varied and train.counts.any(axis=0).sum() > 1 else {}
            weight = _MEMBER_WEIGHT if subject.decision.name == MEMBER else 1.0
            courses.append(Course(subject.decision, train, variations, validation, weight))
        prompts = sum(len(course.train.statements) for course in courses)
        log.info("Tuning %s on %s distinct prompts", settings.model, f"{prompts:,}")
        adapted, stopping = tune_adapter(reasoner, courses, settings, seed)
        adapted.save_pretrained(scratch / "adapter", save_embedding_layers=False)
        # safetensors writes for the owner alone, whatever the umask.
        shutil.copymode(scratch / "adapter" / ADAPTER_CONFIG, scratch / "adapter" / ADAPTER_WEIGHTS)
        write_json(
            scratch / "tuning.json",
            Tuned(settings, reasoner.tokenizer.frame, weights, stopping.history, stopping.kept_step),
        )

    @cache
    def reloaded() -> Reasoner:
        """As every later command will load it, so that the calibration is of that very model."""
        return tuned.load(folder, settings.model, subjects[0].decision)

    def fit_calibration(decision: Decision, scratch: Path) -> None:
        train, validation = (Lessons.read(path, decision) for path in splits)
        statements, counts = validation.sample(settings.scored, seed)
        log.info("Calibrating on %s distinct validation prompts", f"{len(statements):,}")
        logits = reloaded().asking(decision).logits(statements)
        write_json(scratch / "calibration.json", calibrate(logits, counts, train.class_weights(), decision.attacks))

    def fit_each(scratch: Path) -> None:
        for decision in (subject.decision for subject in subjects):
            RunFolder(scratch / DECISIONS / decision.name).ensure("calibrate", {}, partial(fit_calibration, decision))

    folder.ensure("tune", {"dataset": [file_hash(path) for path in splits], **vars(settings)}, fit, overwrite)
    folder.remember(preset=settings, false_alarm_rate=false_alarm_rate)
    tuned = folder.read("tuning.json", Tuned)
    if is_ensemble_run(run):
        folder.ensure(DECISIONS, {}, fit_each)
    else:
        folder.ensure("calibrate", {}, partial(fit_calibration, subjects[0].decision))
    return tuned


def _subjects(folder: RunFolder) -> tuple[list[_Subject], int]:
    """And the run's seed."""
    if is_ensemble_run(folder.path):
        run = EnsembleRun(folder.path)
        questions = run.built.questions.items()
        return [_Subject(q.decision, q.encoder, partial(run.stored_for, name)) for name, q in questions], run.built.seed
    folder.require("build")
    built, encoder = folder.read("build.json", Built), folder.read("encoder.json", Encoder)
    return [_Subject(built.decision, encoder, partial(stored_rows, folder, encoder))], built.seed


def _variations(subject: _Subject, seed: int) -> dict[Statements, Variation]:
    encoded, side = subject.stored()
    patterns, _, counts = encoded.tally(np.flatnonzero(side == TRAIN), subject.decision.labels)
    kept, counts = weighted_sample(counts, _MOST_VARIED, seed)
    return vary(subject.encoder, patterns[kept], counts, seed)
