"""The three decisions about a signal: their true answers, and the evidence that each is asked with."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import polars as pl

from evidencekit.cases import AS_READ, Answer, Case, Decision, Evidence
from evidencekit.ensembles import ATTACK, CLASS, MEMBER, NONE, SIGNAL, WEIGHT, Outputs
from evidencekit.prompt import estimate_tokens
from evidencekit.tables.benign import Benign
from evidencekit.tables.derive import Feature
from evidencekit.tables.encoder import Encoded, Encoder
from evidencekit.tables.familiar import Familiar
from evidencekit.tables.items import Item, fit_item
from evidencekit.tables.rows import Rows
from evidencekit.tables.selection import select
from evidencekit.tables.spec import Column, Spec

from .facts import ENSEMBLE, FINGERPRINTS, OTHER, RANKS, WEIGHING, Fact, Facts, Witnesses, movers, rank_of, surest

_QUESTIONS = {
    ATTACK: "Was this signal perturbed to fool the ensemble?",
    CLASS: "Which choice of the ensemble is the true class?",
    MEMBER: "Which member should be trusted?",
}
_MOST_CHOSEN = {ATTACK: 6, CLASS: 8, MEMBER: 3}
_WEIGHTS = [0.03, 0.15, 0.35, 0.5, 0.7, 0.9, 0.99]
_CORE = {
    ATTACK: {
        "weighing:weight for attack": [0.03, 0.15, 0.35, 0.5, 0.65, 0.8, 0.9, 0.98],
        "weighing:likeliest attack": [],
        "signal:tamper score": [0.3, 0.7, 0.95],
        "ensemble:closest call": [0.01, 0.1],
    },
    CLASS: {
        "weighing:weight for second": _WEIGHTS,
        "weighing:weight for third": _WEIGHTS,
        "ensemble:lead": [0.01, 0.1],
    },
    MEMBER: {"ensemble:surest for first": [], "ensemble:surest for second": [], "weighing:weight for second": [0.5]},
}
"""What each decision is always asked with. A probability has natural cuts, finer than selection would leave it."""
_MOST_HEARD = 6
"""Every prompt opens with each member's pick, unless there are more members than this."""
_STAND_INS = {ENSEMBLE: "agreement", FINGERPRINTS: "nearest fingerprint", SIGNAL: "fit for first"}
"""The item that speaks for a modality from which selection took nothing."""


@dataclass(frozen=True)
class Question:
    decision: Decision
    encoder: Encoder

    def encode(self, outputs: Outputs, facts: Facts, answers: np.ndarray | None = None) -> Encoded:
        return self.encoder.encode(as_rows(outputs, facts, answers))

    def case(self, outputs: Outputs, facts: Facts, witnesses: Witnesses) -> Case:
        """Of one signal, in full: each item cites the cells of the file, and names the class that it is about."""
        [case], by_key = self.encoder.cases(self.encode(outputs, facts), [0]), {f.key: f for f in facts.columns}
        classes = {rank: outputs.classes[choice] for rank, choice in zip(RANKS, facts.choices[0], strict=False)}

        def title(fact: Fact) -> str:
            stem, _, rank = fact.name.rpartition(" for ")
            ranked = stem and rank in classes and fact.derivation != AS_READ
            return f"{stem} for {classes[rank]} ({rank} choice)" if ranked else fact.name

        @cache
        def cited(item: Evidence) -> Evidence:
            own = [by_key[key] for key in item.source.columns]
            source = replace(item.source, columns=tuple(dict.fromkeys(name for fact in own for name in fact.columns)))
            if item.typical:
                return replace(item, source=source)
            how = own[0].derivation
            if own[0].dial and (moving := movers(own[0].dial, outputs, facts, witnesses)):
                said = (f"{title(fact)} {_reading(fact)} (clean median {usual:.3g})" for fact, usual in moving)
                how += f", moved most by {', '.join(said)}"
            return replace(item, name=title(own[0]), source=replace(source, derivation=how))

        channel = outputs.column("channel")[0]
        said, known = (tuple(map(cited, part)) for part in (case.evidence, case.facts))
        return replace(case, evidence=said, facts=known, location={"channel": channel} if channel else {})


def _reading(fact: Fact) -> str:
    return "blank" if fact.values[0] is None else f"{fact.values[0]:g}"


def true_answers(outputs: Outputs, facts: Facts) -> dict[str, np.ndarray]:
    """The member to trust is the surest of those that are right."""
    return {
        ATTACK: outputs.perturbations.to_numpy().astype(str),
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
    """Its answers are those of `listed` that have training rows, and at least two."""
    labels = [label for label in listed if label in trained]
    labels += [label for label in listed if label not in labels][: max(0, 2 - len(labels))]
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
    columns, name = facts.columns, decision.name
    chosen = {key: cuts for key, cuts in _CORE[name].items() if any(fact.key == key for fact in columns)}
    # The weighing sums up all that bears on the attack and the class, and more items beside it only add noise.
    weighed = name != MEMBER and any(fact.modality == WEIGHING for fact in columns)
    if len(set(answers)) > 1 and not weighed:
        varying = [fact for fact in columns if fact.values.n_unique() > 1 and fact.modality != WEIGHING]
        size, most = len(varying), _MOST_CHOSEN[name]
        found = select(
            lambda sample: (fact.values[sample] for fact in varying),
            range(size),
            [False] * size,
            answers,
            units,
            False,
            most,
            seed,
        )
        chosen |= {varying[at].key: sorted({*cuts, *chosen.get(varying[at].key, ())}) for at, cuts in found.items()}
    spec, facts_by_key = Spec(columns={fact.key: _described(fact) for fact in columns}), {f.key: f for f in columns}

    def item(key: str, cuts: list[float]) -> Item:
        values = facts_by_key[key].values
        return fit_item(Feature("value", (key,)), values, usual, [] if values.dtype == pl.String else cuts, spec)

    picks = [fact.key for fact in columns if fact.name == f"{fact.modality} pick"]
    heard = {facts_by_key[key].modality for key in chosen}
    fused = _of_fusion(columns, picks) if name == CLASS else {}
    opening = picks if len(picks) <= _MOST_HEARD + bool(fused) else []
    opening += [
        f.key for f in columns if f.modality not in heard and f.key == f"{f.modality}:{_STAND_INS.get(f.modality)}"
    ]
    # These come first, where most prompts share them and the model reads them once for a batch.
    items = [replace(item(key, [0.5]), always=True) for key in opening]
    items += [item(key, cuts) for key, cuts in fused.items()]
    budget += sum(max(map(estimate_tokens, one.statements)) for one in items)
    items += [item(key, cuts) for key, cuts in chosen.items() if key not in [*opening, *fused]]
    return Question(decision, Encoder(items, [], Benign({}, {}), Familiar({}, {}, []), budget))


def _of_fusion(columns: Sequence[Fact], picks: Sequence[str]) -> dict[str, list[float]]:
    """Where members have weights: the confidence of each that has none, and whether a weight is well over its share."""
    members, keys = [fact.modality for fact in columns if fact.key in picks], {fact.name: fact.key for fact in columns}
    weighted = [member for member in members if f"{member} {WEIGHT}" in keys]
    sure = {keys[f"{member} confidence"]: [0.6, 0.85] for member in members if weighted and member not in weighted}
    return sure | {keys[f"{member} {WEIGHT}"]: [round(min(0.99, 1.3 / len(weighted)), 2)] for member in weighted}


def _described(fact: Fact) -> Column:
    levels = fact.values.unique().to_list() if fact.values.dtype == pl.String else []
    return Column(name=fact.name, modality=fact.modality, values={level: level.replace("_", " ") for level in levels})
