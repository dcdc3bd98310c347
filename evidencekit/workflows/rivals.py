"""What tuning has to beat: the untuned model, alone and with retrieved cases and documents in its prompt."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from typing import TYPE_CHECKING

import numpy as np

from evidencekit.cases import CODES, Statements
from evidencekit.llm.calibration import calibrate
from evidencekit.llm.lessons import Lessons
from evidencekit.llm.retrieval import METHODS, Embedder, Index
from evidencekit.llm.scorer import Scorer
from evidencekit.llm.tokens import Ids, Tokenizer
from evidencekit.progress import log
from evidencekit.prompt import render, solved_case
from evidencekit.workflows.decider import Decider

if TYPE_CHECKING:
    from evidencekit.llm.scoring import Reasoner
    from evidencekit.workflows.kinds import TunedRun

UNTUNED, NEIGHBOURS = "untuned", "neighbours"
RIVALS = {UNTUNED: None} | {f"{method} retrieval": method for method in METHODS}
SCORED = 300
"""Distinct prompts. One with retrieved text takes many times as long to score as one without."""
CASES, _PASSAGES, _CALIBRATED = 4, 2, 100


class Rivals:
    """The run's base model, and the user's documents."""

    def __init__(self, run: TunedRun, passages: list[str], embedder: str) -> None:
        self._run, self._passages = run, passages
        self.embed = Embedder(embedder)
        self._documents = Index(passages, self.embed)

    @cached_property
    def untuned(self) -> Reasoner:
        from evidencekit.llm.scoring import Reasoner

        return Reasoner.untuned(self._run.model, self._run.decision, self._run.tuned.frame)

    def notes(self, queries: Sequence[str], method: str | None, cases: Index, solved: Sequence[str]) -> list[list[str]]:
        """For each query, solved cases and passages by turns, the best first."""
        if method is None:
            return [[] for _ in queries]
        found = cases.nearest(queries, method, CASES), self._documents.nearest(queries, method, _PASSAGES)
        turns = (
            zip_longest([solved[k] for k in c], [self._passages[k] for k in p]) for c, p in zip(*found, strict=True)
        )
        return [[note for pair in pairs for note in pair if note] for pairs in turns]

    def deciders(self, decider: Decider) -> dict[str, Decider]:
        """Each is calibrated on validation as the tuned model is, which takes out its liking for some letters."""
        decision, dataset = decider.decision, self._run.folder.path / "dataset"
        train, validation = (Lessons.read(dataset / f"{name}.jsonl", decision) for name in ("train", "validation"))
        known, counts = train.sample(self._run.tuned.preset.scored, decider.seed)
        cases, model = Index(list(map(_query, known)), self.embed), self.untuned.asking(decision)
        solved = [solved_case(said, CODES[answer]) for said, answer in zip(known, counts.argmax(axis=1), strict=True)]

        def prompter(method: str | None) -> Callable[[Sequence[Statements]], np.ndarray]:
            def logits(asked: Sequence[Statements]) -> np.ndarray:
                notes = self.notes(list(map(_query, asked)), method, cases, solved)
                return model.score([_prompt(model.tokenizer, *pair) for pair in zip(asked, notes, strict=True)])

            return logits

        def vote(asked: Sequence[Statements]) -> np.ndarray:
            shares = (counts / counts.sum(axis=1, keepdims=True))[
                cases.nearest(list(map(_query, asked)), "keyword", CASES)
            ]
            return np.log(np.average(shares, axis=1, weights=1 / np.arange(1, shares.shape[1] + 1)) + 0.01)

        checked, truth = validation.sample(_CALIBRATED, decider.seed)
        made = {}
        for name, logits in ({name: prompter(method) for name, method in RIVALS.items()} | {NEIGHBOURS: vote}).items():
            log.info("Calibrating the %s baseline", name)
            made[name] = decider.using(scorer := _Rival(model, model.tokenizer, logits))
            made[name].calibration = calibrate(scorer.logits(checked), truth, np.ones(truth.shape[1]), decision.attacks)
        return made


@dataclass(frozen=True)
class _Rival(Scorer):
    """`model` is the untuned reasoner, and `work` a way to score cases with it or without."""

    work: Callable[[Sequence[Statements]], np.ndarray] = field(repr=False)

    def score_cases(self, cases: Sequence[Statements]) -> np.ndarray:
        return self.work(cases)

    def score(self, prompts: Sequence[Ids]) -> np.ndarray:
        return self.model.score(prompts)

    def write(self, prompts: Sequence[Ids], most: int) -> list[str]:
        return self.model.write(prompts, most)


def _query(statements: Statements) -> str:
    return "; ".join(statements)


def _prompt(tokenizer: Tokenizer, statements: Statements, notes: list[str]) -> Ids:
    alone = tokenizer.encode([statements])[0].ids
    return fitted(tokenizer, lambda kept: render(tokenizer.decision, statements, kept).text, notes, 1) or alone


def fitted(tokenizer: Tokenizer, word: Callable[[list[str]], str], notes: list[str], room: int) -> Ids | None:
    """The prompt with as many of the best notes as leave `room` for its answer. The best stands last, nearest to it."""
    for count in range(len(notes), 0, -1):
        ids = tokenizer.framed(word([tokenizer.inert(note) for note in reversed(notes[:count])]))
        if len(ids) + room <= tokenizer.context:
            return ids
    return None
