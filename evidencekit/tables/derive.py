"""What an analyst works out from a column: steps, gaps, short history and standing. All of it looks backwards only."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from itertools import product

import numpy as np
import polars as pl

from evidencekit.cases import AS_READ
from evidencekit.tables.arrays import thinned, varies
from evidencekit.tables.benign import Benign
from evidencekit.tables.rows import Rows
from evidencekit.tables.spec import Spec, fold, matches

RECENT, SHORT, LONG = 4, 8, 128
_WIDE = 150  # Past this many numeric columns, each gets a step but no other history.
_SLOW = 0.2  # A column that changes on a smaller share of rows than this holds a state.
_MOST_PAIRS = 16
_MOST_PEERS = 32
_CELLS_AT_ONCE = 2**21


@dataclass(frozen=True)
class Derivation:
    """`formula` takes the column, then the second column or else the entity's benign value, within one entity."""

    name: str
    words: str
    reach: int
    """How many earlier rows of the entity it reads."""
    formula: Callable[[pl.Expr, pl.Expr], pl.Expr]
    measure: str = "unit"
    """`unit` keeps the column's unit, `count` has none, and `flag` is yes or no."""


def _tidy(x: pl.Expr) -> pl.Expr:
    """Without the noise of binary fractions, so that 230.3 - 230.1 is 0.2 in a prompt and on either side of a cut."""
    return pl.when(x == x.round()).then(x).otherwise(x.round_sig_figs(9))


def _changed(x: pl.Expr) -> pl.Expr:
    return (x != x.shift()).fill_null(False)


def _count(event: pl.Expr) -> pl.Expr:
    return event.fill_null(False).cast(pl.Float64).rolling_sum(SHORT, min_samples=1)


def _alone(x: pl.Expr, other: pl.Expr) -> pl.Expr:
    return pl.when(_changed(x) | _changed(other)).then(~_changed(other)).forward_fill(LONG - 1).fill_null(False)


DERIVATIONS = {
    "value": Derivation("{0}", AS_READ, 0, lambda x, _: x),
    "step": Derivation("{0} step", "this row less the entity's last", 1, lambda x, _: _tidy(x.diff())),
    "mean": Derivation(
        "{0} mean",
        f"the mean of the entity's last {RECENT} rows",
        RECENT - 1,
        # A running sum would carry rounding from rows outside the window, and chunks would differ from the whole.
        lambda x, _: _tidy(pl.mean_horizontal(x.shift(back) for back in range(RECENT))),
    ),
    "peak": Derivation(
        "{0} peak",
        f"the highest of the entity's last {LONG} rows",
        LONG - 1,
        lambda x, _: x.rolling_max(LONG, min_samples=1),
    ),
    "offset": Derivation(
        "{0} offset", "this row less the entity's benign median", 0, lambda x, usual: _tidy(x - usual)
    ),
    "per": Derivation(
        "{0} per packet",
        "the bytes of this row over its packets",
        0,
        lambda x, packets: pl.when(packets > 0).then(_tidy(x / packets)),
        "count",
    ),
    "odd": Derivation("{0} odd", "not the entity's commonest benign value", 0, lambda x, usual: x != usual, "flag"),
    "peers": Derivation(
        "{0} odd elsewhere", "how many other entities were odd on their latest row", 1, lambda n, _: n, "count"
    ),
    "changed": Derivation("{0} changed", "differs from the entity's last row", 1, lambda x, _: _changed(x), "flag"),
    "changes": Derivation(
        "{0} changes", f"changes in the entity's last {SHORT} rows", SHORT, lambda x, _: _count(_changed(x)), "count"
    ),
    "drops": Derivation(
        "{0} drops", f"falls in the entity's last {SHORT} rows", SHORT, lambda x, _: _count(x.diff() < 0), "count"
    ),
    "alone": Derivation(
        "{0} changed without {1}",
        f"at the latest change of either in the entity's last {LONG} rows, only the first column changed",
        LONG,
        _alone,
        "flag",
    ),
    "high": Derivation("{0} high", "how many of these are above their benign range", 0, lambda n, _: n, "count"),
    "low": Derivation("{0} low", "how many of these are below their benign range", 0, lambda n, _: n, "count"),
    "abnormal": Derivation(
        "{0} abnormal", "how many of these are outside their benign range", 0, lambda n, _: n, "count"
    ),
    "largest": Derivation("{0} largest", "the highest of these", 0, lambda n, _: n),
    "gap": Derivation("gap", "time since the entity's last row", 1, lambda t, _: t.diff().round(6)),
    "shortest_gap": Derivation(
        "shortest gap",
        f"the shortest of the entity's last {RECENT} gaps",
        RECENT,
        lambda t, _: t.diff().round(6).rolling_min(RECENT, min_samples=1),
    ),
    "longest_gap": Derivation(
        "longest gap",
        f"the longest of the entity's last {RECENT} gaps",
        RECENT,
        lambda t, _: t.diff().round(6).rolling_max(RECENT, min_samples=1),
    ),
}
GAPS = ("gap", "shortest_gap", "longest_gap")
TALLIES = ("high", "low", "abnormal")
"""These read all the numbers of one modality."""
_STANDINGS = ("offset", "odd")
_PAIRED = ("alone", "per")


@dataclass(frozen=True)
class Feature:
    derivation: str
    columns: tuple[str, ...]
    modality: str = ""
    """Set where the feature tallies a whole modality."""

    @property
    def id(self) -> str:
        if self.modality:
            return f"{self.modality}:{self.derivation}"
        return ":".join([self.columns[0], self.derivation, *self.columns[1:]])

    @property
    def rule(self) -> Derivation:
        return DERIVATIONS[self.derivation]


def arrival_order(rows: Rows) -> pl.DataFrame:
    """`rows.about` with each row's `index`, in the order in which the rows of one file and group happened."""
    return rows.about.with_row_index("index").with_columns(rows.times())[rows.arrival]


def _odd_peers(rows: Rows, odd: np.ndarray) -> pl.Series:
    """A row turns the count of odd entities up or down where it differs from its entity's last."""
    odd, streams, arrival = odd.astype(np.int32), rows.streams, rows.arrival
    turns = odd - odd[streams.index[streams.place - 1]] * ~streams.first(np.arange(len(rows)))
    running = np.cumsum(turns[arrival])
    starts = np.flatnonzero(np.diff(rows.recordings[arrival], prepend=-1))
    counts = np.empty(len(rows))
    counts[arrival] = running - np.repeat(np.r_[0, running][starts], np.diff(starts, append=len(rows)))
    return pl.Series(counts - odd)


def families(rows: Rows, spec: Spec) -> dict[str, tuple[str, ...]]:
    """The modalities whose numbers, three or more, all have one unit."""
    members: dict[str, list[str]] = {}
    for name in rows.values:
        if spec.columns[name].type == "number":
            members.setdefault(str(spec.columns[name].modality), []).append(name)
    units = {modality: {spec.columns[name].unit for name in names} for modality, names in members.items()}
    return {m: tuple(names) for m, names in members.items() if len(names) >= 3 and len(units[m]) == 1 and all(units[m])}


@cache
def _formula(derivation: str, at: int, streams: bool) -> pl.Expr:
    formula = DERIVATIONS[derivation].formula(pl.col(f"x{at}"), pl.col(f"other{at}"))
    return (formula.over("stream") if streams else formula).cast(pl.Float64).alias(str(at))


@dataclass(frozen=True)
class _Window:
    """The rows that some wanted rows look back on, in the order of their history."""

    rows: Rows
    index: np.ndarray
    stream: pl.Series | None
    wanted: np.ndarray | None

    @classmethod
    def of(cls, rows: Rows, at: np.ndarray | None, reach: int) -> _Window:
        if not reach:
            index = np.arange(len(rows)) if at is None else at
            return cls(rows.readings(index), index, None, None)
        streams, needed, wanted = rows.streams, slice(None), rows.streams.place
        if at is not None:
            ends = np.sort(streams.place[at])
            lengths = np.minimum(reach + 1, np.diff(ends, prepend=-1))
            needed = np.repeat(ends - np.cumsum(lengths) + 1, lengths) + np.arange(lengths.sum())
            wanted = np.searchsorted(needed, streams.place[at])
        index = streams.index[needed]
        stream = streams.stream[needed]
        alone = not len(stream) or stream[0] == stream[-1]
        return cls(rows.readings(index), index, None if alone else pl.Series("stream", stream).set_sorted(), wanted)

    def derive(self, whole: Rows, features: Sequence[Feature], benign: Benign | None) -> list[pl.Series]:
        inputs, formulas, ready = [] if self.stream is None else [self.stream], [], {}
        for at, feature in enumerate(features):
            x, other = self._inputs(whole, feature, benign)
            if feature.derivation == "value":
                ready[str(at)] = x if x.dtype == pl.String else x.cast(pl.Float64)
                continue
            inputs += [x.alias(f"x{at}"), other.alias(f"other{at}")]
            formulas.append(_formula(feature.derivation, at, self.stream is not None))
        if formulas:
            derived = pl.DataFrame(inputs).select(formulas)
            ready |= (derived if self.wanted is None else derived[self.wanted]).to_dict()
        return [ready[str(at)] for at in range(len(features))]

    def _inputs(self, whole: Rows, feature: Feature, benign: Benign | None) -> tuple[pl.Series, pl.Series]:
        rows, (first, *second), how = self.rows, feature.columns, feature.derivation
        if benign and how in TALLIES:
            x = benign.count_outside(rows, feature.columns, how)
        elif benign and how == "peers":
            odd = (whole.values[first] != benign.of_entity(whole, first)).fill_null(False)
            x = _odd_peers(whole, odd.to_numpy()).gather(self.index)
        elif how == "largest":
            x = pl.Series(reduce(np.fmax, (rows.values[name].to_numpy() for name in feature.columns)), nan_to_null=True)
        else:
            x = rows.about["time"] if how in GAPS else rows.values[first]
        if benign and how in _STANDINGS:
            return x, benign.of_entity(rows, first)
        return x, rows.values[second[0]] if how in _PAIRED else x


def derive(
    rows: Rows, features: Sequence[Feature], benign: Benign | None = None, at: np.ndarray | None = None
) -> Iterator[pl.Series]:
    """The value of each feature on the rows at `at`, or on all. The cost is that of those rows and their history."""

    def reach(feature: Feature) -> int:
        steps = (0, 1) if at is None else (0, SHORT, LONG)
        return next((step for step in steps if feature.rule.reach <= step), 1)

    windows = {back: _Window.of(rows, at, back) for back in set(map(reach, features))}
    step = max(1, _CELLS_AT_ONCE // max([1, *(len(window.index) for window in windows.values())]))
    for start in range(0, len(features), step):
        some, derived = features[start : start + step], dict[Feature, pl.Series]()
        for back, window in windows.items():
            if own := [feature for feature in some if reach(feature) == back]:
                derived.update(zip(own, window.derive(rows, own, benign), strict=True))
        yield from (derived[feature].alias(feature.id) for feature in some)


def _bytes_and_packets(names: Sequence[str]) -> list[tuple[str, str]]:
    """Columns that count the same traffic in both ways.

    >>> _bytes_and_packets(["sbytes", "dbytes", "spkts", "Byte Count", "packet_count"])
    [('sbytes', 'spkts'), ('Byte Count', 'packet_count')]
    """
    sizes, counts = (
        {re.sub(word, "*", fold(name)): name for name in names if re.search(word, fold(name))}
        for word in ("bytes?|byts|octets?", "packets?|pkts?")
    )
    return [(name, counts[rest]) for rest, name in sizes.items() if rest in counts]


def candidate_features(rows: Rows, train: np.ndarray, spec: Spec, benign: Benign) -> list[Feature]:
    """Every feature that the spec allows and that could tell training rows apart."""
    mask = pl.Series(train)
    varying = [name for name, values in rows.values.items() if varies(values.filter(mask))]
    typed = {kind: [n for n in varying if spec.columns[n].type == kind] for kind in ("number", "counter", "category")}
    found = [Feature("value", (name,)) for name in varying]
    found += [Feature("odd" if n in typed["category"] else "offset", (n,)) for n in varying if n in benign.by_entity]
    found += [Feature("per", pair) for pair in _bytes_and_packets(typed["number"] + typed["counter"])]
    for modality in dict.fromkeys(str(spec.columns[name].modality) for name in typed["number"]):
        members = tuple(n for n in typed["number"] if spec.columns[n].modality == modality and n in benign.limits)
        found += [Feature(how, members, modality) for how in TALLIES if len(members) >= 3]
    found += [Feature("largest", members, modality) for modality, members in families(rows, spec).items()]
    if spec.time and rows.about["entity"].filter(train).n_unique() <= _MOST_PEERS:
        found += [Feature("peers", (name,)) for name in typed["category"] if name in benign.by_entity]
    if spec.time or spec.entity:
        # A long memory is a fingerprint of its entity and its sitting, so it is allowed only where they are.
        lasting = ("peak",) if spec.entity and not any(map(spec.leaves_out, spec.entity + (spec.time or []))) else ()
        smoothed = ("mean", *lasting) if len(typed["number"]) <= _WIDE else ()
        discrete = typed["counter"] + typed["category"]
        changes = derive(rows, [Feature("changed", (name,)) for name in discrete], at=thinned(train))
        rates = {name: flags.to_numpy().mean() for name, flags in zip(discrete, changes, strict=True)}
        states, commands = ([n for n in typed[kind] if 0 < rates[n] < _SLOW] for kind in ("counter", "category"))
        found += [Feature(how, (name,)) for name in typed["number"] for how in ("step", *smoothed)]
        found += [Feature(how, (name,)) for name in typed["counter"] for how in ("step", "drops")]
        found += [Feature(how, (name,)) for name in typed["category"] if rates[name] for how in ("changed", "changes")]
        found += [Feature("changes", (name,)) for name in states]
        for pair in list(product(commands, states))[:_MOST_PAIRS]:
            found += [Feature("alone", pair), Feature("alone", pair[::-1])]
    if spec.time and not any(map(spec.leaves_out, spec.time)):
        found += [Feature(how, tuple(spec.time)) for how in GAPS]
    # A column that is kept in spite of a pattern has all its derivations, unless one is named.
    named = spec.but(ignore=[entry for entry in spec.ignore if ":" in entry])
    return [one for one in found if not (named if matches(one.columns[0], spec.keep) else spec).leaves_out(one.id)]
