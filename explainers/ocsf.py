"""An explanation as an OCSF Detection Finding."""

from __future__ import annotations

import time
from dataclasses import asdict
from hashlib import sha256
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from .incidents import is_date
from .words import headline

if TYPE_CHECKING:
    from .explanation import Explanation

OCSF, ATTACK = "1.5.0", "18.1"
_SEVERITIES = {"benign": (1, "Informational"), "anomaly": (2, "Low"), "fault": (3, "Medium"), "attack": (4, "High")}


def detection_finding(explanation: Explanation) -> dict[str, Any]:
    verdict, case, incident = explanation.verdict, explanation.case, explanation.incident
    # Where the data has no date, a finding has the time at which it was made.
    seen = case.time if case.time is not None and is_date(case.time) else time.time()
    severity_id, severity = _SEVERITIES[verdict.answer.kind]
    info: dict[str, Any] = {
        "uid": sha256(f"{verdict.id} {case.time} {verdict.label}".encode()).hexdigest()[:32],
        "title": headline(verdict),
        "desc": explanation.text,
        "types": [verdict.answer.kind, verdict.label],
    }
    if verdict.attack and verdict.answer.technique:
        info["attacks"] = [{"technique": {"uid": verdict.answer.technique}, "version": ATTACK}]
    finding = {
        "category_uid": 2,
        "class_uid": 2004,
        "activity_id": 1,
        "type_uid": 200401,
        "time": round(seen * 1000),
        "severity_id": severity_id,
        "severity": severity,
        "is_alert": verdict.answer.kind != "benign",
        "confidence_score": round(100 * verdict.confidence),
        "metadata": {
            "version": OCSF,
            "product": {"name": "evidencekit", "vendor_name": "evidencekit", "version": version("evidencekit")},
            "labels": ["simulated"] * verdict.simulated + ["needs review"] * verdict.needs_review,
        },
        "finding_info": info,
        "evidences": [
            {"name": item.name, "data": asdict(item) | {"importance": fall}} for item, fall in explanation.evidence
        ],
        "resources": [{"name": asset.name, "type": asset.kind, "data": asdict(asset)} for asset in explanation.assets],
    }
    if explanation.action:
        finding["remediation"] = {"desc": explanation.action}
    if incident:
        finding["count"] = incident.alerts
        if incident.start is not None and incident.end is not None and is_date(incident.start):
            finding |= {"start_time": round(incident.start * 1000), "end_time": round(incident.end * 1000)}
    return finding
