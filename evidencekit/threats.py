"""The verdict on one signal that an ensemble has classified, and what an operator should do about it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from evidencekit.cases import Verdict
from evidencekit.early_warning import Outlook
from evidencekit.ensembles import ATTACK, CLASS, MEMBER, NONE, Outputs

SEVERITIES = ("none", "low", "medium", "high")
ACCEPT, VERIFY, REVIEW = "accept", "verify", "review"
UNKNOWN = "unknown"
"""The perturbation that a method names when it finds an attack but not its type."""
WINDOW = 8
TOP_K = 3


def triage(perturbed: bool, overturned: bool, intrusion: bool, doubted: bool = False) -> tuple[str, str]:
    """The severity and the action. `overturned` means that the class is not the ensemble's first choice.

    >>> triage(False, False, False), triage(True, False, False), triage(True, True, False)
    (('none', 'accept'), ('medium', 'verify'), ('high', 'review'))
    """
    if intrusion or (perturbed and overturned):
        return "high", REVIEW
    if perturbed or overturned or doubted:
        return "medium" if perturbed else "low", VERIFY
    return "none", ACCEPT


@dataclass(frozen=True)
class Opinion:
    label: str
    confidence: float
    top: dict[str, float]


@dataclass(frozen=True)
class Panel:
    """Equation 15: what the members said. `first_choice` has the highest mean probability."""

    members: dict[str, Opinion]
    agreement: float
    mean_confidence: float
    first_choice: str

    @classmethod
    def of(cls, outputs: Outputs, at: int) -> Panel:
        members = {}
        for member, own in zip(outputs.members, outputs.probabilities[:, at].tolist(), strict=True):
            ranked = sorted(zip(outputs.classes, own, strict=True), key=lambda pair: -pair[1])
            top = {name: round(share, 4) for name, share in ranked[:TOP_K]}
            members[member] = Opinion(ranked[0][0], top[ranked[0][0]], top)
        agreement, mean = (round(float(x), 4) for x in (outputs.agreement[at], outputs.confidence[:, at].mean()))
        return cls(members, agreement, mean, outputs.classes[outputs.mean[at].argmax()])


@dataclass(frozen=True)
class Recent:
    """The vote of a channel's latest `signals`, this one included. `share` is of their summed confidence."""

    signals: int
    attacked: int
    attack: bool
    perturbation: str
    share: float

    @classmethod
    def of(cls, verdicts: Sequence[Verdict]) -> Recent:
        votes: dict[str, float] = defaultdict(float)
        for verdict in verdicts:
            quiet = verdict.probabilities.get(NONE, 0.0)
            votes[verdict.label] += 1 - quiet if verdict.attack else quiet
        quiet, whole = votes.pop(NONE, 0.0), sum(votes.values())
        attacked, share = sum(verdict.attack for verdict in verdicts), whole / (whole + quiet or 1)
        if share > 0.5:
            return cls(len(verdicts), attacked, True, max(votes, key=votes.__getitem__), round(share, 4))
        return cls(len(verdicts), attacked, False, NONE, round(1 - share, 4))


@dataclass(frozen=True)
class EnsembleVerdict:
    """`decisions` lacks the attack if the run never saw an attacked row. `intrusion` is about the class itself."""

    decisions: dict[str, Verdict]
    panel: Panel
    channel: str | None
    recent: Recent | None
    intrusion: bool
    severity: str
    action: str
    review: tuple[str, ...]
    consistency: float | None = None
    """Of a zero-shot verdict: the share of its runs that gave this attack and this class."""
    reasoning: str | None = None
    """A zero-shot model's own words, which nothing has checked."""
    outlook: Outlook | None = field(default=None, compare=False)

    @property
    def id(self) -> str:
        return self.decisions[CLASS].id

    @property
    def row(self) -> int:
        return self.decisions[CLASS].row

    @property
    def label(self) -> str:
        return self.decisions[CLASS].label

    @property
    def confidence(self) -> float:
        return self.decisions[CLASS].confidence

    @property
    def perturbation(self) -> str | None:
        return self.decisions[ATTACK].label if ATTACK in self.decisions else None

    @property
    def perturbed(self) -> bool:
        return self.perturbation not in (None, NONE)

    @property
    def attack(self) -> bool:
        return self.perturbed or self.intrusion

    @property
    def trusted(self) -> str:
        return self.decisions[MEMBER].label

    @property
    def misled(self) -> list[str]:
        return [member for member, opinion in self.panel.members.items() if opinion.label != self.label]

    @property
    def needs_review(self) -> bool:
        return bool(self.review)

    def to_json(self) -> dict[str, Any]:
        final = self.decisions[CLASS]
        decisions = {
            name: {"label": one.label, "confidence": one.confidence, "probabilities": one.probabilities}
            for name, one in self.decisions.items()
        }
        voted = {} if self.consistency is None else {"consistency": self.consistency, "reasoning": self.reasoning}
        return {
            "id": final.id,
            "source": final.source,
            "row": final.row,
            "attack": self.attack,
            "perturbation": self.perturbation,
            "label": self.label,
            "confidence": self.confidence,
            "trusted_member": self.trusted,
            "misled_members": self.misled,
            "severity": self.severity,
            "action": self.action,
            "needs_review": self.needs_review,
            "review": list(self.review),
            "recent": self.recent and dict(vars(self.recent)),
            "decisions": decisions,
            **vars(self.panel),
            "members": {name: dict(vars(opinion)) for name, opinion in self.panel.members.items()},
            **voted,
            "simulated": final.simulated,
            **(self.outlook.to_json() if self.outlook else {}),
        }


def recent_votes(attacks: Sequence[Verdict], streams: Sequence[object | None], size: int) -> list[Recent | None]:
    """For each signal in order, the vote of the latest `size` of its stream. One in no stream has no vote."""
    seen: dict[object, list[Verdict]] = {}
    found: list[Recent | None] = []
    for verdict, stream in zip(attacks, streams, strict=True):
        seen[stream] = [*seen.get(stream, []), verdict][-size:]
        found.append(None if stream is None else Recent.of(seen[stream]))
    return found
