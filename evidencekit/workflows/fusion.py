"""`fusion train` and `fusion predict`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from evidencekit.classifiers.fusion.figures import Findings
from evidencekit.classifiers.fusion.sizes import SIZES
from evidencekit.errors import InputError
from evidencekit.explainers.topology import Topology, load_topology
from evidencekit.llm.calibration import check_budget
from evidencekit.progress import counted, log
from evidencekit.qa_builders.dataset import class_decision
from evidencekit.qa_builders.prepare import Prepared, prepare
from evidencekit.runs import FOR_REASONER, FUSION, FUSION_MODEL, REPORT, SPEC, RunFolder, file_hash, write_json
from evidencekit.saving import check_page, write_text
from evidencekit.tables.casting import repair_notes
from evidencekit.tables.spec import Spec
from evidencekit.tables.splits import SPLITS
from evidencekit.workflows.arguments import PathLike, Paths, as_list, as_paths, check_range, check_seed
from evidencekit.workflows.building import check_enough, files_outside, given_spec, table_inputs

if TYPE_CHECKING:
    from evidencekit.classifiers.fusion.study import Study
    from evidencekit.classifiers.fusion.wiring import Wiring
    from evidencekit.workflows.fusion_run import FusionDetector, FusionVerdict

WINDOW, STAGED_WINDOW = 12, 24
"""Rows. A simulated stage lasts up to 24."""
_FINDINGS, _MOST_LISTED = "fusion.json", 100


def fusion_train(
    out: PathLike,
    data: Paths = (),
    *,
    label: str | None = None,
    spec: PathLike | Spec | None = None,
    benign: str | Sequence[str] = (),
    group: str | None = None,
    test: Paths = (),
    topology: PathLike | None = None,
    size: str = "compact",
    bert: PathLike | None = None,
    window: int | None = None,
    effort: float = 1.0,
    false_alarm_rate: float | None = None,
    episodes: int | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> Findings:
    """Train and test a detector on tables and the streams beside them. Without `data`, staged threats are simulated.

    `window` is in rows of one entity. `bert` is a pretrained BERT to start from, by hub name or folder.
    """
    check_seed(seed)
    check_budget(false_alarm_rate)
    check_range("window", window, 1, 256)
    check_range("effort", effort, 0.001, 100)
    check_range("episodes", episodes, 12, 5000)
    if size not in SIZES:
        raise InputError(f"There is no size {size!r}; choose from {', '.join(SIZES)}.")
    folder, truth, named = RunFolder(Path(out)), None, None if bert is None else str(bert)
    files, tests = (files_outside(folder, as_paths(paths)) for paths in (data, test))
    if files and episodes:
        raise InputError("--episodes is for simulated data; give it or files, not both.")
    if not files:
        if label or spec or benign or group or tests or topology:
            raise InputError("No data was given; name your files, or leave out the options that describe them.")
        files, spec, topology, truth = _simulated(folder, seed, episodes, overwrite)
        window = window or STAGED_WINDOW
    given, graph = given_spec(spec, label, group), load_topology(Path(topology)) if topology else None

    def make(scratch: Path) -> None:
        prepared = prepare(files, tests, given, as_list(benign), seed, messages=True)
        study = study_of(prepared, graph, size, window, named, effort, seed)
        strikes = None if truth is None else strike_rows(prepared, truth)
        _train(scratch, study, prepared, strikes, size, effort, false_alarm_rate, seed)

    inputs = table_inputs(files, tests, given, as_list(benign)) | {
        "topology": topology and file_hash(Path(topology)),
        "false-alarm rate": false_alarm_rate,
    }
    settings = {"size": size, "bert": named, "window": window, "effort": effort, "seed": seed}
    folder.ensure(FUSION, inputs | settings, make, overwrite, false_alarm_rate=false_alarm_rate)
    folder.restore(REPORT, lambda: _page(folder))
    return folder.read(_FINDINGS, Findings)


def _page(folder: RunFolder) -> str:
    from evidencekit.classifiers.fusion.report import render_findings

    return render_findings(folder.read(_FINDINGS, Findings))


def _simulated(
    folder: RunFolder, seed: int, episodes: int | None, overwrite: bool
) -> tuple[list[Path], Path, Path, pl.DataFrame]:
    """The files, spec, topology and truth of the staged testbed, which the run keeps."""
    from evidencekit.testbed.staged import STAGED_EPISODES, simulate_staged

    def make(scratch: Path) -> None:
        log.info("Simulating %s", counted(episodes or STAGED_EPISODES, "episode"))
        simulate_staged(seed, episodes or STAGED_EPISODES).save(scratch / "microgrid")

    folder.check_kind(FUSION)
    if folder.stages().keys() & {FUSION, "simulate"} == {FUSION} and not overwrite:
        raise InputError(
            f"{folder.path} holds a run on other data; use another folder, or add --overwrite to replace it."
        )
    folder.ensure("simulate", {"seed": seed, "staged episodes": episodes or STAGED_EPISODES}, make, overwrite)
    grid = folder.path / "microgrid"
    truth = pl.read_json(grid / "truth.json", infer_schema_length=None)
    return sorted((grid / "streams").glob("*.csv")), grid / SPEC, grid / "topology.json", truth


def strike_rows(prepared: Prepared, truth: pl.DataFrame) -> np.ndarray:
    """Whether each simulated row is at or after a strike on its host."""
    strike = pl.col("strike").str.to_datetime("%Y-%m-%dT%H:%M:%SZ").dt.epoch("s")
    strikes = truth.select(strike, group=pl.col("episode").cast(pl.String), entity="host")
    joined = prepared.rows.about.join(strikes, ["group", "entity"], "left", maintain_order="left")
    return (joined["time"] >= joined["strike"]).fill_null(False).to_numpy()


def study_of(
    prepared: Prepared,
    topology: Topology | None,
    size: str = "compact",
    window: int | None = None,
    bert: str | None = None,
    effort: float = 1.0,
    seed: int = 0,
) -> Study:
    from evidencekit.classifiers.fusion.study import Material, choose_study

    spec, side = prepared.spec, prepared.split.side
    check_enough(side)
    # Rows without a time or an entity may be sorted by class, and their neighbours would then give the label away.
    if not (spec.time or spec.entity) and (window or 1) > 1:
        raise InputError("--window needs rows that follow one another; set `time` or `entity` in the spec.")
    window = window or (WINDOW if spec.time or spec.entity else 1)
    wiring = _wiring(topology, prepared) if topology else None
    material = Material(prepared.rows, side, spec, class_decision(prepared), SIZES[size], window, wiring, bert)
    return choose_study(material, effort, seed)


def _wiring(topology: Topology, prepared: Prepared) -> Wiring:
    from evidencekit.classifiers.fusion.wiring import fit_wiring

    if not (prepared.spec.time and prepared.spec.entity):
        raise InputError("--topology needs rows with a time and an entity; set both in the spec, or leave it out.")
    entities = prepared.rows.entities[0].to_list()
    found = {name: next(filter(None, map(topology.find, [name, *name.split("/")])), None) for name in entities}
    nodes = {name: node.id for name, node in found.items() if node}
    if lacking := [name for name in entities if name not in nodes]:
        prepared.notes.append(f"Not in the topology, so without neighbours: {', '.join(lacking[:10])}.")
    return fit_wiring(topology.graph, nodes)


def _train(
    scratch: Path,
    study: Study,
    prepared: Prepared,
    strikes: np.ndarray | None,
    size: str,
    effort: float,
    budget: float | None,
    seed: int,
) -> None:
    from evidencekit.classifiers.fusion.baselines import affordable, boosting
    from evidencekit.classifiers.fusion.detector import identity_of
    from evidencekit.classifiers.fusion.trial import Trial

    spec, layout, side = prepared.spec, study.contents.layout, prepared.split.side
    log.info("Training on %s of %s", counted(len(study.lesson.train), "window"), ", ".join(layout.encoders))
    fusion, test = study.train(effort, seed), Trial(study, prepared.rows, prepared.split, spec, strikes)
    log.info("Testing, beside gradient boosting")
    judge = test.judge(fusion)
    judged, majority = judge(test.index), np.tile(study.contents.shares, (len(test.index), 1))
    notes = [*prepared.notes, *study.notes]
    notes += [f"Left out as a leak: {leak.name} ({leak.reason})." for leak in prepared.leaks]
    notes += repair_notes(prepared.repairs)
    if texts := [name for one in layout.modalities for name in one.texts]:
        notes.append(f"Read as text: {', '.join(texts)}. Ignore any that is written after the event.")
    if not fusion.contents.signal:
        notes.append("Warning: on validation the detector does no better than chance, so every verdict needs review.")
    if len(fitted := affordable(study.lesson)) < len(study.lesson.train):
        notes.append(f"To save time, boosting was fitted on {len(fitted):,} of the training windows.")
    warnings, timelines = test.warnings(judge) if spec.time or spec.entity else (None, [])
    found = Findings(
        spec.simulated,
        prepared.split.method,
        {name: int(np.sum(side == at)) for at, name in enumerate(SPLITS)},
        layout.window,
        size,
        sum(weights.numel() for weights in fusion.network.parameters()),
        layout.encoders,
        budget,
        test.scored(judged.probabilities, fusion.contents.calibration.alarm_threshold(budget)),
        test.scored(judged.probabilities),
        {name: test.scored(own) for name, own in judged.alone.items()},
        {"boosting": test.scored(boosting(study.lesson, fitted, test.index, seed)), "majority": test.scored(majority)},
        test.weights(judged.weights),
        warnings,
        timelines,
        [answer.label for answer in study.contents.decision.answers if answer.kind != "attack"],
        notes,
    )
    fusion.save(scratch / FUSION_MODEL)
    (scratch / FOR_REASONER).mkdir()
    named = identity_of(scratch / FUSION_MODEL)
    test.for_reasoner(judge).marked(named, spec.simulated).write_csv(scratch / FOR_REASONER / "outputs.csv")
    (scratch / SPEC).write_text(spec.to_toml(), encoding="utf-8")
    write_json(scratch / _FINDINGS, found)


def fusion_predict(
    run: PathLike | FusionDetector,
    data: Paths,
    *,
    false_alarm_rate: float | None = None,
    report: PathLike | None = None,
) -> list[FusionVerdict]:
    """A verdict on the window that ends in each row, in the order read. `report` is a page of its alarms."""
    from evidencekit.classifiers.fusion.alarms import Watch
    from evidencekit.workflows.fusion_run import FusionDetector

    if report is not None:
        check_page(Path(report))
    detector = run if isinstance(run, FusionDetector) else FusionDetector(run)
    budget, rows = detector.budget(false_alarm_rate), detector.read(data)
    index = np.arange(len(rows))
    watch = Watch(rows, index, detector.judge(rows, index), detector.decision)
    if report is not None:
        from evidencekit.classifiers.fusion.report import render_alarms

        alarms = sorted(watch.alarms(), key=lambda alarm: -watch.risk[alarm.inside].max())
        peaks = [(one, watch.outlooks[one.inside[watch.risk[one.inside].argmax()]]) for one in alarms[:_MOST_LISTED]]
        timelines = [watch.timeline(alarm, peak.label) for alarm, peak in peaks]
        write_text(Path(report), render_alarms(timelines, len(alarms), len(rows), detector.spec.simulated))
    return detector.verdicts(rows, index, watch.judged, budget, watch.outlooks)
