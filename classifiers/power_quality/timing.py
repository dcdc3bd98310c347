"""A recording's sample times and line frequency, each checked against the waves themselves."""

import numpy as np
from scipy import fft

from evidencekit.errors import InputError
from evidencekit.progress import log
from evidencekit.readers.recording import Recording

from .window import CYCLES, FREQUENCY, PER_CYCLE, SAMPLES

FEWEST_CYCLES, FEWEST_PER_CYCLE = 2, 8
_MAINS = (50.0, 60.0)
_TOLERANCE = 0.1
_OPENING_SECONDS = 0.2


def runs(mask: np.ndarray) -> np.ndarray:
    """The row, start and stop of each run of true values along the last axis.

    >>> runs(np.array([True, False, True, True])).tolist()
    [[0, 0, 1], [0, 2, 4]]
    """
    rows, edges = np.nonzero(np.diff(np.atleast_2d(mask), prepend=False, append=False))
    return np.stack([rows[::2], edges[::2], edges[1::2]], axis=1)


def stretches(times: np.ndarray, frequency: float) -> list[slice]:
    """The parts that are sampled fast enough and for long enough. One or two dropped samples do not end a part."""
    steps = np.diff(times)
    if not len(steps):
        return []
    beside = np.maximum(np.append(steps[1:], 0), np.insert(steps[:-1], 0, 0))
    _, starts, stops = runs((steps * frequency * FEWEST_PER_CYCLE < 1.05) & (steps < 3.5 * beside)).T
    long = (times[stops] - times[starts] + steps[starts]) * frequency > FEWEST_CYCLES - 0.01
    return [slice(start, stop + 1) for start, stop in zip(starts[long], stops[long], strict=True)]


def sample_times(recording: Recording, rate: float | None, frequency: float | None) -> np.ndarray:
    if rate is None and recording.times is not None:
        return recording.times
    if rate is None:
        measured = dominant_frequency(recording.values, SAMPLES, np.array([1 / PER_CYCLE]))
        # An interruption may leave too few cycles to count, and then the length of one window has to do.
        if not (_near(measured, 1 / PER_CYCLE, 0.03) if measured else recording.values.shape[1] == SAMPLES):
            raise InputError(f"{recording.source} does not say when it was sampled; give --rate, in samples a second.")
        rate = PER_CYCLE * (frequency or FREQUENCY)
        log.info("With no --rate, and %d samples in a cycle, the rate is taken as %g a second.", PER_CYCLE, rate)
    return np.arange(recording.values.shape[1]) / rate


def line_frequency(recording: Recording, live: np.ndarray, times: np.ndarray, given: float | None) -> float:
    source, expected = recording.source, given or recording.frequency
    parts = stretches(times, expected or _MAINS[0]) or ([] if given else stretches(times, _MAINS[1]))
    if not parts:
        raise too_little(source, times, expected or _MAINS[0])
    for part in parts[:20]:
        rate = 1 / np.median(np.diff(times[part][:100]))
        likely = np.array([expected or _MAINS[0], *_MAINS]) / rate
        if measured := rate * dominant_frequency(recording.values[live, part], round(_OPENING_SECONDS * rate), likely):
            break
    else:
        # An interruption may leave too few cycles to count. Whether those are a wave at all is judged later.
        one_window = [mains for mains in _MAINS if _near(times[-1] * mains, CYCLES, 0.02)]
        if assumed := expected or next(iter(one_window), None):
            return assumed
        raise InputError(f"{source} has no voltage that alternates, only DC, RMS values or noise; give AC waveforms.")
    if expected and _near(measured, expected):
        return expected
    found = min(_MAINS, key=lambda mains: abs(measured - mains))
    if expected and not given and not _near(measured, found) and 0.5 < measured / expected < 1.7:
        log.info("The voltages start at %.3g Hz, far from the %g Hz that the file states.", measured, expected)
        return expected
    if given or not _near(measured, found):
        raise InputError(
            f"{source} alternates at {measured:.3g} Hz, not {f'{given:g}' if given else '50 or 60'} Hz, if it has "
            f"{rate:.6g} samples a second; correct --rate or --frequency."
        )
    if expected:
        log.info("The file states %g Hz, but its voltages alternate at %g Hz, which is used.", expected, found)
    return found


def too_little(source: str, times: np.ndarray, frequency: float) -> InputError:
    step = np.median(np.diff(times)) if len(times) > 1 else 0
    if step * frequency * FEWEST_PER_CYCLE > 1.05:
        return InputError(
            f"{source} has {1 / step:.4g} samples a second, under the {FEWEST_PER_CYCLE} a cycle that a waveform "
            "needs; give a faster recording or, if the times are not in seconds, --rate."
        )
    if (cycles := (times[-1] + step) * frequency) < FEWEST_CYCLES:
        return InputError(f"{source} lasts {cycles:.2g} cycles, too short to classify; give {FEWEST_CYCLES} or more.")
    return InputError(f"{source} has no {FEWEST_CYCLES} cycles without a gap; give a recording with fewer gaps.")


def _near(value: float, target: float, tolerance: float = _TOLERANCE) -> bool:
    return abs(value / target - 1) <= tolerance


def dominant_frequency(values: np.ndarray, length: int, likely: np.ndarray) -> float:
    """Cycles a sample, or 0 for no wave. It is read where each voltage first appears, before any ring-down."""
    found = []
    for row in values[:: len(values) // 64 + 1].astype(np.float64):
        if np.isnan(row).all():
            continue
        row = np.nan_to_num(row - row[~np.isnan(row)][:length].mean())
        start = np.argmax(np.abs(row) >= 0.4 * np.quantile(np.abs(row), 0.995))
        opening = row[min(start, max(len(row) - length, 0)) :][:length]
        opening = opening - np.median(opening)
        opening = np.sign(opening) * np.abs(opening) ** 0.3  # so that the cycles in a deep sag count too
        size = fft.next_fast_len(8 * len(opening))
        power = np.abs(fft.rfft(opening - opening.mean(), size)) ** 2
        peak = int(power.argmax())
        sharp = peak >= 12 and power[peak - 12 : peak + 13].sum() > 0.3 * power.sum()  # 1.5 bins before padding
        if sharp and np.mean(np.abs(opening) > 0.3 * np.abs(opening).max()) > 0.3:
            found.append((peak / size, row.std()))
    if not found:
        return 0.0
    frequencies, sizes = np.array(found).T
    # A step on an RMS or DC channel looks like a slow wave, and such channels may outnumber the voltages.
    near = (np.abs(frequencies[:, None] / likely - 1) <= _TOLERANCE).any(axis=1)
    if near.mean() > 0.1:
        frequencies, sizes = frequencies[near], sizes[near]
    return float(np.quantile(frequencies, 0.5, weights=sizes, method="inverted_cdf"))
