"""A COMTRADE record's analogue samples and their times, from a .cfg and .dat pair or one .cff file."""

import re
from pathlib import Path

import numpy as np
import polars as pl

from evidencekit.errors import InputError

from .comtrade_config import FORMATS, Config, read_config
from .files import read_bytes
from .recording import Recording, as_readings, check_samples, steady_times

SECTION = re.compile(rb"(?i)-{2,3} *file type:? *(cfg|inf|hdr|dat)\b[^\r\n:]*(?:: *([0-9]+))? *-* *\r?\n")
NO_STAMP = 0xFFFFFFFF
MISSING = {"ASCII": 99999, "BINARY": -(2**15), "BINARY32": -(2**31), "FLOAT32": np.nan}


def partner(path: Path, suffix: str) -> Path | None:
    """The file of the same record with this suffix, in any letter case."""
    wanted = path.stem + suffix
    found = [file for file in path.parent.iterdir() if file.name.lower() == wanted.lower()]
    return min(found, key=lambda file: (file.stem != path.stem, file.name), default=None)


def read_comtrade(path: Path) -> Recording:
    """`path` is the .cfg or the .cff file."""
    source, content = str(path), read_bytes(path)
    if path.suffix.lower() == ".cff":
        content, data = _sections(source, content)
        config = read_config(source, content)
    else:
        config = read_config(source, content)
        if (samples := partner(path, ".dat")) is None:
            raise InputError(f"{source} has no {path.stem}.dat beside it; put both files of the record in one folder.")
        data = read_bytes(samples)
    if not config.channels:
        raise InputError(f"{source} has only status channels; give a record with voltage waveforms.")

    stamps, counts = (_ascii if config.format == "ASCII" else _binary)(source, data, config)
    if len(stamps) < 2:
        raise InputError(f"{source} has no samples in its data; export the record again.")
    declared, notes = config.rates[-1][1], []
    if len(stamps) < declared:
        notes.append(f"The data is cut off after {len(stamps):,} of {declared:,} samples.")
    counts[counts == (999999 if config.original and config.format == "ASCII" else MISSING[config.format])] = np.nan
    values = as_readings((counts * config.gains + config.offsets).T)
    times = _times(source, stamps * config.tick, config)
    return Recording(source, config.channels, values, times, config.frequency, notes=tuple(notes))


def _sections(source: str, content: bytes) -> tuple[bytes, bytes]:
    config, last = b"", None
    for mark in SECTION.finditer(content):
        if last and last[1].lower() == b"cfg":
            config = content[last.end() : mark.start()]
        if mark[1].lower() == b"dat" and config:
            return config, content[mark.end() :][: int(mark[2] or len(content))]
        last = mark
    raise InputError(f"{source} lacks the CFG or DAT section of a COMTRADE file; export the record again.")


def _ascii(source: str, data: bytes, config: Config) -> tuple[np.ndarray, np.ndarray]:
    width = 2 + len(config.channels)
    lines = pl.Series([data.decode("latin_1")]).str.extract_all(r"[^\r\n,]*,[^\r\n\x1a]*").explode().drop_nulls()
    check_samples(source, len(lines) * width)
    commas = lines.str.count_matches(",", literal=True)
    if len(lines) > 1 and commas[-1] < commas[-2]:  # cut off within a row
        lines, commas = lines.head(-1), commas.head(-1)
    cells = lines.str.splitn(",", width + 1).struct.unnest().select(pl.nth(range(1, width)).str.strip_chars())
    numbers = cells.cast(pl.Float64, strict=False)
    unread = sum((text.ne("") & number.is_null()).sum() for text, number in zip(cells, numbers, strict=True))
    if unread > 0.01 * len(lines) or (commas < width - 1).any():
        raise InputError(
            f"{source} describes ASCII rows of {width - 2} analogue values, which its data does not hold; check that "
            "both files are of one record."
        )
    table = numbers.to_numpy(writable=True)
    return table[:, 0], table[:, 1:]


def _binary(source: str, data: bytes, config: Config) -> tuple[np.ndarray, np.ndarray]:
    row = np.dtype(
        [
            ("number", "<u4"),
            ("stamp", "<u4"),
            ("analog", FORMATS[config.format], (len(config.channels),)),
            ("status", "<u2", (-(-config.statuses // 16),)),
        ]
    )
    rows = np.frombuffer(data, row, len(data) // row.itemsize)
    check_samples(source, rows["analog"].size)
    # Rows of the wrong width still decode, as noise, but their numbers do not count up.
    counted = np.diff(rows["number"]) == 1
    if len(counted) and counted.mean() < 0.5 and len(data) != config.rates[-1][1] * row.itemsize:
        raise InputError(
            f"{source} describes {config.format} rows of {row.itemsize} bytes, which its data does not hold; check "
            "that both files are of one record."
        )
    # Some recorders pad the file to a whole block.
    rows = rows[: max(config.rates[-1][1], 1 + int(np.cumprod(counted).sum()))]
    stamps = np.where(rows["stamp"] == NO_STAMP, np.nan, rows["stamp"])
    with np.errstate(invalid="ignore"):
        return np.unwrap(stamps, period=2**32), rows["analog"].astype(np.float64)


def _times(source: str, stamps: np.ndarray, config: Config) -> np.ndarray:
    """The rates set the times, as the standard says. The stamps add the gaps that the rates cannot show."""
    rates, lasts = np.array(config.rates).T
    if (rates <= 0).any():
        if np.isnan(stamps).any():
            raise InputError(f"{source} has neither a sampling rate nor a time for each sample; export it again.")
        return steady_times(source, stamps)
    sections = np.searchsorted(lasts[:-1], np.arange(2, len(stamps) + 1))
    steps, stamped = 1 / rates[sections], np.diff(stamps)
    if np.mean(np.abs(stamped - steps) <= 0.1 * steps + config.tick) > 0.9:
        steps = np.where(stamped > 1.5 * steps + config.tick, stamped, steps)
    return np.concatenate([[0], np.cumsum(steps)])
