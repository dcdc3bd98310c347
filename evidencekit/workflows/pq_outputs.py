"""`pq outputs`: attack signals, and write what the ensemble says of them for `build --ensemble`."""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from evidencekit.classifiers.power_quality import labelled
from evidencekit.classifiers.power_quality.ensemble import SHIPPED, SIGNALS, identity, load_ensemble, read_contents
from evidencekit.classifiers.power_quality.outputs import staged_outputs
from evidencekit.classifiers.power_quality.recorders import as_recorded
from evidencekit.classifiers.power_quality.signals import Signals, generate
from evidencekit.classifiers.power_quality.window import CLASSES
from evidencekit.errors import InputError
from evidencekit.runs import as_json
from evidencekit.saving import check_free, is_writable, replacing_pair
from evidencekit.workflows.arguments import PathLike, as_list, check_range, check_seed

if TYPE_CHECKING:
    from collections.abc import Sequence

    from evidencekit.classifiers.power_quality.outputs import Draw

_RECORDED, _QUIETER = 0.22, 35
"""The share of tuning signals that have what recordings bring. As many again also have so many dB less noise."""
_COMMON = CLASSES.index("harmonics")
_STREAM = 3
"""An ensemble's own training, validation and test signals come from the random streams before this one."""
_FEWEST_OWN = 20


@dataclass(frozen=True)
class Written:
    outputs: Path
    fingerprints: Path
    rows: int
    simulated: bool


def pq_outputs(
    out: PathLike,
    run: PathLike | None = None,
    *,
    signals: int = 510,
    members: str | Sequence[str] = (),
    seed: int = 0,
    overwrite: bool = False,
) -> Written:
    """Write `outputs.csv` and `fingerprints.json` of the ensemble in `run`, or else the shipped one, to a folder.

    `signals` is the number of test signals for each attack and threat model. Tuning gets some 80 times as many rows.
    """
    check_seed(seed)
    check_range("signals", signals, 4, 10_000)
    path = SHIPPED if run is None else Path(run)
    table, prints = Path(out) / "outputs.csv", Path(out) / "fingerprints.json"
    contents = read_contents(path)
    members = as_list(members)
    if unknown := [name for name in members if name not in contents.members]:
        raise InputError(f"The ensemble has no member {unknown[0]!r}; choose from {', '.join(contents.members)}.")
    if Path(out).resolve() == path.resolve() or Path(out).is_file() or not is_writable(table):
        raise InputError(f"{out} is not a folder to write in; give --out a new one.")
    check_free(table, overwrite)
    if contents.simulated:
        known, draw = generate(30, (contents.seed, _STREAM), labelled.FIELD), _simulated(seed)
    else:
        splits = labelled.load_splits(path / SIGNALS, contents.classes)
        known, draw = splits.train, _held_out(splits.test, seed)
    ensemble = load_ensemble(run)
    ensemble = replace(ensemble, members={n: model for n, model in ensemble.members.items() if n in (members or [n])})
    fingerprints = as_json([found for found in ensemble.fingerprints if found.model in ensemble.members]).encode()
    check_free(prints, overwrite, fingerprints)
    made = staged_outputs(ensemble, known, draw, signals, contents.epsilon, seed)
    frame = made.marked(identity(path), contents.simulated)
    with replacing_pair(table, prints, fingerprints) as scratch:
        frame.write_csv(scratch)
    return Written(table, prints, len(made), contents.simulated)


def _simulated(seed: int) -> Draw:
    """Every draw has signals of its own. Those of the test keep to the published ranges."""
    draws, rng = count(1), np.random.default_rng((seed, _STREAM))

    def some(size: int, field: float, quieter: float = 0) -> Signals:
        made = generate(-(-size // len(CLASSES)), (seed, _STREAM, next(draws)), field, quieter)
        # The classes come in turn, so small draws would all have the first few.
        return made.take(np.roll(np.arange(len(made)), rng.integers(len(made)))[:size])

    def usual(size: int) -> Signals:
        """Most recordings are quiet, and hold the first few classes."""
        made = some(3 * size, 1, _QUIETER)
        chance = np.select([made.y == 0, made.y < _COMMON], [16.0, 4.0], 1.0)
        return made.take(rng.choice(len(made), size, replace=False, p=chance / chance.sum()))

    def draw(split: str, size: int) -> tuple[Signals, np.ndarray]:
        recorded = round(size * _RECORDED * (split != "test"))
        parts = [as_recorded(part, rng) for part in (some(recorded, 1), usual(recorded))] if recorded else []
        parts.append(some(size - 2 * recorded, 0))
        signals = Signals(np.concatenate([part.x for part in parts]), np.concatenate([part.y for part in parts]))
        # Mixed, since an attack may treat the signals in batches.
        return signals.take(rng.permutation(size)), np.char.add(f"{next(draws)}-", np.arange(size).astype(str))

    return draw


def _held_out(signals: Signals, seed: int) -> Draw:
    """The user's test signals, which neither training nor the fingerprints saw. A signal stays in one split."""
    if len(signals) < _FEWEST_OWN:
        raise InputError(f"The ensemble has only {len(signals)} held-out signals; train it on more.")
    rng = np.random.default_rng(seed)
    parts = np.split(rng.permutation(len(signals)), (len(signals) * np.array([0.6, 0.75])).astype(int))
    pools = dict(zip(("train", "validation", "test"), parts, strict=True))

    def draw(split: str, size: int) -> tuple[Signals, np.ndarray]:
        kept = rng.permutation(pools[split])[:size]
        return signals.take(kept), kept.astype(str)

    return draw
