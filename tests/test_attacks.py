"""Attacks on linear models, where the answers are known, and on small networks beside ART and foolbox."""

import gc
import weakref
from functools import partial

import foolbox
import keras
import numpy as np
import pytest
import tensorflow as tf
from art.attacks import evasion
from art.estimators.classification import TensorFlowV2Classifier

from evidencekit.classifiers import attacks
from evidencekit.classifiers.attacks.losses import gradient
from evidencekit.errors import InputError

layers = keras.layers

RNG = np.random.default_rng(0)
W = RNG.normal(size=(6, 3)).astype(np.float32)
X = RNG.normal(size=(20, 6)).astype(np.float32)
Y = (X @ W).argmax(1)
SIDE = (X @ W[:, :2]).argmax(1)
AWAY = np.where(SIDE[:, None] == 0, 1, -1) * (W[:, 1] - W[:, 0])
"""For the model of the first two classes, the gradient of the other class's lead."""
GAP = -(X * AWAY).sum(1)
SIGNALS = RNG.normal(size=(11, 16, 2)).astype(np.float32)


def linear(weights, activation=None):
    model = keras.Sequential([keras.Input(weights.shape[:1]), layers.Dense(weights.shape[1], activation, False)])
    model.set_weights([weights])
    return model


def predicted(model, x):
    return np.asarray(model(x)).argmax(1)


def distances(kappa=0):
    """From each sample to the nearest plane on which another class leads its own by kappa."""
    normals = W.T[None] - W.T[Y][:, None]
    gaps = kappa - np.einsum("nkd,nd->nk", normals, X)
    return np.where(np.eye(3)[Y], np.inf, gaps / np.linalg.norm(normals, axis=2).clip(1e-9)).min(1)


@pytest.fixture(scope="module")
def two():
    return linear(W[:, :2])


@pytest.fixture(scope="module")
def three():
    return linear(W)


@pytest.fixture(scope="module")
def net():
    keras.utils.set_random_seed(0)
    body = [layers.Conv1D(6, 3, activation="tanh"), layers.BatchNormalization(), layers.Dropout(0.5), layers.Flatten()]
    return keras.Sequential([keras.Input((16, 2)), *body, layers.Dense(3)])


EACH = {
    "fgsm": partial(attacks.fgsm, epsilon=0.1),
    "pgd": partial(attacks.pgd, epsilon=0.1, steps=10),
    "targeted_bim": lambda model, x, y, **rest: attacks.targeted_bim(model, x, (y + 1) % 3, 0.2, 10, **rest),
    "deepfool": attacks.deepfool,
    "carlini_wagner": attacks.carlini_wagner,
    "jsma": partial(attacks.jsma, theta=0.5, gamma=0.3),
    "universal": partial(attacks.universal, pattern=SIGNALS[0], scale=0.5),
}
LEAST = [attacks.deepfool, attacks.carlini_wagner, attacks.jsma]


@pytest.mark.parametrize("name", EACH)
def test_results_are_true_of_the_model_and_batched_equals_single(net, name):
    y = predicted(net, SIGNALS)
    result, single = (EACH[name](net, SIGNALS, y, batch_size=size) for size in (4, 1))
    answers, moved = predicted(net, result.adversarial), (result.adversarial - SIGNALS).reshape(len(y), -1)
    assert result.success.any()
    assert (result.success == (answers == (y + 1) % 3 if name == "targeted_bim" else answers != y)).all()
    assert np.allclose(result.logits, net(result.adversarial), atol=1e-5)
    for norm, order in ((result.linf, np.inf), (result.l2, 2), (result.l0, 0)):
        assert np.allclose(norm, np.linalg.norm(moved, order, axis=1))
    assert (result.success == single.success).all()
    assert np.allclose(result.adversarial, single.adversarial, atol=1e-2 if name == "carlini_wagner" else 1e-4)


@pytest.mark.parametrize("attack", [attacks.fgsm, attacks.pgd, partial(attacks.pgd, loss="margin")])
def test_signed_attacks_reach_the_corner_of_each_samples_budget(two, attack):
    epsilon = np.linspace(0, 0.8, len(X), dtype=np.float32)
    result = attack(two, X, SIDE, epsilon)
    assert np.allclose(result.adversarial, X + epsilon[:, None] * np.sign(AWAY), atol=1e-6)
    assert (result.success == (epsilon * np.abs(AWAY).sum(1) > GAP)).all()
    assert (result.linf <= epsilon).all()


def test_rounding_never_passes_the_budget(two):
    assert (attacks.fgsm(two, 1e5 * X, SIDE, 0.013).linf <= np.float32(0.013)).all()


def test_targeted_bim_moves_towards_its_target(two):
    assert np.allclose(attacks.targeted_bim(two, X, 1 - SIDE, 0.3).adversarial, X + 0.3 * np.sign(AWAY), atol=1e-6)


def test_a_saturated_softmax_hides_nothing():
    sure = linear(1e4 * W[:, :2])
    for model in (sure, attacks.joint([sure, linear(2e4 * W[:, :2])])):
        assert np.allclose(attacks.fgsm(model, X, SIDE, 0.3).adversarial, X + 0.3 * np.sign(AWAY), atol=1e-6)
    pattern = attacks.fit_universal(sure, X[SIDE == 0], SIDE[SIDE == 0], 0.1)
    assert np.allclose(pattern, 0.1 * np.sign(W[:, 1] - W[:, 0]))


def test_pgd_keeps_an_iterate_that_fooled_the_model():
    x = keras.Input((1,))
    bump = keras.Model(x, keras.ops.concatenate([0 * x, 0.1 - keras.ops.abs(x - 1)], axis=1))
    result = attacks.pgd(bump, [[0.0]], [0], 2, steps=3, step=0.52, random_start=False)
    assert result.success.all() and result.linf == pytest.approx(1.04)


def test_pgd_is_seeded_and_restarts_only_add_successes(net):
    weak = partial(attacks.pgd, net, SIGNALS, predicted(net, SIGNALS), 0.4, steps=1)
    once, often = weak(), weak(restarts=8)
    assert (once.adversarial == weak().adversarial).all() and (once.adversarial != weak(seed=1).adversarial).any()
    assert (often.success >= once.success).all() and often.success.sum() > once.success.sum()


def test_pgd_never_puts_a_wrong_answer_right(two):
    assert attacks.pgd(two, X, 1 - SIDE, 5, steps=1, step=0).success.all()


@pytest.mark.parametrize("unit", [1e-3, 1, 1e3])
@pytest.mark.parametrize("attack", [attacks.deepfool, attacks.carlini_wagner])
def test_the_least_l2_is_the_distance_to_the_nearest_plane_in_any_unit(three, attack, unit):
    result = attack(three, unit * X, Y)
    assert result.success.all()
    assert np.allclose(result.l2 / unit, distances(), rtol=0.01, atol=2e-3)


def test_kappa_is_the_lead_of_the_wrong_class(two):
    result = attacks.carlini_wagner(two, X, SIDE, kappa=3)
    assert ((result.adversarial * AWAY).sum(1) >= 3).all()
    assert np.allclose(result.l2, (GAP + 3) / np.linalg.norm(AWAY, axis=1), rtol=0.02)


def test_jsma_takes_the_heaviest_features_and_no_more_than_it_may(two):
    gains = 0.5 * np.sort(np.abs(AWAY[0]))[::-1].cumsum()
    needed = 1 + np.searchsorted(gains, GAP)
    result = attacks.jsma(two, X, SIDE, 0.5, gamma=0.5)
    assert (result.l0 == np.minimum(needed, 3)).all() and (result.success == (needed <= 3)).all()
    assert (result.linf <= 0.5).all()
    repeated = attacks.jsma(two, X, 1 - SIDE, 0.5, moves=50, targeted=True)
    assert repeated.success.all() and (repeated.l0 == 1).all()


@pytest.mark.parametrize("attack", LEAST)
def test_a_wrong_answer_is_a_success_at_no_distance(three, attack):
    result = attack(three, X, (Y + 1) % 3)
    assert result.success.all() and not result.l2.any()


def test_attacks_end_and_admit_failure_where_there_is_no_slope():
    level = linear(0 * W)
    for attack in LEAST:
        result = attack(level, X, 0 * Y)
        assert not result.success.any() and not result.l2.any()


def test_a_universal_pattern_carries_over_to_other_samples(two):
    x, y, best = X[SIDE == 0], SIDE[SIDE == 0], np.sign(W[:, 1] - W[:, 0])
    assert np.allclose(attacks.fit_universal(two, x[:5], y[:5], 0.1), 0.1 * best)
    epsilon = np.linspace(0.05, 0.2, len(x))
    pattern = attacks.fit_universal(two, x[:5], y[:5], epsilon[:5], batch_size=2)
    result = attacks.universal(two, x[5:], y[5:], pattern, epsilon[5:])
    assert np.allclose(result.adversarial, x[5:] + epsilon[5:, None] * best, atol=1e-6)


def test_the_worst_case_is_the_least_successful_perturbation(two):
    small, large = (attacks.fgsm(two, X, SIDE, epsilon) for epsilon in (0.3, 0.5))
    worst = attacks.worst_case([large, small])
    assert small.success.any() and not large.success.all() and (worst.success == large.success).all()
    assert (worst.adversarial == np.where(small.success[:, None], small.adversarial, large.adversarial)).all()


def test_joint_logits_are_the_log_of_the_mean_probability(three):
    other = linear(W[::-1])
    mean = np.mean([tf.nn.softmax(model(X)) for model in (three, other)], axis=0)
    assert np.allclose(attacks.joint({"a": three, "b": other})(X), np.log(mean), atol=1e-5)


def test_one_graph_serves_every_call_sees_new_weights_and_dies_with_its_model():
    traced = []
    model = keras.Sequential([keras.Input((6,)), layers.Lambda(lambda x: traced.append(1) or x), linear(W[:, :2])])
    attacks.pgd(model, X, SIDE, 0.1)
    traced.clear()
    model.set_weights([-W[:, :2]])
    result = attacks.pgd(model, X[:7], 1 - SIDE[:7], np.full(7, 0.2), steps=25, batch_size=3)
    assert not traced and np.allclose(result.logits, result.adversarial @ -W[:, :2], atol=1e-5)
    attacks.carlini_wagner(model, X, 1 - SIDE)
    held = weakref.ref(model)
    del model
    gc.collect()
    assert held() is None


def test_recurrent_and_attention_layers_are_attacked_without_changing_them():
    keras.utils.set_random_seed(0)
    x = keras.Input((16, 2))
    z = layers.BatchNormalization()(x)
    model = keras.Model(x, layers.Dense(3)(layers.LSTM(4)(z + layers.MultiHeadAttention(1, 4)(z, z))))
    before, y = model.get_weights(), predicted(model, SIGNALS)
    assert attacks.pgd(model, SIGNALS, y, 1.0).success.all() and attacks.deepfool(model, SIGNALS, y).success.all()
    assert all((old == new).all() for old, new in zip(before, model.get_weights(), strict=True))


def test_a_loss_with_columns_has_each_columns_gradient_also_through_a_recurrent_layer():
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((16, 2)), layers.LSTM(4), layers.Dense(3)])
    together = tf.function(lambda x: gradient(model, x, None, lambda logits, _: logits)[1])(SIGNALS)
    for column, slope in enumerate(together):
        assert np.allclose(slope, gradient(model, tf.constant(SIGNALS), column, lambda z, at: z[:, at])[1], atol=1e-6)


@pytest.mark.parametrize("xla", [False, True])
def test_ascend_runs_inside_a_callers_graph(two, xla):
    step = tf.function(lambda x, y: attacks.ascend(two, x, y, x, tf.fill([len(X)], 0.25), 0.1, 3), jit_compile=xla)
    assert np.allclose(step(X, SIDE), X + 0.25 * np.sign(AWAY), atol=1e-6)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda model: attacks.fgsm(model, X[:0], Y[:0], 0.1), "nothing to attack"),
        (lambda model: attacks.fgsm(model, X[:, :5], Y, 0.1), "reshape"),
        (lambda model: attacks.fgsm(model, X * np.nan, Y, 0.1), "NaN"),
        (lambda model: attacks.fgsm(model, X, Y + 1, 0.1), "from 0 to 2"),
        (lambda model: attacks.fgsm(model, X, np.eye(3)[Y], 0.1), "one label"),
        (lambda model: attacks.fgsm(model, X, Y, [0.1, 0.2]), "epsilon"),
        (lambda model: attacks.fgsm(model, X, Y, -1), "epsilon"),
        (lambda model: attacks.pgd(model, X, Y, 0.1, steps=0), "steps"),
        (lambda model: attacks.pgd(model, X, Y, 0.1, loss="hinge"), "margin"),
        (lambda model: attacks.jsma(model, X, Y, gamma=2), "gamma"),
        (lambda model: attacks.carlini_wagner(model, X, Y, kappa=-1), "kappa"),
        (lambda model: attacks.universal(model, X, Y, X), "pattern"),
        (lambda model: attacks.joint([model, linear(W[:, :2])]), "same input shape and classes"),
        (lambda _: attacks.worst_case([]), "one or more"),
        (lambda _: attacks.fgsm(linear(W, "softmax"), X, Y, 0.1), "softmax"),
        (lambda _: attacks.fgsm(linear(W[:, :1]), X, 0 * Y, 0.1), "logit for each class"),
        (lambda _: attacks.fgsm(linear(W, keras.ops.stop_gradient), X, Y, 0.1), "no gradient"),
    ],
)
def test_bad_input_is_refused_with_its_cause(three, call, words):
    with pytest.raises(InputError, match=words):
        call(three)


def test_art_finds_the_same_points(net):
    theirs = TensorFlowV2Classifier(net, 3, (16, 2), keras.losses.CategoricalCrossentropy(from_logits=True))
    y = predicted(net, SIGNALS)
    one_step = evasion.FastGradientMethod(theirs, eps=0.1).generate(SIGNALS, y)
    assert np.allclose(attacks.fgsm(net, SIGNALS, y, 0.1).adversarial, one_step, atol=1e-6)
    bim = partial(evasion.BasicIterativeMethod, theirs, eps=0.1, eps_step=0.01, max_iter=12, verbose=False)
    plain, aimed = bim().generate(SIGNALS, y), bim(targeted=True).generate(SIGNALS, (y + 1) % 3)
    assert np.allclose(attacks.pgd(net, SIGNALS, y, 0.1, 12, random_start=False).adversarial, plain, atol=1e-6)
    assert np.allclose(attacks.targeted_bim(net, SIGNALS, (y + 1) % 3, 0.1, 12).adversarial, aimed, atol=1e-6)


def test_foolbox_finds_nothing_nearer(net):
    theirs, y = foolbox.TensorFlowModel(tf.function(net), (-10, 10)), predicted(net, SIGNALS)
    search = foolbox.attacks.L2CarliniWagnerAttack(4, 60, stepsize=2e-3, initial_const=0.3)
    for ours, peer in ((attacks.deepfool, foolbox.attacks.L2DeepFoolAttack()), (attacks.carlini_wagner, search)):
        _, found, success = peer(theirs, tf.constant(SIGNALS), tf.constant(y), epsilons=None)
        result, l2 = ours(net, SIGNALS, y), np.linalg.norm((found.numpy() - SIGNALS).reshape(len(y), -1), axis=1)
        assert result.success.all() and np.all(success)
        assert (result.l2 <= 1.01 * l2 + 1e-3).all() and result.l2.mean() > 0.8 * l2.mean()
