"""From split rows to a trained detector."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
import polars as pl
from tokenizers import Tokenizer

from evidencekit.cases import Decision
from evidencekit.errors import InputError
from evidencekit.llm.calibration import Calibration
from evidencekit.metrics import macro_f1
from evidencekit.progress import counted, log
from evidencekit.tables.arrays import thinned
from evidencekit.tables.encoder import suspects
from evidencekit.tables.familiar import fit_familiar
from evidencekit.tables.rows import Rows
from evidencekit.tables.spec import Spec
from evidencekit.tables.splits import TRAIN, VALIDATION

from .detector import Contents, Fusion, new_network
from .encoders import Bert, LogEncoder
from .layout import Layout, fit_layout
from .network import Shape
from .sizes import SIZES, Size
from .training import Lesson
from .windows import Windows
from .wiring import Wiring
from .words import PAD, START, fit_tokenizer

_PILOT, _CLEARLY = 0.4, 0.03


@dataclass(frozen=True)
class Material:
    """`side` is the split of each row, and `bert` names a pretrained one to start from."""

    rows: Rows
    side: np.ndarray
    spec: Spec
    decision: Decision
    size: Size
    window: int
    wiring: Wiring | None = None
    bert: str | None = None


@dataclass(frozen=True)
class Study:
    """`contents` are those of the whole detector, not yet calibrated."""

    contents: Contents
    tokenizer: Tokenizer | None
    lesson: Lesson
    validation: np.ndarray
    pretrained: Any = None
    notes: tuple[str, ...] = ()

    @classmethod
    def of(cls, given: Material, layout: Layout) -> Study:
        rows, side, spec, decision, size = given.rows, given.side, given.spec, given.decision, given.size
        train, classes = side == TRAIN, rows.classes(decision.labels)
        tokenizer, settings, pretrained = None, None, None
        if lines := [one.lines(rows).filter(train).alias("line") for one in layout.modalities if one.texts]:
            tokenizer, pretrained = _pretrained(given.bert) if given.bert else (fit_tokenizer(pl.concat(lines)), None)
            settings = (
                Bert.like(pretrained) if pretrained else Bert.new(size, tokenizer.get_vocab_size(), layout.window)
            )
        elif given.bert:
            raise InputError("--bert is for logs, and no column holds messages; add them, or leave it out.")
        shape = Shape(size, list(layout.encoders), len(decision.answers), settings)
        contents = Contents(
            spec.model_dump(exclude_defaults=True),
            decision,
            layout,
            fit_familiar(rows, train, spec),
            shape,
            (np.bincount(classes[train]) / train.sum()).tolist(),
            Calibration(1.0, [0.0] * shape.classes, []),
        )
        lesson = Lesson(Windows(layout, rows, tokenizer, size.tokens), classes, np.flatnonzero(train))
        return cls(contents, tokenizer, lesson, thinned((side == VALIDATION) & (classes >= 0)), pretrained)

    def train(
        self, effort: float, seed: int, modalities: Sequence[str] | None = None, cross_attention: bool = True
    ) -> Fusion:
        """The whole detector, or one with fewer parts."""
        shape = self.contents.shape
        shape = replace(shape, modalities=list(modalities or shape.modalities), cross_attention=cross_attention)
        contents = replace(self.contents, shape=shape)
        network = new_network(contents, seed)
        for encoder in network.encoders if self.pretrained else ():
            if isinstance(encoder, LogEncoder):
                encoder.start_from(self.pretrained)
        return Fusion(contents, network, self.tokenizer).fit(self.lesson, self.validation, effort, seed)


def choose_study(given: Material, effort: float, seed: int) -> Study:
    """Features that fit training runs too easily are read only if a short trial on validation does clearly better."""
    whole = fit_layout(given.rows, given.side == TRAIN, given.spec, given.window, given.wiring)
    left_out = set(compress(whole.features, suspects(whole.features, given.rows, given.spec)))
    if not left_out or not (wary := whole.without(left_out)).modalities:
        return Study.of(given, whole)
    log.info("Trying whether %s help or mislead", counted(len(left_out), "feature"))
    pilot = replace(given, size=SIZES["compact"], bert=None)
    without, within = (_tried(Study.of(pilot, one), _PILOT * min(effort, 1), seed) for one in (wary, whole))
    if within > without + _CLEARLY:
        return Study.of(given, whole)
    names = [name for name in given.rows.values if any(name == one.columns[0] for one in left_out)]
    note = (
        f"Read only through their tallies or their steps: {', '.join(names[:4])}{', ...' * (len(names) > 4)} "
        f"(macro-F1 in a short trial on validation: {without:.3f}, and {within:.3f} with each one's own level)."
    )
    return replace(Study.of(given, wary), notes=(note,))


def _tried(study: Study, effort: float, seed: int) -> float:
    said = study.train(effort, seed).judge(study.lesson.windows, study.validation).probabilities
    sides = np.eye(said.shape[1])
    return float(macro_f1(sides[study.lesson.classes[study.validation]].T @ sides[said.argmax(axis=1)]))


def _pretrained(name: str) -> tuple[Tokenizer, Any]:
    from evidencekit.llm.models import load_encoder, load_tokenizer

    model, tokenizer = load_encoder(name), load_tokenizer(name).backend_tokenizer
    if model.config.model_type != "bert" or tokenizer.token_to_id(PAD) != 0 or tokenizer.token_to_id(START) is None:
        raise InputError(f"{name} is not a BERT with BERT's own tokens; give --bert one such as bert-base-uncased.")
    tokenizer.no_padding()
    return tokenizer, model
