"""`evaluate`: the model beside its baselines, on the held-out split or on new labelled files."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from evidencekit.cases import Verdict
from evidencekit.errors import InputError
from evidencekit.metrics import Scores, Truth, score
from evidencekit.presets import EMBEDDER, TIMEOUT_S, model_name
from evidencekit.progress import log
from evidencekit.readers.documents import read_passages
from evidencekit.tables.baselines import Baselines
from evidencekit.tables.encoder import Encoded
from evidencekit.tables.labels import add_spellings, class_of, distinct_labels, guess_classes, respelt_labels
from evidencekit.tables.spec import Spec
from evidencekit.tables.splits import TEST, TRAIN
from evidencekit.workflows.answer_evaluation import AnswerEvaluation, evaluate_answers
from evidencekit.workflows.answerer import Answerer
from evidencekit.workflows.arguments import PathLike, Paths, as_paths
from evidencekit.workflows.building import built_from
from evidencekit.workflows.detector import Detector
from evidencekit.workflows.ensemble_evaluation import EnsembleEvaluation, evaluate_reasoner, evaluate_with
from evidencekit.workflows.ensemble_reasoner import EnsembleReasoner
from evidencekit.workflows.kinds import TunedRun, open_tuned
from evidencekit.workflows.prediction import zero_shot_judge
from evidencekit.workflows.rivals import SCORED, Rivals

_FEWEST_GROUPS = 8
_ASKED = 50
"""Test signals that a zero-shot model is asked about, since each takes it seconds."""


@dataclass(frozen=True)
class Caught:
    """Shares of some cases: with an attack verdict or sent to review, and given a wrong attack type with no review."""

    cases: int
    flagged: float
    sure_wrong_type: float


@dataclass(frozen=True)
class Evaluation(Scores):
    """The model's scores, and those of its baselines on the same cases. `majority` and `boosting` are always there."""

    baselines: dict[str, Scores]
    data: str
    cases: int
    scored_cases: int
    needs_review: float
    benign: Caught | None
    unseen: Caught | None
    """The attacks of types that the model was never trained on."""
    false_alarm_budget: float | None
    simulated: bool
    notes: list[str]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class _Cases:
    """The rows of `encoded` at `index`, which have their classes by `spec`."""

    spec: Spec
    encoded: Encoded
    index: np.ndarray
    name: str
    notes: list[str]


def evaluate(
    run: PathLike | TunedRun,
    data: Paths = (),
    *,
    false_alarm_rate: float | None = None,
    full: bool = False,
    model: PathLike | None = None,
    server: str | None = None,
    timeout: float = TIMEOUT_S,
    retrieval: bool = False,
    documents: Paths = (),
    embedder: PathLike = EMBEDDER,
    zero_shot: str | None = None,
    temperature: float = 0.0,
) -> Evaluation | EnsembleEvaluation | AnswerEvaluation:
    """Score the labelled files in `data`, whole, or else the run's test split.

    A test split with more distinct prompts than the preset allows is sampled, unless `full` is set.
    `retrieval` adds the untuned model as a baseline, alone and with retrieved training cases and `documents`.
    `server`, `timeout`, `zero_shot` and `temperature` are as for `predict`.
    """
    paths, passages = as_paths(data), read_passages(as_paths(documents))
    retrieval = retrieval or bool(as_paths(documents))
    if zero_shot is not None:
        if retrieval:
            raise InputError("--retrieval sets baselines beside the tuned model; give it or --zero-shot, not both.")
        judge = zero_shot_judge(run, zero_shot, model, temperature, server, timeout)
        most = None if full or paths else _ASKED
        return evaluate_with(judge.run, judge.verdicts, data, most, judge.run.budget(false_alarm_rate))
    opened = open_tuned(run, model, server, timeout)
    opened.budget(false_alarm_rate)
    rivals = Rivals(opened, passages, model_name(embedder)) if retrieval else None
    if isinstance(opened, Answerer):
        return evaluate_answers(opened, paths, full, rivals)
    budget = opened.budget(false_alarm_rate)

    def compute() -> Evaluation | EnsembleEvaluation:
        if isinstance(opened, EnsembleReasoner):
            return evaluate_reasoner(opened, paths, opened.budget(budget), full, rivals)
        return _on_files(opened, paths, budget, full, rivals) if paths else _on_test_split(opened, budget, full, rivals)

    if paths or full or rivals or server or budget != opened.budget(None):
        return compute()
    folder = opened.folder
    kind: Any = Evaluation if isinstance(opened, Detector) else EnsembleEvaluation
    return folder.cached("evaluate", {"false-alarm rate": budget}, compute, lambda path: folder.read(path.name, kind))


def _on_test_split(detector: Detector, budget: float | None, full: bool, rivals: Rivals | None) -> Evaluation:
    encoded, side = detector.stored
    most = None if full else SCORED if rivals else detector.preset.scored
    cases = _Cases(detector.spec, encoded, np.flatnonzero(side == TEST), "the test split", [])
    return _evaluate(detector, cases, most, budget, rivals)


def _on_files(
    detector: Detector, paths: list[Path], budget: float | None, full: bool, rivals: Rivals | None
) -> Evaluation:
    tables, spec = detector.read(paths), detector.spec
    values = distinct_labels(tables, spec)
    respelt = respelt_labels(values, spec.classes)
    new = guess_classes([value for value in values if value not in respelt and class_of(value, spec.classes) is None])
    spec = spec.but(classes=add_spellings(spec.classes, respelt) | new)
    notes = [f"Took the label {value!r} as {name!r}." for value, name in respelt.items()]
    notes += [f"The label {name!r} is not in the spec, and counts as a new {c.kind} class." for name, c in new.items()]
    encoded = detector.encode(tables, labels=spec)
    index = np.flatnonzero(encoded.rows.about["label"].is_not_null())
    if not len(index):
        raise InputError("No row of the data has a label; use `predict` for unlabelled data.")
    if unlabelled := len(encoded.rows) - len(index):
        notes.append(f"{unlabelled:,} rows have no label and serve only as history.")
    present = set(encoded.rows.about["label"].unique())
    if absent := [label for label in detector.decision.labels if label not in present]:
        notes.append(f"The data has no case of {', '.join(absent)}, so macro-F1 means little; see the other figures.")
    notes += built_from(paths, [file[1] for file in detector.folder.stages()["build"]["inputs"]["data"]])
    name = tables[0].source if len(tables) == 1 else f"{len(tables)} files"
    most = SCORED if rivals and not full else None
    return _evaluate(detector, _Cases(spec, encoded, index, name, notes), most, budget, rivals)


def _evaluate(
    detector: Detector, cases: _Cases, most: int | None, budget: float | None, rivals: Rivals | None
) -> Evaluation:
    """On all the cases, or on those that read as one of about `most` prompts."""
    spec, encoded, name, notes = cases.spec, cases.encoded, cases.name, cases.notes
    index, weights = detector.sample(encoded, cases.index, most or len(cases.index))
    if len(index) < len(cases.index):
        notes = [
            f"Estimated from a weighted sample of {len(index):,} cases; `evaluate --full` scores them all.",
            *notes,
        ]
    about, known = encoded.rows.about[index], detector.decision.labels
    unseen = sorted(set(about["label"]) - set(known))
    labels = known + unseen
    grouped = about["group"].n_unique() >= _FEWEST_GROUPS
    units = about["group"].rank("dense").to_numpy() if grouped else np.random.default_rng(0).permutation(len(index))
    classes = encoded.rows.classes(labels)[index]
    truth = Truth([spec.answer(label) for label in labels], classes, weights, units)

    log.info("Scoring %s cases of %s", f"{len(index):,}", name)
    verdicts = detector.verdicts(encoded, index, budget)
    answers = np.array([known.index(verdict.label) for verdict in verdicts])
    scores = score(truth, answers, np.array([verdict.confidence for verdict in verdicts]))
    log.info("Fitting the boosting baseline")
    stored, side = detector.stored
    encoder = detector.encoder
    fitted = Baselines(encoder.candidates, encoder.benign, stored.rows, side == TRAIN, known, detector.seed)
    odds = {"majority": fitted.majority(index), "boosting": fitted.boosting(encoded.rows, index)}
    baselines = {kind: score(truth, p.argmax(axis=1), p.max(axis=1)) for kind, p in odds.items()}
    for kind, rival in rivals.deciders(detector).items() if rivals else ():
        log.info("Scoring the %s baseline", kind)
        probabilities, given = rival.judge(encoded, index, budget)
        baselines[kind] = score(truth, given, probabilities[np.arange(len(given)), given])

    notes = [*notes, f"Intervals hold 95% of a bootstrap over {'groups' if grouped else 'rows'}."]
    if unseen:
        notes.append(f"Never trained on, so they can be detected but not named: {', '.join(unseen)}.")
    if budget is not None:
        notes.append(f"The model is held to a false-alarm rate of {budget:g} on validation; boosting is not.")
    if detector.built.summary.no_signal:
        notes.append(detector.built.summary.no_signal)
    kinds = np.array([answer.kind for answer in truth.answers])[classes]
    return Evaluation(
        **vars(scores),
        baselines=baselines,
        data=name,
        cases=len(cases.index),
        scored_cases=len(index),
        needs_review=float(np.average([verdict.needs_review for verdict in verdicts], weights=weights)),
        benign=_caught(verdicts, weights * (kinds == "benign")),
        unseen=_caught(verdicts, weights * ((kinds == "attack") & (classes >= len(known)))),
        false_alarm_budget=budget,
        simulated=spec.simulated,
        notes=notes,
    )


def _caught(verdicts: list[Verdict], weights: np.ndarray) -> Caught | None:
    """Of the cases with any weight, for which every attack type that the model knows is a wrong one."""
    if not weights.any():
        return None
    outcomes = [
        (verdict.attack or verdict.needs_review, verdict.attack and not verdict.needs_review) for verdict in verdicts
    ]
    return Caught(round(weights.sum()), *np.average(outcomes, axis=0, weights=weights).tolist())
