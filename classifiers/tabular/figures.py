"""What an audit finds. This is `robustness.json`, and it loads without TensorFlow."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from evidencekit.cases import Answer
from evidencekit.metrics import Truth, score

from .settings import CLEAN, OWN, PLAIN

TOLERATED = 0.02
"""The clean accuracy that a defence may cost, and still be called the best. It may cost twice that in macro-F1."""


@dataclass(frozen=True)
class Spread:
    """Over the trials."""

    mean: float
    deviation: float

    @classmethod
    def of(cls, values: Sequence[float]) -> Spread:
        return cls(float(np.mean(values)), float(np.std(values, ddof=1)) if len(values) > 1 else 0.0)


@dataclass(frozen=True)
class Outcome:
    """Precision, recall and F1 are means over the classes."""

    accuracy: Spread
    precision: Spread
    recall: Spread
    macro_f1: Spread
    detection_rate: Spread | None
    """The share of attack rows that get any attack verdict."""
    success: Spread
    """The share of the rows that were right when clean, and are now wrong."""

    @classmethod
    def of(
        cls, classes: Sequence[Answer], y: np.ndarray, clean: Sequence[np.ndarray], answers: Sequence[np.ndarray]
    ) -> Outcome:
        """`clean` and `answers` have the verdicts of each trial."""
        ones = np.ones(len(y))
        scored = [score(Truth(classes, y, ones, ones), said, ones) for said in answers]
        found = [one.detection_rate for one in scored if one.detection_rate is not None]
        return cls(
            Spread.of([one.accuracy for one in scored]),
            Spread.of([float(np.mean([own.precision for own in one.per_class.values()])) for one in scored]),
            Spread.of([float(np.mean([own.recall for own in one.per_class.values()])) for one in scored]),
            Spread.of([one.macro_f1 for one in scored]),
            Spread.of(found) if found else None,
            success(y, clean, [said == y for said in answers]),
        )


def success(y: np.ndarray, clean: Sequence[np.ndarray], held: Sequence[np.ndarray]) -> Spread:
    pairs = zip(clean, held, strict=True)
    return Spread.of([np.sum((said == y) & ~kept) / max(1, np.sum(said == y)) for said, kept in pairs])


@dataclass(frozen=True)
class Figures:
    """Of one detector."""

    under: dict[str, Outcome]
    """By attack, and for `clean`."""
    worst_accuracy: Spread
    worst_success: Spread
    seconds: dict[str, Spread]
    curve: list[float]


@dataclass(frozen=True)
class Exploited:
    column: str
    share: float
    """Of JSMA's successes, those that changed it."""
    raised: float | None
    """Of those changes to a number, the ones upwards."""


@dataclass(frozen=True)
class Setting:
    """The data and the attacker."""

    rows: dict[str, int]
    """Those used of each split."""
    split: str
    simulated: bool
    classes: tuple[Answer, ...]
    epsilon: float
    switches: int
    sparse: int
    movable: list[str]
    held: list[str]
    """The columns that stay as they are."""
    trials: int
    poison: float
    notes: list[str]


@dataclass(frozen=True)
class TableAudit:
    setting: Setting
    detectors: dict[str, Figures]
    poisoned: dict[str, dict[str, Outcome]]
    """For the network trained on each attack's rows: on `clean` test rows, and on `attacked` ones."""
    exploited: list[Exploited]
    agreement: Spread | None
    """Of the substitute with the user's model on clean test rows, where attacks are by transfer."""

    @property
    def subject(self) -> str:
        return OWN if OWN in self.detectors else PLAIN

    @property
    def best(self) -> str | None:
        """The defence with the highest worst-case accuracy among those that cost little, if it beats having none."""
        clean = {name: one.under[CLEAN] for name, one in self.detectors.items() if name != OWN}
        cheap = [
            name
            for name, one in clean.items()
            if clean[PLAIN].accuracy.mean - one.accuracy.mean <= TOLERATED
            and clean[PLAIN].macro_f1.mean - one.macro_f1.mean <= 2 * TOLERATED
        ]
        return self._strongest(cheap)

    def _strongest(self, names: list[str]) -> str | None:
        found = max(names, key=lambda name: self.detectors[name].worst_accuracy.mean)
        return None if found == PLAIN else found

    @property
    def verdict(self) -> str:
        own, plain = self.detectors[self.subject], self.detectors[PLAIN]
        switches = f" and {self.setting.switches} of a row's categories can change" * bool(self.setting.switches)
        first = (
            f"{'Your model' if self.subject == OWN else 'The undefended network'} is right on "
            f"{own.under[CLEAN].accuracy.mean:.1%} of clean rows, and on {'at most ' * bool(self.agreement)}"
            f"{own.worst_accuracy.mean:.1%} in the worst case when numbers can move by {self.setting.epsilon:g} "
            f"standard deviations{switches}."
        )
        if (before := own.under[CLEAN].detection_rate) and (after := own.under["PGD"].detection_rate):
            first += f" It raises an alarm on {before.mean:.1%} of attack rows, and under PGD on {after.mean:.1%}."
        name = self.best or self._strongest([name for name in self.detectors if name != OWN])
        if name is None:
            return f"{first} No defence that was tried helps the dense network."
        best, opening = (
            self.detectors[name],
            "The best defence is" if self.best else "No defence is cheap. The strongest is",
        )
        return (
            f"{first} {opening} {name!r}: it takes the dense network's worst case from "
            f"{plain.worst_accuracy.mean:.1%} to {best.worst_accuracy.mean:.1%}, and its clean accuracy from "
            f"{plain.under[CLEAN].accuracy.mean:.1%} to {best.under[CLEAN].accuracy.mean:.1%}."
        )

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"best": self.best}
