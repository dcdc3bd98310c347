"""Task C: the operator's report on one signal, with the explanation of each decision behind it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import Any

from evidencekit.ensembles import ATTACK, CLASS, MEMBER, NONE
from evidencekit.llm.calibration import DOUBT
from evidencekit.threats import ACCEPT, SEVERITIES, EnsembleVerdict

from .explanation import Explanation
from .page import render_threat_card
from .words import one_to_a_line, percent, reasons

TITLES = {ATTACK: "Attack", CLASS: "Final class", MEMBER: "Trusted member"}
_OCSF_SEVERITIES = ("Informational", "Low", "Medium", "High")
_NAMED = 6


@dataclass(frozen=True)
class Stretch:
    """Signals in a row on one channel, with one severity and perturbation. Positions are in the verdicts."""

    first: int
    last: int
    signals: int
    surest: int


@dataclass(frozen=True, eq=False)
class ThreatReport:
    """`explanations` are by decision. A decision that left the model no choice has none."""

    verdict: EnsembleVerdict
    explanations: dict[str, Explanation]
    when: str = ""

    @property
    def leading(self) -> Explanation:
        """That of the attack if there is one, and otherwise that of the class."""
        return self.explanations[ATTACK if self.verdict.perturbed else CLASS]

    @property
    def headline(self) -> str:
        verdict = self.verdict
        if verdict.perturbed:
            what = f"{verdict.perturbation} attack on a signal of class {verdict.label}"
        else:
            what = f"{'intrusion' if verdict.intrusion else 'class'} {verdict.label}"
            if attack := verdict.decisions.get(ATTACK):
                quiet = attack.confidence >= DOUBT and not (verdict.recent and verdict.recent.attack)
                what += ", with no sign of tampering" if quiet else "; tampering is possible, but raises no alarm"
        return f"{'Accepted' if verdict.severity == NONE else f'{verdict.severity.title()} severity'}: {what}."

    @property
    def findings(self) -> list[str]:
        return list(_findings(self.verdict, self.when))

    @property
    def advice(self) -> str:
        verdict, source = self.verdict, f"channel {self.verdict.channel}" if self.verdict.channel else "this signal"
        if verdict.action == ACCEPT:
            return f"Accept the class {verdict.label}."
        if verdict.perturbed and verdict.label != verdict.panel.first_choice:
            return (
                f"Review it now. Hold any action taken on {verdict.panel.first_choice}, check {source} against an "
                "independent measurement, and find out who can write to it."
            )
        if verdict.intrusion:
            return f"Review it now as {verdict.label}, and keep the logs behind {source}."
        if verdict.perturbed:
            return f"The class held, but verify {source} against an independent measurement, and who can write to it."
        return f"Verify {source} against an independent measurement before you act on {verdict.label}."

    def why(self, decision: str) -> list[str]:
        return reasons(self.explanations[decision], brief=True)

    @property
    def text(self) -> str:
        lines = [self.headline, *self.findings]
        for name in self.explanations:
            lines += [f"[{TITLES[name]}: {self.verdict.decisions[name].label}]", *self.why(name)]
        return one_to_a_line([*lines, f"Next: {self.advice}"])

    def to_json(self) -> dict[str, Any]:
        kept = ("evidence", "path", "path_agrees", "heat_path", "heat_path_agrees", "flip", "generated", "trust")
        wholes = {name: explanation.to_json() for name, explanation in self.explanations.items()}
        parts = {name: {key: whole[key] for key in kept} for name, whole in wholes.items()}
        leading = parts[ATTACK if self.verdict.perturbed else CLASS]
        return self.verdict.to_json() | {
            **{key: leading[key] for key in kept[:3]},
            "location": self.leading.case.location,
            "explanations": parts,
            "advice": self.advice,
            "text": self.text,
        }

    def to_ocsf(self) -> dict[str, Any]:
        finding, level = self.leading.to_ocsf(), SEVERITIES.index(self.verdict.severity)
        types = [name for name in (self.verdict.perturbation, self.verdict.label) if name not in (None, NONE)]
        finding["finding_info"] |= {"title": self.headline, "desc": self.text, "types": types}
        finding["metadata"]["labels"] = ["simulated"] * self.leading.verdict.simulated
        finding["metadata"]["labels"] += ["needs review"] * self.verdict.needs_review
        return finding | {
            "severity_id": level + 1,
            "severity": _OCSF_SEVERITIES[level],
            "is_alert": self.verdict.attack,
            "remediation": {"desc": self.advice},
        }

    def save(self, path: str | PathLike[str]) -> None:
        """Draw the leading explanation as a PNG or an SVG."""
        from .figures import save_figure

        save_figure(self.leading, Path(path), self.headline)

    def _repr_html_(self) -> str:
        return render_threat_card(self)


def _findings(verdict: EnsembleVerdict, when: str) -> Iterator[str]:
    final, panel = verdict.decisions[CLASS], verdict.panel
    channel = f", channel {verdict.channel}" if verdict.channel else ""
    yield f"Read from {final.source}{channel}, {when or f'row {final.row}'}."
    if attack := verdict.decisions.get(ATTACK):
        kind = f"; of {attack.label}, {percent(attack.confidence)}" if verdict.perturbed else ""
        yield f"Probability of an attack on the ensemble: {percent(1 - attack.probabilities[NONE])}{kind}."
    if (recent := verdict.recent) and recent.signals > 1:
        outcome = f"{recent.perturbation} attack" if recent.attack else "no attack"
        yield f"Recent signals: {recent.attacked} of the last {recent.signals} attacked, and they vote for {outcome}."
    first = "also" if final.label == panel.first_choice else f"in place of {panel.first_choice},"
    yield f"Final class: {final.label}, confidence {percent(final.confidence)}, {first} the ensemble's first choice."
    said = [f"{name} says {one.label} ({one.confidence:.2f})" for name, one in panel.members.items()]
    yield f"Members: {'; '.join(said[:_NAMED])}{f' and {len(said) - _NAMED} more' * (len(said) > _NAMED)}."
    misled = f" Misled: {', '.join(verdict.misled)}." if verdict.misled else ""
    yield (
        "Trust no member, since none names that class."
        if verdict.trusted == NONE
        else f"Trust {verdict.trusted}.{misled}"
    )
    if final.simulated:
        yield "The reasoner was tuned on simulated signals."
    if verdict.review:
        yield f"Needs review: {'; '.join(verdict.review[:3])}."


def stretches(verdicts: Sequence[EnsembleVerdict]) -> list[Stretch]:
    """Of the signals that are not accepted, the gravest and longest first. A row with no channel stands alone."""
    streams: dict[object, list[int]] = {}
    for at, verdict in enumerate(verdicts):
        streams.setdefault(
            at if verdict.channel is None else (verdict.decisions[CLASS].source, verdict.channel), []
        ).append(at)
    found = []
    for stream in streams.values():
        for (severity, _), alike in groupby(stream, lambda at: (verdicts[at].severity, verdicts[at].perturbation)):
            if severity != NONE:
                run = list(alike)
                found.append(Stretch(run[0], run[-1], len(run), max(run, key=lambda at: verdicts[at].confidence)))
    return sorted(found, key=lambda one: (-SEVERITIES.index(verdicts[one.first].severity), -one.signals))
