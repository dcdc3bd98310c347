"""What a build over an ensemble writes, and tells its user."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from evidencekit.cases import Answer, Decision
from evidencekit.ensembles import ATTACK, NONE, Outputs
from evidencekit.errors import InputError
from evidencekit.tables.labels import guess_classes
from evidencekit.tables.spec import fold, matches
from evidencekit.tables.splits import SPLITS, Split

from ..dataset import dataset_lines
from .prepare import Fitted

_DISTURBANCE = re.compile(r"^sags?$|^dips?$|swell|interruption|harmonic|flicker|transient|notch")


@dataclass(frozen=True)
class EnsembleSummary:
    rows: int
    simulated: bool
    split: str
    members: tuple[str, ...]
    classes: tuple[str, ...]
    counts: dict[str, dict[str, int]]
    """Signals by perturbation, then by split."""
    evidence: dict[str, dict[str, list[str]]]
    """The names of the chosen items, by decision and modality."""
    notes: list[str]


def intrusions_among(classes: Sequence[str], benign: Sequence[str]) -> list[str]:
    """The classes that are attacks in themselves: all but the harmless ones, unless they are of power quality.

    >>> intrusions_among(["normal", "sag"], []), intrusions_among(["normal", "smurf", "fault"], [])
    ([], ['smurf'])
    >>> intrusions_among(["0", "1"], []), intrusions_among(["C1", "C2"], [])
    (['1'], [])
    """
    if lacking := [value for value in benign if not any(matches(name, [value]) for name in classes)]:
        raise InputError(f"--benign {lacking[0]!r} is not a class; choose from {', '.join(classes[:20])}.")
    guessed = guess_classes(classes, benign)
    hostile = [name for name, known in guessed.items() if known.kind == "attack"]
    if benign:
        return hostile
    if any(_DISTURBANCE.search(fold(name)) for name in classes):
        return []
    if any(known.kind == "benign" for known in guessed.values()):
        return hostile
    if any(guessed[name].surface or "attack" in fold(name) for name in hostile):
        raise InputError(f"No class is plainly harmless ({', '.join(classes[:20])}); name those with --benign.")
    return []


def _answer(decision: Decision, label: str) -> Answer:
    """One that training lacks is still written, with no code."""
    return next((answer for answer in decision.answers if answer.label == label), Answer(label, "anomaly", NONE))


def lines_of(outputs: Outputs, side: np.ndarray, fitted: Fitted) -> Iterator[pl.DataFrame]:
    """The dataset: a line for each signal and decision."""
    for name, question in fitted.questions.items():
        decision, encoded = question.decision, question.encode(outputs, fitted.facts, fitted.answers[name])
        for lines in dataset_lines(decision, question.encoder, encoded, side, partial(_answer, decision)):
            yield lines.with_columns(decision=pl.lit(name))


def summarise(
    outputs: Outputs, split: Split, fitted: Fitted, intrusions: Sequence[str], notes: Sequence[str]
) -> EnsembleSummary:
    kinds, notes = fitted.answers[ATTACK], [*split.notes, *notes]
    if unlabelled := int(np.sum(outputs.truth < 0)):
        notes.append(f"{unlabelled:,} rows have no label, and are left out.")
    if ATTACK not in fitted.questions:
        notes.append("No training row has a `perturbation`, so this run cannot tell whether the ensemble is attacked.")
    elif not outputs.column("group").count():
        notes.append("There is no `group` column. If rows are copies of one signal, add it, or the test will leak.")
    if intrusions:
        notes.append(f"Taken as intrusions, which set `attack`: {', '.join(intrusions)}.")
    else:
        notes.append("No class is taken as an intrusion; --benign names the harmless ones if the others are.")
    return EnsembleSummary(
        rows=len(outputs),
        simulated=outputs.column("simulated").str.to_lowercase().is_in(["true", "1", "yes"]).any(),
        split=split.method,
        members=outputs.members,
        classes=outputs.classes,
        counts={
            kind: {name: int(np.sum((kinds == kind) & (split.side == k))) for k, name in enumerate(SPLITS)}
            for kind in dict.fromkeys(kinds.tolist())
        },
        evidence={
            name: {m: [item.name for item in one.encoder.items if item.modality == m] for m in one.encoder.modalities}
            for name, one in fitted.questions.items()
        },
        notes=notes,
    )
