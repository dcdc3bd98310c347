"""Runs from a baseline of normal rows."""

import json
import subprocess
import sys

import polars as pl
import pytest
from conftest import make_log

import evidencekit
from evidencekit import InputError


@pytest.fixture
def files(tmp_path):
    """`breaker` never varies in the baseline, and opens on the last row of the new log."""
    normal = make_log(episodes=30).filter(label="normal").with_columns(breaker=0)
    normal.drop("label", "time").write_csv(tmp_path / "normal.csv")
    new = make_log(seed=5, episodes=3).with_columns(breaker=(pl.int_range(pl.len()) == 269).cast(int))
    new.drop("src_ip").with_columns(src_ip=pl.lit("10.0.0.1")).write_csv(tmp_path / "new.csv")
    return tmp_path / "new.csv", tmp_path / "run", tmp_path / "normal.csv"


def test_departures_are_found_located_and_traced_and_never_called_attacks(files):
    new, run, normal = files
    explanations = evidencekit.find_anomalies(new, run, baseline=normal)
    labels = pl.read_csv(new)["label"]
    verdicts = evidencekit.predict(run, new)
    raised = pl.Series([verdict.label == "anomaly" for verdict in verdicts])
    assert raised.filter(labels != "normal").all() and raised.filter(labels == "normal").sum() <= 3
    assert raised[-1] and not any(verdict.attack for verdict in verdicts)
    flood, spoof, breaker = evidencekit.explain(run, new, rows=[31, 65, 270])
    for one, column in ((flood, "packets"), (spoof, "voltage [V]"), (breaker, "breaker")):
        item, importance = one.evidence[0]
        assert item.source.columns == (column,) and item.source.rows == (one.verdict.row,) and importance > 1
    assert str(flood.assets[0]) == "relay north" and "relay north" in flood.action
    for one in explanations:
        assert one.text.startswith("Anomaly") and "attack" not in one.text.lower()
        assert one.to_json()["incident"] and "attacks" not in one.to_ocsf()["finding_info"]
    flood.save(run / "flood.svg")
    assert "packets" in (run / "flood.svg").read_text(encoding="utf-8") and "Anomaly" in flood._repr_html_()
    body = (run / "report.html").read_text(encoding="utf-8").partition("<body")[2]
    assert "attack" not in body.lower() and "timeline" in body


def test_the_command_needs_no_model(files):
    new, run, normal = files
    script = "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules)); "
    script += "from evidencekit.cli import main; main()"
    words = ["run", new, "--baseline", normal, "--out", run]
    done = subprocess.run([sys.executable, "-c", script, *words], capture_output=True, text=True, check=True)
    assert "Anomaly" in done.stdout and done.stdout.endswith("False\n")
    assert json.loads((run / "manifest.json").read_text())["stages"].keys() == {"baseline"}


def test_what_a_baseline_cannot_do_is_refused(files, job, log_file):
    new, run, normal = files
    evidencekit.find_anomalies(new, run, baseline=normal)
    make_log().head(20).write_csv(short := normal.with_name("short.csv"))
    for refused, cause in (
        (lambda: evidencekit.evaluate(run), "has no model"),
        (lambda: evidencekit.explain(run), "give the files"),
        (lambda: evidencekit.explain(run, new, generate=True), "no language model"),
        (lambda: evidencekit.build(log_file, run, label="label", overwrite=True), "another kind of run"),
        (lambda: evidencekit.find_anomalies(new, job.report.parent, baseline=normal), "another kind of run"),
        (lambda: evidencekit.find_anomalies(new, run, baseline=short), "differs in its baseline"),
        (lambda: evidencekit.find_anomalies(new, run, baseline=short, overwrite=True), "takes 50 or more"),
    ):
        with pytest.raises(InputError, match=cause):
            refused()
