"""`explain`: find the incidents or the cases that are named, explain each, and write what is asked for."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from evidencekit.cases import Verdict, case_ids
from evidencekit.ensembles import NONE
from evidencekit.errors import InputError
from evidencekit.explainers.explanation import Explanation
from evidencekit.explainers.faithfulness import ABLATION, GRADIENTS
from evidencekit.explainers.incidents import REVIEW, Incident, find_incidents, leading
from evidencekit.explainers.threat_reports import ThreatReport
from evidencekit.explainers.topology import load_topology
from evidencekit.progress import counted, log
from evidencekit.runs import NO_EVIDENCE
from evidencekit.tables.encoder import Encoded
from evidencekit.tables.splits import TEST
from evidencekit.workflows.arguments import PathLike, Paths, as_list, as_paths
from evidencekit.workflows.baseline import Baseline
from evidencekit.workflows.detector import Detector
from evidencekit.workflows.ensemble_reasoner import EnsembleReasoner
from evidencekit.workflows.ensemble_reports import Judged
from evidencekit.workflows.ensemble_run import is_ensemble_run
from evidencekit.workflows.kinds import open_any
from evidencekit.workflows.outputs import check_outputs, write_beside, write_page

_ATTRIBUTIONS = {"ablation": ABLATION, "gradients": GRADIENTS}
_PRINTED, _ANOMALIES_SHOWN = 10, 50


def explain(
    run: PathLike | Detector | EnsembleReasoner,
    data: Paths = (),
    *,
    rows: Sequence[int] = (),
    cases: str | Sequence[str] = (),
    top: int | None = None,
    review: bool = False,
    topology: PathLike | None = None,
    attribution: str | Sequence[str] = (),
    generate: bool = False,
    false_alarm_rate: float | None = None,
    report: PathLike | None = None,
    figure: PathLike | None = None,
    ocsf: PathLike | None = None,
    model: PathLike | None = None,
) -> list[Explanation] | list[ThreatReport]:
    """Explain the `top` incidents of `data`, or else of the run's test split, each by its surest alert.

    `rows` and `cases` name cases in place of those: rows of one file from 1, or ids as `predict` gives them.
    `top` is by default 10, the preset's number for a `report`, and every incident for `ocsf`.
    With `review`, stretches of rows that raise no alert but need review are explained in place of the incidents.
    A run over an ensemble gives a threat report on each of the gravest signals.
    """
    paths, methods, cases = as_paths(data), as_list(attribution), as_list(cases)
    _check(top, methods)
    check_outputs(report, figure, ocsf)
    if is_ensemble_run(run):
        if topology is not None:
            raise InputError("A run over an ensemble names no assets; leave out --topology.")
        judged, scope = _judged(EnsembleReasoner.of(run, model), paths, false_alarm_rate, rows, cases)
        picked = _named(judged.signals.outputs.about, rows, cases).tolist()
        usual = len(judged.verdicts) if ocsf else judged.reasoner.tuned.preset.shown if report else _PRINTED
        picked = picked or judged.gravest(top or usual, review)
        reports = judged.reports(picked, [_ATTRIBUTIONS[name] for name in methods], generate)
        if report is not None:
            judged.write_page(reports, Path(report), f"In {scope}.")
        write_beside(reports, [one for one in reports if one.verdict.severity != NONE], figure, ocsf)
        return reports
    opened = open_any(run, model)
    if not isinstance(opened, Detector | Baseline):
        raise InputError(NO_EVIDENCE.format(opened.folder.path))
    budget = opened.budget(false_alarm_rate)
    if isinstance(opened, Baseline) and (methods or generate):
        raise InputError("A run made from a baseline has no language model; drop --generate and --attribution.")
    mapped = None if topology is None else load_topology(Path(topology))
    encoded, pool, scope = _scope(opened, paths)

    incidents: list[Incident] = []
    if named := bool(len(rows) or len(cases)):
        index = _named(encoded.rows.about, rows, cases)
        verdicts = opened.verdicts(encoded, index, budget)
    else:
        verdicts = opened.verdicts(encoded, pool, budget)
        incidents = find_incidents(encoded.rows, pool, verdicts)
        shown = opened.preset.shown if isinstance(opened, Detector) else _ANOMALIES_SHOWN
        chosen = _chosen(incidents, top or (len(incidents) if ocsf else shown if report else _PRINTED), review, scope)
        if not chosen and not review and isinstance(opened, Detector):
            log.info("Explaining the row that the model is least sure of.")
            chosen = [min(verdicts, key=lambda verdict: verdict.confidence).id]
        index = _named(encoded.rows.about, (), chosen)
        verdicts = [verdicts[at] for at in np.searchsorted(pool, index)]

    explanations = _explained(opened, encoded, index, verdicts, budget, methods, generate) if len(index) else []
    of_case = {incident.case: incident for incident in incidents if (incident.kind == REVIEW) == review}
    explanations = [replace(one, topology=mapped, incident=of_case.get(one.verdict.id)) for one in explanations]
    if report is not None:
        write_page(opened, explanations, incidents, "" if named else f"In {scope}.", budget, Path(report))
    write_beside(explanations, [one for one in explanations if one.incident or named], figure, ocsf)
    return explanations


def _chosen(found: Sequence[Incident], top: int, review: bool, scope: str) -> list[str]:
    incidents, doubted = ([one for one in found if (one.kind == REVIEW) == side] for side in (False, True))
    log.info("Found %s in %s.", counted(len(incidents), "incident"), scope)
    if doubted:
        rows = counted(sum(one.alerts for one in doubted), "row")
        log.info("For review, though they raise no alert: %s.%s", rows, " --review explains those." * (not review))
    wanted = doubted if review else incidents
    if len(wanted) > top:
        log.info("Explaining %s; --top, --row or --case picks others.", f"{top:,}")
    return [incident.case for incident in leading(wanted, top)]


def _check(top: int | None, methods: Sequence[str]) -> None:
    if top is not None and top < 1:
        raise InputError(f"There is no top {top} to explain; give 1 or more.")
    if unknown := [name for name in methods if name not in _ATTRIBUTIONS]:
        raise InputError(f"There is no attribution {unknown[0]!r}; choose {' or '.join(_ATTRIBUTIONS)}.")


def _judged(
    reasoner: EnsembleReasoner,
    paths: list[Path],
    false_alarm_rate: float | None,
    rows: Sequence[int],
    cases: Sequence[str],
) -> tuple[Judged, str]:
    """The verdicts on the files, or else on the named cases or a sample of the test split; and that in words."""
    budget = reasoner.budget(false_alarm_rate)
    if paths:
        signals = reasoner.read(paths)
        scope = f"{counted(len(signals.outputs), 'signal')} of {', '.join(map(str, paths))}"
    else:
        signals, side = reasoner.stored
        test = np.random.default_rng(reasoner.built.seed).permutation(np.flatnonzero(side == TEST))
        named = _named(signals.outputs.about, rows, cases)
        index = named if len(named) else test[: reasoner.tuned.preset.scored // 4]
        signals, scope = signals.take(np.unique(index)), f"{counted(len(index), 'signal')} of the run's own"
    # The run's own signals are picked from here and there, so no window runs across them.
    return Judged(reasoner, signals, reasoner.verdicts(signals, budget, None if paths else 1), budget), scope


def _scope(opened: Detector | Baseline, paths: list[Path]) -> tuple[Encoded, np.ndarray, str]:
    """The rows, those of them in which to look for incidents, and that in words."""
    if paths:
        tables = opened.read(paths)
        encoded = opened.encode(tables)
        name = tables[0].source if len(tables) == 1 else f"{len(tables)} files"
        return encoded, np.arange(len(encoded.rows)), f"{counted(len(encoded.rows), 'row')} of {name}"
    if isinstance(opened, Baseline):
        raise InputError("A run made from a baseline keeps no rows; give the files to explain.")
    encoded, side = opened.stored
    test = np.flatnonzero(side == TEST)
    prompts = pl.Series(encoded.pattern[test]).is_first_distinct().cum_sum().to_numpy()
    pool = test[prompts <= opened.preset.scored]
    return encoded, pool, f"the {'first ' * (len(pool) < len(test))}{counted(len(pool), 'row')} of the test split"


def _named(about: pl.DataFrame, rows: Sequence[int], cases: Sequence[str]) -> np.ndarray:
    ids = case_ids(about)
    if not len(rows) and not len(cases):
        return np.zeros(0, int)
    if len(rows) and about["source"].n_unique() > 1:
        raise InputError(f"--row goes with one table; give one file, or name the case in full, as --case {ids[0]}.")
    wanted = [f"{about['source'][0]}:{row}" for row in rows] + list(cases)
    index = pl.Series(wanted, dtype=pl.String).replace_strict(ids, np.arange(len(ids)), default=None)
    if index.has_nulls():
        missing = wanted[index.is_null().arg_true()[0]]
        raise InputError(f"There is no case {missing}; give a row or an id from {ids[0]} to {ids[-1]}.")
    return index.to_numpy()


def _explained(
    opened: Detector | Baseline,
    encoded: Encoded,
    index: np.ndarray,
    verdicts: Sequence[Verdict],
    budget: float | None,
    methods: Sequence[str],
    generate: bool,
) -> list[Explanation]:
    if isinstance(opened, Baseline):
        found = opened.departures(encoded, index, budget)
        return [Explanation(verdict, *departure) for verdict, departure in zip(verdicts, found, strict=True)]
    from evidencekit.workflows.reasons import give_reasons

    attributions = [_ATTRIBUTIONS[name] for name in methods]
    return give_reasons(opened, opened.encoder.cases(encoded, index), verdicts, budget, attributions, generate)
