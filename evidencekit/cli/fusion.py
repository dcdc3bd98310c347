"""The commands under `fusion`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import evidencekit
from evidencekit.cli import printing
from evidencekit.cli.options import Benign, Budget, Group, Json, Label, Out, Overwrite, Spec, Test, Topology

app = typer.Typer(help="Detect threats early from logs, measurements, traffic and topology.", no_args_is_help=True)


@app.command()
def train(
    out: Out,
    data: Annotated[
        list[Path] | None, typer.Argument(help="Tables and the streams beside them; without any, simulated threats.")
    ] = None,
    label: Label = None,
    spec: Spec = None,
    benign: Benign = None,
    group: Group = None,
    test: Test = None,
    topology: Topology = None,
    size: Annotated[
        str, typer.Option(metavar="NAME", help="compact, or paper, which needs a GPU's speed.")
    ] = "compact",
    bert: Annotated[str | None, typer.Option(metavar="NAME", help="A pretrained BERT, by hub name or folder.")] = None,
    window: Annotated[
        int | None, typer.Option(metavar="N", help="Rows in a window, in place of 12, or 24 if simulated.")
    ] = None,
    effort: Annotated[float, typer.Option(metavar="SHARE", help="Scales the length of training.")] = 1.0,
    false_alarm_rate: Budget = None,
    episodes: Annotated[int | None, typer.Option(metavar="N", help="Episodes to simulate, in place of 160.")] = None,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the simulation, the split and the training.")] = 0,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Train a detector, test it beside boosting, and write RUN/report.html."""
    found = evidencekit.fusion_train(
        out,
        data or (),
        label=label,
        spec=spec,
        benign=benign or (),
        group=group,
        test=test or (),
        topology=topology,
        size=size,
        bert=bert,
        window=window,
        effort=effort,
        false_alarm_rate=false_alarm_rate,
        episodes=episodes,
        seed=seed,
        overwrite=overwrite,
    )
    if json:
        printing.json_lines([asdict(found)])
        return
    printing.say(
        *found.notes, f"On {found.windows['test']:,} {'simulated ' * found.simulated}test windows, split {found.split}:"
    )
    models = {"fusion": found.likeliest}
    models |= {} if found.budget is None else {f"fusion, held to {found.budget:.1%} on validation": found.scores}
    models |= found.baselines | {f"{name} alone": one for name, one in found.alone.items()}
    printing.table(
        ["", "accuracy", "macro-F1", "detection", "false positives"],
        ([name, one.accuracy, one.macro_f1, one.detection_rate, one.false_alarm_rate] for name, one in models.items()),
    )
    printing.say(*([found.warnings.words] if found.warnings else []))
    printing.say(f"Wrote {out / 'report.html'}; `evidencekit fusion predict {out} DATA` uses it. For a reasoner:")
    printing.next_build(out, *(word for name in found.benign for word in ("--benign", name)))


@app.command()
def predict(
    run: Annotated[Path, typer.Argument(help="A folder from fusion train.")],
    data: Annotated[list[Path], typer.Argument(help="Tables and the streams beside them. They need no label.")],
    false_alarm_rate: Budget = None,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="A page that plots each alarm's risk.")] = None,
) -> None:
    """Print a JSON line for each row, with its verdict, its risk and each modality's weight."""
    verdicts = evidencekit.fusion_predict(run, data, false_alarm_rate=false_alarm_rate, report=report)
    printing.json_lines(verdict.to_json() for verdict in verdicts)
