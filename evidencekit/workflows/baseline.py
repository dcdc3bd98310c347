"""A run without labels: what normal rows look like, and verdicts on the rows that depart from them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from evidencekit.cases import Answer, Case, Verdict
from evidencekit.errors import InputError
from evidencekit.runs import SPEC, RunFolder, file_hash, write_json
from evidencekit.tables.benign import fit_benign
from evidencekit.tables.cells import read_all
from evidencekit.tables.derive import arrival_order, derive
from evidencekit.tables.encoder import Encoded, Encoder
from evidencekit.tables.familiar import fit_familiar
from evidencekit.tables.infer import infer_columns, infer_counters
from evidencekit.tables.items import fit_item
from evidencekit.tables.novelty import Axis, Cloud, fit_axes, points
from evidencekit.tables.rows import load_rows
from evidencekit.tables.spec import Spec
from evidencekit.workflows.building import PathLike
from evidencekit.workflows.opened import Opened

FALSE_ALARM_RATE = 0.001
_FEWEST_ROWS, _CITED = 50, 6
_BLOCKS, _HELD_EVERY = 16, 4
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


def learn_baseline(files: Sequence[Path], folder: RunFolder, given: Spec, seed: int, overwrite: bool) -> None:
    def make(scratch: Path) -> None:
        learnt = _learn(files, given, seed)
        write_json(scratch / "baseline.json", learnt)
        (scratch / SPEC).write_text(Spec.model_validate(learnt.spec).to_toml(), encoding="utf-8")

    said = given.model_dump(by_alias=True, exclude_defaults=True)
    folder.ensure("baseline", {"baseline": list(map(file_hash, files)), "spec": said, "seed": seed}, make, overwrite)


def _learn(files: Sequence[Path], given: Spec, seed: int) -> Learnt:
    tables = read_all(files, given)
    label = [given.label.column] if given.label and given.label.column else []
    given = given.but(label=None, classes={}, holdout=[], ignore=given.ignore + label)
    inferred = infer_columns(tables, [], given)
    unused = [name for name, role in inferred.roles.items() if role in ("clock", "id", "group", "label")]
    spec = inferred.spec
    unused = [name for name in unused if name in spec.columns and name not in (spec.entity or [])]
    spec = spec.but(ignore=list(dict.fromkeys([*spec.ignore, *unused])))
    rows, _ = load_rows(tables, spec, labelled=False)
    if len(rows) < _FEWEST_ROWS:
        raise InputError(f"The baseline has {len(rows)} rows, and it takes {_FEWEST_ROWS} or more; add normal rows.")
    # Whole stretches are held out, since a row's neighbours would make it look more familiar than new data will.
    held = arrival_order(rows)["index"].arg_sort().to_numpy().astype(int) * _BLOCKS // len(rows) % _HELD_EVERY == 1
    spec = infer_counters(rows, ~held, spec, given)
    benign = fit_benign(rows, ~held, spec)
    axes = fit_axes(rows, ~held, spec, benign)
    if not axes:
        raise InputError("The baseline has only times and identifiers; add columns of measurements.")
    derived = derive(rows, [axis.feature for axis in axes], benign)
    items = [fit_item(axis.feature, values, ~held, [], spec) for axis, values in zip(axes, derived, strict=True)]
    placed = points(axes, rows, benign)
    left_out = [name for name in unused if spec.leaves_out(name)]
    return Learnt(
        spec.model_dump(exclude_defaults=True),
        Encoder(items, [], benign, fit_familiar(rows, np.ones(len(rows), bool), spec), token_budget=0),
        axes,
        Cloud.of(placed[~held], placed[held], seed),
        len(rows),
        inferred.notes + [f"Left out as clocks, identifiers or labels: {', '.join(left_out)}."] * bool(left_out),
    )


class Baseline(Opened):
    """It stands in for a `Detector`, with no language model. Its answers are `normal` and `anomaly`."""

    def __init__(self, run: PathLike) -> None:
        folder = RunFolder(Path(run))
        self.learnt = folder.read("baseline.json", Learnt)
        super().__init__(folder, Spec.model_validate(self.learnt.spec), self.learnt.encoder)

    def _points(self, encoded: Encoded, index: np.ndarray) -> np.ndarray:
        pairs = zip(self.learnt.axes, encoded.values, strict=True)
        return np.column_stack([axis.departures(values[index]) for axis, values in pairs])

    def verdicts(self, encoded: Encoded, index: np.ndarray, budget: float | None) -> list[Verdict]:
        """An anomaly's confidence is the share of held-out baseline rows that lie nearer, and is no probability."""
        cloud, rows = self.learnt.cloud, encoded.rows.take(index)
        distances = cloud.nearest(self._points(encoded, index))[1]
        far = distances > cloud.threshold(FALSE_ALARM_RATE if budget is None else budget)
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

    def departures(self, encoded: Encoded, index: np.ndarray) -> list[tuple[Case, list[float]]]:
        """Each case with its furthest items as evidence, and how much nearer the usual value of each would bring it."""
        cloud, found = self.learnt.cloud, []
        for case, point in zip(self.encoder.cases(encoded, index), self._points(encoded, index), strict=True):
            (which,), (distance,) = cloud.nearest(point[None])
            apart = np.abs(point - cloud.references[which]) * (point != 0)
            cited = np.argsort(-apart, kind="stable")[: np.clip(np.count_nonzero(apart), 1, _CITED)]
            falls = distance - cloud.nearest(np.where(np.eye(len(point), dtype=bool)[cited], 0, point))[1]
            evidence = tuple(
                replace(case.facts[at], statement=f"{case.facts[at].name} {case.facts[at].reading}") for at in cited
            )
            found.append((replace(case, evidence=evidence, ablations=(), unsaid=()), falls.tolist()))
        return found
