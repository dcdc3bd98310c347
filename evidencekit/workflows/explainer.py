"""What a run fits once in order to explain: head weights and two trees, each measured on held-out cases."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evidencekit.cases import Case
from evidencekit.explainers.alignment import Heatmap, heat_features
from evidencekit.explainers.contributions import Reading, read_heads
from evidencekit.explainers.evidence_map import HeadWeights, evidence_maps, fit_heads
from evidencekit.explainers.faithfulness import (
    ABLATION,
    GRADIENTS,
    MAP,
    Faithfulness,
    Fidelity,
    fidelity,
    measure,
    rankable,
)
from evidencekit.explainers.heatmaps import case_heatmaps
from evidencekit.explainers.rules import Judged, Rules, fit_rules, spread
from evidencekit.explainers.surrogate import Heat, Tree, fit_tree
from evidencekit.progress import log
from evidencekit.tables.splits import TEST, TRAIN, VALIDATION
from evidencekit.tables.variations import mix
from evidencekit.workflows.decider import Decider

_AT_ONCE = 256


@dataclass(frozen=True)
class Explainer:
    """What `explainer.json` holds."""

    faithfulness: dict[str, Faithfulness]
    rules: Rules
    rules_fidelity: Fidelity
    heat_tree: Tree
    heat_fidelity: Fidelity


class _Training:
    """The training prompts that the head weights and the tree on heat are both fitted on. Each pass is made once."""

    def __init__(self, decider: Decider) -> None:
        self.decider = decider

    @cached_property
    def cases(self) -> list[Case]:
        index = _prompts(self.decider, TRAIN, self.decider.preset.mapped)[0]
        return self.decider.encoder.cases(self.decider.stored[0], index)

    @cached_property
    def readings(self) -> list[Reading]:
        return _read(self.decider, self.cases)

    def heads(self) -> HeadWeights:
        decider = self.decider

        def fit() -> HeadWeights:
            log.info("Calibrating the heatmaps against ablation")
            return fit_heads(self.cases, self.readings, decider.reasoner.logits, decider.calibration)

        return decider.folder.cached("heads", {}, fit, HeadWeights.load, HeadWeights.save)


def explainer_of(decider: Decider) -> Explainer:
    """It is fitted when first wanted, on the model without a false-alarm budget."""
    training = _Training(decider)
    # The run's lock does not nest, so the head weights are made before this stage starts.
    heads = None if decider.folder.holds("explainer", {}) else training.heads()
    return decider.folder.cached(
        "explainer",
        {},
        lambda: _fit(decider, heads or training.heads(), training),
        lambda path: decider.folder.read(path.name, Explainer),
    )


def heads_of(decider: Decider) -> HeadWeights:
    return _Training(decider).heads()


def _read(decider: Decider, cases: Sequence[Case]) -> list[Reading]:
    return read_heads(decider.reasoner, [case.statements for case in cases])


def sample_prompts(decider: Decider, side: int, most: int) -> tuple[np.ndarray, Judged]:
    """About `most` distinct prompts of a split: a row that reads as each, and the model's verdicts."""
    index, patterns, cases = _prompts(decider, side, most)
    return index, _judged(decider, patterns, cases)


def _prompts(decider: Decider, side: int, most: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    encoded, sides = decider.stored
    index, weights = decider.sample(encoded, np.flatnonzero(sides == side), max(1, most))
    patterns, first, which = np.unique(encoded.pattern[index], return_index=True, return_inverse=True)
    return index[first], encoded.patterns[patterns], np.bincount(which, weights)


def _judged(decider: Decider, patterns: np.ndarray, cases: np.ndarray) -> Judged:
    answers = decider.answer(decider.encoder.prompts(patterns))[1]
    return Judged(patterns, np.array(decider.decision.labels)[answers], cases)


def layer_maps(
    decider: Decider,
    heads: HeadWeights,
    cases: Sequence[Case],
    answers: Sequence[int],
    readings: Sequence[Reading] = (),
) -> list[np.ndarray]:
    """The model reads the cases, unless their `readings` are given."""
    maps = []
    for start in range(0, len(cases), _AT_ONCE):
        part = slice(start, start + _AT_ONCE)
        maps += evidence_maps(readings[part] or _read(decider, cases[part]), answers[part], heads, decider.calibration)
    return [layers * case.ablatable for layers, case in zip(maps, cases, strict=True)]


def attribute(decider: Decider, method: str, case: Case, answer: int) -> np.ndarray:
    from evidencekit.explainers import references

    if method == ABLATION:
        return references.captum_ablation(case, answer, decider.encoder, decider.log_odds)
    return references.integrated_gradients(case, answer, decider.reasoner, decider.calibration)


def _fit(decider: Decider, heads: HeadWeights, training: _Training) -> Explainer:
    encoded, most, labels = decider.stored[0], decider.preset.mapped, decider.decision.labels
    log.info("Fitting the trees")
    cases, train = training.cases, sample_prompts(decider, TRAIN, most)[1]
    heat = np.zeros(len(decider.encoder.items))
    maps = layer_maps(decider, heads, cases, [labels.index(label) for label in train.verdicts], training.readings)
    del training.readings  # Of a large model they take gigabytes.
    for case, layers, count in zip(cases, maps, train.cases, strict=True):
        by_id = dict(zip((item.id for item in case.evidence), np.abs(layers.sum(axis=0)), strict=True))
        heat += np.sqrt(count) * np.array([by_id.get(fact.id, 0) for fact in case.facts])
    # By the square root, so that the commonest benign prompts do not outweigh every attack.
    heat_tree = fit_tree(_heat(decider, cases)[1], train.verdicts.tolist(), np.sqrt(train.cases), decider.seed)
    rules = _rules(decider, heat, most)
    test = sample_prompts(decider, TEST, decider.preset.scored)[1]

    log.info("Measuring the explanations on held-out cases")
    index, held = sample_prompts(decider, TEST, most // 2)
    cases = decider.encoder.cases(encoded, index)
    heatmaps, features = _heat(decider, cases)
    order = np.random.default_rng(decider.seed).permutation(len(cases)).tolist()
    chosen = [at for at in order if rankable(cases[at])][: max(1, most // 4)]
    answers = [labels.index(held.verdicts[at]) for at in chosen]
    return Explainer(
        _compare(decider, heads, [cases[at] for at in chosen], answers, [heatmaps[at] for at in chosen]),
        rules,
        fidelity(rules.verdicts(test.patterns), test.verdicts, test.cases),
        heat_tree,
        fidelity([heat_tree.follow(one)[1] for one in features], held.verdicts, held.cases),
    )


def _heat(decider: Decider, cases: Sequence[Case]) -> tuple[list[dict[str, Heatmap]], list[Heat]]:
    heatmaps = case_heatmaps(decider.reasoner, cases, decider.spec.modality_weights)
    return heatmaps, [heat_features(maps, case.evidence) for maps, case in zip(heatmaps, cases, strict=True)]


def _rules(decider: Decider, heat: np.ndarray, most: int) -> Rules:
    """The model labels a sample of prompts and variations on them, and its verdicts are spread to the other rows."""
    items, seed = decider.encoder.items, decider.seed
    real = sample_prompts(decider, TRAIN, 4 * most)[1]
    counts = real.cases[:, None] * (real.verdicts[:, None] == np.array(decider.decision.labels))
    made, draws = mix(decider.encoder, real.patterns, counts, 2 * most, seed)
    checked = sample_prompts(decider, VALIDATION, most)[1]
    asked = np.concatenate([real.patterns, made, checked.patterns])
    train, validation = (_prompts(decider, side, 30 * most)[1:] for side in (TRAIN, VALIDATION))
    patterns, cases = np.concatenate([made, train[0], validation[0]]), np.r_[draws, train[1], validation[1]]
    judged = spread(_judged(decider, asked, np.ones(len(asked))), patterns, cases, items, seed)
    parts = np.split(np.arange(len(cases)), [len(cases) - len(validation[1])])
    taught, held = (Judged(patterns[at], judged.verdicts[at], cases[at]) for at in parts)
    return fit_rules(items, heat, taught, held, seed)


def _compare(
    decider: Decider, heads: HeadWeights, cases: list[Case], answers: list[int], heatmaps: list[dict[str, Heatmap]]
) -> dict[str, Faithfulness]:
    if not cases:
        return {}
    rng, pairs = np.random.default_rng(decider.seed), list(zip(cases, answers, strict=True))
    rankings = {
        MAP: [layers.sum(axis=0) for layers in layer_maps(decider, heads, cases, answers)],
        "random order": [rng.random(len(case.evidence)) for case in cases],
        **{f"raw {signal}": [maps[signal].aligned.mean(axis=0) for maps in heatmaps] for signal in heatmaps[0]},
        # Gradients cost some thirty passes a case, so they get a part of the sample.
        GRADIENTS: [attribute(decider, GRADIENTS, *pair) for pair in pairs[: 1 + len(cases) // 5]],
        ABLATION: [attribute(decider, ABLATION, *pair) for pair in pairs],
    }
    return {
        method: measure(scores, cases[: len(scores)], answers[: len(scores)], decider.encoder, decider.log_odds)
        for method, scores in rankings.items()
    }
