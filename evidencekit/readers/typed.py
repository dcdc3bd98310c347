"""Parquet, JSON and workbooks to grids, each value spelled as a CSV of the same table would spell it."""

import json
import re
import zipfile
from collections.abc import Iterator
from functools import reduce
from typing import IO, Any

import fastexcel
import polars as pl

from evidencekit.errors import InputError

from .grid import Grid, by_position
from .limits import MAX_CELLS, check_shape, check_size

_BLOCK_CELLS, _SHEET_COLUMNS = 2**21, 2**14


def read_parquet(source: str, stream: IO[bytes], limit: int | None) -> Iterator[Grid]:
    """With a `limit` on the bytes of its text, it is read a block at a time."""
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        file = ParquetFile(stream, pre_buffer=False, buffer_size=2**16)
        rows, width = file.metadata.num_rows, max(1, file.metadata.num_columns)
        check_shape(source, rows, width, streamed := bool(limit))
        size = 0
        for block in file.iter_batches(_BLOCK_CELLS // width) if streamed and rows else [file.read()]:
            check_size(source, size := size + block.nbytes, limit)
            leaves = [
                leaf
                for name, column in zip(block.schema.names, block.columns, strict=True)
                for leaf in _leaves(name, pl.Series(column))
            ]
            yield Grid(source, by_position([_spell(leaf) for _, leaf in leaves]), names=[name for name, _ in leaves])
    except (pyarrow.ArrowException, pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InputError(f"{source} is a cut-off or damaged Parquet file; copy or export it again.") from error


def is_json(text: str) -> bool:
    """Also under comments or a code fence, so that the refusal names their line."""
    return bool(re.match(r'(?:(?://|```).*\n)*+\s*(\[\s*)?\{\s*["}]|\s*\[\s*\]\s*$', text))


def read_json(source: str, text: str) -> Grid:
    """Objects one after another, as in JSON lines, or in one array."""
    decoder, space = json.JSONDecoder(), json.decoder.WHITESPACE  # type: ignore[attr-defined]
    records: list[dict[str, str | None]] = []
    names: dict[str, str | None] = {}
    at = space.match(text).end()
    try:
        while at < len(text):
            value, end = decoder.raw_decode(text, at)
            for record in value if isinstance(value, list) else [value]:
                if not isinstance(record, dict):
                    raise json.JSONDecodeError("", text, at)
                records.append(_flatten(record, "", {}))
                names.update(records[-1])
                check_shape(source, len(records), len(names))
            at = space.match(text, end).end()
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        line = text.count("\n", 0, at) + 1
        raise InputError(
            f"{source} has a cut-off or invalid JSON record from line {line}; write one whole object a line."
        ) from error
    columns = {name: _json_column([record.get(name) for record in records]) for name in names}
    # A nested object that is null in some records is not a column of its own.
    parents = {name[:at] for name in names for at, character in enumerate(name) if character == "."}
    columns = {name: column for name, column in columns.items() if name not in parents or column.count()}
    return Grid(source, by_position(list(columns.values())), names=list(columns))


def read_workbook(source: str, data: bytes, archive: zipfile.ZipFile) -> list[Grid]:
    """A grid for each sheet that holds a table."""
    check_size(source, sum(member.file_size for member in archive.infolist()))
    for name in (name for name in archive.namelist() if re.fullmatch(r"xl/worksheets/[^/]+\.xml", name)):
        _check_extent(source, archive.read(name))
    sheets = {}
    try:
        book = fastexcel.read_excel(data)
        for name in book.sheet_names:
            sheet = book.load_sheet(name, header_row=None, dtypes="string")
            check_shape(source, sheet.height, sheet.width)
            if sheet.height and sheet.visible == "visible":
                numbers = book.load_sheet(name, header_row=None, dtypes="float").to_polars()
                sheets[name] = _sheet_text(sheet.to_polars(), numbers)
    except fastexcel.FastExcelError as error:
        raise InputError(f"{source} is a damaged workbook; open it and save it again as XLSX or CSV.") from error
    # Beside a table, a sheet of one row or one column is a cover or a note.
    sheets = {name: cells for name, cells in sheets.items() if min(cells.shape) > 1} or sheets
    if not sheets:
        raise InputError(f"{source} is empty; give a workbook with a header row and data.")
    repairs = {"sheets skipped": len(book.sheet_names) - len(sheets)}
    return [
        Grid(f"{source}/{name}" if len(sheets) > 1 else source, cells, repairs=repairs)
        for name, cells in sheets.items()
    ]


def _check_extent(source: str, sheet: bytes) -> None:
    """The reader makes room for every cell up to the furthest, and ends the process if it cannot."""
    if max(map(int, re.findall(rb'row r="(\d{1,9})"', sheet)), default=0) * _SHEET_COLUMNS > MAX_CELLS:
        filled = rb'c r="([A-Z]{1,3})(\d{1,9})"[^>/]*>'
        rows, letters = 0, set()
        for cell in re.finditer(filled, sheet):
            rows = max(rows, int(cell[2]))
            letters.add(cell[1])
        columns = (reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, own, 0) for own in letters)
        check_shape(source, rows, max(columns, default=0))


def _sheet_text(text: pl.DataFrame, numbers: pl.DataFrame) -> pl.DataFrame:
    # Read as text, a number has nine decimals: too few for a small one, and noise on a large one. Read as a number,
    # text is lost. So both are read, and the number is spelled anew only where its text is wrong.
    cells, exact = pl.concat(text.get_columns()), pl.concat(numbers.get_columns(), rechunk=True)
    cells = cells.rechunk()
    rounded = (cells.cast(pl.Float64, strict=False) != exact) | cells.str.contains(r"^-?[0-9]{7,}\.[0-9]{7,9}$")
    cells = _spell(exact).zip_with(rounded.fill_null(False), cells)
    cells = cells.str.strip_prefix("1899-12-31 ")  # a time of day is stored as a moment of this day
    return by_position([_drop_midnight(cells.slice(at * text.height, text.height)) for at in range(text.width)])


def _drop_midnight(column: pl.Series) -> pl.Series:
    """A workbook stores a date as its midnight."""
    midnights = column.str.ends_with(" 00:00:00").sum()
    dates = midnights and midnights == column.str.contains(r"^[0-9-]{10} [0-9]{2}:").sum()
    return column.str.strip_suffix(" 00:00:00") if dates else column


def _leaves(name: str, column: pl.Series) -> Iterator[tuple[str, pl.Series]]:
    column = column.alias("cell")
    if column.dtype != pl.Struct:
        yield name, column
        return
    for inner in column.struct.unnest():
        yield from _leaves(f"{name}.{inner.name}", inner)


def _spell(column: pl.Series) -> pl.Series:
    if column.dtype.is_float():
        return column.cast(pl.String).str.strip_suffix(".0")
    if isinstance(column.dtype, pl.Datetime):
        return column.dt.to_string("%Y-%m-%d %H:%M:%S%.f" + ("%:z" if column.dtype.time_zone else ""))
    if column.dtype == pl.Time:
        return column.dt.to_string("%H:%M:%S%.f")
    if column.dtype == pl.Duration:
        return _spell(column.dt.total_seconds(fractional=True))
    if column.dtype == pl.Binary:
        return column.bin.encode("hex")
    if column.dtype.is_nested():
        return pl.Series([_json_text(value) for value in column.to_list()], dtype=pl.String)
    return column.cast(pl.String)


def _flatten(record: dict[str, Any], prefix: str, into: dict[str, str | None]) -> dict[str, str | None]:
    for key, value in record.items():
        if type(value) is dict:
            _flatten(value, f"{prefix}{key}.", into)
        else:
            into[prefix + key] = _json_text(value)
    return into


def _json_text(value: Any) -> str | None:
    if value is None or type(value) is str:
        return value
    if type(value) in (int, float):
        return repr(value).removesuffix(".0")
    return json.dumps(value, ensure_ascii=False, default=str)


def _json_column(values: list[str | None]) -> pl.Series:
    try:
        return pl.Series(values, dtype=pl.String)
    except UnicodeError, TypeError:  # a logger that cuts a string may leave half of an escaped surrogate pair
        return pl.Series([value and value.encode(errors="replace").decode() for value in values], dtype=pl.String)
