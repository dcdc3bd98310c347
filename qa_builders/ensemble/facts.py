"""Equation 15 and more: all that is known of a signal, as columns of evidence.

Classes are spoken of by rank. The first choice is the class with the highest mean probability, and the second is its
runner-up. What a model learns of one pair of classes then holds for every pair, however many classes there are.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
from scipy.special import logit

from evidencekit.cases import AS_READ
from evidencekit.ensembles import ATTACK, CLASS, NONE, SIGNAL, Outputs

from .knowledge import Knowledge
from .meter import Meter

RANKS, OTHER = ("first", "second", "third"), "other"
ENSEMBLE, FINGERPRINTS, WEIGHING = "ensemble", "fingerprints", "weighing"
CLASS_WEIGHING, ATTACK_WEIGHING = _WEIGHINGS = "class_weighing", "attack_weighing"
"""The meters that read every number. Those named for a decision read the measurements alone."""
_DIGITS, _MOVERS = 4, 3
_SLIGHT, _TIED = 0.1, 0.01


@dataclass(frozen=True)
class Dial:
    """How a number is read off a meter: from its probabilities, and the choices of the same rows."""

    meter: str
    read: Callable[[np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Fact:
    """A column of evidence, with the columns of the file that it comes from and how."""

    modality: str
    name: str
    values: pl.Series
    columns: tuple[str, ...]
    derivation: str
    dial: Dial | None = None

    @property
    def key(self) -> str:
        """A measurement may be called anything, so it is marked as read."""
        return f"{self.modality}:{'read:' * (self.derivation == AS_READ)}{self.name}"


@dataclass(frozen=True)
class Witnesses:
    """What a run consults beside the members. `clean` is each member's mean confidence without an attack."""

    knowledge: Knowledge | None
    meters: dict[str, Meter]
    attacks: list[str]
    """The answers of the attack meter, the first of which is none."""
    clean: list[float]


@dataclass(frozen=True)
class Facts:
    choices: np.ndarray
    """The position of each signal's first, second and third choice among the classes."""
    columns: list[Fact]

    def take(self, index: np.ndarray) -> Facts:
        return Facts(self.choices[index], [replace(fact, values=fact.values[index]) for fact in self.columns])


def measured_values(outputs: Outputs) -> np.ndarray:
    return np.column_stack(list(outputs.measurements.values()))


def gather(outputs: Outputs, witnesses: Witnesses, folds: np.ndarray | None = None) -> Facts:
    """`folds` are those of the meters' own training rows."""
    measuring = (name for name in witnesses.meters if name in (CLASS, ATTACK))
    readings = {name: witnesses.meters[name].read(measured_values(outputs), folds) for name in measuring}
    choices = _choices(outputs.mean, readings.get(CLASS))
    columns = [*_of_members(outputs, choices), *_of_ensemble(outputs, choices)]
    if witnesses.knowledge:
        columns += _of_fingerprints(outputs, choices, witnesses.knowledge, witnesses.clean)
    if readings:
        columns += _of_signal(outputs, choices, readings, witnesses.attacks)
    facts = Facts(choices, columns)
    if CLASS_WEIGHING not in witnesses.meters:
        return facts
    return Facts(choices, [*columns, *_of_weighing(outputs, facts, witnesses, folds)])


def meter_inputs(meter: str, facts: Facts) -> list[Fact]:
    """The numbers that a meter reads."""
    if meter in _WEIGHINGS:
        return [fact for fact in facts.columns if fact.values.dtype != pl.String and fact.modality != WEIGHING]
    return [fact for fact in facts.columns if fact.derivation == AS_READ]


def weighed_values(outputs: Outputs, facts: Facts) -> np.ndarray:
    """Every other number, then which classes the first two choices are, and whether a call is all but tied."""
    numbers = {fact.key: fact.values.to_numpy() for fact in meter_inputs(CLASS_WEIGHING, facts)}
    named = [facts.choices[:, rank, None] == np.arange(len(outputs.classes)) for rank in (0, 1)]
    tied = [numbers[f"{ENSEMBLE}:{name}"] < _TIED for name in ("lead", "closest call")]
    return np.column_stack([*numbers.values(), *named, *tied])


def movers(dial: Dial, outputs: Outputs, facts: Facts, witnesses: Witnesses) -> list[tuple[Fact, float]]:
    """Of one signal: the inputs that would move the dial furthest if they had their usual values, with those."""
    row = (weighed_values(outputs, facts) if dial.meter in _WEIGHINGS else measured_values(outputs))[0]
    readings, inputs = witnesses.meters[dial.meter].occluded(row), meter_inputs(dial.meter, facts)
    odds = logit(np.clip(dial.read(readings, facts.choices.repeat(len(readings), axis=0)), 1e-6, 1 - 1e-6))
    moved = np.abs(odds[1 : 1 + len(inputs)] - odds[0])
    usual = witnesses.meters[dial.meter].usual.tolist()
    return [(inputs[at], usual[at]) for at in np.argsort(-moved, kind="stable")[:_MOVERS] if moved[at] > _SLIGHT]


def _of_rank(rank: int, weights: np.ndarray, _: np.ndarray) -> np.ndarray:
    return weights[:, rank] / (weights[:, rank] + weights[:, :rank].max(axis=1) + 1e-12)


def _fit(rank: int, fits: np.ndarray, choices: np.ndarray) -> np.ndarray:
    return fits[np.arange(len(fits)), choices[:, rank]] + 1e-9


def _edge(rank: int, fits: np.ndarray, choices: np.ndarray) -> np.ndarray:
    return _fit(rank, fits, choices) / (_fit(rank, fits, choices) + _fit(0, fits, choices))


def _tampered(kinds: np.ndarray, _: np.ndarray) -> np.ndarray:
    return kinds[:, 1:].sum(axis=1)


def rank_of(classes: np.ndarray, choices: np.ndarray) -> np.ndarray:
    """Each class by its word in `RANKS`, or `OTHER`."""
    same = classes[:, None] == choices
    return np.where(same.any(axis=1), np.array(RANKS)[same.argmax(axis=1)], OTHER)


def surest(outputs: Outputs, classes: np.ndarray) -> np.ndarray:
    """Of the members that name each signal's class, the position of the surest, or -1."""
    sure = np.where(outputs.said == classes, outputs.confidence, -1)
    return np.where(sure.max(axis=0) < 0, -1, sure.argmax(axis=0))


def _choices(mean: np.ndarray, fit: np.ndarray | None) -> np.ndarray:
    """The third also heeds the measurements, since an attack can push the true class far down the members' lists."""
    top = np.argsort(-mean, axis=1, kind="stable")[:, : len(RANKS)]
    if fit is not None and mean.shape[1] > len(RANKS):
        rest = fit * (mean + 0.01)
        np.put_along_axis(rest, top[:, :2], -1, axis=1)
        top[:, 2] = rest.argmax(axis=1)
    return top


def _number(values: np.ndarray) -> pl.Series:
    return pl.Series(values.astype(np.float64), nan_to_null=True).round_sig_figs(_DIGITS)


def _words(names: tuple[str, ...] | list[str], positions: np.ndarray) -> pl.Series:
    """Position -1 is none."""
    return pl.Series([*names, NONE]).gather(positions)


def _by_rank(values: np.ndarray, choices: np.ndarray) -> dict[str, np.ndarray]:
    return dict(zip(RANKS, np.take_along_axis(values, choices, axis=1).T, strict=False))


def _lead(probabilities: np.ndarray) -> np.ndarray:
    return np.diff(np.sort(probabilities, axis=-1)[..., -2:], axis=-1)[..., 0]


def _cells(outputs: Outputs, *members: str) -> tuple[str, ...]:
    return tuple(f"{member}:{name}" for member in members or outputs.members for name in outputs.classes)


def _of_members(outputs: Outputs, choices: np.ndarray) -> Iterator[Fact]:
    for member, own, said in zip(outputs.members, outputs.probabilities, outputs.said, strict=True):
        found = {
            "pick": (pl.Series(rank_of(said, choices)), "which of the ensemble's choices its class is"),
            "class": (_words(outputs.classes, said), "its likeliest class"),
            "confidence": (_number(own.max(axis=1)), "its highest probability"),
            "lead": (_number(_lead(own)), "its highest probability less its next"),
            **{f"for {r}": (_number(p), "its probability of that class") for r, p in _by_rank(own, choices).items()},
        }
        for name, (values, how) in found.items():
            yield Fact(member, f"{member} {name}", values, _cells(outputs, member), how)


def _of_ensemble(outputs: Outputs, choices: np.ndarray) -> Iterator[Fact]:
    found = {
        "agreement": (_number(outputs.agreement), "the share of members that name the commonest class"),
        "mean confidence": (_number(outputs.confidence.mean(axis=0)), "the mean of the members' confidences"),
        "lead": (_number(_lead(outputs.mean)), "the highest mean probability less the next"),
        "closest call": (
            _number(_lead(np.concatenate([outputs.probabilities, outputs.mean[None]])).min(axis=0)),
            "the least lead of a likeliest class over the next, for any member or their mean",
        ),
    }
    means, votes = _by_rank(outputs.mean, choices), _by_rank(outputs.votes, choices)
    for rank, classes in zip(RANKS, choices.T, strict=False):
        found[f"{rank} choice"] = _words(outputs.classes, classes), "the classes ranked by mean probability"
        found[f"mean for {rank}"] = _number(means[rank]), "the members' mean probability of that class"
        found[f"votes for {rank}"] = _number(votes[rank]), "the members that name that class"
        found[f"surest for {rank}"] = _words(outputs.members, surest(outputs, classes)), "of the members that name it"
    for name, (values, how) in found.items():
        yield Fact(ENSEMBLE, name, values, _cells(outputs), how)


def _of_fingerprints(outputs: Outputs, choices: np.ndarray, known: Knowledge, clean: list[float]) -> Iterator[Fact]:
    nearest, first = known.nearest(outputs, clean), known.likelihood(outputs, choices[:, 0])
    found = {
        "nearest fingerprint": (_words(known.attacks, nearest), "the attack with the nearest mean confidences"),
        "most reliable": (
            _words(outputs.members, known.most_reliable(outputs, nearest)),
            "the member most accurate on its class under the nearest fingerprint",
        ),
    }
    for rank, classes in zip(RANKS, choices.T, strict=False):
        found[f"robustness for {rank}"] = (
            _number(known.accuracy.mean(axis=(0, 1))[classes]),
            "the fingerprints' mean accuracy on that class",
        )
        if rank != RANKS[0]:
            other = known.likelihood(outputs, classes)
            found[f"precedent for {rank}"] = (
                _number(other / (other + first)),
                "how often the fingerprints show these answers on that class, as a share with the first choice",
            )
    for name, (values, how) in found.items():
        yield Fact(FINGERPRINTS, name, values, _cells(outputs), how)


def _of_signal(
    outputs: Outputs, choices: np.ndarray, readings: dict[str, np.ndarray], attacks: list[str]
) -> Iterator[Fact]:
    for name, values in outputs.measurements.items():
        # By way of text, so that the value is the cell's and not its nearest 32-bit number.
        as_read = pl.Series(values, nan_to_null=True).cast(pl.String).cast(pl.Float64)
        yield Fact(SIGNAL, name, as_read, (f"{SIGNAL}:{name}",), AS_READ)
    cells, dials = tuple(f"{SIGNAL}:{name}" for name in outputs.measurements), {}
    for at, rank in enumerate(RANKS[: choices.shape[1]]):
        dials[f"fit for {rank}"] = Dial(CLASS, partial(_fit, at)), "its probability from the measurements alone"
        if at:
            dials[f"edge for {rank}"] = Dial(CLASS, partial(_edge, at)), "its fit, as a share with the first choice's"
    if ATTACK in readings:
        dials["tamper score"] = Dial(ATTACK, _tampered), "the probability of an attack from the measurements alone"
        trace = _words(attacks[1:], readings[ATTACK][:, 1:].argmax(axis=1))
        yield Fact(SIGNAL, "trace", trace, cells, "the attack that the measurements most resemble")
    for name, (dial, how) in dials.items():
        yield Fact(SIGNAL, name, _number(dial.read(readings[dial.meter], choices)), cells, how, dial)


def _of_weighing(outputs: Outputs, facts: Facts, witnesses: Witnesses, folds: np.ndarray | None) -> Iterator[Fact]:
    values, by = weighed_values(outputs, facts), "from all the other numbers"
    readings = {name: meter.read(values, folds) for name, meter in witnesses.meters.items() if name in _WEIGHINGS}
    cells = tuple(dict.fromkeys(name for fact in facts.columns for name in fact.columns))
    dials = {
        rank: (Dial(CLASS_WEIGHING, partial(_of_rank, at)), "its share against the best earlier choice")
        for at, rank in enumerate(RANKS[1 : facts.choices.shape[1]], 1)
    }
    if ATTACK_WEIGHING in readings:
        dials[ATTACK] = Dial(ATTACK_WEIGHING, _tampered), "the probability of an attack"
        kinds = _words(witnesses.attacks, readings[ATTACK_WEIGHING].argmax(axis=1))
        yield Fact(WEIGHING, "likeliest attack", kinds, cells, by)
    for name, (dial, how) in dials.items():
        weights = _number(dial.read(readings[dial.meter], facts.choices))
        yield Fact(WEIGHING, f"weight for {name}", weights, cells, f"{how}, {by}", dial)
