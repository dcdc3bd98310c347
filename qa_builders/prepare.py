"""Steps 1 to 3 of Algorithm 1: label the rows, split them, and leave out what would give the label away."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from evidencekit.readers import Table
from evidencekit.tables.casting import load_rows
from evidencekit.tables.infer import Inferred, infer_counters, infer_spec
from evidencekit.tables.labels import add_spellings, repeated_classes
from evidencekit.tables.leaks import FREE_TEXT, Leak, find_leaks, find_padding
from evidencekit.tables.reading import read_first
from evidencekit.tables.roles import Role
from evidencekit.tables.rows import Rows
from evidencekit.tables.spec import Spec, matches
from evidencekit.tables.splits import TRAIN, Split, split_rows


@dataclass(frozen=True)
class Prepared:
    """`spec` is complete, and its `ignore` includes the leaks. `rows` holds no column that it leaves out."""

    spec: Spec
    rows: Rows
    split: Split
    leaks: list[Leak]
    repairs: dict[str, int]
    notes: list[str]


def prepare(
    data: Sequence[Path], test: Sequence[Path], given: Spec, benign: Sequence[str], seed: int, messages: bool = False
) -> Prepared:
    """With `messages`, free text stays in, for a model that can read it."""
    read = read_first(data, given, test)
    tables, tests, given = read.tables, read.tests, read.spec
    inferred = infer_spec(tables, tests, given, benign)
    if inferred.spec.classes.keys() != given.classes.keys():
        inferred = _merged(inferred)
    # Ignored columns still tell two rows apart, so the split is the same whether or not the spec names the leaks.
    rows, repairs = load_rows([*tables, *tests], inferred.spec.but(ignore=[]), labelled=True)
    is_test = np.arange(len(rows)) >= sum(table.height for table in tables)
    split = split_rows(rows, inferred.spec, is_test, _copies(rows, inferred.roles, inferred.spec), seed)
    train = split.side == TRAIN

    spec = infer_counters(rows, train, inferred.spec, given)
    leaks, decisive = find_leaks(_without_ignored(rows, spec), train, spec, inferred.roles)
    leaks = [leak for leak in leaks if not (messages and leak.reason == FREE_TEXT)]
    spec = spec.but(ignore=list(dict.fromkeys([*spec.ignore, *(leak.name for leak in leaks)])))
    leaks += find_padding([*tables, *tests], rows, train, spec)
    if unlabelled := rows.about["label"].null_count():
        repairs["rows without a label, kept only as history"] = unlabelled
    notes = [
        *read.notes,
        *inferred.notes,
        *split.notes,
        *decisive,
        *_ignored(given, spec, tables),
        *_idle_entries(given, spec, tables),
    ]
    return Prepared(spec, _without_ignored(rows, spec), split, leaks, dict(repairs), notes)


def _merged(inferred: Inferred) -> Inferred:
    """Files that spell benign differently would otherwise teach the model to tell the files apart."""
    repeats = repeated_classes(inferred.spec.classes)
    notes = [f"Took the label {value!r} as {name!r}." for value, name in repeats.items()]
    spec = inferred.spec.but(classes=add_spellings(inferred.spec.classes, repeats))
    return replace(inferred, spec=spec, notes=inferred.notes + notes)


def _without_ignored(rows: Rows, spec: Spec) -> Rows:
    return rows.only(name for name in rows.values if not spec.leaves_out(name))


def _copies(rows: Rows, roles: dict[str, Role], spec: Spec) -> np.ndarray:
    """A number for each row, the same for rows that differ only in their label, their group or a serial number."""
    copies = rows.about["time"].hash().to_numpy(writable=True)
    for name, values in rows.values.items():
        serial = roles[name] == "id" and values.n_unique() > len(rows) / 2
        if roles[name] != "group" and name != spec.group and not serial:
            copies *= np.uint64(0x9E3779B97F4A7C15)
            copies += values.hash().to_numpy()
    return copies


def _ignored(given: Spec, spec: Spec, tables: Sequence[Table]) -> list[str]:
    """The columns that the given spec leaves out, and its entries for one derivation, such as `bytes:value`."""
    names = dict.fromkeys(name for table in tables for name in table.cells)
    ignored = list(filter(spec.but(ignore=given.ignore).leaves_out, names))
    ignored += [p for p in given.ignore if ":" in p and not any(matches(name, [p]) for name in names)]
    return [f"Ignored, as the spec says: {', '.join(ignored)}."] if ignored else []


def _idle_entries(given: Spec, spec: Spec, tables: Sequence[Table]) -> list[str]:
    """A misspelt entry would otherwise leave a leak in, or a column untyped, without a word."""
    names = {name for table in tables for name in table.cells}
    undescribed = [key for key in given.columns if not any(matches(name, [key]) for name in names)]
    names |= {column.modality for column in spec.columns.values() if column.modality}
    idle = [p for p in given.ignore + given.keep if not any(matches(n, [p, p.rpartition(":")[0]]) for n in names)]
    found = {"ignore or keep": idle, "[columns]": undescribed}
    return [f"These entries of {part} fit no column: {', '.join(keys)}." for part, keys in found.items() if keys]
