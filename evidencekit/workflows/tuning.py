"""`tune`: fit an adapter to a built run, and calibrate its verdicts."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from evidencekit.cases import Statements, Variation
from evidencekit.llm.calibration import calibrate, check_budget
from evidencekit.llm.lessons import Lessons, weighted_sample
from evidencekit.llm.tokens import Frame
from evidencekit.presets import Preset, find_preset
from evidencekit.progress import log
from evidencekit.runs import RunFolder, file_hash, write_json
from evidencekit.tables.encoder import Encoder
from evidencekit.tables.splits import TRAIN
from evidencekit.tables.variations import vary
from evidencekit.workflows.arguments import PathLike
from evidencekit.workflows.building import Built, stored_rows

_MOST_VARIED = 12_000


@dataclass(frozen=True)
class Tuned:
    """What `tuning.json` holds. `history` has the validation Brier score at each check."""

    preset: Preset
    frame: Frame
    weights: int
    """A checksum of the base model, on which alone the adapter means anything."""
    history: list[dict[str, float]]
    kept_step: int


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
    folder.require("build")
    built = folder.read("build.json", Built)
    settings = find_preset(preset or folder.setting("preset", Preset) or "cpu", model, steps)
    splits = [folder.path / "dataset" / f"{name}.jsonl" for name in ("train", "validation")]

    def fit(scratch: Path) -> None:
        from evidencekit.llm.scoring import ADAPTER_CONFIG, ADAPTER_WEIGHTS, Reasoner

        reasoner = Reasoner.untuned(settings.model, built.decision, tuning=True)
        from evidencekit.llm.models import checksum
        from evidencekit.llm.tuning import tune_adapter

        weights = checksum(reasoner.model)
        train, validation = (Lessons.read(path, built.decision) for path in splits)
        log.info("Tuning %s on %s distinct prompts", settings.model, f"{len(train.statements):,}")
        variations = _variations(folder, built) if settings.varied else {}
        adapted, stopping = tune_adapter(reasoner, train, variations, validation, settings, built.seed)
        adapted.save_pretrained(scratch / "adapter", save_embedding_layers=False)
        # safetensors writes for the owner alone, whatever the umask.
        shutil.copymode(scratch / "adapter" / ADAPTER_CONFIG, scratch / "adapter" / ADAPTER_WEIGHTS)
        write_json(
            scratch / "tuning.json",
            Tuned(settings, reasoner.tokenizer.frame, weights, stopping.history, stopping.kept_step),
        )

    def fit_calibration(scratch: Path) -> None:
        from evidencekit.llm.scoring import Reasoner

        # The adapter is loaded as every later command will load it, so the calibration is of that very model.
        reasoner = Reasoner.tuned(settings.model, built.decision, tuned.frame, folder.path / "adapter", tuned.weights)
        train, validation = (Lessons.read(path, built.decision) for path in splits)
        statements, counts = validation.sample(settings.scored, built.seed)
        log.info("Calibrating on %s distinct validation prompts", f"{len(statements):,}")
        fitted = calibrate(reasoner.logits(statements), counts, train.class_weights(), built.decision.attacks)
        write_json(scratch / "calibration.json", fitted)

    folder.ensure("tune", {"dataset": [file_hash(path) for path in splits], **vars(settings)}, fit, overwrite)
    folder.remember(preset=settings, false_alarm_rate=false_alarm_rate)
    tuned = folder.read("tuning.json", Tuned)
    folder.ensure("calibrate", {}, fit_calibration)
    return tuned


def _variations(folder: RunFolder, built: Built) -> dict[Statements, Variation]:
    encoder = folder.read("encoder.json", Encoder)
    encoded, side = stored_rows(folder, encoder)
    patterns, _, counts = encoded.tally(np.flatnonzero(side == TRAIN), built.decision.labels)
    kept, counts = weighted_sample(counts, _MOST_VARIED, built.seed)
    return vary(encoder, patterns[kept], counts, built.seed)
