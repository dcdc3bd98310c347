"""The run folder: reuse, invalidation, interruption and moving."""

import json
import shutil
from pathlib import Path

import pytest
from conftest import make_log

import evidencekit
from evidencekit import InputError
from evidencekit.runs import RunFolder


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
    for name in ("dataset/train.jsonl", "adapter/adapter_model.safetensors", "surrogate.json"):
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
