"""The one fitted, storable mapping from rows and their history to cases."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from evidencekit.cases import Case, Evidence, Statements
from evidencekit.errors import InputError
from evidencekit.prompt import estimate_tokens, plain
from evidencekit.readers import Columns, Store
from evidencekit.tables.arrays import blanks, distinct_rows, thinned
from evidencekit.tables.benign import Benign
from evidencekit.tables.derive import Feature, candidate_features, derive, families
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
    values: Columns
    """By the id of the item's feature."""
    patterns: np.ndarray
    pattern: np.ndarray

    def tally(self, index: np.ndarray, labels: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The patterns of the rows at `index`, which of those each row has, and each one's rows of each label."""
        present, which = np.unique(self.pattern[index], return_inverse=True)
        counts = np.zeros((len(present), len(labels)))
        np.add.at(counts, (which, self.rows.classes(labels)[index]), 1)
        return self.patterns[present], which, counts


@dataclass(frozen=True)
class Encoder:
    items: list[Item]
    candidates: list[Feature]
    """All the raw and derived features that the items were chosen from."""
    benign: Benign
    familiar: Familiar
    token_budget: int

    def encode(self, rows: Rows) -> Encoded:
        store, values, bands = Store(), {}, []
        for item, value in zip(self.items, derive(rows, [i.feature for i in self.items], self.benign), strict=True):
            values[value.name] = store.keep(value)
            bands.append(item.bands(value).astype(np.min_scalar_type(item.blank)))
        first, pattern = distinct_rows(bands)
        patterns = np.empty((len(first), len(bands)), np.int16)
        for at, column in enumerate(bands):
            patterns[:, at] = column[first]
        return Encoded(rows, Columns(values), patterns, pattern)

    @cached_property
    def reach(self) -> int:
        """How many earlier rows of its entity bear on a row. The checks for review look back on one."""
        return max(1, *(item.feature.rule.reach for item in self.items))

    @cached_property
    def modalities(self) -> list[str]:
        return list(dict.fromkeys(item.modality for item in self.items))

    @cached_property
    def vocabulary(self) -> list[str]:
        """Every statement that a prompt can make."""
        said = [statement for item in self.items for statement in item.statements]
        return list(dict.fromkeys(said + list(map(_all_typical, self.modalities))))

    @cached_property
    def _wording(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Statements by item and band, and by quiet modality; each item's modality; and each statement's tokens."""
        number = {statement: at for at, statement in enumerate(self.vocabulary)}
        by_band = np.full((len(self.items), max(len(item.statements) for item in self.items)), -1, np.int32)
        for at, item in enumerate(self.items):
            for band, statement in enumerate(item.statements):
                by_band[at, band] = number[statement] if item.always or band != item.typical else -1
        quiet = np.array([number[_all_typical(modality)] for modality in self.modalities], np.int32)
        member = np.array([[item.modality == name for name in self.modalities] for item in self.items], np.float32)
        return by_band, quiet, member, np.array([*map(estimate_tokens, self.vocabulary), 0], np.int32)

    def said(self, patterns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What each pattern says within the budget, and whether any item did not fit.

        There is a column for each item, then for each modality that may be quiet. It holds a position in `vocabulary`,
        or -1. Items are in order of usefulness, so the least useful are shed.
        """
        by_band, quiet, member, costs = self._wording
        items = by_band[np.arange(len(by_band)), patterns]
        wanted = np.hstack([items, np.where((items >= 0) @ member > 0, -1, quiet)])
        spent = np.cumsum(costs[wanted], axis=1)
        # The first statement is made whatever it costs.
        shed = (wanted >= 0) & (spent > self.token_budget) & (spent > costs[wanted])
        return np.where(shed, -1, wanted), shed[:, : len(by_band)].any(axis=1)

    def prompts(self, patterns: Sequence[Sequence[int]] | np.ndarray) -> list[Statements]:
        words, said = self.vocabulary, self.said(np.asarray(patterns))[0].tolist() if len(patterns) else []
        return [tuple(words[at] for at in row if at >= 0) for row in said]

    def statements(self, pattern: Sequence[int] | np.ndarray) -> Statements:
        return self.prompts(np.array([pattern]))[0]

    def doubts(self, encoded: Encoded, index: np.ndarray) -> dict[int, list[str]]:
        """Why a person should look at a row whatever the verdict, by its position in `index`."""
        reasons = self.familiar.departures(encoded.rows.take(index))
        first = encoded.rows.streams.first(index)
        for item in self.items:
            # A prompt is silent on what cannot be worked out, and the model takes silence for typical.
            if item.feature.derivation not in ("value", "per"):
                # The mean or the peak of one row is still true of it, where "no change" would be a guess.
                guessed = item.feature.rule.reach > 0 and item.feature.derivation not in ("mean", "peak")
                unknown = blanks(encoded.values[item.feature.id])[index] | (first & guessed)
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
        index = np.asarray(index, dtype=np.int64)
        tracer, taken, values = Tracer(encoded.rows, self.benign), encoded.rows.take(index), encoded.values.take(index)
        outside = {name: self.benign.count_outside(taken, [name], "abnormal").to_numpy() for name in self.benign.limits}
        readings, places = ({name: held[name].to_list() for name in held} for held in (values, taken.places))
        return [
            self._case(
                encoded,
                at,
                tracer,
                [readings[item.feature.id][position] for item in self.items],
                {name: cells[position] for name, cells in places.items() if cells[position] is not None},
                [name for name, flags in outside.items() if flags[position]],
            )
            for position, at in enumerate(index.tolist())
        ]

    def _case(
        self, encoded: Encoded, at: int, tracer: Tracer, values: list, location: dict[str, str], outside: list[str]
    ) -> Case:
        about, bands = encoded.rows.about.row(at, named=True), encoded.patterns[encoded.pattern[at]].tolist()
        facts = [
            item.evidence(value, band, *tracer.origin(item.feature, at))
            for item, value, band in zip(self.items, values, bands, strict=True)
        ]
        spoken = np.flatnonzero(self.said(np.array([bands]))[0][0] >= 0).tolist()
        quiet = [self.modalities[key - len(facts)] for key in spoken if key >= len(facts)]
        evidence = [facts[key] for key in spoken if key < len(facts)]
        evidence += [_quiet(modality, [fact for fact in facts if fact.modality == modality]) for modality in quiet]
        shown = {column for item in evidence if not item.typical for column in item.source.columns}
        case = Case(
            id=f"{about['source']}:{about['row']}",
            source=about["source"],
            row=about["row"],
            time=about["time"],
            location=location,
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


def suspects(candidates: Sequence[Feature], rows: Rows, spec: Spec) -> list[bool]:
    """The features that fit training runs too easily.

    One of many like columns says where an event happened to strike, and a counter's level says when.
    """
    many = {name for members in families(rows, spec).values() if len(members) >= _CROWD for name in members}
    counters = {name for name, column in spec.columns.items() if column.type == "counter"}
    levels = {Feature(how, (name,)) for name in counters for how in ("value", "offset")}
    return [feature in levels or (not feature.modality and feature.columns[0] in many) for feature in candidates]


def fit_encoder(rows: Rows, train: np.ndarray, units: np.ndarray, spec: Spec, baseline: Benign, seed: int) -> Encoder:
    """Fit on the rows marked in `train`. Other rows serve only as the history of those."""
    assert spec.token_budget is not None
    labels, benign = rows.labels[1], train & rows.labelled(spec.of_kind("benign"))
    candidates = candidate_features(rows, train, spec, baseline)
    if not candidates:
        raise InputError(
            "No column is left that varies and does not give the label away; add measurements, or `keep` one."
        )
    trained = np.flatnonzero(train)
    raw = {feature.columns: at for at, feature in enumerate(candidates) if feature.derivation == "value"}
    plainest = [raw.get(feature.columns, at) for at, feature in enumerate(candidates)]
    suspect = suspects(candidates, rows, spec)
    most = max(4, spec.token_budget // 3)

    def offered(sample: np.ndarray) -> Iterable[pl.Series]:
        return derive(rows, candidates, baseline, trained[sample])

    chosen = select(offered, plainest, suspect, labels[train], units[train], not spec.group, most, seed)
    features, fitted = [candidates[at] for at in chosen], thinned(train, labels)
    parts = zip(features, derive(rows, features, baseline, fitted), chosen.values(), strict=True)
    items = [fit_item(feature, values, benign[fitted], cuts, spec) for feature, values, cuts in parts]
    return Encoder(items, candidates, baseline, fit_familiar(rows, train, spec), spec.token_budget)
