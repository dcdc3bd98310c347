"""The three decisions about a signal: their true answers, and the evidence that each is asked with."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from evidencekit.cases import AS_READ, Answer, Case, Decision, Evidence, Source
from evidencekit.ensembles import ATTACK, CLASS, MEMBER, NONE, Outputs
from evidencekit.tables.benign import Benign
from evidencekit.tables.derive import Feature
from evidencekit.tables.encoder import Encoded, Encoder
from evidencekit.tables.familiar import Familiar
from evidencekit.tables.items import fit_item
from evidencekit.tables.rows import Rows
from evidencekit.tables.selection import select
from evidencekit.tables.spec import Column, Spec

from .facts import OTHER, RANKS, Fact, Facts, rank_of, surest

_QUESTIONS = {
    ATTACK: "Was this signal perturbed to fool the ensemble?",
    CLASS: "Which choice of the ensemble is the true class?",
    MEMBER: "Which member should be trusted?",
}
_MOST_CHOSEN = {ATTACK: 8, CLASS: 10, MEMBER: 7}
_STAND_INS = ("pick", "agreement", "nearest fingerprint", "tamper score", "fit for first")
"""How the names end of the items that speak for a modality from which selection took nothing."""


@dataclass(frozen=True)
class Question:
    decision: Decision
    encoder: Encoder

    def encode(self, outputs: Outputs, facts: Facts, answers: np.ndarray | None = None) -> Encoded:
        return self.encoder.encode(as_rows(outputs, facts, answers))

    def cases(self, encoded: Encoded, index: np.ndarray, outputs: Outputs, facts: Facts) -> list[Case]:
        """In full: each item cites the cells of the file, and names the class that it is about."""
        by_key, cases = {fact.key: fact for fact in facts.columns}, []
        for at, case in zip(index.tolist(), self.encoder.cases(encoded, index), strict=True):
            named = {rank: outputs.classes[choice] for rank, choice in zip(RANKS, facts.choices[at], strict=False)}
            said, known = (tuple(_cited(one, by_key, named) for one in part) for part in (case.evidence, case.facts))
            channel = outputs.column("channel")[at]
            cases.append(replace(case, evidence=said, facts=known, location={"channel": channel} if channel else {}))
        return cases


def _cited(item: Evidence, facts: dict[str, Fact], classes: dict[str, str]) -> Evidence:
    own = [facts[key] for key in item.source.columns]
    columns = tuple(dict.fromkeys(column for fact in own for column in fact.columns))
    how = item.source.derivation if item.typical else own[0].derivation
    stem, _, rank = item.name.rpartition(" for ")
    name = f"{stem} for {classes[rank]} ({rank} choice)" if stem and rank in classes and how != AS_READ else item.name
    return replace(item, name=name, source=Source(item.source.file, item.source.rows, columns, how))


def true_answers(outputs: Outputs, facts: Facts) -> dict[str, np.ndarray]:
    """The member to trust is the surest of those that are right."""
    return {
        ATTACK: outputs.column("perturbation").fill_null(NONE).to_numpy().astype(str),
        CLASS: rank_of(outputs.truth, facts.choices),
        MEMBER: np.array([*outputs.members, NONE])[surest(outputs, outputs.truth)],
    }


def as_rows(outputs: Outputs, facts: Facts, answers: np.ndarray | None) -> Rows:
    about = outputs.about.select("source", "row").with_columns(
        group=pl.lit(""),
        entity=pl.lit(""),
        time=pl.lit(None, pl.Float64),
        label=pl.lit(None, pl.String) if answers is None else pl.Series(answers),
    )
    return Rows(about, {fact.key: fact.values for fact in facts.columns}, {})


def decision_of(name: str, listed: Sequence[str], trained: np.ndarray) -> Decision:
    """Its answers are those of `listed` that have training rows."""
    labels = [label for label in listed if label in trained]
    if name == ATTACK:
        answers = [
            Answer(label, "benign", NONE) if label == NONE else Answer(label, "attack", "unspecified")
            for label in labels
        ]
    else:
        answers = [Answer(label, "benign", NONE) for label in labels]
    return Decision(name, _QUESTIONS[name], tuple(answers), terse=True)


def allowed_answers(outputs: Outputs, attacks: Sequence[str]) -> dict[str, list[str]]:
    return {ATTACK: list(attacks), CLASS: [*RANKS, OTHER], MEMBER: [*outputs.members, NONE]}


def fit_question(
    decision: Decision, facts: Facts, answers: np.ndarray, usual: np.ndarray, units: np.ndarray, budget: int, seed: int
) -> Question:
    """All the arguments are of training rows. `usual` marks those that set each item's benign value."""
    columns = [fact for fact in facts.columns if fact.values.n_unique() > 1] or facts.columns[:1]
    values, count = [fact.values for fact in columns], len(columns)
    chosen: dict[int, list[float]] = {}
    if len(decision.answers) > 1:
        chosen = select(values, range(count), [False] * count, answers, units, False, _MOST_CHOSEN[decision.name], seed)
    heard = {columns[at].modality for at in chosen}
    for ending in _STAND_INS:
        for at, fact in enumerate(columns):
            if fact.name.endswith(ending) and fact.modality not in heard and fact.derivation != AS_READ:
                chosen[at] = [] if fact.values.dtype == pl.String else [0.5]
                heard.add(fact.modality)
    spec = Spec(columns={fact.key: _described(fact) for fact in columns})
    items = [
        fit_item(Feature("value", (columns[at].key,)), values[at], usual, cuts, spec)
        for at, cuts in (chosen or {0: []}).items()
    ]
    return Question(decision, Encoder(items, [], Benign({}, {}), Familiar({}, {}, []), budget))


def _described(fact: Fact) -> Column:
    levels = fact.values.unique().to_list() if fact.values.dtype == pl.String else []
    return Column(name=fact.name, modality=fact.modality, values={level: level.replace("_", " ") for level in levels})
