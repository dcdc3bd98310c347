"""`explain`: choose the cases, explain each, and draw the page."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from evidencekit.errors import InputError
from evidencekit.explainers.alignment import heat_features
from evidencekit.explainers.surrogate import Heat, Surrogate, check_tree, fit_tree
from evidencekit.progress import log
from evidencekit.tables.encoder import Encoded
from evidencekit.tables.splits import TEST, TRAIN
from evidencekit.workflows.building import PathLike, Paths, as_paths
from evidencekit.workflows.detector import Detector
from evidencekit.workflows.evaluation import Evaluation

if TYPE_CHECKING:
    from evidencekit.explainers.explanation import Explanation


def explain(
    run: PathLike | Detector,
    data: Paths = (),
    *,
    rows: Sequence[int] = (),
    cases: Sequence[str] = (),
    top: int = 10,
    false_alarm_rate: float | None = None,
    report: PathLike | None = None,
    model: PathLike | None = None,
) -> list[Explanation]:
    """Explain cases of `data`, or else of the run's own rows, and with `report` write them as a page.

    `rows` count from 1 and go with one file; `cases` are ids as `predict` gives them. With neither, the `top` surest
    cases are explained, taking each verdict in turn and attacks first.
    """
    detector = Detector.of(run, model)
    budget, paths = detector.budget(false_alarm_rate), as_paths(data)
    if top < 1:
        raise InputError(f"There is no top {top} to explain; give 1 or more.")
    if report is not None:
        _check_target(Path(report))
    encoded = detector.encode(detector.read(paths)) if paths else detector.stored[0]
    if len(rows) or len(cases):
        index = _named(encoded, rows, cases)
    else:
        pool = np.arange(len(encoded.rows))
        if not paths:
            pool = detector.sample(encoded, pool[detector.stored[1] == TEST], detector.tuned.preset.scored)[0]
        index = _surest(detector, encoded, pool, top, budget)

    from evidencekit.explainers.explanation import explain_cases

    explanations = explain_cases(
        detector.reasoner,
        detector.log_odds,
        surrogate(detector).tree,
        detector.encoder.cases(encoded, index),
        detector.verdicts(encoded, index, budget),
        detector.spec.modality_weights,
    )
    if report is not None:
        _write_page(detector, explanations, budget, Path(report))
    return explanations


def _named(encoded: Encoded, rows: Sequence[int], cases: Sequence[str]) -> np.ndarray:
    about, ids = encoded.rows.about, encoded.rows.ids()
    if len(rows) and about["source"].n_unique() > 1:
        raise InputError(f"--row goes with one table; give one file, or name the case in full, as --case {ids[0]}.")
    wanted = [f"{about['source'][0]}:{row}" for row in rows] + list(cases)
    index = pl.Series(wanted).replace_strict(ids, np.arange(len(ids)), default=None)
    if index.has_nulls():
        missing = wanted[index.is_null().arg_true()[0]]
        raise InputError(f"There is no case {missing}; give a row or an id from {ids[0]} to {ids[-1]}.")
    return index.to_numpy()


def _surest(detector: Detector, encoded: Encoded, pool: np.ndarray, top: int, budget: float | None) -> np.ndarray:
    if len(pool) <= top:
        return pool
    log.info("Explaining the %d surest of %s cases; --row or --case picks others.", top, f"{len(pool):,}")
    probabilities, answers = detector.judge(encoded, pool, budget)
    kinds = [answer.kind for answer in detector.decision.answers]
    ranked = pl.DataFrame({"at": pool, "pattern": encoded.pattern[pool], "answer": answers}).with_columns(
        confidence=probabilities[np.arange(len(pool)), answers],
        urgency=np.array([["attack", "fault", "benign"].index(kind) for kind in kinds])[answers],
    )
    ranked = ranked.sort("confidence", descending=True, maintain_order=True)
    ranked = ranked.with_columns(repeat=pl.int_range(pl.len()).over("pattern"))
    ranked = ranked.with_columns(turn=pl.int_range(pl.len()).over("answer", "repeat"))
    # One benign case is shown for contrast, and the rest only if nothing else is left.
    spare = (pl.col("urgency") == 2) & (pl.col("turn") > 0)
    chosen = ranked.sort("repeat", spare, "turn", "urgency", maintain_order=True).head(top)
    return chosen.sort("urgency", "turn", maintain_order=True)["at"].to_numpy()


def surrogate(detector: Detector) -> Surrogate:
    """The run's tree. It is fitted on training prompts when first wanted, and checked on test prompts."""

    def fit() -> Surrogate:
        most = detector.tuned.preset.mapped
        log.info("Fitting the surrogate tree")
        heat, verdicts, cases = _mapped(detector, TRAIN, most)
        # By the square root, so that the commonest benign prompts do not outweigh every attack.
        tree = fit_tree(heat, verdicts, np.sqrt(cases), detector.built.seed)
        return check_tree(tree, *_mapped(detector, TEST, max(1, most // 2)))

    return detector.cached("surrogate", {}, Surrogate, fit)


def _mapped(detector: Detector, side: int, most: int) -> tuple[list[Heat], list[str], np.ndarray]:
    """For a sample of one split's prompts: the heatmap features, the model's verdict, and the cases it stands for."""
    from evidencekit.explainers.explanation import case_heatmaps

    encoded, sides = detector.stored
    index, weights = detector.sample(encoded, np.flatnonzero(sides == side), most)
    _, first, which = np.unique(encoded.pattern[index], return_index=True, return_inverse=True)
    cases = detector.encoder.cases(encoded, index[first])
    maps = case_heatmaps(detector.reasoner, cases, detector.spec.modality_weights)
    verdicts = [detector.decision.labels[answer] for answer in detector.judge(encoded, index[first], None)[1]]
    heat: list[Heat] = [heat_features(heatmaps, case.evidence) for heatmaps, case in zip(maps, cases, strict=True)]
    return heat, verdicts, np.bincount(which, weights)


def _check_target(path: Path) -> None:
    if path.is_dir() or (path.exists() and path.suffix.lower() not in (".html", ".htm")):
        raise InputError(f"{path} exists and is not a page; give --report a file name that ends in .html.")


def _write_page(detector: Detector, explanations: Sequence[Explanation], budget: float | None, path: Path) -> None:
    from evidencekit.explainers.page import render_page

    evaluated = detector.folder.holds("evaluate", {"false-alarm rate": budget})
    page = render_page(
        explanations,
        surrogate(detector),
        model=detector.tuned.preset.model,
        summary=detector.built.summary,
        evaluation=detector.folder.read("evaluation.json", Evaluation) if evaluated else None,
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
        (Path(scratch) / path.name).write_text(page, encoding="utf-8")
        (Path(scratch) / path.name).replace(path)
