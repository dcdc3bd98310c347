"""The signals that an ensemble is trained and tested on: simulated, or the user's own."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np
import polars as pl
from safetensors.numpy import load_file, save

from evidencekit.errors import InputError
from evidencekit.progress import log
from evidencekit.readers import bare_name, parse_numbers
from evidencekit.readers.labelled_signals import read_labelled
from evidencekit.readers.recording import Channel, Recording

from ..stored import reading
from .resampling import resample
from .signals import Signals, generate
from .timing import dominant_frequency
from .window import CLASSES, CYCLES, SAMPLES

FIELD = 0.25
"""The share of simulated training signals that have what recordings bring."""
HELD_OUT = 100
"""Simulated signals of each class, for validation and again for the test."""
_FEWEST, _MOST_CLASSES, _MOST_KEPT = 7, 100, 5000


@dataclass(frozen=True)
class Splits:
    train: Signals
    validation: Signals
    test: Signals

    def save(self, path: Path) -> None:
        """Of the training signals, only enough to fit a universal attack."""
        parts = {name: part.take(slice(510 if name == "train" else _MOST_KEPT)) for name, part in vars(self).items()}
        path.write_bytes(save({f"{name}.{axis}": getattr(part, axis) for name, part in parts.items() for axis in "xy"}))


def load_splits(path: Path, classes: tuple[str, ...]) -> Splits:
    with reading(path):
        saved = load_file(path)
        return Splits(*(Signals(saved[f"{name}.x"], saved[f"{name}.y"], classes) for name in Splits.__annotations__))


def simulated_splits(per_class: int, seed: int) -> Splits:
    """Each has a random stream of its own. The held-out ones keep to the published ranges."""
    held_out = min(per_class, HELD_OUT)
    return Splits(generate(per_class, (seed, 0), FIELD), generate(held_out, (seed, 1)), generate(held_out, (seed, 2)))


def split(signals: Signals, seed: int) -> Splits:
    """70, 15 and 15% of each class, in random order. A repeated signal counts once, or it could be on two sides."""
    kept = np.zeros(len(signals), bool)
    kept[np.unique(signals.x.view(f"V{signals.x[0].nbytes}"), return_index=True)[1]] = True
    # Sets made without noise have one normal signal, many times over.
    alike = np.bincount(signals.y[kept], minlength=len(signals.classes)) < _FEWEST
    for label in np.unique(signals.y[alike[signals.y] & ~kept]):
        log.warning(
            "The signals of %r are nearly all the same, so its held-out figures mean little.", signals.classes[label]
        )
    kept |= alike[signals.y]
    if not kept.all():
        log.info("Left out %s signals that repeat others.", f"{np.sum(~kept):,}")
    signals = signals.take(np.random.default_rng(seed).permutation(np.flatnonzero(kept)))
    counts = np.bincount(signals.y, minlength=len(signals.classes))
    if not 2 <= len(counts) <= _MOST_CLASSES:
        raise InputError(f"The signals have {len(counts):,} different labels; it takes from 2 to {_MOST_CLASSES}.")
    if counts.min() < _FEWEST:
        name = signals.classes[counts.argmin()]
        raise InputError(f"The class {name!r} has {counts.min()} signals; each takes {_FEWEST} or more.")
    place = np.empty(len(signals))
    for label, count in enumerate(counts):
        place[signals.y == label] = (np.arange(count) + 0.5) / count
    return Splits(*(signals.take(np.digitize(place, (0.7, 0.85)) == side) for side in range(3)))


def read_signals(
    files: Sequence[Path],
    label: str | None,
    labels: str | PathLike[str] | None,
    rate: float | None,
    frequency: float,
    nominal_peak: float | None,
) -> Signals:
    """Where several files have no labels, each holds one class and is named for it."""
    if labels is not None and len(files) > 1:
        raise InputError("--labels goes with one file of signals; join the files, or put the labels in each.")
    windows, names = [], []
    for file in files:
        values, named = read_labelled(file, label, None if labels is None else Path(labels))
        if named is None and len(files) == 1:
            raise InputError(f"{file} has no labels; give --label COLUMN, --labels FILE, or a file for each class.")
        windows.append(_as_windows(str(file), values, rate, frequency))
        cycles = SAMPLES * dominant_frequency(windows[-1], SAMPLES, np.array([CYCLES / SAMPLES]))
        if cycles and abs(cycles - CYCLES) > 0.5:
            raise InputError(
                f"The signals in {file} hold about {cycles:.0f} cycles; "
                f"cut them to {CYCLES}, and give their --rate and --frequency."
            )
        names += named or [re.sub(r"(?i)\.(np[yz]|mat)$", "", bare_name(str(file)))] * len(values)
    x = np.concatenate(windows) / np.float32(nominal_peak or 1)
    if not 0.6 < (level := np.sqrt(2) * np.median(x.std(axis=1))) < 1.35:
        raise InputError(
            f"The signals' usual peak is {level * (nominal_peak or 1):.4g}, which is not 1 pu; "
            "give --nominal-peak the peak of a normal signal."
        )
    snake = {name: _class_name(name) for name in set(names)}
    found = set(snake.values())
    classes = (
        *(name for name in CLASSES if name in found),
        *sorted(found - set(CLASSES), key=lambda name: (len(name), name)),
    )
    position = {name: at for at, name in enumerate(classes)}
    return Signals(x, np.array([position[snake[name]] for name in names]), classes)


def _class_name(label: str) -> str:
    """
    >>> _class_name(" Sag + Harmonics"), _class_name("-1"), _class_name("1.000e+01")
    ('sag_harmonics', '-1', '10')
    """
    (number,) = parse_numbers(pl.Series([label.replace(",", ".")]))
    return f"{number:.12g}" if number is not None else re.sub(r"[\W_]+", "_", label.lower()).strip("_") or label


def _as_windows(source: str, values: np.ndarray, rate: float | None, frequency: float) -> np.ndarray:
    length = values.shape[1]
    if rate is None:
        if length != SAMPLES:
            raise InputError(f"The signals in {source} have {length:,} samples, not {SAMPLES}; give their --rate.")
        return values
    if abs((cycles := length / rate * frequency) - CYCLES) > 0.1:
        raise InputError(
            f"The signals in {source} last {cycles:.3g} cycles of {frequency:g} Hz; check --rate and --frequency, "
            f"or cut them to {CYCLES} cycles."
        )
    recording = Recording(source, (Channel(""),) * len(values), values)
    even = resample(recording, np.arange(length) / rate, frequency).values[:, :SAMPLES]
    return np.pad(even, [(0, 0), (0, SAMPLES - even.shape[1])], "reflect", reflect_type="odd")
