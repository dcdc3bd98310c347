"""The report: one HTML file with nothing to fetch. Its one script filters the list of incidents."""

from __future__ import annotations

from base64 import b64encode
from collections import Counter
from collections.abc import Sequence
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from evidencekit.progress import counted

from .incidents import REVIEW, Incident, moment
from .words import cells, headline, percent

if TYPE_CHECKING:
    from .explanation import Explanation
    from .threat_reports import Stretch, ThreatReport

_TEMPLATES = Path(__file__).parent / "templates"
MOST_LISTED = 2000
_MOST_LANES = 20


def _shades(heat: np.ndarray) -> list[list[tuple[float, str]]]:
    """(shade, value) cells, a row for each column of `heat`. Layers differ in scale, so each is shaded on its own."""
    shades = heat / np.maximum(heat.max(axis=1, keepdims=True), 1e-12)
    return [
        [(round(shade, 2), f"{value:.3g}") for shade, value in zip(row, values, strict=True)]
        for row, values in zip(shades.T.tolist(), heat.T.tolist(), strict=True)
    ]


def _by_modality(explanation: Explanation) -> list[tuple[str, list[float], list[tuple[str, list[float]]]]]:
    """Each modality with the sum of its items' heat by layer, and those items with their own."""
    items: dict[str, list[int]] = {}
    for at in explanation.order:
        items.setdefault(explanation.case.evidence[at].modality, []).append(at)
    heat, evidence = explanation.layers.T, explanation.case.evidence
    return [
        (name, heat[own].sum(axis=0).tolist(), [(evidence[at].statement, heat[at].tolist()) for at in own])
        for name, own in items.items()
    ]


def _timeline(incidents: Sequence[Incident]) -> dict[str, Any]:
    """A lane for each asset, with each incident's place along it from 0 to 1. Without times, the axis is the row."""
    timed = all(incident.start is not None for incident in incidents)
    spans = np.array([(i.start, i.end) if timed else sorted((i.first_row, i.last_row)) for i in incidents], dtype=float)
    low, high = spans.min(), spans.max()
    busiest = [asset for asset, _ in Counter(incident.asset for incident in incidents).most_common()]
    lanes = sorted(busiest if len(busiest) <= _MOST_LANES else busiest[: _MOST_LANES - 1])
    marks = [
        (lanes.index(incident.asset) if incident.asset in lanes else len(lanes), *place)
        for incident, place in zip(incidents, ((spans - low) / (high - low or 1)).tolist(), strict=True)
    ]
    return {
        "lanes": lanes + [f"{len(busiest) - len(lanes)} other assets"] * (len(busiest) > len(lanes)),
        "marks": marks,
        "ticks": [moment(round(at, 1)) if timed else f"row {at:.0f}" for at in np.linspace(low, high, 3).tolist()],
    }


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"shades": _shades, "by_modality": _by_modality, "timeline": _timeline}
    environment.filters |= {"headline": headline, "percent": percent, "cells": cells, "counted": counted}
    environment.globals["zip"] = zip
    return environment


def render_card(explanation: Explanation) -> str:
    """One explanation, for a notebook."""
    return _environment().get_template("card.html").render(explanation=explanation)


def render_page(explanations: Sequence[Explanation], incidents: Sequence[Incident], **about: Any) -> str:
    """`about` gives the `scope` in words and whether it is `simulated`, and then what `model.html` shows or `None`."""
    script = (_TEMPLATES / "filter.js").read_text(encoding="utf-8")
    cards = {explanation.verdict.id: number for number, explanation in enumerate(explanations, 1)}
    listed = [incident for at, incident in enumerate(incidents) if at < MOST_LISTED or incident.case in cards]
    return (
        _environment()
        .get_template("report.html")
        .render(
            explanations=explanations,
            incidents=listed,
            found=sum(incident.kind != REVIEW for incident in incidents),
            doubted=sum(incident.alerts for incident in incidents if incident.kind == REVIEW),
            unlisted=len(incidents) - len(listed),
            cards=cards,
            script=script,
            script_hash=b64encode(sha256(script.encode()).digest()).decode(),
            **about,
        )
    )


def render_threat_card(report: ThreatReport) -> str:
    return _environment().get_template("threat_card.html").render(report=report)


def render_threats(reports: Sequence[ThreatReport], stretches: Sequence[Stretch], picture: bytes, **about: Any) -> str:
    """`about` has the rest of what `threats.html` shows. `picture` is a PNG, or empty."""
    return (
        _environment()
        .get_template("threats.html")
        .render(
            reports=reports,
            stretches=stretches[:MOST_LISTED],
            unlisted=len(stretches) > MOST_LISTED,
            cards={report.verdict.id: number for number, report in enumerate(reports, 1)},
            fitted={name: one.trust for report in reports for name, one in report.explanations.items()},
            picture=b64encode(picture).decode(),
            **about,
        )
    )
