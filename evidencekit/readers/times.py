"""Dates, times of day and epoch counts in text cells, as seconds."""

import re
from datetime import UTC, datetime

import numpy as np
import polars as pl

from evidencekit.errors import InputError

from .numbers import is_missing, parse_numbers

MONTH_NAMES = "january february march april may june july august september october november december"
MONTHS = {
    spelling: number
    for number, name in enumerate(MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3], name[:4], str(number), f"{number:02}")
}
CLOCK = (
    r"(?P<hour>[0-9]{1,2})(?::(?P<minute>[0-9]{2})(?::(?P<second>[0-9]{2}(?:[.,][0-9]+)?))?)?"
    r" ?(?P<half>[ap]m)? ?(?:z|utc|gmt)? ?(?:(?P<sign>[+-])(?P<zone_hour>[0-9]{2}):?(?P<zone_minute>[0-9]{2})?)?"
)
STAMP = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<a>[0-9]{1,4}|[a-z]{3,9})(?P<mark>[-/ ]|\. ?)(?P<b>[0-9]{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?(?:[-/ ]|[.,] ?)"
    rf"(?P<c>[0-9]{{4}}|[0-9]{{1,2}})(?:(?:t|_|,? | at | @ ){CLOCK})?$"
)
# Other spellings, each rewritten to one that STAMP reads. A time of day falls on the epoch's first day.
RESPELLINGS = {
    r"\s+": " ",
    r"^((?:19|20)[0-9]{2})([01][0-9])([0-3][0-9])[t_ ]?([0-9]{2}):?([0-9]{2}):?([0-9]{2})": "$1-$2-$3 $4:$5:$6",
    r"^([0-9]{4}) ?[年년] ?([0-9]{1,2}) ?[月월] ?([0-9]{1,2}) ?[日일]": "$1-$2-$3",
    r"^([0-9]{2}/[a-z]{3}/[0-9]{4}):": "$1 ",
    r"([0-9]{2}:[0-9]{2}:[0-9]{2}):([0-9]{3})$": "$1.$2",
    r"([0-9] [0-9]{1,2})\.([0-9]{2})\.([0-9]{2})$": "$1:$2:$3",
    r"([ap])\. ?m\.": "${1}m",
    r"^(?:[a-z]{3} )?([a-z]{3} [0-9]{1,2}) ([0-9:.]{8,}) ([0-9]{4})$": "$1 $3 $2",
    r"^([0-9]{1,2}:[0-9]{2})": "1970-01-01 $1",
}
# Each bound is the year 1973 in its unit, and the year 5138 in the next coarser one.
EPOCH_UNITS = {1e17: 1e9, 1e14: 1e6, 1e11: 1e3}
_ISO = r"^20[0-9]{2}-[0-9]{2}-[0-9]{2}[ T][0-9]{2}:[0-9]{2}:[0-5][0-9](?:\.[0-9]{1,9})?Z?$"
_BLOCK = 2**18
NO_YEAR = 1972
"""The year of a date that shows none. It is a leap year, so that it admits 29 February."""


def parse_times(
    cells: pl.Series, decimal: str = ".", format: str | None = None, day_first: bool | None = None
) -> pl.Series:
    """Seconds since the epoch for dates, since midnight for times of day; plain numbers are seconds already.

    `format` takes the codes of `datetime.strptime`. `day_first` settles dates such as 04/07/16 where no other cell
    does. A time with no zone is UTC.

    >>> parse_times(pl.Series(["13/01/1970 00:00", "1970-01-01T01:00:01+01:00", None])).to_list()
    [1036800.0, 1.0, None]
    """
    text = cells.alias("cell").cast(pl.String)
    if format is None and (seconds := _iso(text)) is not None:
        return seconds.alias(cells.name)
    text = text.str.strip_chars().set(is_missing(text), None)
    if format is not None:
        known = text.drop_nulls().unique()
        parsed = pl.Series([_by_format(value, format) for value in known], dtype=pl.Float64)
        seconds = text.replace_strict(known, parsed, default=None, return_dtype=pl.Float64)
    else:
        seconds = _counted(text, decimal)
        if seconds.count() * 2 <= text.count():
            seconds = _written(text, cells.name, day_first)
    unread = text.filter(text.is_not_null() & seconds.is_null())
    if len(unread):
        expected = f"does not match {format!r}" if format else "cannot be read as a time like the rest"
        raise InputError(
            f"Column {cells.name!r} has {unread[0][:60]!r}, which {expected}; "
            f"write it {'so' if format else 'as 2024-03-14 15:04:05'}, or set time_format in the spec."
        )
    return seconds.alias(cells.name)


def in_nearest_year(seconds: pl.Series, near: float) -> pl.Series:
    """Times that were written without a year, each in the year that brings it nearest to `near`.

    >>> in_nearest_year(parse_times(pl.Series(["1972-12-31 23:59:59"])), 1609459200).to_list()
    [1609459199.0]
    """
    moments = (seconds.alias("time") * 1e6).round().cast(pl.Int64, strict=False).cast(pl.Datetime("us"))
    year = int(np.datetime64(round(near), "s").astype("datetime64[Y]").astype(int)) + 1970
    if year <= NO_YEAR + 1 or not moments.dt.year().is_between(NO_YEAR, NO_YEAR + 1).all():
        return seconds
    moved = [moments.dt.offset_by(f"{year + step - NO_YEAR}y").cast(pl.Int64).to_numpy() / 1e6 for step in range(-2, 2)]
    return pl.Series(np.choose(np.abs(np.array(moved) - near).argmin(axis=0), moved), nan_to_null=True)


def date_orders(cells: pl.Series) -> dict[bool, pl.Series]:
    """The seconds under each `day_first` that reads the most cells. Empty where the order makes no difference."""
    if cells.is_empty():
        return {}
    parts = _parts(cells.alias("cell"))
    readings = {order: _seconds(parts, order) for order in (True, False)}
    if readings[True].equals(readings[False]):
        return {}
    most = max(seconds.count() for seconds in readings.values())
    return {order: seconds for order, seconds in readings.items() if seconds.count() == most}


def narrower_order(orders: dict[bool, pl.Series]) -> bool | None:
    """Of `date_orders`, the one whose times lie closest together. Past midnight, the wrong one adds a month."""
    return min(orders, key=lambda order: np.ptp(orders[order].drop_nulls().to_numpy()), default=None)


def looks_like_times(cells: pl.Series) -> bool:
    """Whether nearly all of a sample of the cells are written dates or times of day."""
    sample = cells.alias("cell").drop_nulls()
    sample = sample.gather_every(len(sample) // 100 + 1).cast(pl.String)
    sample = sample.filter(~is_missing(sample))
    return len(sample) > 0 and are_times(sample).sum() >= 0.9 * len(sample)


def are_times(text: pl.Series) -> pl.Series:
    """Whether each cell is a written date or time of day, in either order of day and month."""
    # Each has two numbers or more. Parsing costs as much as reading a small file, however few the cells.
    if not (possible := text.str.contains("[0-9][^0-9]+[0-9]").fill_null(False)).any():
        return possible
    parts = _parts(text)
    readable = _seconds(parts, day_first=True).is_not_null() | _seconds(parts, day_first=False).is_not_null()
    # 1.2.10 is a version more often than a date, and fourteen digits may be a counter.
    return readable & ~text.str.contains(r"^(?:[0-9]+|[0-9]\.[0-9]+\.[0-9]{1,2}|[0-9]+\.[0-9]\.[0-9]{1,2})$")


def _iso(text: pl.Series) -> pl.Series | None:
    """The commonest spelling, at a tenth of the cost. The sum is that of `_seconds`, so that both round alike."""
    if not text.str.contains(_ISO).all():
        return None
    plain = text.str.replace("T", " ", literal=True).str.strip_suffix("Z")
    nanoseconds = plain.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="ns", strict=False).cast(pl.Int64)
    if nanoseconds.null_count() > text.null_count():
        return None
    minutes, rest = divmod(nanoseconds.fill_null(0).to_numpy(), 60 * 10**9)
    return pl.Series(minutes * 60 + rest / 1e9).set(text.is_null(), None)


def _counted(text: pl.Series, decimal: str) -> pl.Series:
    numbers = parse_numbers(text, decimal)
    numbers = numbers.set(numbers.is_infinite() | text.str.contains(r"^20[0-9]{2}[01][0-9]{9}$"), None)
    typical = numbers.abs().quantile(0.5)
    return numbers / next((unit for bound, unit in EPOCH_UNITS.items() if typical and typical >= bound), 1.0)


def _written(text: pl.Series, name: str, settled: bool | None) -> pl.Series:
    # The parts of a time take ten times the memory of its text.
    blocks = (_parts(text.slice(start, _BLOCK)) for start in range(0, len(text) or 1, _BLOCK))
    readings = [(_seconds(parts, day_first=True), _seconds(parts, day_first=False)) for parts in blocks]
    day_first, month_first = (pl.concat(reading) for reading in zip(*readings, strict=True))
    if day_first.count() != month_first.count():
        return max(day_first, month_first, key=pl.Series.count)
    doubtful = text.filter(day_first.ne_missing(month_first))
    if len(doubtful) and settled is None:
        raise InputError(
            f"Column {name!r} has dates such as {doubtful[0]!r} that do not show whether the day or the month comes "
            "first; write them as 2024-03-14, or set day_first or time_format in the spec."
        )
    return day_first if settled else month_first


def _parts(text: pl.Series) -> pl.DataFrame:
    text = text.str.strip_chars().str.to_lowercase()
    for pattern, respelling in RESPELLINGS.items():
        text = text.str.replace_all(pattern, respelling)
    return text.str.extract_groups(STAMP).struct.unnest()


def _seconds(parts: pl.DataFrame, day_first: bool) -> pl.Series:
    """`day_first` settles only the dates whose spelling leaves the order open."""

    def number(name: str) -> pl.Expr:
        return pl.col(name).str.replace(",", ".").cast(pl.Float64, strict=False).fill_null(0)

    a, b, c = pl.col("a"), pl.col("b"), pl.col("c")
    year_first = a.str.contains("^[0-9]{4}$")
    dotted = pl.col("mark").str.starts_with(".")
    month_leads = a.str.contains("[a-z]") | ~(year_first | b.str.contains("[a-z]") | dotted | day_first)
    year = pl.when(year_first).then(a).otherwise(c)
    century = pl.when(year.str.len_chars() == 4).then(pl.lit("")).when(year < "69").then(pl.lit("20"))
    year = century.otherwise(pl.lit("19")) + year
    month = pl.when(month_leads).then(a).otherwise(b).replace_strict(MONTHS, default=None)
    day = pl.when(year_first).then(c).when(month_leads).then(b).otherwise(a)
    date = pl.format("{}-{}-{}", year, month, day).str.to_date("%Y-%m-%d", strict=False)

    hour, minute, second = number("hour"), number("minute"), number("second")
    valid = (year.str.len_chars() == 4) & (hour <= 24) & (minute < 60) & (second < 61)
    hour = pl.when(pl.col("half").is_null()).then(hour).otherwise(hour % 12 + 12 * (pl.col("half") == "pm"))
    zone = (number("zone_hour") * 60 + number("zone_minute")) * pl.when(pl.col("sign") == "-").then(-1).otherwise(1)
    seconds = date.cast(pl.Int64) * 86400 + (hour * 60 + minute - zone) * 60 + second
    return parts.select(pl.when(valid).then(seconds)).to_series()


def _by_format(value: str, format: str) -> float | None:
    if "%f" in format:
        value = re.sub(r"(?<=[.,][0-9]{6})[0-9]+", "", value)  # strptime stops at microseconds
    if not re.search("%[Yycx]", format):
        # With no date, the day is the epoch's first.
        value, format = f"{NO_YEAR if re.search('%[dj]', format) else 1970} {value}", f"%Y {format}"
    try:
        moment = datetime.strptime(value, format)
    except ValueError, re.error:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
