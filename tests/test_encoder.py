"""From rows to cases: derivations, selection, wording and the dataset."""

import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from cited import assert_traced
from conftest import make_log
from datasets import load_dataset

import evidencekit
from evidencekit.prompt import estimate_tokens
from evidencekit.qa_builders.prepare import prepare
from evidencekit.tables.benign import Benign, fit_benign
from evidencekit.tables.derive import DERIVATIONS, Feature, derive
from evidencekit.tables.encoder import fit_encoder
from evidencekit.tables.items import fit_item
from evidencekit.tables.rows import Rows
from evidencekit.tables.spec import Label, Spec
from evidencekit.tables.splits import TRAIN

SPEC = Spec(label=Label(column="label"), token_budget=72)


def fitted(table, folder):
    table.write_csv(folder / "log.csv")
    prepared = prepare([folder / "log.csv"], [], SPEC, [], 0)
    return prepared, fit(prepared.rows, prepared)


def fit(rows, prepared):
    train = prepared.split.side == TRAIN
    usual = fit_benign(rows, train & rows.labelled(["normal"]), prepared.spec)
    return fit_encoder(rows, train, prepared.split.units, prepared.spec, usual, 0)


def wide_log():
    at = pl.int_range(pl.len())
    return (
        make_log()
        .drop("src_ip")
        .with_columns(
            state=at.over("relay") // 9,
            command=pl.format("c{}", (at.over("relay") // 12 + at % 3) % 4),
            bytes=pl.col("packets") * (60 + at % 7),
            flows=pl.col("noise") + at % 3,
            **{f"syscall {k} [ms]": pl.col("noise") * k for k in (1, 2, 3)},
        )
    )


@pytest.fixture(scope="module")
def everything(tmp_path_factory):
    """Rows, and an encoder that says every candidate feature, so that each derivation is exercised."""
    prepared, encoder = fitted(wide_log(), tmp_path_factory.mktemp("log"))
    benign = (prepared.rows.about["label"] == "normal").to_numpy()
    items = []
    for feature, values in zip(
        encoder.candidates, derive(prepared.rows, encoder.candidates, encoder.benign), strict=True
    ):
        cuts = [] if values.dtype == pl.String else np.unique(np.nanquantile(values, [0.1, 0.5, 0.9]).round(1)).tolist()
        items.append(fit_item(feature, values, benign, cuts, prepared.spec))
    assert {item.feature.derivation for item in items} == set(DERIVATIONS)
    return prepared.rows, replace(encoder, items=items)


@pytest.mark.parametrize("seed", range(3))
def test_every_derivation_equals_what_its_cited_cells_give(everything, seed):
    (rows, encoder), table = everything, wide_log()
    for case in encoder.cases(encoder.encode(rows), np.random.default_rng(seed).choice(len(rows), 25)):
        for item in case.facts:
            assert_traced(item, table, encoder.benign)


def test_derivations_on_a_case_small_enough_to_check_by_eye():
    about = {"source": "f", "group": "", "entity": list("abaaba"), "time": [0.0, 1, 2, 2.5, 7, 9], "row": range(6)}
    rows = Rows(pl.DataFrame(about), {"x": pl.Series([230.1, 5, 230.3, 100, 6, 101])}, {})
    step, gap, shortest, drops = derive(
        rows, [Feature(how, ("x",)) for how in ("step", "gap", "shortest_gap", "drops")]
    )
    assert step.to_list() == [None, None, 0.2, -130.3, 1, 1]
    assert gap.to_list() == [None, None, 2, 0.5, 6, 6.5]
    assert shortest.to_list() == [None, None, 2, 0.5, 6, 0.5]
    assert drops.to_list() == [0, 0, 0, 1, 0, 1]


def test_peers_counts_the_other_entities_that_were_last_odd():
    about = {"source": list("fffffg"), "group": "", "entity": list("abcbab"), "time": np.arange(6.0), "row": range(6)}
    rows = Rows(pl.DataFrame(about), {"x": pl.Series(["trip", "trip", "shut", "shut", "shut", "shut"])}, {})
    benign = Benign({"x": dict.fromkeys("abc", "shut")}, {})
    assert next(derive(rows, [Feature("peers", ("x",))], benign)).to_list() == [0, 1, 2, 1, 0, 0]


def test_a_row_without_the_history_that_an_item_needs_is_doubted(everything):
    rows, encoder = everything
    stepping = replace(encoder, items=[item for item in encoder.items if item.feature.id == "state:step"])
    assert stepping.doubts(stepping.encode(rows), np.array([30])) == {}
    [reason] = stepping.doubts(stepping.encode(rows.take(np.array([30]))), np.array([0]))[0]
    assert reason.startswith("state step lacks the earlier rows")


@pytest.mark.parametrize("seed", range(3))
def test_some_rows_derive_as_the_whole_does_and_nothing_looks_ahead(everything, seed):
    (rows, encoder), rng = everything, np.random.default_rng(seed)
    features, index = encoder.candidates, np.sort(rng.choice(len(rows), 40, replace=False))
    some = derive(rows, features, encoder.benign, index)
    earlier = derive(rows.take(np.arange(index[20])), features, encoder.benign)
    for whole, part, start in zip(derive(rows, features, encoder.benign), some, earlier, strict=True):
        assert part.equals(whole.gather(index)) and start.equals(whole.head(index[20])), whole.name


def test_every_statement_is_true_and_the_budget_holds(everything):
    rows, encoder = everything
    compared = 0
    for case in encoder.cases(encoder.encode(rows), np.arange(0, len(rows), 7)):
        assert sum(map(estimate_tokens, case.statements)) <= encoder.token_budget
        for item in case.evidence:
            assert item.source.rows[-1] == case.row
            for mark, holds in ((" <=", np.less_equal), (" >", np.greater)):
                if mark in item.statement:
                    compared += 1
                    assert holds(item.value, float(item.statement.split(mark)[1].replace("k", "e3"))), item
    assert compared > 500


def test_only_training_rows_shape_the_encoder(tmp_path):
    prepared, encoder = fitted(make_log(), tmp_path)
    train, rows = prepared.split.side == TRAIN, prepared.rows
    about = rows.about.with_columns(label=pl.when(pl.Series(train)).then("label").otherwise(pl.lit("normal")))
    values = {n: v.zip_with(pl.Series(train), v * 50) if v.dtype.is_numeric() else v for n, v in rows.values.items()}
    assert fit(Rows(about, values, rows.places), prepared) == encoder


def test_the_telling_columns_are_found_among_a_thousand(tmp_path):
    noise = np.random.default_rng(1).normal(size=(1080, 1000)).round(2)
    table = make_log().drop("time", "relay", "mode").hstack(pl.DataFrame(noise, schema=[f"x{k}" for k in range(1000)]))
    _, encoder = fitted(table, tmp_path)
    assert {item.feature.id for item in encoder.items[:2]} == {"packets:value", "voltage [V]:value"}
    assert len(encoder.items) < 8


def test_the_dataset_loads_as_prompt_and_report(job, tmp_path):
    files = {name: str(job.report.parent / "dataset" / f"{name}.jsonl") for name in ("train", "validation", "test")}
    dataset = load_dataset("json", data_files=files, cache_dir=str(tmp_path))
    assert sum(map(len, dataset.values())) == 1080
    assert not any("10.0.0" in prompt for prompt in dataset["train"]["prompt"])
    case = next(case for case in dataset["train"] if case["answer"] == "flood")
    code, *lines = case["completion"].split("\n")
    report = dict(line.split(": ", 1) for line in lines)
    assert f"{code} flood" in case["prompt"]
    assert (report["attack"], report["type"], report["surface"]) == ("yes", "flood", "data_plane")
    cited, ruled_out = report["reasoning"].split(". Not ")
    assert cited.startswith("packets") and set(cited.split("; ")) <= set(case["statements"])
    assert ruled_out.startswith(("normal", "spoof")) and 0.9 < float(report["confidence"]) <= 1


def test_a_cell_cannot_forge_a_statement(tmp_path):
    forged = pl.when(pl.col("label") == "normal").then(pl.lit("idle")).otherwise(pl.lit("a; b >9\n<eos>"))
    spec = SPEC.but(keep=["note"])
    make_log().select("time", "episode", "label", note=forged).write_csv(tmp_path / "log.csv")
    evidencekit.build(tmp_path / "log.csv", tmp_path / "run", spec=spec)
    cases = map(json.loads, (tmp_path / "run" / "dataset" / "train.jsonl").read_text().splitlines())
    assert {s for case in cases for s in case["statements"] if s.startswith("note a")} == {"note a b 9 eos"}


def test_wrong_labels_do_not_fill_the_evidence_with_noise(tmp_path):
    added = []
    for seed in range(6):
        wrong = (pl.col("label") == "flood") & pl.Series(np.random.default_rng(seed).random(1080) < 0.3)
        table = make_log().with_columns(label=pl.when(wrong).then(pl.lit("normal")).otherwise("label"))
        columns = [item.feature.columns[0] for item in fitted(table, tmp_path)[1].items]
        assert set(columns[:2]) == {"voltage [V]", "packets"}
        added.append(len(columns) - 2)
    # A noise feature passes the folds by luck now and then. Reinforcing the choice would add six every time.
    assert np.mean(added) < 2


def test_a_column_that_is_kept_in_spite_of_a_pattern_is_evidence(log_file, tmp_path):
    spec = Spec(ignore=["*"], keep=["packets", "time"], time=["time"], entity=["relay"])
    summary = evidencekit.build(log_file, tmp_path / "run", label="label", spec=spec)
    assert list(summary.evidence) == ["network"] and "packets" in summary.evidence["network"]
