"""A table that arrives some lines at a time. A row that cannot be read is passed over, and stops nothing."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate, combinations

from evidencekit.errors import InputError
from evidencekit.progress import log

from .columns import Store
from .delimited import Dialect
from .table import Head, Table, read_rows
from .text import decode, utf16_mark
from .typed import is_json, read_json

_UNCLOSED = "it has a quote that never closes"
_PATIENCE = 20
"""Lines to wait for a header to make sense, or for a quote to close."""


@dataclass(frozen=True)
class Progress:
    """How far a table has been read. JSON lines have a head and no dialect."""

    rows: int = 0
    head: Head | None = None
    dialect: Dialect | None = None
    waiting: str = ""
    """Lines that cannot be read until more have come."""
    opening: bool = True
    """Whether the next lines may start with a header."""


@dataclass(frozen=True)
class Growing[T]:
    """`cast` makes what is wanted of some rows, or refuses them."""

    source: str
    header: Sequence[str] | None
    cast: Callable[[Table, bool], T]
    """It is also told whether a row may leave columns out, as a line of JSON may."""

    def read(self, before: Progress, data: bytes, opening: bool) -> tuple[list[T], Progress]:
        if opening and before.waiting:
            before = self.finish(before, fatal=False)
        at = replace(before, waiting="", opening=True) if opening else before
        if at.head and not utf16_mark(data):
            # A crash, or a writer that keeps its place in a file that was emptied, leaves a run of zeros.
            data = data.replace(b"\0", b"")
        try:
            text = at.waiting + (decode(self.source, data, at.head is None) if data else "")
        except InputError as error:
            if at.head is None:
                raise
            return self._decoded_apart(at, data, error)
        if not text.strip():
            return [], at
        return self._opening(at, text) if at.opening else self._later(at, text)

    def finish(self, at: Progress, fatal: bool = True) -> Progress:
        """No more lines will come for those that are waiting. A header that makes no sense may be `fatal`."""
        if at.waiting and not at.opening:
            return self._skip(at, _UNCLOSED)[1]
        try:
            if at.waiting:
                self._headed(at, at.waiting)
        except InputError as error:
            if fatal:
                raise
            log.warning("Lines that were rotated out get no verdict: %s", error)
        return at

    def _decoded_apart(self, at: Progress, data: bytes, error: InputError) -> tuple[list[T], Progress]:
        lines, made = data.splitlines(keepends=True), []
        if len(lines) < 2 or utf16_mark(data):
            return self._skip(at, error)
        for half in (lines[: len(lines) // 2], lines[len(lines) // 2 :]):
            some, at = self.read(at, b"".join(half), opening=False)
            made += some
        return made, at

    def _headed(self, at: Progress, text: str) -> tuple[list[T], Progress]:
        return self._rows(Progress(at.rows, None, None if is_json(text) else Dialect.of(text), opening=False), text)

    def _opening(self, at: Progress, text: str) -> tuple[list[T], Progress]:
        """A header is settled by the first rows under it that can be cast."""
        lines = re.findall(".*\n", text[: 2**20])[:_PATIENCE]
        ends = list(accumulate(map(len, lines)))
        for end in dict.fromkeys([len(text), *ends]):
            with suppress(InputError):
                made, after = self._headed(at, text[:end])
                if made:
                    more, after = self._later(after, text[end:])
                    return made + more, after
        if at.head and at.dialect and not _has_header(lines, at.head, at.dialect):
            # A rotated file may go on with no header of its own.
            return self._later(replace(at, opening=False), text)
        # Where the first rows are the bad ones, a later row can still show which line is the header.
        for top, row in combinations(range(len(lines)), 2):
            with suppress(InputError):
                made, after = self._headed(at, lines[row] if is_json(lines[row]) else lines[top] + lines[row])
                if made:
                    return self._later(replace(after, rows=at.rows), text[ends[top] if after.dialect else 0 :])
        at = replace(at, waiting=text)
        return [], self.finish(at) if len(lines) == _PATIENCE else at

    def _later(self, at: Progress, text: str) -> tuple[list[T], Progress]:
        made: list[T] = []
        while True:
            size, stray = (
                _whole_records(text, at.dialect, at.head.width) if at.dialect and at.head else (len(text), False)
            )
            if text[:size].strip():
                some, at = self._sound(at, text[:size])
                made += some
            if not stray:
                return made, replace(at, waiting=text[size:])
            at, text = self._skip(at, _UNCLOSED)[1], text[size:].partition("\n")[2]

    def _sound(self, at: Progress, text: str) -> tuple[list[T], Progress]:
        """Rows that are refused together are tried by halves."""
        try:
            return self._rows(at, text)
        except InputError as error:
            records = re.findall(at.dialect.record if at.dialect else ".*\n", text)
            if len(records) < 2:
                return self._skip(at, error) if text.strip() else ([], at)
        first, at = self._sound(at, "".join(records[: len(records) // 2]))
        second, at = self._sound(at, "".join(records[len(records) // 2 :]))
        return first + second, at

    def _skip(self, at: Progress, cause: object) -> tuple[list[T], Progress]:
        why = re.sub(r"^\S+ is ragged, as row \d+ from the top", "it", str(cause)).partition("; ")[0]
        log.warning("Row %d of %s gets no verdict: %s.", at.rows + 1, self.source, why)
        return [], replace(at, rows=at.rows + 1)

    def _rows(self, at: Progress, text: str) -> tuple[list[T], Progress]:
        grid = at.dialect.grid(self.source, text) if at.dialect else read_json(self.source, text)
        table = read_rows([grid], self.header, Store(), at.head if at.dialect else None, growing=True)
        sparse = at.dialect is None
        if (
            at.head is None
            and not sparse
            and table.height == 1
            and not any(_numeric(cells[0]) for cells in table.cells.values())
        ):
            return [], at  # Only the next row can tell whether this one gives the units.
        made = [self.cast(replace(table, rows=table.rows + at.rows), sparse)] if table.height else []
        return made, replace(at, rows=at.rows + table.height, head=table.head)


def _whole_records(text: str, dialect: Dialect, width: int) -> tuple[int, bool]:
    """How much comes before a quote that is open, and whether that is a stray one, which would swallow good rows."""
    if '"' not in text:
        return len(text), False
    record, size = re.compile(dialect.record), 0
    while size < len(text):
        found = record.match(text, size)
        first, *later = text[size : found.end() if found else None].split("\n", _PATIENCE + 1)[:-1]
        if later:
            opens_full, next_full = (line.count(dialect.separator) >= width - 1 for line in (first, later[0]))
            closes_next = bool(found) and len(later) == 1
            if len(later) >= _PATIENCE or (next_full and (opens_full or not closes_next)):
                return size, True
        if not found:
            break
        size = found.end()
    return size, False


def _has_header(lines: list[str], old: Head, dialect: Dialect) -> bool:
    """Whether a file opens with a line that has no number, or has a line with some of the names that it had before."""
    rows = [[cell.strip(' "\n').lower() for cell in line.split(dialect.separator)] for line in lines if line.strip()]
    names = {name.lower() for name in old.names if name}
    return not rows or not any(map(_numeric, rows[0])) or any(len(names.intersection(row)) > 1 for row in rows)


def _numeric(cell: str | None) -> bool:
    """A unit such as 1/s is not."""
    return bool(re.match(r"(?!1/\D)[-+.,]*\d", cell or ""))
