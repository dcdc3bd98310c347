"""`outputs`: what the classifiers of an audit, a PMU run or a fusion run say of new data, for a reasoner to judge."""

from pathlib import Path

import polars as pl

from evidencekit.classifiers import stored
from evidencekit.classifiers.framework import load_tensorflow
from evidencekit.classifiers.pmu.images import SUFFIXES
from evidencekit.ensembles import Outputs
from evidencekit.errors import InputError
from evidencekit.readers import find_files
from evidencekit.runs import AUDIT, DETECTORS, FUSION, PMU, PMU_MODELS, RunFolder
from evidencekit.saving import replacing
from evidencekit.tables.casting import load_rows, log_repairs
from evidencekit.tables.reading import read_all
from evidencekit.tables.spec import Spec
from evidencekit.workflows.arguments import PathLike, Paths, as_paths
from evidencekit.workflows.pmu import seen_by


def outputs(run: PathLike, data: Paths, out: PathLike | None = None, *, overwrite: bool = False) -> pl.DataFrame:
    """A row for each row or event in `data`, in order. Its `origin` says which."""
    stages = RunFolder(Path(run)).stages()
    if not {AUDIT, PMU, FUSION} & stages.keys():
        raise InputError(f"{run} holds no classifiers; give a folder from `robustness`, `pmu train` or `fusion train`.")
    if out is not None and (Path(out).suffix.lower() != ".csv" or (Path(out).exists() and not overwrite)):
        raise InputError(f"{out} is not a new CSV file; give --out another name, or add --overwrite to replace it.")
    read = [] if out is None else find_files(as_paths(data), SUFFIXES if PMU in stages else ())
    if out is not None and Path(out).resolve() in map(Path.resolve, read):
        raise InputError(f"{out} is one of the files to read; give --out a name outside them.")
    frame = (_of_rows if AUDIT in stages else _of_events if PMU in stages else _of_windows)(Path(run), data)
    if out is not None:
        with replacing(Path(out)) as scratch:
            frame.write_csv(scratch)
    return frame


def _of_rows(run: Path, data: Paths) -> pl.DataFrame:
    load_tensorflow(onednn=False)
    from evidencekit.classifiers.tabular.ensemble import TableEnsemble

    ensemble = TableEnsemble.load(run / DETECTORS)
    spec = Spec.model_validate(ensemble.contents.spec)
    rows, repairs = load_rows(read_all(as_paths(data), spec), spec, labelled=False)
    log_repairs(repairs)
    made = ensemble.outputs(pl.DataFrame(dict(rows.values)), rows.ids().to_frame("origin"))
    return made.marked(stored.models_identity(AUDIT, made.members, run / DETECTORS), spec.simulated)


def _of_events(run: Path, data: Paths) -> pl.DataFrame:
    classifier, _, pictures, seen = seen_by(run, data)
    about, members = pl.DataFrame({"origin": [picture.source for picture in pictures]}), tuple(classifier.members)
    made = Outputs(members, classifier.classes, classifier.probabilities(seen), seen.measurements, about)
    named = stored.models_identity(PMU, members, run / PMU_MODELS)
    return made.marked(named, any(picture.simulated for picture in pictures))


def _of_windows(run: Path, data: Paths) -> pl.DataFrame:
    from evidencekit.workflows.fusion_run import FusionDetector

    return FusionDetector(run).outputs(data)
