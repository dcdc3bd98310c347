"""The run folder: reuse, invalidation, interruption and moving."""

import json
import os
import shutil
from pathlib import Path

import pytest
from conftest import make_log

import evidencekit
from evidencekit import InputError
from evidencekit.runs import RunFolder
from evidencekit.tables.spec import Label, Spec


@pytest.fixture
def copy(job, tmp_path):
    return Path(shutil.copytree(job.report.parent, tmp_path / "moved [1]"))


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file() and path.suffix != ".html"}


def test_the_same_command_reuses_every_stage(copy, job, log_file, small):
    before = stamps(copy)
    assert evidencekit.run(log_file, copy, label="label", preset=small).evaluation == job.evaluation
    assert stamps(copy) == before


def test_a_moved_run_gives_the_same_verdicts_whatever_its_spec_file_says(copy, detector, log_file):
    (copy / "spec.toml").write_text("edited, and not yet passed back")
    moved, original = (evidencekit.predict(run, log_file) for run in (copy, detector))
    assert [verdict.confidence for verdict in moved] == pytest.approx([v.confidence for v in original], abs=1e-5)


def test_the_same_seed_gives_the_same_dataset_and_adapter(job, log_file, small, tmp_path):
    evidencekit.run(log_file, tmp_path, label="label", preset=small)
    for name in ("dataset/train.jsonl", "adapter/adapter_model.safetensors", "heads.safetensors", "explainer.json"):
        assert (tmp_path / name).read_bytes() == (job.report.parent / name).read_bytes()


def test_a_run_is_not_overwritten_unasked_and_a_change_invalidates_what_follows(copy, log_file):
    before = stamps(copy)
    with pytest.raises(InputError, match=r"differs in its seed.*--overwrite"):
        evidencekit.build(log_file, copy, label="label", seed=1, preset="quick")
    with pytest.raises(InputError, match="differs in its steps"):
        evidencekit.tune(copy, steps=5)
    assert stamps(copy) == before
    evidencekit.build(log_file, copy, label="label", seed=1, overwrite=True)
    assert list(RunFolder(copy).stages()) == ["build"]
    assert not (copy / "adapter").exists() and not (copy / "report.html").exists()
    with pytest.raises(InputError, match="no tuned model yet"):
        evidencekit.predict(copy, log_file)


def test_an_interrupted_stage_loses_nothing(copy):
    def interrupted(scratch):
        (scratch / "tuning.json").write_text("half")
        raise KeyboardInterrupt

    before = {path: stamp for path, stamp in stamps(copy).items() if path.name != ".lock"}
    with pytest.raises(KeyboardInterrupt):
        RunFolder(copy).ensure("tune", {}, interrupted, overwrite=True)
    assert {path: stamp for path, stamp in stamps(copy).items() if path.name != ".lock"} == before


def test_a_users_own_files_are_never_replaced(log_file, tmp_path):
    (tmp_path / "spec.toml").write_text("# mine")
    with pytest.raises(InputError, match=r"is not a run and already has spec\.toml"):
        evidencekit.build(log_file, tmp_path, label="label", overwrite=True)
    assert (tmp_path / "spec.toml").read_text() == "# mine"


def test_a_run_inside_the_data_folder_is_not_read_as_data(tmp_path):
    make_log().write_csv(tmp_path / "log.csv")
    assert [evidencekit.build(tmp_path, tmp_path / "run", label="label").rows for _ in range(2)] == [1080, 1080]


def test_a_run_holds_no_pickle_and_records_its_inputs(job, log_file):
    folder = job.report.parent
    kinds = {path.suffix for path in folder.rglob("*") if path.is_file()}
    assert kinds <= {"", ".json", ".jsonl", ".parquet", ".safetensors", ".toml", ".html", ".md"}
    manifest = json.loads((folder / "manifest.json").read_text())
    assert manifest["format"] == 1 and manifest["stages"]["build"]["inputs"]["data"][0][0] == str(log_file)


def test_a_later_format_is_refused(copy):
    (copy / "manifest.json").write_text('{"format": 99, "stages": {}}')
    with pytest.raises(InputError, match="later version"):
        evidencekit.Detector(copy)


def test_a_missing_spec_is_written_again_and_another_missing_file_costs_no_adapter(copy, log_file):
    spec = (copy / "spec.toml").read_text()
    (copy / "spec.toml").unlink()
    evidencekit.build(log_file, copy, label="label", preset="quick")
    assert (copy / "spec.toml").read_text() == spec
    shutil.rmtree(copy / "dataset")
    with pytest.raises(InputError, match=r"dataset is missing.*--overwrite"):
        evidencekit.build(log_file, copy, label="label", preset="quick")
    assert (copy / "adapter").exists() and "tune" in RunFolder(copy).stages()


def test_a_refused_or_idle_command_leaves_the_settings_and_a_new_build_clears_the_budget(copy, log_file, small):
    with pytest.raises(InputError, match="differs in its steps"):
        evidencekit.run(log_file, copy, label="label", preset=small, steps=11)
    evidencekit.build(log_file, copy, label="label", preset="quick")
    assert evidencekit.tune(copy, false_alarm_rate=0.01).preset == small
    evidencekit.build(log_file, copy, label="label", overwrite=True)
    assert RunFolder(copy).setting("false_alarm_rate", float) is None


def test_the_same_file_by_another_path_and_the_runs_own_spec_reuse_the_run(copy, job, log_file, small, tmp_path):
    before = stamps(copy)
    assert (
        evidencekit.build(shutil.copy(log_file, tmp_path / "x.csv"), copy, label="label", preset=small) == job.summary
    )
    assert evidencekit.build(log_file, copy, spec=copy / "spec.toml") == job.summary
    assert stamps(copy) == before
    (copy / "spec.toml").write_text((copy / "spec.toml").read_text().replace("token_budget = 48", "token_budget = 40"))
    with pytest.raises(InputError, match="differs in its spec"):
        evidencekit.build(log_file, copy, spec=copy / "spec.toml")


def test_a_renamed_file_is_other_data_where_its_name_is_its_label(tmp_path):
    for name in ("normal", "flood"):
        make_log().filter(label=name).drop("label").write_csv(tmp_path / f"{name}.csv")
    spec = Spec(label=Label(origin="file"))
    evidencekit.build([tmp_path / "normal.csv", tmp_path / "flood.csv"], tmp_path / "run", spec=spec)
    renamed = (tmp_path / "flood.csv").rename(tmp_path / "scan.csv")
    with pytest.raises(InputError, match="differs in its data"):
        evidencekit.build([tmp_path / "normal.csv", renamed], tmp_path / "run", spec=spec)


def test_figures_made_under_another_budget_are_neither_shown_nor_kept(copy, tmp_path):
    def shows_figures(**options):
        evidencekit.explain(copy, rows=[1], report=tmp_path / "page.html", **options)
        return "On the test split" in (tmp_path / "page.html").read_text(encoding="utf-8")

    assert shows_figures() and not shows_figures(false_alarm_rate=0.01)
    evidencekit.tune(copy, false_alarm_rate=0.01)
    assert not (copy / "report.html").exists() and not (copy / "evaluation.json").exists() and not shows_figures()
    assert evidencekit.evaluate(copy).false_alarm_budget == 0.01 and shows_figures()


@pytest.mark.parametrize("name", ["adapter/adapter_model.safetensors", "adapter/adapter_config.json", "rows.parquet"])
def test_a_cut_off_or_missing_file_is_named(copy, name):
    (copy / name).write_bytes((copy / name).read_bytes()[:100])
    with pytest.raises(InputError, match=rf"{name.split('/')[0]} is.* damaged"):
        evidencekit.evaluate(copy, full=True)
    (copy / name).unlink()
    with pytest.raises(InputError, match=f"{Path(name).name} is missing"):
        evidencekit.evaluate(copy, full=True)


def test_a_read_only_run_is_evaluated_and_explained_in_memory(copy, job, monkeypatch):
    for name in ("evaluation.json", "heads.safetensors", "explainer.json"):
        (copy / name).unlink()
    # Permissions would not bind a test that runs as root.
    access, before = os.access, stamps(copy)
    monkeypatch.setattr(os, "access", lambda path, *rest, **more: path != copy and access(path, *rest, **more))
    assert evidencekit.evaluate(copy).confusion == job.evaluation.confusion
    assert evidencekit.explain(copy)[0].text == job.explanations[0].text
    assert stamps(copy) == before


def test_the_adapter_is_as_readable_as_the_rest(job):
    assert (job.report.parent / "adapter/adapter_model.safetensors").stat().st_mode == job.report.stat().st_mode
