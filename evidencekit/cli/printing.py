"""Results for a terminal. They go to stdout, and messages to stderr."""

from __future__ import annotations

import json
import logging
import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from evidencekit.progress import counted, inert

if TYPE_CHECKING:
    from evidencekit.classifiers.fingerprints import Fingerprint
    from evidencekit.classifiers.power_quality.audit import Audit
    from evidencekit.explainers.explanation import Explanation
    from evidencekit.qa_builders.pairs import PairsSummary
    from evidencekit.qa_builders.summary import Summary
    from evidencekit.workflows.answer_evaluation import AnswerEvaluation
    from evidencekit.workflows.evaluation import Evaluation
    from evidencekit.workflows.explainer import Explainer
    from evidencekit.workflows.job import Result


class Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # Looked up each time: a progress bar takes stderr over, to keep messages above itself.
        print(record.getMessage(), file=sys.stderr)


def say(*lines: str) -> None:
    for line in lines:
        print(inert(line))


def json_lines(records: Iterable[dict[str, Any]]) -> None:
    sys.stdout.writelines(json.dumps(record) + "\n" for record in records)


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain columns that never wrap or shorten a cell, so that a pipe gets what a terminal does."""
    body = list(rows)
    texts = [list(header), *([_cell(value) for value in row] for row in body)]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    aligns = [str.ljust if isinstance(value, str) else str.rjust for value in body[0]]
    for row in texts:
        say(
            "  "
            + "  ".join(align(text, width) for align, text, width in zip(aligns, row, widths, strict=True)).rstrip()
        )
    say("")


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}"
    return f"{value:,}" if isinstance(value, int) else "n/a" if value is None else " ".join(str(value).split())


def summary(built: Summary) -> None:
    kind = "simulated rows" if built.simulated else "rows"
    say(f"{built.rows:,} {kind} in {built.files} file{'s' * (built.files > 1)}, split {built.split}", "")
    table(
        ["class", "kind", "train", "validation", "test"],
        ([answer.label, answer.kind, *built.counts[answer.label].values()] for answer in built.classes),
    )
    say(f"Evidence, chosen from {built.candidates:,} raw and derived columns:")
    say(*(f"  {modality}: {', '.join(names)}" for modality, names in built.evidence.items()))
    if built.leaks:
        say("Leaks, left out of the prompt:", *(f"  {leak.name}: {leak.reason}" for leak in built.leaks))
    if built.repairs:
        say("Repairs:", *(f"  {repair}: {count:,}" for repair, count in built.repairs.items()))
    say(*built.notes, *([f"Warning: {built.no_signal}"] if built.no_signal else []), "")


def evaluation(scored: Evaluation) -> None:
    say(f"On {scored.data}, {scored.cases:,} {'simulated ' * scored.simulated}cases", "")
    boosting = scored.baselines["boosting"]
    models = {"LLM": scored, "boosting": boosting} | scored.baselines
    table(
        ["", "accuracy", "macro-F1", "interval", "attack-or-not F1", "detection", "false alarms", "calibration error"],
        (
            [
                name,
                scores.accuracy,
                scores.macro_f1,
                "{:.2f}-{:.2f}".format(*scores.macro_f1_interval),
                scores.attack_macro_f1,
                scores.detection_rate,
                scores.false_alarm_rate,
                scores.calibration_error,
            ]
            for name, scores in models.items()
        ),
    )
    boosted = {name: scores.f1 for name, scores in boosting.per_class.items()}
    table(
        ["class", "cases", "precision", "recall", "F1", "called attack", "boosting F1"],
        (
            [name, one.cases, one.precision, one.recall, one.f1, one.called_attack, boosted.get(name)]
            for name, one in scored.per_class.items()
        ),
    )
    say(f"{scored.needs_review:.1%} of cases need review.")
    if scored.benign:
        say(f"{scored.benign.flagged:.1%} of benign cases are flagged, as an attack or for review.")
    if unseen := scored.unseen:
        say(
            f"Of {unseen.cases:,} attacks of types never trained on, {unseen.flagged:.1%} are flagged, "
            f"and {unseen.sure_wrong_type:.1%} get a known type with no review."
        )
    say(*scored.notes, "")


def pairs(built: PairsSummary) -> None:
    table(list(built.counts), [list(built.counts.values())])
    say(*(f"Left out: {count:,} {why}." for why, count in built.left_out.items()))


def answers(scored: AnswerEvaluation) -> None:
    say(f"On {scored.data}, {scored.questions:,} questions", "")
    table(
        ["", "token F1", "interval", "ROUGE-L"],
        (
            [name, one.token_f1, "{:.2f}-{:.2f}".format(*one.token_f1_interval), one.rouge_l]
            for name, one in ({"LLM": scored} | scored.baselines).items()
        ),
    )
    say(*scored.notes, "")


def explanation(explained: Explanation) -> None:
    say(explained.text, "")
    others = explained.estimates
    table(
        ["evidence", "modality", "value", "usual", "importance", *others],
        (
            [item.name, item.modality, item.reading, item.usual_reading, fall, *(one[at] for one in others.values())]
            for at, (item, fall) in zip(explained.order, explained.evidence, strict=True)
        ),
    )


def trust(fitted: Explainer) -> None:
    if fitted.faithfulness:
        table(
            ["ranking", "prompts", "correlation with ablation", "same top item", "fall if usual", "fall if removed"],
            ([method, *vars(scores).values()] for method, scores in fitted.faithfulness.items()),
        )
    agreement = fitted.rules_fidelity
    say(
        f"The decision tree has {counted(fitted.rules.leaves, 'rule')}, and agrees with the model on "
        f"{agreement.cases:.1%} of held-out cases (macro-F1 {agreement.macro_f1:.3f}).",
        "",
    )


def _first(explanations: Sequence[Explanation], report: Path) -> None:
    for explained in explanations[:1]:
        explanation(explained)
    say(f"Wrote {report}.")


def result(job: Result) -> None:
    summary(job.summary)
    evaluation(job.evaluation)
    trust(job.explainer)
    _first(job.explanations, job.report)


def anomalies(explanations: Sequence[Explanation], report: Path) -> None:
    if incidents := [explained.incident for explained in explanations if explained.incident]:
        table(["anomaly", "asset", "when", "alerts"], ([i.case, i.asset, i.span, i.alerts] for i in incidents))
    else:
        say("Nothing departs from the baseline.")
    _first(explanations, report)


def fingerprints(found: Sequence[Fingerprint], simulated: bool) -> None:
    say(f"Accuracy on {found[0].signals:,} {'simulated ' * simulated}validation signals:")
    rows: dict[str, list[object]] = {one.model: [one.model, one.clean_accuracy] for one in found}
    for one in found:
        rows[one.model].append(one.accuracy)
    table(["model", "clean", *dict.fromkeys(f"{one.attack} ({one.budget})" for one in found)], rows.values())


def audit(found: Audit) -> None:
    say(
        f"Accuracy on {found.signals:,} {'simulated ' * found.simulated}test signals, at {found.budget(found.epsilon)}:"
    )
    table(
        ["model", "training", "clean", "FGSM", "PGD-40", "worst case", "universal at 0.1", "C&W's median RMS"],
        (
            [name, training, model.clean, *model.accuracy.values(), model.distortion]
            for training, models in (("adversarial", found.after), ("plain", found.before))
            for name, model in models.items()
        ),
    )


def next_build(run: Path, *options: object) -> None:
    from evidencekit.runs import FOR_REASONER

    words = ["evidencekit", "build", "--ensemble", run / FOR_REASONER / "outputs.csv", *options, "--out", "REASONER"]
    say(f"  {shlex.join(map(str, words))}")
