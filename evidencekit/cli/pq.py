"""The commands under `pq`."""

from pathlib import Path
from typing import Annotated

import typer

import evidencekit
from evidencekit.cli import printing
from evidencekit.cli.options import Json
from evidencekit.cli.pq_classify import classify

app = typer.Typer(
    help="Classify power-quality disturbances with an adversarially trained ensemble.", no_args_is_help=True
)

Ensemble = Annotated[Path | None, typer.Argument(help="A folder from pq train; without one, the shipped ensemble.")]
Label = Annotated[str | None, typer.Option(metavar="NAME", help="The column or variable that holds the labels.")]
Labels = Annotated[Path | None, typer.Option(metavar="FILE", help="The labels, if they are in a file of their own.")]
Rate = Annotated[float | None, typer.Option(metavar="HZ", help="Samples a second, unless a signal has 640.")]
Frequency = Annotated[float, typer.Option(metavar="HZ", help="The line frequency that goes with --rate.")]
Peak = Annotated[float | None, typer.Option(metavar="VALUE", help="The peak that is 1 pu, unless that is 1.")]
Epsilon = Annotated[float, typer.Option(metavar="SHARE", help="The attack's peak, over each signal's deviation.")]
Seed = Annotated[int, typer.Option(min=0, help="Seeds the signals, the training and the attacks.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what is there.")]


@app.command()
def generate(
    out: Annotated[Path, typer.Option(metavar="FILE", help="A file that ends in .npz, .npy, .csv or .mat.")],
    per_class: Annotated[int, typer.Option(metavar="N", help="Signals of each of the 17 classes.")] = 100,
    field: Annotated[float, typer.Option(metavar="SHARE", help="The share that has what recordings bring.")] = 0.0,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Simulate labelled signals."""
    signals = evidencekit.pq_generate(out, per_class=per_class, field=field, seed=seed, overwrite=overwrite)
    printing.say(f"Wrote {len(signals):,} simulated signals to {out}.")


@app.command()
def train(
    out: Annotated[Path, typer.Option(metavar="RUN", help="The folder to write.")],
    data: Annotated[list[Path] | None, typer.Argument(help="Labelled signals; without any, simulated ones.")] = None,
    label: Label = None,
    labels: Labels = None,
    rate: Rate = None,
    frequency: Frequency = 50,
    nominal_peak: Peak = None,
    member: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A model to train. Repeatable.")] = None,
    size: Annotated[str, typer.Option(metavar="NAME", help="compact or paper.")] = "compact",
    per_class: Annotated[
        int | None, typer.Option(metavar="N", help="Simulated training signals of each class.")
    ] = None,
    epochs: Annotated[int | None, typer.Option(metavar="N", help="Epochs of adversarial training.")] = None,
    plain_epochs: Annotated[int | None, typer.Option(metavar="N", help="Epochs on clean signals before those.")] = None,
    epsilon: Epsilon = 0.05,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Train an ensemble adversarially, and take its fingerprints."""
    ensemble = evidencekit.pq_train(
        out,
        data or (),
        label=label,
        labels=labels,
        rate=rate,
        frequency=frequency,
        nominal_peak=nominal_peak,
        members=member or (),
        size=size,
        per_class=per_class,
        epochs=epochs,
        plain_epochs=plain_epochs,
        epsilon=epsilon,
        seed=seed,
        overwrite=overwrite,
    )
    printing.fingerprints(ensemble.fingerprints, simulated=not data)
    printing.say(f"{out} holds the ensemble; `evidencekit pq attack {out}` tests it.")


@app.command()
def attack(
    run: Ensemble = None,
    data: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="Labelled signals to test on. Repeatable.")
    ] = None,
    label: Label = None,
    labels: Labels = None,
    rate: Rate = None,
    frequency: Frequency = 50,
    nominal_peak: Peak = None,
    signals: Annotated[int, typer.Option(metavar="N", help="The most test signals to attack.")] = 1700,
    epsilon: Epsilon = 0.05,
    restarts: Annotated[
        int, typer.Option(metavar="N", help="Further runs of PGD on each loss, for the worst case.")
    ] = 1,
    seed: Seed = 0,
    report: Annotated[Path | None, typer.Option(metavar="FILE", help="The page, in place of RUN/report.html.")] = None,
    json: Json = False,
) -> None:
    """Attack each member and the whole ensemble, and report what holds."""
    audit = evidencekit.pq_attack(
        run,
        data or (),
        label=label,
        labels=labels,
        rate=rate,
        frequency=frequency,
        nominal_peak=nominal_peak,
        signals=signals,
        epsilon=epsilon,
        restarts=restarts,
        seed=seed,
        report=report,
    )
    if json:
        printing.json_lines([audit.to_json()])
    else:
        printing.audit(audit)


@app.command()
def outputs(
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="The folder to write the two files in.")],
    run: Ensemble = None,
    signals: Annotated[int, typer.Option(metavar="N", help="Test signals for each attack and threat model.")] = 510,
    member: Annotated[list[str] | None, typer.Option(metavar="NAME", help="A member to keep. Repeatable.")] = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Attack signals, and write the ensemble's outputs for build --ensemble."""
    made = evidencekit.pq_outputs(out, run, signals=signals, members=member or (), seed=seed, overwrite=overwrite)
    printing.say(
        f"Wrote the outputs on {made.rows:,} {'simulated ' * made.simulated}signals. Next:",
        f"  evidencekit build --ensemble {made.outputs} --fingerprints {made.fingerprints} --out RUN",
    )


app.command()(classify)
