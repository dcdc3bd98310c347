"""Merge labelled windows into events."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from .labels import DEAD, NORMAL, OTHER, STEPS, TRANSIENTS
from .measurements import INTERRUPTION, READINGS, SAG, STEP, SWELL, Measurements
from .resampling import Waveforms
from .timing import runs
from .window import EFFECTS, PER_CYCLE, SAMPLES
from .windows import Windows

_HYSTERESIS = 0.02
_STEPPED = [name for name, effects in EFFECTS.items() if STEPS.intersection(effects)]


@dataclass(frozen=True)
class Event:
    channel: str
    label: str
    start_s: float
    duration_s: float
    rms_min_pu: float
    rms_max_pu: float
    thd_percent: float  # the highest of its windows'
    labels: tuple[str, ...]  # of its windows, in order and without repeats
    reason: str | None  # why a part of it is `other`
    cut: bool  # it reaches an end of the recording or a gap, so it may have lasted longer

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class _Span:
    """Columns of one channel, and the windows that say what is in them."""

    channel: int
    start: int
    stop: int
    label: str
    among: np.ndarray


def find_events(
    waves: Waveforms, rms: np.ndarray, windows: Windows, measured: Measurements, labels: np.ndarray, reasons: np.ndarray
) -> list[Event]:
    """An excursion of the RMS is an event, timed by that. So is each run of one label away from any excursion."""
    stepped, taken, spans = np.isin(labels, [*_STEPPED, OTHER]), labels == NORMAL, []
    # With the channels laid end to end, one search finds the windows of a span.
    width = waves.values.shape[1] + 2 * PER_CYCLE
    opens, closes = (windows.channel * width + edge for edge in (windows.start, windows.stop))
    for channel, start, stop, effect in sorted(_excursions(rms), key=lambda found: found[1] - found[2]):
        # The RMS lags, so a window that ends just before it crosses may already hold the first of the step.
        first = np.searchsorted(closes, channel * width + start - PER_CYCLE // 2, "right")
        last = np.searchsorted(opens, channel * width + stop + PER_CYCLE // 2)
        among = first + np.flatnonzero(stepped[first:last])
        # IEEE 1159's shortest event is half a cycle. Less than that, beside a longer one, is its overshoot.
        if len(among) and (stop - start >= PER_CYCLE // 2 or not taken[among].all()):
            taken[first:last] = True
            spans.append(_Span(channel, start, stop, _label(effect, labels[among], reasons[among]), among))

    edges = np.sort([] if waves.separate else [edge for span in spans for edge in (span.start, span.stop)])
    breaks = (opens[1:] > closes[:-1]) | (labels[1:] != labels[:-1]) | (taken[1:] != taken[:-1])
    for among in np.split(np.arange(len(labels)), np.flatnonzero(breaks) + 1):
        first, last = among[0], among[-1]
        span = _Span(windows.channel[first], windows.start[first], windows.stop[last], labels[first], among)
        if not taken[first] and not _is_kick(span, edges):
            spans.append(span)
    return [_describe(span, waves, rms, measured, labels, reasons) for span in _joined(spans)]


def _is_kick(span: _Span, edges: np.ndarray) -> bool:
    """A fault's start and clearing jolt the healthy phases too, and that is no event of its own."""
    before, within = np.searchsorted(edges, [span.start - PER_CYCLE // 2, span.stop + PER_CYCLE // 2])
    return span.label in TRANSIENTS and len(span.among) <= 3 and bool(within > before)


def _excursions(rms: np.ndarray) -> Iterator[tuple[int, int, int, str]]:
    """Each starts when the RMS crosses a bound, and ends when it is back by IEC 61000-4-30's 2% for a cycle."""
    known = np.pad(np.isfinite(rms), ((0, 0), (1, 1)))
    sides = {"sag": (rms < SAG, rms < SAG + _HYSTERESIS), "swell": (rms > SWELL, rms > SWELL - _HYSTERESIS)}
    for effect, (crossed, away) in sides.items():
        for channel, first, last in runs(np.isfinite(rms) & ~away).tolist():
            if last - first < READINGS and known[channel, first] and known[channel, last + 1]:
                away[channel, first:last] = True
        for channel, first, last in runs(away).tolist():
            if not crossed[channel, first:last].any():
                continue
            first += int(crossed[channel, first:last].argmax())
            # A reading stands for the middle of its cycle, and at an end of the data for the rest of it too.
            start = first * STEP + PER_CYCLE // 2 * known[channel, first]
            stop = last * STEP + (PER_CYCLE // 2 if known[channel, last + 1] else PER_CYCLE - STEP)
            yield channel, start, stop, "interruption" if rms[channel, first:last].min() < INTERRUPTION else effect


def _label(effect: str, labels: np.ndarray, reasons: np.ndarray) -> str:
    """A window may hold both a sag and a swell, and has one label, so only those that fit the excursion have a vote."""
    if (labels == OTHER).all():
        return OTHER
    if effect == "interruption" and effect in labels:
        return effect
    votes = Counter(label for label in labels[reasons != DEAD] if label == OTHER or effect in EFFECTS[label])
    return str(votes.most_common(1)[0][0]) if votes else effect


def _joined(spans: list[_Span]) -> list[_Span]:
    """A swing or a ring-down crosses the bounds again and again, and is one event."""
    joined: list[_Span] = []
    for span in sorted(spans, key=lambda span: (span.channel, span.start)):
        last = joined[-1] if joined else None
        alike = last and last.label == span.label == OTHER and last.channel == span.channel
        if last and alike and span.start - last.stop <= SAMPLES:
            joined[-1] = replace(last, stop=max(last.stop, span.stop), among=np.union1d(last.among, span.among))
        else:
            joined.append(span)
    return joined


def _describe(
    span: _Span, waves: Waveforms, rms: np.ndarray, measured: Measurements, labels: np.ndarray, reasons: np.ndarray
) -> Event:
    half, values, among = PER_CYCLE // 2, waves.values[span.channel], span.among
    levels = rms[span.channel, max(span.start - half, 0) // STEP : max(span.stop - half, STEP) // STEP]
    around = values[max(span.start - 1, 0) : span.stop + STEP]
    start, stop = waves.times[span.start], waves.times[span.stop - 1] + 1 / waves.rate
    return Event(
        channel=waves.channels[span.channel].name,
        label=span.label,
        start_s=round(float(start), 6),
        duration_s=round(float(stop - start), 6),
        rms_min_pu=round(float(np.fmin.reduce(levels)), 4),
        rms_max_pu=round(float(np.fmax.reduce(levels)), 4),
        thd_percent=round(100 * float(measured.thd[among].max()), 2),
        labels=tuple(dict.fromkeys(labels[among])),
        reason="; ".join(dict.fromkeys(reasons[among][labels[among] == OTHER])) or None,
        cut=bool(span.start < STEP or span.stop + STEP > len(values) or np.isnan(around[[0, -1]]).any()),
    )
