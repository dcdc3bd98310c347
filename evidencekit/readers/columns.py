"""Columns that need not fit in memory together: past a budget they wait on disk, and are read one at a time."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property, partial
from tempfile import TemporaryFile
from threading import Lock
from typing import IO
from weakref import finalize

import numpy as np
import polars as pl

HELD_CELLS = 2**23
"""What one store keeps in memory. A cell of text takes 16 bytes or more."""
_HELD_NUMBERS = 11
"""Times `HELD_CELLS`, which as numbers is under a gigabyte."""
PIECE_ROWS = 2**17


@dataclass(frozen=True)
class Piece:
    """Consecutive cells of one column."""

    length: int
    read: Callable[[], pl.Series]

    @classmethod
    def held(cls, cells: pl.Series) -> Piece:
        return cls(len(cells), lambda: cells)


class Store:
    """Its file has no name, so nobody else can read it, and it goes with the process however that ends."""

    def __init__(self, numbers: int = 0) -> None:
        """If it is to keep this many `numbers`, and they are not too many, it holds them all. They are read often."""
        self._room, self._lock = max(HELD_CELLS, numbers * (numbers <= _HELD_NUMBERS * HELD_CELLS)), Lock()

    @cached_property
    def _file(self) -> IO[bytes]:
        file = TemporaryFile(prefix="evidencekit-")  # noqa: SIM115
        finalize(self, file.close)
        return file

    def keep(self, cells: pl.Series) -> list[Piece]:
        if len(cells) <= self._room or cells.is_empty():
            self._room -= len(cells)
            return [Piece.held(cells)]
        return [self._write(cells.slice(start, PIECE_ROWS)) for start in range(0, len(cells), PIECE_ROWS)]

    def _write(self, cells: pl.Series) -> Piece:
        data = io.BytesIO()
        # In the older layout, text is one buffer, which is read back ten times as fast.
        cells.alias("cells").to_frame().write_ipc_stream(data, compat_level=pl.CompatLevel.oldest())
        with self._lock:
            start = self._file.seek(0, io.SEEK_END)
            self._file.write(data.getbuffer())
        return Piece(len(cells), partial(self._read, start, data.tell()))

    def _read(self, start: int, size: int) -> pl.Series:
        with self._lock:
            self._file.seek(start)
            data = self._file.read(size)
        return pl.read_ipc_stream(data).to_series()


class Columns(Mapping[str, pl.Series]):
    def __init__(self, pieces: Mapping[str, Sequence[Piece]]) -> None:
        self._pieces = pieces

    @classmethod
    def of(cls, columns: Mapping[str, pl.Series]) -> Columns:
        if isinstance(columns, Columns):
            return columns
        return cls({name: [Piece.held(cells)] for name, cells in columns.items()})

    @classmethod
    def joined(cls, parts: Sequence[Columns]) -> Columns:
        """The rows of each part in turn."""
        return cls({name: [piece for part in parts for piece in part._pieces[name]] for name in parts[0]})

    def __getitem__(self, name: str) -> pl.Series:
        return _whole(name, [piece.read() for piece in self._pieces[name]])

    def __contains__(self, name: object) -> bool:
        return name in self._pieces

    def __iter__(self) -> Iterator[str]:
        return iter(self._pieces)

    def __len__(self) -> int:
        return len(self._pieces)

    def named(self, names: Mapping[str, str]) -> Columns:
        """The columns that are the values of `names`, under its keys."""
        return Columns({new: self._pieces[old] for new, old in names.items()})

    def beside(self, other: Columns) -> Columns:
        return Columns({**self._pieces, **other._pieces})

    def only(self, names: Iterable[str]) -> Columns:
        return self.named({name: name for name in names})

    def take(self, index: np.ndarray) -> Columns:
        """A column is gathered when it is first wanted, and kept if all of them together would be small."""
        positions, small = pl.Series(index, dtype=pl.UInt32), len(index) * len(self) <= HELD_CELLS

        def gathered(name: str) -> pl.Series:
            return self[name][positions]

        read = cache(gathered) if small else gathered
        return Columns({name: [Piece(len(index), partial(read, name))] for name in self})

    def window(self, name: str, start: int, stop: int) -> pl.Series:
        """Only the pieces that hold these rows are read."""
        parts, at = [], 0
        for piece in self._pieces[name]:
            if at < stop and start < at + piece.length:
                parts.append(piece.read()[max(0, start - at) : stop - at])
            at += piece.length
        return _whole(name, parts)


def _whole(name: str, parts: Sequence[pl.Series]) -> pl.Series:
    cells = parts[0] if len(parts) == 1 else pl.concat(parts, rechunk=True)
    return cells if cells.name == name else cells.alias(name)


def ahead[T](blocks: Iterable[T]) -> Iterator[T]:
    """Each block is made on another thread while the one before it is used."""
    coming = iter(blocks)
    with ThreadPoolExecutor(1) as maker:
        making = maker.submit(next, coming, None)
        while (block := making.result()) is not None:
            making = maker.submit(next, coming, None)
            yield block
