"""The pseudo-colour image: 300 moments down, the voltages and then the frequencies of ten PMUs across."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from PIL import Image, UnidentifiedImageError
from scipy.ndimage import uniform_filter1d

from evidencekit.errors import InputError
from evidencekit.readers.synchrophasors import FREQUENCY, VOLTAGE, Event, Trace

ROWS, PMUS, RATE = 300, 10, 60
BEFORE = 30
"""Rows ahead of the event's onset."""
GREY = 128
"""Where nothing was measured. No reading has this colour."""
SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
_SCALES = {VOLTAGE: (0.002, 1.0), FREQUENCY: (0.01, 2.0)}
"""In per unit and hertz: the departure past which colours turn logarithmic, and the one at either end of the map."""
_QUIET = {VOLTAGE: 0.002, FREQUENCY: 0.01}
_WINDOW, _CLEAR = 6, 6.0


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
        moved = {kind: _departures(kind, values, onset) for kind, values in series.items()}
        energies = [np.nan_to_num(np.nanmean(values**2, axis=0)) for values in moved.values()]
    strongest = np.argsort(-sum(energy / (energy.sum() or 1) for energy in energies), kind="stable")[:PMUS]
    halves = [_coloured(kind, values[:, strongest]) for kind, values in moved.items()]
    peaks = {kind: np.abs(uniform_filter1d(np.nan_to_num(values), _WINDOW, 0)).max() for kind, values in moved.items()}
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
    return np.where(nearest <= 1.6 * np.median(np.diff(read)), np.interp(times, read, values), np.nan)


def _onset(series: list[np.ndarray]) -> int:
    """The first clear step that leads up to the largest. Each quantity's steps are taken against its usual ones."""
    steps = np.zeros(len(series[0]))
    for values in series:
        padded = np.pad(values, [(_WINDOW, _WINDOW - 1), (0, 0)], constant_values=np.nan)
        means = np.nanmean(np.lib.stride_tricks.sliding_window_view(padded, _WINDOW, axis=0), axis=2)
        size = np.sqrt(np.nanmean((means[_WINDOW:] - means[:-_WINDOW]) ** 2, axis=1))
        steps = np.fmax(steps, size / (np.nanquantile(size, 0.1) + 1e-5 * np.nanmax(size) + 1e-12))
    peak = int(steps.argmax())
    first = max(0, peak - ROWS + BEFORE)
    rise = first + int(np.argmax(steps[first:] >= min(steps[peak], max(_CLEAR, 0.2 * steps[peak]))))
    return rise + int(steps[rise : rise + _WINDOW].argmax())


def _departures(kind: str, values: np.ndarray, onset: int) -> np.ndarray:
    """The image's rows, less the level before the event. Voltages are shares of that level."""
    level = np.nanmedian(values[max(0, onset - BEFORE) : max(1, onset - 2)], axis=0)
    rows = np.pad(values, [(BEFORE, ROWS), (0, 0)], constant_values=np.nan)[onset : onset + ROWS]
    return rows / np.where(level > 0, level, np.nan) - 1 if kind == VOLTAGE else rows - level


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


def read_image(path: Path) -> Picture:
    try:
        with Image.open(path) as opened:
            if sorted(opened.size) != [2 * PMUS, ROWS]:
                raise InputError(f"{path} is {opened.height} by {opened.width} pixels; give {ROWS} by {2 * PMUS}.")
            image = np.asarray(opened.convert("RGB"))
    except (OSError, UnidentifiedImageError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} cannot be read as an image; save it again as PNG.") from error
    return Picture(str(path), image if len(image) == ROWS else image.swapaxes(0, 1))
