"""Find table files, unpack them, and hand each to the reader that its content calls for."""

import gzip
import io
import re
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath

from evidencekit.errors import InputError

from . import limits
from .delimited import read_delimited
from .grid import Grid
from .table import Table, build_table
from .text import decode
from .typed import read_json, read_parquet, read_workbook

TABLE_NAME = re.compile(r"\.(csv|tsv|tab|txt|dat|log|parquet|pq|jsonl|ndjson|json|xlsx|xlsm|zip)(\.gz)?$", re.I)
PROSE_NAME = re.compile(r"(read_?me|licen[cs]e|description|changelog|\bnotes).*\.txt$", re.I)
# Formats that users do bring, by their first bytes, so that the refusal can say what the file is.
UNREAD = {
    b"\xd0\xcf\x11\xe0": "an old or password-protected Excel workbook; save it as XLSX without a password",
    b"\xd4\xc3\xb2\xa1": "a packet capture; export its packets or flows as CSV",
    b"\x0a\x0d\x0d\x0a": "a packet capture; export its packets or flows as CSV",
}
MAX_NESTING = 3


def find_files(paths: Iterable[str | Path]) -> list[Path]:
    """Each file as given and, for each folder, the table files below it in sorted order."""
    files = []
    for path in map(Path, paths):
        if not path.exists():
            raise InputError(f"{path} does not exist; check the path.")
        found = [path]
        if path.is_dir():
            found = sorted(file for file in path.rglob("*") if _is_table(file.relative_to(path)) and file.is_file())
        if not found:
            raise InputError(f"{path} holds no table files; give a folder with CSV, TSV, Parquet, JSON lines or XLSX.")
        files += found
    if not files:
        raise InputError("No data was given; name at least one table file or folder.")
    return files


def read_bytes(path: str | Path) -> bytes:
    source = str(path)
    try:
        limits.check_size(source, Path(path).stat().st_size)
        with Path(path).open("rb") as stream:
            return _read_limited(source, stream)
    except FileNotFoundError:
        raise InputError(f"{source} does not exist; check the path.") from None
    except OSError as error:
        raise InputError(f"{source} cannot be opened ({error.strerror}); give a file that you can read.") from error


def read_tables(path: str | Path, header: Sequence[str] | None = None) -> list[Table]:
    """The tables in one file. `header` names the columns of a file that has no header row."""
    return [build_table(grid, header) for grid in _read_grids(str(path), read_bytes(path))]


def only_grid(source: str, data: bytes) -> Grid:
    grids = _read_grids(source, data)
    if len(grids) > 1:
        raise InputError(f"{source} holds {len(grids)} tables; save each as a file of its own.")
    return grids[0]


def bare_name(source: str) -> str:
    """A table's name without its folder and the endings that tell its format.

    >>> bare_name("logs/run.3.dos.csv.gz")
    'run.3.dos'
    """
    return TABLE_NAME.sub("", PurePath(source).name.removesuffix(".zip").removesuffix(".gz"))


def _is_table(path: PurePath) -> bool:
    hidden = any(part.startswith((".", "~$", "__MACOSX")) for part in path.parts)
    return bool(TABLE_NAME.search(path.name)) and not hidden and not PROSE_NAME.search(path.name)


def _read_limited(source: str, stream: io.BufferedIOBase) -> bytes:
    # The size that a gzip file states for itself wraps at 4 GiB, and a pipe states none.
    data = io.BytesIO()
    while chunk := stream.read(2**24):
        data.write(chunk)
        limits.check_size(source, data.tell())
    return data.getvalue()


def _read_grids(source: str, data: bytes, depth: int = 0) -> list[Grid]:
    if data.startswith((b"\x1f\x8b", b"PK\x03\x04", b"PK\x05\x06")):
        if depth == MAX_NESTING:
            raise InputError(f"{source} is packed more than {MAX_NESTING} times over; unpack it first.")
        try:
            if data.startswith(b"PK"):
                return _read_zip(source, data, depth + 1)
            return _read_grids(source, _read_limited(source, gzip.GzipFile(fileobj=io.BytesIO(data))), depth + 1)
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError) as error:
            raise InputError(f"{source} is cut off or damaged, so it cannot be unpacked; copy it again.") from error
    if data.startswith(b"PAR1") and b"\0" in data:
        return [read_parquet(source, data)]
    if data[:4] in UNREAD:
        raise InputError(f"{source} is {UNREAD[data[:4]]}.")
    text = decode(source, data) if data else ""
    if not text or text.isspace():
        raise InputError(f"{source} is empty; give a file with a header row and data.")
    is_json = re.match(r'\s*(\[\s*)?\{\s*["}]|\s*\[\s*\]\s*$', text)
    return [read_json(source, text) if is_json else read_delimited(source, text)]


def _read_zip(source: str, data: bytes, depth: int) -> list[Grid]:
    archive = zipfile.ZipFile(io.BytesIO(data))
    if "xl/workbook.xml" in archive.namelist():
        return read_workbook(source, data, archive)
    members = sorted(name for name in archive.namelist() if _is_table(PurePath(name)) and not name.endswith("/"))
    if not members:
        raise InputError(f"{source} holds no table files; zip CSV, TSV, Parquet, JSON lines or XLSX files.")
    limits.check_size(source, sum(archive.getinfo(name).file_size for name in members))
    grids = []
    for name in members:
        try:
            content = archive.read(name)
        except RuntimeError as error:
            raise InputError(f"{source} is encrypted or uses an unusual compression; unpack it first.") from error
        grids += _read_grids(f"{source}/{name}" if len(members) > 1 else source, content, depth)
    return grids
