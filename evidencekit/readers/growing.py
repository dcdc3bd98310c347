"""A table that arrives some lines at a time. A row that cannot be read is passed over, and stops nothing."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import polars as pl

from evidencekit.errors import InputError
from evidencekit.progress import log

from .columns import Store
from .delimited import Dialect
from .table import Head, Table, read_rows
from .text import decode, utf16_mark
from .typed import is_json, read_json

T = TypeVar("T")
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
class Growing(Generic[T]):
    """`cast` makes what is wanted of some rows, or refuses them."""

    source: str
    header: Sequence[str] | None
    cast: Callable[[Table, bool], T]
    """It is also told whether a row may leave columns out, as a line of JSON may."""

    def read(self, before: Progress, data: bytes, opening: bool) -> tuple[list[T], Progress]:
        if opening and before.head and before.waiting:
            log.warning("The last lines of %s before it was rotated cannot be read, and are left out.", self.source)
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

    def finish(self, at: Progress) -> None:
        """Raise what is wrong with lines that are still waiting."""
        if at.waiting:
            self._rows(replace(at, dialect=_dialect(at.waiting)) if at.head is None else at, at.waiting)

    def _decoded_apart(self, at: Progress, data: bytes, error: InputError) -> tuple[list[T], Progress]:
        lines, made = data.splitlines(keepends=True), []
        if len(lines) < 2 or utf16_mark(data):
            return self._skip(at, error)
        for half in (lines[: len(lines) // 2], lines[len(lines) // 2 :]):
            some, at = self.read(at, b"".join(half), opening=False)
            made += some
        return made, at

    def _opening(self, at: Progress, text: str) -> tuple[list[T], Progress]:
        """A header is settled by the first rows under it that can be cast."""
        ends = [line.end() for line in re.finditer("\n", text[: 2**20])][:_PATIENCE]
        for end in dict.fromkeys([len(text), *ends]):
            with suppress(InputError):
                made, after = self._rows(Progress(at.rows, None, _dialect(text[:end]), opening=False), text[:end])
                if made:
                    more, after = self._later(after, text[end:])
                    return made + more, after
        if at.head:
            # A rotated file may go on with no header of its own.
            with suppress(InputError):
                made, after = self._rows(replace(at, waiting="", opening=False), text)
                if made:
                    return made, after
        at = replace(at, waiting=text)
        if len(ends) < _PATIENCE:
            return [], at
        if at.head is None:
            self.finish(at)
        return self._later(replace(at, opening=False), text) if at.head else ([], at)

    def _later(self, at: Progress, text: str) -> tuple[list[T], Progress]:
        made: list[T] = []
        while True:
            size = at.dialect.whole_records(text) if at.dialect else len(text)
            if text[:size].strip():
                some, at = self._sound(at, text[:size])
                made += some
            if (text := text[size:]).count("\n") <= _PATIENCE:
                return made, replace(at, waiting=text)
            at, text = self._skip(at, "it has a quote that never closes")[1], text.partition("\n")[2]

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
        if at.head is None and not sparse and table.height == 1 and not any(map(_numeric, table.cells.values())):
            return [], at  # Only the next row can tell whether this one gives the units.
        made = [self.cast(replace(table, rows=table.rows + at.rows), sparse)] if table.height else []
        return made, replace(at, rows=at.rows + table.height, head=table.head)


def _dialect(opening: str) -> Dialect | None:
    return None if is_json(opening) else Dialect.of(opening)


def _numeric(cells: pl.Series) -> bool:
    return bool(re.match(r"[-+.,]*\d[^/]*$", cells[0] or ""))
