"""The finished lines of a log as they are written, through rotation and from where an earlier reader stopped."""

import hashlib
import os
import re
import time
from collections.abc import Generator, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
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
    written_ns: int = field(default=0, compare=False)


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
    signature = hashlib.sha256(_read(stream, 0, size) + _read(stream, offset - size, size)).hexdigest()
    return Position(offset, signature, os.fstat(stream.fileno()).st_mtime_ns)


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


def _rotated(path: Path, current: IO[bytes], position: Position) -> list[Path]:
    """The file beside `path` that was being read, if it is not the `current` one; then those rotated out after it.

    What was read may be only a header, which every file has. So a file must have been written since, and is not taken
    over a current one that fits too, unless it is named as rotation names files and is not just a copy.
    """
    written, found, fits = {}, [], _holds(current, position)
    for other in path.parent.iterdir() if position.offset else ():
        if other.name.startswith(path.stem) and other != path and other.is_file():
            with suppress(OSError), other.open("rb") as stream:
                written[other] = (end := _position(stream, other.stat().st_size)).written_ns
                numbered = re.fullmatch(r"[-_.][-_.\d]*", other.name.removeprefix(path.stem).replace(path.suffix, ""))
                if end.written_ns >= position.written_ns and _holds(stream, position):
                    found += [other] * (not fits or (bool(numbered) and not _holds(current, end)))
    if not found:
        return []
    last = min(found, key=written.__getitem__)
    alike = re.escape(path.stem) + re.sub(r"\d+", r"\\d+", re.escape(last.name.removeprefix(path.stem)))
    later = [other for other in written if re.fullmatch(alike, other.name) and written[other] > written[last]]
    return [last, *sorted(later, key=written.__getitem__)]


def _catch_up(path: Path, current: IO[bytes], position: Position, finished: bool) -> Generator[Lines, None, Position]:
    """The rest of what was rotated out, and then where to go on in the `current` file."""
    files = _rotated(path, current, position)
    with ExitStack() as stack:
        # All are opened first, since the next rotation renames them.
        for at, stream in enumerate([stack.enter_context(opened(file)) for file in files]):
            yield from _drain(stream, Position() if at else position, closed=True)
    if not files and not finished:
        if _holds(current, position):
            return position
        log.warning("%s was replaced and no copy of it lies beside it, so its last rows may have been missed.", path)
    return Position()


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
    replaced = False
    while True:
        with opened(path, buffering=0) as stream:
            position, replaced = (yield from _catch_up(path, stream, position, finished=replaced)), False
            while not replaced:
                if not _holds(stream, position):
                    position = yield from _catch_up(path, stream, position, finished=False)
                replaced = _replaced(path, stream)
                for lines in _drain(stream, position, closed=replaced):
                    yield lines
                    position = lines.after
                yield Lines(b"", False, position)
                if once and not _replaced(path, stream) and _holds(stream, position):
                    if os.fstat(stream.fileno()).st_size > position.offset:
                        log.warning("The last line of %s has no end yet, so it is left for the next time.", path)
                    return
                time.sleep(_POLL_S)


def is_at(path: Path, position: Position) -> bool:
    """Whether the file starts with what was read up to the position."""
    with opened(path) as stream:
        return _holds(stream, position)


def follow_pipe(stream: Any) -> Iterator[Lines]:
    """`stream` is buffered and binary. It cannot be read again, so there is no position in it."""
    rest, mark = b"", None
    while (block := stream.read1(BLOCK_BYTES)) or rest:
        rest += block
        own = utf16_mark(rest) if mark is None else mark
        if size := _finished(rest, own) if block else len(rest):
            yield Lines((mark or b"") + rest[:size], mark is None, Position())
            rest, mark = rest[size:], own
