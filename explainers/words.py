"""An explanation in sentences. Each is filled in from a measured value, so none can be invented."""

from collections.abc import Sequence

from evidencekit.cases import Case, Evidence, Verdict

from .surrogate import Step

_CITED = 3
_SLIGHT = 0.1
"""A change in log-odds below this is not worth a sentence."""


def percent(share: float) -> str:
    """A probability that never rounds to certainty.

    >>> percent(0.874), percent(0.99996), percent(0.0002)
    ('87.4%', 'over 99.9%', 'under 0.1%')
    """
    return "over 99.9%" if share > 0.999 else "under 0.1%" if share < 0.001 else f"{share:.1%}"


def headline(verdict: Verdict) -> str:
    answer = verdict.answer
    surface = "" if answer.surface in ("none", "unspecified") else f" on the {answer.surface.replace('_', ' ')}"
    kind = {"attack": "Attack", "fault": "Fault, not an attack", "benign": "No attack"}[answer.kind]
    simulated = " (simulated data)" if verdict.simulated else ""
    return f"{kind}: {answer.label}{surface}, confidence {percent(verdict.confidence)}{simulated}."


def _fact(item: Evidence) -> str:
    usually = f" (usually {item.usual_reading})" if item.value != item.usual else ""
    return f"{item.name} is {item.reading}{usually}"


def describe(
    verdict: Verdict,
    case: Case,
    evidence: Sequence[tuple[Evidence, float]],
    path: Sequence[Step],
    path_label: str,
) -> str:
    """`evidence` is most important first."""
    lines = [headline(verdict)]
    if case.location:
        lines.append(f"Where: {', '.join(f'{column} {value}' for column, value in case.location.items())}.")
    supporting = [_fact(item) for item, fall in evidence[:_CITED] if fall >= _SLIGHT]
    typical = [item.modality for item, _ in evidence if item.typical]
    if supporting:
        lines.append(f"Why: {'; '.join(supporting)}.")
    elif verdict.answer.kind != "benign":
        lines.append("Why: no single item adds much to the odds of this verdict.")
    if typical:
        lines.append(f"The prompt reports as typical: {', '.join(typical)}.")
    if against := [_fact(item) for item, fall in evidence[::-1][:_CITED] if fall <= -_SLIGHT]:
        lines.append(f"Against: {'; '.join(against)}.")
    if case.unsaid:
        more = f" and {len(case.unsaid) - _CITED} more" if len(case.unsaid) > _CITED else ""
        lines.append(f"Outside their benign range but not in the prompt: {', '.join(case.unsaid[:_CITED])}{more}.")
    others = {label: share for label, share in verdict.probabilities.items() if label != verdict.label}
    rival = max(others, key=others.__getitem__)
    lines.append(f"Nearest other answer: {rival}, {percent(others[rival])}.")
    if path_label != verdict.label:
        lines.append(f"The surrogate tree says {path_label} instead, so its path does not explain this verdict.")
    elif path:
        about = dict.fromkeys(step.modality for step in path if step.modality)
        through = f", on the model's response to {', '.join(about)} evidence" if about else ""
        lines.append(f"The surrogate tree agrees in {len(path)} step{'s' * (len(path) > 1)}{through}.")
    if verdict.review:
        lines.append(f"Needs review: {'; '.join(verdict.review[:_CITED])}.")
    # A line break inside a cell must not start a sentence of its own.
    return "\n".join(" ".join(line.split()) for line in lines)
