"""Equations 13 to 19 on numbers small enough to check by eye, and whole explanations on a tuned run."""

import json
import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from conftest import make_log

import evidencekit
from evidencekit.explainers.alignment import HeatFeature, aggregate, align, reconstruct, smooth
from evidencekit.explainers.faithfulness import fidelity
from evidencekit.explainers.surrogate import fit_tree

FIRST, SECOND = (HeatFeature("attention", 1, 2, name, name, "network") for name in ("packets", "flows"))


def test_alignment_is_the_mean_over_an_items_tokens():
    tokens = np.array([[9, 1, 3, 9, 5], [9, 2, 6, 9, 7]])
    assert align(tokens, [(1, 3), (4, 5)], items=3).tolist() == [[2, 5, 0], [4, 7, 0]]


def test_aggregation_is_the_weighted_mean_of_a_modality():
    assert aggregate(np.array([[1.0, 10, 3]]), np.array([0, 1, 0]), [1, 2]).tolist() == [[2, 20]]


def test_smoothing_does_not_fade_the_end_layers():
    assert smooth(np.array([[3.0], [0], [6], [0]]))[:, 0].tolist() == [1.5, 3, 2, 3]


def test_reconstruction_shares_a_modality_among_its_items():
    aligned, modality = np.array([[1.0, 0, 3], [1, 0, 3]]), np.array([0, 1, 0])
    assert reconstruct(np.array([[4.0, 7], [2, 7]]), aligned, modality).tolist() == [[2, 7, 6], [1, 7, 3]]


@pytest.mark.parametrize("scale", [0.1, 1, 1e6])
def test_every_printed_comparison_is_true_and_the_tree_keeps_its_fit(scale):
    x = scale * (1 + np.random.default_rng(0).random((200, 2)) / 1000)
    cases = [{FIRST: a, SECOND: b} for a, b in x.tolist()]
    verdicts = np.where((x > scale * 1.0005).all(axis=1), "flood", "normal").tolist()
    tree = fit_tree(cases, verdicts, np.ones(200), seed=0)
    assert [tree.follow(case)[1] for case in cases] == verdicts
    for step in (step for case in cases for step in tree.follow(case)[0]):
        value, operator, threshold = re.search(r"is (\S+) (<=|>) (\S+)$", step.text).groups()
        assert (float(value) <= float(threshold)) == (operator == "<=") and float(threshold) == step.threshold


def test_fidelity_counts_cases_and_prompts_apart():
    agreement = fidelity(["normal", "flood"], ["normal", "normal"], np.array([9, 1]))
    assert (agreement.cases, agreement.prompts, agreement.macro_f1) == pytest.approx((0.9, 0.5, 9 / 19))


def test_the_cause_of_each_attack_ranks_first_and_is_located(detector, log_file):
    flood, spoof = evidencekit.explain(detector, log_file, rows=[31, 65])
    for explanation, label, column, relay in (
        (flood, "flood", "packets", "north"),
        (spoof, "spoof", "voltage [V]", "south"),
    ):
        item, importance = explanation.evidence[0]
        assert (explanation.verdict.label, item.source.columns) == (label, (column,)) and importance > 1
        assert explanation.case.location == {"relay": relay, "src_ip": "10.0.0.66"}
        assert f"{item.name} is {item.reading} (usually {item.usual_reading})" in explanation.text
        assert explanation.path_agrees and explanation.path


def test_importance_is_the_fall_in_log_odds_when_the_cell_is_put_right(detector, log_file, tmp_path):
    [explanation] = evidencekit.explain(detector, log_file, rows=[31])
    item, importance = explanation.evidence[0]
    assert item.id == "packets:value"
    lines = log_file.read_text().splitlines()
    lines[31] = lines[31].replace(f",{item.value},", f",{item.usual},")
    (tmp_path / "mended.csv").write_text("\n".join(lines))
    before, after = explanation.verdict, evidencekit.predict(detector, tmp_path / "mended.csv")[30]
    odds = [np.log(p / (1 - p)) for p in (before.confidence, after.probabilities["flood"])]
    assert importance == pytest.approx(odds[0] - odds[1], abs=1e-3)


def test_an_outlier_that_the_prompt_calls_typical_is_named(detector, tmp_path):
    make_log().head(1).with_columns(packets=pl.lit(0.0)).write_csv(tmp_path / "quiet.csv")
    [explanation] = evidencekit.explain(detector, tmp_path / "quiet.csv", rows=[1])
    assert "network typical" in explanation.case.statements
    assert "Outside their benign range but not in the prompt: packets." in explanation.text


def test_a_path_that_ends_elsewhere_is_not_offered_as_the_reason(job):
    astray = replace(job.explanations[0], path_label="normal")
    assert not json.loads(json.dumps(astray.to_json()))["path_agrees"]
    assert "does not explain this verdict" in astray.text and "agrees" not in astray.text
