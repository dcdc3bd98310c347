"""Tables of text, cast by a complete spec into one set of typed rows."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from evidencekit.errors import InputError
from evidencekit.progress import log
from evidencekit.readers import Columns, Store, Table, is_missing, parse_numbers
from evidencekit.readers.columns import ahead
from evidencekit.readers.numbers import parse_quantities
from evidencekit.tables.cells import as_names, column_cells, doubts_of_clock, find_column, row_times
from evidencekit.tables.joining import is_messages
from evidencekit.tables.labels import row_classes
from evidencekit.tables.rows import Rows
from evidencekit.tables.spec import BY_FILE, BY_FOLDER, Spec
from evidencekit.tables.streams import FROM

_STACKED_CELLS = 2**16


def load_rows(tables: Sequence[Table], spec: Spec, *, labelled: bool) -> tuple[Rows, Counter[str]]:
    """The rows, and a count of each repair made to them."""
    repairs, store = Counter[str](), Store(sum(table.height for table in tables) * len(spec.columns))
    abouts, values, places = [], [], []
    for table in tables:
        repairs.update(table.repairs)
        cast = _cast_values(table, spec, repairs)
        typed = {name: store.keep(column) for name, column in (ahead(cast) if table.height > _STACKED_CELLS else cast)}
        values.append(Columns(typed).only(name for name in spec.columns if name in typed))
        places.append(Columns({name: store.keep(column) for name, column in _places(table, spec)}))
        abouts.append(_about(table, spec, places[-1], labelled, repairs))
    return Rows(pl.concat(abouts, rechunk=True), Columns.joined(values), Columns.joined(places)), +repairs


def repair_notes(repairs: Mapping[str, int]) -> list[str]:
    """One sentence, or none."""
    return [f"Repairs: {'; '.join(f'{repair} {count:,}' for repair, count in repairs.items())}."] * bool(repairs)


def log_repairs(repairs: Mapping[str, int]) -> None:
    for note in repair_notes(repairs):
        log.info("%s", note)


def needed_columns(spec: Spec) -> list[str]:
    """Those without which unlabelled rows cannot be cast."""
    evidence = [name for name in spec.columns if not spec.leaves_out(name)]
    return list(dict.fromkeys([*(spec.entity or []), *(spec.time or []), *evidence]))


def with_blanks(table: Table, names: Sequence[str]) -> Table:
    """With a blank column for each of these names."""
    blank = pl.repeat(None, table.height, dtype=pl.String, eager=True)
    return replace(table, cells=Columns.of(table.cells).beside(Columns.of(dict.fromkeys(names, blank))))


def _places(table: Table, spec: Spec) -> Iterator[tuple[str, pl.Series]]:
    for name in spec.entity or []:
        yield name, as_names(column_cells(table, name, "add that column, since it says whose row each is"))
    yield from ((name, _optional(table, name)) for name in spec.locate or [])


def _about(table: Table, spec: Spec, places: Columns, labelled: bool, repairs: Counter[str]) -> pl.DataFrame:
    entity = [pl.lit(places[name]).fill_null("").str.to_lowercase() for name in spec.entity or []]
    times = row_times(table, spec)
    repairs["rows without a time"] += times.null_count() if spec.time else 0
    repairs.update(doubts_of_clock(table, spec, times))
    return pl.DataFrame({"row": table.rows, "time": times}).select(
        "row",
        entity=pl.concat_str(entity, separator="/") if entity else pl.lit(""),
        time="time",
        source=pl.lit(table.source),
        group=_groups(table, spec),
        label=row_classes(table, spec) if labelled else pl.lit(None, dtype=pl.String),
        **{FROM + stream: table.cells[FROM + stream] for stream in spec.streams},
    )


def _optional(table: Table, name: str) -> pl.Series:
    if find_column(table, name) is None:
        return pl.repeat(None, table.height, dtype=pl.String, eager=True)
    return as_names(column_cells(table, name))


def _groups(table: Table, spec: Spec) -> pl.Expr | pl.Series:
    if spec.group == BY_FILE:
        return pl.lit(table.source)
    if spec.group == BY_FOLDER:
        return pl.lit(str(Path(table.source).parent))
    return _optional(table, spec.group).fill_null("") if spec.group else pl.lit("")


def _cast_values(table: Table, spec: Spec, repairs: Counter[str]) -> Iterator[tuple[str, pl.Series]]:
    """Short columns are cast end to end, since a call costs as much as a thousand cells."""
    fix = "add that column, since the run reads it for evidence or to tell unfamiliar rows"
    wanted = [name for name in spec.columns if not spec.leaves_out(name)]
    height, step = table.height, max(1, _STACKED_CELLS // table.height)
    for category in (False, True):
        alike = [name for name in wanted if (spec.columns[name].type == "category") == category]
        for start in range(0, len(alike), step):
            names = alike[start : start + step]
            cells = pl.concat([column_cells(table, name, fix) for name in names]).alias("cells")
            if category:
                typed = as_names(cells).str.to_lowercase()
                repairs["blank cells"] += typed.null_count()
                quiet = (at for at, name in enumerate(names) if is_messages(name, spec))
                repairs["blank cells"] -= sum(typed.slice(at * height, height).null_count() for at in quiet)
            else:
                typed = _numbers(cells, names, table, spec, repairs)
            yield from ((name, typed.slice(at * height, height).alias(name)) for at, name in enumerate(names))


def _numbers(cells: pl.Series, names: Sequence[str], table: Table, spec: Spec, repairs: Counter[str]) -> pl.Series:
    numbers = parse_numbers(cells, table.decimal).to_numpy(writable=True).reshape(len(names), -1)
    unread, coded_blank = np.isnan(numbers), np.zeros(numbers.shape, bool)
    if unread.any():
        blank = is_missing(cells.filter(unread.ravel())).to_numpy()
        repairs["blank cells"] += int(blank.sum())
        unread[unread] = ~blank
    for at in np.flatnonzero(unread.any(axis=1)).tolist():
        odd = np.flatnonzero(unread[at])
        read = parse_quantities(cells.gather(at * table.height + odd), table.head.decimal, spec.columns[names[at]].unit)
        numbers[at, odd], unread[at, odd] = read.to_numpy(), read.is_null().to_numpy()
        repairs["numbers read from among units, brackets or other marks"] += read.count()
    for at in np.flatnonzero(unread.sum(axis=1) > max(1, table.height // 10)).tolist():
        first = int(unread[at].argmax())
        raise InputError(
            f"Column {find_column(table, names[at])!r} of {table.source} should hold numbers but row "
            f"{table.rows[first]} has {cells[at * table.height + first][:40]!r}; correct the cells, or make the column "
            "a category in the spec."
        )
    for at, name in enumerate(names):
        written, unit = table.units.get(find_column(table, name) or name), spec.columns[name].unit
        if written and unit and written != unit:
            repairs[f"files that give {name} in {written}, which is read as {unit} and not converted"] += 1
        if codes := spec.columns[name].missing:
            coded_blank[at] = np.isin(numbers[at], codes)
    unusable = {
        "cells that are not numbers, read as blank": unread,
        "infinite values, read as blank": np.isinf(numbers),
        "codes for a missing value, read as blank": coded_blank,
    }
    for repair, found in unusable.items():
        repairs[repair] += int(np.count_nonzero(found))
        numbers[found] = np.nan
    return pl.Series(numbers.ravel(), nan_to_null=True)
