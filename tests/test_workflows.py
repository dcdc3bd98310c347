"""Predicting and evaluating, as a program would."""

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import transformers
from conftest import make_log
from sklearn.metrics import f1_score

import evidencekit
from evidencekit import InputError
from evidencekit.tables.labels import guess_classes, respelt_labels
from evidencekit.tables.spec import Label, Spec


def saved(table, folder):
    table.write_csv(folder / "new.csv")
    return folder / "new.csv"


def test_the_main_job_learns_and_names_the_leak(job):
    assert job.evaluation.macro_f1 > 0.95 and job.evaluation.baselines["boosting"].macro_f1 > 0.95
    assert job.evaluation.baselines["majority"].accuracy == pytest.approx(7 / 9)
    assert {"src_ip", "time"} <= {leak.name for leak in job.summary.leaks} and not job.summary.no_signal


def test_evaluate_scores_what_predict_says(detector, tmp_path):
    table = make_log(seed=5).with_columns(label=pl.when(pl.col("episode") < 3).then(pl.lit("Flood")).otherwise("label"))
    evaluation = evidencekit.evaluate(detector, saved(table, tmp_path))
    verdicts = evidencekit.predict(detector, saved(table.drop("label").select(pl.all().name.to_uppercase()), tmp_path))
    assert [verdict.row for verdict in verdicts] == list(range(1, 1081))
    expected = f1_score(table["label"].str.to_lowercase(), [verdict.label for verdict in verdicts], average="macro")
    assert evaluation.macro_f1 == pytest.approx(expected) and expected < 0.9


def test_an_unfamiliar_row_needs_review_even_where_the_prompt_is_silent(detector, tmp_path):
    table = (
        make_log(seed=5).head(3).with_columns(noise=pl.Series([0.0, 900, 0]), mode=pl.Series(["local", "local", "x"]))
    )
    usual, wild, novel = evidencekit.predict(detector, saved(table, tmp_path))
    assert not usual.needs_review
    assert "noise is far outside its range in training" in wild.review
    assert "mode has a value not seen in training" in novel.review


def test_a_new_label_counts_as_a_class_that_was_never_trained_on(detector, tmp_path):
    table = make_log(seed=5).with_columns(pl.col("label").replace("flood", "worm"))
    worm = evidencekit.evaluate(detector, saved(table, tmp_path)).per_class["worm"]
    assert (worm.cases, worm.recall, worm.called_attack) == (120, 0, 1)


def test_a_held_out_type_is_tested_and_never_answered(log_file, small, tmp_path):
    job = evidencekit.run(log_file, tmp_path, spec=Spec(label=Label(column="label"), holdout=["spoof"]), preset=small)
    assert job.summary.counts["spoof"] == {"train": 0, "validation": 0, "test": 120}
    assert job.evaluation.per_class["spoof"].recall == 0 and "spoof" not in job.explanations[0].verdict.probabilities
    # No prompt mentions the voltage, so it is the distance from the training rows that catches these.
    assert (job.evaluation.unseen.cases, job.evaluation.unseen.flagged) == (120, 1)
    assert job.evaluation.unseen.sure_wrong_type == 0 and job.evaluation.benign.flagged < 0.1


def test_a_table_of_noise_is_called_so_and_every_verdict_needs_review(small, tmp_path):
    path = saved(make_log().drop("packets", "voltage [V]", "mode", "relay", "time"), tmp_path)
    job = evidencekit.run(path, tmp_path / "run", label="label", preset=small, steps=10)
    assert "carry no signal" in job.summary.no_signal and "carry no signal" in job.report.read_text(encoding="utf-8")
    assert job.evaluation.needs_review == 1


def test_the_budget_is_kept_by_the_run_and_cuts_false_alarms(small, tmp_path):
    # One row in three of those that look like floods is harmless.
    harmless = (pl.col("label") == "flood") & pl.Series(np.random.default_rng(0).random(1080) < 0.3)
    path = saved(make_log().with_columns(label=pl.when(harmless).then(pl.lit("normal")).otherwise("label")), tmp_path)
    run = tmp_path / "run"
    assert evidencekit.run(path, run, label="label", preset=small).evaluation.false_alarm_rate > 0.02
    evidencekit.tune(run, false_alarm_rate=0.001)
    held = evidencekit.evaluate(run)
    assert held.false_alarm_budget == 0.001 and held.false_alarm_rate < 0.01
    alarms = [sum(v.attack for v in evidencekit.predict(run, path, false_alarm_rate=rate)) for rate in (None, 0.5)]
    assert 0 < alarms[0] < alarms[1]
    reasons = [reason for verdict in evidencekit.predict(run, path) for reason in verdict.review if "budget" in reason]
    assert len(reasons) == alarms[1] - alarms[0] and "the false-alarm budget held back an alarm for flood" in reasons


def test_a_sampled_evaluation_says_so(job, tmp_path):
    detector = evidencekit.Detector(shutil.copytree(job.report.parent, tmp_path / "run"))
    detector.preset = replace(detector.preset, scored=2)
    sampled, full = (evidencekit.evaluate(detector, false_alarm_rate=0.5, full=full) for full in (False, True))
    assert sampled.scored_cases < sampled.cases == full.scored_cases and "weighted sample" in sampled.notes[0]


def test_cases_are_found_by_id_and_by_row(detector, log_file):
    by_id, by_row = evidencekit.explain(detector, cases=[f"{log_file}:31"]), evidencekit.explain(detector, rows=[31])
    assert by_id[0].case == by_row[0].case == evidencekit.explain(detector, log_file, rows=[31])[0].case
    with pytest.raises(InputError, match=r"no case .*:1081"):
        evidencekit.explain(detector, log_file, rows=[1081])


def test_a_report_never_replaces_a_table(detector, tmp_path):
    path = saved(make_log(), tmp_path)
    with pytest.raises(InputError, match="is not a page"):
        evidencekit.explain(detector, path, report=path)


def test_a_rare_but_separable_attack_is_a_signal(tmp_path):
    rng = np.random.default_rng(0)
    labels = rng.permutation(["normal"] * 1000 + ["dos"] * 8)
    table = pl.DataFrame({"load": np.round(rng.normal(size=1008) + 20 * (labels == "dos"), 3), "label": labels})
    assert evidencekit.build(saved(table, tmp_path), tmp_path / "run", label="label").no_signal is None


def test_a_handful_of_rows_is_refused(tmp_path):
    table = pl.DataFrame({"load": [0.3, 0.1, 0.2, 5.4, 5.1, 5.3], "label": ["normal"] * 3 + ["dos"] * 3})
    with pytest.raises(InputError, match="takes 10 or more"):
        evidencekit.build(saved(table, tmp_path), tmp_path / "run", label="label")


@pytest.mark.parametrize(
    ("trained", "found", "meant"),
    [
        ("normal,dos", "BENIGN,dos,worm", {"BENIGN": "normal"}),
        ("0,1", "False,True", {"False": "0", "True": "1"}),
        ("no,yes", "1,0", {"0": "no", "1": "yes"}),
        ("normal,dos", "0,1", {"0": "normal", "1": "dos"}),
        ("normal,dos,scan", "0", {"0": "normal"}),
        ("0,1", "0,1,2", {}),
    ],
)
def test_other_spellings_of_a_runs_labels(trained, found, meant):
    assert respelt_labels(found.split(","), guess_classes(trained.split(","))) == meant


@pytest.mark.parametrize(
    ("trained", "found"),
    [("normal,dos,scan", "0,1"), ("normal,dos", "0,2"), ("0,1,2", "true"), ("ok,clean,dos", "benign")],
)
def test_an_ambiguous_label_is_refused(trained, found):
    with pytest.raises(InputError, match="could mean more than one class"):
        respelt_labels(found.split(","), guess_classes(trained.split(",")))


def test_another_word_for_benign_scores_the_same(detector, tmp_path):
    table = make_log(seed=5, episodes=3)
    respelt = table.with_columns(pl.col("label").replace("normal", "BENIGN"))
    first, second = (evidencekit.evaluate(detector, saved(one, tmp_path)) for one in (table, respelt))
    assert first.confusion == second.confusion and second.notes == [
        "Took the label 'BENIGN' as 'normal'.",
        *first.notes,
    ]


@pytest.mark.parametrize("word", ["BENIGN", "0", "false"])
def test_a_build_makes_one_class_of_the_words_for_benign_and_lists_what_it_ignores(word, log_file, tmp_path):
    test = saved(make_log(seed=5, episodes=3).with_columns(pl.col("label").replace("normal", word)), tmp_path)
    spec = Spec(label=Label(column="label"), ignore=["noi*", "packets:step"], columns={"pakets": {}, "volt*": {}})
    summary = evidencekit.build(log_file, tmp_path / "run", spec=spec, test=test)
    assert list(summary.counts) == ["normal", "flood", "spoof"] and summary.counts["normal"]["test"] == 210
    assert "Ignored, as the spec says: noise, packets:step." in summary.notes
    assert "These entries of [columns] fit no column: pakets." in summary.notes


def test_an_evaluation_says_when_it_has_training_rows_or_lacks_a_class(detector, log_file, tmp_path):
    seen = " ".join(evidencekit.evaluate(detector, shutil.copy(log_file, tmp_path / "copy.csv")).notes)
    calm = evidencekit.evaluate(
        detector, saved(make_log(seed=5).filter(label="normal").with_columns(label=0), tmp_path)
    )
    assert "training rows" in seen and "no case of" not in seen
    assert "no case of flood, spoof" in " ".join(calm.notes) and "training rows" not in " ".join(calm.notes)
    assert calm.per_class["normal"].cases == 840


def test_a_model_with_other_weights_is_refused(job, small, log_file, tmp_path):
    other = shutil.copytree(small.model, tmp_path / "model")
    model = transformers.AutoModelForCausalLM.from_pretrained(other)
    next(model.transformer.h[1].mlp.parameters()).data[3, 5] += 0.5
    model.save_pretrained(other)
    with pytest.raises(InputError, match="other weights"):
        evidencekit.predict(job.report.parent, log_file, model=other)


@pytest.mark.parametrize("call", ["predict(run, log)", "explain(run, log, rows=[20])"])
def test_a_finished_run_is_used_without_the_libraries_that_made_it(job, log_file, call):
    script = f"import sys, evidencekit; run, log = sys.argv[1:]; evidencekit.{call}; print(*sys.modules)"
    words = [sys.executable, "-c", script, job.report.parent, log_file]
    loaded = set(subprocess.run(words, capture_output=True, text=True, check=True).stdout.split())
    assert "torch" in loaded and not loaded & {"sklearn", "peft", "trl", "bitsandbytes", "scipy.stats"}


def test_a_merged_adapter_is_the_one_that_peft_gives(detector):
    from peft import PeftModel

    from evidencekit.llm.models import load_model

    adapter = detector.tuned.adapter(detector.folder, detector.model)
    wanted = PeftModel.from_pretrained(load_model(detector.model), adapter.folder).merge_and_unload().state_dict()
    merged, base = adapter.load().state_dict(), load_model(detector.model).state_dict()
    assert all(merged[name].equal(weights) for name, weights in wanted.items())
    assert not all(merged[name].equal(weights) for name, weights in base.items())
