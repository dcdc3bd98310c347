"""A user's files as tables of cases: read, with traces gathered and streams joined."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from evidencekit.errors import InputError
from evidencekit.readers import Store, Table, find_files, read_tables
from evidencekit.readers.traces import TRACE
from evidencekit.tables.infer_streams import infer_streams, with_file_names
from evidencekit.tables.joining import Joiner, case_tables
from evidencekit.tables.spec import Column, Spec
from evidencekit.tables.streams import read_stream
from evidencekit.tables.traces import TRACE_NAME, gather_traces


@dataclass(frozen=True)
class FirstReading:
    """The files that a run is made from. They settle the spec's streams, and the notes say how."""

    tables: list[Table]
    tests: list[Table]
    spec: Spec
    notes: list[str]


def read_all(paths: Sequence[str | Path], spec: Spec) -> list[Table]:
    """The spec's streams are complete, as those of a run are."""
    tables = gather_traces(_read(find_files(paths), spec), spec)
    return Joiner(spec, tables).join(case_tables(tables, spec)) if spec.streams else tables


def read_first(paths: Sequence[str | Path], given: Spec, test: Sequence[str | Path] = ()) -> FirstReading:
    """A stream's file serves the data and the test alike, with whichever it is given."""
    given, files = with_file_names(given), find_files(paths)
    again = {file.resolve() for file in files}.intersection(map(Path.resolve, held := find_files(test) if test else []))
    bare = given.but(columns={})  # Its entries may be patterns, where a run's name columns to make.
    tables = gather_traces(read := _read(files, bare), bare)
    spec, notes = infer_streams(tables, given)
    twice = [Path(table.source).resolve() for table in case_tables(read, spec)] if again else []
    if both := [file for source in twice for file in (source, *source.parents) if file in again]:
        raise InputError(f"{min(both)} is in both the data and --test; give it as only one of them.")
    known = spec.but(columns=dict.fromkeys(tables[0].cells, Column()))
    tests = gather_traces(_read([file for file in held if file.resolve() not in again], spec), known)
    if spec.locate is None and {TRACE, TRACE_NAME} <= tables[0].cells.keys():
        spec = spec.but(locate=[TRACE_NAME])
    if not spec.streams:
        return FirstReading(tables, tests, spec, notes)
    own, joiner = case_tables(tables, spec), Joiner(spec.but(columns={}), [*tables, *tests])
    joined = joiner.join([*own, *(case_tables(tests, spec) if test else [])], strict=True)
    return FirstReading(joined[: len(own)], joined[len(own) :], spec, notes)


def _read(files: Sequence[Path], spec: Spec) -> list[Table]:
    seen = set()
    for file in files:
        if file.resolve() in seen:
            raise InputError(f"{file} is given twice; name each file once, by itself or by its folder.")
        seen.add(file.resolve())
    store = Store()
    read = (read_stream(file, spec, store) if spec.streams else read_tables(file, spec.header, store) for file in files)
    return [table for tables in read for table in tables]
