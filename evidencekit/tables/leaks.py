"""Finding columns that give the label away without being evidence of it.

A score alone cannot tell a leak from a decisive measurement, and a name alone cannot tell a second label from a
protocol field called `type`. So both count. Scores come from training rows only.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from evidencekit.readers import Table
from evidencekit.readers.columns import ahead
from evidencekit.tables.arrays import is_prose
from evidencekit.tables.cells import find_column
from evidencekit.tables.joining import is_messages
from evidencekit.tables.labels import guess_classes
from evidencekit.tables.roles import Role, names_a_label, words
from evidencekit.tables.rows import Rows
from evidencekit.tables.spec import Spec, fold, matches
from evidencekit.tables.streams import FROM

_TELLING, _DECISIVE = 0.5, 0.9
_SAMPLE, _FEWEST_UNKNOWN = 20_000, 20
FREE_TEXT = "free text"
_BY_ROLE = {"clock": "a clock", "address": "an address", "id": "an identifier", "group": "it names the recording"}


@dataclass(frozen=True)
class Leak:
    name: str
    reason: str
    score: float
    """How well it alone tells the classes apart, from 0 (chance) to 1."""


class _Scorer:
    """Predicts half of the training rows from a look-up table made of the other half."""

    def __init__(self, rows: Rows, train: np.ndarray, spec: Spec) -> None:
        index = np.flatnonzero(train)
        self.index = np.random.default_rng(0).permutation(index)[:_SAMPLE]
        names, y = np.unique(rows.about["label"][self.index].to_numpy(), return_inverse=True)
        self.benign = np.array([spec.classes[name].kind == "benign" for name in names])[y]
        self.targets = [y, self.benign.astype(int)]
        self.labels = rows.about["label"][self.index]

    def __call__(self, column: pl.Series) -> float:
        values = column[self.index]
        key = values.rank("min").fill_null(0).to_numpy().astype(np.int64)
        if values.dtype.is_numeric() and values.n_unique() > 255:
            key = key * min(255, len(key) // 10 + 2) // len(key)
        key = np.unique(key, return_inverse=True)[1]
        return max(self._skill(key, y) for y in self.targets)

    @staticmethod
    def _skill(key: np.ndarray, y: np.ndarray) -> float:
        half = len(y) // 2
        table = np.zeros((key.max() + 1, y.max() + 1))
        np.add.at(table, (key[:half], y[:half]), 1)
        right = (table / np.maximum(table.sum(axis=0), 1)).argmax(axis=1)[key[half:]] == y[half:]
        recalls = [right[y[half:] == k].mean() for k in np.flatnonzero(np.bincount(y[half:]) >= 5)]
        return max(0.0, float(np.sum(recalls) - 1) / (len(recalls) - 1)) if len(recalls) > 1 else 0.0


def find_leaks(rows: Rows, train: np.ndarray, spec: Spec, roles: dict[str, Role]) -> tuple[list[Leak], list[str]]:
    """What to leave out of the prompt, and notes on what stays although it is decisive."""
    score = _Scorer(rows, train, spec)
    scores, sampled = {}, {}
    leaks: dict[str, Leak] = {}
    for name, values in ahead(rows.values.items()):
        scores[name], sampled[name] = score(values), values[score.index]
        reason = _reason(spec.own_name(name), sampled[name], roles[name], scores[name], spec, score)
        if reason in (None, FREE_TEXT) and (reason or is_messages(name, spec)):
            reason = _spelt_class(sampled[name], spec, score) or FREE_TEXT
        reason = reason or ("a row number" if _numbers_rows(values, rows) else None)
        if reason:
            leaks[name] = Leak(name, reason, scores[name])

    parents = {name: sampled[name] for name, leak in leaks.items() if leak.score >= _TELLING}
    for name in spec.time or []:
        clock = Leak(name, "a clock", score(rows.about["time"]))
        if _recorded_apart(rows, score):
            reason = "a clock, and attacks were recorded apart from benign rows, so time gaps are left out with it"
            leaks[name] = Leak(name, reason, clock.score)
        else:
            leaks[f"{name}:value"] = clock
        if clock.score >= _TELLING:
            parents[name] = rows.about["time"][score.index]
    if not spec.time:
        parents["the order of the rows"] = pl.Series(score.index)
    for name, values in sampled.items():
        if name not in leaks and scores[name] >= _TELLING:
            parent = next((p for p, v in parents.items() if _follows(values, v)), None)
            if parent and spec.columns[name].type == "counter":
                leaks[f"{name}:value"] = Leak(name, f"it rises with {parent}, so only its steps are used", scores[name])
            elif parent:
                leaks[name] = Leak(name, f"derived from {parent}", scores[name])

    for stream, address in _joined_on_attackers(rows, spec, roles, score):
        reason = f"blank for the attackers' {address}, which it is joined on; set `on` in the spec to another column"
        leaks |= {name: Leak(name, reason, scores[name]) for name in scores if spec.stream_of(name)[0] == stream}
    found = [Leak(key, leak.reason, leak.score) for key, leak in leaks.items() if not matches(leak.name, spec.keep)]
    decisive = [name for name in rows.values if scores[name] >= _DECISIVE and name not in leaks]
    note = f"Decisive alone, and kept as measurements: {', '.join(decisive)}. Ignore any that is set after the event."
    return found, [note] if decisive else []


def _reason(name: str, values: pl.Series, role: Role, skill: float, spec: Spec, score: _Scorer) -> str | None:
    """`values` are those of the scorer's rows."""
    label = (spec.label.column or "") if spec.label else ""
    if names_a_label(name, label) and (skill >= _TELLING or _marks_attacks(values, score.benign)):
        return "a second label"
    if role == "id" and skill < _TELLING and values.n_unique() <= 32:
        return None  # A code with few values, such as a message id, says what kind of row this is.
    if role in _BY_ROLE:
        return _BY_ROLE[role]
    if role == "asset" and skill >= _TELLING:
        return "it names the asset, and the attacks fell on few assets"
    if "difficulty" in words(name):
        return "worked out from the label"
    stem = len(fold(name)) >= 4 and fold(label).startswith(fold(name))
    if skill >= _DECISIVE and (
        role == "label" or stem or _spells_labels(values, spec) or _follows(values, score.labels)
    ):
        return "a second label"
    if values.dtype == pl.String and values.n_unique() > max(50, values.count() // 2):
        return FREE_TEXT if is_prose(values) else "an identifier or free text"
    return None


def _joined_on_attackers(rows: Rows, spec: Spec, roles: dict[str, Role], score: _Scorer) -> Iterator[tuple[str, str]]:
    """Each stream of readings that never has a row for the addresses that attacks came from, and that column.

    Its blanks then say no more than the address does. A log's silence, or a meter's short failure, is evidence.
    """
    for name, stream in spec.streams.items():
        addresses = [key for key in stream.on or {} if roles.get(key) == "address" and key in rows.places]
        for address in [] if stream.text or stream.count else addresses:
            met = pl.DataFrame({"key": rows.places[address], "met": rows.about[FROM + name].is_not_null()})
            unknown = met[score.index].select(~pl.col("met").any().over("key")).to_series().to_numpy()
            if unknown.sum() >= _FEWEST_UNKNOWN and score.benign[unknown].mean() < 1 - _DECISIVE:
                yield name, address


def _spelt_class(messages: pl.Series, spec: Spec, score: _Scorer) -> str | None:
    """Messages that name their row's class, benign rows' included, were written by whoever labelled them."""
    said, label = (pl.lit(own).str.to_lowercase().str.replace_all("_", " ") for own in (messages, score.labels))
    own = pl.select(said.str.contains(r"\b" + label.str.escape_regex() + r"\b").fill_null(False)).to_series().to_numpy()
    worded = not all(map(str.isdigit, spec.classes)) and 0 < score.benign.sum() < len(own)
    return "a second label" if worded and min(own[score.benign].mean(), own[~score.benign].mean()) > 0.5 else None


def _marks_attacks(values: pl.Series, benign: np.ndarray) -> bool:
    """Whether benign rows share one value that some others lack, as with a label for one kind of attack."""
    return values.filter(benign).n_unique() == 1 < values.n_unique()


def _numbers_rows(values: pl.Series, rows: Rows) -> bool:
    """Whether a column rises by exactly one on every row of each file. A counter that ever breaks is evidence."""
    if values.dtype == pl.String or values.has_nulls():
        return False

    def rising(count: int) -> pl.Series:
        return values.head(count).diff().filter(rows.about["row"].head(count) > 1) == 1

    return rising(100).all() and len(steps := rising(len(rows))) > 0 and steps.all()


def _spells_labels(values: pl.Series, spec: Spec) -> bool:
    """Whether a category's levels read as class names: two of the label's own, or a benign word beside an attack's."""
    if values.dtype != pl.String:
        return False
    levels = values.drop_nulls().unique().to_list()[:100]
    named = {fold(level) for level in levels} & {fold(name) for name in spec.classes if not name.isdigit()}
    guessed = guess_classes(levels)
    hostile = any(known.surface or "attack" in level or "malicious" in level for level, known in guessed.items())
    return len(named) >= 2 or (hostile and any(known.kind == "benign" for known in guessed.values()))


def _follows(values: pl.Series, parent: pl.Series) -> bool:
    """Whether a column is another under a new coding, or rises and falls with it exactly."""
    from scipy.stats import spearmanr

    pairs = pl.DataFrame({"values": values, "parent": parent}).drop_nulls()
    distinct = pairs["values"].n_unique()
    if distinct < 3:
        return False  # Any decisive yes-or-no reading mirrors a yes-or-no label.
    if distinct < len(pairs) / 4 and pairs.n_unique() == distinct == pairs["parent"].n_unique():
        return True
    ordered = values.dtype.is_numeric() and parent.dtype.is_numeric() and pairs["parent"].n_unique() > 50
    return ordered and abs(spearmanr(pairs["values"], pairs["parent"]).statistic) > 0.995


def _recorded_apart(rows: Rows, score: _Scorer) -> bool:
    """Whether nearly all benign rows, or nearly all others, come from sittings that hold none of the other kind.

    The pace of rows then shows how each sitting was logged, not what happened in it.
    """
    frame = rows.about[score.index].with_columns(benign=score.benign).drop_nulls("time").sort("source", "group", "time")
    gap = pl.col("time").diff().over("source", "group")
    pause = gap > pl.max_horizontal(3600, 50 * gap.filter(gap > 0).median())
    frame = frame.with_columns(sitting=pause.fill_null(True).cum_sum())
    pure = frame.select("benign", pure=pl.col("benign").n_unique().over("sitting") == 1).group_by("benign").mean()
    return bool((pure["pure"] > 0.9).all())


def find_padding(tables: Sequence[Table], rows: Rows, train: np.ndarray, spec: Spec) -> list[Leak]:
    """Columns whose stray spaces tell the classes apart. The spaces are always stripped, so the column may stay."""
    score = _Scorer(rows, train, spec)
    found = []
    for name in dict.fromkeys(name for table in tables for name in table.padding):
        spaces = [
            table.padding[column].cast(pl.Int64).alias("spaces")
            if (column := find_column(table, name)) and column in table.padding
            else pl.zeros(table.height, pl.Int64, eager=True).alias("spaces")
            for table in tables
        ]
        if name in rows.values and not spec.leaves_out(name) and (skill := score(pl.concat(spaces))) >= _TELLING / 2:
            found.append(Leak(name, "stray spaces in its cells, which are stripped", skill))
    return found
