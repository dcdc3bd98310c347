"""A user's files as tables of cases: read, with traces gathered and streams joined."""

from collections.abc import Sequence
from pathlib import Path

from evidencekit.errors import InputError
from evidencekit.readers import Store, Table, find_files, read_tables
from evidencekit.tables.infer_streams import infer_streams
from evidencekit.tables.joining import case_tables, join_streams
from evidencekit.tables.spec import Spec
from evidencekit.tables.streams import read_stream
from evidencekit.tables.traces import TRACE_NAME, gather_traces


def read_all(paths: Sequence[str | Path], spec: Spec) -> list[Table]:
    """The spec's streams are complete, as those of a run are."""
    tables = _read(paths, spec)
    return join_streams(case_tables(tables, spec), spec, tables) if spec.streams else tables


def read_first(paths: Sequence[str | Path], given: Spec) -> tuple[list[Table], Spec, list[str]]:
    """The files that a run is made from. They settle the spec's streams, and the notes say how."""
    bare = given.but(columns={})  # Its entries may be patterns, where a run's name columns to make.
    tables = _read(paths, bare)
    spec, notes = infer_streams(tables, given)
    if spec.locate is None and TRACE_NAME in tables[0].cells:
        spec = spec.but(locate=[TRACE_NAME])
    if spec.streams:
        tables = join_streams(case_tables(tables, spec), spec.but(columns={}), tables, strict=True)
    return tables, spec, notes


def _read(paths: Sequence[str | Path], spec: Spec) -> list[Table]:
    files, seen = find_files(paths), set()
    for file in files:
        if file.resolve() in seen:
            raise InputError(f"{file} is given twice; name each file once, by itself or by its folder.")
        seen.add(file.resolve())
    store = Store()
    read = (read_stream(file, spec, store) if spec.streams else read_tables(file, spec.header, store) for file in files)
    return gather_traces([table for tables in read for table in tables], spec)
