"""Calibration, the false-alarm budget, sampling and metrics."""

import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics

from evidencekit.cases import Answer
from evidencekit.llm.calibration import Calibration, calibrate, decide
from evidencekit.llm.lessons import Lessons, inclusion_chances
from evidencekit.metrics import Truth, calibration_error, score

ATTACKS = [False, True, True]
ANSWERS = [Answer("normal", "benign", "none"), Answer("fault", "fault", "none"), Answer("dos", "attack", "host")]


@pytest.fixture
def overconfident():
    """True probabilities, counts drawn from them, and logits that are twice as sharp and tilted by class weights."""
    rng = np.random.default_rng(0)
    truth = softmax(rng.normal(size=(500, 3)) * 1.5 + [3, 0, -1], axis=1)
    counts = rng.multinomial(40, truth)
    weights = counts.sum(axis=0) ** -0.5
    return truth, counts, 2 * np.log(truth * weights), weights


def test_calibration_restores_the_real_balance_and_sharpness(overconfident):
    truth, counts, logits, weights = overconfident
    assert np.abs(softmax(logits, axis=1) - truth).max() > 0.2
    assert calibrate(logits, counts, weights, ATTACKS).probabilities(logits) == pytest.approx(truth, abs=0.03)


@pytest.mark.parametrize("budget", [0.0, 0.002, 0.01])
def test_the_budget_caps_false_alarms_on_validation(overconfident, budget):
    _, counts, logits, weights = overconfident
    calibration = calibrate(logits, counts, weights, ATTACKS)

    def false_alarms(rate):
        alarms = decide(calibration.probabilities(logits), ATTACKS, calibration.alarm_threshold(rate)) > 0
        return counts[alarms, 0].sum() / counts[:, 0].sum()

    assert budget / 2 <= false_alarms(budget) <= budget < false_alarms(None)


def test_log_odds_do_not_saturate():
    odds = Calibration(1.0, [0.0, 0.0, 0.0], []).log_odds(np.array([[900.0, 0, 0], [0, 0, 0]]))
    assert odds[:, 0] == pytest.approx([900 - np.log(2), -np.log(2)])


def test_a_sample_of_lessons_stands_for_all_of_them():
    counts = np.random.default_rng(0).poisson([6, 1, 0.02], (3000, 3)) + np.array([1.0, 0, 0])
    chances = inclusion_chances(counts, 300)
    assert chances.sum() == pytest.approx(300) and chances.min() > 0 and chances.max() <= 1
    lessons = Lessons([(str(k),) for k in range(3000)], counts, {})
    totals = np.mean([lessons.sample(300, seed)[1].sum(axis=0) for seed in range(100)], axis=0)
    assert totals == pytest.approx(counts.sum(axis=0), rel=0.06)


@pytest.mark.parametrize("seed", range(5))
def test_scores_match_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    y, weights = rng.integers(0, 3, 300), rng.uniform(1, 3, 300)
    said = np.where(rng.random(300) < 0.7, y, rng.integers(0, 3, 300))
    unused = Answer("scan", "attack", "host")
    scores = score(Truth([*ANSWERS, unused], y, weights, np.arange(300)), said, np.full(300, 0.5))
    options = {"average": "macro", "sample_weight": weights}
    assert scores.accuracy == pytest.approx(metrics.accuracy_score(y, said, sample_weight=weights))
    assert scores.macro_f1 == pytest.approx(metrics.f1_score(y, said, **options))
    assert scores.attack_macro_f1 == pytest.approx(metrics.f1_score(y == 2, said == 2, **options))
    assert scores.per_class["dos"].precision == pytest.approx(np.average(y[said == 2] == 2, weights=weights[said == 2]))
    # An attack verdict on a fault is a false alarm too.
    assert scores.false_alarm_rate == pytest.approx(np.average(said[y < 2] == 2, weights=weights[y < 2]))
    assert scores.macro_f1_interval[0] < scores.macro_f1 < scores.macro_f1_interval[1]


def test_an_interval_over_groups_is_wider_when_errors_come_in_groups():
    y, groups = np.arange(600) % 3, np.arange(600) // 60
    said = np.where(groups < 2, 0, y)
    by_group, by_row = (
        np.ptp(score(Truth(ANSWERS, y, np.ones(600), units), said, np.ones(600)).macro_f1_interval)
        for units in (groups, np.arange(600))
    )
    assert by_group > 4 * by_row


def test_calibration_error_is_the_mean_gap_by_band():
    confidence, right = np.array([0.95, 0.95, 0.55, 0.55]), np.array([True, False, True, True])
    assert calibration_error(confidence, right, np.ones(4)) == pytest.approx((0.45 + 0.45) / 2)
