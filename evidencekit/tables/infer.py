"""Filling in whatever a spec leaves unsaid."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from evidencekit.cases import CODES
from evidencekit.errors import InputError
from evidencekit.readers import Columns, Table, date_orders, parse_numbers
from evidencekit.readers.times import narrower_order
from evidencekit.tables.arrays import thinned, varies
from evidencekit.tables.cells import as_names, column_cells, find_column, row_times, time_cells
from evidencekit.tables.derive import Feature, derive
from evidencekit.tables.joining import ROWS, TEXT
from evidencekit.tables.labels import class_of, distinct_labels, empty_windows, guess_classes
from evidencekit.tables.roles import (
    Role,
    is_fraction_of_second,
    is_whole_clock,
    readable,
    role_of,
)
from evidencekit.tables.rows import Rows
from evidencekit.tables.sampling import SAMPLE, UNIT, describe, sample_column, spread
from evidencekit.tables.spec import BY_FILE, BY_FOLDER, Column, ColumnType, Spec, fold, matches
from evidencekit.tables.streams import FROM

_ROWS_AN_ENTITY = 5


@dataclass(frozen=True)
class Inferred:
    spec: Spec
    roles: dict[str, Role]
    notes: list[str]


def _gathered(tables: Sequence[Table], name: str) -> pl.Series:
    return pl.concat([column_cells(table, name).alias("cells") for table in tables])


def _varies(tables: Sequence[Table], name: str) -> bool:
    """The top of a column nearly always shows it, and the rest may be on disk."""
    top = Columns.of(tables[0].cells).window(str(find_column(tables[0], name)), 0, SAMPLE)
    return varies(top) or varies(_gathered(tables, name))


def infer_spec(tables: Sequence[Table], tests: Sequence[Table], given: Spec, benign: Sequence[str]) -> Inferred:
    """A spec with every field set and an entry for each column. Of `tests`, only the label values are looked at."""
    if given.label is None:
        raise InputError("Nothing says where the labels are; give --label, or a spec with a [label] table.")
    inferred = infer_columns(tables, tests, given)
    # A column that never varies cannot tell classes apart, so new data need not have it.
    columns = {name: said for name, said in inferred.spec.columns.items() if _varies(tables, name)}
    spec = _infer_classes([*tables, *tests], inferred.spec.but(columns=columns), benign, inferred.notes)
    return Inferred(spec, inferred.roles, inferred.notes + empty_windows([*tables, *tests], spec))


def infer_columns(tables: Sequence[Table], tests: Sequence[Table], given: Spec) -> Inferred:
    """All of a spec but its classes. It needs no label."""
    first, notes, label = tables[0], list[str](), None
    origins = [FROM + stream for stream in given.streams]
    if given.label and given.label.column is not None:
        label = column_cells(first, given.label.column, "name the column that holds the labels").name
        given = given.but(label=given.label.model_copy(update={"column": label}))
        if fold(label) in map(
            fold, [given.group or "", *(given.time or []), *(given.entity or []), *(given.locate or [])]
        ):
            raise InputError(f"{label!r} is the label, so it cannot be the group, time or entity; name another column.")
    names = [name for name in first.cells if name != label and name not in origins]
    shared = [name for name in names if all(find_column(table, name) for table in tables)]
    elsewhere = {fold(name): name for table in tables for name in table.cells if not find_column(first, name)}
    if partial := [name for name in names if name not in shared] + list(elsewhere.values()):
        notes.append(f"Left out because only some files have them: {', '.join(partial)}.")
    shared = [n for n in shared if not matches(n, given.ignore) or all(find_column(table, n) for table in tests)]

    numeric, roles, columns = {}, {}, {}
    uses = Counter(given.stream_of(name)[1] for name in shared)
    for name in shared:
        said = _joined(name, given, uses).but(**given.column(name, first.cells).model_dump(exclude_none=True))
        sample = sample_column(tables, name, may_have_units=said.type != "category")
        numeric[name], roles[name] = sample.numbers is not None, role_of(given.own_name(name), *sample.fullest)
        columns[name] = describe(name, said, sample, roles[name], first)
        notes += [sample.doubt] if sample.doubt and said.type is None and roles[name] == "measurement" else []

    def resolved(wanted: Sequence[str] | None) -> list[str] | None:
        return None if wanted is None else [column_cells(first, name).name for name in wanted if name]

    spec = given.but(time=resolved(given.time), entity=resolved(given.entity), locate=resolved(given.locate))
    if spec.group and spec.group not in (BY_FILE, BY_FOLDER):
        spec = spec.but(group=column_cells(first, spec.group).name)
    spec = _infer_order(tables, spec, roles, numeric, notes)
    spec = _infer_entity(tables, spec, roles)
    roles |= dict.fromkeys(spec.time or [], "clock")
    if roles.get(spec.group or "", "clock") != "clock":
        roles[str(spec.group)] = "group"
    for name in [*(spec.entity or []), *(spec.locate or [])]:
        roles[name] = "address" if roles.get(name) == "address" else "asset"
        if name in columns and given.column(name).type is None:
            columns[name] = columns[name].model_copy(update={"type": "category"})
    spec = spec.but(columns={name: column for name, column in columns.items() if name not in (spec.time or [])})
    return Inferred(spec, roles, notes)


def _joined(name: str, spec: Spec, uses: Counter[str]) -> Column:
    """What its stream says of a column. The stream is named only where the column would be unclear without it."""
    stream, own = spec.stream_of(name)
    if stream is None:
        return Column()
    column, _, value = own.partition("=")
    words = readable(f"{stream} " * (uses[own] > 1 or own == ROWS) + (value if " " in value else f"{column} {value}"))
    kind: ColumnType | None = "number" if spec.streams[stream].match == "window" and own != TEXT else None
    return Column(name=UNIT.sub("", words), modality=spec.streams[stream].modality, type=kind)


def _infer_order(
    tables: Sequence[Table], spec: Spec, roles: dict[str, Role], numeric: dict[str, bool], notes: list[str]
) -> Spec:
    """The time and the group."""
    height = sum(table.height for table in tables)
    groups = [n for n, role in roles.items() if role == "group" and 3 <= _gathered(tables, n).n_unique() <= height / 2]
    guessed = spec.time is None
    if guessed:
        distinct = {name: _gathered(tables, name).n_unique() for name, role in roles.items() if role == "clock"}
        clocks = sorted((n for n in distinct if is_whole_clock(n) and distinct[n] > 1), key=lambda n: -distinct[n])
        written = {name: spread(_gathered(tables, name))[:50] for name in clocks if not numeric[name]}
        hours = [name for name, cells in written.items() if cells.str.contains(r"^\d{1,2}:\d\d").all()]
        days = [name for name, cells in written.items() if not cells.str.contains(":").any()]
        whole = [name for name in clocks if name not in hours and not (hours and name in days)]
        time = whole[:1] or days[:1] + hours[:1]
        if time and numeric[time[0]] and _holds_time_codes(tables, time[0]):
            notes.append(f"{time[0]} holds codes for times, out of order, so it groups the rows and gives no history.")
            groups, time = groups or time, []
        if not clocks and (still := next(filter(is_whole_clock, distinct), None)) and height > 1:
            notes.append(f"No time is used, since {still} is {_gathered(tables, still)[0] or 'blank'} on every row.")
        spec = spec.but(time=time)
    if spec.time and not spec.time_format and not numeric.get(spec.time[0]) and spec.day_first is None:
        spec = spec.but(day_first=_infer_day_first(tables, spec, notes))
    if guessed and not (spec.label and spec.label.windows):
        try:
            for table in tables:
                row_times(table, spec)
        except InputError as error:
            notes.append(f"No time is used, so rows have no history. {error}")
            spec = spec.but(time=[], day_first=None)
    if spec.group is None:
        spec = spec.but(group=groups[0] if groups else BY_FILE if len(tables) >= 3 else "")
    return spec


def _infer_day_first(tables: Sequence[Table], spec: Spec, notes: list[str]) -> bool | None:
    """Settled once for all files, so that a later file of one day is read the same way."""
    cells = pl.concat([spread(time_cells(table, spec.time or [])).alias("cells") for table in tables])
    day_first = narrower_order(orders := date_orders(cells))
    if len(orders) < 2:
        return day_first
    if spec.label and spec.label.windows:
        return None  # The labels would rest on the guess, so reading the times refuses instead.
    first = "day" if day_first else "month"
    notes.append(f"Took the {first} to come first in dates such as {cells[0]!r}; day_first in the spec changes that.")
    return day_first


def _holds_time_codes(tables: Sequence[Table], name: str) -> bool:
    """Whether a column numbers its distinct times 0, 1, 2, ... and no other column explains its going backwards."""
    numbers = parse_numbers(column_cells(tables[0], name), tables[0].decimal).drop_nulls()
    marks = numbers.unique().sort().to_numpy()
    if not 0 < len(marks) <= len(numbers) / 2:
        return False
    falls = np.flatnonzero(np.diff(numbers.to_numpy()) < 0)
    # A step count starts again from zero in each episode, and so meets its old values. A code that wraps does not.
    repeats = numbers.rle_id()[-1] + 1 > 1.5 * len(marks)
    dense = marks[0] == 0 and marks[-1] < 1.5 * len(marks) and (marks == marks.round()).all()
    return bool(len(falls) > 0 and not repeats and dense)


def _infer_entity(tables: Sequence[Table], spec: Spec, roles: dict[str, Role]) -> Spec:
    """The entity is the finest mix of assets and addresses that still leaves each one a history."""
    places = [name for wanted in ("asset", "address") for name, role in roles.items() if role == wanted]
    cells = {name: _gathered(tables, name) for name in places}
    entity = spec.entity
    if entity is None:
        entity, count = [], 1
        # JSON logs have fields that only a few records carry, and those say nothing of whose the other rows are.
        filled = [name for name in places if roles[name] == "asset" or cells[name].count() * 10 >= len(cells[name])]
        for name in filled if spec.time else []:
            finer = pl.DataFrame({str(k): cells[n] for k, n in enumerate([*entity, name])}).n_unique()
            # A column that splits only a few entities, as a forged address does, would hide their broken history.
            if 1.5 * count < finer <= len(cells[name]) / _ROWS_AN_ENTITY and cells[name].n_unique() <= 1000:
                entity, count = [*entity, name], finer
    others = [name for name in places if name not in entity and cells[name].n_unique() > 1]
    return spec.but(entity=entity, locate=others if spec.locate is None else spec.locate)


def _infer_classes(tables: Sequence[Table], spec: Spec, benign: Sequence[str], notes: list[str]) -> Spec:
    values = distinct_labels(tables, spec)
    listing = ", ".join(map(repr, values[:8])) + (", ..." if len(values) > 8 else "")
    benign = as_names(pl.Series(list(benign), dtype=pl.String)).fill_null("").to_list()
    unlisted = next((value for value in values if spec.classes and class_of(value, spec.classes) is None), None)
    if unlisted is not None:
        if spec.label and spec.label.unlisted == "refuse":
            raise InputError(f"The label {unlisted!r} is in no class of the spec; add it to a class, or to label.skip.")
        notes.append(f"The label {unlisted!r} is in no class of the spec, so each label is a class of its own.")
        spec = spec.but(classes={})
    classes = dict(spec.classes)
    if not classes:
        if len(values) > len(CODES):
            raise InputError(
                f"The label has {len(values)} values and the limit is {len(CODES)} classes; "
                "check --label, or map the values to classes in a spec."
            )
        classes = guess_classes(values, benign)
        spelled = [name for name, known in guess_classes(values).items() if known.kind == "benign"]
        if odd := [name for name in spelled if classes[name].kind != "benign"]:
            notes.append(f"Took {', '.join(map(repr, odd))} as an attack, since --benign does not name it.")
    for value in benign:
        if (name := class_of(value, classes)) is None:
            raise InputError(f"No label is {value!r} (they are {listing}); give one of those to --benign.")
        classes[name] = classes[name].model_copy(update={"kind": "benign", "surface": None})
    present = {name for value in values if (name := class_of(value, classes))}
    if not present:
        raise InputError("No row has a label; name a column that holds labels, or label by file or time in a spec.")
    if len(present) < 2:
        raise InputError(
            f"Every labelled row is {present.pop()!r}, and one class leaves nothing to tell apart; "
            "add files with another class."
        )
    if len(present) > len(CODES):
        raise InputError(f"The spec has {len(present)} classes and the limit is {len(CODES)}; merge some of them.")
    normal = [name for name in classes if name in present and classes[name].kind == "benign"]
    if not normal:
        raise InputError(f"None of the labels ({listing}) is known to mean benign; name that one with --benign.")
    if not spec.classes and not benign:
        notes.append(f"Took {', '.join(map(repr, normal))} as benign; --benign changes that.")
    for pattern in spec.holdout:
        if not any(matches(name, [pattern]) and classes[name].kind == "attack" for name in present):
            raise InputError(f"No attack class is called {pattern!r}; hold out one of {', '.join(sorted(present))}.")
    return spec.but(classes=classes)


def infer_counters(rows: Rows, train: np.ndarray, spec: Spec, given: Spec) -> Spec:
    """Retype as counters the whole numbers that, within an entity, rise far more often than they fall."""
    columns = dict(spec.columns)
    names = [name for name in rows.values if columns[name].type == "number" and given.column(name).type is None]
    names = [name for name in names if (spec.time or spec.entity) and not is_fraction_of_second(name, rows.values)]
    features = [Feature("step", (name,)) for name in names]
    for name, derived in zip(names, derive(rows, features, at=thinned(train, most=50_000)), strict=True):
        steps = derived.drop_nulls().to_numpy()
        if (steps == np.round(steps)).all() and (steps > 0).sum() >= max(10, 6 * (steps < 0).sum()):
            columns[name] = columns[name].model_copy(update={"type": "counter"})
    return spec.but(columns=columns)
