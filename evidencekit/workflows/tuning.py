"""`tune`: fit an adapter to a built run, and calibrate its verdicts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from evidencekit.cases import OPEN, Decision, Statements, Variation
from evidencekit.ensembles import MEMBER
from evidencekit.errors import InputError
from evidencekit.llm import processes
from evidencekit.llm.adapters import save_adapter
from evidencekit.llm.calibration import calibrate, check_budget
from evidencekit.llm.lessons import Lessons, read_stored_pairs, weighted_sample
from evidencekit.presets import Preset, find_preset
from evidencekit.progress import log
from evidencekit.qa_builders.pairs import PairsSummary
from evidencekit.runs import NO_ALARMS, PAIRS, RunFolder, file_hash, write_json
from evidencekit.tables.encoder import Encoded, Encoder
from evidencekit.tables.splits import TRAIN
from evidencekit.tables.variations import vary
from evidencekit.workflows.arguments import PathLike
from evidencekit.workflows.building import Built, stored_rows
from evidencekit.workflows.ensemble_run import DECISIONS, EnsembleRun, is_ensemble_run
from evidencekit.workflows.tuned import Tuned

if TYPE_CHECKING:
    from evidencekit.llm.scoring import Reasoner

_MOST_VARIED = 12_000
_MEMBER_WEIGHT = 0.4
"""The trusted member is chosen among those that name the final class, so it has the least riding on it."""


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
    qlora: bool | None = None,
    false_alarm_rate: float | None = None,
    overwrite: bool = False,
) -> Tuned:
    """Tune on the run's training split. Settings that are not given stay as the run last had them.

    If it is interrupted, the same call goes on from the last validation check.
    `qlora` says whether to tune on a 4-bit base. By default, only a model that would not fit otherwise is.
    `false_alarm_rate` is the share of harmless validation cases that may get an attack verdict. It becomes the run's
    default, and changing it does not tune again.
    """
    check_budget(false_alarm_rate)
    processes.check_shared()
    folder = RunFolder(Path(run))
    subjects, seed = _subjects(folder)
    if not subjects and false_alarm_rate is not None:
        raise InputError(NO_ALARMS.format(run))
    settings = find_preset(preset or folder.setting("preset", Preset) or "cpu", model, steps, qlora)
    splits = [folder.path / "dataset" / f"{name}.jsonl" for name in ("train", "validation")]
    inputs = {"dataset": [file_hash(path) for path in splits], **vars(settings)}

    def fit(scratch: Path) -> None:
        from evidencekit.llm.models import check_model

        check_model(settings.model)
        checkpoints = folder.checkpoints([inputs, seed]).absolute() if subjects else None
        if subjects:
            from evidencekit.llm.tuning import Course, tune_adapter

            courses = [Course(subject.decision, *_lessons(subject, splits, settings, seed)) for subject in subjects]
            prompts = sum(len(course.train.statements) for course in courses)
            log.info("Tuning %s on %s distinct prompts", settings.model, f"{prompts:,}")
            teach = partial(tune_adapter, courses=courses, preset=settings, seed=seed)
        else:
            from evidencekit.llm.answering import tune_answers

            train, validation = map(read_stored_pairs, splits)
            log.info("Tuning %s on %s questions", settings.model, f"{len(train):,}")
            teach = partial(tune_answers, splits=(train, validation), preset=settings, seed=seed)
        processes.tell(job := partial(_fit, teach, settings, checkpoints))
        adapted, made = job()
        save_adapter(adapted, scratch / "adapter")
        write_json(scratch / "tuning.json", made)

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

    folder.ensure("tune", inputs, fit, overwrite, preset=settings, false_alarm_rate=false_alarm_rate)
    folder.remember(preset=settings, false_alarm_rate=false_alarm_rate)
    tuned = folder.read("tuning.json", Tuned)
    if is_ensemble_run(run):
        folder.ensure(DECISIONS, {}, fit_each)
    elif subjects:
        folder.ensure("calibrate", {}, partial(fit_calibration, subjects[0].decision))
    return tuned


def _fit(teach: Callable[..., tuple[Any, Any]], settings: Preset, checkpoints: Path | None) -> tuple[Any, Tuned]:
    """Every process runs this."""
    from evidencekit.llm.models import is_four_bit, stored_checksum
    from evidencekit.llm.scoring import Reasoner

    reasoner = Reasoner.untuned(settings.model, OPEN, tuning=True, four_bit=settings.qlora)
    weights, frame = stored_checksum(settings.model, reasoner.model), reasoner.tokenizer.frame
    four_bit = is_four_bit(reasoner.model)
    if checkpoints:
        # The model's name may since have come to mean other weights, and another machine another precision.
        teach = partial(teach, checkpoint=checkpoints / f"{weights}-{reasoner.model.dtype}-{four_bit}.safetensors")
    adapted, stopping = teach(reasoner)
    return adapted, Tuned(settings, frame, weights, stopping.history, stopping.kept_step, four_bit)


def _lessons(
    subject: _Subject, splits: list[Path], settings: Preset, seed: int
) -> tuple[Lessons, dict[Statements, Variation], Lessons, float]:
    train, validation = (Lessons.read(path, subject.decision) for path in splits)
    variations = _variations(subject, seed) if settings.varied and train.counts.any(axis=0).sum() > 1 else {}
    return train, variations, validation, _MEMBER_WEIGHT if subject.decision.name == MEMBER else 1.0


def _subjects(folder: RunFolder) -> tuple[list[_Subject], int]:
    """And the run's seed. A run of plain questions has none."""
    if PAIRS in folder.stages():
        return [], folder.read("pairs.json", PairsSummary).seed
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
