"""From labelled outputs to all that a reasoner is tuned with. Whatever is fitted sees only training rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from evidencekit.ensembles import ATTACK, CLASS, NONE, Outputs
from evidencekit.errors import InputError
from evidencekit.progress import log
from evidencekit.tables.rows import Rows
from evidencekit.tables.spec import Spec, fold
from evidencekit.tables.splits import (
    SHARES,
    SHARES_BESIDE_TEST_FILES,
    SPLITS,
    TEST,
    TRAIN,
    UNUSED,
    VALIDATION,
    Split,
    by_groups,
    separate_copies,
    split_rows,
)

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

_SIDES = dict(zip(SPLITS, range(3), strict=True)) | {"training": TRAIN, "testing": TEST}
_SIDES |= dict.fromkeys(("val", "valid", "dev"), VALIDATION)
_FEWEST_TRAINING_ROWS = 40
_FINGERPRINTED = 0.2
_PIECES = 7
_NEIGHBOURS = 20


@dataclass(frozen=True)
class Fitted:
    witnesses: Witnesses
    folds: np.ndarray
    facts: Facts
    answers: dict[str, np.ndarray]
    questions: dict[str, Question]


def split_outputs(outputs: Outputs, is_test: np.ndarray, seed: int) -> Split:
    """By the `split` column where it names all three, and otherwise as a table is split."""
    cells, groups = outputs.column("split"), outputs.column("group")
    given = np.full(len(outputs), TRAIN)
    if cells.count():
        sides = {cell: _SIDES.get(fold(cell)) for cell in cells.drop_nulls().unique()}
        given = cells.replace_strict(sides, default=None, return_dtype=pl.Int64).fill_null(UNUSED).to_numpy()
        if (wrong := (given == UNUSED) & ~is_test).any():
            raise InputError(
                f"The split of {outputs.ids[wrong.argmax()]} is not one of {', '.join(SPLITS)}; correct it."
            )
    given = np.where(is_test, TEST, given)
    # A row with no group is one of its own.
    units = groups.fill_null(pl.Series(outputs.ids)).rank("dense").to_numpy().astype(np.int64)
    shared = pl.DataFrame({"unit": units, "side": given}).select(pl.col("side").n_unique().over("unit") > 1).to_series()
    if shared.any():
        group = groups[int(shared.arg_true()[0])]
        raise InputError(f"The group {group!r} has rows in two splits, so a test would meet it twice; keep it in one.")
    # Different signals often get the same probabilities, so only their measurements can show two to be copies.
    evidence = outputs.to_frame().drop(outputs.about.columns)
    copies = evidence.hash_rows().to_numpy() if outputs.measurements else np.arange(len(outputs))
    if set(given[outputs.truth >= 0]) == {TRAIN, VALIDATION, TEST}:
        side = np.where(outputs.truth < 0, UNUSED, given)
        notes = separate_copies(side, copies, side == TEST)
        return Split(
            side, units if groups.count() else np.arange(len(side)) // _NEIGHBOURS, "by the split column", notes
        )
    kind = outputs.column("label") + " " + outputs.column("perturbation").fill_null("")
    about = outputs.about.select("source", "row").with_columns(group=0, label=kind.str.strip_chars())
    if groups.count() and len(np.unique(units[given == TRAIN])) >= len(SPLITS):
        return _by_group(outputs, units, given, copies, seed)
    return split_rows(Rows(about, {}, {}), Spec(), given != TRAIN, copies, seed)


def _by_group(outputs: Outputs, units: np.ndarray, given: np.ndarray, copies: np.ndarray, seed: int) -> Split:
    """A table's split would cut a group to spread a rare class. Here that would put copies of a signal on two sides."""
    free, side = (given == TRAIN) & (outputs.truth >= 0), np.where(outputs.truth < 0, UNUSED, TEST)
    shares = SHARES if (given == TRAIN).all() else SHARES_BESIDE_TEST_FILES
    side[free] = by_groups(units[free], outputs.truth[free], shares, np.random.default_rng(seed))
    return Split(side, units, "by group", separate_copies(side, copies, given != TRAIN))


def set_aside(split: Split, seed: int) -> np.ndarray:
    """Training rows to take fingerprints from, in whole units. They are then not tuned on."""
    units = np.unique(split.units[split.side == TRAIN])
    if len(units) * _FINGERPRINTED < 1:
        return (split.side == TRAIN) & (np.random.default_rng(seed).random(len(split.side)) < _FINGERPRINTED)
    chosen = np.random.default_rng(seed).permutation(units)[: int(len(units) * _FINGERPRINTED)]
    return (split.side == TRAIN) & np.isin(split.units, chosen)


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
    perturbation = outputs.column("perturbation").fill_null(NONE)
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
