"""An explanation in sentences. Each is filled in from a measured value, so none can be invented."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING

from evidencekit.cases import AS_READ, Evidence, Source, Verdict
from evidencekit.progress import Lines, counted

from .incidents import REVIEW

if TYPE_CHECKING:
    from .explanation import Explanation

_CITED = 3
SLIGHT = 0.1
"""An importance below this is not worth a sentence."""


def percent(share: float) -> str:
    """A probability that never rounds to certainty.

    >>> percent(0.874), percent(0.99996), percent(0.0002)
    ('87.4%', 'over 99.9%', 'under 0.1%')
    """
    return "over 99.9%" if share > 0.999 else "under 0.1%" if share < 0.001 else f"{share:.1%}"


def headline(verdict: Verdict) -> str:
    answer, simulated = verdict.answer, " (simulated data)" if verdict.simulated else ""
    if verdict.unlabelled:
        kind = "Anomaly" if answer.kind == "anomaly" else "No anomaly"
        return (
            f"{kind}: further from normal than {percent(verdict.probabilities['anomaly'])} of the baseline{simulated}."
        )
    surface = "" if answer.surface in ("none", "unspecified") else f" on the {answer.surface.replace('_', ' ')}"
    kind = {"attack": "Attack", "fault": "Fault, not an attack", "benign": "No attack"}[answer.kind]
    return f"{kind}: {answer.label}{surface}, confidence {percent(verdict.confidence)}{simulated}."


def cells(source: Source) -> str:
    """
    >>> cells(Source("log.csv", (4, 7, 9), ("a", "b", "c"), "their mean"))
    'a and 2 more columns, 3 rows from 4 to 9: their mean'
    >>> cells(Source("log.csv", (9,), ("a",), AS_READ))
    'a, row 9'
    """
    columns, rows, how = source.columns, source.rows, "" if source.derivation == AS_READ else f": {source.derivation}"
    named = " and ".join(columns) if len(columns) < 3 else f"{columns[0]} and {len(columns) - 1} more columns"
    if len(rows) < 3:
        return f"{named}, row{'s' * (len(rows) > 1)} {' and '.join(map(str, rows))}{how}"
    return f"{named}, {len(rows)} rows from {rows[0]} to {rows[-1]}{how}"


def _fact(item: Evidence, cite: Callable[[Source], str]) -> str:
    usually = f" (usually {item.usual_reading})" if item.value != item.usual else ""
    return f"{item.name} is {item.reading}{usually} [{cite(item.source)}]"


def describe(explanation: Explanation) -> str:
    lines = [*_what(explanation), *reasons(explanation)]
    if explanation.verdict.review:
        lines.append(f"Needs review: {'; '.join(explanation.verdict.review[:_CITED])}.")
    if explanation.action:
        lines.append(f"Next: {explanation.action}")
    return one_to_a_line(lines)


def reasons(explanation: Explanation, *, brief: bool = False) -> list[str]:
    """Where all items come from one row, `brief` leaves out its cells, and says how each is derived only once."""
    fact = partial(_fact, cite=attrgetter("derivation") if brief else cells)
    return [*_why(explanation, fact), *_model(explanation, brief)]


def one_to_a_line(lines: list[str]) -> str:
    """A line break inside a cell must not start a sentence of its own."""
    return Lines("\n".join(" ".join(line.split()) for line in lines))


def _what(explanation: Explanation) -> Iterator[str]:
    yield headline(explanation.verdict)
    if incident := explanation.incident:
        kind, noun = ("For review", "row") if incident.kind == REVIEW else ("Incident", "alert")
        yield f"{kind}: {counted(incident.alerts, noun)}, {incident.span}."
    if assets := explanation.assets:
        yield f"Where: {'; '.join(map(str, assets))}."
    if explanation.topology and not any(explanation.topology.find(asset.name) for asset in assets):
        yield "The topology has no node for this row."
    yield f"Read from {explanation.case.source}, row {explanation.case.row}."


def _why(explanation: Explanation, fact: Callable[[Evidence], str]) -> Iterator[str]:
    evidence, unsaid = explanation.evidence, explanation.case.unsaid
    if explanation.verdict.unlabelled and explanation.verdict.answer.kind == "benign":
        # Here importance is distance, which speaks against the verdict and not for it.
        if explanation.deciding:
            yield f"Furthest from normal: {'; '.join(map(fact, explanation.deciding[:_CITED]))}."
        return
    if explanation.deciding:
        yield f"Why: {'; '.join(map(fact, explanation.deciding[:_CITED]))}."
    elif explanation.verdict.answer.kind != "benign":
        shown = "; ".join(fact(item) for item, _ in evidence[:_CITED] if not item.typical)
        yield "Why: no single item adds much to this verdict" + (f", which rests on: {shown}." if shown else ".")
    if typical := [item.modality for item, _ in evidence if item.typical]:
        yield f"The prompt reports as typical: {', '.join(typical)}."
    against = [fact(item) for item, fall in evidence[::-1][:_CITED] if fall <= -SLIGHT]
    if against and not explanation.verdict.unlabelled:
        yield f"Against: {'; '.join(against)}."
    if unsaid:
        more = f" and {len(unsaid) - _CITED} more" if len(unsaid) > _CITED else ""
        yield f"Outside their benign range but not in the prompt: {', '.join(unsaid[:_CITED])}{more}."


def _model(explanation: Explanation, brief: bool) -> Iterator[str]:
    verdict, flip = explanation.verdict, explanation.flip
    if explanation.path_label is None:
        return
    others = {label: share for label, share in verdict.probabilities.items() if label != verdict.label}
    rival = max(others, key=others.__getitem__)
    yield f"Nearest other answer: {rival}, {percent(others[rival])}."
    if flip:
        changes = " and ".join(f"{change.name} were {change.to}" for change in flip.changes)
        yield f"If {changes}, the model would say {flip.label} ({percent(flip.confidence)})."
    else:
        yield "No small change of evidence was found that flips this verdict."
    if not explanation.path_agrees:
        yield f"The decision tree says {explanation.path_label} instead, so its path does not explain this verdict."
    elif explanation.path:
        yield "The decision tree agrees, because:"
        for step in explanation.path:
            yield f"- {step.text} [{step.modality}{'' if brief else f': {cells(step.source)}'}]"
    if generated := explanation.generated:
        said = "; ".join(generated.checked) or "none that holds"
        dropped = f" Left out as not true of the case: {counted(len(generated.rejected), 'claim')}."
        yield f"The model's own reasons, checked against the case: {said}.{dropped if generated.rejected else ''}"
