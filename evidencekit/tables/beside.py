"""The files of a run's streams while they are still being written."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from evidencekit.errors import InputError
from evidencekit.progress import log
from evidencekit.readers import Store, Table, find_files
from evidencekit.tables.joining import Joiner
from evidencekit.tables.spec import Spec
from evidencekit.tables.streams import belongs, read_stream


class Beside:
    """Each is read again, whole, once it has changed."""

    def __init__(self, paths: Sequence[Path], spec: Spec) -> None:
        self._spec, self._stamps = spec, dict[Path, tuple[int, int]]()
        self._read: dict[Path, list[Table]] = {}
        for file in find_files(paths) if paths else []:
            if (tables := self._tables(file)) or not self._stamps[file][0]:
                self._read[file] = tables
            elif file in paths:
                raise InputError(f"{file} is none of the run's streams ({', '.join(spec.streams)}); leave it out.")
        self._joiner = Joiner(spec, self._tables_now)
        if absent := [name for name, one in spec.streams.items() if not any(belongs(t, one) for t in self._tables_now)]:
            log.warning("No file is of %s, so those columns are blank; --beside adds one.", " or of ".join(absent))

    @property
    def _tables_now(self) -> list[Table]:
        return [table for tables in self._read.values() for table in tables]

    def join(self, cases: Table) -> Table:
        return self._joiner.join([cases])[0] if self._spec.streams else cases

    def refresh(self) -> None:
        for file in self._read:
            # In the midst of a rotation, the file is not there.
            with suppress(FileNotFoundError):
                if _stamp(file) != self._stamps[file]:
                    try:
                        self._read[file] = self._tables(file)
                        self._joiner = Joiner(self._spec, self._tables_now)
                    except InputError as error:
                        log.warning("Only its earlier rows are used: %s", error)

    def _tables(self, file: Path) -> list[Table]:
        self._stamps[file] = _stamp(file)
        tables = read_stream(file, self._spec, Store(), finished=True)
        return [table for table in tables if any(belongs(table, stream) for stream in self._spec.streams.values())]


def _stamp(file: Path) -> tuple[int, int]:
    return (status := file.stat()).st_size, status.st_mtime_ns
