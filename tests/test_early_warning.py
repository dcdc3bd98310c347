"""The vote and the risk score, and their use by `watch` on every kind of run."""

import json
import math
import shutil

import numpy as np
import polars as pl
import pytest
from conftest import make_log
from made_up_ensemble import make_outputs

import evidencekit
from evidencekit.early_warning import Outlook, confidence_weighted_vote, outlooks, risk_scores

LABELS, THREATS = ["normal", "fault", "dos", "scan"], [False, False, True, True]
ODDS = np.random.default_rng(0).dirichlet(np.full(4, 0.3), 30)


def test_the_vote_is_equation_5():
    last = ODDS[-5:]
    weights = [math.exp(max(one)) / sum(math.exp(max(other)) for other in last) for one in last]
    assert confidence_weighted_vote(ODDS)[-1] == pytest.approx(weights @ last)


def test_risk_follows_the_likeliest_threat_and_no_fault():
    odds = np.array([[0, 1, 0, 0], [0.1, 0, 0.5, 0.4], [0, 0, 0, 1]])
    assert risk_scores(odds, THREATS) == pytest.approx([0, 0.15, 0.405])
    assert [Outlook(risk, "", 1).level for risk in (0.6, 0.61, 0.85, 0.86)] == [
        "none",
        "warning",
        "warning",
        "critical",
    ]


def test_going_on_from_earlier_windows_equals_the_whole():
    whole = outlooks(ODDS, LABELS, THREATS)
    assert outlooks(ODDS[13:], LABELS, THREATS, 4, whole[16].risk) == whole[17:]


def test_watch_gives_each_entity_its_own_risk_across_a_restart(detector, tmp_path):
    log, file, given = make_log(3, 1), tmp_path / "log.csv", []
    for rows in (20, 21, 90):
        log.head(rows).write_csv(file)
        given += evidencekit.watch(detector, file, once=True, state=tmp_path / "state")
    labels, attacks = detector.decision.labels, detector.decision.attacks
    for rows in log.with_row_index().group_by(detector.spec.entity).agg("index")["index"]:
        odds = np.array([[given[at].probabilities[name] for name in labels] for at in rows])
        assert [given[at].outlook for at in rows] == outlooks(odds, labels, attacks)
    flooded = [one.outlook.level for one in given[0::3]]
    assert flooded[:7] == ["none"] * 7 and flooded[14] == "critical" and given[42].outlook.label == "flood"
    assert {one.outlook.level for one in given[2::3]} == {"none"}


def test_level_prints_only_the_rows_at_risk(detector, tmp_path, cli):
    make_log(3, 1).write_csv(file := tmp_path / "log.csv")
    _, out, _ = cli("watch", detector.folder.path, file, "--once", "--state", tmp_path / "state", "--level", "critical")
    lines = list(map(json.loads, out.splitlines()))
    assert 6 <= len(lines) <= 10 and all(line["risk"] > 0.85 and line["vote"]["label"] != "normal" for line in lines)


def test_normal_rows_raise_no_risk_against_a_baseline(tmp_path):
    make_log().filter(pl.col("label") == "normal").drop("label", "src_ip").write_csv(tmp_path / "usual.csv")
    (log := make_log(3, 1)).write_csv(file := tmp_path / "log.csv")
    evidencekit.find_anomalies(file, tmp_path / "run", baseline=tmp_path / "usual.csv")
    levels = [one.outlook.level for one in evidencekit.watch(tmp_path / "run", file, once=True)]
    assert set(levels[2::3]) == {"none"} and (log["label"][42], levels[42]) == ("flood", "critical")


def test_perturbed_signals_raise_the_risk_of_an_ensemble(reasoner_run, tmp_path):
    outputs, run = make_outputs(), shutil.copytree(reasoner_run.folder.path, tmp_path / "run")
    harmless = outputs.filter(pl.col("perturbation") == "none", ~pl.col("label").is_in(reasoner_run.built.intrusions))
    pl.concat([harmless.head(10), outputs.filter(pl.col("perturbation") == "PGD").head(10)]).write_csv(
        tmp_path / "log.csv"
    )
    found = [one.outlook for one in evidencekit.watch(run, tmp_path / "log.csv", once=True)]
    assert {one.level for one in found[:10]} == {"none"} and (found[-1].level, found[-1].label) == ("critical", "PGD")
