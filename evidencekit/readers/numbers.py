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
_QUANTITY = (
    r"^(?:(?P<open>\()|')?(?P<number>[-+\u2212]?[0-9][0-9.,]*)(?P<close>[)-])?"
    r"\s*(?P<unit>[\p{L}%°℃][\p{L}%°/²³]{0,7})?$"
)
MOST_CODES = 32
"""A column with more distinct numbers than this holds readings, not codes such as `66kV`."""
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


def parse_quantities(cells: pl.Series, decimal: str | None, unit: str | None) -> pl.Series:
    """Like `parse_numbers`, and also numbers with this `unit` after them, an accountant's minus or Excel's apostrophe.

    >>> parse_quantities(pl.Series(["2.5 V", "(3)", "4-", "'5", "6 kV"]), ".", "V").to_list()
    [2.5, -3.0, -4.0, 5.0, None]
    """
    numbers = parse_numbers(cells, decimal or ".")
    if len(odd := (numbers.is_null() & cells.is_not_null()).arg_true()):
        found, units = _quantities(cells.gather(odd), decimal)
        numbers.scatter(odd, found.set((units != (unit or "")).fill_null(False), None))
    return numbers


def written_unit(cells: pl.Series) -> str | None:
    """The unit that most of the cells have after their number."""
    sample = cells.alias("cell").drop_nulls()
    sample = sample.gather_every(len(sample) // 100 + 1)
    units = _text(sample).str.extract_groups(_QUANTITY).struct.field("unit").drop_nulls()
    return units.mode().sort()[0] if len(units) * 2 > len(sample) - is_missing(sample).sum() > 0 else None


def are_quantities(cells: pl.Series, decimal: str) -> pl.Series:
    """Whether each cell is a number, with any unit or none."""
    return parse_numbers(cells, decimal).is_not_null() | _quantities(cells, decimal)[0].is_not_null()


def _quantities(cells: pl.Series, decimal: str | None) -> tuple[pl.Series, pl.Series]:
    """The numbers and the units. With no `decimal` mark known, a lone comma could be either mark, and is not read."""
    opening, number, closing, unit = _text(cells).str.extract_groups(_QUANTITY).struct.unnest()
    unread = opening.is_not_null() != closing.eq_missing(")")
    if decimal is None:
        unread |= number.str.contains(r"^[^.]*,[^.]*$").fill_null(False)
    signed = ("-" + number).zip_with(closing.is_not_null(), number)
    return parse_numbers(signed.set(unread, None), decimal or "."), unit


def respelt(cells: pl.Series, decimal: str, wanted: str) -> pl.Series:
    """The cells, with another decimal mark in those that are numbers.

    >>> respelt(pl.Series(["1.234,5", "a,b", "7", "2,5 V"]), ",", ".").to_list()
    ['1234.5', 'a,b', '7', '2.5 V']
    """
    if decimal == wanted:
        return cells
    numbers = parse_numbers(cells, decimal).cast(pl.String).str.replace(".", wanted, literal=True)
    text = cells.alias("cell")
    marked = text.str.contains("[.,]").fill_null(False)
    swapped = _quantities(text.set(numbers.is_not_null() | ~marked, None), decimal)[0].is_not_null()
    return numbers.zip_with(numbers.is_not_null() & marked, _pointed(text).zip_with(swapped, text))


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
            doubtful = doubtful or (name, marked[0], "comma")
        elif separator == ";" and len(marked) > 1 and column.str.contains("^-?[0-9]{1,3}$").any():
            # Decimals of a fixed length would be on the whole numbers too.
            doubtful = doubtful or (name, marked[0], "point")
    if votes["."] != votes[","]:
        return max(votes, key=votes.__getitem__)
    if doubtful and separator not in (",", None):
        raise InputError(
            f"{source} has {doubtful[1]!r} in column {doubtful[0]!r} and nothing to show whether the {doubtful[2]} "
            "marks decimals or thousands; save it with commas between cells, decimal points and no thousands marks."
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
