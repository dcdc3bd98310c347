"""The reasoner over the shipped ensemble, on simulated signals and on the field recordings.

`reasoner` takes about 25 minutes on two cores, and the two parts of ablations about an hour more. `zero_shot` asks the
OpenAI-compatible server whose URL is in ZERO_SHOT_URL, and is passed over without one.
"""

import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl
from harness import Figure, at_least, main

import evidencekit
from evidencekit.qa_builders.ensemble.baselines import TRAINED
from evidencekit.qa_builders.ensemble.scoring import ALL_MEMBERS, CLEAN, Performance, perform
from evidencekit.tables.splits import TEST
from evidencekit.workflows.ensemble_evaluation import calls_of

MEMBERS = ("mstan", "tcn", "cnn_lstm", "inception_time")
"""Smaller ensembles take the first of these."""


def _outputs(runs: Path, members: Sequence[str] = MEMBERS) -> Path:
    folder = runs / f"outputs-{len(members)}"
    if not (folder / "outputs.csv").exists():
        chosen = [word for member in members for word in ("--member", member)]
        command = [sys.executable, "-m", "evidencekit", "pq", "outputs", "--out", folder, *chosen]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return folder


def _build(outputs: Path, run: Path, without: Sequence[str] = ()) -> Path:
    evidencekit.build_ensemble(
        outputs / "outputs.csv", run, fingerprints=outputs / "fingerprints.json", without=without
    )
    return run


def _at_most(name: str, value: float, target: float, more: str = "") -> Figure:
    return Figure(name, f"{value:.3f}{more}", f"at most {target}", value <= target)


def _share(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"


def _row(name: str, scores: Performance) -> Figure:
    """Each pair is for attacks on one member, and then on all."""

    def pair(field: str, outcomes: dict) -> str:
        return " / ".join(_share(getattr(outcome, field)) for outcome in outcomes.values())

    clean = scores.conditions[CLEAN]
    return Figure(
        name,
        f"class {pair('accuracy', scores.threats)}, clean {clean.accuracy:.3f}; "
        f"detection {pair('detection_rate', scores.threats)}, false alarms {_share(clean.false_alarm_rate)}, "
        f"type F1 {pair('attack_type_f1', scores.beside_clean)}; type {pair('attack_type', scores.beside_clean)}, "
        f"member {pair('trusted_member', scores.beside_clean)}, action {pair('action', scores.beside_clean)}",
    )


def reasoner(data: Path, runs: Path) -> Iterator[Figure]:
    outputs, run = _outputs(runs), runs / "reasoner"
    tuned_before, start = (run / "adapter").exists(), time.perf_counter()
    evidencekit.tune(_build(outputs, run))
    if not tuned_before:
        yield _at_most("minutes to build and tune", (time.perf_counter() - start) / 60, 20)
    scored = evidencekit.evaluate(run)
    yield from (_row(name, scores) for name, scores in {"LLM": scored, **scored.baselines}.items())
    for name, outcome in scored.conditions.items():
        votes = ", ".join(f"{n} {scored.baselines[n].conditions[name].accuracy:.3f}" for n in ("majority", "oracle"))
        called = outcome.false_alarm_rate if outcome.detection_rate is None else outcome.detection_rate
        yield Figure(
            f"{name}, {outcome.cases} signals", f"called attack {called:.3f}, class {outcome.accuracy:.3f} ({votes})"
        )
    rows = pl.read_csv(outputs / "outputs.csv", infer_schema_length=None).filter(split="test", perturbation="C&W")
    for (whole,), own in rows.group_by(pl.col("target") == "all", maintain_order=True):
        yield Figure(
            f"C&W's median RMS, {'all members' if whole else 'one member'}", f"{own['distortion'].median():.4f}"
        )

    for threat, outcome in scored.threats.items():
        yield at_least(f"detection, {threat}", outcome.detection_rate, 0.94)
    yield _at_most("false alarms on clean signals", scored.conditions[CLEAN].false_alarm_rate, 0.02)
    for name in (name for name in scored.conditions if name.startswith("Gaussian")):
        yield _at_most(f"{name} called an attack", scored.conditions[name].false_alarm_rate, 0.05)
    yield Figure(f"vote of {scored.windowed.signals} signals", str(scored.windowed))
    accuracy = {name: one.threats[ALL_MEMBERS].accuracy for name, one in {"LLM": scored, **scored.baselines}.items()}
    wanted = min(0.05, (accuracy["oracle"] - accuracy["majority"]) / 2)
    yield at_least("gain over majority vote, all members", accuracy["LLM"] - accuracy["majority"], round(wanted, 3))
    clean = [one.conditions[CLEAN].accuracy for one in (scored, scored.baselines["majority"])]
    yield at_least("gain over majority vote, clean", clean[0] - clean[1], 0)
    best = max(TRAINED, key=accuracy.__getitem__)
    yield at_least("gain over the best trained baseline", accuracy["LLM"] - accuracy[best], -0.01, f" ({best})")
    yield from _field(data, evidencekit.EnsembleReasoner(run))


def _field(data: Path, opened: evidencekit.EnsembleReasoner) -> Iterator[Figure]:
    alarms, windows = [], 0
    for file in (file for file in sorted((data / "comtrade").rglob("*")) if file.suffix.lower() in (".cfg", ".cff")):
        try:
            threats = evidencekit.pq_classify(file, reasoner=opened).threats
        except evidencekit.InputError:
            continue
        judged = [verdict for verdict in threats if verdict]
        alarms += [verdict.attack for verdict in judged]
        windows += len(threats)
        counts = sum(verdict.attack for verdict in judged), sum(verdict.recent.attack for verdict in judged)
        yield Figure(
            f"{file.parent.name}/{file.name}", f"{counts[0]} of {len(judged)} windows, {counts[1]} by the vote"
        )
    more = f" ({sum(alarms)} of {len(alarms)}; {windows - len(alarms)} more hold no wave)"
    yield _at_most("field windows called an attack", float(np.mean(alarms)), 0.05, more)


def _write_other_attacks(folder: Path) -> None:
    from evidencekit.classifiers import attacks, load_ensemble
    from evidencekit.classifiers.power_quality.measurements import measure
    from evidencekit.classifiers.power_quality.outputs import measurements_of
    from evidencekit.ensembles import Outputs

    ensemble, signals = load_ensemble(), evidencekit.pq_generate(per_class=10, seed=1)
    model, x, y, scale = ensemble.members["tcn"], signals.x[..., None], signals.y, signals.x.std(axis=1)
    attacked = {
        "DeepFool": attacks.deepfool(model, x, y).adversarial,
        "targeted BIM": attacks.targeted_bim(model, x, (y + 1) % len(signals.classes), 0.05 * scale).adversarial,
        "C&W, then scaled by 1.01": 1.01 * attacks.carlini_wagner(model, x, y).adversarial,
        "C&W with kappa 2": attacks.carlini_wagner(model, x, y, kappa=2).adversarial,
        "PGD at 0.02": attacks.pgd(model, x, y, 0.02 * scale).adversarial,
    }
    windows = np.concatenate(list(attacked.values()))[..., 0]
    about = pl.DataFrame({"case": np.repeat(list(attacked), len(y))})
    said, measured = ensemble.probabilities(windows), measurements_of(windows, measure(windows))
    Outputs(tuple(ensemble.members), ensemble.classes, said, measured, about).to_frame().write_csv(folder / "other.csv")


def other_attacks(_: Path, runs: Path) -> Iterator[Figure]:
    """Attacks on one member that the reasoner was not tuned on."""
    evidencekit.tune(run := _build(_outputs(runs), runs / "reasoner"))
    with ProcessPoolExecutor(1, get_context("spawn")) as apart:
        apart.submit(_write_other_attacks, runs).result()
    found = [verdict.attack for verdict in evidencekit.predict(run, runs / "other.csv")]
    rows = pl.read_csv(runs / "other.csv", columns=["case"]).with_columns(found=pl.Series(found))
    for name, share, size in rows.group_by("case", maintain_order=True).agg(pl.mean("found"), pl.len()).rows():
        yield Figure(f"detection of {name}", f"{share:.3f} of {size}")


def _ablated(name: str, run: Path) -> Figure:
    evidencekit.tune(run)
    opened = evidencekit.EnsembleReasoner(run)
    stored, side = opened.stored
    signals = stored.take(np.flatnonzero(side == TEST))
    calls = calls_of(signals.outputs, opened.verdicts(signals, opened.budget(None)))
    return _row(name, perform(signals.outputs, calls, ()))


def modalities(_: Path, runs: Path) -> Iterator[Figure]:
    for name in ("fingerprints", "signal", "weighing"):
        yield _ablated(f"without {name}", _build(_outputs(runs), runs / f"without-{name}", [name]))


def members(_: Path, runs: Path) -> Iterator[Figure]:
    """Each smaller ensemble is attacked afresh."""
    for size in (2, 3):
        yield _ablated(f"{size} members", _build(_outputs(runs, MEMBERS[:size]), runs / f"members-{size}"))


def zero_shot(_: Path, runs: Path) -> Iterator[Figure]:
    if url := os.environ.get("ZERO_SHOT_URL"):
        scored = evidencekit.evaluate(_build(_outputs(runs), runs / "reasoner"), zero_shot=url)
        for name, one in {"zero-shot": scored, "majority on the same signals": scored.baselines["majority"]}.items():
            rates = f"detection {_share(one.detection_rate)}, false alarms {_share(one.false_alarm_rate)}"
            yield Figure(name, f"class {one.accuracy:.3f}, {rates}, on {one.cases} signals")
        yield Figure("signals on which all five runs agree", f"{scored.consistency:.3f}")


if __name__ == "__main__":
    main(__doc__, reasoner, other_attacks, modalities, members, zero_shot, reuse=True, under="pq")
