"""What an analyst works out from a column: steps, gaps, short history and standing. All of it looks backwards only."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import polars as pl

from evidencekit.cases import AS_READ
from evidencekit.tables.benign import Benign
from evidencekit.tables.rows import Rows
from evidencekit.tables.spec import Spec, fold

RECENT, SHORT, LONG = 4, 8, 128
_WIDE = 150  # Past this many numeric columns, each gets a step but no other history.
_SLOW = 0.2  # A column that changes on a smaller share of rows than this holds a state.
_MOST_PAIRS = 16
_MOST_PEERS = 32
_STREAM = ["source", "group", "entity"]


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


def history_order(rows: Rows) -> pl.DataFrame:
    """Each row's `index` and `stream`, sorted so that a stream (an entity in one file and group) is in time order."""
    order = arrival_order(rows).sort(_STREAM, maintain_order=True)
    return order.select("index", stream=pl.struct(_STREAM).rle_id())


def arrival_order(rows: Rows) -> pl.DataFrame:
    """`rows.about` with each row's `index`, in the order in which the rows of one file and group happened."""
    order = rows.about.with_row_index("index").with_columns(pl.col("time").forward_fill().over("source"))
    return order.sort("source", "group", "time", "index")


def _odd_peers(rows: Rows, odd: pl.Series) -> pl.Series:
    order = arrival_order(rows)
    own = pl.col("odd")
    turns = order.with_columns(odd=odd[order["index"]].cast(pl.Int32))
    turns = turns.with_columns(turn=own - own.shift(fill_value=0).over(_STREAM))
    return turns.select(pl.col("turn").cum_sum().over("source", "group") - own).to_series()[order["index"].arg_sort()]


def families(rows: Rows, spec: Spec) -> dict[str, tuple[str, ...]]:
    """The modalities whose numbers, three or more, all have one unit."""
    members: dict[str, list[str]] = {}
    for name in rows.values:
        if spec.columns[name].type == "number":
            members.setdefault(str(spec.columns[name].modality), []).append(name)
    units = {modality: {spec.columns[name].unit for name in names} for modality, names in members.items()}
    return {m: tuple(names) for m, names in members.items() if len(names) >= 3 and len(units[m]) == 1 and all(units[m])}


def derive(rows: Rows, features: Sequence[Feature], benign: Benign | None = None) -> list[pl.Series]:
    """The value of each feature on each row."""
    order = history_order(rows)
    index, back = order["index"], order["index"].arg_sort()
    derived = []
    for feature in features:
        first, *second = feature.columns
        x = rows.about["time"] if feature.derivation in GAPS else rows.values[first]
        other = rows.values[second[0]] if feature.derivation in _PAIRED else x
        if benign and feature.derivation in _STANDINGS:
            other = benign.of_entity(rows, first)
        elif benign and feature.derivation in TALLIES:
            x = benign.count_outside(rows, feature.columns, feature.derivation)
        elif benign and feature.derivation == "peers":
            x = other = _odd_peers(rows, (x != benign.of_entity(rows, first)).fill_null(False))
        elif feature.derivation == "largest":
            x = pl.DataFrame({name: rows.values[name] for name in feature.columns}).max_horizontal()
        formula = feature.rule.formula(pl.col("x"), pl.col("other"))
        inputs = pl.DataFrame({"x": x, "other": other})
        if feature.rule.reach:
            result = inputs[index].with_columns(order["stream"]).select(formula.over("stream")).to_series()[back]
        else:
            result = inputs.select(formula).to_series()
        derived.append((result if result.dtype == pl.String else result.cast(pl.Float64)).alias(feature.id))
    return derived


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
    varying = [name for name, values in rows.values.items() if values.filter(train).n_unique() > 1]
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
        changes = derive(rows, [Feature("changed", (name,)) for name in discrete])
        rates = {name: flags.to_numpy()[train].mean() for name, flags in zip(discrete, changes, strict=True)}
        states, commands = ([n for n in typed[kind] if 0 < rates[n] < _SLOW] for kind in ("counter", "category"))
        found += [Feature(how, (name,)) for name in typed["number"] for how in ("step", *smoothed)]
        found += [Feature(how, (name,)) for name in typed["counter"] for how in ("step", "drops")]
        found += [Feature(how, (name,)) for name in typed["category"] if rates[name] for how in ("changed", "changes")]
        found += [Feature("changes", (name,)) for name in states]
        for pair in list(product(commands, states))[:_MOST_PAIRS]:
            found += [Feature("alone", pair), Feature("alone", pair[::-1])]
    if spec.time and not any(map(spec.leaves_out, spec.time)):
        found += [Feature(how, tuple(spec.time)) for how in GAPS]
    return [feature for feature in found if not spec.leaves_out(feature.id)]
