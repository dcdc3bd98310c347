"""Numbers and missing markers in text cells, and a file's decimal mark."""

from collections.abc import Collection, Mapping

import polars as pl

from evidencekit.errors import InputError

MISSING = ["", "nan", "na", "n/a", "#n/a", "<na>", "nat", "null", "-", "?"]
MISSING += ["#div/0!", "#value!", "#num!", "#ref!", "#name?"]  # a failed formula, which a workbook gives as a blank
# Thousands are grouped with these whatever the decimal mark: spaces of three widths and the Swiss apostrophe.
GROUP_MARKS = " \u00a0\u202f\u2009'\u2019"
OTHER_MARK = {".": ",", ",": "."}
# The Unicode minus, the infinity sign, and the full-width forms that an East Asian keyboard types.
RESPELLINGS = {"\u2212": "-", "\u221e": "inf"} | {chr(ord(plain) + 0xFEE0): plain for plain in "0123456789+-."}
FEW_CELLS = 256
"""Python is done with this many before polars has planned its work."""


def is_missing(cells: pl.Series) -> pl.Series:
    """Whether each cell is blank or a usual missing marker."""
    if len(cells) <= FEW_CELLS and cells.dtype == pl.String:
        return pl.Series(cells.name, [(cell or "").strip().lower() in MISSING for cell in cells.to_list()], pl.Boolean)
    return _text(cells).str.to_lowercase().is_in(MISSING).fill_null(True).alias(cells.name)


def parse_numbers(cells: pl.Series, decimal: str = ".") -> pl.Series:
    """Each cell as a Float64, or null where it holds no number.

    >>> parse_numbers(pl.Series(["1.234,5", "Infinity", "NaN", "open"]), decimal=",").to_list()
    [1234.5, inf, None, None]
    """
    text = cells.alias("cell").cast(pl.String)
    numbers = (text if decimal == "." else _pointed(text)).cast(pl.Float64, strict=False)
    if numbers.null_count() > text.null_count():
        odd = (numbers.is_null() & text.is_not_null()).arg_true()
        numbers.scatter(odd, _text(text.gather(odd)).to_frame().select(_number(pl.first(), decimal)).to_series())
    return numbers.fill_nan(None).alias(cells.name)


def respelt(cells: pl.Series, decimal: str, wanted: str) -> pl.Series:
    """The cells, with another decimal mark in those that are numbers.

    >>> respelt(pl.Series(["1.234,5", "a,b", "7"]), ",", ".").to_list()
    ['1234.5', 'a,b', '7']
    """
    if decimal == wanted:
        return cells
    numbers = parse_numbers(cells, decimal).cast(pl.String).str.replace(".", wanted, literal=True)
    return numbers.zip_with(numbers.is_not_null() & cells.alias("cell").str.contains("[.,]"), cells)


def find_decimal(
    source: str, cells: Mapping[str, pl.Series], commas: Collection[str], separator: str | None
) -> str | None:
    """The decimal mark that more columns need, if any does. `commas` names the columns that have one."""
    votes = {".": 0, ",": 0}
    doubtful = None
    for name in cells:
        column = cells[name].alias("cell")
        # Decimals may be rare in a column, so the sample is drawn from the cells that have a mark.
        marked = column.filter(column.str.contains("[.,]")).head(1000)
        if marked.is_empty():
            continue
        readable = {mark: parse_numbers(marked, mark).count() for mark in votes}
        best = max(readable, key=readable.__getitem__)
        if readable[best] < 0.9 * len(marked):
            continue
        if readable["."] != readable[","]:
            votes[best] += 1
        elif name in commas:
            doubtful = doubtful or (name, marked[0])
    if votes["."] != votes[","]:
        return max(votes, key=votes.__getitem__)
    if doubtful and separator not in (",", None):
        raise InputError(
            f"{source} has {doubtful[1]!r} in column {doubtful[0]!r} and nothing to show whether the comma marks "
            "decimals or thousands; save it with decimal points and no thousands marks."
        )
    return "," if votes[","] and separator == ";" else None


def _text(cells: pl.Series) -> pl.Series:
    # Series methods look the column up by name, and polars takes some names for patterns.
    return cells.alias("cell").cast(pl.String).str.strip_chars()


def _number(text: pl.Expr, decimal: str) -> pl.Expr:
    marks = f"[{OTHER_MARK[decimal]}{GROUP_MARKS}]"
    text = text.str.replace_many(RESPELLINGS)
    grouped = text.str.contains(
        rf"^[+-]?[1-9][0-9]{{0,2}}(?:(?:,[0-9]{{2}})*{marks}[0-9]{{3}})+(?:[{decimal}][0-9]*)?$"
    )
    text = pl.when(grouped).then(text.str.replace_all(marks, "")).otherwise(text)
    return (text if decimal == "." else _pointed(text)).cast(pl.Float64, strict=False)


def _pointed[Text: (pl.Series, pl.Expr)](text: Text) -> Text:
    return text.str.replace_many([",", "."], [".", ","])
