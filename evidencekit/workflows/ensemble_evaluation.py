"""`evaluate` for a run over an ensemble: the reasoner beside its baselines."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from evidencekit.ensembles import ATTACK, CLASS, NONE, Outputs
from evidencekit.errors import InputError
from evidencekit.metrics import calibration_error
from evidencekit.progress import log
from evidencekit.qa_builders.ensemble.baselines import Calls, Learners, by_rule
from evidencekit.qa_builders.ensemble.files import attack_key
from evidencekit.qa_builders.ensemble.scoring import Performance, conditions_of, perform
from evidencekit.tables.splits import TEST, TRAIN
from evidencekit.threats import WINDOW, EnsembleVerdict, Recent
from evidencekit.workflows.arguments import Paths, as_paths
from evidencekit.workflows.building import built_from
from evidencekit.workflows.ensemble_reasoner import EnsembleReasoner
from evidencekit.workflows.ensemble_run import CASES, EnsembleRun, Signals
from evidencekit.workflows.rivals import SCORED, Rivals


@dataclass(frozen=True)
class Windowed:
    """Task A on windows of `signals` that share one condition, as under an attack that goes on."""

    signals: int
    windows: int
    detection_rate: float | None
    false_alarm_rate: float | None
    attack_type: float


@dataclass(frozen=True)
class EnsembleEvaluation(Performance):
    baselines: dict[str, Performance]
    windowed: Windowed | None
    calibration_error: float
    """Of the final class."""
    needs_review: float
    consistency: float | None
    """Of a zero-shot model: the share of signals on which all its runs agreed."""
    data: str
    false_alarm_budget: float
    simulated: bool
    notes: list[str]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


type Judge = Callable[[Signals], list[EnsembleVerdict]]


def evaluate_reasoner(
    reasoner: EnsembleReasoner, data: Paths, budget: float, full: bool, rivals: Rivals | None
) -> EnsembleEvaluation:
    def judge(run: EnsembleReasoner) -> Judge:
        # Scored rows need not follow one another, so each stands alone.
        return partial(run.verdicts, budget=budget, window=1)

    most = None if full else SCORED // 2 if rivals else None if as_paths(data) else 3 * reasoner.tuned.preset.scored
    made = {one.decision.name: rivals.deciders(one) for one in reasoner.deciders.values()} if rivals else {}
    others = {
        name: judge(reasoner.swapped(lambda one, name=name: made[one.decision.name][name]))  # type: ignore[misc]
        for name in made.get(CLASS, ())
    }
    return evaluate_with(reasoner, judge(reasoner), data, most, budget, others)


def evaluate_with(
    run: EnsembleRun, judge: Judge, data: Paths, most: int | None, budget: float, others: dict[str, Judge] | None = None
) -> EnsembleEvaluation:
    """On the labelled files in `data` or else the test split, or on a random `most` of their signals."""
    (stored, side), paths, notes = run.stored, as_paths(data), []
    signals = run.read(paths, labelled=True) if paths else stored
    index = np.flatnonzero(signals.outputs.truth >= 0 if paths else side == TEST)
    if not len(index):
        raise InputError("No row of the data has a label; use `predict` for unlabelled data.")
    if most is not None and len(index) > most:
        index = np.sort(np.random.default_rng(run.built.seed).permutation(index)[:most])
        notes.append(f"Estimated from a sample of {most:,} signals; `evaluate --full` scores them all.")
    notes += built_from(paths, run.folder.stages()[CASES]["inputs"]["data"])
    signals = signals.take(index)
    outputs, intrusions = signals.outputs, run.built.intrusions
    attacks = ATTACK in run.built.questions and "perturbation" in outputs.about.columns
    if ATTACK in run.built.questions and not attacks:
        notes.append("The data has no `perturbation` column, so verdicts on attacks are not scored.")
    log.info("Scoring %s signals", f"{len(index):,}")
    verdicts = judge(signals)
    own = calls_of(outputs, verdicts)
    rules = by_rule(outputs, stored.outputs.take(np.flatnonzero(side == TRAIN)), run.witnesses)
    learnt = Learners(stored.outputs, stored.facts, side, run.built.seed).calls(outputs, signals.facts, budget)
    learnt |= {name: calls_of(outputs, other(signals)) for name, other in (others or {}).items()}
    oracle = {"oracle": rules.pop("oracle")}
    confidence, votes = np.array([one.confidence for one in verdicts]), [one.consistency for one in verdicts]
    return EnsembleEvaluation(
        **vars(perform(outputs, own, intrusions, attacks)),
        baselines={
            name: perform(outputs, calls, intrusions, attacks) for name, calls in (rules | learnt | oracle).items()
        },
        windowed=_windowed(outputs, verdicts, run.built.seed) if attacks else None,
        calibration_error=calibration_error(confidence, own.classes == outputs.truth, np.ones(len(index))),
        needs_review=float(np.mean([verdict.needs_review for verdict in verdicts])),
        consistency=None if None in votes else float(np.mean(np.array(votes) == 1)),
        data=", ".join(map(str, paths)) or "the test split",
        false_alarm_budget=budget,
        simulated=run.built.summary.simulated,
        notes=notes,
    )


def calls_of(outputs: Outputs, verdicts: Sequence[EnsembleVerdict]) -> Calls:
    members = {name: at for at, name in enumerate(outputs.members)} | {NONE: -1}
    return Calls(
        np.array([outputs.classes.index(verdict.label) for verdict in verdicts]),
        np.array([members[verdict.trusted] for verdict in verdicts]),
        np.array([verdict.perturbation for verdict in verdicts]) if ATTACK in verdicts[0].decisions else None,
    )


def _windowed(outputs: Outputs, verdicts: Sequence[EnsembleVerdict], seed: int) -> Windowed | None:
    conditions, kinds = conditions_of(outputs), outputs.perturbations
    rng, voted = np.random.default_rng(seed), []
    # Noise is left out, so that the false alarms are those on clean signals.
    for condition in np.unique(conditions[outputs.column("noise").is_null().to_numpy()]):
        own = rng.permutation(np.flatnonzero(conditions == condition))
        for window in own[: len(own) // WINDOW * WINDOW].reshape(-1, WINDOW).tolist():
            voted.append((kinds[window[0]], Recent.of([verdicts[at].decisions[ATTACK] for at in window])))
    if not voted:
        return None
    alarms = ([recent.attack for kind, recent in voted if (kind != NONE) == side] for side in (True, False))
    detected, false = (float(np.mean(some)) if some else None for some in alarms)
    typed = [attack_key(recent.perturbation) == attack_key(kind) for kind, recent in voted]
    return Windowed(WINDOW, len(voted), detected, false, float(np.mean(typed)))
