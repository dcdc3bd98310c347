"""`build`: tables in, an evidence-QA dataset and its fitted encoder out."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from evidencekit.cases import Decision
from evidencekit.errors import InputError
from evidencekit.presets import Preset, find_preset
from evidencekit.progress import log
from evidencekit.qa_builders.dataset import class_decision, dataset_lines, write_dataset
from evidencekit.qa_builders.prepare import prepare
from evidencekit.qa_builders.summary import Summary, summarise
from evidencekit.readers import find_files
from evidencekit.runs import SPEC, RunFolder, file_hash, lies_in, write_json
from evidencekit.tables.benign import fit_benign
from evidencekit.tables.encoder import Encoded, Encoder, fit_encoder
from evidencekit.tables.novelty import fit_novelty
from evidencekit.tables.rows import Rows
from evidencekit.tables.signal import chance_auc
from evidencekit.tables.spec import BY_FOLDER, Label, Spec, load_spec
from evidencekit.tables.splits import TRAIN, VALIDATION
from evidencekit.workflows.arguments import PathLike, Paths, as_list, as_paths, check_seed

_FEWEST_TRAINING_ROWS = 10


@dataclass(frozen=True)
class Built:
    """What `build.json` holds. Later stages read the spec here, so that `spec.toml` is the user's to edit."""

    spec: dict[str, Any]
    decision: Decision
    seed: int
    summary: Summary


def stored_rows(folder: RunFolder, encoder: Encoder) -> tuple[Encoded, np.ndarray]:
    """The rows that a run was built from, and the split of each."""
    rows, side = Rows.load(folder.path / "rows.parquet")
    return encoder.encode(rows), side


def build(
    data: Paths,
    out: PathLike,
    *,
    label: str | None = None,
    spec: PathLike | Spec | None = None,
    benign: str | Sequence[str] = (),
    group: str | None = None,
    test: Paths = (),
    seed: int = 0,
    preset: str | Preset = "cpu",
    model: PathLike | None = None,
    overwrite: bool = False,
    check: Callable[[], None] = lambda: None,
) -> Summary:
    """Write the dataset and `spec.toml` to the run folder `out`. `preset` and `model` become the defaults of `tune`.

    A run that is already tuned keeps its own preset and model.
    `check` is called once the data has been read and found sound, and before the long work starts.
    """
    check_seed(seed)
    folder, settings = RunFolder(Path(out)), find_preset(preset, model)
    given = given_spec(spec, label, group)
    given = given.but(token_budget=given.token_budget or settings.token_budget)
    benign = as_list(benign)
    files, tests = (files_outside(folder, paths) for paths in (as_paths(data), as_paths(test)))

    def make(scratch: Path) -> None:
        prepared = prepare(files, tests, given, benign, seed)
        side = prepared.split.side
        trained = check_enough(side)
        check()
        log.info("Choosing evidence on %s training rows", f"{trained:,}")
        rows, train, decision = prepared.rows, side == TRAIN, class_decision(prepared)
        usual = fit_benign(rows, train & rows.labelled(prepared.spec.of_kind("benign")), prepared.spec)
        import_module("sklearn.cluster")  # Two threads that import it at once could each find it half made.
        with ThreadPoolExecutor(1) as beside:
            saved = beside.submit(rows.save, scratch / "rows.parquet", side)
            novelty = beside.submit(fit_novelty, rows, train, side == VALIDATION, prepared.spec, usual, seed)
            encoder = fit_encoder(rows, train, prepared.split.units, prepared.spec, usual, seed)
            encoded = encoder.encode(rows)
            summary = summarise(prepared, encoder, encoded, chance_auc(encoder, encoded, side, decision, seed))
            lines = dataset_lines(decision, encoder, encoded, side, prepared.spec.answer)
            write_dataset(scratch / "dataset", lines)
            saved.result()
        (scratch / SPEC).write_text(prepared.spec.to_toml(), encoding="utf-8")
        write_json(scratch / "encoder.json", encoder)
        write_json(scratch / "novelty.json", novelty.result())
        write_json(
            scratch / "build.json", Built(prepared.spec.model_dump(exclude_defaults=True), decision, seed, summary)
        )

    inputs = table_inputs(files, tests, given, benign, paths=True) | {"seed": seed}
    if "build" in folder.stages() and not overwrite:
        inputs |= _equivalents(folder, inputs, given)
    folder.ensure("build", inputs, make, overwrite, preset=settings)
    if "tune" not in folder.stages():
        folder.remember(preset=settings)
    built = folder.read("build.json", Built)
    folder.restore(SPEC, lambda: Spec.model_validate(built.spec).to_toml())
    return built.summary


def check_enough(side: np.ndarray) -> int:
    """The number of training rows."""
    if (trained := int(np.sum(side == TRAIN))) < _FEWEST_TRAINING_ROWS:
        raise InputError(
            f"Only {trained} distinct labelled rows are left to train on, "
            f"and it takes {_FEWEST_TRAINING_ROWS} or more; add more rows."
        )
    return trained


def table_inputs(
    files: list[Path], tests: list[Path], spec: Spec, benign: list[str], paths: bool = False
) -> dict[str, Any]:
    """What makes two runs' data the same: each file's hash, and its name if labels or groups come from it.

    With `paths`, each file's own comes first.
    """
    named = spec.group == BY_FOLDER or (spec.label is not None and spec.label.column is None)

    def identity(file: Path) -> list[str]:
        return [*[str(file)] * paths, file_hash(file), *(file.absolute().parts[-2:] if named else ())]

    return {
        "data": list(map(identity, files)),
        "test files": list(map(identity, tests)),
        "spec": spec.model_dump(by_alias=True, exclude_defaults=True),
        "benign values": benign,
    }


def built_from(paths: list[Path], hashes: Sequence[str]) -> list[str]:
    """A note, if any of these files is one that a run was built from."""
    files = find_files(paths) if paths else []
    seen = ", ".join(str(file) for file in files if file.is_file() and file_hash(file) in hashes)
    return [f"The run was built from {seen}, so these figures can include its training rows."] * bool(seen)


def _equivalents(folder: RunFolder, inputs: dict[str, Any], given: Spec) -> dict[str, Any]:
    """The run's recorded inputs that `inputs` only put another way: files by other paths, or the spec that it wrote."""
    made = folder.stages()["build"]["inputs"]
    same = [key for key in ("data", "test files") if [f[1:] for f in inputs[key]] == [f[1:] for f in made[key]]]
    if given.model_dump(exclude_defaults=True) == folder.read("build.json", Built).spec:
        same += ["spec"] if inputs["benign values"] else ["spec", "benign values"]
    return {key: made[key] for key in same}


def given_spec(spec: PathLike | Spec | None, label: str | None, group: str | None) -> Spec:
    """An option wins over the spec."""
    given = spec if isinstance(spec, Spec) else Spec() if spec is None else load_spec(Path(spec))
    if label is not None:
        kept = given.label.model_dump(include={"skip"}, exclude_defaults=True) if given.label else {}
        given = given.but(label=Label(column=label, **kept))
    return given if group is None else given.but(group=group)


def files_outside(folder: RunFolder, paths: list[Path]) -> list[Path]:
    """The files under `paths`, less the run's own: it may lie inside a folder of data."""
    own, files = folder.files(), find_files(paths) if paths else []
    if pipes := [file for file in files if not file.is_file()]:
        raise InputError(f"{pipes[0]} is a pipe, and a run has to read its data twice; save it as a file first.")
    named = set(paths)
    return [file for file in files if file in named or not lies_in(file, own)]
