"""Run folders that a release stored still open whole.

format-1.zip holds a run with labels and one without, their tiny base model, and their verdicts on new.csv.
Commit 7ac47e6 made them. format-1-reasoner.zip holds the same for a reasoner over an ensemble, and
format-1-classifiers.zip for a robustness audit and a PMU run. format-1-fusion.zip holds a fusion run over streams, and
the state that `watch` at commit bbe58db kept after 20 rows of new.csv.
"""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest

import evidencekit


@pytest.fixture
def stored(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("verdicts.json").read_text())


def test_a_tuned_run_of_format_1(stored):
    before = {file: file.read_bytes() for file in Path("labelled").rglob("*") if file.is_file()}
    detector = evidencekit.Detector("labelled", model="model")
    verdicts = evidencekit.predict(detector, "new.csv")
    assert [[v.label, pytest.approx(v.confidence, abs=1e-3)] for v in verdicts] == stored["labelled"]
    assert evidencekit.evaluate(detector).macro_f1 > 0.9
    explanations = evidencekit.explain(detector, "new.csv", report="page.html")
    assert {one.verdict.label for one in explanations} == {"flood", "spoof"}
    assert all(one.path_agrees and one.layers.any() for one in explanations)
    assert all(file.read_bytes() == content for file, content in before.items())


def test_a_baseline_run_of_format_1(stored):
    verdicts = evidencekit.predict("unlabelled", "new.csv")
    assert {verdicts[at].label for at in (pl.read_csv("new.csv")["label"] != "normal").arg_true()} == {"anomaly"}
    pairs = zip(verdicts, stored["unlabelled"], strict=True)
    assert all(v.probabilities[label] == pytest.approx(share, abs=0.01) for v, (label, share) in pairs)
    assert evidencekit.explain("unlabelled", "new.csv")[0].text.startswith("Anomaly")


def test_a_reasoner_of_format_1(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("format-1-reasoner.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    reasoner = evidencekit.EnsembleReasoner("run", model="model")
    verdicts = evidencekit.predict(reasoner, "new.csv")
    found = [[v.perturbation, v.label, v.trusted, pytest.approx(v.confidence, abs=1e-3)] for v in verdicts]
    assert found == json.loads(Path("verdicts.json").read_text())
    assert evidencekit.evaluate(reasoner).accuracy > 0.9
    assert evidencekit.explain(reasoner, "new.csv", top=1, report="page.html")[0].verdict.perturbation == "PGD"


def test_an_audit_and_a_pmu_run_of_format_1(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("format-1-classifiers.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)
    stored = json.loads(Path("verdicts.json").read_text())
    said = evidencekit.outputs("audit", "new.csv")["squeezing:tamper"]
    assert said.to_list() == pytest.approx(stored["audit"], abs=1e-3)
    settings = {"trials": 1, "poison": 0, "steps": 150, "defences": "squeezing", "epsilon": 0.3}
    assert evidencekit.robustness("table.csv", "audit", label="label", **settings).exploited[0].column == "load"
    assert [verdict.label for verdict in evidencekit.pmu_classify("pmu", "events")] == stored["pmu"]


def test_a_fusion_run_and_a_state_of_watch_of_format_1(stored):
    shutil.unpack_archive(Path(__file__).with_name("format-1-fusion.zip"))
    found = [[v.label, v.confidence, v.outlook.risk] for v in evidencekit.fusion_predict("fusion", "site")]
    assert found == [pytest.approx(one, abs=1e-3) for one in json.loads(Path("fused.json").read_text())]
    followed = list(evidencekit.watch("unlabelled", "new.csv", once=True, state="watch.state"))
    assert [(v.row, v.label) for v in followed] == [
        (v.row, v.label) for v in evidencekit.predict("unlabelled", "new.csv")[20:]
    ]
