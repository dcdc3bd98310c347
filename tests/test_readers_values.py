import math
from datetime import UTC, datetime

import polars as pl
import pytest

from evidencekit.errors import InputError
from evidencekit.readers import is_missing, looks_like_times, parse_numbers, parse_times

MOMENT = datetime(2024, 3, 14, 15, 4, 5, tzinfo=UTC).timestamp()


def column(*cells):
    return pl.Series("^when.*$", cells, dtype=pl.String)


@pytest.mark.parametrize(
    ("decimal", "expected"),
    [
        (".", {"1": 1, "-2.5e3": -2500, "\u22124": -4, "1,234.5": 1234.5, "1\u202f234": 1234, "1'000": 1000}),
        (".", {"Infinity": math.inf, "-inf": -math.inf, "NaN": None, "-": None, None: None, "\uff11.\uff15": 1.5}),
        (".", {"1,5": None, "0x10": None, "10.0.0.1": None, "N/V": None, "1 2": None}),
        (",", {"1,5": 1.5, "1.234": 1234, "1.234,5": 1234.5, "1,5E-3": 0.0015, "1.5": None, "10.0.0.1": None}),
    ],
)
def test_numbers(decimal, expected):
    numbers = parse_numbers(column(*expected), decimal)
    assert (numbers.to_list(), numbers.dtype, numbers.name) == (list(expected.values()), pl.Float64, "^when.*$")


def test_missing_markers():
    assert is_missing(column(None, "nan", "NA", "n/a", "#N/A", "NULL", "-", "?", "#DIV/0!")).all()
    assert not is_missing(column("N/V", "none", "0", "inf")).any()


@pytest.mark.parametrize(
    "text",
    [
        "2024-03-14 15:04:05",
        "2024-03-14T15:04:05.000000000Z",
        "2024-03-14T16:34:05+0130",
        "2024-03-14 10:04:05 -05:00",
        "2024/3/14 15:04:05 UTC",
        "14/03/24 15:04:05",
        "3/14/2024 3:04:05 PM",
        "14.03.2024 15:04:05,0",
        "14-Mar-24 15:04:05",
        "March 14, 2024 15:04:05",
        "Thu, 14 Mar 2024 15:04:05 GMT",
        "Thu Mar 14 15:04:05 2024",
        "20240314T150405Z",
    ],
)
def test_date_spellings(text):
    assert parse_times(column(text, None, "NaN")).to_list() == [MOMENT, None, None]
    assert looks_like_times(column(text, None))


@pytest.mark.parametrize("digits", [0, 3, 6, 9])
def test_epoch_counts_are_scaled(digits):
    assert parse_times(column(f"{MOMENT:.0f}" + "0" * digits))[0] == pytest.approx(MOMENT, abs=1e-6)


def test_day_first_settles_only_what_the_cells_leave_open():
    assert parse_times(column("02/01/1970"), day_first=True)[0] == 86400
    assert parse_times(column("01/02/1970"), day_first=False)[0] == 86400
    assert parse_times(column("01/02/1970", "01/13/1970"), day_first=True)[0] == 86400


def test_other_times():
    assert parse_times(column("0,5", "12"), ",").to_list() == [0.5, 12]
    assert parse_times(column("00:01", "12:00:01.5 AM", "1:00 pm")).to_list() == [60, 1.5, 13 * 3600]
    assert parse_times(column("20240314150405"))[0] == MOMENT
    assert parse_times(column(None, None)).to_list() == [None, None]
    assert parse_times(column()).dtype == pl.Float64


def test_the_whole_column_settles_day_and_month():
    assert parse_times(column("02/01/1970 01", "13/01/1970 00"))[0] == 25 * 3600
    assert parse_times(column("01/02/1970", "01/13/1970"))[0] == 86400
    with pytest.raises(InputError, match=r"when.*'01/02/1970'.*time_format"):
        parse_times(column("01/02/1970", "01/03/1970"))
    assert looks_like_times(column("01/02/1970", "01/03/1970"))


def test_a_format_is_followed():
    assert parse_times(column("01/02/70 01", None), format="%m/%d/%y %H").to_list() == [25 * 3600, None]
    assert parse_times(column("01h00.250000000"), format="%Hh%M.%f")[0] == 3600.25
    first, second = parse_times(column("02/28", "02/29"), format="%m/%d")
    assert second - first == 86400
    assert parse_times(column(None), format="%H").to_list() == [None]


@pytest.mark.parametrize(
    ("cells", "format"),
    [
        (["2024-03-14", "soon"], None),
        (["1", "2", "inf"], None),
        (["2024-02-30"], None),
        (["13/01/2024", "14/01/2024", "01/13/2024"], None),
        (["2024-03-14"], "%d/%m/%Y"),
        (["2024-03-14"], "%Q"),
    ],
)
def test_unreadable_times_are_named(cells, format):
    with pytest.raises(InputError, match=f"when.*'{cells[-1]}'.*time_format"):
        parse_times(column(*cells), format=format)


@pytest.mark.parametrize("text", ["1710428645", "12.5", "10.0.0.1", "20:17:01:16:f0:32", "1.2.10", "high", None])
def test_other_cells_do_not_look_like_times(text):
    assert not looks_like_times(column(text))
