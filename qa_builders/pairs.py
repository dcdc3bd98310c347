"""Files of plain questions and answers, and their splits."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from evidencekit.cases import case_ids
from evidencekit.errors import InputError
from evidencekit.prompt import render_question
from evidencekit.readers import Table
from evidencekit.tables.cells import column_cells
from evidencekit.tables.splits import SPLITS, TEST, TRAIN, VALIDATION

_HELD_OUT, _FEWEST = 0.1, 10


@dataclass(frozen=True)
class PairsSummary:
    """What `pairs.json` holds."""

    question: str
    answer: str
    seed: int
    counts: dict[str, int]
    left_out: dict[str, int]


def read_pairs(tables: Sequence[Table], question: str, answer: str | None) -> pl.DataFrame:
    """Each row's `id`, `source`, `row` and `question`, and its `answer` if that column is named."""
    named = {"question": question} | ({} if answer is None else {"answer": answer})
    frames = [
        pl.DataFrame({"row": table.rows}).with_columns(
            source=pl.lit(table.source),
            **{part: column_cells(table, name, f"name the column of {part}s") for part, name in named.items()},
        )
        for table in tables
    ]
    return (frame := pl.concat(frames)).with_columns(id=case_ids(frame))


def split_pairs(
    tables: Sequence[Table], tests: Sequence[Table], question: str, answer: str, seed: int
) -> tuple[pl.DataFrame, PairsSummary]:
    """The dataset's lines, each with its `side`. A question lies in one split, however often and however spelt."""
    parts = [read_pairs(own, question, answer).with_columns(test=own is tests) for own in (tables, tests) if own]
    key = pl.col("question").str.to_lowercase().str.replace_all(r"\W+", " ").str.strip_chars()
    read = pl.concat(parts).with_columns(key=key)
    whole = read.drop_nulls(["question", "answer"])
    apart = whole.filter(pl.col("test") | ~pl.col("test").any().over("key"))
    kept = apart.unique(["key", "answer"], keep="first", maintain_order=True)
    keys = kept.filter(~pl.col("test"))["key"].unique(maintain_order=True)
    if len(keys) < _FEWEST or (tests and not kept["test"].any()):
        raise InputError(f"It takes {_FEWEST} distinct questions with answers, and one in any test file; add more.")
    held, sides = round(_HELD_OUT * len(keys)), np.full(len(keys), TRAIN)
    sides[:held], sides[held : held + held * (not tests)] = VALIDATION, TEST
    side = kept["key"].replace_strict(keys, np.random.default_rng(seed).permutation(sides), default=TEST)
    prompts = pl.Series([render_question(asked) for asked in kept["question"]])
    lines = kept.select(prompt=prompts, completion="answer", id="id", question="question", side=side)
    left_out = {
        "rows with no question or no answer": read.height - whole.height,
        "questions that a test file has too": whole.height - apart.height,
        "repeated pairs": apart.height - kept.height,
    }
    counts = {name: int((side == at).sum()) for at, name in enumerate(SPLITS)}
    return lines, PairsSummary(question, answer, seed, counts, {why: n for why, n in left_out.items() if n})
