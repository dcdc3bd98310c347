"""The fingerprints of equation 14, as a file and as the look-ups that reasoning makes in them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, NonNegativeInt, TypeAdapter, ValidationError, field_validator

from evidencekit.ensembles import NONE, Outputs, as_cell
from evidencekit.errors import InputError
from evidencekit.tables.spec import fold

from .files import MOST_ATTACKS, attack_key

_Share = Annotated[float, Field(ge=0, le=1)]
_VULNERABLE, _BETWEEN, _ROBUST = 0.25, 0.65, 0.9
"""The middle of each range of accuracy, for a fingerprint that only lists its classes."""


class Entry(BaseModel):
    """The first six fields are the paper's, and are enough."""

    model_config = ConfigDict(coerce_numbers_to_str=True)
    model: str
    attack: str
    accuracy_drop: float = Field(allow_inf_nan=False)
    mean_confidence: _Share
    vulnerable_classes: list[str]
    robust_classes: list[str]
    class_accuracy: dict[str, _Share] = {}
    confusion: dict[str, dict[str, NonNegativeInt]] = {}

    @field_validator("attack")
    @classmethod
    def _one_word_for_none(cls, name: str) -> str:
        return NONE if attack_key(name) == NONE else name


def read_fingerprints(path: Path) -> list[Entry]:
    try:
        return TypeAdapter(list[Entry]).validate_json(path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{path} cannot be read as UTF-8 text; give --fingerprints a JSON file.") from error
    except ValidationError as error:
        first = error.errors()[0]
        where = f"entry {int(first['loc'][0]) + 1}, {'.'.join(map(str, first['loc'][1:]))}: " if first["loc"] else ""
        raise InputError(f"{path} is not a JSON list of fingerprints ({where}{first['msg']}); correct it.") from error


@dataclass(frozen=True)
class Knowledge:
    """Arrays by member and attack."""

    attacks: tuple[str, ...]
    confidence: np.ndarray
    accuracy: np.ndarray
    """Then by true class."""
    confusion: np.ndarray
    """Then by true class and the class that the member names, as chances."""

    @classmethod
    def of(cls, entries: Sequence[Entry], members: Sequence[str], classes: Sequence[str]) -> Knowledge:
        """Entries of other models are passed over."""
        own = [entry for entry in entries if fold(entry.model) in map(fold, members)]
        found = {(fold(entry.model), attack_key(entry.attack)): entry for entry in own}
        attacks = {attack_key(entry.attack): entry.attack for entry in own}
        if len(found) < len(own) or len(attacks) > MOST_ATTACKS + 1:
            raise InputError(f"Give one fingerprint for each member and attack, of at most {MOST_ATTACKS} attacks.")
        for member, key in product(members, attacks or ["any attack"]):
            if (fold(member), key) not in found:
                raise InputError(
                    f"There is no fingerprint of {member!r} under {attacks.get(key, key)}; add it, or leave out "
                    "--fingerprints to take them from a part of the rows."
                )
        grid = [[found[fold(member), key] for key in attacks] for member in members]
        accuracy, confusion = (
            np.array([[read(entry, classes) for entry in row] for row in grid]) for read in (_accuracy, _confusion)
        )
        confidence = np.array([[entry.mean_confidence for entry in row] for row in grid])
        return cls(tuple(attacks.values()), confidence, accuracy, confusion)

    def nearest(self, outputs: Outputs, clean: Sequence[float]) -> np.ndarray:
        """The attack whose mean confidences are nearest to the members', or -1 where the `clean` ones are."""
        marks = np.column_stack([clean, self.confidence])
        found = ((outputs.confidence[:, :, None] - marks[:, None]) ** 2).sum(axis=0).argmin(axis=1) - 1
        return np.where(np.isin(found, [at for at, name in enumerate(self.attacks) if name == NONE]), -1, found)

    def most_reliable(self, outputs: Outputs, attack: np.ndarray) -> np.ndarray:
        """Equation 16: the member that is most accurate on the class that it names. Confidence settles a tie."""
        members = np.arange(len(outputs.members))[:, None]
        accuracy = np.where(attack < 0, 1, self.accuracy[members, attack, outputs.said])
        return (accuracy + 1e-3 * outputs.confidence).argmax(axis=0)

    def likelihood(self, outputs: Outputs, true: np.ndarray) -> np.ndarray:
        """Of the members' answers, were `true` the class. Members fail together, so they count as one witness."""
        members = np.arange(len(outputs.members))[:, None]
        return np.exp(np.log(self.confusion[members, :, true, outputs.said]).mean(axis=0)).mean(axis=1)


def _position(entry: Entry, name: str, classes: Sequence[str]) -> int:
    spellings = fold(name), fold(as_cell(name))
    if (at := next((at for at, known in enumerate(classes) if fold(known) in spellings), None)) is None:
        raise InputError(
            f"The fingerprint of {entry.model!r} has the class {name[:40]!r}, which the outputs lack; "
            "give the fingerprints of this ensemble."
        )
    return at


def _accuracy(entry: Entry, classes: Sequence[str]) -> np.ndarray:
    listed = dict.fromkeys(entry.vulnerable_classes, _VULNERABLE) | dict.fromkeys(entry.robust_classes, _ROBUST)
    accuracy = np.full(len(classes), _BETWEEN)
    for name, share in (listed | entry.class_accuracy).items():
        accuracy[_position(entry, name, classes)] = share
    return accuracy


def _confusion(entry: Entry, classes: Sequence[str]) -> np.ndarray:
    """The counts, with one more sample a class that is spread as its accuracy suggests."""
    right = np.clip(_accuracy(entry, classes), 0.05, 0.95)[:, None]
    counts = np.where(np.eye(len(classes), dtype=bool), right, (1 - right) / (len(classes) - 1))
    at = {name: _position(entry, name, classes) for name in {*entry.confusion}.union(*entry.confusion.values())}
    for true, answers in entry.confusion.items():
        for name, count in answers.items():
            counts[at[true], at[name]] += count
    return counts / counts.sum(axis=1, keepdims=True)
