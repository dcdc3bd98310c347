"""An ensemble under attack, before and after adversarial training: each member, and all of them at once."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from evidencekit.progress import log

from ..attacks import joint
from ..budgets import CURVE, L2_BUDGETS, UNIVERSAL
from ..robustness import Robustness, Samples, measure
from .ensemble import Ensemble
from .signals import Signals

WHOLE = "ensemble"
_FEW = 340


@dataclass(frozen=True)
class Audit:
    """Budgets are shares of each signal's standard deviation, whose median in per-unit is `deviation`."""

    signals: int
    curve_signals: int
    simulated: bool
    epsilon: float
    deviation: float
    restarts: int
    after: dict[str, Robustness]
    before: dict[str, Robustness]
    """Empty for the shipped ensemble, whose plainly trained models are not kept."""
    transfer: dict[str, dict[str, float]]
    """For PGD on each model, the accuracy of each."""

    def budget(self, share: float) -> str:
        """The dB are those of a perturbation that is at its bound throughout."""
        return f"{share:g} ({share * self.deviation:.3g} pu, {-20 * np.log10(share):.0f} dB below the signal)"

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"universal": UNIVERSAL, "curve_budgets": CURVE, "l2_budgets": L2_BUDGETS}


def as_samples(signals: Signals) -> Samples:
    return Samples(signals.x[..., None], signals.y, np.maximum(signals.x.std(axis=1), 1e-6))


def audit(
    after: Ensemble,
    before: Ensemble | None,
    known: Signals,
    signals: Signals,
    *,
    simulated: bool,
    epsilon: float,
    restarts: int,
    seed: int,
) -> Audit:
    """`known` are the signals from which the attacker makes a universal pattern."""
    samples, models, transfer = as_samples(signals), _with_whole(after.members), {}

    def measured(when: str) -> dict[str, Robustness]:
        figures = {}
        for name, model in models.items():
            log.info("Attacking %s, %s adversarial training", name, when)
            figures[name], fooling = measure(model, as_samples(known), samples, _FEW, epsilon, restarts, seed)
            if when == "after":
                odds = after.probabilities(fooling)
                answers = dict(zip([*after.members, WHOLE], [*odds, odds.mean(axis=0)], strict=True))
                transfer[name] = {other: float(np.mean(p.argmax(axis=1) == signals.y)) for other, p in answers.items()}
        return figures

    robust, plain = measured("after"), {}
    if before:
        with _weights_of(before, after):
            plain = measured("before")
    sizes = len(signals), min(_FEW, len(signals))
    return Audit(*sizes, simulated, epsilon, float(np.median(samples.scale)), restarts, robust, plain, transfer)


@contextmanager
def _weights_of(lender: Ensemble, borrower: Ensemble) -> Iterator[None]:
    """The attacks are traced once for a model, which takes longer than running them on a few hundred signals."""
    own = {name: model.get_weights() for name, model in borrower.members.items()}
    try:
        for name, model in borrower.members.items():
            model.set_weights(lender.members[name].get_weights())
        yield
    finally:
        for name, model in borrower.members.items():
            model.set_weights(own[name])


def _with_whole(members: Mapping[str, Any]) -> dict[str, Any]:
    return {**members, WHOLE: joint(members)} if len(members) > 1 else dict(members)
