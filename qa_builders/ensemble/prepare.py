"""From labelled outputs to all that a reasoner is tuned with. Whatever is fitted sees only training rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evidencekit.ensembles import ATTACK, CLASS, NONE, Outputs
from evidencekit.errors import InputError
from evidencekit.progress import log
from evidencekit.tables.splits import TEST, TRAIN, VALIDATION, Split

from .facts import (
    ATTACK_WEIGHING,
    CLASS_WEIGHING,
    OTHER,
    RANKS,
    Facts,
    Witnesses,
    gather,
    measured_values,
    weighed_values,
)
from .knowledge import Knowledge
from .meter import deal_folds, fit_meter
from .questions import Question, allowed_answers, decision_of, fit_question, true_answers

_FEWEST_TRAINING_ROWS = 40
_PIECES = 7
"""The ramps that each measurement is cut into."""


@dataclass(frozen=True)
class Fitted:
    witnesses: Witnesses
    folds: np.ndarray
    facts: Facts
    answers: dict[str, np.ndarray]
    questions: dict[str, Question]


def fit(
    outputs: Outputs, split: Split, knowledge: Knowledge | None, weigh: bool, token_budget: int, seed: int
) -> Fitted:
    train = split.side == TRAIN
    if train.sum() < _FEWEST_TRAINING_ROWS:
        raise InputError(
            f"Only {train.sum()} labelled rows are left to tune on, and it takes {_FEWEST_TRAINING_ROWS}; add more."
        )
    if not {VALIDATION, TEST} <= set(split.side.tolist()):
        raise InputError("There are too few distinct labelled rows to fill three splits; add more rows.")
    for member, said, sure in zip(outputs.members, outputs.said, outputs.confidence, strict=True):
        if (said == outputs.truth)[train].all() and (sure[train] == 1).all():
            raise InputError(
                f"The columns of {member!r} are the labels themselves; remove them, as they are no member."
            )
    perturbation = outputs.perturbations
    clean = train & (perturbation == NONE).to_numpy()
    if not clean.any():
        raise InputError(f"Every training row is perturbed; add clean rows, with {NONE} as their perturbation.")
    attacks = [NONE, *(name for name in perturbation.filter(train).unique(maintain_order=True) if name != NONE)]
    kinds = perturbation.replace_strict(attacks, range(len(attacks)), default=0).to_numpy()
    folds, meters = deal_folds(split.units, train, seed), {}
    if outputs.measurements:
        log.info("Learning what the measurements alone suggest")
        meters[CLASS] = fit_meter(
            measured_values(outputs), outputs.truth, len(outputs.classes), folds, clean, seed, _PIECES
        )
        if len(attacks) > 1:
            meters[ATTACK] = fit_meter(measured_values(outputs), kinds, len(attacks), folds, clean, seed, _PIECES)
    witnesses = Witnesses(knowledge, meters, attacks, outputs.confidence[:, clean].mean(axis=1).tolist())
    facts = gather(outputs, witnesses, folds)
    answers = true_answers(outputs, facts)
    usual = clean & (answers[CLASS] == RANKS[0])
    if not usual.any() or (len(attacks) == 1 and (outputs.said == outputs.truth)[:, train].all()):
        which = "right on every" if usual.any() else "wrong on every clean"
        raise InputError(
            f"The ensemble is {which} training row, so there is nothing to learn; check the labels, and give "
            "probabilities on rows that the members were not trained on."
        )
    if weigh:
        ranks = np.argmax(answers[CLASS][:, None] == np.array([*RANKS, OTHER]), axis=1)
        values = weighed_values(outputs, facts)
        meters[CLASS_WEIGHING] = fit_meter(values, ranks, len(RANKS) + 1, folds, clean, seed)
        if len(attacks) > 1:
            meters[ATTACK_WEIGHING] = fit_meter(values, kinds, len(attacks), folds, clean, seed)
        facts = gather(outputs, witnesses, folds)
    known, questions = facts.take(np.flatnonzero(train)), {}
    for name, listed in _asked(outputs, attacks).items():
        log.info("Choosing evidence for the %s", name.replace("_", " "))
        decision, truth = decision_of(name, listed, answers[name][train]), answers[name][train]
        questions[name] = fit_question(decision, known, truth, usual[train], split.units[train], token_budget, seed)
    return Fitted(witnesses, folds, facts, answers, questions)


def _asked(outputs: Outputs, attacks: Sequence[str]) -> dict[str, list[str]]:
    """Without attacked rows to learn from, a run says nothing of attacks."""
    return {name: listed for name, listed in allowed_answers(outputs, attacks).items() if len(listed) > 1}
