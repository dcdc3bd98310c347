"""Steps 4 to 8 of Algorithm 1: a question and an answer for every labelled row."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from evidencekit.cases import Answer, Decision
from evidencekit.prompt import render
from evidencekit.tables.encoder import Encoded, Encoder
from evidencekit.tables.splits import SPLITS, TRAIN

from .prepare import Prepared
from .reports import ReportWriter

_QUESTION = "Classify this event. Typical values are left out."


def class_decision(prepared: Prepared) -> Decision:
    """The allowed answers are the classes that have training rows."""
    trained = set(prepared.rows.about["label"].filter(prepared.split.side == TRAIN))
    answers = tuple(prepared.spec.answer(name) for name in prepared.spec.classes if name in trained)
    return Decision("class", _QUESTION, answers)


def dataset_lines(
    decision: Decision, encoder: Encoder, encoded: Encoded, side: np.ndarray, answer_of: Callable[[str], Answer]
) -> pl.DataFrame:
    """A line for each row in a split, with its `side`. Text is made once for each pattern, not for each row."""
    rows = pl.DataFrame({"id": encoded.rows.ids(), "answer": encoded.rows.about["label"]})
    rows = rows.with_columns(pattern=encoded.pattern, side=side).filter(pl.col("side") >= 0)
    said = [encoder.statements(pattern) for pattern in encoded.patterns]
    counts = np.zeros((len(said), len(decision.answers)))
    for pattern, answer, count in rows.filter(side=TRAIN).group_by("pattern", "answer").len().iter_rows():
        counts[pattern, decision.labels.index(answer)] = count
    writer = ReportWriter(decision, said, counts)

    kinds = rows.select("pattern", "answer").unique()
    texts = kinds.with_columns(
        prompt=pl.Series([render(decision, said[pattern]).text for pattern in kinds["pattern"]]),
        completion=pl.Series([writer.write(said[p], answer_of(answer)) for p, answer in kinds.iter_rows()]),
        statements=pl.Series([list(said[pattern]) for pattern in kinds["pattern"]], dtype=pl.List(pl.String)),
    )
    cases = rows.join(texts, on=["pattern", "answer"], maintain_order="left")
    return cases.select("prompt", "completion", "id", "answer", "statements", "side")


def write_dataset(folder: Path, lines: pl.DataFrame) -> None:
    """One JSON-lines file for each split."""
    folder.mkdir()
    for side, name in enumerate(SPLITS):
        lines.filter(side=side).drop("side").write_ndjson(folder / f"{name}.jsonl")
