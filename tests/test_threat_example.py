"""The shipped ensemble under a reasoner, made by the example. Its model is tiny, so its skill is not tested."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import evidencekit
from evidencekit import InputError
from evidencekit.classifiers.power_quality.ensemble import SHIPPED, load_ensemble
from evidencekit.classifiers.power_quality.recorders import as_recorded
from evidencekit.classifiers.power_quality.residue import measure_residue
from evidencekit.classifiers.power_quality.signals import generate

RECORDING = {"rate": 3200, "frequency": 50, "nominal_peak": 1}


@pytest.fixture(scope="module")
def example(tmp_path_factory, small_reasoner):
    folder, script = tmp_path_factory.mktemp("example"), Path(__file__).parents[1] / "examples/threat_report.py"
    words = [folder, "--signals", "8", "--preset", "quick", "--model", small_reasoner.model]
    done = subprocess.run([sys.executable, script, *words], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return folder


def test_the_example_ends_in_a_page_with_its_picture_and_paths(example):
    page = (example / "report.html").read_text()
    assert all(
        part in page for part in ("data:image/png;base64,", "What the members said", "simulated", "decision tree")
    )


def test_the_test_split_has_equal_conditions_at_their_budgets_and_signals_of_its_own(example):
    rows = pl.read_csv(example / "outputs/outputs.csv", infer_schema_length=None)
    assert (
        rows["group"].is_unique().all() and not rows.filter(pl.col("noise").str.contains("sign"), split="train").height
    )
    test = rows.filter(split="test")
    attacked = test.drop_nulls("target").group_by("perturbation", pl.col("target") == "all").len()
    assert attacked["len"].to_list() == [8] * 8 and len(test.filter(distortion=0, perturbation="none")) == 16
    assert test.filter(perturbation="FGSM")["distortion"].to_numpy() == pytest.approx(0.05, rel=0.02)
    assert test.filter(noise="Gaussian noise at 0.1")["distortion"].to_numpy() == pytest.approx(0.1, rel=0.15)


def test_tensorflow_stays_out_of_the_process_that_reasons(example, tmp_path):
    np.save(tmp_path / "waves.npy", np.vstack([np.load(example / "recording.npy"), np.zeros(640) + 1e-3]))
    script = (
        "import sys; from evidencekit.cli import main\ntry: main()\nfinally: assert 'tensorflow' not in sys.modules"
    )
    words = ["pq", "classify", tmp_path / "waves.npy", "--rate", "3200", "--nominal-peak", "1"]
    done = subprocess.run(
        [sys.executable, "-c", script, *words, "--reasoner", example / "reasoner"],
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    here = evidencekit.pq_classify(tmp_path / "waves.npy", **RECORDING, ensemble=load_ensemble())
    # Only one of the two processes may use oneDNN, which moves the last digit.
    sure = [[member["confidence"] for member in line["members"].values()] for line in lines]
    assert np.array(sure) == pytest.approx(here.probabilities.max(axis=2).T, abs=1e-3)
    assert [line["threat"] is None for line in lines] == [False, False, False, True]
    assert {"attack", "label", "trusted_member", "severity", "action", "recent"} <= lines[0]["threat"].keys()


def test_a_reasoner_refuses_an_ensemble_that_it_was_not_built_for(example, reasoner_run, tmp_path):
    other = shutil.copytree(SHIPPED, tmp_path / "other")
    shutil.copy(other / "members/tcn.keras", other / "members/mstan.keras")
    (other / "manifest.json").write_text(json.dumps({"format": 1, "settings": {}, "stages": {"ensemble": {}}}))
    with pytest.raises(InputError, match="build a reasoner for this one"):
        evidencekit.pq_classify(example / "recording.npy", reasoner=example / "reasoner", ensemble=other)
    with pytest.raises(InputError, match="other members or classes"):
        evidencekit.pq_classify(example / "recording.npy", reasoner=reasoner_run)
    with pytest.raises(InputError, match="need a reasoner"):
        evidencekit.pq_classify(example / "recording.npy", report=tmp_path / "page.html")


def test_the_residue_is_the_perturbation_whatever_the_wave():
    rng, wave = np.random.default_rng(0), np.sin(2 * np.pi * np.arange(640) / 64)
    waves = np.array([wave, 0.3 * wave, wave + 0.1 * np.sin(2 * np.pi * 5 * np.arange(640) / 64)])
    noise = 0.05 * waves.std(axis=1, keepdims=True) * rng.standard_normal(waves.shape)
    signs = 0.05 * waves.std(axis=1, keepdims=True) * np.sign(noise)
    clean, noisy, signed = (measure_residue(waves + added) for added in (0, noise, signs))
    assert clean["residue"].max() < 0.2
    assert np.r_[noisy["residue"], signed["residue"]] == pytest.approx(5 * (54 / 64) ** 0.5, rel=0.1)
    assert signed["peakedness"].max() < 2 < noisy["peakedness"].min()


def test_a_recorder_leaves_the_class_as_it_was():
    signals, ensemble = generate(10), load_ensemble()
    recorded = as_recorded(signals, np.random.default_rng(0))
    assert np.mean(ensemble.probabilities(recorded.x).mean(axis=0).argmax(axis=1) == signals.y) > 0.9
    assert (np.abs(recorded.x - signals.x).max(axis=1) > 1e-3).mean() > 0.8
