"""Our attacks beside ART's and foolbox's, on one model, the same signals and one batch size.

The targets are against each peer holding the Keras model, as its documentation shows. Both also accept the model inside
a `tf.function`, which is usually faster; that is reported after each, without a target. Where a peer's defaults would
take many minutes it gets fewer iterations, which makes it faster and weaker, and the figure's name says so.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import foolbox
import keras
import numpy as np
import tensorflow as tf
from art.attacks import evasion
from art.estimators.classification import TensorFlowV2Classifier
from harness import Figure

from evidencekit.classifiers import attacks
from evidencekit.classifiers.attacks.results import judge

BATCH = 64
FEW = 16
"""Signals for the minimum-norm attacks, on which ART takes a gradient for each class at each step."""
SPEEDUPS = {"ART": 5, "foolbox": 2}

type Peer = Callable[[Callable[..., tf.Tensor]], Callable[[bool], np.ndarray]]
"""Given the model or its wrapper, a function that attacks. Its argument asks for a short run, to warm up."""


@dataclass(frozen=True)
class Contest:
    """With a `budget`, success alone decides the quality, and otherwise the `norm` does too."""

    name: str
    x: np.ndarray
    y: np.ndarray
    ours: Callable[[], attacks.Attacked]
    peers: dict[str, Peer]
    budget: float | None = None
    norm: str = "l2"
    targeted: bool = False
    luck: int = 0
    """Signals by which a random start alone may put one library ahead."""


def compare(model: keras.Model, x: np.ndarray, y: np.ndarray, epsilon: np.ndarray) -> Iterator[Figure]:
    """Every library gets the median of `epsilon`, because foolbox and ART's UAP take no budget by sample."""
    # The same layers as a new model, which has no graphs yet, so that the time to compile is counted.
    model = keras.Model(model.inputs[0], model.outputs[0])
    wrapped = _wrapped(model)
    for contest in _contests(model, x.astype(np.float32), y.astype(np.int64), float(np.median(epsilon))):
        first, _ = _timed(contest.ours, once=True)
        seconds, ours = _timed(contest.ours)
        title = f"{contest.name}, {len(contest.x)} signals"
        yield Figure(title, f"{seconds:.3f} s, after {max(first - seconds, 0):.1f} s of compiling once")
        for name, peer in contest.peers.items():
            for held, suffix in ((model, ""), (wrapped, ", given a tf.function")):
                keras.utils.set_random_seed(0)
                attack = peer(held)
                attack(True)
                taken, proposed = _timed(partial(attack, False))
                theirs = judge(model, contest.x, contest.y, proposed, BATCH, contest.budget, contest.targeted)
                quality, as_good = _quality(contest, ours, theirs)
                wanted = SPEEDUPS[name.split()[0]]
                yield Figure(
                    f"{contest.name} against {name}{suffix}",
                    f"{taken / seconds:.1f}x the speed; {quality}",
                    f">= {wanted}x, and as strong" if held is model else "",
                    held is not model or (as_good and taken >= wanted * seconds),
                )


def art_pgd_accuracy(model: keras.Model, x: np.ndarray, y: np.ndarray, epsilon: np.ndarray | float) -> float:
    """The share that stays right under ART's PGD-40, from one random start, with a budget for each sample."""
    # ART's random start takes a budget by sample only where the samples are flat.
    rows = x.astype(np.float32).reshape(len(x), -1)
    flat = keras.Sequential([keras.Input(rows.shape[1:]), keras.layers.Reshape(x.shape[1:]), model])
    budget = np.ones_like(rows) * np.reshape(epsilon, (-1, 1)).astype(np.float32)
    np.random.seed(0)
    settings = {"max_iter": 40, "num_random_init": 1, "batch_size": BATCH, "verbose": False}
    attack = evasion.ProjectedGradientDescent(_art(_wrapped(flat), flat), eps=budget, eps_step=budget / 10, **settings)
    return float(1 - judge(flat, rows, y, attack.generate(rows, y), BATCH, budget).success.mean())


def _wrapped(model: keras.Model) -> Callable[..., tf.Tensor]:
    graph = tf.function(lambda x: model(x, training=False), input_signature=[tf.TensorSpec(model.input_shape)])
    return lambda x, training=False: graph(x)


def _art(held: Callable[..., tf.Tensor], model: keras.Model, box: tuple[float, float] | None = None) -> Any:
    loss = keras.losses.CategoricalCrossentropy(from_logits=True)
    return TensorFlowV2Classifier(held, model.output_shape[1], model.input_shape[1:], loss, clip_values=box)


def _timed(work: Callable[[], Any], once: bool = False) -> tuple[float, Any]:
    """The fastest of the runs that start within a second."""
    times: list[float] = []
    while not times or (not once and sum(times) < 1):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def _quality(contest: Contest, ours: attacks.Attacked, theirs: attacks.Attacked) -> tuple[str, bool]:
    text = f"fools {ours.success.sum()} against {theirs.success.sum()}"
    text += f" (random starts: {contest.luck} fewer counts as equal)" if contest.luck else ""
    as_good = bool(ours.success.sum() + contest.luck >= theirs.success.sum())
    both = ours.success & theirs.success
    if contest.budget is not None or not both.any():
        return text, as_good
    mine, other = (float(getattr(result, contest.norm)[both].mean()) for result in (ours, theirs))
    return (
        f"{text}; mean {contest.norm.upper()} where both do, {mine:.3g} against {other:.3g}",
        as_good and mine <= other,
    )


def _contests(model: keras.Model, x: np.ndarray, y: np.ndarray, budget: float) -> Iterator[Contest]:
    logits = model.predict(x, batch_size=BATCH, verbose=0)
    rival = np.where(np.eye(logits.shape[1], dtype=bool)[y], -np.inf, logits).argmax(axis=1)
    # foolbox always needs a box, and ART does for C&W and JSMA. This one leaves a whole peak of room.
    peak = float(np.abs(x).max())
    box = -2 * peak, 2 * peak

    def art(kind: Any, x: np.ndarray, y: np.ndarray, short: dict[str, Any], box: Any = None, **settings: Any) -> Peer:
        def peer(held: Callable[..., tf.Tensor]) -> Callable[[bool], np.ndarray]:
            make = partial(kind, _art(held, model, box), batch_size=BATCH, **settings)
            return lambda brief: make(**short if brief else {}).generate(x, np.eye(logits.shape[1])[y])

        return peer

    def fool(kind: Any, x: np.ndarray, y: np.ndarray, limit: float | None, aim: bool = False, **settings: Any) -> Peer:
        goal = foolbox.TargetedMisclassification if aim else foolbox.Misclassification

        def peer(held: Callable[..., tf.Tensor]) -> Callable[[bool], np.ndarray]:
            boxed = foolbox.TensorFlowModel(held, box)

            def attack(brief: bool) -> np.ndarray:
                run = kind(**settings | ({"steps": 1} if brief and settings else {}))
                parts = [(tf.constant(x[at:][:BATCH]), tf.constant(y[at:][:BATCH])) for at in range(0, len(x), BATCH)]
                return np.concatenate([run(boxed, part, goal(labels), epsilons=limit)[1] for part, labels in parts])

            return attack

        return peer

    one, quiet, fb = {"max_iter": 1}, {"verbose": False}, foolbox.attacks
    art_steps = {"eps": budget, "eps_step": budget / 10, "max_iter": 40, **quiet}
    foolbox_steps = {"rel_stepsize": 0.1, "steps": 40}

    def contest(name: str, ours: Any, on: Any, *args: Any, peers: dict[str, Peer], **rules: Any) -> Contest:
        return Contest(name, on[0], on[1], partial(ours, model, *on, *args, batch_size=BATCH), peers, **rules)

    on = x[: 4 * BATCH], y[: 4 * BATCH]
    peers = {"ART": art(evasion.FastGradientMethod, *on, {}, eps=budget), "foolbox": fool(fb.FGSM, *on, budget)}
    yield contest("FGSM", attacks.fgsm, on, budget, peers=peers, budget=budget)

    on = x[:BATCH], y[:BATCH]
    peers = {
        "ART": art(evasion.ProjectedGradientDescent, *on, one, num_random_init=1, **art_steps),
        "foolbox": fool(fb.LinfPGD, *on, budget, **foolbox_steps),
    }
    yield contest("PGD-40", attacks.pgd, on, budget, peers=peers, budget=budget, luck=1)

    on = x[:BATCH], rival[:BATCH]
    peers = {
        "ART": art(evasion.BasicIterativeMethod, *on, one, targeted=True, **art_steps),
        "foolbox": fool(fb.LinfBasicIterativeAttack, *on, budget, aim=True, **foolbox_steps),
    }
    yield contest("Targeted BIM-40", attacks.targeted_bim, on, budget, peers=peers, budget=budget, targeted=True)

    right = np.flatnonzero(logits.argmax(axis=1) == y)[:FEW]
    on = x[right], y[right]
    peers = {
        "ART (10 steps)": art(evasion.DeepFool, *on, one, max_iter=10, epsilon=0.02, **quiet),
        "foolbox": fool(fb.L2DeepFoolAttack, *on, None, steps=50),
    }
    yield contest("DeepFool", attacks.deepfool, on, peers=peers)

    search = {"binary_search_steps": 4, "initial_const": 0.1}
    peers = {
        "ART (4 x 10 steps)": art(
            evasion.CarliniL2Method, *on, one | {"binary_search_steps": 1}, box, **search, **quiet
        ),
        "foolbox (4 x 100 steps)": fool(fb.L2CarliniWagnerAttack, *on, None, steps=100, stepsize=1e-3, **search),
    }
    yield contest("C&W", attacks.carlini_wagner, on, peers=peers)

    # In its box ART can move a feature by one to three peaks, and ours gets two.
    on, theta = (x[right], rival[right]), peak / 2
    peers = {"ART": art(evasion.SaliencyMapMethod, *on, {"gamma": 1e-6}, box, theta=theta, gamma=0.1, **quiet)}
    ours = partial(attacks.jsma, moves=4, targeted=True)
    yield contest("JSMA", ours, on, theta, peers=peers, norm="l0", targeted=True)

    # At the others' budget one pattern fools next to nothing, and the power-quality paper doubles it too.
    yield _universal(model, x, y, 2 * budget)


def _universal(model: keras.Model, x: np.ndarray, y: np.ndarray, budget: float) -> Contest:
    """Fitted on the first signals and judged on the next. ART's default inner attack, DeepFool, is far slower."""
    fitted = min(2 * BATCH, len(x) // 2)
    seen, unseen = (x[:fitted], y[:fitted]), (x[fitted:][: 8 * BATCH], y[fitted:][: 8 * BATCH])

    def ours() -> attacks.Attacked:
        pattern = attacks.fit_universal(model, *seen, budget, batch_size=BATCH)
        return attacks.universal(model, *unseen, pattern, batch_size=BATCH)

    def peer(held: Callable[..., tf.Tensor]) -> Callable[[bool], np.ndarray]:
        inner = {"attacker": "fgsm", "attacker_params": {"eps": budget}}
        attack = evasion.UniversalPerturbation(_art(held, model), **inner, max_iter=3, eps=budget, verbose=False)

        def fit(brief: bool) -> np.ndarray:
            attack.generate(*(part[: 1 if brief else None] for part in seen))
            return unseen[0] + attack.noise

        return fit

    return Contest("UAP", *unseen, ours, {"ART (3 passes of FGSM)": peer}, budget)
