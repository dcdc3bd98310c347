"""Gathering all that the model can say about some cases."""

from collections.abc import Sequence
from functools import partial

from evidencekit.cases import Case, Verdict
from evidencekit.explainers.alignment import heat_features
from evidencekit.explainers.counterfactual import smallest_flip
from evidencekit.explainers.explanation import Explanation, Trust
from evidencekit.explainers.faithfulness import ablation_falls
from evidencekit.explainers.generation import generate_reasoning
from evidencekit.explainers.heatmaps import case_heatmaps
from evidencekit.progress import progress_bar
from evidencekit.workflows.decider import Decider
from evidencekit.workflows.explainer import MAP, attribute, explainer_of, heads_of, layer_maps


def give_reasons(
    decider: Decider,
    cases: Sequence[Case],
    verdicts: Sequence[Verdict],
    budget: float | None,
    attributions: Sequence[str],
    generate: bool,
) -> list[Explanation]:
    fitted, reasoner, encoder, labels = (
        explainer_of(decider),
        decider.reasoner,
        decider.encoder,
        decider.decision.labels,
    )
    measured = fitted.faithfulness.get(MAP)
    trust = Trust(fitted.rules_fidelity.cases, fitted.rules.leaves, measured.correlation if measured else None)
    answers = [labels.index(verdict.label) for verdict in verdicts]
    explanations = []
    with progress_bar("Explaining", len(cases)) as advance:
        for case, verdict, answer, falls, layers, heatmaps, prompt in zip(
            cases,
            verdicts,
            answers,
            ablation_falls(cases, answers, decider.log_odds),
            layer_maps(decider, heads_of(decider), cases, answers),
            case_heatmaps(reasoner, cases, decider.spec.modality_weights),
            reasoner.tokenizer.encode([case.statements for case in cases]),
            strict=True,
        ):
            estimates = {MAP: layers.sum(axis=0)} if layers.size else {}
            estimates |= {method: attribute(decider, method, case, answer) for method in attributions}
            path, path_label = fitted.rules.follow(case, encoder.items)
            heat_path, heat_label = fitted.heat_tree.follow(heat_features(heatmaps, case.evidence))
            said = prompt.ids[prompt.spans[0][0] if prompt.spans else 0 :]
            explanations.append(
                Explanation(
                    verdict,
                    case,
                    falls.tolist(),
                    layers=layers,
                    estimates={method: scores.tolist() for method, scores in estimates.items()},
                    tokens=[reasoner.tokenizer.base.decode([token]) for token in said],
                    heatmaps=heatmaps,
                    path=path,
                    path_label=path_label,
                    heat_path=heat_path,
                    heat_label=heat_label,
                    flip=smallest_flip(case, answer, labels, encoder, partial(decider.answer, budget=budget)),
                    generated=generate_reasoning(reasoner, case, verdict) if generate else None,
                    trust=trust,
                )
            )
            advance(1)
    return explanations
