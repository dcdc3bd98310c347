"""A grid to a table: repair what has one reading, count each repair, and refuse the rest."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from evidencekit.errors import InputError

from .grid import Grid, by_position
from .header import Heading, Row, find_heading
from .limits import check_cell_length
from .numbers import find_decimal


@dataclass(frozen=True)
class Table:
    """One table as text. Casting is left to the spec, so that no guess at a type can lose a value."""

    source: str  # the path as given, followed by the member or sheet where the file holds several tables
    cells: pl.DataFrame  # String columns, stripped, null where blank; names are stripped, unique and never empty
    rows: pl.Series  # 1 is the first data row
    padding: pl.DataFrame  # characters stripped from each cell, for the columns where there were any
    decimal: str
    units: dict[str, str]
    repairs: dict[str, int]  # plain words and a count, for each repair that was made


def build_table(grid: Grid, header: Sequence[str] | None) -> Table:
    source, repairs = grid.source, Counter(grid.repairs)
    if grid.cells.is_empty() and not grid.names:
        raise InputError(f"{source} is empty; give a file with a header row and data.")
    check_cell_length(source, max(size or 0 for size in grid.cells.select(pl.all().str.len_chars().max()).row(0)))
    cells, padding = _strip(grid.cells)

    filled = cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series().arg_true()
    repairs["empty rows"] = cells.height - len(filled)
    if grid.names is not None:
        heading = Heading(0, grid.names, 0)
    elif filled.is_empty():
        raise InputError(f"{source} is empty; give a file with a header row and data.")
    else:
        heading = find_heading(source, cells[filled.head(1000)], header)
    repairs["title rows"], repairs["unit rows"] = heading.titles, int(bool(heading.units))

    keep = filled[heading.data_start :]
    for words, row in (("repeated header rows", heading.names), ("unit rows", heading.units)):
        repeats = _equals(cells, row).gather(keep)
        repairs[words] += int(repeats.sum())
        keep = keep.filter(~repeats)
    if grid.names is None and _ends_in_total(cells.to_series(0).gather(keep)):
        keep, repairs["total rows"] = keep.head(-1), 1
    if keep.is_empty():
        raise InputError(f"{source} has a header and no data rows; export it again with its data.")
    if len(keep) < cells.height:
        cells, padding = cells[keep], padding[keep]

    width = len(heading.names)
    if heading.data_start:
        repairs["padded headers"] = _count_padded(grid.cells.row(filled[heading.titles]))
        width = width if grid.widths is None else grid.widths[filled[heading.titles]]
    elif grid.names is not None:
        repairs["padded headers"] = _count_padded(grid.names)
    else:
        _check_given_names(grid, cells, width)
    if grid.widths is not None:
        _check_widths(source, cells, grid.widths.gather(keep), keep, heading.names[:width])

    columns = _name_columns(cells, heading.names, repairs)
    names = list(columns)
    cells = by_position([cells.to_series(at) for at in columns.values()])
    padded = {name: padding.to_series(at) for name, at in columns.items() if padding.to_series(at).max()}
    repairs["padded cells"] = sum(int((counts > 0).sum()) for counts in padded.values())
    units = {name: unit.strip("[]()") for name, at in columns.items() if heading.units and (unit := heading.units[at])}
    return Table(
        source=source,
        cells=pl.DataFrame([column.alias(name) for name, column in zip(names, cells, strict=True)]),
        rows=pl.int_range(1, cells.height + 1, dtype=pl.Int64, eager=True).alias("row"),
        padding=pl.DataFrame([counts.alias(name) for name, counts in padded.items()]),
        decimal=find_decimal(source, cells, names, grid.separator),
        units={name: unit for name, unit in units.items() if unit not in ("", "-")},
        repairs=dict(+repairs),
    )


def _strip(raw: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    stripped = raw.select(pl.all().str.strip_chars())
    lengths = pl.all().str.len_chars()
    padding = (raw.select(lengths) - stripped.select(lengths)).select(pl.all().clip(0, 255).fill_null(0).cast(pl.UInt8))
    return stripped.select(pl.when(pl.all() != "").then(pl.all())), padding


def _count_padded(names: Row) -> int:
    return sum(name != name.strip() for name in names if name)


def _equals(cells: pl.DataFrame, row: Row) -> pl.Series:
    """Which rows repeat `row`. Where files were joined end to end, the first cell may carry a byte-order mark."""
    tests = [
        pl.nth(at).is_in([cell, f"\ufeff{cell}", f'\ufeff"{cell}"']) if at == 0 else pl.nth(at) == cell
        for at, cell in enumerate(row[: cells.width])
        if cell
    ]
    if len(tests) < 2:  # one cell may equal its column's name by chance, as a label `attack` does
        return pl.repeat(False, cells.height, eager=True)
    return cells.select(pl.all_horizontal(tests).fill_null(False)).to_series()


def _ends_in_total(first_column: pl.Series) -> bool:
    totals = first_column.str.contains("(?i)^(grand total|totals?|sum):?$")
    return len(totals) > 1 and bool(totals[-1]) and totals.sum() == 1


def _check_given_names(grid: Grid, cells: pl.DataFrame, count: int) -> None:
    used = max(at for at, column in enumerate(cells, 1) if column.head(100).count())
    if not used <= count <= cells.width:
        raise InputError(f"{grid.source} has {used} columns but `header` in the spec names {count}; make them agree.")


def _check_widths(source: str, cells: pl.DataFrame, widths: pl.Series, positions: pl.Series, names: Row) -> None:
    """A row must reach the last name, and may run past the header only with blanks."""
    needed = max((at for at, name in enumerate(names, 1) if name), default=0)
    ragged = widths < needed
    for extra in cells.get_columns()[len(names) :]:
        ragged |= extra.is_not_null()
    if not ragged.any():
        return
    first = ragged.arg_true()[0]
    shape = f"{widths[first]} fields where the header has {needed}"
    if first == len(widths) - 1 and widths[first] < needed:
        raise InputError(
            f"{source} looks cut off, as its last row has {shape}; remove that row or copy the file again."
        )
    raise InputError(
        f"{source} is ragged, as row {positions[first] + 1} from the top has {shape}; "
        "correct that row, and quote any cell that holds the separator."
    )


def _name_columns(cells: pl.DataFrame, header: Row, repairs: Counter[str]) -> dict[str, int]:
    """The position of each column that is kept, under a unique name."""
    names = [(name or "").strip() for name in header]
    taken = set(names)
    columns: dict[str, int] = {}
    for at, (name, column) in enumerate(zip(names, cells, strict=False)):
        if not name and not column.count():
            repairs["empty columns dropped"] += 1
            continue
        if name in columns and column.equals(cells.to_series(columns[name])):
            repairs["repeated columns dropped"] += 1
            continue
        if not name or name in columns:
            repairs["repeated names numbered" if name else "unnamed columns named"] += 1
            stem, number = (name, 2) if name else ("column", at + 1)
            while (name := f"{stem}_{number}") in taken:
                number += 1
            taken.add(name)
        columns[name] = at
    return columns
