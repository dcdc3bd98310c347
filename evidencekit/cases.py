"""The types that every stage shares: evidence, the case that holds it, and the verdict on that case."""

from __future__ import annotations

from dataclasses import dataclass, field
from string import ascii_letters
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    import polars as pl

    from evidencekit.early_warning import Outlook

Kind = Literal["benign", "fault", "attack"]
Statements = tuple[str, ...]
"""What a prompt says about one case: a statement for each item of evidence."""

AS_READ = "as read"
"""The derivation of a value that is its cell."""
CODES = ascii_letters.swapcase()
"""The code of each allowed answer, in order. A single letter is one token in every vocabulary."""


def case_ids(about: pl.DataFrame) -> pl.Series:
    """From the `source` and `row` of each case."""
    return about["source"] + ":" + about["row"].cast(str)


@dataclass(frozen=True)
class Source:
    """The cells that an item of evidence comes from. The last of `rows` is the case's own."""

    file: str
    rows: tuple[int, ...]
    columns: tuple[str, ...]
    derivation: str


@dataclass(frozen=True)
class Evidence:
    """One fact about a case. `usual` is its benign value, and `statement` is how the prompt says it.

    `reading` and `usual_reading` are the two values as a person reads them: with a unit, or in the spec's words.
    """

    id: str
    name: str
    modality: str
    value: float | str | None
    unit: str
    usual: float | str | None
    reading: str
    usual_reading: str
    standing: str
    statement: str
    asset: str
    source: Source

    @property
    def typical(self) -> bool:
        """Whether this is the item that stands for a modality with nothing to report."""
        return self.id == f"{self.modality}:typical"


@dataclass(frozen=True)
class Answer:
    label: str
    kind: Kind | Literal["anomaly"]
    surface: str
    technique: str | None = None
    """Its id in ATT&CK for ICS."""


@dataclass(frozen=True)
class Decision:
    """A question and its allowed answers."""

    name: str
    question: str
    answers: tuple[Answer, ...]
    terse: bool = False
    """Whether its report gives only the answer, with no attack and surface that follow from it."""

    @property
    def labels(self) -> list[str]:
        return [answer.label for answer in self.answers]

    @property
    def attacks(self) -> list[bool]:
        return [answer.kind == "attack" for answer in self.answers]

    @property
    def threats(self) -> list[bool]:
        """What risk is the risk of: an attack, or whatever is not benign where no class is an attack."""
        return self.attacks if any(self.attacks) else [answer.kind != "benign" for answer in self.answers]


OPEN = Decision("answer", "", ())
"""A plain question has no list of allowed answers."""


@dataclass(frozen=True)
class Pair:
    question: str
    answer: str


@dataclass(frozen=True)
class Case:
    """One row's evidence. `ablations[i]` is what the prompt says once item `i` has its benign value."""

    id: str
    source: str
    row: int
    time: float | None
    location: dict[str, str]
    evidence: tuple[Evidence, ...]
    ablations: tuple[Statements, ...]
    unsaid: tuple[str, ...]
    """Columns outside their benign range that no item of evidence comes from."""
    facts: tuple[Evidence, ...]
    """Every item that the encoder has, in its order, whether or not the prompt says it."""
    bands: tuple[int, ...]
    """The band that each of `facts` falls in."""

    @property
    def statements(self) -> Statements:
        return tuple(item.statement for item in self.evidence)

    @property
    def ablatable(self) -> list[bool]:
        """Whether each item of evidence has a benign value that the prompt would say differently."""
        return [ablated != self.statements for ablated in self.ablations]


@dataclass(frozen=True)
class Variation:
    """What a tuner is told of a prompt beyond the dataset: the odds of each answer, and how often it was made up."""

    probabilities: list[float]
    draws: int


@dataclass(frozen=True)
class Verdict:
    """The model's answer on one case. `review` gives the reasons, if any, why a person should look at it."""

    id: str
    source: str
    row: int
    answer: Answer
    probabilities: dict[str, float]
    review: tuple[str, ...]
    simulated: bool
    unlabelled: bool = False
    """Whether it comes from a baseline of normal rows, and not from a model tuned on labels."""
    outlook: Outlook | None = field(default=None, compare=False)
    """Given where rows are followed over time."""

    @property
    def label(self) -> str:
        return self.answer.label

    @property
    def attack(self) -> bool:
        return self.answer.kind == "attack"

    @property
    def confidence(self) -> float:
        return self.probabilities[self.label]

    @property
    def needs_review(self) -> bool:
        return bool(self.review)

    def to_json(self) -> dict[str, Any]:
        return {
            "id": self.id,
            "source": self.source,
            "row": self.row,
            "attack": self.attack,
            "label": self.label,
            "surface": self.answer.surface,
            "confidence": self.confidence,
            "needs_review": self.needs_review,
            "review": list(self.review),
            "probabilities": self.probabilities,
            "simulated": self.simulated,
            **(self.outlook.to_json() if self.outlook else {}),
        }
