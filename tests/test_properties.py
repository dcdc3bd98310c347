"""Seeded properties of numbers, times, whole files and token spans."""

import csv
import gzip
import io
from contextlib import suppress
from datetime import UTC, datetime

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evidencekit.cases import Answer, Decision
from evidencekit.errors import InputError
from evidencekit.llm.scoring import Reasoner
from evidencekit.readers import parse_times, read_tables
from evidencekit.readers.numbers import parse_quantities

examples = settings(max_examples=40, derandomize=True, deadline=None, database=None)


@examples
@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=8),
    st.sampled_from([(".", ""), (".", ","), (",", ""), (",", ".")]),
    st.sampled_from(["-{}", "\u2212{}", "({})", "{}-"]),
    st.sampled_from(["", "%", " kV", "\u00a0°C"]),
)
def test_a_number_survives_its_spelling(cents, marks, negative, unit):
    digits = [f"{abs(one) / 100:,.2f}".translate(dict(zip(b".,", marks, strict=True))) for one in cents]
    cells = [(negative if one < 0 else "{}").format(text) + unit for one, text in zip(cents, digits, strict=True)]
    assert parse_quantities(pl.Series(cells), marks[0], unit.strip()).to_list() == [one / 100 for one in cents]


@examples
@given(
    st.lists(st.integers(10**9, 2 * 10**9), min_size=1, max_size=8),
    st.sampled_from(["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%y", "%m/%d/%Y", "%d-%b-%Y", "%A, %B %d, %Y"]),
    st.sampled_from([" %H:%M:%S", "T%H:%M:%S%z", " %I:%M:%S %p"]),
)
def test_a_time_survives_its_spelling(seconds, date, clock):
    cells = pl.Series([datetime.fromtimestamp(one, UTC).strftime(date + clock) for one in seconds])
    assert parse_times(cells, day_first=date.startswith("%d")).to_list() == seconds


@examples
@given(
    st.lists(st.tuples(st.integers(0, 999), st.sampled_from(["on", "off", "é", "a;b"])) | st.none(), max_size=12),
    st.booleans(),
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-16", "cp1252"]),
    st.sampled_from([bytes, gzip.compress]),
)
def test_every_line_is_a_row_or_a_counted_repair(tmp_path_factory, later, titled, separator, ending, encoding, pack):
    rows, text = [(1, "on"), *later], io.StringIO()
    lines = [("Export", "", "")] * titled + [("n", "state", "x"), *((*row, 5) if row else ("",) * 3 for row in rows)]
    csv.writer(text, delimiter=separator, lineterminator=ending).writerows(lines)
    path = tmp_path_factory.getbasetemp() / "lines.csv"
    path.write_bytes(pack(text.getvalue().encode(encoding)))
    (table,) = read_tables(path)
    assert list(zip(map(int, table.cells["n"]), table.cells["state"], strict=True)) == list(filter(None, rows))
    assert 1 + table.height + sum(table.repairs.values()) == len(lines)


@examples
@given(st.text('a1 ,;\t\n\r"{}[]:#-é\0', max_size=40))
def test_any_text_is_read_or_refused(tmp_path_factory, text):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(text.encode())
    with suppress(InputError):
        assert all(len(cells) == table.height for table in read_tables(path) for cells in table.cells.values())


@pytest.fixture(scope="module", params=["gpt2", "qwen3", "gemma3_text"])
def tokenizer(request, tiny_model):
    decision = Decision("class", "Classify this event.", (Answer("normal", "benign", "none"),) * 2)
    return Reasoner.untuned(tiny_model(request.param), decision).tokenizer


WORDS = st.sampled_from(["packets", "voltage", ">400", "<=215"]) | st.text("ab9.-%°Ωµ电", min_size=1, max_size=3)


@examples
@given(st.lists(st.lists(WORDS, min_size=1, max_size=3).map(" ".join), min_size=1, max_size=4))
def test_spans_hold_their_statements_in_order(tokenizer, statements):
    (tokens,) = tokenizer.encode([tuple(statements)])
    assert [tokenizer.base.decode(tokens.ids[start:end]).strip(" ;\n") for start, end in tokens.spans] == statements
    edges = [edge for span in tokens.spans for edge in span]
    assert edges == sorted(edges)
