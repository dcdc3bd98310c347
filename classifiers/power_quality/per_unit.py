"""Find what 1 pu is on each channel, and leave out the channels that carry no AC voltage."""

from dataclasses import replace

import numpy as np

from evidencekit.errors import InputError
from evidencekit.progress import log
from evidencekit.readers.recording import Recording

from .channels import listed, three_phase_sets
from .measurements import READINGS, SAG, SWELL, cycle_mean, cycle_phasor, cycle_rms
from .resampling import Waveforms
from .window import CYCLES, SAMPLES

_HIGHEST_SWELL = 2.1
_OPENING = (CYCLES - 1) * READINGS + 1


def to_per_unit(
    waves: Waveforms, recording: Recording, faint: np.ndarray, nominal_peak: float | None
) -> tuple[Waveforms, np.ndarray]:
    """The channels that are kept, in per-unit, and the peak that is 1 pu on each."""
    names = np.array([channel.name for channel in waves.channels])
    present = ~np.isnan(waves.values).all(axis=1)
    offsets = _median(cycle_mean(waves.values[:, :SAMPLES]))
    values = waves.values - offsets[:, None]
    rms = cycle_rms(values)
    own, steady, closing = _own_levels(rms)
    live = ~faint & (_alternates(values, rms, own) | _is_cut_wave(waves.values))
    live &= own > 0.05 * np.abs(offsets)  # the ripple on a battery
    if not live.any():
        raise InputError(f"{recording.source} has no live AC voltage in {listed(list(names))}; give AC waveforms.")

    sets = [] if recording.separate else [three for three in three_phase_sets(waves.channels) if live[three].all()]
    keep = (live | recording.separate) & present
    _note("Left out, as not live AC voltages", names[~keep])
    if nominal_peak:
        peaks = _given(nominal_peak, waves, own, live)
    elif shared := _shared(recording, waves.values[live], own[live], closing[live]):
        peaks = np.where(own > _HIGHEST_SWELL * shared, own, shared)
        _note("Scaled by their own level, which is far above the others'", names[live & (peaks != shared)])
    else:
        peaks = _by_phases(own, live, sets, names)
        doubt = "1 pu is uncertain, so give --nominal-peak"
        _note(f"With no steady level at the start, {doubt}", names[live & ~steady & (peaks == own)])
        risen = live & steady & (closing > SWELL * peaks)
        _note(f"The level ends above where it starts, perhaps in a sag; {doubt}", names[risen])
        log.info("1 pu is the steady level at the start, a peak of %s.", listed([f"{p:.4g}" for p in peaks[keep]]))
    # Raw converter counts sit far from zero. A small offset is left, as the models have seen such.
    biased = live & (np.abs(offsets) > 0.1 * peaks)
    _note("A steady offset is taken off", names[biased])
    values[~biased] = waves.values[~biased]
    scale = peaks[keep, None].astype(np.float32)
    channels = tuple(channel for channel, kept in zip(waves.channels, keep, strict=True) if kept)
    removed = waves.removed[:, keep] / scale if waves.removed.any() else waves.removed[:, : keep.sum()]
    return replace(waves, channels=channels, values=values[keep] / scale, removed=removed), peaks[keep]


def _note(words: str, names: np.ndarray) -> None:
    if len(names):
        log.info("%s: %s.", words, listed(list(names)))


def _median(values: np.ndarray) -> np.ndarray:
    """Of each row's numbers, or 0 with none. NumPy's own goes row by row where there are NaNs."""
    ordered, counts = np.sort(values, axis=1), np.isfinite(values).sum(axis=1)
    return np.nan_to_num(ordered[np.arange(len(values)), counts // 2])


def _alternates(values: np.ndarray, rms: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Noise has no fundamental. A step on a DC or logic channel has one, but is free of a mean only for a moment."""
    on = rms > 0.3 * levels[:, None]
    wave = on & (np.abs(cycle_phasor(values)) > 0.5 * rms) & (np.abs(cycle_mean(values)) < 0.25 * rms)
    held = (wave[:, READINGS // 4 :] & wave[:, : -READINGS // 4]).sum(axis=1)
    return held > np.minimum(2 * READINGS, 0.1 * on.sum(axis=1))


def _is_cut_wave(values: np.ndarray) -> np.ndarray:
    """A lone window may have no whole cycle outside its event. The crests that are left still keep in step."""
    if values.shape[1] != SAMPLES:
        return np.zeros(len(values), bool)
    crests = np.sign(values) * (np.abs(values) > 0.6 * np.abs(values).max(axis=1, keepdims=True))
    in_step, count = (
        np.abs(crests @ np.exp(2j * np.pi * CYCLES * np.arange(SAMPLES) / SAMPLES)),
        np.abs(crests).sum(axis=1),
    )
    return (count >= 12) & (in_step > 0.7 * count)


def _own_levels(rms: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each channel's level before any event, whether that was steady, and its last level."""
    held = np.fmax.reduce(np.minimum(rms[:, READINGS:], rms[:, :-READINGS]), axis=1, initial=0)
    # A start so far under a later level that no swell could explain the rise is an outage or a deep sag.
    first = (rms > held[:, None] / _HIGHEST_SWELL).argmax(axis=1)
    first += READINGS * (first > np.isfinite(rms).argmax(axis=1))
    at = np.minimum(first[:, None] + np.arange(np.clip(rms.shape[1], READINGS + 1, _OPENING)), rms.shape[1] - 1)
    opening = np.take_along_axis(rms, at, axis=1)
    start, soon, later = opening[:, 0], opening[:, READINGS], opening[:, -1]

    # Sags and swells are flat between their edges. Flicker is nowhere flat, and swings about its level.
    middle = opening[:, READINGS // 2 : -READINGS // 2]
    change = np.maximum(np.abs(opening[:, READINGS:] - middle), np.abs(opening[:, :-READINGS] - middle))
    steady = np.mean(change < 0.012 * np.maximum(middle, start[:, None]), axis=1) >= 0.35
    steady |= (np.abs(opening[:, : 2 * READINGS] / (start[:, None] + 1e-30) - 1) < 0.01).all(axis=1)
    # Where an event begins within the first cycle, that cycle is a mixture, and the level lies on its other side.
    mixed = steady & (np.abs(soon - start) > 0.02 * start) & ((soon - start) * (later - start) < 0)
    centre = np.where(mixed & (later > held / _HIGHEST_SWELL), later, start)[:, None]
    spread = np.where(steady, 1.03, 1.4)[:, None]
    levels = _median(np.where((opening < centre * spread) & (opening > centre / spread), opening, np.nan))
    last = rms.shape[1] - 1 - np.isfinite(rms)[:, ::-1].argmax(axis=1)
    return np.where(levels > 0, levels, held), steady, np.nan_to_num(rms[np.arange(len(rms)), last])


def _about(levels: np.ndarray, level: float) -> np.ndarray:
    return (levels > SAG * level) & (levels < SWELL * level)


def _shared(recording: Recording, values: np.ndarray, own: np.ndarray, closing: np.ndarray) -> float | None:
    """One level for all: 1 where the values are per-unit already, or the level that most separate signals have."""
    units = {channel.unit.lower().replace(".", "") for channel in recording.channels}
    if not (recording.separate or units <= {"", "pu"}):
        return None
    # Signals that were each divided by their own deviation or peak have no level in common.
    sizes = np.nanstd(values, axis=1), np.nanmax(np.abs(values), axis=1)
    if len(values) > 3 and np.ptp(own) > 0.1 * own.max() and any(np.ptp(size) < 3e-3 * size.max() for size in sizes):
        log.info("Each signal seems divided by its own size, so a sag or swell at its start may read as the other.")
        return None
    if np.mean(_about(own, 1) | _about(closing, 1)) >= 0.5 or (units == {"pu"} and own.max() < SAG):
        log.info("The values are taken as per-unit already; give --nominal-peak if they are not.")
        return 1.0
    level = float(np.median(own))
    if recording.separate and len(own) > 2 and np.mean(_about(own, level) | _about(closing, level)) > 0.6:
        log.info("1 pu is the level that most of the signals start or end at, a peak of %.4g.", level)
        return level
    return None


def _by_phases(own: np.ndarray, live: np.ndarray, sets: list[slice], names: np.ndarray) -> np.ndarray:
    """A phase that starts apart from two that agree takes their level."""
    peaks = np.where(live, own, np.median(own[live]))
    for three in sets:
        level = float(np.median(own[three]))
        if (agree := _about(own[three], level)).sum() == 2:
            peaks[three] = np.where(agree, own[three], level)
            _note("Scaled by the other two phases, since it starts apart from them", names[three][~agree])
    return peaks


def _given(nominal_peak: float, waves: Waveforms, own: np.ndarray, live: np.ndarray) -> np.ndarray:
    """The nominal value may be for either side of an instrument transformer, so the side that fits is taken."""
    sides = nominal_peak / np.array([[channel.to_primary, channel.to_secondary] for channel in waves.channels])
    peaks = sides[np.arange(len(own)), np.abs(np.log((own[:, None] + 1e-30) / sides)).argmin(axis=1)]
    if not _about(level := np.median((own / peaks)[live]), 1):
        log.info("The voltage starts at %.3g pu; check that --nominal-peak is a peak, in the file's unit.", level)
    return peaks
