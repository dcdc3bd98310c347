"""The finished lines of a log as they are written, through rotation and from where an earlier reader stopped."""

import hashlib
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from evidencekit.errors import InputError
from evidencekit.progress import log

from .files import opened
from .text import utf16_mark, whole_lines

BLOCK_BYTES = 2**21
_POLL_S, _SIGNED_BYTES = 0.002, 2048


@dataclass(frozen=True)
class Position:
    """A file is known by what was read of it, since its name and its inode both pass to other files."""

    offset: int = 0
    signature: str = ""


@dataclass(frozen=True)
class Lines:
    """With none, the reader has caught up."""

    data: bytes
    opening: bool
    """Whether they are the first of a file."""
    after: Position


def _read(stream: IO[bytes], start: int, size: int) -> bytes:
    stream.seek(start)
    return stream.read(size)


def _position(stream: IO[bytes], offset: int) -> Position:
    size = min(offset, _SIGNED_BYTES)
    return Position(offset, hashlib.sha256(_read(stream, 0, size) + _read(stream, offset - size, size)).hexdigest())


def _holds(stream: IO[bytes], position: Position) -> bool:
    return not position.offset or _position(stream, position.offset) == position


def _finished(data: bytes, mark: bytes) -> int:
    """A whole block with no end of line is given up on, or it would hold back all that follows."""
    return whole_lines(data, mark) or (len(data) if len(data) >= BLOCK_BYTES else 0)


def _drain(stream: IO[bytes], position: Position, closed: bool) -> Iterator[Lines]:
    """Once a file is `closed`, its last line needs no end."""
    mark = utf16_mark(_read(stream, 0, 2))
    while data := _read(stream, position.offset, BLOCK_BYTES):
        size = _finished(data, mark) or len(data) * closed
        after = _position(stream, position.offset + size)
        # Checked after reading, since the file may have been emptied and written again meanwhile.
        if not size or not _holds(stream, position):
            return
        yield Lines(mark * bool(position.offset) + data[:size], not position.offset, after)
        position = after


def _rotated(path: Path, position: Position) -> Iterator[Lines]:
    """The rest of the file beside `path` that was being read, then the files that were rotated out after it."""
    others = [other for other in path.parent.iterdir() if other.name.startswith(path.stem) and other != path]
    written = {}
    for other in filter(Path.is_file, others):
        with suppress(OSError), other.open("rb") as stream:
            written[other] = other.stat().st_mtime_ns, _holds(stream, position)
    if not (last := max((other for other in written if written[other][1]), key=written.__getitem__, default=None)):
        log.warning("%s was replaced and no copy of it lies beside it, so its last rows may have been missed.", path)
        return
    alike = re.escape(path.stem) + re.sub(r"\d+", r"\\d+", re.escape(last.name.removeprefix(path.stem)))
    later = [other for other in written if re.fullmatch(alike, other.name) and written[other][0] > written[last][0]]
    for other in [last, *sorted(later, key=written.__getitem__)]:
        with opened(other) as stream:
            yield from _drain(stream, position if other == last else Position(), closed=True)


def _replaced(path: Path, stream: IO[bytes]) -> bool:
    """Until the new file has something in it, the writer may still be finishing the old one."""
    try:
        now = path.stat()
    except FileNotFoundError:
        return False
    return now.st_size > 0 and not os.path.samestat(now, os.fstat(stream.fileno()))


def follow_file(path: Path, position: Position, once: bool) -> Iterator[Lines]:
    if path.is_dir():
        raise InputError(f"{path} is a folder; name the one file to follow.")
    while True:
        with opened(path, buffering=0) as stream:
            replaced = False
            while not replaced:
                if not _holds(stream, position):
                    yield from _rotated(path, position)
                    position = Position()
                replaced = _replaced(path, stream)
                for lines in _drain(stream, position, closed=replaced):
                    yield lines
                    position = lines.after
                yield Lines(b"", False, position)
                if once and not replaced:
                    if path.stat().st_size > position.offset:
                        log.warning("The last line of %s has no end yet, so it is left for the next time.", path)
                    return
                time.sleep(_POLL_S)
        position = Position()


def follow_pipe(stream: Any) -> Iterator[Lines]:
    """`stream` is buffered and binary. It cannot be read again, so there is no position in it."""
    rest, mark = b"", None
    while (block := stream.read1(BLOCK_BYTES)) or rest:
        rest += block
        own = utf16_mark(rest) if mark is None else mark
        if size := _finished(rest, own) if block else len(rest):
            yield Lines((mark or b"") + rest[:size], mark is None, Position())
            rest, mark = rest[size:], own
