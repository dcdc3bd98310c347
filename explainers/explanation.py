"""One verdict, with its heatmaps, its ranked evidence, its path and its words."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from evidencekit.cases import Case, Evidence, Statements, Verdict
from evidencekit.llm.scoring import Reasoner

from .alignment import Heatmap, evidence_heatmap, heat_features
from .heatmaps import token_heatmaps
from .surrogate import Step, Tree
from .words import describe


@dataclass(frozen=True)
class Explanation:
    """It holds all that a page needs, so it can be drawn without the model."""

    verdict: Verdict
    case: Case
    importance: list[float]
    """For each item of the case, how far the verdict's log-odds fall when it takes its benign value."""
    tokens: list[str]
    """The prompt from its first item of evidence on, as the model reads it."""
    heatmaps: dict[str, Heatmap]
    path: list[Step]
    path_label: str

    @property
    def path_agrees(self) -> bool:
        return self.path_label == self.verdict.label

    @property
    def evidence(self) -> list[tuple[Evidence, float]]:
        """Each item and its importance, most important first."""
        return sorted(zip(self.case.evidence, self.importance, strict=True), key=lambda pair: -pair[1])

    @property
    def text(self) -> str:
        return describe(self.verdict, self.case, self.evidence, self.path, self.path_label)

    def to_json(self) -> dict[str, Any]:
        signal, heatmap = next(iter(self.heatmaps.items()))
        heat = dict(zip(self.case.evidence, heatmap.reconstructed.T.tolist(), strict=True))
        return self.verdict.to_json() | {
            "evidence": [asdict(item) | {"importance": fall, "heat": heat[item]} for item, fall in self.evidence],
            "heat_signal": signal,
            "path": [asdict(step) for step in self.path],
            "path_agrees": self.path_agrees,
            "location": self.case.location,
            "text": self.text,
        }


def case_heatmaps(reasoner: Reasoner, cases: Sequence[Case], weights: Mapping[str, float]) -> list[dict[str, Heatmap]]:
    """Equations 12 to 16, for each case and signal."""
    prompts = reasoner.tokenizer.encode([case.statements for case in cases])
    read = token_heatmaps(reasoner.model, [prompt.ids for prompt in prompts])
    return [
        {signal: evidence_heatmap(tokens, prompt.spans, case.evidence, weights) for signal, tokens in maps.items()}
        for case, prompt, maps in zip(cases, prompts, read, strict=True)
    ]


def explain_cases(
    reasoner: Reasoner,
    log_odds: Callable[[Sequence[Statements]], np.ndarray],
    tree: Tree,
    cases: Sequence[Case],
    verdicts: Sequence[Verdict],
    weights: Mapping[str, float],
) -> list[Explanation]:
    """`log_odds` gives the calibrated log-odds of every answer, a row for each prompt."""
    tokenizer = reasoner.tokenizer
    prompts = tokenizer.encode([case.statements for case in cases])
    scored = log_odds([statements for case in cases for statements in (case.statements, *case.ablations)])
    by_case = np.split(scored, np.cumsum([len(case.evidence) + 1 for case in cases])[:-1])
    explanations = []
    for case, verdict, prompt, odds, maps in zip(
        cases, verdicts, prompts, by_case, case_heatmaps(reasoner, cases, weights), strict=True
    ):
        own = odds[:, tokenizer.decision.labels.index(verdict.label)]
        tokens = [tokenizer.base.decode([token]) for token in prompt.ids[prompt.spans[0][0] if prompt.spans else 0 :]]
        path, label = tree.follow(heat_features(maps, case.evidence))
        explanations.append(Explanation(verdict, case, (own[0] - own[1:]).tolist(), tokens, maps, path, label))
    return explanations
