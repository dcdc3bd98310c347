"""The tabular audit: its space, its figures, users' own models, and the way on to a reasoner."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import joblib
import keras
import numpy as np
import polars as pl
import pytest
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import evidencekit
from evidencekit.classifiers.tabular import own
from evidencekit.classifiers.tabular.labels import Labels
from evidencekit.classifiers.tabular.settings import ATTACKS
from evidencekit.classifiers.tabular.space import fit_space
from evidencekit.classifiers.tabular.threat import Threat
from evidencekit.tables.labels import guess_classes
from evidencekit.tables.spec import Column, Spec

QUICK = {"label": "label", "trials": 1, "poison": 0, "steps": 150, "defences": "squeezing", "epsilon": 0.3}
NUMBERS = ["load", "packets", "volts", "noise"]


def make_table(rows=1500, seed=0):
    """`load` decides most. It is an attack where `danger` is above 0."""
    rng = np.random.default_rng(seed)
    table = pl.DataFrame(
        {
            "load": rng.normal(50, 10, rows).round(3),
            "packets": rng.integers(0, 40, rows),
            "volts": rng.normal(230, 2, rows).round(2),
            "noise": rng.normal(size=rows).round(3),
            "mode": rng.choice(["Local", "Remote"], rows),
        }
    )
    return table.with_columns(label=np.where(danger(table) > 0, "tamper", "normal"))


def danger(table):
    return ((table["load"] - 50) / 5 + (table["packets"] - 20) / 15 + (table["volts"] - 230) / 4).to_numpy()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    make_table().write_csv(folder / "train.csv")
    make_table(400, 1).write_csv(folder / "test.csv")
    return folder / "train.csv", folder / "test.csv"


@pytest.mark.parametrize("seed", range(2))
def test_attacked_rows_are_rows_that_could_be(seed):
    cells = make_table(200, seed).drop("label").cast({"packets": pl.Float64})
    cells = cells.with_columns(cells["noise"].scatter([3, 4], None).scatter(5, -999), site=pl.col("mode").reverse())
    columns = dict.fromkeys(cells.columns, Column())
    columns |= {"volts": Column(fixed=True), "load": Column(range=[45, 55]), "site": Column(fixed=True)}
    columns |= {"noise": Column(missing=[-999])}
    space, y = fit_space(cells, columns), np.random.default_rng(seed).integers(0, 2, 200).astype(np.int32)
    samples, threat = space.samples(cells, y), Threat(space, 0.5, 1)
    keras.utils.set_random_seed(seed)
    model = keras.Sequential([keras.Input(samples.x.shape[1:]), keras.layers.Dense(8, "tanh"), keras.layers.Dense(2)])
    assert space.cells(cells, samples.x).equals(cells) and space.numbers[3].deviation < 2
    assert [number.decimals for number in space.numbers] == [3, 0, 2, 3]
    assert Threat(space, 0.05, 1).movable == ["load", "noise", "mode"]
    for name in ATTACKS:
        x = threat.attack(name, model, threat.switched(model, samples))
        after = space.cells(cells, x)
        assert space.samples(after, y).x == pytest.approx(x, abs=1e-4)
        assert after["volts", "site"].equals(cells["volts", "site"]) and after["noise"][3:6].to_list() == [
            None,
            None,
            -999,
        ]
        assert set(after["packets"]) <= set(range(40)) and set(after["mode"]) == {"Local", "Remote"}
        assert ((after["load"] - 50).abs() <= (cells["load"] - 50).abs().clip(5) + 1e-9).all()
        assert (after["mode"] != cells["mode"]).any() and not after[NUMBERS].equals(cells[NUMBERS])
        moved = np.abs(x - samples.x)[:, :4]
        assert (moved > 0).sum(axis=1).max() == 1 if name == "JSMA" else moved.max() <= 0.5 + 1e-6


def test_classes_can_be_merged_into_three_or_two():
    spec = Spec(classes=guess_classes(["normal", "fault", "dos", "scan"]))
    labels = pl.Series(["scan", "fault", "normal", "dos", None])
    coded = {how: Labels.of(spec, spec.classes, how).coded(labels).tolist() for how in ("all", "three", "binary")}
    assert coded == {"all": [3, 1, 0, 2, -1], "three": [2, 1, 0, 2, -1], "binary": [1, 0, 0, 1, -1]}
    with pytest.raises(evidencekit.InputError, match="every row is 'normal'"):
        Labels.of(spec, ["normal", "fault"], "binary")


def keras_model(order=1, shift=0):
    """The true rule in raw units, made so sure that its probabilities round to 0 and 1."""
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, "sigmoid")])
    weights = np.array([[1 / 5], [1 / 15], [1 / 4], [0]])
    model.set_weights([order * 300 * weights, -order * 300 * np.array([10 + 20 / 15 + 230 / 4 + shift])])
    return model


def test_a_keras_model_loses_exactly_the_rows_within_reach(files, tmp_path, cli):
    keras_model().save(tmp_path / "mine.keras")
    (tmp_path / "spec.toml").write_text("[columns]\nvolts = { fixed = true }\nload = { range = [0, 200] }\n")
    words = ["robustness", files[0], "--test", files[1], "--label", "label", "--out", tmp_path / "run"]
    words += ["--spec", tmp_path / "spec.toml", "--model", tmp_path / "mine.keras", "--epsilon", 0.3, "--trials", 2]
    words += ["--steps", 150, "--defence", "pca", *(f"--model-column={name}" for name in NUMBERS)]
    status, printed, _ = cli(*words)
    assert status == 0 and "Your model is right on 100.0%" in printed and "Most exploited: load" in printed
    audit, test = json.loads(cli(*words, "--json")[1]), pl.read_csv(files[1])
    # Packets move by three whole ones, as far as 0 and 39.
    room = np.minimum(3, np.where(danger(test) > 0, test["packets"], 39 - test["packets"]))
    held = np.mean(np.abs(danger(test)) > 0.3 * make_table()["load"].std() / 5 + room / 15)
    mine = audit["detectors"]["your model"]
    for found in (mine["worst_accuracy"], *(mine["under"][name]["accuracy"] for name in ("FGSM", "PGD", "DeepFool"))):
        assert found["mean"] == pytest.approx(held, abs=0.013)
    assert audit["setting"]["held"] == ["volts"] and audit["detectors"]["undefended"]["worst_accuracy"]["deviation"] > 0
    assert all(one["clean"]["accuracy"]["mean"] > 0.85 for one in audit["poisoned"].values())
    assert list(audit["poisoned"]) == ["FGSM", "DeepFool", "JSMA"]
    assert "Training on poisoned data" in (tmp_path / "run/report.html").read_text()
    assert "differs in its epsilon" in cli(*words, "--epsilon", 0.2)[2]
    assert "holds a robustness audit" in cli("predict", tmp_path / "run", files[1])[2]


def test_a_pipeline_of_trees_is_attacked_by_transfer_on_its_own_cells(files, tmp_path):
    table = make_table().rename({"load": "<b>load"})
    table = table.with_columns(table["mode"].scatter(range(0, 1500, 9), None))
    table.write_csv(tmp_path / "table.csv", separator=";", decimal_comma=True)
    words = make_pipeline(SimpleImputer(strategy="most_frequent"), OneHotEncoder())
    encoder = make_column_transformer((words, ["mode"]), remainder="passthrough")
    model = make_pipeline(encoder, HistGradientBoostingClassifier(max_iter=30))
    joblib.dump(model.fit(table.drop("label").to_pandas().fillna(np.nan), table["label"]), tmp_path / "mine.joblib")
    audit = evidencekit.robustness(tmp_path / "table.csv", tmp_path / "run", model=tmp_path / "mine.joblib", **QUICK)
    mine = audit.detectors["your model"]
    assert audit.agreement.mean > 0.9 and mine.under["clean"].accuracy.mean > 0.95
    assert 0.2 < mine.under["PGD"].success.mean <= mine.worst_success.mean < 0.5
    assert audit.exploited[0].column == "<b>load" and "<b>" not in (tmp_path / "run/report.html").read_text()
    assert any("trained on these test rows" in note for note in audit.setting.notes) and "at most" in audit.verdict
    with pytest.raises(evidencekit.InputError, match="one of the files to read"):
        evidencekit.outputs(tmp_path / "run", tmp_path, tmp_path / "table.csv", overwrite=True)


def test_outputs_are_matched_to_labels_by_name_or_checked_class_by_class():
    spec = Spec(classes=guess_classes(["normal", "1", "2"]))
    named = [own.named_outputs(SimpleNamespace(classes_=list(c)), spec) for c in ("012", "12", ["normal", "dos"], "ab")]
    assert named == [[], ["1", "2"], ["normal", "dos"], []]
    y = np.repeat([0, 1, 2], [270, 15, 15])
    cells = pl.DataFrame({"x": y.astype(float)})
    swapping = SimpleNamespace(predict_proba=lambda x: np.eye(3)[[0, 2, 1]][x[:, 0].astype(int)])
    model = own.Own(swapping, fit_space(cells, {"x": Column()}), np.arange(3))
    assert model.checked(cells, y, 3, guessed=False) is model
    with pytest.raises(evidencekit.InputError, match="another order"):
        model.checked(cells, y, 3, guessed=True)


def test_a_keras_model_gets_its_own_codes_for_blanks_and_may_end_in_a_softmax():
    cells, y = pl.DataFrame({"a": [1.0, -9, 3, 4], "b": [5.0, 6, 7, 9]}), np.array([0, 1, 0, 0])
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, use_bias=False), keras.layers.Softmax()])
    model.set_weights([np.array([[1, -1], [0.1, 0]])])
    space = fit_space(cells, {"a": Column(missing=[-9]), "b": Column()})
    fronted = own.Own(model, space, np.arange(2)).checked(cells, y, 2, guessed=True).model
    assert np.diff(fronted(space.samples(cells, y).x))[:, 0] == pytest.approx([-2.5, 17.4, -6.7, -8.9], abs=1e-3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"model": keras_model(-1), "model_columns": NUMBERS}, "another order"),
        ({"model": keras_model(shift=99), "model_columns": NUMBERS}, "put any scaling inside"),
        ({"spec": Spec(ignore=["load", "volts", "noise"]), "epsilon": 0.01}, "--epsilon over 0.08"),
        ({"model": keras_model()}, "reads 4 columns, and the table has 5"),
        ({"model": keras_model(), "model_columns": ["mode", *NUMBERS[1:]]}, "failed on the table's rows"),
        ({"model": keras_model(), "model_columns": NUMBERS, "model_classes": ["a", "b", "c"]}, "each of 3 labels"),
        ({"model": LogisticRegression()}, "failed on the table's rows"),
        ({"model": object()}, "no predict_proba"),
        ({"model": __file__}, "not a model's file"),
        ({"spec": Spec(columns={"*": Column(fixed=True)})}, "can change no column"),
        ({"defences": "armour"}, "no defence 'armour'"),
        ({"epsilon": 0}, "--epsilon"),
        ({"classes": "two"}, "--classes"),
    ],
)
def test_what_cannot_be_audited_is_refused_with_its_cause(options, cause, files, tmp_path):
    with pytest.raises(evidencekit.InputError, match=cause):
        evidencekit.robustness(files[0], tmp_path / "run", **QUICK | options)


def test_the_example_goes_from_every_defence_to_an_explained_verdict(files, tmp_path, small_reasoner, cli):
    script = Path(__file__).parents[1] / "examples/audit_to_verdict.py"
    words = [files[0], tmp_path, "--label", "label", "--steps", "150", "--preset", "quick"]
    done = subprocess.run(
        [sys.executable, script, *words, "--model", small_reasoner.model], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "The undefended network is right" in done.stdout and (tmp_path / "report.html").exists()
    found = json.loads((tmp_path / "audit/robustness.json").read_text())["detectors"]
    for name, one in found.items():
        assert one["under"]["clean"]["accuracy"]["mean"] > 0.85, name
        # No defence may look safer from PGD than from the checks that need no gradient.
        assert 0 <= one["under"]["PGD"]["accuracy"]["mean"] - one["worst_accuracy"]["mean"] < 0.03, name
    staged = pl.read_csv(tmp_path / "audit/for-reasoner/outputs.csv")
    assert len(found) == 6 and set(staged["perturbation"]) == {"none", *ATTACKS}
    new = pl.read_csv(files[1])
    new.select(reversed(new.columns[:-1])).write_csv(tmp_path / "new.csv")
    assert cli("outputs", tmp_path / "audit", tmp_path / "new.csv", "--out", tmp_path / "said.csv")[0] == 0
    said = pl.read_csv(tmp_path / "said.csv")
    assert ((said["squeezing:tamper"] > 0.5) == (new["label"] == "tamper")).mean() > 0.9
    assert said["ensemble"][0] == staged["ensemble"][0] and said["origin"][1].endswith("new.csv:2")
    assert "--overwrite" in cli("outputs", tmp_path / "audit", tmp_path / "new.csv", "--out", tmp_path / "said.csv")[2]
    assert len(evidencekit.predict(tmp_path / "reasoner", tmp_path / "said.csv")) == len(new)
