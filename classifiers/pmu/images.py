"""The pseudo-colour image: 300 moments down, the voltages and then the frequencies of ten PMUs across."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, UnidentifiedImageError
from scipy.ndimage import median_filter, uniform_filter1d

from evidencekit.errors import InputError
from evidencekit.readers.phasor_names import FREQUENCY, VOLTAGE
from evidencekit.readers.synchrophasors import Event, Trace

ROWS, PMUS, RATE = 300, 10, 60
BEFORE = 30
"""Rows ahead of the event's onset."""
GREY = 128
"""Where nothing was measured. No reading has this colour."""
SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
_SCALES = {VOLTAGE: (0.002, 1.0), FREQUENCY: (0.01, 2.0)}
"""In per unit and hertz: the departure past which colours turn logarithmic, and the one at either end of the map."""
_QUIET = {VOLTAGE: 0.002, FREQUENCY: 0.01}
_WINDOW, _BEND, _CLEAR = 6, 20, 6.0


@dataclass(frozen=True)
class Picture:
    """Of one event. A picture that was read from an image file knows only its `source` and its `image`."""

    source: str
    image: np.ndarray
    pmus: tuple[str, ...] = ()
    onset: float | None = None
    """Seconds from the start of the recording."""
    quiet: bool = False
    """Whether nothing moves enough to be an event."""
    notes: tuple[str, ...] = ()

    @property
    def simulated(self) -> bool:
        """A file's name says so, and keeps saying so wherever it is copied."""
        return Path(self.source).name.startswith("simulated-")


def draw(event: Event) -> Picture:
    start, end = event.span
    times = start + np.arange(int((end - start) * RATE + 1e-3) + 1) / RATE
    names = list(dict.fromkeys(name for own in event.traces.values() for name in own))
    series = {
        kind: np.column_stack([_resampled(own.get(name), times) for name in names])
        for kind, own in event.traces.items()
    }
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # A missing channel is NaN throughout.
        onset = _onset(list(series.values()))
        whole = {kind: _departures(kind, values, onset) for kind, values in series.items()}
        edges = [(BEFORE, ROWS), (0, 0)]
        moved = {kind: np.pad(own, edges, constant_values=np.nan)[onset : onset + ROWS] for kind, own in whole.items()}
        energies = [np.nan_to_num(np.nanmean(values**2, axis=0)) for values in moved.values()]
    strongest = np.argsort(-sum(energy / (energy.sum() or 1) for energy in energies), kind="stable")[:PMUS]
    halves = [_coloured(kind, values[:, strongest]) for kind, values in moved.items()]
    peaks = {kind: np.abs(uniform_filter1d(np.nan_to_num(values), _WINDOW, 0)).max() for kind, values in whole.items()}
    quiet = all(peak < _QUIET[kind] for kind, peak in peaks.items())
    return Picture(
        event.source, np.hstack(halves), tuple(names[at] for at in strongest), onset / RATE, quiet, event.notes
    )


def _resampled(trace: Trace | None, times: np.ndarray) -> np.ndarray:
    """A lost frame or two are bridged, and a longer gap is left empty."""
    if trace is None or (known := np.isfinite(trace.values)).sum() < 2:
        return np.full(len(times), np.nan)
    read, values = trace.times[known], trace.values[known]
    after = np.searchsorted(read, times).clip(1, len(read) - 1)
    nearest = np.minimum(np.abs(read[after] - times), np.abs(times - read[after - 1]))
    usual = median_filter(np.diff(read), 5, mode="mirror")[after - 1]
    return np.where(nearest <= 1.6 * usual, np.interp(times, read, values), np.nan)


def _onset(series: list[np.ndarray]) -> int:
    """The first clear step that leads up to the largest. A distant event makes none, and starts where a trace bends."""
    steps, bends = np.zeros((2, len(series[0])))
    for values in series:
        means = _means(values, _WINDOW)
        rises = means[_WINDOW:] - means[:-_WINDOW]
        sudden = rises - np.column_stack([median_filter(rise, RATE) for rise in np.nan_to_num(rises).T])
        steps = np.fmax(steps, _against_usual(sudden))
        means = np.pad(_means(values, _BEND)[_BEND // 2 :][: len(values)], [(RATE, RATE), (0, 0)], mode="edge")
        bends = np.fmax(bends, _against_usual(means[2 * RATE :] - 2 * means[RATE:-RATE] + means[: -2 * RATE]))
    if steps.max() < _CLEAR and bends.max() > steps.max():
        rise = int(np.argmax(bends >= 0.7 * bends.max()))
        return rise + int(bends[rise : rise + RATE].argmax())
    peak = int(steps.argmax())
    first = max(0, peak - 2 * ROWS)  # A machine may fall out of step seconds after a fault.
    rise = first + int(np.argmax(steps[first:] >= min(steps[peak], max(_CLEAR, 0.2 * steps[peak]))))
    return rise + int(steps[rise : rise + _WINDOW].argmax())


def _means(values: np.ndarray, window: int) -> np.ndarray:
    """Of the rows before each row, and before each of `window` more."""
    padded = np.pad(values, [(window, window - 1), (0, 0)], constant_values=np.nan)
    sums, counts = (
        sliding_window_view(own, window, axis=0).sum(axis=2) for own in (np.nan_to_num(padded), np.isfinite(padded))
    )
    return sums / counts


def _against_usual(changes: np.ndarray) -> np.ndarray:
    size = np.sqrt(np.nanmean(changes**2, axis=1))
    # One channel's noise is often near 0, so its usual size is taken from higher up.
    usual = np.nanquantile(size, 0.1 + 0.5 / max(1, np.isfinite(changes).any(axis=0).sum()))
    return size / (usual + 1e-5 * np.nanmax(size) + 1e-12)


def _departures(kind: str, values: np.ndarray, onset: int) -> np.ndarray:
    """From the level before the event. Voltages are shares of that level."""
    level = np.nanmedian(values[max(0, onset - BEFORE) : max(1, onset - 2)], axis=0)
    return values / np.where(level > 0, level, np.nan) - 1 if kind == VOLTAGE else values - level


def _coloured(kind: str, departures: np.ndarray) -> np.ndarray:
    """One scale serves every event, since scaling each to its own range would hide its size."""
    knee, full = _SCALES[kind]
    departures = np.pad(departures, [(0, 0), (0, PMUS - departures.shape[1])], constant_values=np.nan)
    levels = 0.5 + 0.5 * np.arcsinh(departures / knee) / np.arcsinh(full / knee)
    return np.where(np.isnan(levels)[..., None], np.uint8(GREY), colormaps["turbo"](levels, bytes=True)[..., :3])


def lacks(image: np.ndarray) -> list[str]:
    """What was not measured, in words."""
    shown = (image != GREY).any(axis=2)
    halves = dict(zip(_SCALES, np.hsplit(shown.any(axis=0), 2), strict=True))
    found = [f"no {kind}" for kind, half in halves.items() if not half.any()]
    pmus, rows = max(half.sum() for half in halves.values()), shown.any(axis=1).sum()
    found += [f"only {pmus} of {PMUS} PMUs"] * int(pmus < PMUS)
    return found + [f"only {rows / RATE:.1f} of {ROWS / RATE:g} seconds"] * int(rows < 0.9 * ROWS)


def with_gaps(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As a poorer recording would be: with one quantity, with fewer PMUs, cut short, or several of these."""
    halves, gaps = image.reshape(ROWS, 2, PMUS, 3).copy(), rng.integers(1, 8)
    if gaps & 1:
        halves[:, int(rng.random() < 0.75)] = GREY
    if gaps & 2:
        halves[:, :, rng.integers(1, PMUS // 2 + 1) :] = GREY
    if gaps & 4:
        halves[rng.integers(2 * BEFORE, ROWS // 2) :] = GREY
    return halves.reshape(image.shape)


def read_image(path: Path, passed_over: list[str]) -> Picture | None:
    try:
        with Image.open(path) as opened:
            if sorted(opened.size) != [2 * PMUS, ROWS]:
                passed_over.append(f"{path} is {opened.height} by {opened.width} pixels; give {ROWS} by {2 * PMUS}.")
                return None
            image = np.asarray(opened.convert("RGB"))
    except (OSError, UnidentifiedImageError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as an image; save it again as PNG.") from error
    return Picture(str(path), image if len(image) == ROWS else image.swapaxes(0, 1))
