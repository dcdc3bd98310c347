"""Commands and their options. Nothing heavy is imported until a command runs."""

import logging
import sys
from pathlib import Path
from typing import Annotated

import typer

import evidencekit
from evidencekit.cli import deployment, ensembles, pq, printing
from evidencekit.cli.options import (
    PRESETS,
    Benign,
    Budget,
    Data,
    Group,
    Json,
    Label,
    MaybeData,
    Model,
    Moved,
    Out,
    Overwrite,
    Qlora,
    Run,
    Seed,
    Server,
    Spec,
    Steps,
    Temperature,
    Test,
    Timeout,
    Topology,
    Window,
    ZeroShot,
)
from evidencekit.presets import DEMO_EPISODES, EMBEDDER, TIMEOUT_S

app = typer.Typer(
    help="Explained intrusion verdicts for power grids, from your own tables and a local LLM.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.command()
def demo(
    out: Out,
    seed: Seed = 0,
    episodes: Annotated[int, typer.Option(metavar="N", help="Episodes to simulate.")] = DEMO_EPISODES,
    preset: Annotated[str, PRESETS] = "quick",
    model: Model = None,
    steps: Steps = None,
    overwrite: Overwrite = False,
) -> None:
    """Run the main job on a simulated microgrid."""
    printing.result(
        evidencekit.demo(
            out, seed=seed, episodes=episodes, preset=preset, model=model, steps=steps, overwrite=overwrite
        )
    )


@app.command()
def run(
    data: Data,
    out: Out,
    label: Label = None,
    spec: Spec = None,
    baseline: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Normal rows, in place of labels. Repeatable.")
    ] = None,
    benign: Benign = None,
    group: Group = None,
    test: Test = None,
    seed: Seed = 0,
    preset: Annotated[str, PRESETS] = "cpu",
    model: Model = None,
    steps: Steps = None,
    qlora: Qlora = None,
    false_alarm_rate: Budget = None,
    topology: Topology = None,
    overwrite: Overwrite = False,
) -> None:
    """Build, tune, evaluate, explain, and write RUN/report.html."""
    if baseline:
        tuning = {
            "label": label,
            "benign": benign,
            "test": test,
            "model": model,
            "steps": steps,
            "qlora": qlora,
            "preset": preset != "cpu",
        }
        if given := [name for name, value in tuning.items() if value]:
            raise evidencekit.InputError(f"--{given[0]} is for a run with labels; give it or --baseline, not both.")
        anomalies = evidencekit.find_anomalies(
            data,
            out,
            baseline=baseline,
            spec=spec,
            group=group,
            seed=seed,
            false_alarm_rate=false_alarm_rate,
            topology=topology,
            overwrite=overwrite,
        )
        printing.anomalies(anomalies, out / "report.html")
        return
    result = evidencekit.run(
        data,
        out,
        label=label,
        spec=spec,
        benign=benign or (),
        group=group,
        test=test or (),
        seed=seed,
        preset=preset,
        model=model,
        steps=steps,
        qlora=qlora,
        false_alarm_rate=false_alarm_rate,
        topology=topology,
        overwrite=overwrite,
    )
    printing.result(result)


@app.command()
def build(
    out: Out,
    data: Annotated[list[Path] | None, typer.Argument(help="Table files, or folders of them.")] = None,
    ensemble: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="An ensemble's outputs, in place of DATA. Repeatable.")
    ] = None,
    fingerprints: Annotated[Path | None, typer.Option(metavar="FILE", help="Its fingerprints, as JSON.")] = None,
    without: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Leave out fingerprints, signal or weighing. Repeatable.")
    ] = None,
    question: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="Plain questions, in place of evidence.")
    ] = None,
    answer: Annotated[str | None, typer.Option(metavar="COLUMN", help="Their answers.")] = None,
    label: Label = None,
    spec: Spec = None,
    benign: Benign = None,
    group: Group = None,
    test: Test = None,
    seed: Seed = 0,
    preset: Annotated[str, PRESETS] = "cpu",
    model: Model = None,
    overwrite: Overwrite = False,
) -> None:
    """Turn tables, or an ensemble's outputs, into an evidence-QA dataset."""
    if bool(data) == bool(ensemble) or (ensemble and spec):
        raise evidencekit.InputError("Give either table files, with --spec or --label, or else --ensemble FILE.")
    if question or answer:
        if not (question and answer) or any([ensemble, fingerprints, without, label, spec, benign, group]):
            raise evidencekit.InputError("--question and --answer go together, and with no option about evidence.")
        printing.pairs(
            evidencekit.build_questions(
                data or (),
                out,
                question=question,
                answer=answer,
                test=test or (),
                seed=seed,
                preset=preset,
                model=model,
                overwrite=overwrite,
            )
        )
        printing.say(f"Wrote {out / 'dataset'}; `evidencekit tune {out}` comes next.")
        return
    if ensemble:
        built = evidencekit.build_ensemble(
            ensemble,
            out,
            fingerprints=fingerprints,
            label=label,
            benign=benign or (),
            group=group,
            test=test or (),
            without=without or (),
            seed=seed,
            preset=preset,
            model=model,
            overwrite=overwrite,
        )
        ensembles.summary(built)
        printing.say(f"Wrote {out / 'dataset'}; `evidencekit tune {out}` comes next.")
        return
    if fingerprints or without:
        raise evidencekit.InputError("--fingerprints and --without go with --ensemble; leave them out for tables.")
    summary = evidencekit.build(
        data or (),
        out,
        label=label,
        spec=spec,
        benign=benign or (),
        group=group,
        test=test or (),
        seed=seed,
        preset=preset,
        model=model,
        overwrite=overwrite,
    )
    printing.summary(summary)
    printing.say(f"Wrote {out / 'dataset'} and {out / 'spec.toml'}.")


@app.command()
def tune(
    run: Run,
    preset: Annotated[str | None, PRESETS] = None,
    model: Model = None,
    steps: Steps = None,
    qlora: Qlora = None,
    false_alarm_rate: Budget = None,
    overwrite: Overwrite = False,
) -> None:
    """Tune and calibrate a language model on a built run."""
    tuned = evidencekit.tune(
        run,
        preset=preset,
        model=model,
        steps=steps,
        qlora=qlora,
        false_alarm_rate=false_alarm_rate,
        overwrite=overwrite,
    )
    printing.say(f"{run} holds {tuned.preset.model}, tuned{' in 4 bits' * tuned.four_bit} for {tuned.kept_step} steps.")


@app.command()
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


@app.command()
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


@app.command()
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


app.command()(deployment.export)
app.command()(deployment.watch)
app.add_typer(pq.app, name="pq")


def main() -> None:
    log = logging.getLogger("evidencekit")
    log.handlers, log.propagate = [printing.Messages()], False
    log.setLevel(logging.INFO)
    try:
        evidencekit.share_work()
        app(prog_name="evidencekit")
    except evidencekit.InputError as error:
        log.error("Error: %s", error)
        sys.exit(2)
    except OSError as error:
        log.error("Error: %s; check the path, its permissions and the free space.", error)
        sys.exit(2)
