"""Runs from a baseline of normal rows."""

import json
import subprocess
import sys

import numpy as np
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


def readings(seed, rows, columns=40):
    values = np.random.default_rng(seed).normal(100, 5, (rows, columns)).round(2)
    return pl.DataFrame(values, schema=[f"sensor_{at}" for at in range(columns)])


def anomalous(tmp_path, normal, new):
    normal.write_csv(tmp_path / "normal.csv")
    new.write_csv(tmp_path / "new.csv")
    evidencekit.find_anomalies(tmp_path / "new.csv", tmp_path / "run", baseline=tmp_path / "normal.csv")
    return [one.row for one in evidencekit.predict(tmp_path / "run", tmp_path / "new.csv") if one.label == "anomaly"]


def test_one_changed_column_is_an_anomaly_among_many_noisy_ones_and_is_the_one_cited(tmp_path):
    normal, new = (readings(*size).with_columns(setting=50, mode=pl.lit("auto")) for size in ((0, 800), (1, 100)))
    changes = {10: ("sensor_3", 140), 20: ("sensor_4", 60), 30: ("setting", 51), 40: ("mode", "manual")}
    changes[50] = "sensor_5", None
    for row, (column, value) in changes.items():
        new[row - 1, column] = value
    assert anomalous(tmp_path, normal, new) == list(changes)
    *explained, quiet = evidencekit.explain(tmp_path / "run", tmp_path / "new.csv", rows=[*changes, 1])
    assert [one.evidence[0][0].source.columns[0] for one in explained] == [column for column, _ in changes.values()]
    assert "Why" not in quiet.text and "Against" not in quiet.text


@pytest.mark.parametrize("at", [50, 150, 250, 350])
def test_a_rare_state_anywhere_in_the_baseline_is_normal_and_hides_nothing(tmp_path, at):
    normal, new = readings(0, 1600, 6), readings(1, 100, 6)
    for column in ("sensor_0", "sensor_2"):
        normal[[at, at + 1, at + 2], column] = 0
    new = pl.concat([normal[at], new])
    # One column is far out, and one has a value that the baseline has only beside another.
    new[10, "sensor_1"], new[20, "sensor_0"] = 150, 0
    new[20, "sensor_2"] = 112
    assert anomalous(tmp_path, normal, new) == [11, 21]


@pytest.mark.parametrize("seed", range(3))
def test_a_small_baseline_keeps_near_the_stated_rate(tmp_path, seed):
    assert len(anomalous(tmp_path, readings(seed, 60, 6), readings(9, 2000, 6))) <= 20


def test_a_flag_of_attacks_is_no_evidence(tmp_path):
    normal, new = readings(0, 400, 3).with_columns(ATT_FLAG=0), readings(1, 50, 3).with_columns(ATT_FLAG=1)
    assert anomalous(tmp_path, normal, new) == []
