"""Snort's alert files, fast or full, and Suricata's fast.log, to a grid."""

import re

import polars as pl

from evidencekit.errors import InputError

from .grid import Grid, by_position
from .limits import check_shape
from .times import NO_YEAR

_STAMP = r"(?P<date>\d\d/\d\d(?:/\d\d(?:\d\d)?)?)-(?P<clock>\d\d:\d\d:\d\d(?:\.\d+)?)"
_OPENING = r"(?:[\d/]+-[\d:.]+ +)?(?:\[\w+\] +)?\[\*\*\] "
_FIELDS = {
    "rule": r"\[\*\*\] +\[(\d+:\d+):\d+\]",
    "signature": r"\[\*\*\] +(?:\[[\d:]+\] +)?(?:<\w+> +)?(.*?) *\[\*\*\]",
    "classification": r"\[Classification: ([^\]\n]*)\]",
    "priority": r"\[Priority: (\d+)\]",
    "proto": r"(?m)(?:\{|^)([\w:-]+)(?:\} | TTL:)",
}
_ENDS = r"(?m)(?:\} |^[\d/]+-[\d:.]+ +|^)(?P<src>[\da-fA-F.:]+) -> (?P<dst>[\da-fA-F.:]+)(?: *$| \w+ TTL)"


def is_alerts(text: str) -> bool:
    return bool(re.match(rf"\s*{_OPENING}", text))


def read_alerts(source: str, text: str) -> Grid:
    """A row for each alert. Lines that open none belong to the alert above them."""
    records = pl.Series(re.split(rf"\n(?={_OPENING})", text.strip()))
    check_shape(source, len(records), len(_FIELDS))
    columns = {name: records.str.extract(pattern) for name, pattern in _FIELDS.items()}
    stamps = records.str.extract_groups(_STAMP).struct.unnest()
    if (broken := stamps["date"].is_null() | columns["signature"].is_null()).any():
        raise InputError(f"{source} is cut off or damaged in alert {broken.arg_true()[0] + 1}; remove that alert.")
    # Snort 3 quotes its messages, and with -y puts the year first, where Snort 2 puts it last.
    quoted = columns["signature"].str.contains('^".*"$')
    columns["signature"] = columns["signature"].str.replace('^"(.*)"$', "$1")
    dates = stamps["date"].str.replace(r"^(\d\d)/(\d\d)/(\d\d)$", "$2/$3/20$1").zip_with(quoted, stamps["date"])
    dates = dates.str.replace(r"^(\d\d/\d\d)/(\d\d)$", "$1/20$2")
    yearless = dates.str.len_bytes() == len("12/31")
    turned = (dates.str.starts_with("01") & dates.shift().str.starts_with("12")).fill_null(False).cum_max()
    dates = (dates + "/" + (turned.cast(pl.Int32) + NO_YEAR).cast(pl.String)).zip_with(yearless, dates)
    columns = {"time": dates.str.replace(r"(\d+)/(\d+)/(\d+)", "$3-$1-$2") + " " + stamps["clock"]} | columns
    ported = columns["proto"].is_in(["TCP", "UDP"]).fill_null(False)
    for end in records.str.extract_groups(_ENDS).struct.unnest():
        columns[f"{end.name}_ip"] = end.str.replace(r":\d+$", "").zip_with(ported, end)
        columns[f"{end.name}_port"] = end.str.extract(r":(\d+)$").set(~ported, None)
    repairs = {"times without a year": int(yearless.sum())}
    return Grid(source, by_position(list(columns.values())), names=list(columns), repairs=repairs)
