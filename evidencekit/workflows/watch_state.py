"""Where `watch` is in a file and what it remembers of it, kept so that it can go on after a restart."""

import hashlib
import json
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl
from filelock import FileLock, Timeout
from pydantic import TypeAdapter

from evidencekit.errors import InputError
from evidencekit.readers.following import Position, is_at
from evidencekit.readers.growing import Progress
from evidencekit.runs import WATCH, RunFolder
from evidencekit.saving import replacing
from evidencekit.workflows.arguments import PathLike

_KEY, _FORMAT = "evidencekit.watch", 1


@dataclass(frozen=True)
class Bookmark:
    position: Position = field(default_factory=Position)
    table: Progress = field(default_factory=Progress)
    given: int = 0
    """The last row whose verdict was handed over, which may lie past the position."""
    history: pl.DataFrame = field(default_factory=pl.DataFrame)


@dataclass(frozen=True)
class _Noted:
    format: int
    run: str
    file: str
    position: Position
    table: Progress
    given: int


_NOTED = TypeAdapter(_Noted)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:12]


class StateFile:
    """The history as Parquet, with the rest in its metadata, so that the two are replaced together."""

    def __init__(self, folder: RunFolder, followed: Path, path: PathLike | None) -> None:
        self._file, self._run = str(followed.absolute()), _digest(json.dumps(folder.origin(), sort_keys=True))
        own = folder.path / WATCH / f"{followed.name[:80]}-{_digest(self._file)}.state"
        self._path, self._named = own if path is None else Path(path), path is not None
        if self._named and self._path.exists() and self._noted() is None:
            raise InputError(f"{self._path} is not a state that `watch` wrote; give --state a new file.")
        self._lock = FileLock(f"{self._path}.lock", thread_local=False)
        try:
            self._lock.acquire(blocking=False)
        except Timeout as error:
            raise InputError(
                f"{followed} is being watched already; stop that, or give --state another file."
            ) from error
        except OSError as error:
            raise InputError(
                f"{self._path} cannot be written ({error.strerror}); give --state another file."
            ) from error

    def _noted(self) -> _Noted | None:
        try:
            with self._path.open("rb") as stream:
                return _NOTED.validate_json(pl.read_parquet_metadata(stream)[_KEY])
        except OSError, KeyError, ValueError, pl.exceptions.PolarsError:
            return None

    def load(self) -> Bookmark:
        if not self._path.exists():
            return Bookmark()
        noted, fix = self._noted(), "add --restart to read the file from the top"
        if noted is None or noted.format > _FORMAT:
            raise InputError(f"{self._path} is damaged, or from a later version of evidencekit; {fix}.")
        if noted.run != self._run:
            raise InputError(f"{self._path} was kept for a run that was built from other data; {fix}.")
        if noted.file != self._file and not is_at(Path(self._file), noted.position):
            raise InputError(f"{self._path} was kept for {noted.file}; give --state another file, or {fix}.")
        return Bookmark(noted.position, noted.table, noted.given, pl.read_parquet(self._path.read_bytes()))

    def save(self, mark: Bookmark) -> None:
        noted = _Noted(_FORMAT, self._run, self._file, mark.position, mark.table, mark.given)
        with replacing(self._path) as scratch, scratch.open("wb") as stream:
            metadata = {_KEY: _NOTED.dump_json(noted).decode()}
            mark.history.write_parquet(stream, compression="lz4", statistics=False, metadata=metadata)

    def close(self) -> None:
        self._lock.release()
