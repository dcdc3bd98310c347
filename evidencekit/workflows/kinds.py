"""Opening a run of any kind, with its model here or on a server."""

import os
from pathlib import Path

from evidencekit.errors import InputError
from evidencekit.llm.server import Server
from evidencekit.presets import TIMEOUT_S
from evidencekit.runs import PAIRS, RunFolder
from evidencekit.workflows.answerer import Answerer
from evidencekit.workflows.arguments import PathLike
from evidencekit.workflows.baseline import Baseline
from evidencekit.workflows.detector import Detector
from evidencekit.workflows.ensemble_reasoner import EnsembleReasoner
from evidencekit.workflows.ensemble_run import CASES

TunedRun = Detector | EnsembleReasoner | Answerer
AnyRun = TunedRun | Baseline


def open_tuned(
    run: PathLike | AnyRun, model: PathLike | None, server: str | None = None, timeout: float = TIMEOUT_S
) -> TunedRun:
    """With a `server`, `model` is the name of the model there."""
    if server is not None:
        address, own = Server(server, None if model is None else str(model), timeout), open_tuned(run, None)
        served = own.tuned.served(own.folder, own.model, address)
        return own.swapped(lambda asker: asker.using(served.asking(asker.decision)))
    if isinstance(run, TunedRun) and model is None:
        return run
    path = _path(run)
    stages = RunFolder(path).stages()
    return (EnsembleReasoner if CASES in stages else Answerer if PAIRS in stages else Detector)(path, model)


def open_any(
    run: PathLike | AnyRun, model: PathLike | None, server: str | None = None, timeout: float = TIMEOUT_S
) -> AnyRun:
    if isinstance(run, TunedRun) or "baseline" not in RunFolder(_path(run)).stages():
        return open_tuned(run, model, server, timeout)
    if server is not None:
        raise InputError(f"{_path(run)} was made from a baseline and has no model to serve; leave --server out.")
    return Baseline(_path(run))


def _path(run: PathLike | AnyRun) -> Path:
    return Path(run) if isinstance(run, str | os.PathLike) else run.folder.path
