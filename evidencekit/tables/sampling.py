"""What a sample of one column's cells shows: its type, its unit and its codes for a missing value."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from evidencekit.readers import Table, is_missing, parse_numbers
from evidencekit.readers.numbers import MOST_CODES, are_quantities, parse_quantities, written_unit
from evidencekit.tables.cells import column_cells
from evidencekit.tables.roles import Role, is_code, modality_of, readable
from evidencekit.tables.spec import Column

SAMPLE = 4000
UNIT = re.compile(r"\s*[(\[]([^()\[\]]{1,10})[)\]]$")


@dataclass(frozen=True)
class Sample:
    fullest: tuple[pl.Series, str]
    """The cells of the file that gave the most, and their decimal mark."""
    numbers: pl.Series | None
    """Those of all files, if the column is one of numbers."""
    unit: str | None = None
    doubt: str | None = None
    """A note, if the column looks like readings and yet is not read as numbers."""


def spread(cells: pl.Series) -> pl.Series:
    cells = cells.drop_nulls()
    sample = cells.gather_every(max(1, len(cells) // SAMPLE))
    return sample.filter(~is_missing(sample))


def sample_column(tables: Sequence[Table], name: str, may_have_units: bool) -> Sample:
    samples = [(spread(column_cells(table, name)), table) for table in tables[:: max(1, len(tables) // 16)]]
    cells, table = max(samples, key=lambda sample: len(sample[0]))
    fullest = cells, table.decimal
    parsed = [parse_numbers(own, one.decimal).alias("cells") for own, one in samples]
    if _are_numbers(parsed):
        return Sample(fullest, pl.concat(parsed))
    if not may_have_units or cells.alias("cells").n_unique() <= MOST_CODES:
        return Sample(fullest, None)
    unit = written_unit(cells)
    parsed = [parse_quantities(own, one.head.decimal, unit).alias("cells") for own, one in samples]
    if _are_numbers(parsed):
        return Sample((max(parsed, key=len).drop_nulls().cast(pl.String), "."), pl.concat(parsed), unit)
    if are_quantities(cells, table.decimal).sum() * 2 < len(cells):
        return Sample(fullest, None)
    odd = pl.concat(own.alias("cells") for own, _ in samples).filter(unread := pl.concat(parsed).is_null())
    doubt = (
        f"{name} is read as text, since {len(odd):,} of {len(unread):,} sampled cells, such as {odd[0][:40]!r}, are "
        "not numbers in one unit; correct them if it holds readings."
    )
    return Sample(fullest, None, doubt=doubt)


def _are_numbers(parsed: Sequence[pl.Series]) -> bool:
    """Whether a column's samples, one a file, are numbers but for a few stray cells."""
    numbers = pl.concat(parsed)
    strays = 0.08 if numbers.n_unique() > MOST_CODES else 0.02
    few = numbers.null_count() <= max(len(numbers) >= 10, strays * len(numbers))
    return len(numbers) > 0 and few and all(part.null_count() <= max(1, len(part) // 10) for part in parsed)


def describe(name: str, given: Column, sample: Sample, role: Role, table: Table) -> Column:
    unit, numbers = UNIT.search(name), sample.numbers
    coded = numbers is not None and is_code(name) and numbers.n_unique() <= MOST_CODES
    guessed = Column(
        type="category" if numbers is None or coded or role == "asset" else "number",
        name=readable(UNIT.sub("", name) or name),
        unit=sample.unit or table.units.get(name, unit[1] if unit else None),
        modality=modality_of(name),
    )
    if numbers is not None:
        known = numbers.drop_nulls().to_numpy()
        # Flow meters write -1 for a size or window that they did not see; a step of -1 has company below zero.
        if guessed.modality == "network" and set(known[known < 0]) == {-1} and known.max() > 255:
            guessed = guessed.model_copy(update={"missing": [-1.0]})
    return guessed.model_copy(update=given.model_dump(exclude_none=True))
