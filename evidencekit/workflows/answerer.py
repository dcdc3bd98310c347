"""A run of plain questions and answers: building it, and opening it once it is tuned."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from evidencekit.cases import OPEN, Pair
from evidencekit.errors import InputError
from evidencekit.llm.lessons import read_stored_pairs
from evidencekit.llm.tokens import Ids
from evidencekit.presets import Preset, find_preset, model_name
from evidencekit.qa_builders.dataset import write_dataset
from evidencekit.qa_builders.pairs import PairsSummary, read_pairs, split_pairs
from evidencekit.runs import NO_ALARMS, PAIRS, RunFolder, file_hash, write_json
from evidencekit.tables.reading import read_all
from evidencekit.tables.spec import Spec
from evidencekit.workflows.arguments import PathLike, Paths, as_paths, check_seed
from evidencekit.workflows.building import files_outside
from evidencekit.workflows.decider import Asker
from evidencekit.workflows.tuned import Tuned

if TYPE_CHECKING:
    from evidencekit.llm.scoring import Reasoner

_LONGEST = 512


@dataclass(frozen=True)
class Answered:
    id: str
    source: str
    row: int
    question: str
    answer: str

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def build_questions(
    data: Paths,
    out: PathLike,
    *,
    question: str,
    answer: str,
    test: Paths = (),
    seed: int = 0,
    preset: str | Preset = "cpu",
    model: PathLike | None = None,
    overwrite: bool = False,
) -> PairsSummary:
    """Write a dataset to the run folder `out`, from tables with a column of questions and one of answers."""
    check_seed(seed)
    folder, settings = RunFolder(Path(out)), find_preset(preset, model)
    files, tests = (files_outside(folder, as_paths(paths)) for paths in (data, test))

    def make(scratch: Path) -> None:
        tables = read_all(files, Spec()), read_all(tests, Spec()) if tests else []
        lines, summary = split_pairs(*tables, question, answer, seed)
        write_dataset(scratch / "dataset", [lines])
        write_json(scratch / "pairs.json", summary)

    hashes = {"data": list(map(file_hash, files)), "test files": list(map(file_hash, tests))}
    folder.ensure(PAIRS, hashes | {"columns": [question, answer], "seed": seed}, make, overwrite)
    if "tune" not in folder.stages():
        folder.remember(preset=settings)
    return folder.read("pairs.json", PairsSummary)


class Answerer(Asker):
    """Pass one to `predict` or `evaluate` in place of a path, and the model is loaded only once."""

    decision = OPEN

    def __init__(self, run: PathLike, model: PathLike | None = None) -> None:
        self.folder = RunFolder(Path(run))
        if PAIRS not in self.folder.stages():
            raise InputError(f"{run} is not a run of questions; make one with `evidencekit build --question`.")
        self.folder.require_tuned("tune")
        self.built, self.tuned = self.folder.read("pairs.json", PairsSummary), self.folder.read("tuning.json", Tuned)
        self.model = self.tuned.preset.model if model is None else model_name(model)

    @cached_property
    def reasoner(self) -> Reasoner:
        return self.tuned.load(self.folder, self.model, OPEN)

    def pairs(self, split: str) -> list[Pair]:
        return read_stored_pairs(self.folder.path / "dataset" / f"{split}.jsonl")

    @cached_property
    def longest(self) -> int:
        """The most tokens that are written: a little more than nearly any training answer has."""
        tokenizer = self.scorer.tokenizer
        lengths = [len(tokenizer.answer(pair.answer)) for pair in self.pairs("train")[:2000]]
        return min(round(1.2 * np.quantile(lengths, 0.95)), _LONGEST, tokenizer.context // 2)

    def budget(self, false_alarm_rate: float | None) -> None:
        if false_alarm_rate is not None:
            raise InputError(NO_ALARMS.format(self.folder.path))

    def prompt(self, question: str) -> Ids:
        tokenizer = self.scorer.tokenizer
        if len(ids := tokenizer.question(question)) + self.longest > tokenizer.context:
            raise InputError(
                f"The question {question[:40]!r} has {len(ids):,} tokens, which leaves the model's "
                f"{tokenizer.context:,} no room for an answer; shorten it."
            )
        return ids

    def answer(self, questions: Sequence[str]) -> list[str]:
        return self.scorer.write(list(map(self.prompt, questions)), self.longest)

    def answer_files(self, data: Paths) -> list[Answered]:
        """A row with no question gets no answer."""
        asked = read_pairs(read_all(as_paths(data), Spec()), self.built.question, None).drop_nulls("question")
        said = pl.Series(self.answer(list(asked["question"])), dtype=pl.String)
        return [Answered(**row) for row in asked.with_columns(answer=said).rows(named=True)]
