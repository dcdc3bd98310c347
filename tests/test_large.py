"""What is done in blocks, on disk or from histograms for a large table gives what the plain way gives."""

import gzip

import numpy as np
import polars as pl
import pytest
from conftest import make_log
from sklearn.tree import DecisionTreeRegressor

import evidencekit
from evidencekit.cases import Answer, Decision
from evidencekit.llm import lessons
from evidencekit.prompt import render, render_all
from evidencekit.readers import columns, files, parse_times, read_tables
from evidencekit.tables import arrays, trees
from evidencekit.tables.rows import Rows

NOTES = ["plain", "a, b", "two\nlines", 'say "µ"', None, " padded "]
TABLE = make_log().with_columns(note=pl.Series(NOTES * 180))
TEXT = "Relay export\n\n" + TABLE.write_csv()
SAVED = {
    "utf-8": TEXT.encode(),
    "utf-16": TEXT.replace("\n", "\r\n").encode("utf-16"),
    "cp1252, old line ends": TEXT.replace("\n", "\r").encode("cp1252"),
    "decimal commas": TABLE.write_csv(separator=";", decimal_comma=True).encode(),
    "joined, with a total": (TEXT + TABLE.write_csv() + "Total" + "," * 9).encode(),
    "a total above blank rows": (TEXT + "Total" + "," * 9 + "\n" * 6000).encode(),
    "gzip": gzip.compress(TEXT.encode()),
}


@pytest.fixture
def shrink(monkeypatch):
    def limits():
        monkeypatch.setattr(files, "BLOCK_BYTES", 4999)
        monkeypatch.setattr(columns, "HELD_CELLS", 500)
        monkeypatch.setattr(columns, "PIECE_ROWS", 170)
        monkeypatch.setattr(arrays, "_BLOCK", 130)

    return limits


@pytest.mark.parametrize("form", SAVED)
def test_a_file_read_in_blocks_is_the_file_read_whole(form, tmp_path, shrink):
    def read():
        [table] = read_tables(tmp_path / "log.csv")
        cells = [{name: part[name].to_list() for name in part} for part in (table.cells, table.padding)]
        return cells, table.repairs, table.decimal

    (tmp_path / "log.csv").write_bytes(SAVED[form])
    whole = read()
    shrink()
    assert read() == whole
    assert whole[0][0]["note"][:4] == NOTES[:4]


def test_a_fault_in_a_later_block_is_named_by_its_row(tmp_path, shrink):
    shrink()
    (tmp_path / "log.csv").write_text("a,b\n" + "1,2\n" * 5000 + "1,2,3\n" + "1,2\n" * 5000)
    with pytest.raises(evidencekit.InputError, match="row 5002 from the top has 3 fields"):
        read_tables(tmp_path / "log.csv")


@pytest.mark.parametrize("name", ["log.csv", "log.parquet"])
def test_a_run_built_on_disk_is_the_run_built_in_memory(name, tmp_path, shrink):
    def built(run):
        evidencekit.build(tmp_path / name, run, label="label")
        kept = ["spec.toml", "encoder.json", "novelty.json", "build.json", "dataset/train.jsonl", "dataset/test.jsonl"]
        return [(run / file).read_text() for file in kept], Rows.load(run / "rows.parquet")[0].to_frame().rows()

    TABLE.write_csv(tmp_path / "log.csv")
    TABLE.write_parquet(tmp_path / "log.parquet")
    whole = built(tmp_path / "whole")
    shrink()
    assert built(tmp_path / "blocks") == whole


@pytest.mark.parametrize("seed", range(3))
def test_histogram_trees_split_as_scikit_learn_does(seed):
    rng = np.random.default_rng(seed)
    x, weight, fitted = rng.integers(-1, 9, (900, 6)), rng.random(900) + 0.1, rng.random(900) < 0.7
    targets = np.column_stack([x[:, 0] > 3, x[:, 1] * x[:, 2] / 30]) + rng.normal(0, 0.3, (900, 2))
    leaves, _ = trees.Grower(x).grow(targets, weight, fitted)
    peer = DecisionTreeRegressor(max_leaf_nodes=trees.LEAVES, min_samples_leaf=trees.FEWEST_ROWS, random_state=0)
    theirs = peer.fit(x[fitted], targets[fitted], weight[fitted]).apply(x)
    assert len(set(zip(leaves, theirs, strict=True))) == len(set(leaves)) == len(set(theirs)) == trees.LEAVES


def test_a_column_of_prompts_is_rendered_as_each_is_alone():
    decision = Decision("class", "Which?", (Answer("normal", "benign", "none"), Answer("dos", "attack", "none")))
    cases = [("a >1",), ("a <=1", "b 5°", "c typical")]
    assert render_all(decision, pl.Series(cases)).to_list() == [render(decision, case).text for case in cases]


def test_iso_times_are_read_as_other_spellings_are():
    iso = pl.Series(["2024-03-30T23:59:59.250", None, "2024-03-31T00:00:01.000"] * 700)
    assert parse_times(iso).equals(parse_times(iso.str.replace_all("-", "/").str.replace("T", " ")))


def test_a_long_dataset_is_sampled_and_keeps_its_balance_and_rare_class(tmp_path, monkeypatch):
    decision = Decision("class", "Which?", (Answer("normal", "benign", "none"), Answer("dos", "attack", "none")))
    cases = {"statements": [[f"x >{k}"] for k in range(9000)], "answer": (["normal"] * 899 + ["dos"]) * 10}
    pl.DataFrame(cases).with_columns(completion=pl.lit("A")).write_ndjson(tmp_path / "train.jsonl")
    monkeypatch.setattr(lessons, "_BLOCK_BYTES", 100_000)
    assert lessons.Lessons.read(tmp_path / "train.jsonl", decision).counts.sum(axis=0).tolist() == [8990, 10]
    monkeypatch.setattr(lessons, "MOST_READ", 1000)
    sample = lessons.Lessons.read(tmp_path / "train.jsonl", decision)
    assert len(sample.statements) < 1200
    assert sample.counts.sum(axis=0) == pytest.approx([8990, 10], rel=0.15)
