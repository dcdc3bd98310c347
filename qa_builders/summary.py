"""What a build tells its user."""

from dataclasses import dataclass, replace

import numpy as np

from evidencekit.cases import Answer
from evidencekit.tables.arrays import in_blocks
from evidencekit.tables.encoder import Encoded, Encoder
from evidencekit.tables.leaks import Leak
from evidencekit.tables.splits import SPLITS

from .prepare import Prepared


@dataclass(frozen=True)
class Summary:
    files: int
    rows: int
    simulated: bool
    split: str
    classes: list[Answer]
    counts: dict[str, dict[str, int]]
    """Cases by class, then by split."""
    evidence: dict[str, list[str]]
    """The names of the chosen items, by modality."""
    candidates: int
    leaks: list[Leak]
    repairs: dict[str, int]
    notes: list[str]
    no_signal: str | None
    """A warning, if nothing but leaks tells the classes apart."""


def summarise(prepared: Prepared, encoder: Encoder, encoded: Encoded, chance_auc: float | None) -> Summary:
    about, side = prepared.rows.about, prepared.split.side
    sizes = {name: dict(about["label"].filter(side == k).value_counts().iter_rows()) for k, name in enumerate(SPLITS)}
    classes = [name for name in prepared.spec.classes if any(name in counts for counts in sizes.values())]
    shed = np.concatenate([encoder.said(patterns)[1] for patterns in in_blocks(encoded.patterns)])
    shed = shed[encoded.pattern[side >= 0]]
    notes = list(prepared.notes)
    if shed.any():
        notes.append(f"{shed.sum():,} cases shed their least useful evidence to fit {encoder.token_budget} tokens.")
    no_signal = None
    if chance_auc is not None:
        no_signal = (
            f"The measurements carry no signal: without the leaks, boosting on all of them is no better than chance "
            f"on validation (AUC {chance_auc:.2f}). No verdict from this run can be trusted, so each needs review."
        )
    return Summary(
        files=about["source"].n_unique(),
        rows=about.height,
        simulated=prepared.spec.simulated,
        split=prepared.split.method,
        classes=[prepared.spec.answer(name) for name in classes],
        counts={name: {split: sizes[split].get(name, 0) for split in SPLITS} for name in classes},
        evidence={m: [item.name for item in encoder.items if item.modality == m] for m in encoder.modalities},
        candidates=len(encoder.candidates),
        leaks=[replace(leak, name=leak.name.removesuffix(":value")) for leak in prepared.leaks],
        repairs=prepared.repairs,
        notes=notes,
        no_signal=no_signal,
    )
