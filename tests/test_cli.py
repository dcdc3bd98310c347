"""The commands and the examples, as a user runs them."""

import inspect
import json
import os
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest
import typer
from conftest import make_log

import evidencekit
from evidencekit.cli.commands import app

EXAMPLES = Path(__file__).parents[1] / "examples"
VERDICT = {"id", "source", "row", "attack", "label", "confidence", "needs_review"}


def command(*words, **environment):
    line = [sys.executable, "-m", "evidencekit", *map(str, words)]
    return subprocess.run(line, capture_output=True, text=True, env=os.environ | environment, check=False)


def test_the_main_job_with_the_default_model(log_file, tmp_path):
    done = command("run", log_file, "--label", "label", "--out", tmp_path, "--steps", 40)
    assert done.returncode == 0, done.stderr
    assert "Warning" not in done.stderr
    for part in ("src_ip: an address", "boosting", "majority", "false alarms", "calibration error", "Why: "):
        assert part in done.stdout
    assert json.loads(command("evaluate", tmp_path, "--json").stdout)["macro_f1"] > 0.95
    assert (tmp_path / "report.html").exists()


def test_the_demo_says_simulated_everywhere(cli, small, tmp_path):
    status, out, _ = cli("demo", "--out", tmp_path, "--episodes", 12, "--steps", 2, "--model", small.model)
    assert status == 0 and "simulated rows" in out and "simulated cases" in out and "(simulated data)" in out
    assert "The data is simulated" in (tmp_path / "report.html").read_text(encoding="utf-8")
    assert json.loads(cli("evaluate", tmp_path, "--json")[1])["simulated"]
    assert json.loads(cli("explain", tmp_path, "--row", 1, "--json")[1])["simulated"]


def test_the_stages_one_by_one_print_the_promised_fields(cli, log_file, small, tmp_path):
    assert cli("build", log_file, "--label", "LABEL", "--out", tmp_path, "--model", small.model)[0] == 0
    assert cli("tune", tmp_path, "--steps", 10)[0] == 0
    evaluation = json.loads(cli("evaluate", tmp_path, log_file, "--json")[1])
    for scores in (evaluation, evaluation["baselines"]["majority"], evaluation["baselines"]["boosting"]):
        assert {"accuracy", "macro_f1", "per_class", "false_alarm_rate", "calibration_error"} <= set(scores)
    verdicts = [json.loads(line) for line in cli("predict", tmp_path, log_file)[1].splitlines()]
    assert len(verdicts) == 1080 and set(verdicts[0]) >= VERDICT
    page = tmp_path / "pages" / "two.html"
    lines = cli("explain", tmp_path, log_file, "--row", 31, "--case", verdicts[0]["id"], "--json", "--report", page)[1]
    first, second = map(json.loads, lines.splitlines())
    assert (first["row"], second["row"], first["label"]) == (31, 1, verdicts[30]["label"]) and page.exists()
    assert set(first) >= VERDICT | {"evidence", "path", "path_agrees", "location", "text"}
    assert set(first["evidence"][0]) >= {"id", "name", "modality", "value", "importance"}


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda text: text, ["--label", "lable"], "no column 'lable'"),
        (lambda text: text.replace("flood", "normal").replace("spoof", "normal"), ["--label", "label"], "one class"),
        (lambda text: "", ["--label", "label"], "is empty"),
        (lambda text: text[:-30], ["--label", "label"], "cut off"),
        (lambda text: text, [], "--label"),
        (lambda text: text, ["--label", "label", "--preset", "tpu"], "no preset 'tpu'"),
        (lambda text: text, ["--label", "label", "--false-alarm-rate", "5"], "not a share"),
    ],
)
def test_bad_input_gets_one_sentence(cli, log_file, tmp_path, change, options, cause):
    (tmp_path / "log.csv").write_text(change(log_file.read_text()))
    status, out, err = cli("run", tmp_path / "log.csv", "--out", tmp_path / "run", *options)
    assert (status, out) == (2, "") and cause in err and len(err.splitlines()) == 1


def test_a_model_that_cannot_be_downloaded_stops_the_run_before_it_builds(log_file, tmp_path):
    done = command("run", log_file, "--label", "label", "--out", tmp_path, "--model", "no/model", HF_HUB_OFFLINE="1")
    assert (
        done.returncode == 2 and "no/model cannot be downloaded" in done.stderr and len(done.stderr.splitlines()) == 1
    )
    assert not (tmp_path / "dataset").exists()


def test_a_model_folder_that_has_moved_is_called_missing_and_can_be_given(cli, log_file, small, tmp_path):
    run, model = tmp_path / "run", shutil.copytree(small.model, tmp_path / "model")
    assert cli("build", log_file, "--label", "label", "--out", run, "--model", model)[0] == 0
    assert cli("tune", run, "--steps", 2)[0] == 0
    moved = model.rename(tmp_path / "moved")
    for words in (("predict", run, log_file), ("evaluate", run), ("explain", run, "--row", 1)):
        status, _, err = cli(*words)
        assert status == 2 and f"The model folder {model} is missing" in err
        assert cli(*words, "--model", moved)[0] == 0


def test_new_data_that_lacks_a_column_is_refused(cli, job, tmp_path):
    make_log().drop("packets").write_csv(tmp_path / "new.csv")
    status, out, err = cli("predict", job.report.parent, tmp_path / "new.csv")
    assert (status, out) == (2, "") and "no column 'packets'" in err


def test_a_cell_cannot_steer_the_terminal(cli, job, tmp_path):
    make_log().with_columns(src_ip=pl.lit("\x1b[2J[bold]x\nNo attack")).write_csv(tmp_path / "new.csv")
    out = cli("explain", job.report.parent, tmp_path / "new.csv", "--row", 31)[1]
    assert "\x1b" not in out and "[bold]x No attack" in out


def test_help_imports_nothing_heavy():
    imported = command("--help", PYTHONPROFILEIMPORTTIME="1").stderr
    assert "typer" in imported and not any(name in imported for name in ("numpy", "polars", "pydantic", "torch"))


def test_each_command_has_the_defaults_of_its_function():
    commands = {}
    for name, one in typer.main.get_command(app).commands.items():
        commands |= {f"{name}_{own}": sub for own, sub in getattr(one, "commands", {}).items()} or {name: one}
    for name, one in commands.items():
        parameters = inspect.signature(getattr(evidencekit, name)).parameters
        for option in (option for option in one.params if option.name in parameters and not option.required):
            default = parameters[option.name].default
            assert option.default == (None if default in ((), inspect.Parameter.empty) else default), (
                name,
                option.name,
            )


def test_the_examples_go_from_a_csv_to_an_explanation(log_file, small, tmp_path, monkeypatch, capsys):
    run, page = tmp_path / "run", tmp_path / "incident.html"
    for script, words, printed in (
        ("build_dataset.py", [log_file, "label", run], "reasoning: "),
        ("fine_tune.py", [run, small.model], "boosting: macro-F1"),
        ("explain_incident.py", [run, log_file, page], "Why: "),
        ("deploy.py", [run, log_file], " flood "),
    ):
        monkeypatch.setattr(sys, "argv", [script, *map(str, words)])
        runpy.run_path(str(EXAMPLES / script))
        assert printed in capsys.readouterr().out
    assert page.exists()
