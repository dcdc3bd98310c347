"""`robustness`, and `outputs` for the ensembles that it and the other classifiers leave."""

from pathlib import Path
from typing import Annotated

import typer

import evidencekit
from evidencekit.cli import printing
from evidencekit.cli.options import Benign, Data, Group, Json, Label, Out, Overwrite, Spec, Test


def robustness(
    data: Data,
    out: Out,
    label: Label = None,
    spec: Spec = None,
    benign: Benign = None,
    group: Group = None,
    test: Test = None,
    classes: Annotated[str, typer.Option(metavar="NAME", help="all, three (normal, fault, attack) or binary.")] = "all",
    defence: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="adversarial, gaussian, squeezing, pca or autoencoder. Repeatable."),
    ] = None,
    epsilon: Annotated[float, typer.Option(metavar="SIZE", help="How far a number may move, in deviations.")] = 0.1,
    switches: Annotated[int, typer.Option(metavar="N", help="How many of a row's categories may change.")] = 0,
    trials: Annotated[int, typer.Option(metavar="N", help="Times to train and attack afresh.")] = 3,
    poison: Annotated[float, typer.Option(metavar="SHARE", help="Training rows to poison; 0 skips that.")] = 0.5,
    rows: Annotated[int, typer.Option(metavar="N", help="About the most test rows to attack.")] = 2000,
    steps: Annotated[int, typer.Option(metavar="N", help="About the most steps in one training.")] = 2500,
    model: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Your own detector: .keras, or a .joblib or .pkl that you trust."),
    ] = None,
    model_column: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Each column that it reads, in order. Repeatable.")
    ] = None,
    model_class: Annotated[
        list[str] | None, typer.Option(metavar="VALUE", help="The label of each of its outputs, in order. Repeatable.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="Seeds the split, the training and the attacks.")] = 0,
    overwrite: Overwrite = False,
    json: Json = False,
) -> None:
    """Measure how easily a detector on a table is fooled, and what helps."""
    from evidencekit.runs import FOR_REASONER

    audit = evidencekit.robustness(
        data,
        out,
        label=label,
        spec=spec,
        benign=benign or (),
        group=group,
        test=test or (),
        classes=classes,
        defences=defence or (),
        epsilon=epsilon,
        switches=switches,
        trials=trials,
        poison=poison,
        rows=rows,
        steps=steps,
        model=model,
        model_columns=model_column or (),
        model_classes=model_class or (),
        seed=seed,
        overwrite=overwrite,
    )
    if json:
        printing.json_lines([audit.to_json()])
        return
    setting, found = audit.setting, audit.detectors
    printing.say(*setting.notes, *[""] * bool(setting.notes))
    spread = f", mean and deviation of {trials} trials" * (trials > 1)
    printing.say(f"Accuracy on {setting.rows['test']:,} {'simulated ' * setting.simulated}test rows{spread}:")
    shares = {name: [*(o.accuracy for o in one.under.values()), one.worst_accuracy] for name, one in found.items()}
    printing.table(
        ["detector", *found[audit.subject].under, "worst case"],
        (
            [name, *(f"{s.mean:.3f}" + f" ±{s.deviation:.3f}" * (trials > 1) for s in own)]
            for name, own in shares.items()
        ),
    )
    printing.say(audit.verdict)
    if audit.agreement:
        printing.say(f"Your model met attacks on a substitute, which agrees with it on {audit.agreement.mean:.1%}.")
    if audit.exploited:
        printing.say(f"Most exploited: {', '.join(f'{one.column} ({one.share:.0%})' for one in audit.exploited[:5])}.")
    printing.say(f"Wrote {out / 'report.html'}. For a reasoner over these detectors:")
    harmless = [word for one in setting.classes if one.kind == "benign" for word in ("--benign", one.label)]
    printing.next_build(out, "--fingerprints", out / FOR_REASONER / "fingerprints.json", *harmless)


def outputs(
    run: Annotated[Path, typer.Argument(help="A folder from robustness, pmu train or fusion train.")],
    data: Annotated[list[Path], typer.Argument(help="New rows or events. They need no label.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The CSV file to write.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace what is there.")] = False,
) -> None:
    """Write what a run's classifiers say of new data, for a reasoner to judge."""
    made = evidencekit.outputs(run, data, out, overwrite=overwrite)
    printing.say(f"Wrote {len(made):,} rows to {out}; `evidencekit explain REASONER {out}` comes next.")
