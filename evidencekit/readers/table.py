"""A grid to a table: repair what has one reading, count each repair, and refuse the rest."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from itertools import chain, compress, pairwise
from operator import or_
from typing import cast

import numpy as np
import polars as pl

from evidencekit.errors import InputError, NoRows

from .columns import Columns, Piece, Store
from .grid import Grid, by_position, unstacked
from .header import Heading, Row, find_heading
from .limits import MAX_CELL_LENGTH, check_cell_length, check_shape
from .numbers import find_decimal

_TOTAL = r"(?i)^(grand total|total[se]?|totaal|sum(a|me)?|somme|gesamt(ergebnis)?|average|mean|mittelwert|moyenne):?$"


@dataclass(frozen=True)
class Head:
    """What the top of a table settles for the rows below it."""

    names: list[str | None]
    units: list[str | None]
    width: int
    """The fields in the header row."""
    decimal: str | None = None
    """Until a number shows it, there is none."""


@dataclass(frozen=True)
class Table:
    """One table as text. Casting is left to the spec, so that no guess at a type can lose a value."""

    source: str  # the path as given, followed by the member or sheet where the file holds several tables
    cells: Mapping[str, pl.Series]  # text, stripped, null where blank; names are stripped, unique and never empty
    rows: pl.Series  # 1 is the first data row
    padding: Mapping[str, pl.Series]  # characters stripped from each cell, for the columns where there were any
    units: dict[str, str]
    repairs: dict[str, int]  # plain words and a count, for each repair that was made
    head: Head

    @property
    def height(self) -> int:
        return len(self.rows)

    @property
    def decimal(self) -> str:
        return self.head.decimal or "."


@dataclass
class _Body:
    """The data rows of a table's grids so far. Columns go by their position."""

    header: Sequence[str] | None
    head: Head | None
    store: Store
    cells: dict[str, list[Piece]] = field(default_factory=lambda: defaultdict(list))
    padding: dict[str, list[Piece]] = field(default_factory=lambda: defaultdict(list))
    padded: Counter[str] = field(default_factory=Counter)
    commas: set[str] = field(default_factory=set)
    repairs: Counter[str] = field(default_factory=Counter)
    read: int = 0
    height: int = 0
    totals: int = 0

    def add(self, grid: Grid, last: bool) -> None:
        before, self.read = self.read, self.read + grid.cells.height
        check_shape(grid.source, self.read, grid.cells.width, streamed=True)
        self.repairs.update(grid.repairs)
        if grid.cells.is_empty() and not grid.names:
            return
        cells, padding, filled = _strip(grid)
        keep = pl.Series(filled, dtype=pl.UInt32)
        self.repairs["empty rows"] += cells.height - len(keep)
        if self.head is None and grid.names is None and keep.is_empty():
            return
        if self.head is None:
            self.head, start = self._find_head(grid, cells, keep)
            keep = keep[start:]
        for words, row in (("repeated header rows", self.head.names), ("unit rows", self.head.units)):
            repeats = _equals(cells, row)[keep]
            self.repairs[words] += int(repeats.sum())
            keep = keep.filter(~repeats)
        if grid.names is None and len(keep):
            firsts = cells.to_series(0)[keep]
            self.totals += int(firsts.str.contains(_TOTAL).sum())
            ending = firsts.tail(self.totals).drop_nulls()
            # A word that recurs, or that stands above data, is a value.
            if last and 0 < ending.filter(ending.str.contains(_TOTAL)).n_unique() == self.totals < self.height + len(
                keep
            ):
                keep, self.repairs["total rows"] = keep.head(-self.totals), self.totals
        if len(keep) < cells.height:
            cells, padding = cells[keep], {at: counts.gather(keep) for at, counts in padding.items()}
        if grid.widths is not None:
            names = self.head.names[: self.head.width]
            _check_widths(grid.source, cells, grid.widths[keep], keep + before, names, last)
        if cells.height:
            self._keep(cells, padding, len(self.head.names))
        if grid.commas and self.head.decimal is None:
            self.commas |= _having(cells, ",")

    def _find_head(self, grid: Grid, cells: pl.DataFrame, filled: pl.Series) -> tuple[Head, int]:
        """And how many of the `filled` rows come before the data."""
        if grid.names is not None:
            check_cell_length(grid.source, max(map(len, grid.names), default=0))
            heading = Heading(0, grid.names, 0)
        else:
            heading = find_heading(grid.source, cells[filled.head(1000)], self.header)
        self.repairs["title rows"], self.repairs["unit rows"] = heading.titles, int(bool(heading.units))
        width = len(heading.names)
        if heading.data_start:
            self.repairs["padded headers"] = _count_padded(grid.cells.row(filled[heading.titles]))
            width = width if grid.widths is None else grid.widths[filled[heading.titles]]
        elif grid.names is not None:
            self.repairs["padded headers"] = _count_padded(grid.names)
        else:
            _check_given_names(grid, cells, width)
        return Head(list(heading.names), list(heading.units), width), heading.data_start

    def _keep(self, cells: pl.DataFrame, padding: dict[str, pl.Series], width: int) -> None:
        columns = cells.get_columns()
        columns += [pl.Series(dtype=pl.String).extend_constant(None, cells.height)] * (width - len(columns))
        unpadded = Piece(cells.height, partial(_zeros, cells.height))
        for at, column in zip(map(str, range(width)), columns, strict=False):
            self.cells[at] += self.store.keep(column)
            self.padding[at] += self.store.keep(padding[at]) if at in padding else [unpadded]
        self.padded.update({at: int((counts > 0).sum()) for at, counts in padding.items()})
        self.height += cells.height


def build_table(grids: Iterable[Grid], header: Sequence[str] | None, store: Store | None = None) -> Table:
    table = read_rows(grids, header, store or Store())
    if not table.height:
        names = [name for name in table.head.names if name]
        raise NoRows(f"{table.source} has a header and no data rows; export it again with its data.", names)
    return table


def read_rows(
    grids: Iterable[Grid], header: Sequence[str] | None, store: Store, head: Head | None = None, growing: bool = False
) -> Table:
    """With a `head`, the grids hold later rows of its table. No column is dropped from one that is still `growing`."""
    body = _Body(header, head, store)
    for grid, following in pairwise(chain(grids, [None])):
        assert grid is not None
        body.add(grid, last=following is None and not growing)
        source, separator = grid.source, grid.separator
    if (head := body.head) is None:
        raise NoRows(f"{source} is empty; give a file with a header row and data.")
    repairs, placed = body.repairs, Columns(body.cells)
    columns = _name_columns(None if growing else placed, head.names, repairs) if body.height else {}
    cells, padded = placed.named(columns), {name: at for name, at in columns.items() if body.padded[at]}
    repairs["padded cells"] = sum(body.padded[at] for at in padded.values())
    units = {name: unit.strip("[]()") for name, at in columns.items() if head.units and (unit := head.units[int(at)])}
    commas = {name for name, at in columns.items() if at in body.commas}
    # Later rows may bring the first comma, and what came before has a say in what it means.
    if head.decimal is None and cells and (commas or growing or separator == ";"):
        marked = _having(by_position(list(cells.values())), "[.,]") if growing else None
        telling = cells.only(name for at, name in enumerate(cells) if marked is None or str(at) in marked)
        head = replace(head, decimal=find_decimal(source, telling, commas, separator))
    return Table(
        source=source,
        cells=cells,
        rows=pl.int_range(1, body.height + 1, dtype=pl.Int64, eager=True).alias("row"),
        padding=Columns(body.padding).named(padded),
        units={name: unit for name, unit in units.items() if unit.strip("-=:")},
        repairs=dict(+repairs),
        head=head,
    )


def _strip(grid: Grid) -> tuple[pl.DataFrame, dict[str, pl.Series], np.ndarray]:
    """The cells without the space around them, how much each lost in the columns where any did, and the rows in use."""
    raw, shape = pl.concat(grid.cells.get_columns()).alias("cell"), grid.cells.shape[::-1]
    stripped = raw.str.strip_chars()
    before, after = (cells.str.len_bytes().fill_null(0).to_numpy().reshape(shape) for cells in (raw, stripped))
    if before.max(initial=0) > MAX_CELL_LENGTH:
        check_cell_length(grid.source, cast(int, raw.str.len_chars().max()))
    cells, padding = unstacked(stripped.set(pl.Series(after.ravel() == 0), None), shape[0]), {}
    for at in map(str, np.flatnonzero((before != after).any(axis=1))):
        lost = grid.cells.to_series(int(at)).str.len_chars() - cells[at].str.len_chars().fill_null(0)
        padding[at] = lost.clip(0, 255).fill_null(0).cast(pl.UInt8)
    return cells, padding, np.flatnonzero(after.any(axis=0))


def _having(cells: pl.DataFrame, pattern: str) -> set[str]:
    found = pl.concat(cells.get_columns()).str.contains(pattern).fill_null(False).to_numpy()
    return set(compress(cells.columns, found.reshape(cells.shape[::-1]).sum(axis=1)))


def _zeros(height: int) -> pl.Series:
    return pl.zeros(height, pl.UInt8, eager=True)


def _count_padded(names: Row) -> int:
    return sum(name != name.strip() for name in names if name)


def _equals(cells: pl.DataFrame, row: Row) -> pl.Series:
    """Which rows repeat `row`. Where files were joined end to end, the first cell may carry a byte-order mark."""
    named = [(at, cell) for at, cell in enumerate(row[: cells.width]) if cell]
    # One cell may equal its column's name by chance, as a label `attack` does.
    repeats = pl.Series([len(named) > 1]).new_from_index(0, cells.height)
    for at, cell in reversed(named):
        if not repeats.any():
            break
        spellings = [cell, f"\ufeff{cell}", f'\ufeff"{cell}"'] if at == 0 else [cell]
        repeats &= reduce(or_, (cells.to_series(at) == spelling for spelling in spellings)).fill_null(False)
    return repeats


def _check_given_names(grid: Grid, cells: pl.DataFrame, count: int) -> None:
    used = max(at for at, column in enumerate(cells, 1) if column.head(100).count())
    if not used <= count <= cells.width:
        raise InputError(f"{grid.source} has {used} columns but `header` in the spec names {count}; make them agree.")


def _check_widths(
    source: str, cells: pl.DataFrame, widths: pl.Series, positions: pl.Series, names: Row, last: bool
) -> None:
    """A row must reach the last name, and may run past the header only with blanks."""
    needed = max((at for at, name in enumerate(names, 1) if name), default=0)
    ragged = widths < needed
    for extra in cells.get_columns()[len(names) :]:
        ragged |= extra.is_not_null()
    if not ragged.any():
        return
    first = ragged.arg_true()[0]
    shape = f"{widths[first]} field{'s' * (widths[first] != 1)} where the header has {needed}"
    if last and first == len(widths) - 1 and widths[first] < needed:
        raise InputError(
            f"{source} looks cut off, as its last row has {shape}; remove that row or copy the file again."
        )
    raise InputError(
        f"{source} is ragged, as row {positions[first] + 1} from the top has {shape}; "
        "correct that row, and quote any cell that holds the separator."
    )


def _name_columns(cells: Columns | None, header: Row, repairs: Counter[str]) -> dict[str, str]:
    """The position of each column that is kept, under a unique name. Without their `cells`, all are kept."""
    names = [(name or "").strip() for name in header]
    taken = set(names)
    columns: dict[str, str] = {}
    for at, name in enumerate(names):
        if cells and not name and not cells[str(at)].count():
            repairs["empty columns dropped"] += 1
            continue
        if cells and name in columns and cells[str(at)].equals(cells[columns[name]]):
            repairs["repeated columns dropped"] += 1
            continue
        if not name or name in columns:
            repairs["repeated names numbered" if name else "unnamed columns named"] += 1
            stem, number = (name, 2) if name else ("column", at + 1)
            while (name := f"{stem}_{number}") in taken:
                number += 1
            taken.add(name)
        columns[name] = str(at)
    return columns
