"""`predict`: a verdict on each row of some files, or an answer to each question in them."""

import numpy as np

from evidencekit.cases import Verdict
from evidencekit.errors import InputError
from evidencekit.presets import TIMEOUT_S
from evidencekit.threats import EnsembleVerdict
from evidencekit.workflows.answerer import Answered, Answerer
from evidencekit.workflows.arguments import PathLike, Paths
from evidencekit.workflows.ensemble_reasoner import EnsembleReasoner
from evidencekit.workflows.ensemble_run import ensemble_only
from evidencekit.workflows.ensemble_zero_shot import ZeroShotJudge
from evidencekit.workflows.kinds import TunedRun, open_any


def predict(
    run: PathLike | TunedRun,
    data: Paths,
    *,
    false_alarm_rate: float | None = None,
    model: PathLike | None = None,
    server: str | None = None,
    timeout: float = TIMEOUT_S,
    window: int | None = None,
    zero_shot: str | None = None,
    temperature: float = 0.0,
) -> list[Verdict] | list[EnsembleVerdict] | list[Answered]:
    """A verdict for every row of `data`, in the order read. The data needs no label.

    `server` is the URL of llama.cpp's server or Ollama, with the run's export. `model` is then its name there, and
    `timeout` the seconds to wait for each answer.

    The last three are for a run over an ensemble. `window` is how many recent signals vote on an attack. `zero_shot`
    is the URL of a server to ask in place of the tuned model.
    """
    if zero_shot is not None:
        judge = zero_shot_judge(run, zero_shot, model, temperature, server, timeout)
        return judge.verdicts(judge.run.read(data), window)
    if window is not None:
        ensemble_only(run, "window")
    opened = open_any(run, model, server, timeout)
    if isinstance(opened, Answerer):
        opened.budget(false_alarm_rate)
        return opened.answer_files(data)
    if isinstance(opened, EnsembleReasoner):
        return opened.verdicts(opened.read(data), opened.budget(false_alarm_rate), window)
    budget = opened.budget(false_alarm_rate)
    encoded = opened.encode(opened.read(data))
    return opened.verdicts(encoded, np.arange(len(encoded.rows)), budget)


def zero_shot_judge(
    run: PathLike | TunedRun, url: str, model: PathLike | None, temperature: float, server: str | None, timeout: float
) -> ZeroShotJudge:
    if server is not None:
        raise InputError("--server serves the tuned model and --zero-shot another; give one of them.")
    return ZeroShotJudge(ensemble_only(run, "zero-shot"), url, model, temperature, timeout)
