"""`explain` for a run over an ensemble: pick the signals that matter, and write a threat report on each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from evidencekit.cases import Verdict
from evidencekit.ensembles import ATTACK, CLASS
from evidencekit.explainers.explanation import Explanation
from evidencekit.explainers.incidents import in_turns
from evidencekit.explainers.page import render_threats
from evidencekit.explainers.threat_reports import ThreatReport, stretches
from evidencekit.progress import counted, log
from evidencekit.saving import write_text
from evidencekit.threats import EnsembleVerdict
from evidencekit.workflows.ensemble_evaluation import EnsembleEvaluation
from evidencekit.workflows.ensemble_reasoner import EnsembleReasoner, class_names
from evidencekit.workflows.ensemble_run import Signals


@dataclass(frozen=True)
class Judged:
    """Signals and the verdict on each. `moments` says when each began, if that is known."""

    reasoner: EnsembleReasoner
    signals: Signals
    verdicts: list[EnsembleVerdict]
    budget: float
    moments: Sequence[str] = ()

    def gravest(self, top: int, review: bool = False) -> list[int]:
        """The surest signal of each stretch, each kind in turn. If all is well, the least sure of each class."""
        verdicts = self.verdicts
        found = [one.surest for one in stretches(verdicts) if not (review and verdicts[one.surest].attack)]
        if len(found) > top:
            log.info("Explaining %s of the %s findings that are not accepted.", f"{top:,}", f"{len(found):,}")
        if found or review:
            kinds = [(verdicts[at].severity, verdicts[at].perturbation) for at in found]
            return [found[at] for at in in_turns(kinds, top)]
        by_doubt = sorted(range(len(verdicts)), key=lambda at: -verdicts[at].confidence)
        return list({verdicts[at].label: at for at in by_doubt}.values())[:top]

    def reports(self, index: Sequence[int], methods: Sequence[str] = (), generate: bool = False) -> list[ThreatReport]:
        from evidencekit.workflows.reasons import give_reasons

        explained: dict[int, dict[str, Explanation]] = {at: {} for at in index}
        for name, decider in self.reasoner.deciders.items():
            asked = {at: verdict for at in index if (verdict := self._as_asked(name, at))}
            if not asked:
                continue
            question, alone = self.reasoner.built.questions[name], [self.signals.take(np.array([at])) for at in asked]
            cases = [question.case(one.outputs, one.facts, self.reasoner.witnesses) for one in alone]
            once = "" if decider.folder.holds("explainer", {}) else "; its explainer is fitted first, and then kept"
            log.info("Explaining the %s of %s%s", name.replace("_", " "), counted(len(cases), "signal"), once)
            found = give_reasons(decider, cases, list(asked.values()), self.budget, methods, generate)
            for at, explanation in zip(asked, found, strict=True):
                explained[at][name] = self._in_classes(explanation, at) if name == CLASS else explanation
        return [
            ThreatReport(self.verdicts[at], explained[at], self.moments[at] if self.moments else "") for at in index
        ]

    def _as_asked(self, name: str, at: int) -> Verdict | None:
        """A decision in the model's own answers, if the model had a say in it."""
        verdict, decision = self.verdicts[at].decisions[name], self.reasoner.built.questions[name].decision
        if name == CLASS:
            rank = next(rank for rank, label in class_names(self.signals, at).items() if label == verdict.label)
            return replace(verdict, answer=decision.answers[decision.labels.index(rank)])
        return verdict if name == ATTACK or verdict.confidence == max(verdict.probabilities.values()) else None

    def _in_classes(self, explanation: Explanation, at: int) -> Explanation:
        named, flip = class_names(self.signals, at), explanation.flip
        return replace(
            explanation,
            verdict=self.verdicts[at].decisions[CLASS],
            path_label=named.get(explanation.path_label or ""),
            heat_label=named.get(explanation.heat_label or ""),
            flip=flip and replace(flip, label=named.get(flip.label, flip.label)),
        )

    def write_page(
        self, reports: Sequence[ThreatReport], path: Path, scope: str, noun: str = "signal", picture: bytes = b""
    ) -> None:
        folder = self.reasoner.folder
        evaluated = folder.holds("evaluate", {"false-alarm rate": self.budget})
        page = render_threats(
            reports,
            stretches(self.verdicts),
            picture,
            verdicts=self.verdicts,
            moments=self.moments,
            scope=scope,
            noun=noun,
            simulated=self.reasoner.built.summary.simulated,
            model=self.reasoner.tuned.preset.model,
            evaluation=folder.read("evaluation.json", EnsembleEvaluation) if evaluated else None,
        )
        write_text(path, page)
