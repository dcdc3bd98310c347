"""Which channels of a recording are live phase voltages, and which of those make up a three-phase set."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from evidencekit.errors import InputError
from evidencekit.readers.recording import Channel, Recording

_VOLTS = {"mv": 1e-3, "v": 1.0, "volt": 1.0, "volts": 1.0, "vac": 1.0, "kv": 1e3, "\u0432": 1.0, "\u043a\u0432": 1e3}
_OTHER_UNIT = re.compile(r"(?i)([mk\u043a]?[a\u0430]|amp\w*|hz|deg\w*|rad|°\w?|%|[km]?(w|va|var)|ohms?|[mu]?s)")
_VOLTAGE = re.compile(r"(?i)volt|spannung|tens[iaã]|电压|(?<![a-z])[uv]_?([abcrsty]{1,2}[ngeyz]?|l|ph|x)?(?![a-z])")
_CURRENT = re.compile(r"(?i)current|strom|corr[ei]|电流|(?<![a-z])i_?([abcrstng][wxyz]?|l)?(?![a-z])")
_RESIDUAL = re.compile(r"(?i)neutral|residual|zero.?seq|零序|(?<![a-z])[uv][_ ]?(0|o|n|e|en|ne|ng|res|rsd)(?![a-z0-9])")
_PHASE_LETTERS = {tuple(letters) for letters in ("abc", "123", "rst", "uvw", "ryb", "rwb")}
_FAINT_VOLTS, _FAINT_SHARE = 10.0, 0.025
"""A peak of 10 V is about a tenth of what a voltage transformer gives."""


def voltage_channels(recording: Recording) -> Recording:
    """The channels that units and names do not rule out. Whether they alternate is judged later."""
    if recording.separate:
        return recording
    channels = recording.channels
    kinds = np.array([_kind(channel) for channel in channels])
    keep = kinds == next((kind for kind in ("voltage", "unknown") if kind in kinds), "")
    if not keep.any():
        raise InputError(
            f"{recording.source} has no voltage channel among {listed([channel.name for channel in channels])}; "
            "give a recording of phase voltages, with V or kV as their unit."
        )
    residual = np.array([c.phase.upper() == "N" or bool(_RESIDUAL.search(c.name)) for c in channels])
    # On its own, a column named Vo or V0 is the one voltage that was measured.
    if (keep & ~residual).any() or keep.sum() > 1 or channels[keep.argmax()].full_scale:
        keep &= ~residual
    if not keep.any():
        raise InputError(f"{recording.source} has only neutral or residual voltages; give one with phase voltages.")
    kept = tuple(channel for channel, wanted in zip(channels, keep, strict=True) if wanted)
    return replace(recording, channels=kept, values=recording.values[keep])


def _kind(channel: Channel) -> str:
    if _OTHER_UNIT.fullmatch(channel.unit):
        return "other"
    voltage, current = _VOLTAGE.search(channel.name), _CURRENT.search(channel.name)
    # A probe or a shunt gives a current in volts, and a lone I may be the number of a busbar.
    if current and not voltage and (len(current[0]) > 1 or current.start() == 0):
        return "other"
    return "voltage" if voltage or channel.unit.lower() in _VOLTS else "unknown"


def is_faint(recording: Recording) -> np.ndarray:
    """Whether each channel holds only what a dead or spare input picks up, which may well be at line frequency."""
    missing = np.isnan(recording.values)
    values = np.where(missing, 0, recording.values)
    means = values.sum(axis=1, keepdims=True) / np.maximum((~missing).sum(axis=1, keepdims=True), 1)
    peaks = np.quantile(np.where(missing, 0, np.abs(values - means)), 0.995, axis=1)
    if recording.separate:
        return peaks == 0
    volts = peaks * [_VOLTS.get(channel.unit.lower(), 1) * channel.to_secondary for channel in recording.channels]
    full_scale = np.array([channel.full_scale for channel in recording.channels])
    small = (peaks < _FAINT_SHARE * full_scale) | (volts <= _FAINT_SHARE * volts.max())
    return small & (volts < _FAINT_VOLTS)


def three_phase_sets(channels: Sequence[Channel]) -> list[slice]:
    """Three neighbours with one unit, whose names differ only by the phase and perhaps an input's number."""
    sets, at = [], 0
    while at + 3 <= len(channels):
        three = channels[at : at + 3]
        names = [channel.name.lower() for channel in three]
        differing = [letters for letters in zip(*names, strict=False) if len(set(letters)) > 1]
        alike = len({(len(channel.name), channel.unit) for channel in three}) == 1 and len(differing) <= 2
        # Columns 1, 2 and 3 are not phases for being numbered.
        if alike and _PHASE_LETTERS.intersection(differing) and _kind(three[0]) == "voltage":
            sets.append(slice(at, at + 3))
            at += 2
        at += 1
    return sets


def listed(names: Sequence[str], most: int = 6) -> str:
    return ", ".join(name[:40] for name in names[:most]) + (f" and {len(names) - most:,} more" * (len(names) > most))
