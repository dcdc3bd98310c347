"""The sizes past which a file is refused before it can exhaust memory."""

from evidencekit.errors import InputError

MAX_BYTES = 2**30
MAX_COLUMNS = 10_000
MAX_CELLS = 200_000_000
MAX_CELL_LENGTH = 1_000_000


def check_size(source: str, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{source} holds more than {MAX_BYTES:,} bytes unpacked; split it into smaller files.")


def check_shape(source: str, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"{source} has more than {MAX_COLUMNS:,} columns; keep only those that you need.")
    if rows * columns > MAX_CELLS:
        raise InputError(f"{source} has more than {MAX_CELLS:,} cells; split it into smaller files.")


def check_cell_length(source: str, length: int) -> None:
    if length > MAX_CELL_LENGTH:
        raise InputError(f"{source} has a cell of more than {MAX_CELL_LENGTH:,} characters; shorten or remove it.")
