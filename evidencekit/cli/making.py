"""The commands that make a run: `demo`, `run`, `build` and `tune`."""

from pathlib import Path
from typing import Annotated

import typer

import evidencekit
from evidencekit.cli import ensembles, printing
from evidencekit.cli.options import (
    PRESETS,
    Benign,
    Budget,
    Data,
    Group,
    Label,
    Model,
    Out,
    Overwrite,
    Qlora,
    Run,
    Seed,
    Spec,
    Steps,
    Test,
    Topology,
)
from evidencekit.presets import DEMO_EPISODES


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
    wrote = f"Wrote {out / 'dataset'}; `evidencekit tune {out}` comes next."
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
        printing.say(wrote)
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
        printing.say(wrote)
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
