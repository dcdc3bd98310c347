"""The calibrated map, the operator's tree, counterfactuals and generated reasons, on a table with several causes."""

import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import transformers
from cited import assert_traced

import evidencekit
from evidencekit.explainers.counterfactual import smallest_flip
from evidencekit.explainers.generation import check_claims
from evidencekit.llm.scoring import Reasoner
from evidencekit.workflows.explainer import ABLATION, GRADIENTS, MAP, explainer_of, heads_of, layer_maps


def make_causes(seed, size=2400):
    """An attack takes two of three readings, or a counter that jumps back. `level` has many digits and some blanks."""
    rng = np.random.default_rng(seed)
    high = rng.random((3, size)) < 0.45
    jumps = rng.random(size) < 0.08
    steps = np.where(jumps, -7, 1)
    count = np.empty(size, int)
    for relay in (0, 1):
        count[relay::2] = 500 + np.cumsum(steps[relay::2])
    level = pl.Series(0.1234567891 * (1 + rng.random(size) + 5 * high[2])).scatter(np.arange(7, size, 97), None)
    return pl.DataFrame(
        {
            "time": 1_700_000_000 + np.arange(size),
            "relay": np.tile(["north", "south"], size // 2),
            "packets": np.round(rng.normal(100, 10, size) + 400 * high[0], 1),
            "mode": np.where(high[1], "remote", rng.choice(["local", "test"], size, p=[0.8, 0.2])),
            "level [V]": level,
            "sequence": count,
            "label": np.select([jumps, high.sum(axis=0) >= 2], ["replay", "flood"], "normal"),
        }
    )


@pytest.fixture(scope="module")
def causes(tmp_path_factory, small):
    folder = tmp_path_factory.mktemp("causes")
    make_causes(0).write_csv(folder / "log.csv")
    preset = replace(small, steps=220, reports=0.5, mapped=200)
    evidencekit.run(folder / "log.csv", folder / "run", label="label", preset=preset)
    return evidencekit.Detector(folder / "run")


def explained(detector, seed, folder, **options):
    table = make_causes(seed, 120)
    table.write_csv(folder / "new.csv")
    return table, evidencekit.explain(detector, folder / "new.csv", rows=range(1, 121, 3), **options)


def holds(shown, asked):
    """Whether a printed reading satisfies a printed condition."""
    if bounds := re.findall(r"(above|at most) (\S+)", asked):
        number = float(shown.removeprefix("about ").split()[0])
        return all((number > float(bound)) == (side == "above") for side, bound in bounds)
    return asked == "not blank" or (shown in asked.removeprefix("not ").split(" or ")) != asked.startswith("not ")


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_every_printed_comparison_is_true_and_every_cited_value_is_its_cells(causes, seed, tmp_path):
    table, explanations = explained(causes, seed, tmp_path)
    compared = traced = 0
    for explanation in explanations:
        assert len({step.evidence for step in explanation.path}) == len(explanation.path)
        for step in explanation.path:
            if found := re.fullmatch(rf"{step.name} is (.+), which is (.+?)( \(usually .*\))?", step.text):
                assert holds(found[1], found[2]), step.text
                compared += 1
            assert (step.text in explanation.text) == explanation.path_agrees
        for item in explanation.case.facts:
            assert_traced(item, table, causes.encoder.benign)
            traced += 1
            if isinstance(item.value, float) and not item.reading.startswith("about"):
                assert float(item.reading.split()[0]) == item.value
    assert compared > 40 and traced > 120


def test_the_map_follows_ablation_and_the_tree_is_faithful(causes, tmp_path):
    fitted = explainer_of(causes)
    scores = {method: measured.correlation for method, measured in fitted.faithfulness.items()}
    assert scores[ABLATION] == pytest.approx(1) and GRADIENTS in scores
    assert scores[MAP] > scores["random order"] + 0.3 and "raw attention" in scores
    explanations = explained(causes, 1, tmp_path)[1]
    pairs = np.concatenate([(one.estimates[MAP], one.importance) for one in explanations], axis=1)
    assert np.corrcoef(pairs)[0, 1] > 0.7
    assert fitted.rules_fidelity.cases > 0.95 and fitted.rules.leaves <= 32


def test_captums_ablation_is_ours_and_the_verified_order_wins(causes, tmp_path):
    for explanation in explained(causes, 1, tmp_path, attribution=["ablation", "gradients"])[1]:
        assert explanation.estimates[ABLATION] == pytest.approx(explanation.importance, abs=1e-4)
        assert explanation.layers.sum(axis=0) == pytest.approx(explanation.estimates[MAP])
        assert len(explanation.estimates[GRADIENTS]) == len(explanation.importance)
        falls = [item["importance"] for item in explanation.to_json()["evidence"]]
        assert falls == sorted(explanation.importance, reverse=True)


def test_random_weights_change_the_explanations(causes, tmp_path):
    explanations = explained(causes, 1, tmp_path)[1]
    scrambled = evidencekit.Detector(causes.folder.path)
    transformers.set_seed(1)
    model = transformers.AutoModelForCausalLM.from_config(causes.reasoner.model.config).eval()
    scrambled.reasoner = Reasoner(model, causes.reasoner.tokenizer)
    answers = [causes.decision.labels.index(one.verdict.label) for one in explanations]
    maps = layer_maps(scrambled, heads_of(causes), [one.case for one in explanations], answers)
    for before, after in (
        ([one.layers.sum(axis=0) for one in explanations], [layers.sum(axis=0) for layers in maps]),
        ([one.importance for one in explanations], [one.importance for one in explained(scrambled, 1, tmp_path)[1]]),
    ):
        before, after = np.concatenate(before), np.concatenate(after)
        assert np.linalg.norm(before - after) > 0.7 * np.linalg.norm(before)


def test_a_flip_is_the_models_own_and_no_single_change_does_what_it_takes_two_for(causes, tmp_path):
    items = causes.encoder.items

    def answer(bands, moves):
        said = causes.encoder.statements([moves.get(item.feature.id, b) for item, b in zip(items, bands, strict=True)])
        return causes.decision.labels[causes.answer([said])[1][0]]

    for one in explained(causes, 2, tmp_path)[1]:
        moves = {change.evidence: change.band for change in one.flip.changes}
        assert answer(one.case.bands, moves) == one.flip.label != one.verdict.label
        if len(moves) > 1:
            singles = [{item.feature.id: band} for item in items for band in range(item.blank - bool(item.levels))]
            assert {answer(one.case.bands, single) for single in singles} == {one.verdict.label}


def test_a_flip_that_takes_two_changes_is_found(causes, tmp_path):
    case = next(one.case for one in explained(causes, 2, tmp_path)[1] if sum(one.case.ablatable) >= 3)
    first, _, third, *_ = (item for item in case.evidence if not item.typical)

    def either_suffices(prompts):
        kept = np.array([any(s.startswith((first.name + " ", third.name + " ")) for s in said) for said in prompts])
        return np.eye(2)[kept.astype(int)], kept.astype(int)

    flip = smallest_flip(case, 1, ["normal", "flood"], causes.encoder, either_suffices)
    assert {change.evidence for change in flip.changes} >= {first.id, third.id} and flip.label == "normal"


def test_only_true_claims_pass(job, detector):
    explanation = job.explanations[0]
    case = replace(explanation.case, evidence=(replace(explanation.case.evidence[0], statement="load >0.5"),))
    other = next(label for label in detector.decision.labels if label != explanation.verdict.label)
    text = f"load >0.5; load >0.55; bus on fire. Not {other}, where load >0.5 is rarer."
    text += " Not worm, where load >0.5 is rarer."
    reasoning = check_claims(text, case, explanation.verdict, detector.decision)
    assert reasoning.checked == ["load >0.5", f"it rules out {other} by load >0.5"]
    assert reasoning.rejected == ["load >0.55", "bus on fire", "Not worm, where load >0.5 is rarer"]
    said = replace(explanation, generated=reasoning).text
    assert "3 claims" in said and "fire" not in said and "0.55" not in said


def test_the_model_writes_reasons_on_request(causes, tmp_path):
    _, explanations = explained(causes, 1, tmp_path, generate=True)
    assert any(one.generated.checked or one.generated.rejected for one in explanations)
    for one in explanations:
        assert all(claim in one.case.statements or claim.startswith("it ") for claim in one.generated.checked)
