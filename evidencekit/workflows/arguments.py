"""What every workflow takes, and the checks on it."""

import os
from collections.abc import Iterable
from pathlib import Path

from evidencekit.errors import InputError

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]


def as_paths(data: Paths) -> list[Path]:
    return [Path(path) for path in ([data] if isinstance(data, str | os.PathLike) else data)]


def as_list(given: str | Iterable[object]) -> list[str]:
    return [given] if isinstance(given, str) else list(map(str, given))


def check_seed(seed: int) -> None:
    if not 0 <= seed < 2**31:
        raise InputError(f"The seed {seed} is out of range; give one from 0 to {2**31 - 1}.")


def check_range(option: str, value: float | None, low: float, high: float) -> None:
    if value is not None and not low <= value <= high:
        raise InputError(f"--{option} is {value:g}; give a number from {low:g} to {high:g}.")
