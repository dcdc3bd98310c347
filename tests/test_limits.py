"""Small files that would take far more than their size to read are refused, with the limit that they pass."""

import json
import os

import polars as pl
import pytest
import xlsxwriter

import evidencekit
from evidencekit.errors import InputError
from evidencekit.readers import limits, read_tables


def test_a_workbook_with_one_far_cell(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "far.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "volts")
        sheet.write("ZZ1048576", 1)
    with pytest.raises(InputError, match="more than 200,000,000 cells"):
        read_tables(tmp_path / "far.xlsx")


def test_parquet_that_repeats_a_long_cell(tmp_path, monkeypatch):
    pl.DataFrame({"note": ["x" * 1000] * 2000}).write_parquet(tmp_path / "a.parquet")
    monkeypatch.setattr(limits, "MAX_BYTES", 10**6)
    with pytest.raises(InputError, match="more than 1,000,000 bytes"):
        read_tables(tmp_path / "a.parquet")


@pytest.mark.parametrize(
    ("names", "cause"), [(range(10_001), "more than 10,000 columns"), (["x" * 1_000_001], "1,000,000 characters")]
)
def test_json_with_too_many_names_or_too_long_a_one(tmp_path, names, cause):
    (tmp_path / "a.jsonl").write_text(json.dumps(dict.fromkeys(names, 1)))
    with pytest.raises(InputError, match=cause):
        read_tables(tmp_path / "a.jsonl")


def test_a_run_is_not_built_from_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="is a pipe"):
        evidencekit.build(tmp_path / "pipe", tmp_path / "run", label="label")
