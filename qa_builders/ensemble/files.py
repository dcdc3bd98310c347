"""Tables of an ensemble's outputs: a row for each signal, and a column for each member and class."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from evidencekit.cases import CODES
from evidencekit.ensembles import ABOUT, NONE, SIGNAL, Outputs
from evidencekit.errors import InputError
from evidencekit.readers import Table, is_missing
from evidencekit.readers.numbers import parse_quantities
from evidencekit.tables.cells import as_names, column_cells, find_column
from evidencekit.tables.spec import fold

MOST_MEMBERS, MOST_CLASSES, MOST_ATTACKS = len(CODES) - 1, 200, 20
_UNPERTURBED = (NONE, "clean", "no", "false", "0", "benign", "normal")
type _Columns = dict[str, tuple[str, str]]
"""By the folded end of a column's name: that end as it is written, and the whole name."""


@dataclass(frozen=True)
class Layout:
    """The columns that a run was built from. `names` has those of `ABOUT` that the user calls something else."""

    members: tuple[str, ...]
    classes: tuple[str, ...]
    measurements: tuple[str, ...]
    names: dict[str, str]


def _by_prefix(table: Table) -> dict[str, tuple[str, _Columns]]:
    """Every way to part each column's name in two: at its first colon, or else at any separator."""
    found: dict[str, tuple[str, _Columns]] = {}
    for name in table.cells:
        for cut in [*re.finditer(r"\s*:\s*", name)][:1] or re.finditer(r"(?<=[^._/ -])[._/ -]", name):
            prefix, end = name[: cut.start()], re.sub(r"^(-?\d+)\.0+$", r"\1", name[cut.end() :].strip())
            columns = found.setdefault(fold(prefix), (prefix, {}))[1]
            if ":" in name and fold(end) in columns:
                raise InputError(f"{table.source} has both {columns[fold(end)][1]!r} and {name!r}; keep one.")
            columns[fold(end)] = end, name
    return found


def find_layout(tables: Sequence[Table], names: dict[str, str]) -> Layout:
    """The labels say which columns are probabilities, so `rf_dos` will do as well as `rf:dos`."""
    table, fix = tables[0], "name the column of true classes with --label"
    cells = pl.concat([as_names(column_cells(one, names.get("label", "label"), fix)).alias("") for one in tables])
    labels = {fold(label): label for label in cells.drop_nulls().unique(maintain_order=True)}
    if len(labels) > MOST_CLASSES:
        raise InputError(f"The labels have {len(labels):,} classes, and the most is {MOST_CLASSES}; {fix}.")
    found = _by_prefix(table)
    measured = [end for end, name in found.pop(SIGNAL, ("", {}))[1].values() if ":" in name]
    members: dict[str, _Columns] = {}
    truths = {fold(names.get("label", "label")), *ABOUT}
    for prefix, columns in (pair for key, pair in found.items() if key not in truths - {"ensemble"}):
        marked = {end: column for end, column in columns.items() if ":" in column[1]}
        known = {end: column for end, column in columns.items() if end in labels}
        if marked.keys() & known.keys() or len(known) > max(1, len(labels) / 2):
            members[prefix] = {end: column for end, column in columns.items() if end in marked or end in known}
    if not members:
        example = f"forest:{next(iter(labels.values()), 'normal')[:40]}"
        raise InputError(
            f"{table.source} has no column of probabilities for its labels; name each MEMBER:CLASS, as in {example!r}."
        )
    if len(members) > MOST_MEMBERS or NONE in map(fold, members):
        raise InputError(f"An ensemble has at most {MOST_MEMBERS} members, and none is called {NONE!r}; change that.")
    classes = {end: written for columns in members.values() for end, (written, _) in reversed(columns.items())}
    classes = dict(reversed(classes.items()))
    if len(classes) == 1 and len(labels) == 2:
        classes = labels | classes
    if not 2 <= len(classes) <= MOST_CLASSES:
        raise InputError(f"An ensemble has from 2 to {MOST_CLASSES} classes, not {len(classes)}; check the columns.")
    return Layout(tuple(members), tuple(classes.values()), tuple(measured), names)


def unused_columns(table: Table, layout: Layout) -> list[str]:
    found = _by_prefix(table)
    used = {find_column(table, layout.names.get(name, name)) for name in (*ABOUT, "distortion")}
    for prefix, ends in {**dict.fromkeys(layout.members, layout.classes), SIGNAL: layout.measurements}.items():
        used |= {column[1] for end, column in found.get(fold(prefix), ("", {}))[1].items() if end in map(fold, ends)}
    return [name for name in table.cells if name not in used]


def read_outputs(tables: Sequence[Table], layout: Layout, *, labelled: bool) -> Outputs:
    """Without `labelled`, the columns that tell the truth are not read, so nothing in them can matter."""
    outputs = Outputs.joined([_read(table, layout, labelled) for table in tables])
    if "perturbation" not in outputs.about.columns:
        return outputs
    cells, spellings = outputs.about["perturbation"], {NONE: NONE}
    distinct = cells.drop_nulls().unique(maintain_order=True)
    written = {cell: spellings.setdefault(attack_key(cell), cell) for cell in distinct}
    if len(set(written.values())) > MOST_ATTACKS:
        raise InputError(f"The column 'perturbation' names over {MOST_ATTACKS} attacks; give only each one's type.")
    merged = cells.replace_strict(written, default=NONE, return_dtype=pl.String).fill_null(NONE)
    return replace(outputs, about=outputs.about.with_columns(merged))


def attack_key(name: str) -> str:
    """
    >>> attack_key("C&W"), attack_key("Clean")
    ('cw', 'none')
    """
    return NONE if fold(name) in _UNPERTURBED else re.sub(r"[&-]", "", fold(name))


def _read(table: Table, layout: Layout, labelled: bool) -> Outputs:
    found = _by_prefix(table)

    def column(prefix: str, end: str) -> str | None:
        return found.get(fold(prefix), ("", {}))[1].get(fold(end), ("", None))[1]

    probabilities = [
        _probabilities(table, member, {name: column(member, name) for name in layout.classes})
        for member in layout.members
    ]
    measurements = {
        name: _numbers(table, column(SIGNAL, name) or f"{SIGNAL}:{name}", blanks=True) for name in layout.measurements
    }
    about = pl.DataFrame({"row": table.rows}).with_columns(source=pl.lit(table.source))
    for name in ABOUT if labelled else ("channel", "simulated", "ensemble"):
        given = layout.names.get(name, name)
        if find_column(table, given) or name == "label" or name in layout.names:
            about = about.with_columns(as_names(column_cells(table, given, "add it")).alias(name))
    if labelled:
        about = about.with_columns(label=_classes(table, about["label"], layout.classes))
    return Outputs(layout.members, layout.classes, np.array(probabilities), measurements, about)


def _classes(table: Table, labels: pl.Series, classes: Sequence[str]) -> pl.Series:
    known = {fold(name): name for name in classes}
    named = {label: known.get(fold(label)) for label in labels.drop_nulls().unique(maintain_order=True)}
    if unknown := [label for label, name in named.items() if name is None]:
        raise InputError(
            f"{table.source} has the label {unknown[0][:40]!r}, for which no member gives a probability; "
            "correct it, or add those columns."
        )
    return labels.replace_strict(named, default=None, return_dtype=pl.String)


def _numbers(table: Table, name: str, blanks: bool) -> np.ndarray:
    cells = column_cells(table, name, "add it, since the run reads it")
    numbers = parse_quantities(cells, table.decimal, unit=None).cast(pl.Float32)
    wrong = numbers.is_null() & ~is_missing(cells) if blanks else ~numbers.is_finite().fill_null(False)
    if wrong.any():
        at = int(wrong.arg_true()[0])
        cell = "is blank" if cells[at] is None else f"has {cells[at][:40]!r}"
        raise InputError(f"Column {name!r} of {table.source} {cell} in row {table.rows[at]}; give a number there.")
    return np.where(np.isfinite(values := numbers.to_numpy()), values, np.float32("nan"))


def _probabilities(table: Table, member: str, columns: dict[str, str | None]) -> np.ndarray:
    """Of two classes, one column is enough."""
    given = [name for name in columns.values() if name]
    if len(given) < len(columns) and (len(columns), len(given)) != (2, 1):
        lacking = next(name for name, column in columns.items() if column is None)
        raise InputError(f"{table.source} has no column '{member}:{lacking}'; give every member every class.")
    values = np.column_stack([_numbers(table, name, blanks=False) for name in given])
    if len(given) == 1:
        values = values / 100 if 50 < values.max() <= 100 else values
        values = np.column_stack([values[:, 0] if name else 1 - values[:, 0] for name in columns.values()])
    elif abs(np.median(values.sum(axis=1)) - 100) < 2:
        values = values / 100
    # Each cell may have been rounded to two decimals.
    wrong = (np.abs(values.sum(axis=1) - 1) > min(0.2, 0.0051 * len(columns))) | (values < 0).any(axis=1)
    if wrong.any():
        raise InputError(
            f"The columns of {member!r} in row {table.rows[int(wrong.argmax())]} of {table.source} are not "
            "probabilities that add up to 1; give those, not logits or scores."
        )
    return values
