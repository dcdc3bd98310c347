"""`pq classify`: a recording in, a label for each channel and window out, with the events that they make."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from evidencekit.classifiers.power_quality.channels import is_faint, listed, voltage_channels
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
from evidencekit.saving import check_picture
from evidencekit.workflows.arguments import PathLike, check_range

if TYPE_CHECKING:
    from evidencekit.classifiers import Ensemble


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
        said, sure = classes[self.probabilities.argmax(axis=2).T], _rounded(self.probabilities.max(axis=2).T, 4)
        for values, labels, confidences in zip(zip(*columns.values(), strict=True), said, sure, strict=True):
            votes = zip(self.members, labels, confidences, strict=True)
            members = {name: {"label": label, "confidence": confidence} for name, label, confidence in votes}
            yield dict(zip(columns, values, strict=True)) | {"members": members}

    def plot(self, path: PathLike) -> None:
        """Draw the channels and their events, as .png or .svg."""
        from evidencekit.classifiers.power_quality.plots import plot_events

        check_picture(Path(path))
        plot_events(Path(self.source).name, self.waveforms, self.events, Path(path))


def pq_classify(
    file: PathLike,
    *,
    rate: float | None = None,
    frequency: float | None = None,
    nominal_peak: float | None = None,
    ensemble: Ensemble | PathLike | None = None,
    plot: PathLike | None = None,
) -> Classification:
    """Classify the voltages in a COMTRADE, CSV or NPY file.

    `ensemble` is a loaded ensemble or its folder; without one, the shipped ensemble is used.
    """
    for option, value in {"rate": rate, "frequency": frequency, "nominal-peak": nominal_peak}.items():
        check_range(option, value, 1e-9, 1e12)
    if plot is not None:
        check_picture(Path(plot))
    waves, peaks = read_per_unit(file, rate=rate, frequency=frequency, nominal_peak=nominal_peak)
    windows = slide(waves)
    if short := int((windows.stop - windows.start <= SAMPLES - PER_CYCLE // 2).sum()):
        log.info("Filled out to %d cycles by repeating a cycle at one end: %d of the windows.", CYCLES, short)

    if ensemble is None or isinstance(ensemble, str | os.PathLike):
        from evidencekit.classifiers import load_ensemble

        ensemble = load_ensemble(ensemble)
    probabilities = ensemble.probabilities(windows.x)
    classes, measured, rms = tuple(ensemble.classes), measure(windows.x), cycle_rms(waves.values)
    labels, reasons = decide(
        probabilities.mean(axis=0),
        classes,
        measured,
        cut_off(rms, windows, measured.purity),
        fast_transients(waves, windows),
    )
    events = find_events(waves, rms, windows, measured, labels, reasons)
    members = tuple(ensemble.members)
    result = Classification(
        str(file), waves, peaks, windows, measured, members, classes, probabilities, labels, reasons, events
    )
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


def _rounded(values: np.ndarray, digits: int) -> list[Any]:
    return list(values.astype(np.float64).round(digits).tolist())
