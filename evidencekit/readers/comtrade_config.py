"""The configuration of a COMTRADE record (IEEE C37.111), in any revision.

The `comtrade` package parses dates and status channels, which are not needed here, and stops where a recorder wrote
them loosely. It also drops the time multiplier of any revision year that it does not know.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from evidencekit.errors import InputError

from .recording import Channel
from .text import as_text

FORMATS = {"ASCII": "", "BINARY": "<i2", "BINARY32": "<i4", "FLOAT32": "<f4"}
MAX_BYTES = 2**22


@dataclass(frozen=True)
class Config:
    channels: tuple[Channel, ...]
    gains: tuple[float, ...]
    offsets: tuple[float, ...]
    statuses: int
    frequency: float | None
    rates: tuple[tuple[float, int], ...]  # each section's rate and last sample; a rate of 0 leaves it to the stamps
    format: str
    tick: float  # seconds for each count of a time stamp
    original: bool  # the 1991 revision


def read_config(source: str, data: bytes) -> Config:
    if len(data) > MAX_BYTES:
        raise InputError(f"{source} has a configuration of more than {MAX_BYTES:,} bytes; give a COMTRADE file.")
    # Recorders write names in the code page of their country, so every encoding is on offer.
    text = as_text(data.rstrip(b"\x1a"), threshold=1) or ""
    lines = [line for line in text.split("\n") if line.strip(" \t\0\x1a")]
    rows = iter([[field.strip() for field in line.split(",")] for line in lines])
    try:
        return _parse(rows)
    except ValueError, IndexError, StopIteration, OverflowError:
        raise InputError(
            f"{source} is cut off or is not a COMTRADE configuration, at line {len(lines) - len(list(rows))}; "
            "export the record again."
        ) from None


def _parse(rows: Iterator[list[str]]) -> Config:
    station, counts = next(rows), next(rows)
    analogs, statuses = (int(field.rstrip("AaDd")) for field in counts[1:3])
    described = [_analog(next(rows)) for _ in range(analogs)]
    for _ in range(statuses):
        next(rows)
    frequency, following = _number(next(rows)[0]), next(rows)
    if len(following) > 1 and following[1]:  # the line frequency may be left blank
        frequency, sections, first = 0.0, int(frequency), following
    else:
        sections, first = int(following[0]), next(rows)
    rates = [(_number(rate), int(last)) for rate, last, *_ in [first, *islice(rows, max(sections - 1, 0))]]
    start, _, kind = next(rows), next(rows), next(rows)[0].upper()
    if kind not in FORMATS or statuses < 0:
        raise ValueError(kind)
    nanoseconds = re.search(r"\.[0-9]{7}", start[-1])
    return Config(
        channels=tuple(channel for channel, _, _ in described),
        gains=tuple(gain for _, gain, _ in described),
        offsets=tuple(offset for _, _, offset in described),
        statuses=statuses,
        frequency=frequency if frequency > 0 else None,
        rates=tuple(rates),
        format=kind,
        tick=(_number(next(rows, [""])[0]) or 1) * (1e-9 if nanoseconds else 1e-6),
        original=len(station) < 3 or station[-1] in ("", "1991"),
    )


def _analog(fields: list[str]) -> tuple[Channel, float, float]:
    if len(fields) > 13 and fields[-1].upper() in ("P", "S"):  # a comma in the name
        fields = [fields[0], ",".join(fields[1:-11]), *fields[-11:]]
    number, name, phase, _, unit = fields[:5]
    gain, offset, _, lowest, highest, primary, secondary = map(_number, [*fields[5:], *[""] * 7][:7])
    if not fields[5]:
        raise ValueError(name)
    ratio = primary / secondary if primary > 0 and secondary > 0 else 1.0
    sides = (ratio, 1.0) if "".join(fields[12:13]).upper() == "S" else (1.0, 1 / ratio)
    full_scale = abs(gain) * max(abs(lowest), abs(highest))
    return Channel(name or f"channel {number}", unit, phase, *sides, full_scale), gain, offset


def _number(field: str) -> float:
    if not math.isfinite(number := float(field or 0)):
        raise ValueError(field)
    return number
