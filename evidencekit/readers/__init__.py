"""Table files as users save them, read as text, and the numbers and times in that text."""

from .columns import Columns, Store
from .files import bare_name, find_files, read_tables
from .numbers import is_missing, parse_numbers
from .table import Table
from .times import date_orders, looks_like_times, parse_times

__all__ = [
    "Columns",
    "Store",
    "Table",
    "bare_name",
    "date_orders",
    "find_files",
    "is_missing",
    "looks_like_times",
    "parse_numbers",
    "parse_times",
    "read_tables",
]
