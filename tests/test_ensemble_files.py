"""An ensemble's outputs and fingerprints as users save them, and what the builder makes of them."""

import json
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
from made_up_ensemble import CLASSES, MEMBERS, make_outputs

import evidencekit
from evidencekit import InputError
from evidencekit.ensembles import Outputs
from evidencekit.qa_builders.ensemble.baselines import Calls, by_rule
from evidencekit.qa_builders.ensemble.facts import Witnesses, gather
from evidencekit.qa_builders.ensemble.files import find_layout, read_outputs
from evidencekit.qa_builders.ensemble.knowledge import Entry, Knowledge, read_fingerprints
from evidencekit.qa_builders.ensemble.meter import deal_folds, fit_meter
from evidencekit.qa_builders.ensemble.scoring import perform
from evidencekit.qa_builders.ensemble.splits import split_outputs
from evidencekit.readers import read_tables
from evidencekit.tables.splits import TEST, UNUSED
from evidencekit.workflows.ensemble_run import EnsembleRun

FRAME = make_outputs(240)
SHARES = pl.selectors.matches("^(forest|net|svm):")


def read(frame, path, **options):
    frame.write_csv(path / "outputs.csv", **options)
    tables = read_tables(path / "outputs.csv", None)
    return read_outputs(tables, find_layout(tables, {}), labelled=True)


def entry(model, attack="FGSM", confidence=0.5, weak=(), strong=(), **more):
    lists = {"vulnerable_classes": list(weak), "robust_classes": list(strong)}
    return {"model": model, "attack": attack, "accuracy_drop": 0.1, "mean_confidence": confidence, **lists, **more}


@pytest.mark.parametrize(
    "saved",
    [
        FRAME,
        FRAME.rename(lambda name: name if name.startswith("signal") else name.replace(":", "_")),
        FRAME.rename(lambda name: name.replace(":", ": ")).with_columns(pl.col("label").str.to_uppercase()),
        FRAME.with_columns(SHARES * 100),
        FRAME.with_columns(pl.col("perturbation").replace("none", "Clean"), is_sag=pl.col("label") == "sag"),
        FRAME.hstack(FRAME.select("label").to_dummies()),
    ],
    ids=["plain", "underscores", "spaces and capitals", "percent", "other words", "one-hot labels"],
)
def test_saved_forms_read_alike(saved, tmp_path):
    outputs = read(saved, tmp_path, separator=";", decimal_comma=True)
    assert (outputs.members, outputs.classes) == (MEMBERS, CLASSES)
    assert np.hstack(outputs.probabilities) == pytest.approx(FRAME.select(SHARES).to_numpy(), abs=1e-6)
    assert outputs.about.select("label", "perturbation").equals(FRAME.select("label", "perturbation"))
    assert list(outputs.measurements) == ["ripple", "level"]


def test_a_class_name_may_end_in_another(tmp_path):
    names = ["sag", "harmonics", "sag_harmonics"]
    shares = {f"net_{name}": np.eye(3)[at] for at, name in enumerate(names)}
    outputs = read(pl.DataFrame({"label": names, **shares}), tmp_path)
    assert (outputs.members, outputs.classes, outputs.said.tolist()) == (("net",), tuple(names), [[0, 1, 2]])


def test_one_column_is_enough_for_two_classes(tmp_path):
    outputs = read(pl.DataFrame({"label": ["dos", "ok"], "a:dos": [90, 20], "b:ok": [0.4, 1.0]}), tmp_path)
    assert outputs.probabilities[..., outputs.classes.index("dos")] == pytest.approx(np.array([[0.9, 0.2], [0.6, 0]]))


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (FRAME.drop("net:sag"), "no column 'net:sag'"),
        (FRAME.with_columns(SHARES.log()), "not probabilities that add up to 1"),
        (FRAME.with_columns(pl.col("svm:sag").shift()), "'svm:sag' .* is blank in row 1"),
        (FRAME.with_columns(pl.col("label").replace("sag", "dip")), "the label 'dip'"),
        (FRAME.drop(SHARES), "no column of probabilities"),
        (FRAME.drop("label"), "--label"),
        (FRAME.with_columns(pl.lit("high").alias("signal:level")), "has 'high' in row 1"),
        (FRAME.with_columns(split=pl.lit("later")), "is not one of train"),
        (FRAME.with_columns(group=1, split=pl.Series(["train", "test"] * 120)), "rows in two splits"),
        (FRAME.filter(perturbation="none"), "right on every training row"),
        (FRAME.hstack(FRAME.select(y="label").to_dummies()), "'y' are the labels themselves"),
        (FRAME.filter(pl.col("perturbation") != "none"), "add clean rows"),
        (FRAME.head(40), "Only .* labelled rows"),
    ],
)
def test_bad_outputs_are_refused_with_their_cause(frame, words, tmp_path):
    frame.write_csv(tmp_path / "outputs.csv")
    with pytest.raises(InputError, match=words):
        evidencekit.build_ensemble(tmp_path / "outputs.csv", tmp_path / "run")


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ({"model": "net"}, "not a JSON list"),
        ([entry("net", confidence=80)], "entry 1, mean_confidence"),
        ([entry("net"), entry("svm")], "no fingerprint of 'forest' under FGSM"),
        ([entry(name, weak=["dos"]) for name in MEMBERS], "the class 'dos'"),
        ([entry(name) for name in (*MEMBERS, "NET")], "one fingerprint for each"),
    ],
)
def test_bad_fingerprints_are_refused_with_their_cause(entries, words, tmp_path):
    (tmp_path / "prints.json").write_text(json.dumps(entries))
    with pytest.raises(InputError, match=words):
        Knowledge.of(read_fingerprints(tmp_path / "prints.json"), MEMBERS, CLASSES)


def two_signals():
    """On the first, `a` and `b` are unsure of x and `c` says y, which is true. On the second, all are sure of x."""
    said = np.array([[[0.6, 0.4], [0.99, 0.01]], [[0.55, 0.45], [0.98, 0.02]], [[0.48, 0.52], [0.97, 0.03]]])
    about = pl.DataFrame({"source": "f", "row": [1, 2], "label": ["y", "x"], "perturbation": ["PGD", "none"]})
    entries = [entry("a", "PGD", weak="x"), entry("b", "PGD", weak="x"), entry("c", "PGD", strong="y")]
    known = Knowledge.of([Entry(**one) for one in entries], "abc", "xy")
    return Outputs(("a", "b", "c"), ("x", "y"), said, {}, about), Witnesses(known, {}, ["none", "PGD"], [0.98] * 3)


def test_the_evidence_is_what_its_derivation_says():
    outputs, witnesses = two_signals()
    values = {fact.name: fact.values.to_list() for fact in gather(outputs, witnesses).columns}
    assert values["agreement"] == [0.6667, 1] and values["mean confidence"] == [0.5567, 0.98]
    assert values["closest call"] == [0.04, 0.94] and values["c pick"] == ["second", "first"]
    assert values["surest for second"] == ["c", "none"] and values["nearest fingerprint"] == ["PGD", "none"]
    assert values["precedent for second"][0] > 0.5


def test_equation_16_follows_the_member_that_is_robust_on_its_class():
    outputs, witnesses = two_signals()
    calls = by_rule(outputs, outputs, witnesses)
    right = {name: (one.classes == outputs.truth).tolist() for name, one in calls.items()}
    assert right["majority"] == right["confidence_threshold"] == [False, True]
    assert right["equation_16"] == right["oracle"] == right["best_member"] == [True, True]
    assert calls["equation_16"].perturbations.tolist() == ["PGD", "none"]
    assert calls["confidence_threshold"].perturbations.tolist() == ["unknown", "none"]


def test_scores_count_a_found_attack_apart_from_its_type_and_its_action():
    scores = perform(two_signals()[0], Calls(np.array([0, 0]), np.array([0, 1]), np.array(["FGSM", "none"])), [])
    assert (scores.accuracy, scores.detection_rate, scores.false_alarm_rate) == (0.5, 1, 0)
    assert (scores.attack_type, scores.trusted_member, scores.action) == (0.5, 0.5, 0.5)
    assert {name: one.accuracy for name, one in scores.conditions.items()} == {"PGD": 0, "clean": 1}


def test_a_training_row_is_read_by_a_network_that_did_not_see_it():
    rng, everything = np.random.default_rng(0), np.ones(120, bool)
    noise, y, folds = rng.normal(size=(120, 30)), rng.integers(2, size=120), deal_folds(np.arange(120), everything, 0)
    meter = fit_meter(noise, y, 2, folds, everything, 0)
    assert np.mean(meter.read(noise, folds).argmax(axis=1) == y) < 0.7 < np.mean(meter.read(noise).argmax(axis=1) == y)


def test_test_rows_shape_nothing_and_groups_stay_whole(tmp_path):
    frame = make_outputs(400).with_columns(group=pl.int_range(pl.len()) // 4)
    frame = frame.with_columns(split=pl.when(pl.col("group") < 80).then(pl.lit("train")).otherwise(pl.lit("test")))
    other = frame.with_columns(pl.when(split="test").then(pl.col("^signal.*$") + 9).otherwise(pl.col("^signal.*$")))
    for name, rows in {"a": frame, "b": other}.items():
        rows.write_csv(tmp_path / "outputs.csv")
        evidencekit.build_ensemble(tmp_path / "outputs.csv", tmp_path / name)
    for file in ("dataset/train.jsonl", "knowledge.json", "meters.safetensors"):
        assert (tmp_path / "a" / file).read_bytes() == (tmp_path / "b" / file).read_bytes()
    side = EnsembleRun(tmp_path / "a").stored[1].reshape(-1, 4)
    assert (side == side[:, :1]).all() and (side[80:] == TEST).all()
    # The fingerprints' rows are in no split.
    assert np.sum(side == UNUSED) == sum(
        sum(row.values()) for one in EnsembleRun(tmp_path / "a").fingerprints[:2] for row in one.confusion.values()
    ) + len(frame.filter(side.ravel() == UNUSED, perturbation="none"))


def test_a_build_needs_no_tensorflow_and_can_leave_modalities_out(outputs_file, tmp_path):
    script = "import sys; sys.modules.update(tensorflow=None, keras=None); from evidencekit.cli import main; main()"
    words = ["build", "--ensemble", outputs_file, "--out", tmp_path, "--without", "signal", "--without", "weighing"]
    done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    lines = pl.read_ndjson(tmp_path / "dataset/train.jsonl")
    assert set(lines["decision"]) == {"attack", "final_class", "trusted_member"}
    assert lines["prompt"].str.contains("forest pick .*net pick .*svm pick").all()
    assert not lines["prompt"].str.contains("ripple|level|tamper|fit for|weight for").any()


def test_hard_binary_outputs_keep_every_row_and_their_ones_are_intrusions(tmp_path):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=600)
    frame = pl.DataFrame({"label": y * 1.0} | {f"{name}:1.0": y ^ (rng.random(600) < 0.1) for name in MEMBERS})
    frame.write_csv(tmp_path / "oof.csv")
    summary = evidencekit.build_ensemble(tmp_path / "oof.csv", tmp_path / "run", without=["fingerprints", "weighing"])
    assert sum(summary.counts["none"].values()) == 600 and "neighbouring rows" in summary.split
    assert EnsembleRun(tmp_path / "run").built.intrusions == ["1"]


def test_a_rare_class_does_not_cut_a_group_and_a_copy_is_on_one_side(tmp_path):
    rare = FRAME.with_columns(group=pl.int_range(pl.len()) // 4).filter(
        (pl.col("label") != "sag") | (pl.col("group") < 2)
    )
    outputs = read(rare, tmp_path)
    side = split_outputs(outputs, np.zeros(len(outputs), bool), 0).side
    assert rare.with_columns(side=side).group_by("group").agg(pl.col("side").n_unique())["side"].max() == 1
    splits = pl.Series(["train"] * 200 + ["validation"] * 40 + ["test"] * 10)
    outputs = read(pl.concat([FRAME, FRAME.head(10)]).with_columns(split=splits), tmp_path)
    assert split_outputs(outputs, np.zeros(250, bool), 0).side[:11].tolist() == [UNUSED] * 10 + [0]


def test_a_fingerprint_of_clean_signals_is_no_attack():
    entries = [Entry(**entry(member, "Clean", 0.57)) for member in "abc"]
    assert Knowledge.of(entries, "abc", "xy").nearest(two_signals()[0], [1, 1, 1]).tolist() == [-1, -1]


def test_a_measurement_with_an_accountants_minus(tmp_path):
    name = next(column for column in FRAME.columns if column.startswith("signal:"))
    outputs = read(FRAME.with_columns(pl.lit("(0.25)").alias(name)), tmp_path)
    assert set(outputs.measurements[name.removeprefix("signal:")].tolist()) == {-0.25}
