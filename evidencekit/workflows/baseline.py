"""A run without labels: what normal rows look like, and verdicts on the rows that depart from them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from evidencekit.cases import Answer, Case, Decision, Verdict
from evidencekit.errors import InputError
from evidencekit.progress import log
from evidencekit.runs import SPEC, RunFolder, file_hash, write_json
from evidencekit.tables.benign import fit_benign
from evidencekit.tables.casting import load_rows, log_repairs
from evidencekit.tables.derive import derive
from evidencekit.tables.encoder import Encoded, Encoder
from evidencekit.tables.familiar import fit_familiar
from evidencekit.tables.infer import infer_columns, infer_counters
from evidencekit.tables.items import fit_item
from evidencekit.tables.joining import is_messages
from evidencekit.tables.novelty import Axis, Cloud, Tail, fit_axes, points
from evidencekit.tables.reading import read_first
from evidencekit.tables.rows import Rows
from evidencekit.tables.spec import Spec
from evidencekit.workflows.arguments import PathLike
from evidencekit.workflows.opened import Opened

FALSE_ALARM_RATE = 0.001
_FEWEST_ROWS, _CITED = 50, 6
_BLOCKS, _FOLDS = 16, 4
_NORMAL, _ANOMALY = Answer("normal", "benign", "none"), Answer("anomaly", "anomaly", "none")


@dataclass(frozen=True)
class Learnt:
    """What `baseline.json` holds. The encoder has an item for each axis."""

    spec: dict[str, Any]
    encoder: Encoder
    axes: list[Axis]
    cloud: Cloud
    rows: int
    notes: list[str]
    tails: dict[str, tuple[Tail, Tail]] = field(default_factory=dict)
    """For each numeric axis by its feature's id, the tail of its values and that of their negatives."""


def learn_baseline(files: Sequence[Path], folder: RunFolder, given: Spec, seed: int, overwrite: bool) -> None:
    def make(scratch: Path) -> None:
        learnt = _learn(files, given, seed)
        write_json(scratch / "baseline.json", learnt)
        (scratch / SPEC).write_text(Spec.model_validate(learnt.spec).to_toml(), encoding="utf-8")

    said = given.model_dump(by_alias=True, exclude_defaults=True)
    folder.ensure("baseline", {"baseline": list(map(file_hash, files)), "spec": said, "seed": seed}, make, overwrite)


def _learn(files: Sequence[Path], given: Spec, seed: int) -> Learnt:
    read = read_first(files, given)
    tables, given = read.tables, read.spec
    for note in read.notes:
        log.info("%s", note)
    label = [given.label.column] if given.label and given.label.column else []
    given = given.but(label=None, classes={}, holdout=[], ignore=given.ignore + label)
    inferred = infer_columns(tables, [], given)
    unused = [name for name, role in inferred.roles.items() if role in ("clock", "id", "group", "label")]
    spec = inferred.spec
    unused += [name for name in spec.columns if is_messages(name, spec)]
    unused = [name for name in unused if name in spec.columns and name not in (spec.entity or [])]
    spec = spec.but(ignore=list(dict.fromkeys([*spec.ignore, *unused])))
    rows, repairs = load_rows(tables, spec, labelled=False)
    log_repairs(repairs)
    if len(rows) < _FEWEST_ROWS:
        raise InputError(f"The baseline has {len(rows)} rows, and it takes {_FEWEST_ROWS} or more; add normal rows.")
    every = np.ones(len(rows), bool)
    spec = infer_counters(rows, every, spec, given)
    benign = fit_benign(rows, every, spec)
    axes = fit_axes(rows, every, spec, benign)
    if not axes:
        raise InputError("The baseline has only times and identifiers; add columns of measurements.")
    derived = list(derive(rows, [axis.feature for axis in axes], benign))
    items = [fit_item(axis.feature, values, every, [], spec) for axis, values in zip(axes, derived, strict=True)]
    numbers = {values.name: values.drop_nulls().to_numpy() for values in derived if values.dtype.is_numeric()}
    left_out = [name for name in unused if spec.leaves_out(name)]
    return Learnt(
        spec.model_dump(exclude_defaults=True),
        Encoder(items, [], benign, fit_familiar(rows, every, spec), token_budget=0),
        axes,
        _cloud(points(axes, derived, len(rows))[rows.arrival], seed),
        len(rows),
        inferred.notes + [f"Left out as clocks, identifiers or labels: {', '.join(left_out)}."] * bool(left_out),
        {name: (Tail.of(values), Tail.of(-values)) for name, values in numbers.items()},
    )


def _cloud(placed: np.ndarray, seed: int) -> Cloud:
    """Whole stretches are held out in turn, since a row's neighbours would make it look more familiar than new data.

    The folds' median counts, or one rare state that only a held-out stretch has would push the threshold out of reach.
    """
    fold = np.arange(len(placed)) * _BLOCKS // len(placed) % _FOLDS
    held = [Cloud.of(placed[fold != at], seed).measured(placed[fold == at], seed).held_out for at in range(_FOLDS)]
    shares = np.linspace(0, 1, min(map(len, held)))
    typical = np.median([np.quantile(distances, shares) for distances in held], axis=0)
    return replace(Cloud.of(placed, seed), held_out=typical.round(3).tolist())


class Baseline(Opened):
    """It stands in for a `Detector`, with no language model. Its answers are `normal` and `anomaly`."""

    decision = Decision("anomaly", "", (_NORMAL, _ANOMALY))

    def __init__(self, run: PathLike) -> None:
        folder = RunFolder(Path(run))
        self.learnt = folder.read("baseline.json", Learnt)
        super().__init__(folder, Spec.model_validate(self.learnt.spec), self.learnt.encoder)

    def _points(self, encoded: Encoded, index: np.ndarray, rate: float) -> np.ndarray:
        """A reading that is news on its own is moved out past the threshold, or many columns' noise could drown it."""
        axes, cloud = self.learnt.axes, self.learnt.cloud
        values, rows = encoded.values.take(index), encoded.rows.take(index)
        placed = points(axes, values.values(), len(index))
        news = np.column_stack([self._news(axis, values[axis.feature.id], rows, rate) for axis in axes])
        past = np.maximum(np.abs(placed), np.abs(cloud.centres).max(axis=0)) + cloud.threshold(rate) + 1
        return np.where(news, np.copysign(past, placed), placed)

    def _news(self, axis: Axis, own: pl.Series, rows: Rows, rate: float) -> np.ndarray:
        """A number far outside the baseline's range, a level that it lacks, or a blank where it has none."""
        column, news = axis.feature.columns[0], np.zeros(len(own), bool)
        if tails := self.learnt.tails.get(axis.feature.id):
            high, low = (tail.beyond(rate / len(self.learnt.axes)) + 2 * tail.decay for tail in tails)
            news |= (own.to_numpy() < -low) | (own.to_numpy() > high)
        elif axis.rarity:
            news |= ~own.is_in(list(axis.rarity)).fill_null(True).to_numpy()
        if column in self.encoder.familiar.never_blank:
            news |= rows.values[column].is_null().to_numpy()
        return news

    def verdicts(self, encoded: Encoded, index: np.ndarray, budget: float | None) -> list[Verdict]:
        """An anomaly's confidence is the share of held-out baseline rows that lie nearer, and is no probability."""
        cloud, rows, rate = self.learnt.cloud, encoded.rows.take(index), _rate(budget)
        distances = cloud.distances(self._points(encoded, index, rate))
        far = distances > cloud.threshold(rate)
        # The fraction keeps rows beyond all the held-out ones in order, so an incident is shown by its furthest.
        nearer = (np.searchsorted(cloud.held_out, distances) + distances / (1 + distances)) / (len(cloud.held_out) + 1)
        doubts = self.encoder.familiar.departures(rows)
        places = zip(rows.ids(), rows.about["source"], rows.about["row"], strict=True)
        return [
            Verdict(
                *place,
                _ANOMALY if departs else _NORMAL,
                {"normal": 1 - share, "anomaly": share},
                (*["it departs from the baseline"] * departs, *doubts.get(at, [])),
                self.spec.simulated,
                unlabelled=True,
            )
            for at, (place, departs, share) in enumerate(zip(places, far.tolist(), nearer.tolist(), strict=True))
        ]

    def departures(self, encoded: Encoded, index: np.ndarray, budget: float | None) -> list[tuple[Case, list[float]]]:
        """Each case with its furthest items as evidence, and how much nearer the usual value of each would bring it."""
        cloud, found = self.learnt.cloud, []
        placed = self._points(encoded, index, _rate(budget))
        for case, point, stray in zip(self.encoder.cases(encoded, index), placed, cloud.strays(placed), strict=True):
            apart = np.abs(stray) * (point != 0)
            cited = np.argsort(-apart, kind="stable")[: np.clip(np.count_nonzero(apart), 1, _CITED)]
            falls = np.linalg.norm(stray) - cloud.distances(np.where(np.eye(len(point), dtype=bool)[cited], 0, point))
            evidence = tuple(
                replace(case.facts[at], statement=f"{case.facts[at].name} {case.facts[at].reading}") for at in cited
            )
            found.append((replace(case, evidence=evidence, ablations=(), unsaid=()), falls.tolist()))
        return found


def _rate(budget: float | None) -> float:
    return FALSE_ALARM_RATE if budget is None else budget
