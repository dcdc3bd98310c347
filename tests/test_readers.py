import csv
import gzip
import io
import json
import zipfile
from datetime import date, datetime, time
from pathlib import Path

import polars as pl
import pytest
import xlsxwriter
from hypothesis import given, settings
from hypothesis import strategies as st

from evidencekit.errors import InputError
from evidencekit.readers import find_files, limits, parse_numbers, parse_times, read_tables

IDS = Path(__file__).parents[2] / "shared" / "data" / "ids"
public = pytest.mark.skipif(not IDS.is_dir(), reason="the public data is not beside the checkout")

CLEAN = "relay,amps,label\nR1,12.5,normal\nR2,,20°C µs\nR1,3,Web \u2013 XSS\n"
HEAD, BODY = CLEAN.split("\n", 1)
NAMES = ["relay", "amps", "label"]
ROWS = [("R1", "12.5", "normal"), ("R2", None, "20°C µs"), ("R1", "3", "Web \u2013 XSS")]


@pytest.fixture
def read(tmp_path):
    def read(content, header=None):
        path = tmp_path / "log.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        (table,) = read_tables(path, header)
        return table

    return read


def frame(table):
    return pl.DataFrame(dict(table.cells))


def zipped(members):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return data.getvalue()


def workbook(**sheets):
    data = io.BytesIO()
    with xlsxwriter.Workbook(data, {"default_date_format": "yyyy-mm-dd hh:mm:ss"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return data.getvalue()


def parquet(frame):
    data = io.BytesIO()
    frame.write_parquet(data)
    return data.getvalue()


TYPED = [("R1", 12.5, "normal"), ("R2", None, "20°C µs"), ("R1", 3.0, "Web \u2013 XSS")]
PARQUET = parquet(pl.DataFrame(TYPED, schema=NAMES, orient="row"))
WORKBOOK = workbook(log=[NAMES, *TYPED])
JSON_LINES = "".join(json.dumps(dict(zip(NAMES, row, strict=True))) + "\n" for row in TYPED)
SAVED = {
    "clean": (CLEAN, {}),
    "no final newline": (CLEAN.rstrip(), {}),
    **{f"separator {mark!r}": (CLEAN.replace(",", mark), {}) for mark in ";\t|"},
    **{f"line end {end!r}": (CLEAN.replace("\n", end), {}) for end in ("\r", "\r\n", "\r\r\n")},
    **{encoding: (CLEAN.encode(encoding), {}) for encoding in ("utf-8-sig", "utf-16", "cp1252")},
    "quoted": ('"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1], {}),
    "sep line": ("sep=;\n" + CLEAN.replace(",", ";"), {"separator lines": 1}),
    "titles": ("Relay export\nSite:,North\n\n" + CLEAN, {"title rows": 2, "empty rows": 1}),
    "units": (f"{HEAD}\n,[A],\n{BODY}", {"unit rows": 1}),
    "dashes for units": (f"{HEAD}\n,-,\n{BODY}", {"unit rows": 1}),
    "empty rows": (f"\n{HEAD}\n,,\n{BODY}  \n", {"empty rows": 3}),
    "total": (CLEAN + "Total,15.5,\n", {"total rows": 1}),
    "trailing separators": (CLEAN.replace("\n", ",\n"), {"empty columns dropped": 1}),
    "joined": (CLEAN.replace("R2", f"\ufeff{HEAD}\nR2"), {"repeated header rows": 1}),
    "padded": (CLEAN.replace(",", ", "), {"padded headers": 2, "padded cells": 6}),
    "gzip": (gzip.compress(CLEAN.encode()), {}),
    "zip": (zipped({"a.csv": CLEAN, "README.txt": "About", "__MACOSX/._a.csv": "\0"}), {}),
    "parquet": (PARQUET, {}),
    "json lines": (JSON_LINES, {}),
    "json array": ("[" + ",".join(JSON_LINES.splitlines()) + "]", {}),
    "workbook": (WORKBOOK, {}),
    "zipped workbook": (zipped({"a.xlsx": WORKBOOK}), {}),
    "workbook with cover": (
        workbook(cover=[["Notes"]], log=[["Export"], [], NAMES, *TYPED]),
        {"sheets skipped": 1, "title rows": 1, "empty rows": 1},
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_saved_forms_give_the_clean_table(read, form):
    content, repairs = SAVED[form]
    table = read(content)
    assert (frame(table).columns, frame(table).rows(), table.repairs) == (NAMES, ROWS, repairs)
    assert (table.rows.to_list(), table.rows.dtype, table.decimal) == ([1, 2, 3], pl.Int64, ".")
    assert table.units == ({"amps": "A"} if form == "units" else {})
    assert table.source.endswith("log.csv")


REFUSED = {
    "empty": (b"", "is empty"),
    "blank": ("\n \n", "is empty"),
    "only separators": (",,\n,,\n", "is empty"),
    "only a sep line": ("sep=;\n", "is empty"),
    "empty array": ("[]", "is empty"),
    "empty workbook": (workbook(log=[]), "is empty"),
    "header only": (HEAD, "no data rows"),
    "parquet without rows": (parquet(pl.DataFrame(schema={"a": pl.Int64})), "no data rows"),
    "short last line": (CLEAN + "R3,4", "cut off"),
    "open quote": (CLEAN + 'R3,4,"nor', "quote that never closes in row 5"),
    "short row": (CLEAN.replace("R2,,", "R2,"), "row 3 from the top has 2 fields"),
    "long row": (CLEAN.replace("R2,,", '"R2",,,'), "row 3 from the top has 4 fields"),
    "cut gzip": (gzip.compress(CLEAN.encode())[:-9], "cut off"),
    "cut zip": (zipped({"a.csv": CLEAN})[:-30], "cut off"),
    "cut workbook": (WORKBOOK[:2000], "cut off"),
    "cut parquet": (PARQUET[:-20], "cut-off"),
    "cut json": (JSON_LINES[:-9], "line 3"),
    "binary": (bytes(range(256)), "binary"),
    "old workbook": (b"\xd0\xcf\x11\xe0\0\0", "save it as XLSX"),
    "zip without tables": (zipped({"a.png": "x"}), "no table files"),
    "no header": ("0,tcp,5\n1,udp,6\n", "give `header`"),
    "no header, mixed label": ("N/V,5\n0,6\n0,7\n1,7\nN/V,8\n", "give `header`"),
    "doubtful comma": ("a\tb\n1,234\tx\n", "decimals or thousands"),
    "too wide": ("a," * 10_001 + "\n" + "1," * 10_001, "10,000 columns"),
    "long cell": ("a,b\n1," + "x" * 1_000_001, "1,000,000 characters"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_bad_files_are_refused_with_the_cause_and_a_fix(read, form):
    content, cause = REFUSED[form]
    with pytest.raises(InputError, match=rf"log\.csv .*{cause}") as refusal:
        read(content)
    assert "; " in str(refusal.value)


def test_unpacked_size_is_limited(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BYTES", 1000)
    monkeypatch.setattr(limits, "MAX_SWELLING", 2)
    for packed in (gzip.compress(CLEAN.encode() * 100), zipped({"a.csv": CLEAN * 100})):
        with pytest.raises(InputError, match="1,000 bytes unpacked"):
            read(packed)


def test_wide_tables_and_long_cells_are_read(read):
    table = read(",".join(f"c{i}" for i in range(5000)) + "\n" + "1," * 4999 + "x" * 100_000)
    assert frame(table).shape == (1, 5000)
    assert len(frame(table)[0, -1]) == 100_000


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("word", ["Web \u2013 XSS", "°", "µs", "ÄÖÜ", "\u201ca\u201d"])
@pytest.mark.parametrize("before", [0, 20_000])
def test_one_accented_cell_at_the_end(read, encoding, word, before):
    assert read(("a,b\n" + "1,ok\n" * before + f"2,{word}\n").encode(encoding)).cells["b"][-1] == word


@pytest.mark.parametrize(
    ("content", "decimal", "value"),
    [
        ("a;b\n1,5;2,25\n3,5;4,5\n", ",", 1.5),
        ("a;b\n1.234;2,5\n", ",", 1234),
        ('a,b\n"1,5",x\n', ",", 1.5),
        ('a,b\n"1,234",x\n', ".", 1234),
        ("a;b\n1,234;2.5\n", ".", 1234),
        ('a,b\n1.5,"80,44"\n', ".", 1.5),
    ],
)
def test_decimal_mark(read, content, decimal, value):
    table = read(content)
    assert (table.decimal, parse_numbers(table.cells["a"], table.decimal)[0]) == (decimal, value)


def test_padding_is_kept_by_row(read):
    table = read("^a$,b\nhigh  ,1\n\nhigh,0\n low,1\n")
    assert {name: counts.to_list() for name, counts in table.padding.items()} == {"^a$": [2, 0, 1]}


def test_names_become_unique(read):
    table = read(",*,^a$,x,x,x,x_2\n0,1,2,3,3,4,5\n")
    assert frame(table).columns == ["column_1", "*", "^a$", "x", "x_3", "x_2"]
    assert frame(table).row(0) == ("0", "1", "2", "3", "4", "5")


@pytest.mark.parametrize(
    ("content", "names", "first"),
    [
        ("0,1,2\n5,6,7\n", ["0", "1", "2"], ("5", "6", "7")),
        ("thd,50,150\n1,2,3\n", ["thd", "50", "150"], ("1", "2", "3")),
        ("a,b\nN/V,x\n1,x\n2,y\n3,y\n", ["a", "b"], ("N/V", "x")),
        ("note\nall is well\n", ["note"], ("all is well",)),
        ("the question\nWhat is relay 3?\nWhy is it so?\n", ["the question"], ("What is relay 3?",)),
        ('a,b\n5" pipe, "x,y"\n', ["a", "b"], ('5" pipe', "x,y")),
        ("  a   b\n  1   2.5 \n", ["a", "b"], ("1", "2.5")),
        ("#separator \\x09\n#fields\tts\tid\n#types\ttime\tstring\n1.5\t-\n#close\tx\n", ["ts", "id"], ("1.5", "-")),
    ],
)
def test_unusual_tables(read, content, names, first):
    cells = frame(read(content))
    assert (cells.columns, cells.row(0)) == (names, first)


def test_given_header(read):
    for content in (BODY, CLEAN, "Export\n" + CLEAN):
        cells = frame(read(content, NAMES))
        assert (cells.columns, cells.rows()) == (NAMES, ROWS)
    assert frame(read("amps,relay\n1,R1\n", NAMES)).columns == ["amps", "relay"]
    with pytest.raises(InputError, match=r"has 3 columns but .* names 2"):
        read(BODY, NAMES[:2])
    with pytest.raises(InputError, match="differs"):
        read(CLEAN, ["a", "b", "c"])


def test_typed_values_are_spelled_as_in_a_csv(read):
    values = [7, 1e-12, 0.123456789012345, 1683514191.014, True, "007"]
    values += [date(2024, 1, 2), datetime(2024, 1, 2, 3, 4, 5), time(3, 4, 5)]
    text = "7,1e-12,0.123456789012345,1683514191.014,true,007,2024-01-02,2024-01-02 03:04:05,03:04:05"
    names = list("abcdefghi")
    for content in (workbook(log=[names, values]), parquet(pl.DataFrame([values], schema=names, orient="row"))):
        assert ",".join(frame(read(content)).row(0)) == text


def test_mixed_and_nested_values(read):
    assert read(workbook(log=[["a"], [0], ["N/V"], [811]])).cells["a"].to_list() == ["0", "N/V", "811"]
    lines = '{"a": {"b": 1}, "c": [1, "x"], "d": true}\n{"a": null, "d": 18446744073709551617}\n'
    expected = {"a.b": ["1", None], "c": ['[1, "x"]', None], "d": ["true", "18446744073709551617"]}
    assert frame(read(lines)).to_dict(as_series=False) == expected
    nested = parquet(pl.DataFrame({"*": [{"b": 1}], "c": [[1, 2]]}))
    assert frame(read(nested)).to_dict(as_series=False) == {"*.b": ["1"], "c": ["[1, 2]"]}


def test_several_tables_are_named_for_their_members(tmp_path):
    path = tmp_path / "all.zip"
    path.write_bytes(zipped({"b.xlsx": workbook(x=[NAMES, *TYPED], y=[NAMES, *TYPED]), "a.csv": CLEAN}))
    assert [table.source for table in read_tables(path)] == [f"{path}/{n}" for n in ("a.csv", "b.xlsx/x", "b.xlsx/y")]


def test_find_files(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "none").mkdir()
    for name in ("z.CSV", "run/a.txt.gz", "run/Attack description.txt", "run/~$a.xlsx", ".b.csv", "plot.png"):
        (tmp_path / name).touch()
    expected = [tmp_path / name for name in ("run/a.txt.gz", "z.CSV", "plot.png")]
    assert find_files([tmp_path, str(tmp_path / "plot.png")]) == expected
    with pytest.raises(InputError, match="no table files"):
        find_files([tmp_path / "none"])
    for call in (read_tables, lambda path: find_files([path])):
        with pytest.raises(InputError, match="gone does not exist"):
            call(tmp_path / "gone")


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    rows=st.lists(
        st.tuples(st.integers(), st.floats(allow_nan=False), st.text("ab ,;|\t\n\"'°Ω", max_size=8)),
        min_size=1,
        max_size=6,
    ),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_round_trip(tmp_path_factory, rows, separator, quoting, encoding):
    path = tmp_path_factory.getbasetemp() / "round_trip.csv"
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, delimiter=separator, quoting=quoting).writerows([("n", "x", "note"), *rows])
    (table,) = read_tables(path)
    assert frame(table).rows() == [(str(n), str(x), note.strip() or None) for n, x, note in rows]
    assert parse_numbers(table.cells["x"], table.decimal).to_list() == [x for _, x, _ in rows]


@public
def test_public_tables():
    (run,) = read_tables(IDS / "qut-zss-2023-goose/831/8311a/QUTZS_final.xlsx")
    assert frame(run).shape == (872, 106)
    assert run.cells["Label"].null_count() == 0 and "N/V" in run.cells["Label"]
    (flows,) = read_tables(IDS / "cicids2017-samples/Friday-WorkingHours-Afternoon-DDos.pcap_ISCX.csv")
    assert flows.repairs == {"padded headers": 65, "repeated columns dropped": 1}
    (fridge,) = read_tables(IDS / "ton-iot-telemetry/Train_Test_IoT_Fridge.csv.gz")
    assert frame(fridge).columns[0] == "ts" and "temp_condition" in fridge.padding
    (water,) = read_tables(IDS / "batadal/BATADAL_dataset04.csv")
    assert set(parse_times(water.cells["DATETIME"]).diff().drop_nulls()) == {3600}
    (kdd,) = read_tables(IDS / "nsl-kdd/KDDTest+.txt.gz", [f"c{i}" for i in range(43)])
    assert frame(kdd).shape == (22_544, 43)
    (plant,) = read_tables(IDS / "tennessee-eastman/d01.dat.gz", [f"c{i}" for i in range(52)])
    assert frame(plant).shape == (480, 52)
