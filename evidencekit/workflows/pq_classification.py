"""`pq classify`: a recording in, a label for each channel and window out, with the events that they make."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from evidencekit.classifiers.power_quality.channels import is_faint, listed, voltage_channels
from evidencekit.classifiers.power_quality.ensemble import SHIPPED, Ensemble, load_ensemble, read_contents
from evidencekit.classifiers.power_quality.events import Event, find_events
from evidencekit.classifiers.power_quality.labels import cut_off, decide
from evidencekit.classifiers.power_quality.measurements import Measurements, cycle_rms, measure
from evidencekit.classifiers.power_quality.per_unit import to_per_unit
from evidencekit.classifiers.power_quality.resampling import Waveforms, resample
from evidencekit.classifiers.power_quality.timing import FEWEST_CYCLES, FEWEST_PER_CYCLE, line_frequency, sample_times
from evidencekit.classifiers.power_quality.window import CYCLES, PER_CYCLE, SAMPLES
from evidencekit.classifiers.power_quality.windows import Windows, fast_transients, slide
from evidencekit.errors import InputError
from evidencekit.progress import log
from evidencekit.readers.waveforms import read_recording
from evidencekit.saving import check_page, check_picture
from evidencekit.workflows.arguments import PathLike, check_range

if TYPE_CHECKING:
    from evidencekit.explainers.threat_reports import ThreatReport
    from evidencekit.threats import EnsembleVerdict
    from evidencekit.workflows.ensemble_reasoner import EnsembleReasoner


@dataclass(frozen=True)
class Classification:
    """`windows`, `measurements`, `probabilities`, `labels` and `reasons` have the windows in one order."""

    source: str
    waveforms: Waveforms  # the voltage channels, in per-unit
    nominal_peaks: np.ndarray  # 1 pu on each of them, in the file's unit
    windows: Windows
    measurements: Measurements
    members: tuple[str, ...]
    classes: tuple[str, ...]
    probabilities: np.ndarray  # (members, windows, classes)
    labels: np.ndarray
    reasons: np.ndarray  # why a label is not the ensemble's opinion, or ""
    events: list[Event]
    threats: list[EnsembleVerdict | None] | None = None  # from a reasoner, for each window that holds a wave
    reports: list[ThreatReport] = field(default_factory=list)  # those on its page

    def lines(self) -> Iterator[dict[str, Any]]:
        """A JSON object for each channel and window."""
        waves, windows, measured = self.waveforms, self.windows, self.measurements
        classes, opinion = np.array(self.classes, object), self.probabilities.mean(axis=0)
        start, length = waves.times[windows.start], (windows.stop - windows.start) / waves.rate
        columns = {
            "channel": [waves.channels[at].name for at in windows.channel],
            "start_s": _rounded(start, 6),
            "end_s": _rounded(start + length, 6),
            "label": self.labels.tolist(),
            "rms_min_pu": _rounded(measured.rms_min, 4),
            "rms_max_pu": _rounded(measured.rms_max, 4),
            "duration_s": _rounded(np.minimum(measured.cycles_out / waves.frequency, length), 6),
            "thd_percent": _rounded(100 * measured.thd, 2),
            "opinion": classes[opinion.argmax(axis=1)].tolist(),
            "confidence": _rounded(opinion.max(axis=1), 4),
            "reason": [reason or None for reason in self.reasons],
        }
        if self.threats is not None:
            columns["threat"] = [verdict and _briefly(verdict) for verdict in self.threats]
        said, sure = classes[self.probabilities.argmax(axis=2).T], _rounded(self.probabilities.max(axis=2).T, 4)
        for values, labels, confidences in zip(zip(*columns.values(), strict=True), said, sure, strict=True):
            votes = zip(self.members, labels, confidences, strict=True)
            members = {name: {"label": label, "confidence": confidence} for name, label, confidence in votes}
            yield dict(zip(columns, values, strict=True)) | {"members": members}

    def plot(self, path: PathLike) -> None:
        """Draw the channels and their events, as .png or .svg."""
        from evidencekit.classifiers.power_quality.plots import plot_events

        check_picture(Path(path))
        attacked = np.flatnonzero([bool(verdict and verdict.attack) for verdict in self.threats or ()])
        spans = np.column_stack([self.windows.channel, self.windows.start, self.windows.stop])[attacked]
        plot_events(Path(self.source).name, self.waveforms, self.events, Path(path), spans)


def pq_classify(
    file: PathLike,
    *,
    rate: float | None = None,
    frequency: float | None = None,
    nominal_peak: float | None = None,
    ensemble: Ensemble | PathLike | None = None,
    plot: PathLike | None = None,
    reasoner: EnsembleReasoner | PathLike | None = None,
    false_alarm_rate: float | None = None,
    report: PathLike | None = None,
) -> Classification:
    """Classify the voltages in a COMTRADE, CSV or NPY file.

    `ensemble` is a loaded ensemble or its folder; without one, the shipped ensemble is used.
    With a `reasoner`, each window also gets a verdict on attacks, and `report` is a page that explains the gravest.
    """
    for option, value in {"rate": rate, "frequency": frequency, "nominal-peak": nominal_peak}.items():
        check_range(option, value, 1e-9, 1e12)
    if plot is not None:
        check_picture(Path(plot))
    if reasoner is None and (report is not None or false_alarm_rate is not None):
        raise InputError("--report and --false-alarm-rate need a reasoner; give --reasoner a tuned run.")
    if report is not None:
        check_page(Path(report))
    source = SHIPPED if ensemble is None else Path(ensemble) if isinstance(ensemble, str | os.PathLike) else ensemble
    if reasoner is not None:
        from evidencekit.workflows import pq_reasoning
        from evidencekit.workflows.ensemble_reasoner import EnsembleReasoner

        reasoner = EnsembleReasoner.of(reasoner)
        pq_reasoning.check_match(reasoner, source if isinstance(source, Path) else source.path)
    waves, peaks = read_per_unit(file, rate=rate, frequency=frequency, nominal_peak=nominal_peak)
    windows = slide(waves)
    if short := int((windows.stop - windows.start <= SAMPLES - PER_CYCLE // 2).sum()):
        log.info("Filled out to %d cycles by repeating a cycle at one end: %d of the windows.", CYCLES, short)

    known = read_contents(source) if isinstance(source, Path) else source
    if not isinstance(source, Path):
        probabilities = source.probabilities(windows.x)
    elif reasoner is not None:
        probabilities = pq_reasoning.probabilities_beside(reasoner, source, windows.x)
    else:
        probabilities = load_ensemble(source).probabilities(windows.x)
    classes, measured, rms = tuple(known.classes), measure(windows.x), cycle_rms(waves.values)
    labels, reasons = decide(
        probabilities.mean(axis=0),
        classes,
        measured,
        cut_off(rms, windows, measured.purity),
        fast_transients(waves, windows),
    )
    events = find_events(waves, rms, windows, measured, labels, reasons)
    members = tuple(known.members)
    result = Classification(
        str(file), waves, peaks, windows, measured, members, classes, probabilities, labels, reasons, events
    )
    if reasoner is not None:
        result = pq_reasoning.reason(result, reasoner, false_alarm_rate, None if report is None else Path(report))
    if plot is not None:
        result.plot(plot)
    return result


def read_per_unit(
    file: PathLike,
    *,
    rate: float | None = None,
    frequency: float | None = None,
    nominal_peak: float | None = None,
) -> tuple[Waveforms, np.ndarray]:
    """A file's voltages in per-unit at 64 samples a cycle, and the peak that is 1 pu on each. No model is loaded."""
    recording = read_recording(Path(file), timed=rate is None)
    if rate is not None and recording.times is not None:
        raise InputError(f"{recording.source} is a COMTRADE record, which has its own rate; leave out --rate.")
    for note in recording.notes:
        log.info("%s", note)
    recording = voltage_channels(recording)
    if (faint := is_faint(recording)).all():
        names = listed([channel.name for channel in recording.channels])
        raise InputError(f"{recording.source} has only dead voltage channels ({names}); give a record of a live line.")
    times = sample_times(recording, rate, frequency)
    waves = resample(recording, times, line_frequency(recording, ~faint, times, frequency))
    waves, peaks = to_per_unit(waves, recording, faint, nominal_peak)
    if (skipped := times[-1] - np.isfinite(waves.values).sum(axis=1).min() / waves.rate) > 1 / waves.frequency / 32:
        log.info(
            "Up to %.3g s of a channel is not classified: gaps, and parts of under %d cycles or %d samples a cycle.",
            *(skipped, FEWEST_CYCLES, FEWEST_PER_CYCLE),
        )
    return waves, peaks


def _briefly(verdict: EnsembleVerdict) -> dict[str, Any]:
    """Less what the window's own line says."""
    return {key: value for key, value in verdict.to_json().items() if key not in ("id", "source", "row", "members")}


def _rounded(values: np.ndarray, digits: int) -> list[Any]:
    return list(values.astype(np.float64).round(digits).tolist())
