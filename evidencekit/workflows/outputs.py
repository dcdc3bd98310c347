"""The files that `explain` writes beside its results: a page, pictures and OCSF findings."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from evidencekit.errors import InputError
from evidencekit.explainers.explanation import Explanation
from evidencekit.explainers.incidents import Incident
from evidencekit.explainers.page import render_page
from evidencekit.explainers.threat_reports import ThreatReport
from evidencekit.saving import check_page, check_picture, check_writable, write_text
from evidencekit.workflows.arguments import PathLike
from evidencekit.workflows.detector import Detector
from evidencekit.workflows.evaluation import Evaluation
from evidencekit.workflows.opened import Opened

_FINDINGS = b'{"category_uid": 2, "class_uid": 2004'


def check_outputs(report: PathLike | None, figure: PathLike | None, ocsf: PathLike | None) -> None:
    """A slip of the hand must not replace a table, which may well be JSON lines too."""
    if report is not None:
        check_page(Path(report))
    if figure is not None:
        check_picture(Path(figure))
    if ocsf is not None:
        check_writable(Path(ocsf))
    if ocsf is not None and (path := Path(ocsf)).exists() and not (path.is_file() and _holds_findings(path)):
        raise InputError(f"{path} exists and does not hold findings; give --ocsf another file name.")


def _holds_findings(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(len(_FINDINGS)) in (_FINDINGS, b"")


def write_page(
    opened: Opened,
    explanations: Sequence[Explanation],
    incidents: Sequence[Incident],
    scope: str,
    budget: float | None,
    path: Path,
) -> None:
    model = _about_the_model(opened, budget) if isinstance(opened, Detector) else None
    write_text(path, render_page(explanations, incidents, scope=scope, simulated=opened.spec.simulated, model=model))


def _about_the_model(detector: Detector, budget: float | None) -> dict[str, Any]:
    from evidencekit.workflows.explainer import explainer_of

    fitted, evaluated = explainer_of(detector), detector.folder.holds("evaluate", {"false-alarm rate": budget})
    return {
        "name": detector.preset.model,
        "summary": detector.built.summary,
        "evaluation": detector.folder.read("evaluation.json", Evaluation) if evaluated else None,
        "fitted": fitted,
        "rules": fitted.rules.in_words(detector.encoder.items),
    }


def write_beside(
    explained: Sequence[Explanation | ThreatReport],
    findings: Sequence[Explanation | ThreatReport],
    figure: PathLike | None,
    ocsf: PathLike | None,
) -> None:
    """Several pictures are numbered from 1."""
    if figure is not None:
        path = Path(figure)
        for number, one in enumerate(explained, 1):
            one.save(path.with_stem(f"{path.stem}-{number}") if len(explained) > 1 else path)
    if ocsf is not None:
        write_text(Path(ocsf), "".join(json.dumps(one.to_ocsf()) + "\n" for one in findings))
