"""`pq classify --reasoner`: a verdict on each window of a recording, and the page that explains the gravest."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from evidencekit.classifiers.power_quality.apart import probabilities_apart
from evidencekit.classifiers.power_quality.ensemble import identity, read_contents
from evidencekit.classifiers.power_quality.events import find_events
from evidencekit.classifiers.power_quality.labels import holds_wave
from evidencekit.classifiers.power_quality.measurements import cycle_rms
from evidencekit.classifiers.power_quality.outputs import measurements_of
from evidencekit.ensembles import Outputs
from evidencekit.errors import InputError
from evidencekit.progress import counted
from evidencekit.threats import EnsembleVerdict
from evidencekit.workflows.ensemble_reasoner import EnsembleReasoner
from evidencekit.workflows.ensemble_reports import Judged

if TYPE_CHECKING:
    from evidencekit.workflows.pq_classification import Classification

_EXPLAINED = 6


def check_match(reasoner: EnsembleReasoner, ensemble: Path) -> None:
    contents, layout = read_contents(ensemble), reasoner.built.layout
    if not set(layout.members) <= set(contents.members) or set(layout.classes) != set(contents.classes):
        raise InputError(
            f"{reasoner.folder.path} reasons over other members or classes than this ensemble has; give --ensemble "
            "the one that it was built for, or build a reasoner from `pq outputs`."
        )
    reasoner.check_identity(identity(ensemble))


def probabilities_beside(reasoner: EnsembleReasoner, ensemble: Path, windows: np.ndarray) -> np.ndarray:
    """The language model loads here while the ensemble runs elsewhere."""
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(probabilities_apart, ensemble, windows)
        _ = reasoner.reasoner
        return running.result()


def reason(
    result: Classification, reasoner: EnsembleReasoner, false_alarm_rate: float | None, report: Path | None
) -> Classification:
    """An attacked window takes the reasoner's class. One with no wave is like nothing that it was tuned on."""
    waves, windows, budget = result.waveforms, result.windows, reasoner.budget(false_alarm_rate)
    index = np.flatnonzero(holds_wave(result.measurements))
    threats: list[EnsembleVerdict | None] = [None] * len(windows)
    signals = reasoner.consider(_outputs(result, reasoner)).take(index)
    verdicts = reasoner.verdicts(signals, budget) if len(index) else []
    labels, reasons = result.labels.copy(), result.reasons.astype(object)
    for at, verdict in zip(index.tolist(), verdicts, strict=True):
        threats[at] = verdict
        if verdict.perturbed:
            labels[at] = verdict.label
            reasons[at] = "the reasoner finds an attack" * (verdict.label != verdict.panel.first_choice)
    events = find_events(waves, cycle_rms(waves.values), windows, result.measurements, labels, reasons)
    result = replace(result, labels=labels, reasons=reasons, events=events, threats=threats)
    if report is None:
        return result
    judged = Judged(reasoner, signals, verdicts, budget, [f"at {t:.3f} s" for t in waves.times[windows.start[index]]])
    result = replace(result, reports=judged.reports(judged.gravest(_EXPLAINED)))
    scope = f"In {counted(len(windows), 'window')} of {result.source}."
    if unjudged := len(windows) - len(index):
        scope += f" Not judged, since they hold no wave at line frequency: {counted(unjudged, 'window')}."
    with TemporaryDirectory(prefix="evidencekit-") as scratch:
        result.plot(picture := Path(scratch) / "recording.png")
        judged.write_page(result.reports, report, scope, "window", picture.read_bytes())
    return result


def _outputs(result: Classification, reasoner: EnsembleReasoner) -> Outputs:
    """A window's row is its line in the output, from 1."""
    layout, measured = reasoner.built.layout, measurements_of(result.windows.x, result.measurements)
    if lacking := [name for name in layout.measurements if name not in measured]:
        raise InputError(f"The reasoner reads {lacking[0]!r}, which is not measured here; build one from `pq outputs`.")
    said = result.probabilities[[result.members.index(name) for name in layout.members]]
    about = pl.DataFrame({"channel": [result.waveforms.channels[at].name for at in result.windows.channel]})
    return Outputs(
        layout.members,
        layout.classes,
        said[..., [result.classes.index(name) for name in layout.classes]],
        {name: measured[name] for name in layout.measurements},
        about.with_columns(source=pl.lit(result.source), row=pl.int_range(1, pl.len() + 1)),
    )
