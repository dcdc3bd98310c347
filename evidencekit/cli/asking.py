"""The commands that ask a finished run: `evaluate`, `predict` and `explain`."""

from pathlib import Path
from typing import Annotated

import typer

import evidencekit
from evidencekit.cli import ensembles, printing
from evidencekit.cli.options import (
    Budget,
    Data,
    Json,
    MaybeData,
    Moved,
    Run,
    Server,
    Temperature,
    Timeout,
    Topology,
    Window,
    ZeroShot,
)
from evidencekit.presets import EMBEDDER, TIMEOUT_S


def evaluate(
    run: Run,
    data: MaybeData = None,
    false_alarm_rate: Budget = None,
    full: Annotated[bool, typer.Option("--full", help="Score the whole test split, not a sample.")] = False,
    model: Moved = None,
    server: Server = None,
    timeout: Timeout = TIMEOUT_S,
    retrieval: Annotated[
        bool, typer.Option("--retrieval", help="Also score the untuned model, alone and with three kinds of retrieval.")
    ] = False,
    documents: Annotated[
        list[Path] | None, typer.Option(metavar="PATH", help="Text files or folders to retrieve from too. Repeatable.")
    ] = None,
    embedder: Annotated[str, typer.Option(metavar="NAME", help="The text encoder that retrieval uses.")] = EMBEDDER,
    zero_shot: ZeroShot = None,
    temperature: Temperature = 0.0,
    json: Json = False,
) -> None:
    """Score the model beside its baselines."""
    from evidencekit.workflows.evaluation import AnswerEvaluation, Evaluation

    evaluation = evidencekit.evaluate(
        run,
        data or (),
        false_alarm_rate=false_alarm_rate,
        full=full,
        model=model,
        server=server,
        timeout=timeout,
        retrieval=retrieval,
        documents=documents or (),
        embedder=embedder,
        zero_shot=zero_shot,
        temperature=temperature,
    )
    if json:
        printing.json_lines([evaluation.to_json()])
    elif isinstance(evaluation, Evaluation):
        printing.evaluation(evaluation)
    elif isinstance(evaluation, AnswerEvaluation):
        printing.answers(evaluation)
    else:
        ensembles.evaluation(evaluation)


def predict(
    run: Run,
    data: Data,
    false_alarm_rate: Budget = None,
    model: Moved = None,
    server: Server = None,
    timeout: Timeout = TIMEOUT_S,
    window: Window = None,
    zero_shot: ZeroShot = None,
    temperature: Temperature = 0.0,
) -> None:
    """Print a verdict for each row, as JSON lines."""
    verdicts = evidencekit.predict(
        run,
        data,
        false_alarm_rate=false_alarm_rate,
        model=model,
        server=server,
        timeout=timeout,
        window=window,
        zero_shot=zero_shot,
        temperature=temperature,
    )
    printing.json_lines(verdict.to_json() for verdict in verdicts)


def explain(
    run: Run,
    data: MaybeData = None,
    row: Annotated[list[int] | None, typer.Option(metavar="N", help="A row of one file, from 1. Repeatable.")] = None,
    case: Annotated[list[str] | None, typer.Option(metavar="ID", help="An id from predict. Repeatable.")] = None,
    top: Annotated[int | None, typer.Option(metavar="N", help="Without those, how many incidents to explain.")] = None,
    review: Annotated[bool, typer.Option("--review", help="Explain rows that need review but raise no alert.")] = False,
    topology: Topology = None,
    attribution: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Add captum's ablation or gradients. Repeatable.")
    ] = None,
    generate: Annotated[bool, typer.Option("--generate", help="Have the model write reasons, and check them.")] = False,
    false_alarm_rate: Budget = None,
    json: Json = False,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a page with heatmaps.")] = None,
    figure: Annotated[Path | None, typer.Option(metavar="FILE", help="Also draw each as .png or .svg.")] = None,
    ocsf: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write OCSF findings, as JSON lines.")] = None,
    model: Moved = None,
) -> None:
    """Explain incidents: evidence, decision path, location and action."""
    from evidencekit.explainers.explanation import Explanation

    explanations = evidencekit.explain(
        run,
        data or (),
        rows=row or (),
        cases=case or (),
        top=top,
        review=review,
        false_alarm_rate=false_alarm_rate,
        topology=topology,
        attribution=attribution or (),
        generate=generate,
        report=report,
        figure=figure,
        ocsf=ocsf,
        model=model,
    )
    if json:
        printing.json_lines(explanation.to_json() for explanation in explanations)
    else:
        for explanation in explanations:
            if isinstance(explanation, Explanation):
                printing.explanation(explanation)
            else:
                printing.say(explanation.text, "")
