"""The models, their training, their fingerprints and their audit."""

import json
import logging
import subprocess
import sys

import keras
import numpy as np
import pytest

import evidencekit
from evidencekit import InputError
from evidencekit.classifiers import attacks, load_ensemble
from evidencekit.classifiers.fingerprints import fingerprint
from evidencekit.classifiers.power_quality.models import ARCHITECTURES, build_model
from evidencekit.classifiers.power_quality.recipe import ABLATIONS, MEMBERS
from evidencekit.classifiers.power_quality.signals import generate
from evidencekit.classifiers.power_quality.window import CLASSES
from evidencekit.classifiers.recipes import Phase
from evidencekit.classifiers.robustness import Samples, logits, measure
from evidencekit.classifiers.training import train


@pytest.mark.parametrize("size", ["compact", "paper"])
def test_every_architecture_maps_windows_to_logits(size):
    models = {name: build_model(name, size, 17) for name in MEMBERS + ABLATIONS}
    assert models.keys() == ARCHITECTURES.keys()
    assert all((m.input_shape, m.output_shape) == ((None, 640, 1), (None, 17)) for m in models.values())
    counts = {name: model.count_params() for name, model in models.items()}
    assert counts["mstan_multiscale"] < counts["mstan_attention"] < counts["mstan_dilated"] < counts["mstan"]
    assert all(np.isfinite(model(np.zeros((1, 640, 1)))).all() for model in models.values())


def fragile(seed, size=512):
    """The first feature is large, and right 9 times in 10. The others are tiny, and together always right."""
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=size)
    side = 2.0 * y[:, None] - 1
    x = np.hstack([side * rng.choice([1, -1], (size, 1), p=[0.9, 0.1]), side * 0.1 + rng.normal(0, 0.05, (size, 20))])
    return Samples(x.astype(np.float32), y, np.ones(size))


def small_model():
    keras.utils.set_random_seed(0)
    layers = keras.layers
    return keras.Sequential([keras.Input((21,)), layers.Dense(8, "relu"), layers.Dropout(0.1), layers.Dense(2)])


def test_adversarial_training_trades_fragile_features_for_one_that_holds(tmp_path):
    known, test, found = fragile(0), fragile(1, 256), {}
    for epsilon in (0, 0.2):
        train(
            model := small_model(), known.x, known.y, known.scale, Phase(12, 0.02, epsilon), 0, tmp_path / str(epsilon)
        )
        found[epsilon] = measure(model, known, test, 64, 0.2, 1, 0)[0]
    assert found[0].clean > 0.99 and found[0].accuracy["pgd"] < 0.3 and found[0.2].accuracy["worst"] > 0.7
    for one in found.values():
        assert one.accuracy["worst"] <= min(one.clean, one.accuracy["fgsm"], one.accuracy["pgd"])
        assert one.success["worst"] == pytest.approx(1 - one.accuracy["worst"] / one.clean)
        assert one.curves["cw"][0] == one.curves["pgd"][0] and one.curves["cw"] == sorted(
            one.curves["cw"], reverse=True
        )
    assert found[0.2].distortion > 1.5 * found[0].distortion


def test_training_that_is_killed_and_resumed_ends_where_an_unbroken_one_does(tmp_path, monkeypatch):
    known, whole, resumed = fragile(0), small_model(), small_model()
    given = known.x, known.y, known.scale, Phase(4, 0.02, 0.2), 0
    train(whole, *given, tmp_path / "whole")

    def kill(_message, _name, epoch, *_):
        if epoch == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(logging.getLogger("evidencekit"), "info", kill)
    with pytest.raises(KeyboardInterrupt):
        train(small_model(), *given, tmp_path / "broken")
    train(resumed, *given, tmp_path / "broken")
    assert all(np.array_equal(a, b) for a, b in zip(whole.get_weights(), resumed.get_weights(), strict=True))


def test_a_fingerprint_small_enough_to_check_by_eye():
    y, sure = np.array([0, 0, 1, 1, 1, 2]), np.log(np.full((4, 4), 0.1) + 0.6 * np.eye(4))
    found = fingerprint("net", "PGD", "", "abcd", y, sure[y], sure[[0, 0, 1, 1, 0, 3]])
    assert (found.accuracy_drop, found.mean_confidence) == (0.3333, 0.7)
    assert (found.vulnerable_classes, found.robust_classes) == (["c"], ["a"])
    assert found.confusion == {"a": {"a": 2}, "b": {"a": 1, "b": 2}, "c": {"d": 1}}


def test_the_shipped_ensemble_is_accurate_and_robust_and_its_fingerprints_are_its_own():
    ensemble, signals = load_ensemble(), generate(10, seed=123)
    assert tuple(ensemble.members) == MEMBERS and ensemble.classes == CLASSES
    assert (ensemble.probabilities(signals.x).argmax(axis=2) == signals.y).mean(axis=1).min() > 0.94
    budget = 0.05 * signals.x.std(axis=1)
    assert attacks.pgd(ensemble.members["tcn"], signals.x[..., None], signals.y, budget).success.mean() < 0.35
    validation = generate(100, (0, 1))
    assert [one.attack for one in ensemble.fingerprints] == ["FGSM", "PGD", "C&W", "UAP"] * 4
    for one in ensemble.fingerprints[::4]:
        right = logits(ensemble.members[one.model], validation.x[..., None]).argmax(axis=1) == validation.y
        assert right.mean() == pytest.approx(one.clean_accuracy, abs=0.002)


def test_own_signals_to_an_ensemble_a_report_and_labels_through_the_commands(tmp_path):
    signals = generate(40)
    own = np.isin(signals.y, (0, 3))
    np.savez(tmp_path / "own.npz", x=signals.x[own], y=np.array(["fine", "", "", "<b>dead"])[signals.y[own]])
    np.save(tmp_path / "new.npy", generate(1, seed=5).x[[0, 3]])

    def pq(*words):
        command = [sys.executable, "-m", "evidencekit", "pq", *words]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout

    assert "validation signals" in pq("train", "own.npz", "--out", "run", "--member", "mstan_multiscale")
    (tmp_path / "run").rename(run := tmp_path / "moved")
    audit = json.loads(pq("attack", "moved", "--json"))
    assert audit["after"]["mstan_multiscale"]["clean"] == 1 and audit["before"] and not audit["simulated"]
    assert audit["before"] != audit["after"]
    assert "Accuracy against budget" in (run / "report.html").read_text(encoding="utf-8")
    labelled = evidencekit.pq_classify(tmp_path / "new.npy", rate=3200, nominal_peak=1, ensemble=run)
    assert [line["opinion"] for line in labelled.lines()] == ["fine", "b_dead"]
    assert len(evidencekit.pq_train(run, tmp_path / "own.npz", members="mstan_multiscale").fingerprints) == 4
    assert not (run / ".checkpoints").exists()
    for refused, cause in (
        (lambda: evidencekit.pq_train(run, members="tcn"), "differs in its data and members"),
        (lambda: evidencekit.pq_train(tmp_path / "other", members="resnet"), "no model 'resnet'"),
        (lambda: evidencekit.pq_attack(run, report=tmp_path / "own.npz"), "is not a page"),
        (lambda: evidencekit.pq_attack(run, tmp_path / "own.npz"), "trained on these"),
        (lambda: evidencekit.predict(run, tmp_path / "own.npz"), "power-quality ensemble"),
        (lambda: load_ensemble(tmp_path), "no trained ensemble"),
    ):
        with pytest.raises(InputError, match=cause):
            refused()


def test_tensorflow_loads_without_its_banner_and_stderr_comes_back():
    script = "import sys, evidencekit.classifiers as c; c.load_ensemble(); print('after', file=sys.stderr)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stderr == "after\n"


@pytest.mark.parametrize(
    "script",
    [
        "evidencekit.classifiers.load_ensemble(); assert 'torch' not in sys.modules; import evidencekit.llm.tuning",
        "import evidencekit.llm.tuning; assert 'keras' not in sys.modules; evidencekit.classifiers.load_ensemble()",
    ],
)
def test_each_framework_loads_alone_and_after_the_other(script):
    subprocess.run([sys.executable, "-c", f"import sys, evidencekit.classifiers; {script}"], check=True)
