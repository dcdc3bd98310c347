"""A tuned reasoner over a made-up ensemble: its verdicts, scores and reports."""

import json
import shutil

import numpy as np
import polars as pl
import pytest
from made_up_ensemble import make_outputs

import evidencekit
from evidencekit import InputError
from evidencekit.cases import Answer, Verdict
from evidencekit.threats import recent_votes

TRUTH = ("label", "perturbation", "target")


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    frame, path = make_outputs(90, seed=1), tmp_path_factory.mktemp("new") / "new.csv"
    frame.drop(TRUTH).write_csv(path)
    return frame, path


def test_it_finds_attacks_and_recovers_the_class_where_a_vote_cannot(reasoner_run):
    scored = evidencekit.evaluate(reasoner_run)
    assert scored.detection_rate > 0.95 and scored.false_alarm_rate < 0.05 and scored.attack_type_f1 > 0.95
    assert min(scored.accuracy, scored.trusted_member, scored.action) > 0.9
    assert scored.threats["all members"].accuracy > 0.9
    assert all(scored.baselines[name].threats["all members"].accuracy < 0.05 for name in ("majority", "oracle"))
    assert scored.baselines["majority"].threats["one member"].accuracy == 1
    assert all(scored.baselines[n].accuracy > 0.9 for n in ("logistic_regression", "random_forest", "boosting", "mlp"))
    assert scored.windowed.detection_rate == 1 and evidencekit.evaluate(reasoner_run.folder.path) == scored


def test_a_verdict_names_a_member_that_agrees_and_an_action_that_fits(reasoner_run, new, cli):
    frame, path = new
    status, out, _ = cli("predict", reasoner_run.folder.path, path)
    lines = pl.DataFrame([json.loads(line) for line in out.splitlines()], infer_schema_length=None)
    assert status == 0 and lines["row"].to_list() == list(range(1, 91))
    assert (lines["attack"] == (frame["perturbation"] != "none")).mean() > 0.95
    actions = frame["perturbation"].replace_strict({"none": "accept", "FGSM": "verify", "PGD": "review"})
    assert (lines["action"] == actions).mean() > 0.9
    for line in lines.iter_rows(named=True):
        agreeing = {name for name, said in line["members"].items() if said["label"] == line["label"]}
        assert line["trusted_member"] in (agreeing or {"none"})
        assert set(line["misled_members"]) == line["members"].keys() - agreeing


def test_the_truth_in_a_file_does_not_reach_a_verdict(reasoner_run, new, tmp_path):
    frame, path = new
    frame.with_columns(label=pl.lit("?!"), perturbation=pl.lit("PGD")).write_csv(tmp_path / "told.csv")
    plain, told = (evidencekit.predict(reasoner_run, file) for file in (path, tmp_path / "told.csv"))
    assert [(v.label, v.confidence, v.perturbation) for v in plain] == [
        (v.label, v.confidence, v.perturbation) for v in told
    ]


def test_a_window_votes_within_its_own_channel_and_looks_only_back():
    def verdict(attack):
        answer = Answer("PGD", "attack", "none") if attack else Answer("none", "benign", "none")
        return Verdict("", "", 1, answer, {"none": 0.1 if attack else 0.8, "PGD": 0.9 if attack else 0.2}, (), False)

    votes = recent_votes(list(map(verdict, [1, 0, 1, 0, 0, 0, 1])), [*"abaaaa", None], 3)
    assert [vote and (vote.signals, vote.attacked, vote.attack) for vote in votes] == [
        *((1, 1, True), (1, 0, False), (2, 2, True), (3, 2, True), (3, 1, False), (3, 0, False), None)
    ]


def test_a_quiet_signal_among_attacked_ones_goes_to_review(reasoner_run, new, tmp_path):
    stream = pl.concat([new[0].filter(perturbation="PGD").head(5), new[0].filter(perturbation="none").head(1)])
    stream.with_columns(channel=pl.lit("VA")).write_csv(tmp_path / "stream.csv")
    last = evidencekit.predict(reasoner_run, tmp_path / "stream.csv")[-1]
    assert (last.attack, last.recent.perturbation, last.action) == (False, "PGD", "verify")
    assert evidencekit.predict(reasoner_run, tmp_path / "stream.csv", window=1)[-1].recent.attack is False


def test_a_report_cites_the_cells_and_speaks_of_real_classes(reasoner_run, new, tmp_path):
    frame, path = new
    row = int((frame["perturbation"] == "PGD").arg_true()[0]) + 1
    files = {"report": tmp_path / "page.html", "ocsf": tmp_path / "found.jsonl", "figure": tmp_path / "one.svg"}
    [report] = evidencekit.explain(reasoner_run, path, rows=[row], **files)
    label, told = frame["label"][row - 1], report.to_json()
    assert report.headline == f"High severity: PGD attack on a signal of class {label}."
    assert {"evidence", "path", "path_agrees", "location", "text"} <= told.keys() and told["trusted_member"] == "none"
    final = report.explanations["final_class"]
    assert final.path_label == label and final.flip.label != label and final.layers.any()
    assert f"weight for {label} (second choice)" in report.text and "moved most by ripple" in report.text
    for explanation in report.explanations.values():
        assert {"forest", "net", "svm", "fingerprints", "signal"} <= {e.modality for e in explanation.case.evidence}
        for item in explanation.case.facts:
            assert set(item.source.columns) <= set(frame.columns) and item.source.rows == (row,)
            if item.source.derivation == "as read":
                assert item.value == frame[item.source.columns[0]][row - 1]
    assert report.headline in files["report"].read_text() and report.headline in files["figure"].read_text()
    assert json.loads(files["ocsf"].read_text())["severity"] == "High"


def test_names_stay_text_on_the_page(reasoner_run, new, tmp_path):
    new[0].with_columns(channel=pl.lit("<script>x</script>")).write_csv(tmp_path / "odd.csv")
    reports = evidencekit.explain(reasoner_run, tmp_path / "odd.csv", top=2, report=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert [one.verdict.severity for one in reports] == ["high", "medium"]
    assert "<script>" not in page and "&lt;script&gt;x" in page


def test_tuning_again_drops_what_was_fitted_to_the_old_model(reasoner_run, new, tmp_path):
    evidencekit.explain(reasoner_run, new[1], top=1)
    run = shutil.copytree(reasoner_run.folder.path, tmp_path / "moved")
    assert evidencekit.predict(run, new[1])[0].label == evidencekit.predict(reasoner_run, new[1])[0].label
    assert list(run.rglob("explainer.json"))
    evidencekit.tune(run, steps=2, overwrite=True)
    assert not list(run.rglob("explainer.json")) and not (run / "evaluation.json").exists()


def test_an_intrusion_ensemble_with_only_probabilities(small_reasoner, tmp_path, cli):
    names = {"sag": "dos", "swell": "probe", "flicker": "worm"}
    frame = make_outputs(900).drop("perturbation", "target", "^signal.*$").with_columns(pl.col("label").replace(names))
    frame = frame.rename(lambda name: ":".join(names.get(part, part) for part in name.split(":")))
    frame.rename({"label": "y"}).write_csv(tmp_path / "oof.csv")
    summary = evidencekit.build_ensemble(tmp_path / "oof.csv", tmp_path / "run", label="y", preset=small_reasoner)
    assert list(summary.evidence) == ["final_class", "trusted_member"]
    evidencekit.tune(tmp_path / "run", steps=60)
    verdicts = evidencekit.predict(tmp_path / "run", tmp_path / "oof.csv")
    assert all(v.perturbation is None and v.attack == (v.label != "normal") for v in verdicts)
    assert np.mean([v.label for v in verdicts] == frame["label"].to_numpy()) > 0.9
    status, out, _ = cli("evaluate", tmp_path / "run")
    assert status == 0 and "equation 16" in out
    assert "High severity: intrusion" in cli("explain", tmp_path / "run", "--top", 1)[1]


def test_runs_of_another_kind_are_told_apart(reasoner_run, job, new, log_file, cli):
    with pytest.raises(InputError, match="EnsembleReasoner"):
        evidencekit.Detector(reasoner_run.folder.path)
    with pytest.raises(InputError, match="--window is for a run made by"):
        evidencekit.predict(job.report.parent, log_file, window=4)
    with pytest.raises(InputError, match="no column 'forest:normal'"):
        evidencekit.predict(reasoner_run, log_file)
    assert cli("build", log_file, "--ensemble", new[1], "--out", "unused")[0] == 2


def test_attacks_are_learnt_where_the_ensemble_as_a_whole_is_never_wrong(small_reasoner, tmp_path):
    frame = make_outputs(600).filter(pl.col("perturbation") != "PGD")
    frame.write_csv(tmp_path / "outputs.csv")
    evidencekit.build_ensemble(tmp_path / "outputs.csv", tmp_path / "run", preset=small_reasoner)
    evidencekit.tune(tmp_path / "run")
    [report] = evidencekit.explain(tmp_path / "run", top=1)
    assert (report.verdict.perturbation, report.verdict.misled, report.verdict.action) == ("FGSM", ["forest"], "verify")


def test_a_file_that_does_not_say_what_was_attacked_has_no_false_alarms(reasoner_run, new, tmp_path):
    new[0].drop("perturbation").write_csv(tmp_path / "labelled.csv")
    scored = evidencekit.evaluate(reasoner_run, tmp_path / "labelled.csv")
    assert scored.false_alarm_rate is None and scored.accuracy > 0.9 and "not scored" in scored.notes[-1]
