"""The PMU pipeline's stages, and a small run of all of it."""

import json
import shutil

import numpy as np
import polars as pl
import pytest
from scipy import integrate, optimize, stats

import evidencekit
from evidencekit.classifiers.pmu import scenarios
from evidencekit.classifiers.pmu.features import as_floats, denoised, fit_denoiser, segmented
from evidencekit.classifiers.pmu.images import draw
from evidencekit.classifiers.pmu.networks import balanced
from evidencekit.classifiers.pmu.statistics import eleven_statistics, inliers, posterior_median, wavelet_denoised
from evidencekit.classifiers.pmu.swing import simulate


def test_the_eleven_statistics():
    x = np.array([1.0, 1, 4, 9, 0])
    rms = np.sqrt(99 / 5)
    wanted = [3, x.std(), stats.skew(x), stats.kurtosis(x, fisher=False), 9, rms, 9 / rms, rms / 3, 3, 9 / 1.4**2, 99]
    assert eleven_statistics(np.array([x, 0 * x])) == pytest.approx(np.array([wanted, [0] * 11]))


@pytest.mark.parametrize(("z", "weight"), [(1.0, 0.3), (3.0, 0.3), (3.0, 0.9), (6.0, 0.01)])
def test_the_posterior_median_is_that_of_its_prior(z, weight):
    def joint(mean):
        prior = 1 - abs(mean) * stats.norm.sf(abs(mean)) / stats.norm.pdf(mean)
        return weight * prior / np.sqrt(2 * np.pi) * stats.norm.pdf(z - mean)

    half = (integrate.quad(joint, -15, 20, points=[0, z])[0] + (1 - weight) * stats.norm.pdf(z)) / 2

    def excess(mean):
        return integrate.quad(joint, mean, 20)[0] - half

    wanted = optimize.brentq(excess, 0, z) if excess(0) > 0 else 0
    assert posterior_median(np.array([z, -z]), weight) == pytest.approx([wanted, -wanted], abs=2e-3)


def test_wavelets_take_off_noise_keep_a_spike_and_treat_each_event_alone():
    clean = np.zeros((3, 15, 40))
    clean[:, 7] = 30
    noisy = clean + np.random.default_rng(0).normal(size=clean.shape)
    found = wavelet_denoised(noisy)
    assert np.mean((found - clean)[:, 10:] ** 2) < 0.75 and np.median(found[:, 7]) == pytest.approx(30, abs=1.5)
    assert wavelet_denoised(noisy[1:2]) == pytest.approx(found[1:2])


def test_an_outlier_is_judged_within_its_class_and_smote_evens_the_classes():
    y = np.repeat([0, 1], [60, 8])
    x = np.random.default_rng(0).normal(size=(68, 3, 10)) + 20 * y[:, None, None]
    x[5] += 20
    assert not inliers(x, y)[5] and inliers(x, y).sum() >= 65
    more, labels = balanced(x, y, 0)
    assert np.bincount(labels).tolist() == [60, 60] and more[labels == 1].min() >= x[y == 1].min()


def test_the_denoiser_denoises_events_that_it_never_saw_and_five_colours_are_left():
    images = np.array([draw(event).image for _, event in simulate(3, 0)])
    noisy = (images + np.random.default_rng(0).normal(0, 12, images.shape)).clip(0, 255).astype(np.uint8)
    cleaned = denoised(fit_denoiser(12 / 255, 200, 0), noisy)
    assert np.mean((cleaned - as_floats(images)) ** 2) < 0.6 * np.mean((as_floats(noisy) - as_floats(images)) ** 2)
    assert [len(np.unique(image.reshape(-1, 3), axis=0)) for image in segmented(cleaned)] == [5, 5, 5]


def test_from_folders_of_events_to_verdicts_and_a_reasoner(tmp_path, cli, monkeypatch, small_reasoner):
    data, run = tmp_path / "events", tmp_path / "run"
    assert cli("pmu", "simulate", "--out", data, "--events", 60, "--images")[0] == 0
    assert "'motor_off' has 2 events" in cli("pmu", "train", data, "--out", run)[2]
    shutil.rmtree(data / "motor_off")
    shutil.copy(next((data / "fault").iterdir()), data / "fault/copy.png")
    fitted, fit = [], scenarios.Study.fit
    monkeypatch.setattr(scenarios.Study, "fit", lambda self, rows, seed: fitted.append(rows) or fit(self, rows, seed))
    words = "pmu", "train", data, "--out", run, "--folds", 2, "--effort", 0.2, "--epsilon", 32
    status, printed, _ = cli(*words)
    assert status == 0 and "58 simulated events" in printed and "Copies of other events are left out (1)" in printed
    found = json.loads(cli(*words, "--json")[1])
    assert sorted([*fitted[0], *fitted[1]]) == fitted[2].tolist() == list(range(58)) and len(fitted) == 3
    assert (
        found["scores"]["plain"]["clean"]["accuracy"] > 0.9 and found["scores"]["retrained"]["BIM"]["accuracy"] > 0.85
    )
    assert found["substitute"]["BIM"] < found["substitute"]["clean"]
    assert "simulated events" in " ".join((run / "report.html").read_text().split())

    new = tmp_path / "new"
    evidencekit.pmu_simulate(new, events=8, seed=1)
    table = pl.read_csv(min((new / "fault").iterdir()))
    table[:20].write_csv(new / "calm.csv")
    table.select("^time.*$", "^.*voltage.*$").write_csv(new / "volts.csv")
    verdicts = {line["source"]: line for line in map(json.loads, cli("pmu", "classify", run, new)[1].splitlines())}
    assert verdicts.pop(str(new / "calm.csv"))["label"] == "none"
    volts = verdicts.pop(str(new / "volts.csv"))
    assert (
        "the recording has no frequency" in volts["review"] and volts["trained_on_simulated"] and not volts["simulated"]
    )
    assert sum(f"/{line['label']}/" in source for source, line in verdicts.items()) >= 6

    evidencekit.build_ensemble(run / "for-reasoner/outputs.csv", tmp_path / "reasoner", preset=small_reasoner)
    evidencekit.tune(tmp_path / "reasoner", steps=10)
    evidencekit.outputs(run, new / "fault", tmp_path / "said.csv")
    assert len(evidencekit.predict(tmp_path / "reasoner", tmp_path / "said.csv")) == 5
    assert "pmu train" in cli("pmu", "classify", tmp_path / "reasoner", new)[2]
