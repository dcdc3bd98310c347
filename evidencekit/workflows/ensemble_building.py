"""`build --ensemble`: an ensemble's outputs and fingerprints in, a dataset of three decisions out."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import polars as pl

from evidencekit.classifiers.fingerprints import fingerprint
from evidencekit.ensembles import NONE, SIGNAL, Outputs
from evidencekit.errors import InputError
from evidencekit.presets import Preset, find_preset
from evidencekit.qa_builders.dataset import write_dataset
from evidencekit.qa_builders.ensemble.facts import FINGERPRINTS, WEIGHING
from evidencekit.qa_builders.ensemble.files import find_layout, read_outputs, unused_columns
from evidencekit.qa_builders.ensemble.knowledge import Entry, Knowledge, read_fingerprints
from evidencekit.qa_builders.ensemble.meter import save_meters
from evidencekit.qa_builders.ensemble.prepare import fit
from evidencekit.qa_builders.ensemble.splits import set_aside, split_outputs
from evidencekit.qa_builders.ensemble.summary import EnsembleSummary, intrusions_among, lines_of, summarise
from evidencekit.runs import RunFolder, file_hash, lies_in, write_json
from evidencekit.tables.reading import read_all
from evidencekit.tables.spec import Spec
from evidencekit.tables.splits import TRAIN, UNUSED
from evidencekit.workflows.arguments import PathLike, Paths, as_list, as_paths, check_seed
from evidencekit.workflows.building import files_outside
from evidencekit.workflows.ensemble_run import CASES, EnsembleBuilt, familiar_of, identity_of

_OPTIONAL = (FINGERPRINTS, SIGNAL, WEIGHING)


def build_ensemble(
    outputs: Paths,
    out: PathLike,
    *,
    fingerprints: PathLike | None = None,
    label: str | None = None,
    benign: str | Sequence[str] = (),
    group: str | None = None,
    test: Paths = (),
    without: str | Sequence[str] = (),
    seed: int = 0,
    preset: str | Preset = "cpu",
    model: PathLike | None = None,
    overwrite: bool = False,
) -> EnsembleSummary:
    """Write the dataset to the run folder `out`, for `tune`. No TensorFlow is needed.

    If `fingerprints` is not given, they are taken from a fifth of the training rows, which are then not tuned on.
    `without` leaves out the modality `fingerprints`, `signal` or `weighing`.
    """
    check_seed(seed)
    folder, settings = RunFolder(Path(out)), find_preset(preset, model)
    benign, without = as_list(benign), as_list(without)
    if unknown := [name for name in without if name not in _OPTIONAL]:
        raise InputError(f"--without cannot leave out {unknown[0]!r}; choose from {', '.join(_OPTIONAL)}.")
    files, tests = (files_outside(folder, as_paths(paths)) for paths in (outputs, test))
    # A folder of outputs may hold their fingerprints too.
    files = [file for file in files if fingerprints is None or file.resolve() != Path(fingerprints).resolve()]
    if not files:
        raise InputError("There is no file of outputs; give --ensemble a table of the members' probabilities.")
    names = {name: given for name, given in {"label": label, "group": group}.items() if given is not None}

    def make(scratch: Path) -> None:
        tables = read_all([*files, *tests], Spec())
        layout = find_layout(tables, names)
        unused = unused_columns(tables[0], layout)
        layout = replace(layout, measurements=()) if SIGNAL in without else layout
        rows, intrusions = read_outputs(tables, layout, labelled=True), intrusions_among(layout.classes, benign)
        tested = set(map(Path.resolve, tests))
        held = sum(table.height for table in tables if lies_in(Path(table.source), tested))
        split = split_outputs(rows, np.arange(len(rows)) >= len(rows) - held, seed)
        entries, notes = [], [f"Not evidence, so not read: {', '.join(unused[:20])}."] * bool(unused)
        if FINGERPRINTS not in without and fingerprints is not None:
            entries = read_fingerprints(Path(fingerprints))
        elif FINGERPRINTS not in without:
            aside = set_aside(split, seed)
            entries = _fingerprints_of(rows.take(np.flatnonzero(aside)))
            split = replace(split, side=np.where(aside, UNUSED, split.side))
            notes.append(f"The fingerprints come from {aside.sum():,} training rows, which are not tuned on.")
        knowledge = None if FINGERPRINTS in without else Knowledge.of(entries, layout.members, layout.classes)
        identity = identity_of(rows)
        fitted = fit(rows, split, knowledge, WEIGHING not in without, settings.token_budget, seed)
        summary, witnesses = summarise(rows, split, fitted, intrusions, notes), fitted.witnesses
        write_dataset(scratch / "dataset", lines_of(rows, split.side, fitted))
        frame = rows.to_frame().with_columns(side=pl.Series(split.side), fold=pl.Series(fitted.folds))
        frame.write_parquet(scratch / "outputs.parquet")
        save_meters(witnesses.meters, scratch / "meters.safetensors")
        write_json(scratch / "knowledge.json", [entry.model_dump() for entry in entries])
        familiar = familiar_of(rows, split.side == TRAIN)
        write_json(
            scratch / "questions.json",
            EnsembleBuilt(
                layout,
                fitted.questions,
                witnesses.attacks,
                witnesses.clean,
                intrusions,
                familiar,
                identity,
                seed,
                summary,
            ),
        )

    inputs = {
        "data": [file_hash(file) for file in files],
        "test files": [file_hash(file) for file in tests],
        "fingerprints": None if fingerprints is None else file_hash(Path(fingerprints)),
        "columns": names,
        "benign values": benign,
        "modalities": sorted(set(without)),
        "token budget": settings.token_budget,
        "seed": seed,
    }
    folder.ensure(CASES, inputs, make, overwrite, preset=settings)
    if "tune" not in folder.stages():
        folder.remember(preset=settings)
    return folder.read("questions.json", EnsembleBuilt).summary


def _fingerprints_of(rows: Outputs) -> list[Entry]:
    """One for each member and attack, or for no attack where the rows have none."""
    kinds, logits = rows.perturbations.to_numpy(), np.log(rows.probabilities + 1e-12)
    entries, plain = [], kinds == NONE
    for member, own, said in zip(rows.members, logits, rows.said, strict=True):
        clean = float(np.mean((said == rows.truth)[plain])) if plain.any() else 1.0
        for attack in dict.fromkeys(kinds[~plain] if (~plain).any() else kinds):
            under = kinds == attack
            found = fingerprint(member, attack, "", rows.classes, rows.truth[under], own[under], own[under])
            entries.append(Entry.model_validate(asdict(found) | {"accuracy_drop": round(clean - found.accuracy, 4)}))
    return entries
