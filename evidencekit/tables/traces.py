"""Traces of system calls as cases: one table for each folder of them, with a row for each trace."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

import polars as pl

from evidencekit.readers import Table
from evidencekit.readers.traces import TRACE
from evidencekit.tables.spec import Spec

TRACE_NAME, _SHARE = "trace id", "syscall "


def gather_traces(tables: Sequence[Table], spec: Spec) -> list[Table]:
    """Each call that any of them makes, or that the spec names, gets a column with its share of the trace."""
    by_file = spec.label is not None and spec.label.origin == "file"
    folders: dict[str, list[Table]] = defaultdict(list)
    for table in filter(_is_whole_trace, tables):
        folders[table.source if by_file else str(PurePath(table.source).with_name("*"))].append(table)
    counts = {table.source: Counter(table.cells[TRACE][0].split()) for own in folders.values() for table in own}
    named = {found[1] for name in spec.columns if (found := re.fullmatch(rf"{_SHARE}(\w+)", name))}
    calls = sorted(named.union(*counts.values()))
    gathered = [table for table in tables if not _is_whole_trace(table)]
    for source, own in folders.items():
        made = [counts[table.source] for table in own]
        totals = [counted.total() for counted in made]
        columns = {
            TRACE_NAME: [PurePath(table.source).name for table in own],
            TRACE: [table.cells[TRACE][0] for table in own],
            "syscalls count": [str(total) for total in totals],
            "distinct syscalls": [str(len(counted)) for counted in made],
        }
        for call in calls:
            columns[_SHARE + call] = [f"{100 * one[call] / total:.3g}" for one, total in zip(made, totals, strict=True)]
        gathered.append(
            replace(
                own[0],
                source=source,
                cells={name: pl.Series(name, cells) for name, cells in columns.items()},
                rows=pl.int_range(1, len(own) + 1, dtype=pl.Int64, eager=True).alias("row"),
                units={_SHARE + call: "%" for call in calls},
            )
        )
    return gathered


def _is_whole_trace(table: Table) -> bool:
    return table.head.names == [TRACE] and table.height == 1
