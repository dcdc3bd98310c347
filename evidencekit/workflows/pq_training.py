"""`pq generate`, `pq train` and `pq attack`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from evidencekit.classifiers.budgets import EPSILON
from evidencekit.classifiers.framework import load_tensorflow, require_tensorflow
from evidencekit.classifiers.power_quality import ensemble as ensembles
from evidencekit.classifiers.power_quality import labelled
from evidencekit.classifiers.power_quality.ensemble import Contents, Ensemble, load_ensemble, read_contents
from evidencekit.classifiers.power_quality.recipe import ABLATIONS, MEMBERS, RECIPES, Recipe
from evidencekit.classifiers.power_quality.signals import Signals, generate
from evidencekit.classifiers.power_quality.window import CLASSES, FREQUENCY, SAMPLES
from evidencekit.classifiers.stored import save_models
from evidencekit.errors import InputError
from evidencekit.progress import log
from evidencekit.runs import REPORT, RunFolder, file_hash, write_json
from evidencekit.saving import check_free, check_page, is_writable, replacing, replacing_pair, write_text
from evidencekit.workflows.arguments import PathLike, Paths, as_list, as_paths, check_range, check_seed

if TYPE_CHECKING:
    from evidencekit.classifiers.power_quality.audit import Audit

_MOST_PER_CLASS = 20_000
_FINGERPRINTED, _MOST_REPEATS = 1700, 10


def pq_generate(
    out: PathLike | None = None, *, per_class: int = 100, seed: int = 0, field: float = 0.0, overwrite: bool = False
) -> Signals:
    """Simulated signals of each class. `out` ends in .npz, .csv, .mat, or .npy with the labels in NAME-labels.npy."""
    check_seed(seed)
    check_range("per-class", per_class, 1, _MOST_PER_CLASS)
    check_range("field", field, 0, 1)
    if out is None:
        return generate(per_class, seed, field)
    path, kind = Path(out), Path(out).suffix
    if kind not in (".npz", ".npy", ".csv", ".mat"):
        raise InputError(f"Signals cannot be saved as {path}; give --out a name that ends in .npz, .npy, .csv or .mat.")
    check_free(path, overwrite)
    signals = generate(per_class, seed, field)
    x, labels = signals.x, np.array(signals.classes)[signals.y]
    if kind == ".npy":
        check_free(beside := path.with_stem(f"{path.stem}-labels"), overwrite, content := _as_npy(labels))
        with replacing_pair(path, beside, content) as scratch:
            scratch.write_bytes(_as_npy(x))
        return signals
    with replacing(path) as scratch:
        if kind == ".csv":
            table = pl.DataFrame(x, [f"sample_{at}" for at in range(SAMPLES)], orient="row")
            table.insert_column(0, pl.Series("label", labels)).write_csv(scratch, float_precision=6)
        elif kind == ".mat":
            from scipy.io import savemat

            savemat(scratch, {"signals": x, "labels": labels})
        else:
            np.savez(scratch, signals=x, labels=labels)
    return signals


def _as_npy(array: np.ndarray) -> bytes:
    """Given a file, numpy says nothing when the disk has no room for its last bytes."""
    np.save(held := BytesIO(), array)
    return held.getvalue()


def pq_train(
    out: PathLike,
    data: Paths = (),
    *,
    label: str | None = None,
    labels: PathLike | None = None,
    rate: float | None = None,
    frequency: float = FREQUENCY,
    nominal_peak: float | None = None,
    members: str | Sequence[str] = (),
    size: str = "compact",
    per_class: int | None = None,
    epochs: int | None = None,
    plain_epochs: int | None = None,
    epsilon: float = EPSILON,
    seed: int = 0,
    overwrite: bool = False,
) -> Ensemble:
    """Train each member plainly, then adversarially, and take its fingerprints. Without `data`, signals are simulated.

    If it is interrupted, the same call goes on from the last whole epoch.
    """
    folder, files, names = RunFolder(Path(out)), as_paths(data), _members(members)
    _check(files, seed, frequency, epsilon, label=label, labels=labels, rate=rate, nominal_peak=nominal_peak)
    for option, count in {"per-class": per_class, "epochs": epochs, "plain-epochs": plain_epochs}.items():
        check_range(option, count, 1, _MOST_PER_CLASS)
    if size not in RECIPES:
        raise InputError(f"There is no size {size!r}; choose {' or '.join(RECIPES)}.")
    if files and per_class:
        raise InputError("--per-class is for simulated signals; give it or files, not both.")
    require_tensorflow()
    hashes = [[file.name, file_hash(file)] for file in [*files, *as_paths(labels or ())]]
    inputs = {"data": hashes, "reading options": [label, rate, frequency, nominal_peak], "members": names, "size": size}
    inputs |= {"signals": per_class, "epochs": [plain_epochs, epochs], "epsilon": epsilon, "seed": seed}

    def train(scratch: Path) -> None:
        recipe = RECIPES[size]
        if files:
            read = labelled.read_signals(files, label, labels, rate, frequency, nominal_peak)
            splits = labelled.split(read, seed)
            if "normal" not in read.classes:
                log.warning("No class is called normal, so `pq classify` will report every window as an event.")
        else:
            splits = labelled.simulated_splits(per_class or recipe.per_class, seed)
        # Few signals get more epochs, up to the steps that the simulated ones would.
        repeats = int(np.clip(len(CLASSES) * recipe.per_class / len(splits.train), 1, _MOST_REPEATS)) if files else 1
        recipe = replace(
            recipe,
            plain=replace(recipe.plain, epochs=plain_epochs or repeats * recipe.plain.epochs),
            adversarial=replace(
                recipe.adversarial, epochs=epochs or repeats * recipe.adversarial.epochs, epsilon=epsilon
            ),
        )
        contents = Contents(tuple(names), splits.train.classes, size, epsilon, seed, simulated=not files)
        _train_members(contents, recipe, splits.train, folder.checkpoints([inputs, recipe]), scratch)
        splits.save(scratch / ensembles.SIGNALS)
        write_json(scratch / "ensemble.json", contents)

    def take_fingerprints(scratch: Path) -> None:
        from evidencekit.classifiers.power_quality.audit import as_samples
        from evidencekit.classifiers.robustness import fingerprints_of

        splits, found = labelled.load_splits(folder.path / ensembles.SIGNALS, ensemble.classes), []
        known, samples = as_samples(splits.train), as_samples(splits.validation.take(slice(_FINGERPRINTED)))
        for name, model in ensemble.members.items():
            log.info("Taking the fingerprints of %s on %s validation signals", name, f"{len(samples.y):,}")
            found += fingerprints_of(name, model, known, samples, ensemble.classes, epsilon, seed)
        write_json(scratch / "fingerprints.json", found)

    folder.ensure("ensemble", inputs, train, overwrite)
    ensemble = load_ensemble(folder.path)
    folder.ensure("fingerprints", {}, take_fingerprints)
    return ensemble


def _members(members: str | Sequence[str]) -> list[str]:
    names = list(dict.fromkeys(as_list(members) or MEMBERS))
    if unknown := [name for name in names if name not in MEMBERS + ABLATIONS]:
        raise InputError(f"There is no model {unknown[0]!r}; choose from {', '.join(MEMBERS + ABLATIONS)}.")
    return names


def _check(files: Sequence[Path], seed: int, frequency: float, epsilon: float, **of_files: object) -> None:
    check_seed(seed)
    for name, value in of_files.items():
        if value is not None and not files:
            raise InputError(f"--{name.replace('_', '-')} describes files of signals; give those, or leave it out.")
        if isinstance(value, int | float):
            check_range(name.replace("_", "-"), value, 1e-9, 1e12)
    check_range("frequency", frequency, 1, 1000)
    check_range("epsilon", epsilon, 1e-4, 1)


def _train_members(contents: Contents, recipe: Recipe, signals: Signals, checkpoints: Path, scratch: Path) -> None:
    load_tensorflow()
    from evidencekit.classifiers.power_quality.audit import as_samples
    from evidencekit.classifiers.power_quality.models import build_model
    from evidencekit.classifiers.training import train

    samples = as_samples(signals)
    for name in contents.members:
        # Members that saw the same batches in the same order would be more alike.
        seed = (contents.seed + (MEMBERS + ABLATIONS).index(name)) % 2**31
        model = build_model(name, contents.size, len(contents.classes), seed)
        for kept, phase in ((ensembles.PLAIN, recipe.plain), (ensembles.ROBUST, recipe.adversarial)):
            log.info("Training %s on %s signals%s", name, f"{len(signals):,}", ", under attack" * bool(phase.epsilon))
            train(model, samples.x, samples.y, samples.scale, phase, seed, checkpoints / f"{kept}-{name}.safetensors")
            save_models({name: model}, scratch / kept)


def pq_attack(
    run: PathLike | None = None,
    data: Paths = (),
    *,
    label: str | None = None,
    labels: PathLike | None = None,
    rate: float | None = None,
    frequency: float = FREQUENCY,
    nominal_peak: float | None = None,
    signals: int = 1700,
    epsilon: float = EPSILON,
    restarts: int = 1,
    seed: int = 0,
    report: PathLike | None = None,
) -> Audit:
    """Attack the ensemble in `run`, or else the shipped one, on up to `signals` of its test split or of `data`.

    The page goes to `report`, which is by default RUN/report.html for a run's own test split.
    """
    files, path = as_paths(data), ensembles.SHIPPED if run is None else Path(run)
    _check(files, seed, frequency, epsilon, label=label, labels=labels, rate=rate, nominal_peak=nominal_peak)
    check_range("signals", signals, 1, 10**6)
    check_range("restarts", restarts, 1, 100)
    contents, page = read_contents(path), None if report is None else Path(report)
    if page:
        check_page(page)
    elif run is not None and not files and is_writable(path / REPORT):
        page = path / REPORT
    if run is None:
        splits = labelled.simulated_splits(labelled.HELD_OUT, contents.seed)
    else:
        splits = labelled.load_splits(path / ensembles.SIGNALS, contents.classes)
    test = splits.test
    if files:
        test = labelled.read_signals(files, label, labels, rate, frequency, nominal_peak)
        test = test.in_classes(contents.classes).take(np.random.default_rng(seed).permutation(len(test)))
        trained = [] if run is None else RunFolder(path).stages()["ensemble"]["inputs"]["data"]
        if {file_hash(file) for file in files} & {digest for _, digest in trained}:
            raise InputError(f"{run} was trained on these signals; leave out --data to test on its held-out ones.")
    after, before = load_ensemble(run), None if run is None else load_ensemble(run, plain=True)
    from evidencekit.classifiers.power_quality.audit import audit
    from evidencekit.classifiers.power_quality.report import render_audit

    test, simulated = test.take(slice(signals)), contents.simulated and not files
    found = audit(after, before, splits.train, test, simulated=simulated, epsilon=epsilon, restarts=restarts, seed=seed)
    if page:
        write_text(page, render_audit(found))
        log.info("Wrote %s.", page)
    return found
