"""Find table files, unpack them, and hand each to the reader that its content calls for."""

import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path, PurePath
from typing import IO, cast

from evidencekit.errors import InputError, NoRows

from . import limits
from .alerts import is_alerts, read_alerts
from .columns import Store, ahead
from .delimited import Dialect
from .grid import Grid
from .table import Table, build_table
from .text import decode, utf16_mark, whole_lines
from .traces import is_trace, read_trace
from .typed import is_json, read_json, read_parquet, read_workbook

TABLE_NAME = re.compile(r"\.(csv|tsv|tab|txt|dat|log|parquet|pq|jsonl|ndjson|json|xlsx|xlsm|zip)(\.gz)?$", re.I)
ROTATED = re.compile(r"\.(log|json)\.\d+(\.gz)?$", re.I)
LOG_NAME = re.compile(r"(snort|alert|trace|fast)", re.I)
PROSE_NAME = re.compile(r"(read_?me|licen[cs]e|description|changelog|\bnotes|syscall.list).*\.txt$", re.I)
# Formats that users do bring, by their first bytes, so that the refusal can say what the file is.
UNREAD = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel workbook; save it as XLSX without a password",
    b"\xd4\xc3\xb2\xa1": "a packet capture; export its packets or flows as CSV",
    b"\x0a\x0d\x0d\x0a": "a packet capture; export its packets or flows as CSV",
}
MAX_NESTING = 3
BLOCK_BYTES, _SMALL_BYTES = 2**24, 2**16
GZIP, ZIP, PARQUET = b"\x1f\x8b", (b"PK\x03\x04", b"PK\x05\x06"), b"PAR1"


def find_files(paths: Iterable[str | Path], also: Collection[str] = ()) -> list[Path]:
    """Each file as given and, for each folder, the table files below it in sorted order, or those ending in `also`."""
    files = []
    for path in map(Path, paths):
        if not path.exists():
            raise InputError(f"{path} does not exist; check the path.")
        found = [path]
        if path.is_dir():
            found = sorted(
                one for one in path.rglob("*") if _is_table(one.relative_to(path), also, one) and one.is_file()
            )
        if not found:
            raise InputError(f"{path} holds no table files; give a folder with CSV, TSV, Parquet, JSON lines or XLSX.")
        files += found
    if not files:
        raise InputError("No data was given; name at least one table file or folder.")
    return files


@contextmanager
def opened(path: str | Path, buffering: int = -1) -> Iterator[IO[bytes]]:
    try:
        stream = Path(path).open("rb", buffering)  # noqa: SIM115
    except FileNotFoundError:
        raise InputError(f"{path} does not exist; check the path.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be opened ({error.strerror}); give a file that you can read.") from error
    with stream:
        yield stream


def read_bytes(path: str | Path) -> bytes:
    with opened(path) as stream:
        limits.check_size(str(path), Path(path).stat().st_size)
        return b"".join(_blocks(str(path), stream))


def read_tables(
    path: str | Path, header: Sequence[str] | None = None, store: Store | None = None, finished: bool = False
) -> list[Table]:
    """The tables in one file. `header` names the columns of a file that has no header row.

    With `finished`, the file is text that is still being written, and a last line without its end is left out.
    """
    source, store = str(path), store or Store()
    with opened(path) as stream:
        size = Path(path).stat().st_size
        limits.check_size(source, size, limits.MAX_STREAMED_BYTES)
        seekable = stream
        if finished or not stream.seekable():
            data = b"".join(_blocks(source, stream))
            packed = data.startswith((GZIP, PARQUET, *ZIP))
            seekable = io.BytesIO(data[: whole_lines(data, utf16_mark(data))] if finished and not packed else data)
        tables = _tables(source, seekable, limits.streamed_limit(size), traces=header is None)
        return [build_table(ahead(grids) if size > _SMALL_BYTES else grids, header, store) for grids in tables]


def only_grid(source: str, data: bytes) -> Grid:
    tables = [list(grids) for grids in _tables(source, io.BytesIO(data), None)]
    if len(tables) > 1:
        raise InputError(f"{source} holds {len(tables)} tables; save each as a file of its own.")
    return tables[0][0]


def bare_name(source: str) -> str:
    """A table's name without its folder and the endings that tell its format.

    >>> bare_name("logs/run.3.dos.csv.gz")
    'run.3.dos'
    """
    return TABLE_NAME.sub("", PurePath(source).name.removesuffix(".zip").removesuffix(".gz"))


def _is_table(path: PurePath, also: Collection[str] = (), file: Path | None = None) -> bool:
    if any(part.startswith((".", "~$", "__MACOSX")) for part in path.parts) or PROSE_NAME.search(path.name):
        return False
    named = bool(TABLE_NAME.search(path.name) or ROTATED.search(path.name)) or path.suffix.lower() in also
    return named or (file is not None and bool(LOG_NAME.search(path.name)) and file.is_file() and _is_log(file))


def _is_log(file: Path) -> bool:
    """Alerts and traces are saved with any ending or none, so their opening lines have to show it."""
    with suppress(OSError, EOFError, zlib.error), (gzip.open if file.suffix == ".gz" else open)(file, "rb") as stream:
        opening = stream.read(2**12).decode("latin-1")
        return is_alerts(opening) or is_trace(opening) or not (opening or file.suffix)
    return False


@contextmanager
def _unpacking(source: str) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise InputError(f"{source} is cut off or damaged, so it cannot be unpacked; copy it again.") from error


def _blocks(source: str, stream: IO[bytes], limit: int | None = None) -> Iterator[bytes]:
    # The size that a gzip file states for itself wraps at 4 GiB, and a pipe states none.
    size = 0
    with _unpacking(source):
        while block := stream.read(BLOCK_BYTES):
            size += len(block)
            limits.check_size(source, size, limit)
            yield block


def _tables(
    source: str, stream: IO[bytes], limit: int | None, depth: int = 0, traces: bool = False
) -> Iterator[Iterable[Grid]]:
    """Each table as its grids in turn. Without a `limit` on its bytes, a file is read whole, into one grid.

    With `traces`, a single line of whole numbers is a trace of system calls.
    """
    with _unpacking(source):
        start = stream.read(2**12)
        stream.seek(0)
    if start.startswith((GZIP, *ZIP)) and depth == MAX_NESTING:
        raise InputError(f"{source} is packed more than {MAX_NESTING} times over; unpack it first.")
    if start.startswith(GZIP):
        yield from _tables(source, cast(IO[bytes], gzip.GzipFile(fileobj=stream)), limit, depth + 1, traces)
    elif start.startswith(ZIP):
        yield from _zipped(source, b"".join(_blocks(source, stream)), limit, depth + 1, traces)
    elif start.startswith(PARQUET) and b"\0" in start:
        # Parquet is read from its end, and seeking in a packed file unpacks it again.
        yield read_parquet(source, io.BytesIO(b"".join(_blocks(source, stream))) if depth else stream, limit)
    elif start[:4] in UNREAD:
        raise InputError(f"{source} is {UNREAD[start[:4]]}.")
    else:
        blocks = _blocks(source, stream, limit)
        yield _text_grids(source, _lines(source, blocks if limit else [b"".join(blocks)], utf16_mark(start)), traces)


def _lines(source: str, blocks: Iterable[bytes], mark: bytes) -> Iterator[str]:
    """Each block as text, cut at the end of a line."""
    rest, opening, ended = bytearray(), True, False
    for block in blocks:
        if ended and len(rest) >= BLOCK_BYTES and (size := whole_lines(bytes(rest), mark)):
            yield decode(source, bytes(rest[:size]), opening)
            rest, opening, ended = bytearray(mark) + rest[size:], False, False
        elif not mark and b"\0" in rest[-BLOCK_BYTES:]:
            break
        rest += block
        ended |= b"\n" in block or b"\r" in block
        limits.check_size(source, len(rest))
    yield decode(source, bytes(rest), opening) if rest else ""


def _text_grids(source: str, texts: Iterator[str], traces: bool) -> Iterator[Grid]:
    text = next((text for text in texts if text and not text.isspace()), None)
    if text is None:
        raise NoRows(f"{source} is empty; give a file with a header row and data.")
    whole = ((is_json(text), read_json), (is_alerts(text), read_alerts), (traces and is_trace(text), read_trace))
    if read := next((read for fits, read in whole if fits), None):
        parts = []
        for part in chain([text], texts):
            parts.append(part)
            limits.check_size(source, sum(map(len, parts)))
        yield read(source, "".join(parts))
        return
    dialect, before = Dialect.of(text), 0
    for later in texts:
        if not (size := dialect.whole_records(text)) and len(text) > limits.MAX_CELL_LENGTH:
            raise InputError(
                f"{source} has a quote that never closes in row {before + 1} from the top; close the quote."
            )
        # Only the last grid can end in a row of totals, so blank rows after that are not parted from it.
        size *= bool(later.strip(f" \n{dialect.separator}")) or len(text) > 2 * BLOCK_BYTES
        if size:
            yield (grid := dialect.grid(source, text[:size], before))
            before += grid.cells.height
        text = text[size:] + later
    yield dialect.grid(source, text, before)


def _zipped(source: str, data: bytes, limit: int | None, depth: int, traces: bool) -> Iterator[Iterable[Grid]]:
    with _unpacking(source):
        archive = zipfile.ZipFile(io.BytesIO(data))
    if "xl/workbook.xml" in archive.namelist():
        with _unpacking(source):
            sheets = read_workbook(source, data, archive)
        yield from ([grid] for grid in sheets)
        return
    members = sorted(name for name in archive.namelist() if _is_table(PurePath(name)) and not name.endswith("/"))
    if not members:
        raise InputError(f"{source} holds no table files; zip CSV, TSV, Parquet, JSON lines or XLSX files.")
    limits.check_size(source, sum(archive.getinfo(name).file_size for name in members), limit)
    for name in members:
        try:
            with _unpacking(source):
                member = archive.open(name)
        except RuntimeError as error:
            raise InputError(f"{source} is encrypted or uses an unusual compression; unpack it first.") from error
        yield from _tables(f"{source}/{name}" if len(members) > 1 else source, member, limit, depth, traces)
