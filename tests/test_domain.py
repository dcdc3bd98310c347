"""Attacks within a domain, and defences that they go through."""

import keras
import numpy as np
import pytest

from evidencekit import InputError
from evidencekit.classifiers import attacks, defences

WEIGHTS = np.array([1.0, -2.0, 0.5, 3.0], np.float32)
DOMAIN = attacks.Domain([-9, -9, -9, -1], [9, 9, 9, 1], grid=[0, 0.25, 0, 0], fixed=[False, False, True, False])
ATTACKS = {
    "fgsm": lambda model, x, y: attacks.fgsm(model, x, y, 0.6, domain=DOMAIN),
    "pgd": lambda model, x, y: attacks.pgd(model, x, y, 0.6, restarts=2, domain=DOMAIN),
    "bim": lambda model, x, y: attacks.targeted_bim(model, x, 1 - y, 0.6, domain=DOMAIN),
    "deepfool": lambda model, x, y: attacks.deepfool(model, x, y, domain=DOMAIN.around(x, 0.6)),
    "jsma": lambda model, x, y: attacks.jsma(model, x, y, 0.2, gamma=1, moves=3, domain=DOMAIN),
}


def linear(*front):
    model = keras.Sequential([keras.Input((4,)), *front, keras.layers.Dense(2, use_bias=False)])
    model.layers[-1].set_weights([np.column_stack([0 * WEIGHTS, WEIGHTS])])
    return model


@pytest.mark.parametrize("name", ATTACKS)
def test_an_attack_finds_all_that_the_domain_allows_and_nothing_else(name):
    x = np.random.default_rng(0).normal(0, 1.2, (300, 4)).astype(np.float32)
    y = (x @ WEIGHTS > 0).astype(int)
    found = ATTACKS[name](linear(), x, y)
    moved = found.adversarial - x
    assert np.abs(moved).max() <= 0.6 + 1e-6 and not moved[:, 2].any()
    assert moved[:, 1] / 0.25 == pytest.approx((moved[:, 1] / 0.25).round(), abs=1e-4)
    assert (np.abs(found.adversarial[:, 3]) <= np.maximum(1, np.abs(x[:, 3]))).all()
    # Towards the boundary, the first feature gives 0.6, the second two whole steps, and the last what its range leaves.
    room = np.clip(np.where(y, x[:, 3] + 1, 1 - x[:, 3]), 0, 0.6)
    spare = 0.6 + 2 * 0.5 + 3 * room - np.abs(x @ WEIGHTS)
    clear = np.abs(spare) > 0.02
    assert 50 < found.success.sum() < 250 and (found.success == (spare > 0))[clear].all()


def test_a_domain_that_does_not_fit_is_refused():
    x, y = np.zeros((2, 4)), np.zeros(2, int)
    for domain, cause in ((attacks.Domain([0, 0]), "does not fit"), (attacks.Domain(1, 0), "at most its high")):
        with pytest.raises(InputError, match=cause):
            attacks.fgsm(linear(), x, y, 0.1, domain=domain)


def test_squeezing_rounds_and_hides_no_gradient():
    model = linear(defences.Squeeze(0.5))
    assert model(np.array([[0.3, 0.1, 0, 0]]))[0, 1] == 0.5
    x = np.array([[0.6, 0, 0, 0]], np.float32)
    assert attacks.fgsm(model, x, [1], 0.3).success.all() and not attacks.fgsm(model, x, [1], 0.2).success.any()


def test_projection_and_autoencoder_take_off_noise_that_leaves_the_data():
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(500, 2)) @ rng.normal(size=(2, 12)) + 1).astype(np.float32)
    noise = rng.normal(0, 0.3, x.shape).astype(np.float32)
    projection = defences.projection(x)
    assert projection(x).shape == (500, 2) and np.abs(np.mean(projection(x), axis=0)).max() < 1e-3
    assert np.mean((defences.autoencoder(x, 0.3, 400, 0)(x + noise) - x) ** 2) < 0.5 * np.mean(noise**2)
