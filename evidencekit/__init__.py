"""Explained intrusion verdicts for power grids. Each command of the command line is a function here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from evidencekit.errors import InputError

if TYPE_CHECKING:
    from evidencekit.workflows.building import build
    from evidencekit.workflows.detector import Detector, predict
    from evidencekit.workflows.ensemble_building import build_ensemble
    from evidencekit.workflows.ensemble_reasoner import EnsembleReasoner
    from evidencekit.workflows.evaluation import evaluate
    from evidencekit.workflows.explanation import explain
    from evidencekit.workflows.job import demo, find_anomalies, run
    from evidencekit.workflows.pq_classification import pq_classify
    from evidencekit.workflows.pq_outputs import pq_outputs
    from evidencekit.workflows.pq_training import pq_attack, pq_generate, pq_train
    from evidencekit.workflows.tuning import tune

__all__ = [
    "Detector",
    "EnsembleReasoner",
    "InputError",
    "build",
    "build_ensemble",
    "demo",
    "evaluate",
    "explain",
    "find_anomalies",
    "pq_attack",
    "pq_classify",
    "pq_generate",
    "pq_outputs",
    "pq_train",
    "predict",
    "run",
    "tune",
]

_WORKFLOWS = {
    "Detector": "detector",
    "EnsembleReasoner": "ensemble_reasoner",
    "build": "building",
    "build_ensemble": "ensemble_building",
    "demo": "job",
    "evaluate": "evaluation",
    "explain": "explanation",
    "find_anomalies": "job",
    "pq_attack": "pq_training",
    "pq_classify": "pq_classification",
    "pq_generate": "pq_training",
    "pq_outputs": "pq_outputs",
    "pq_train": "pq_training",
    "predict": "detector",
    "run": "job",
    "tune": "tuning",
}


def __getattr__(name: str) -> Any:
    """A workflow is imported on first use, since its libraries take seconds to load."""
    if name not in _WORKFLOWS:
        raise AttributeError(f"module 'evidencekit' has no attribute {name!r}")
    return getattr(import_module(f"evidencekit.workflows.{_WORKFLOWS[name]}"), name)
