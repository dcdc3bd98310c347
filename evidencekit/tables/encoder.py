"""The one fitted, storable mapping from rows and their history to cases."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from evidencekit.cases import Case, Evidence, Statements
from evidencekit.errors import InputError
from evidencekit.prompt import estimate_tokens, plain
from evidencekit.tables.benign import Benign, fit_benign
from evidencekit.tables.derive import Feature, candidate_features, derive, families, history_order
from evidencekit.tables.familiar import Familiar, fit_familiar
from evidencekit.tables.items import Item, fit_item
from evidencekit.tables.rows import Rows
from evidencekit.tables.selection import select
from evidencekit.tables.spec import Spec
from evidencekit.tables.tracing import Tracer

_CROWD = 8


@dataclass(frozen=True)
class Encoded:
    """Rows with the value of every item. Rows whose items fall in the same bands share one of `patterns`."""

    rows: Rows
    values: list[pl.Series]
    patterns: np.ndarray
    pattern: np.ndarray

    def tally(self, index: np.ndarray, labels: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The patterns of the rows at `index`, which of those each row has, and each one's rows of each label."""
        present, which = np.unique(self.pattern[index], return_inverse=True)
        counts = np.zeros((len(present), len(labels)))
        np.add.at(counts, (which, self.rows.about["label"][index].replace_strict(labels, range(len(labels)))), 1)
        return self.patterns[present], which, counts


@dataclass(frozen=True)
class Encoder:
    items: list[Item]
    candidates: list[Feature]
    """All the raw and derived features that the items were chosen from."""
    benign: Benign
    familiar: Familiar
    token_budget: int

    def encode(self, rows: Rows, history: Rows | None = None) -> Encoded:
        """`history` is what `remember` kept of earlier chunks; with it, chunks encode as the whole would."""
        whole = _joined(history, rows)
        values = [v.tail(len(rows)) for v in derive(whole, [item.feature for item in self.items], self.benign)]
        bands = np.column_stack([item.bands(value) for item, value in zip(self.items, values, strict=True)])
        keys = np.ascontiguousarray(bands).view(f"V{bands.shape[1] * bands.itemsize}").ravel()
        _, first, pattern = np.unique(keys, return_index=True, return_inverse=True)
        return Encoded(rows, values, bands[first], pattern)

    def remember(self, rows: Rows, history: Rows | None = None) -> Rows:
        """The rows of each entity that later chunks look back on."""
        whole = _joined(history, rows)
        reach = max(item.feature.rule.reach for item in self.items)
        return whole.take(history_order(whole).group_by("stream").tail(reach)["index"].sort().to_numpy())

    @cached_property
    def modalities(self) -> list[str]:
        return list(dict.fromkeys(item.modality for item in self.items))

    @cached_property
    def _costs(self) -> dict[str, int]:
        said = [statement for item in self.items for statement in item.statements]
        return {statement: estimate_tokens(statement) for statement in said + list(map(_all_typical, self.modalities))}

    def said(self, pattern: Sequence[int]) -> tuple[list[tuple[int | str, str]], int]:
        """What fits the budget, as (item's position or quiet modality, statement), and how many items did not fit.

        The choice depends on the case's bands alone. Items are in order of usefulness, so the least useful are shed.
        """
        wanted: list[tuple[int | str, str]] = []
        departing = set()
        for position, (item, band) in enumerate(zip(self.items, pattern, strict=True)):
            if item.always or band != item.typical:
                wanted.append((position, item.statements[band]))
                departing.add(item.modality)
        items = len(wanted)
        wanted += [(modality, _all_typical(modality)) for modality in self.modalities if modality not in departing]
        spent = np.cumsum([self._costs[statement] for _, statement in wanted])
        fits = max(1, int((spent <= self.token_budget).sum()))
        return wanted[:fits], max(0, items - fits)

    def statements(self, pattern: Sequence[int] | np.ndarray) -> Statements:
        return tuple(statement for _, statement in self.said(list(pattern))[0])

    def doubts(self, encoded: Encoded, index: np.ndarray) -> dict[int, list[str]]:
        """Why a person should look at a row whatever the verdict, by its position in `index`."""
        reasons = self.familiar.departures(encoded.rows.take(index))
        order = history_order(encoded.rows)
        first = np.isin(index, order["index"].filter(order["stream"].is_first_distinct()))
        for item, values in zip(self.items, encoded.values, strict=True):
            # A prompt is silent on what cannot be worked out, and the model takes silence for typical.
            if item.feature.derivation not in ("value", "per"):
                # The mean or the peak of one row is still true of it, where "no change" would be a guess.
                guessed = item.feature.rule.reach > 0 and item.feature.derivation not in ("mean", "peak")
                unknown = values[index].is_null().to_numpy() | (first & guessed)
                for at in np.flatnonzero(unknown).tolist():
                    reasons.setdefault(at, []).append(
                        f"{item.name} lacks the earlier rows or the baseline that it needs"
                    )
        return reasons

    def ablated(self, case: Case, evidence: Iterable[Evidence]) -> Statements:
        """What the prompt says once each of these items has its benign value."""
        ids = {item.id for item in evidence}
        bands = zip(self.items, case.bands, strict=True)
        return self.statements([item.typical if item.feature.id in ids else band for item, band in bands])

    def cases(self, encoded: Encoded, index: Sequence[int] | np.ndarray) -> list[Case]:
        """The rows at `index` in full, each item with its value and the cells that it comes from."""
        tracer, taken = Tracer(encoded.rows, self.benign), encoded.rows.take(np.asarray(index))
        outside = {name: self.benign.count_outside(taken, [name], "abnormal").to_numpy() for name in self.benign.limits}
        return [
            self._case(encoded, int(at), tracer, [name for name, flags in outside.items() if flags[position]])
            for position, at in enumerate(index)
        ]

    def _case(self, encoded: Encoded, at: int, tracer: Tracer, outside: list[str]) -> Case:
        about, bands = encoded.rows.about.row(at, named=True), encoded.patterns[encoded.pattern[at]].tolist()
        facts = [
            item.evidence(values[at], band, *tracer.origin(item.feature, at))
            for item, values, band in zip(self.items, encoded.values, bands, strict=True)
        ]
        evidence = [
            facts[key] if isinstance(key, int) else _quiet(key, [fact for fact in facts if fact.modality == key])
            for key, _ in self.said(bands)[0]
        ]
        shown = {column for item in evidence if not item.typical for column in item.source.columns}
        case = Case(
            id=f"{about['source']}:{about['row']}",
            source=about["source"],
            row=about["row"],
            time=about["time"],
            location={name: cells[at] for name, cells in encoded.rows.places.items() if cells[at] is not None},
            evidence=tuple(evidence),
            ablations=(),
            unsaid=tuple(name for name in outside if name not in shown),
            facts=tuple(facts),
            bands=tuple(bands),
        )
        return replace(case, ablations=tuple(self.ablated(case, [item]) for item in evidence))


def _all_typical(modality: str) -> str:
    return f"{plain(modality)} typical"


def _quiet(modality: str, members: Sequence[Evidence]) -> Evidence:
    """The item that stands for a modality with nothing to report."""
    source = replace(
        max((item.source for item in members), key=lambda source: len(source.rows)),
        columns=tuple(dict.fromkeys(column for item in members for column in item.source.columns)),
        derivation="each chosen item is in its commonest benign band",
    )
    return replace(
        members[0],
        id=f"{modality}:typical",
        name=f"chosen {modality} evidence",
        value="typical",
        unit="",
        usual="typical",
        reading="typical",
        usual_reading="typical",
        standing="usual",
        statement=_all_typical(modality),
        source=source,
    )


def _joined(history: Rows | None, rows: Rows) -> Rows:
    return rows if history is None else Rows.from_frame(pl.concat([history.to_frame(), rows.to_frame()]))


def _suspects(candidates: Sequence[Feature], rows: Rows, spec: Spec) -> list[bool]:
    """The features that fit training runs too easily.

    One of many like columns says where an event happened to strike, and a counter's level says when.
    """
    many = {name for members in families(rows, spec).values() if len(members) >= _CROWD for name in members}
    counters = {name for name, column in spec.columns.items() if column.type == "counter"}
    levels = {Feature(how, (name,)) for name in counters for how in ("value", "offset")}
    return [feature in levels or (not feature.modality and feature.columns[0] in many) for feature in candidates]


def fit_encoder(rows: Rows, train: np.ndarray, units: np.ndarray, spec: Spec, seed: int) -> Encoder:
    """Fit on the rows marked in `train`. Other rows serve only as the history of those."""
    assert spec.token_budget is not None
    labels = rows.about["label"]
    benign = (
        train & labels.is_in([n for n, c in spec.classes.items() if c.kind == "benign"]).fill_null(False).to_numpy()
    )
    baseline = fit_benign(rows, benign, spec)
    candidates = candidate_features(rows, train, spec, baseline)
    if not candidates:
        raise InputError(
            "No column is left that varies and does not give the label away; add measurements, or `keep` one."
        )
    values = [derived.filter(train) for derived in derive(rows, candidates, baseline)]
    raw = {feature.columns: at for at, feature in enumerate(candidates) if feature.derivation == "value"}
    plainest = [raw.get(feature.columns, at) for at, feature in enumerate(candidates)]
    suspect = _suspects(candidates, rows, spec)
    most = max(4, spec.token_budget // 3)
    chosen = select(
        values, plainest, suspect, labels.filter(train).to_numpy(), units[train], not spec.group, most, seed
    )
    items = [fit_item(candidates[at], values[at], benign[train], cuts, spec) for at, cuts in chosen.items()]
    return Encoder(items, candidates, baseline, fit_familiar(rows, train, spec), spec.token_budget)
