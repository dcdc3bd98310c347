"""Explained intrusion verdicts for power grids. Each command of the command line is a function here."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from evidencekit.errors import InputError
from evidencekit.llm.processes import share_work

if TYPE_CHECKING:
    from evidencekit.workflows.answerer import Answerer, build_questions
    from evidencekit.workflows.building import build
    from evidencekit.workflows.detector import Detector
    from evidencekit.workflows.ensemble_building import build_ensemble
    from evidencekit.workflows.ensemble_reasoner import EnsembleReasoner
    from evidencekit.workflows.evaluation import evaluate
    from evidencekit.workflows.explanation import explain
    from evidencekit.workflows.exporting import export
    from evidencekit.workflows.fusion import fusion_predict, fusion_train
    from evidencekit.workflows.fusion_run import FusionDetector
    from evidencekit.workflows.job import demo, find_anomalies, run
    from evidencekit.workflows.member_outputs import outputs
    from evidencekit.workflows.pmu import pmu_classify, pmu_simulate, pmu_train
    from evidencekit.workflows.pq_classification import pq_classify
    from evidencekit.workflows.pq_outputs import pq_outputs
    from evidencekit.workflows.pq_training import pq_attack, pq_generate, pq_train
    from evidencekit.workflows.prediction import predict
    from evidencekit.workflows.robustness import robustness
    from evidencekit.workflows.tuning import tune
    from evidencekit.workflows.watching import watch

__all__ = [
    "Answerer",
    "Detector",
    "EnsembleReasoner",
    "FusionDetector",
    "InputError",
    "build",
    "build_ensemble",
    "build_questions",
    "demo",
    "evaluate",
    "explain",
    "export",
    "find_anomalies",
    "fusion_predict",
    "fusion_train",
    "outputs",
    "pmu_classify",
    "pmu_simulate",
    "pmu_train",
    "pq_attack",
    "pq_classify",
    "pq_generate",
    "pq_outputs",
    "pq_train",
    "predict",
    "robustness",
    "run",
    "share_work",
    "tune",
    "watch",
]

_WORKFLOWS = {
    "Answerer": "answerer",
    "Detector": "detector",
    "EnsembleReasoner": "ensemble_reasoner",
    "FusionDetector": "fusion_run",
    "build": "building",
    "build_ensemble": "ensemble_building",
    "build_questions": "answerer",
    "demo": "job",
    "evaluate": "evaluation",
    "explain": "explanation",
    "export": "exporting",
    "find_anomalies": "job",
    "fusion_predict": "fusion",
    "fusion_train": "fusion",
    "outputs": "member_outputs",
    "pmu_classify": "pmu",
    "pmu_simulate": "pmu",
    "pmu_train": "pmu",
    "pq_attack": "pq_training",
    "pq_classify": "pq_classification",
    "pq_generate": "pq_training",
    "pq_outputs": "pq_outputs",
    "pq_train": "pq_training",
    "predict": "prediction",
    "robustness": "robustness",
    "run": "job",
    "tune": "tuning",
    "watch": "watching",
}


def __getattr__(name: str) -> Any:
    """A workflow is imported on first use, since its libraries take seconds to load."""
    if name not in _WORKFLOWS:
        raise AttributeError(f"module 'evidencekit' has no attribute {name!r}")
    return getattr(import_module(f"evidencekit.workflows.{_WORKFLOWS[name]}"), name)
