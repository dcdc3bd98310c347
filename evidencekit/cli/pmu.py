"""The commands under `pmu`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import evidencekit
from evidencekit.cli import printing
from evidencekit.cli.options import Json, Out, Overwrite

app = typer.Typer(help="Classify grid events from synchrophasors or pseudo-colour images.", no_args_is_help=True)

Seed = Annotated[int, typer.Option(min=0, help="Seeds the events, the folds, the training and the attacks.")]


@app.command()
def simulate(
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="A new folder, which gets one for each class.")],
    events: Annotated[int, typer.Option(metavar="N", help="Events in all, in the ratio 344 : 140 : 21.")] = 505,
    images: Annotated[bool, typer.Option("--images", help="Write PNG images in place of CSV files.")] = False,
    seed: Seed = 0,
) -> None:
    """Simulate faults, losses of generation and motors switching off."""
    made = evidencekit.pmu_simulate(out, events=events, images=images, seed=seed)
    printing.say(f"Wrote {len(made):,} simulated events to {out}.")


@app.command()
def train(
    out: Out,
    data: Annotated[
        list[Path] | None, typer.Argument(help="A folder with one for each class; without it, simulated events.")
    ] = None,
    events: Annotated[int | None, typer.Option(metavar="N", help="Events to simulate, in place of 505.")] = None,
    folds: Annotated[int, typer.Option(metavar="N", help="Folds of cross-validation.")] = 5,
    epsilon: Annotated[int, typer.Option(metavar="LEVELS", help="How far an attack moves a colour, of 255.")] = 8,
    effort: Annotated[float, typer.Option(metavar="SHARE", help="Scales the length of every training.")] = 1.0,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Cross-validate the pipeline when clean, attacked and retrained, then train it on every event."""
    found = evidencekit.pmu_train(
        out, data or (), events=events, folds=folds, epsilon=epsilon, effort=effort, seed=seed, overwrite=overwrite
    )
    if json:
        printing.json_lines([asdict(found)])
        return
    kind = f"{sum(found.events.values()):,} {'simulated ' * found.simulated}events"
    printing.say(*found.notes, f"Accuracy (macro-F1) on {kind}, over {folds} folds, attacked at {epsilon}/255:")
    printing.table(
        ["model", *found.scores["plain"]],
        ([name, *(f"{s.accuracy:.3f} ({s.macro_f1:.3f})" for s in own.values())] for name, own in found.scores.items()),
    )
    printing.say(f"Wrote {out / 'report.html'}; `evidencekit pmu classify {out} DATA` uses it. For a reasoner:")
    printing.next_build(out)


@app.command()
def classify(
    run: Annotated[Path, typer.Argument(help="A folder from pmu train.")],
    data: Annotated[list[Path], typer.Argument(help="Synchrophasor tables or images, or folders of them.")],
) -> None:
    """Print a JSON line for each event."""
    printing.json_lines(map(asdict, evidencekit.pmu_classify(run, data)))
