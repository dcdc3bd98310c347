"""The sizes past which a file is refused before it can exhaust memory or the disk."""

from evidencekit.errors import InputError

MAX_BYTES, MAX_CELLS = 2**30, 200_000_000
"""Of what is read whole."""
MAX_STREAMED_BYTES, MAX_STREAMED_CELLS, MAX_ROWS = 2**35, 4_000_000_000, 50_000_000
"""Of delimited text and Parquet, which are read a block at a time."""
MAX_SWELLING = 50
"""Past `MAX_BYTES`, how many times its packed size a file may unpack to."""
MAX_COLUMNS = 10_000
MAX_CELL_LENGTH = 1_000_000


def check_size(source: str, size: int, limit: int | None = None) -> None:
    if size > (limit := limit or MAX_BYTES):
        raise InputError(f"{source} holds more than {limit:,} bytes unpacked; split it into smaller files.")


def streamed_limit(size: int) -> int:
    """The most bytes that a file of this size may give."""
    return min(MAX_STREAMED_BYTES, max(MAX_BYTES, MAX_SWELLING * size))


def check_shape(source: str, rows: int, columns: int, streamed: bool = False) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"{source} has more than {MAX_COLUMNS:,} columns; keep only those that you need.")
    if rows * columns > (cells := MAX_STREAMED_CELLS if streamed else MAX_CELLS):
        raise InputError(f"{source} has more than {cells:,} cells; split it into smaller files.")
    if streamed and rows > MAX_ROWS:
        raise InputError(f"{source} has more than {MAX_ROWS:,} rows; split it into smaller files.")


def check_cell_length(source: str, length: int) -> None:
    if length > MAX_CELL_LENGTH:
        raise InputError(f"{source} has a cell of more than {MAX_CELL_LENGTH:,} characters; shorten or remove it.")
