from dataclasses import replace

import numpy as np
import pytest
from conftest import SMALL

from evidencekit.cases import Answer, Decision, Variation
from evidencekit.llm.lessons import Curriculum, Lessons
from evidencekit.llm.scoring import Reasoner
from evidencekit.llm.tuning import Course, tune_adapter
from evidencekit.tables.benign import Benign
from evidencekit.tables.derive import Feature
from evidencekit.tables.encoder import Encoder
from evidencekit.tables.items import Item
from evidencekit.tables.variations import vary

DECISION = Decision("class", "Classify.", (Answer("normal", "benign", "none"), Answer("flood", "attack", "none")))
# Packets decide, and a flood was never seen together with a high voltage.
PATTERNS, COUNTS = np.array([[0, 0, 0], [0, 1, 0], [0, 0, 1], [1, 0, 0], [1, 0, 1]]), np.zeros((5, 2))
COUNTS[:3, 0], COUNTS[3:, 1] = 200, 100


def encoder(token_budget=72):
    items = [
        Item(Feature("value", (name,)), name, "network", "", [400.0], None, 0, False, 1.0, [])
        for name in ("packets", "voltage", "noise")
    ]
    return Encoder(items, [], Benign({}, {}), None, token_budget)


def test_a_combination_that_training_lacks_gets_the_answer_of_the_deciding_item():
    variations = vary(encoder(), PATTERNS, COUNTS, seed=0)
    assert variations["packets >400", "voltage >400"].probabilities[1] > 0.5
    assert variations["voltage >400", "noise >400"].probabilities[0] > 0.5
    assert all(sum(made.probabilities) == pytest.approx(1) for made in variations.values())
    assert variations == vary(encoder(), PATTERNS, COUNTS, seed=0)


def test_patterns_that_the_budget_makes_alike_are_one_variation():
    variations = vary(encoder(token_budget=1), PATTERNS, COUNTS, seed=0)
    assert set(variations) == {("network typical",), ("packets >400",), ("voltage >400",), ("noise >400",)}
    assert sum(made.draws for made in variations.values()) == 8000


def test_variations_take_their_share_of_draws_and_never_outweigh_real_cases():
    lessons = Lessons([("a",), ("b",)], np.array([[98.0, 0], [0, 98]]), {})
    curriculum = Curriculum(lessons, {("a",): Variation([0, 1], 5), ("c",): Variation([0.25, 0.75], 1)}, 0.3, seed=0)
    assert curriculum.statements == [("a",), ("b",), ("c",)]
    assert curriculum.targets == pytest.approx(np.array([[0.98, 0.02], [0, 1], [0.25, 0.75]]))
    assert np.mean([curriculum.draw(1)[0] == 2 for _ in range(3000)]) == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize("answer", [0, 1])
def test_the_model_learns_a_prompt_that_only_a_variation_has(answer, tiny_model):
    real = Lessons([("network typical",), ("packets >400",)], np.array([[50.0, 0], [0, 50]]), {})
    new = ("packets >400", "mode remote")
    untuned = Reasoner.untuned(tiny_model("gpt2"), DECISION)
    variations = {new: Variation(np.eye(2)[answer].tolist(), 1)}
    model, _ = tune_adapter(untuned, [Course(DECISION, real, variations, real)], replace(SMALL, reports=0), seed=0)
    assert Reasoner(model, untuned.tokenizer).logits([*real.statements, new]).argmax(axis=1).tolist() == [0, 1, answer]
