"""Changing several files of a folder as one, so that a kill at any moment leaves the old ones or the new.

A change is prepared in `.partial`. Renaming that to `.ready` settles it. What follows is renames alone, which need no
free space, and whoever next opens the folder makes those that are left.
"""

import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from evidencekit.errors import InputError
from evidencekit.progress import log
from evidencekit.saving import flush, needing_space, place

_LOCK, _PARTIAL, _READY, _BETWEEN, _STALE, _OLD = ".lock", ".partial", ".ready", ".between", ".stale", ".old"


@dataclass(frozen=True)
class Journal:
    folder: Path
    index: str
    """The file that says which of the others are whole."""
    names: Collection[str]
    """Those others. The folder may be a stranger's, so a change that is found in it touches nothing else."""

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """An empty scratch folder, for one command at a time."""
        lock, scratch = FileLock(self.folder / _LOCK), self.folder / _PARTIAL
        try:
            with needing_space(self.folder):
                self.folder.mkdir(parents=True, exist_ok=True)
                lock.acquire(blocking=False)
        except Timeout:
            log.warning("Another command is writing to %s; waiting for it.", self.folder)
            lock.acquire()
        except OSError as error:
            raise InputError(f"{self.folder} cannot be written ({error.strerror}); use another folder.") from error
        try:
            with needing_space(self.folder):
                self._finish()
                scratch.mkdir()
                yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            lock.release()

    def commit(self, stale: Iterable[str], between: Callable[[Path], None], after: Callable[[Path], None]) -> None:
        """Put the scratch files in place of the `stale` ones. The callables write the index without both, and with."""
        scratch = self.folder / _PARTIAL
        between(scratch / _BETWEEN)
        after(scratch / self.index)
        (scratch / _STALE).write_text("\n".join(stale), encoding="utf-8")
        (scratch / _OLD).mkdir()
        place(scratch, self.folder / _READY)
        self._finish()

    def catch_up(self) -> None:
        """Finish a change that a kill cut short, or wait the moment that another command takes over it."""
        while self._is_pending() and os.access(self.folder, os.W_OK):
            with suppress(Timeout), FileLock(self.folder / _LOCK, timeout=0.1):
                self._finish()

    def _is_pending(self) -> bool:
        return (self.folder / _READY).is_dir(follow_symlinks=False)

    def _finish(self) -> None:
        """Each step leaves a mark that it is done, so this can be cut short and begun again."""
        ready, scratch = self.folder / _READY, self.folder / _PARTIAL
        shutil.rmtree(scratch, ignore_errors=True)
        if not self._is_pending():
            return
        if (ready / _OLD).is_symlink():
            raise InputError(f"{ready} was not left by evidencekit; remove it.")
        # The index disowns the old files before they go, and owns the new ones only once all are in place.
        self._move([_BETWEEN], ready, lambda _: self.folder / self.index)
        if (ready / _STALE).is_file():
            stale = (ready / _STALE).read_text(encoding="utf-8", errors="replace").splitlines()
            self._move([name for name in stale if name in self.names], self.folder, (ready / _OLD).joinpath)
            (ready / _STALE).unlink()
            flush(ready)
        self._move(self.names, ready, self.folder.joinpath)
        self._move([self.index], ready, self.folder.joinpath)
        ready.replace(scratch)
        shutil.rmtree(scratch, ignore_errors=True)

    def _move(self, names: Iterable[str], source: Path, target: Callable[[str], Path]) -> None:
        for name in names:
            if (source / name).exists(follow_symlinks=False):
                (source / name).replace(target(name))
        flush(self.folder)
