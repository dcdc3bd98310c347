"""`robustness`: how easily a detector on a table is fooled, and what helps."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import joblib
import numpy as np
import polars as pl

from evidencekit.classifiers import stored
from evidencekit.classifiers.framework import load_tensorflow, require_tensorflow
from evidencekit.classifiers.tabular.figures import Setting, TableAudit
from evidencekit.classifiers.tabular.labels import Labels
from evidencekit.classifiers.tabular.settings import DEFENCES, GROUPINGS
from evidencekit.errors import InputError
from evidencekit.progress import log
from evidencekit.qa_builders.prepare import Prepared, prepare
from evidencekit.runs import AUDIT, DETECTORS, FOR_REASONER, REPORT, SPEC, RunFolder, file_hash, write_json
from evidencekit.tables.arrays import thinned, varies
from evidencekit.tables.casting import repair_notes
from evidencekit.tables.reading import read_all
from evidencekit.tables.spec import Spec
from evidencekit.tables.splits import SPLITS, TEST, TRAIN, VALIDATION
from evidencekit.workflows.arguments import PathLike, Paths, as_list, as_paths, check_range, check_seed
from evidencekit.workflows.building import check_enough, files_outside, given_spec, table_inputs

if TYPE_CHECKING:
    from evidencekit.classifiers.tabular.audit import OwnRows
    from evidencekit.classifiers.tabular.threat import Threat

_MOST_TRAINED, _MOST_CHECKED, _FEW_TESTED = 20_000, 2000, 200
_FIGURES = "robustness.json"


@dataclass(frozen=True)
class _Options:
    classes: str
    defences: list[str]
    epsilon: float
    switches: int
    trials: int
    poison: float
    rows: int
    steps: int
    model_columns: list[str]
    model_classes: list[str]
    seed: int

    def __post_init__(self) -> None:
        check_seed(self.seed)
        limits = {"epsilon": (1e-4, 10), "switches": (0, 100), "trials": (1, 100), "poison": (0, 1)}
        for name, (low, high) in (limits | {"rows": (10, 100_000), "steps": (10, 10**6)}).items():
            check_range(name, getattr(self, name), low, high)
        if self.classes not in GROUPINGS:
            raise InputError(f"--classes cannot be {self.classes!r}; choose from {', '.join(GROUPINGS)}.")
        if unknown := [name for name in self.defences if name not in DEFENCES]:
            raise InputError(f"There is no defence {unknown[0]!r}; choose from {', '.join(DEFENCES)}.")


def robustness(
    data: Paths,
    out: PathLike,
    *,
    label: str | None = None,
    spec: PathLike | Spec | None = None,
    benign: str | Sequence[str] = (),
    group: str | None = None,
    test: Paths = (),
    classes: str = "all",
    defences: str | Sequence[str] = (),
    epsilon: float = 0.1,
    switches: int = 0,
    trials: int = 3,
    poison: float = 0.5,
    rows: int = 2000,
    steps: int = 2500,
    model: Any = None,
    model_columns: Sequence[str] = (),
    model_classes: Sequence[object] = (),
    seed: int = 0,
    overwrite: bool = False,
) -> TableAudit:
    """Attack a dense network with each defence, and your own `model` if given. The page is `out`/report.html.

    `model` is a Keras model, anything with `predict_proba`, or the file of either. `epsilon` is in standard deviations.
    """
    folder, given, benign = RunFolder(Path(out)), given_spec(spec, label, group), as_list(benign)
    sizes = epsilon, switches, trials, poison, rows, steps
    chosen = list(dict.fromkeys(as_list(defences) or DEFENCES))
    options = _Options(classes, chosen, *sizes, as_list(model_columns), as_list(model_classes), seed)
    if model is None and (options.model_columns or options.model_classes):
        raise InputError("--model-column and --model-class describe a model; give it with --model.")
    files, tests = (files_outside(folder, as_paths(paths)) for paths in (data, test))
    require_tensorflow()

    def make(scratch: Path) -> None:
        _audit(prepare(files, tests, given, benign, seed), [*files, *tests], model, options, scratch)

    inputs = table_inputs(files, tests, given, benign) | {"model": _model_identity(model)}
    folder.ensure(AUDIT, inputs | vars(options), make, overwrite)
    folder.restore(REPORT, lambda: _page(folder))
    return folder.read(_FIGURES, TableAudit)


def _page(folder: RunFolder) -> str:
    from evidencekit.classifiers.tabular.report import render_audit

    return render_audit(folder.read(_FIGURES, TableAudit))


def _model_identity(model: Any) -> str | None:
    if model is None or isinstance(model, str | os.PathLike):
        return None if model is None else file_hash(Path(model))
    try:
        return joblib.hash((model.get_weights(), model.to_json()) if hasattr(model, "get_weights") else model)
    except Exception:  # What does not pickle cannot be told from another model, so it never counts as the same.
        return os.urandom(8).hex()


def _audit(prepared: Prepared, files: list[Path], model: Any, options: _Options, scratch: Path) -> None:
    side, rows, spec = prepared.split.side, prepared.rows, prepared.spec
    check_enough(side)
    index = [
        thinned(side == TRAIN, rows.labels[1], _MOST_TRAINED),
        thinned(side == VALIDATION, most=_MOST_CHECKED),
        thinned(side == TEST, most=options.rows),
    ]
    read = [name for name, values in rows.values.items() if varies(values[index[TRAIN]])]
    if not read:
        raise InputError("No column varies once the leaks are left out; name those to use under `keep` in a spec.")
    cells = [pl.DataFrame([rows.values[name][at].alias(name) for name in read]) for at in index]
    load_tensorflow(onednn=False)
    from evidencekit.classifiers.tabular.audit import Auditor
    from evidencekit.classifiers.tabular.ensemble import Contents, TableEnsemble, shown_numbers
    from evidencekit.classifiers.tabular.network import Trainer
    from evidencekit.classifiers.tabular.space import fit_space
    from evidencekit.classifiers.tabular.threat import Threat

    labels, own = Labels.of(spec, rows.labels[0], options.classes), None
    if model is not None:
        labels, own = _own_rows(model, prepared, files, index, options)
    space = fit_space(cells[TRAIN], spec.columns)
    threat = Threat(space, options.epsilon, options.switches)
    train, held, test = (
        space.samples(part, labels.coded(rows.about["label"][at])) for part, at in zip(cells, index, strict=True)
    )
    attacked = replace(threat, space=own.own.space) if own else threat
    movable = _movable(attacked)
    setting = Setting(
        dict(zip(SPLITS, map(len, index), strict=True)),
        prepared.split.method,
        spec.simulated,
        labels.answers,
        options.epsilon,
        options.switches,
        attacked.sparse,
        movable,
        [name for name in attacked.space.names if name not in movable],
        options.trials,
        options.poison,
        _notes(prepared, attacked, len(test.y), own),
    )
    trainer = Trainer(train, held, len(labels.answers), options.steps, options.seed)
    auditor = Auditor(setting, threat, trainer, test, own)
    audit = auditor.audit(options.defences)

    log.info("Taking the ensemble's outputs and fingerprints")
    shown = shown_numbers(space, [one.column for one in audit.exploited])
    narrowed = Spec(simulated=spec.simulated, header=spec.header, columns={name: spec.columns[name] for name in read})
    contents = Contents(tuple(auditor.networks), labels.names, space, shown, narrowed.model_dump(exclude_defaults=True))
    ensemble = TableEnsemble.of(contents, auditor.networks, train.x)
    ensemble.save(scratch / DETECTORS)
    staged = ensemble.staged(threat, cells[TEST], test.y, options.seed)
    (scratch / FOR_REASONER).mkdir()
    named = stored.models_identity(AUDIT, contents.members, scratch / DETECTORS)
    staged.marked(named, spec.simulated).write_csv(scratch / FOR_REASONER / "outputs.csv")
    write_json(scratch / FOR_REASONER / "fingerprints.json", ensemble.fingerprints(threat, held, options.seed))
    write_json(scratch / _FIGURES, audit)
    (scratch / SPEC).write_text(spec.to_toml(), encoding="utf-8")


def _own_rows(
    model: Any, prepared: Prepared, files: list[Path], index: list[np.ndarray], options: _Options
) -> tuple[Labels, OwnRows]:
    """The model gets the cells that it was trained on, leaks and all, so the files are read again for it."""
    from evidencekit.classifiers.tabular import own
    from evidencekit.classifiers.tabular.audit import OwnRows
    from evidencekit.classifiers.tabular.space import fit_space

    model, tables, rows = own.load_own(model), read_all(files, prepared.spec), prepared.rows
    named = options.model_classes or own.named_outputs(model, prepared.spec)
    spec, outputs = own.with_classes(prepared.spec, values := named or own.sorted_labels(tables, prepared.spec))
    labels = Labels.of(spec, [*rows.labels[0], *outputs], options.classes)
    names = options.model_columns or own.input_names(model, tables[0], spec, list(rows.values))
    cells, columns = own.input_cells(tables, names, spec)
    train, test = cells[index[TRAIN]], cells[index[TEST]]
    found = own.Own(model, fit_space(train, columns), labels.coded(pl.Series(outputs)))
    found = found.checked(train, labels.coded(rows.about["label"][index[TRAIN]]), len(labels.answers), not named)
    return labels, OwnRows(found, train, test, [] if named else values)


def _movable(threat: Threat) -> list[str]:
    if movable := threat.movable:
        return movable
    steps = threat.too_coarse.values()
    fix = f"give an --epsilon over {min(steps):.2g}, which moves a whole number by 1" if steps else "fix fewer"
    raise InputError(f"The attacker can change no column; let categories change with --switches, or {fix}.")


def _notes(prepared: Prepared, attacked: Threat, tested: int, own: OwnRows | None) -> list[str]:
    notes = [f"There are only {tested} test rows, so small differences mean nothing."] * (tested < _FEW_TESTED)
    if coarse := list(attacked.too_coarse):
        notes.append(
            f"These whole numbers stay as they are, since a step of 1 is past the budget: {', '.join(coarse)}."
        )
    if own and own.assumed:
        notes.append(f"Your model's outputs are taken to be {', '.join(own.assumed)}; --model-class changes that.")
    if own and (leaking := [leak.name for leak in prepared.leaks if leak.name in attacked.space.names]):
        notes.append(f"Your model reads {', '.join(leaking)}, so its accuracy here may not carry over to new data.")
    if own and "test files" not in prepared.split.method:
        notes.append("If your model was trained on these test rows, it looks better than it is; give --test new ones.")
    for reason in dict.fromkeys(leak.reason for leak in prepared.leaks):
        names = ", ".join(leak.name for leak in prepared.leaks if leak.reason == reason)
        notes.append(f"Left out of the networks ({reason}): {names}.")
    return [*notes, *prepared.notes, *repair_notes(prepared.repairs)]
