"""Tasks A, B and C against the known truth. Every method is scored by the same function on the same signals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from evidencekit.ensembles import ALL, NONE, Outputs
from evidencekit.threats import triage

from .baselines import Calls
from .files import attack_key

CLEAN, ONE_MEMBER, ALL_MEMBERS = "clean", "one member", "all members"


@dataclass(frozen=True)
class Outcome:
    """Shares of some signals. The figures on attacks are `None` for a method that does not look for them."""

    cases: int
    accuracy: float
    """Of the final class."""
    macro_f1: float
    detection_rate: float | None
    false_alarm_rate: float | None
    attack_type: float | None
    attack_type_f1: float | None
    trusted_member: float
    """The member names the true class, or none is trusted where none does."""
    action: float


@dataclass(frozen=True)
class Performance(Outcome):
    """Its own figures leave out signals with added noise, which are a trial of their own under `conditions`."""

    threats: dict[str, Outcome]
    """The attacked signals of each threat model."""
    beside_clean: dict[str, Outcome]
    """The same, with as many clean signals as each attack has."""
    conditions: dict[str, Outcome]


def threats_of(outputs: Outputs) -> np.ndarray:
    """Blank where there is no attack, or its target is not given."""
    target, attacked = outputs.column("target").str.to_lowercase(), outputs.perturbations != NONE
    known = (target.is_not_null() & attacked).to_numpy()
    return np.where(known, np.where(target.fill_null("") == ALL, ALL_MEMBERS, ONE_MEMBER), "")


def conditions_of(outputs: Outputs) -> np.ndarray:
    kinds, noises = outputs.perturbations, outputs.column("noise").fill_null(CLEAN)
    return np.array(
        [
            noise if kind == NONE else f"{kind} on {threat}" if threat else kind
            for kind, noise, threat in zip(kinds, noises, threats_of(outputs), strict=True)
        ]
    )


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean()) if len(values) else None


def _actions(outputs: Outputs, classes: np.ndarray, kinds: np.ndarray, intrusions: Sequence[str]) -> np.ndarray:
    hostile, first = np.isin(outputs.classes, intrusions), outputs.mean.argmax(axis=1)
    return np.array([triage(*case)[1] for case in zip(kinds != NONE, classes != first, hostile[classes], strict=True)])


def perform(outputs: Outputs, calls: Calls, intrusions: Sequence[str], attacks: bool = True) -> Performance:
    """The right action is the one that the true answers lead to. Without `attacks`, there is no truth about those."""
    from sklearn.metrics import f1_score

    truth, rows = outputs.truth, np.arange(len(outputs))
    kinds, called = np.array([attack_key(kind) for kind in outputs.perturbations]), None
    right = outputs.said == truth
    trusted = np.where(calls.members < 0, ~right.any(axis=0), right[calls.members, rows])
    if calls.perturbations is not None and attacks:
        called = np.array([attack_key(kind) for kind in calls.perturbations])
    acted = _actions(outputs, calls.classes, np.full(len(rows), NONE) if called is None else called, intrusions)
    due, conditions = _actions(outputs, truth, kinds, intrusions), conditions_of(outputs)

    def outcome(at: np.ndarray) -> Outcome:
        detected = false = typed = typed_f1 = None
        if called is not None:
            alarms, attacked = called[at] != NONE, kinds[at] != NONE
            detected, false, typed = _mean(alarms[attacked]), _mean(alarms[~attacked]), _mean(called[at] == kinds[at])
            typed_f1 = float(f1_score(kinds[at], called[at], labels=np.unique(kinds[at]), average="macro"))
        return Outcome(
            cases=len(rows[at]),
            accuracy=float(np.mean(calls.classes[at] == truth[at])),
            macro_f1=float(f1_score(truth[at], calls.classes[at], average="macro")),
            detection_rate=detected,
            false_alarm_rate=false,
            attack_type=typed,
            attack_type_f1=typed_f1,
            trusted_member=float(trusted[at].mean()),
            action=float(np.mean(acted[at] == due[at])),
        )

    threats = {name: rows[threats_of(outputs) == name] for name in (ONE_MEMBER, ALL_MEMBERS)}
    threats = {name: at for name, at in threats.items() if len(at)}
    clean, noisy = rows[conditions == CLEAN], outputs.column("noise").is_not_null().to_numpy()
    return Performance(
        **vars(outcome(rows if noisy.all() else rows[~noisy])),
        threats={name: outcome(at) for name, at in threats.items()},
        beside_clean={
            name: outcome(np.r_[at, clean[: len(at) // len(set(kinds[at]))]]) for name, at in threats.items()
        },
        conditions={name: outcome(conditions == name) for name in dict.fromkeys(conditions.tolist())},
    )
