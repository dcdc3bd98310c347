"""`watch`: a verdict on each row of a log as it is written."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import finalize

import polars as pl

from evidencekit.cases import Verdict
from evidencekit.errors import InputError
from evidencekit.presets import TIMEOUT_S
from evidencekit.progress import log
from evidencekit.readers.files import opened
from evidencekit.readers.following import Lines, follow_file, follow_pipe
from evidencekit.readers.growing import Growing
from evidencekit.runs import FUSION, RunFolder
from evidencekit.threats import EnsembleVerdict
from evidencekit.workflows.arguments import PathLike, Paths, as_paths
from evidencekit.workflows.kinds import open_any
from evidencekit.workflows.watch_state import Bookmark, StateFile
from evidencekit.workflows.watched import Watched, watched

if TYPE_CHECKING:
    from evidencekit.workflows.fusion_run import FusionDetector
    from evidencekit.workflows.kinds import AnyRun

_SAVE_S = 1.0


def watch(
    run: PathLike | AnyRun | FusionDetector,
    file: PathLike,
    *,
    beside: Paths = (),
    once: bool = False,
    new: bool = False,
    state: PathLike | None = None,
    restart: bool = False,
    false_alarm_rate: float | None = None,
    model: PathLike | None = None,
    window: int | None = None,
    server: str | None = None,
    timeout: float = TIMEOUT_S,
) -> Generator[Verdict | EnsembleVerdict]:
    """The verdicts that `predict` gives, on the rows of `file` that no earlier call gave one. `-` is standard input.

    Each has an `outlook`: its entity's risk, and the vote of its latest rows. `beside` has the files of any streams.
    It waits for more rows, unless `once` is set. With `new`, a first call takes old rows only as history.
    The place in the file is kept in the file `state`, which is under the run by default, and `restart` forgets it.
    """
    path, piped = Path(file), str(file) == "-"
    if not piped and not path.exists():
        raise InputError(f"{path} does not exist; check the path.")
    if (piped or not (path.is_file() or path.is_dir())) and (new or state is not None):
        raise InputError("--new and --state are for a file, and a pipe cannot be read again; leave them out.")
    own = _open(run, model, server, timeout)
    judge = watched(own, false_alarm_rate, window, as_paths(beside))

    def verdicts() -> Generator[Verdict | EnsembleVerdict]:
        if piped:
            yield from _Watcher(judge, "stdin", Bookmark(), None).judge(follow_pipe(sys.stdin.buffer), new)
        elif not (path.is_file() or path.is_dir()):
            with opened(path) as pipe:
                yield from _Watcher(judge, str(path), Bookmark(), None).judge(follow_pipe(pipe), new)
        else:
            with closing(StateFile(own.folder, path, state)) as kept:
                mark = Bookmark() if restart else kept.load()
                if mark.given:
                    log.info("Going on after row %s of %s; --restart reads it from the top.", f"{mark.given:,}", path)
                yield from _Watcher(judge, str(path), mark, kept).judge(
                    follow_file(path, mark.position, once), new and not mark.position.offset
                )

    return verdicts()


def _open(run: Any, model: PathLike | None, server: str | None, timeout: float) -> AnyRun | FusionDetector:
    named = isinstance(run, str | os.PathLike)
    if FUSION not in (RunFolder(Path(run)) if named else run.folder).stages():
        return open_any(run, model, server, timeout)
    if model is not None or server is not None:
        raise InputError("A fusion detector has no language model; leave out --model and --server.")
    from evidencekit.workflows.fusion_run import FusionDetector

    return FusionDetector(run) if named else run


class _Watcher:
    def __init__(self, judge: Watched, source: str, mark: Bookmark, kept: StateFile | None) -> None:
        self._judge, self._source, self._kept = judge, source, kept
        self._mark, self._saved, self._saved_at = mark, mark, time.monotonic()
        self._table = Growing(source, judge.header, judge.cast)

    def judge(self, blocks: Iterator[Lines], quiet: bool) -> Iterator[Verdict | EnsembleVerdict]:
        """Its place is saved only after a verdict is handed over, so a crash can repeat some but never lose one."""
        self._judge.prepare()
        log.info("Watching %s", self._source)
        # A reader that is simply dropped is closed as the interpreter ends, too late to write anything.
        save = finalize(self, _Watcher._save, self)
        try:
            for lines in blocks:
                if lines.data:
                    yield from self._block(lines, quiet)
                quiet = quiet and bool(lines.data)
                if time.monotonic() - self._saved_at > _SAVE_S:
                    self._save()
            if self._mark.table.opening or not self._kept:
                self._table.finish(self._mark.table)
        finally:
            save()

    def _block(self, lines: Lines, quiet: bool) -> Iterator[Verdict | EnsembleVerdict]:
        self._judge.refresh()
        parts, table = self._table.read(self._mark.table, lines.data, lines.opening)
        history = self._mark.history
        if parts:
            rows = pl.concat(parts, how="diagonal")
            verdicts, rows = ([], rows) if quiet else self._judge.verdicts(history, rows)
            for verdict in verdicts:
                if verdict.row > self._mark.given:
                    before, self._mark = self._mark, replace(self._mark, given=verdict.row)
                    try:
                        yield verdict
                    except Exception, KeyboardInterrupt:  # The reader throws in what kept it from passing this on.
                        self._mark = before
                        raise
            history = self._judge.remember(history, rows)
        self._mark = Bookmark(lines.after, table, max(self._mark.given, table.rows), history)

    def _save(self) -> None:
        if self._kept and self._mark is not self._saved:
            self._kept.save(self._mark)
            self._saved, self._saved_at = self._mark, time.monotonic()
