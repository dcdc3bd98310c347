"""Which files of a stream go with which files of cases."""

import re
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from evidencekit.errors import InputError
from evidencekit.readers import bare_name
from evidencekit.tables.streams import Feed


def pair(sources: Sequence[str], cases: Sequence[pl.DataFrame], feeds: Sequence[Feed], name: str) -> list[list[Feed]]:
    """For each file of cases, the stream's files in its own folder, or else those in folders without cases.

    `cases` has the `key` and `time` of each file's rows. Files of cases that cover one time are separate runs, whose
    clocks may each start at zero, so a stream's file then goes only with those whose names are most like its own.
    """
    folders = [_folder(source) for source in sources]
    known, offered, taking = set(folders), dict[Path | None, list[Feed]](), dict[Path | None, list[int]]()
    for feed in feeds:
        offered.setdefault(folder if (folder := _folder(feed.table.source)) in known else None, []).append(feed)
    for at, folder in enumerate(folders):
        taking.setdefault(folder if folder in offered else None, []).append(at)
    paired: list[list[Feed]] = [[] for _ in sources]
    for place, takers in taking.items():
        apart = _clash([cases[at] for at in takers]) is not None
        words = [_words(sources[at]) for at in takers]
        for feed in offered.get(place, []):
            own = _words(feed.table.source) if apart else set()
            best = max(shared := [len(own & other) for other in words])
            for at in (at for at, count in zip(takers, shared, strict=True) if count == best):
                paired[at].append(feed)
    for some in {tuple(map(id, some)): some for some in paired if some}.values():
        # The events that two sensors log add up. Two files of readings would be mixed.
        adds_up = some[0].stream.match == "window" and (some[0].stream.text or some[0].stream.count)
        if not adds_up and (clash := _clash([feed.placed for feed in some])):
            raise InputError(
                f"{some[clash[0]].table.source} and {some[clash[1]].table.source} both give the stream {name!r} for "
                "the same time; put each run in a folder of its own, or give each file a stream in the spec."
            )
    return paired


def _folder(source: str) -> Path:
    return Path(source).absolute().parent


def _words(source: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+|\d+", f"{Path(source).parent.name} {bare_name(source)}".lower()))


def _clash(files: Sequence[pl.DataFrame]) -> tuple[int, int] | None:
    """Two that tell of one asset over much the same time."""
    if len(files) < 2:
        return None
    rows = pl.concat(one.select("key", "time", file=pl.lit(at)) for at, one in enumerate(files)).drop_nulls()
    spans = rows.group_by("key", "file").agg(start=pl.min("time"), end=pl.max("time")).sort("key", "start", "file")
    start, end = pl.col("start"), pl.col("end")
    overlap = pl.min_horizontal(end, end.shift()) - start
    shorter = pl.min_horizontal(end - start, (end - start).shift())
    clashes = spans.with_columns(other=pl.col("file").shift()).filter(
        (pl.col("key") == pl.col("key").shift()) & (overlap > shorter / 2)
    )
    return (clashes["other"][0], clashes["file"][0]) if clashes.height else None
