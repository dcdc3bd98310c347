"""Steps 4 to 8 of Algorithm 1: a question and an answer for every labelled row."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl

from evidencekit.cases import Answer, Decision, case_ids
from evidencekit.prompt import render_all
from evidencekit.readers.columns import ahead
from evidencekit.tables.arrays import distinct_rows, in_blocks
from evidencekit.tables.encoder import Encoded, Encoder
from evidencekit.tables.splits import SPLITS, TRAIN

from .prepare import Prepared
from .reports import ReportWriter

_QUESTION = "Classify this event. Typical values are left out."


def class_decision(prepared: Prepared) -> Decision:
    """The allowed answers are the classes that have training rows."""
    trained = set(prepared.rows.about["label"].filter(prepared.split.side == TRAIN).unique())
    answers = tuple(prepared.spec.answer(name) for name in prepared.spec.classes if name in trained)
    return Decision("class", _QUESTION, answers)


def dataset_lines(
    decision: Decision, encoder: Encoder, encoded: Encoded, side: np.ndarray, answer_of: Callable[[str], Answer]
) -> Iterator[pl.DataFrame]:
    """A line for each row in a split, with its `side`, a block at a time. Rows that read alike share their text."""
    (labels, label), words = encoded.rows.labels, pl.Series(encoder.vocabulary)
    answers = [answer_of(name) for name in labels]
    writer = ReportWriter(decision, encoder, encoded, side == TRAIN, answers)
    for index in in_blocks(np.flatnonzero(side >= 0)):
        first, kind = distinct_rows([encoded.pattern[index], label[index]])
        said = encoder.said(encoded.patterns[encoded.pattern[index[first]]])[0]
        lengths = np.count_nonzero(said >= 0, axis=1)
        flat = pl.DataFrame({"case": np.repeat(np.arange(len(said)), lengths), "said": words.gather(said[said >= 0])})
        statements = flat.set_sorted("case").group_by("case", maintain_order=True).agg("said")["said"]
        texts = {"prompt": render_all(decision, statements), "completion": writer.write(index[first], said)}
        about = encoded.rows.about.select("source", "row", "label")[index]
        yield pl.DataFrame(texts)[kind].with_columns(
            id=case_ids(about), answer=about["label"], statements=statements.gather(kind), side=side[index]
        )


def write_dataset(folder: Path, blocks: Iterable[pl.DataFrame]) -> None:
    """One JSON-lines file for each split."""
    folder.mkdir()
    with ExitStack() as stack:
        files = [stack.enter_context((folder / f"{name}.jsonl").open("wb", buffering=0)) for name in SPLITS]
        for lines in ahead(blocks):
            for side, file in enumerate(files):
                lines.filter(side=side).drop("side").write_ndjson(file)
