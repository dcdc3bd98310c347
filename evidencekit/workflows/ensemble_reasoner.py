"""A tuned run over an ensemble, opened for use: one model that makes three decisions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING

import numpy as np

from evidencekit.cases import Answer, Statements, Verdict
from evidencekit.ensembles import ATTACK, CLASS, MEMBER, NONE
from evidencekit.llm.calibration import DOUBT, Calibration
from evidencekit.presets import model_name
from evidencekit.qa_builders.ensemble.facts import OTHER, RANKS
from evidencekit.runs import RunFolder
from evidencekit.tables.encoder import Encoded
from evidencekit.tables.spec import Spec
from evidencekit.threats import WINDOW, EnsembleVerdict, Panel, recent_votes, triage
from evidencekit.workflows.arguments import PathLike
from evidencekit.workflows.decider import Decider
from evidencekit.workflows.ensemble_run import DECISIONS, EnsembleRun, Signals, measured_rows, streams_of
from evidencekit.workflows.tuned import Tuned

if TYPE_CHECKING:
    from evidencekit.llm.scoring import Reasoner


class _Asked(Decider):
    def __init__(self, run: EnsembleReasoner, name: str) -> None:
        self._run, question = run, run.built.questions[name]
        self.folder, self.spec = RunFolder(run.folder.path / DECISIONS / name), Spec()
        self.encoder, self.decision, self.seed = question.encoder, question.decision, run.built.seed
        self.calibration = self.folder.read("calibration.json", Calibration)
        # Three explainers should not take three times as long as one.
        self.preset = replace(
            run.tuned.preset, mapped=run.tuned.preset.mapped // 2, scored=run.tuned.preset.scored // 4
        )

    @cached_property
    def reasoner(self) -> Reasoner:
        return self._run.reasoner.asking(self.decision)

    @cached_property
    def stored(self) -> tuple[Encoded, np.ndarray]:
        return self._run.stored_for(self.decision.name)

    def answer(self, cases: Sequence[Statements], budget: float | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The final class is always one of the choices, however likely it is that another class is true."""
        probabilities, answers = super().answer(cases, budget)
        if self.decision.name == CLASS:
            answers = np.where(np.array(self.decision.labels) == OTHER, -1, probabilities).argmax(axis=1)
        return probabilities, answers


class EnsembleReasoner(EnsembleRun):
    """Pass one to `predict`, `evaluate`, `explain` or `pq_classify` in place of a path, and it is loaded only once.

    `model` is where the base model that the run was tuned on is now, if it has moved.
    """

    def __init__(self, run: PathLike, model: PathLike | None = None) -> None:
        super().__init__(run)
        self.folder.require_tuned(DECISIONS)
        self.tuned = self.folder.read("tuning.json", Tuned)
        self.model = self.tuned.preset.model if model is None else model_name(model)
        self.decision = self.built.questions[CLASS].decision
        self.deciders: dict[str, Decider] = {name: _Asked(self, name) for name in self.built.questions}

    @classmethod
    def of(cls, run: PathLike | EnsembleRun, model: PathLike | None = None) -> EnsembleReasoner:
        if isinstance(run, EnsembleReasoner) and model is None:
            return run
        return cls(run.folder.path if isinstance(run, EnsembleRun) else run, model)

    @cached_property
    def reasoner(self) -> Reasoner:
        return self.tuned.load(self.folder, self.model, self.decision)

    def swapped(self, swap: Callable[[Decider], Decider]) -> EnsembleReasoner:
        twin = copy(self)
        twin.deciders = {name: swap(decider) for name, decider in self.deciders.items()}
        return twin

    def verdicts(self, signals: Signals, budget: float, window: int | None = None) -> list[EnsembleVerdict]:
        outputs, judged = signals.outputs, {}
        streams = streams_of(outputs, window)
        for name, decider in self.deciders.items():
            encoded = self.built.questions[name].encode(outputs, signals.facts)
            judged[name] = decider.judge(encoded, np.arange(len(outputs)), budget)
        decided = [self._decisions(signals, at, judged) for at in range(len(outputs))]
        attacks = [decisions[ATTACK] for decisions in decided if ATTACK in decisions]
        recents = recent_votes(attacks, streams, window or WINDOW) if attacks else [None] * len(decided)
        unfamiliar, verdicts = self.built.familiar.departures(measured_rows(outputs)), []
        for at, (decisions, recent, channel) in enumerate(
            zip(decided, recents, outputs.column("channel"), strict=True)
        ):
            review = [reason for verdict in decisions.values() for reason in verdict.review] + unfamiliar.get(at, [])
            perturbed, label = ATTACK in decisions and decisions[ATTACK].attack, decisions[CLASS].label
            if recent and recent.attack and not perturbed:
                review.append("the recent signals of its channel are under attack")
            panel, intrusion = Panel.of(outputs, at), label in self.built.intrusions
            urgency = triage(perturbed, label != panel.first_choice, intrusion, bool(review))
            verdicts.append(EnsembleVerdict(decisions, panel, channel, recent, intrusion, *urgency, tuple(review)))
        return verdicts

    def _decisions(
        self, signals: Signals, at: int, judged: dict[str, tuple[np.ndarray, np.ndarray]]
    ) -> dict[str, Verdict]:
        outputs, place, decisions = signals.outputs, signals.outputs.places[at], {}

        def odds(name: str) -> dict[str, float]:
            return dict(zip(self.deciders[name].decision.labels, judged[name][0][at].tolist(), strict=True))

        def verdict(answer: Answer, probabilities: dict[str, float], doubt: str = "") -> Verdict:
            return Verdict(*place, answer, probabilities, (doubt,) * bool(doubt), self.built.summary.simulated)

        if ATTACK in judged:
            answer, kinds = self.deciders[ATTACK].decision.answers[judged[ATTACK][1][at]], odds(ATTACK)
            sure = kinds[NONE] if answer.label == NONE else 1 - kinds[NONE]
            doubt = f"an attack has a probability of {1 - kinds[NONE]:.2f}" * (sure < DOUBT)
            decisions[ATTACK] = verdict(answer, kinds, doubt)
        ranks, named = odds(CLASS), class_names(signals, at)
        label = named[self.deciders[CLASS].decision.labels[judged[CLASS][1][at]]]
        classes = {named[rank]: share for rank, share in ranks.items()}
        answer = Answer(label, "attack" if label in self.built.intrusions else "benign", "unspecified")
        doubt = f"confidence in the class is under {DOUBT}" * (classes[label] < DOUBT)
        decisions[CLASS] = verdict(answer, classes, doubt)
        # A member that names another class cannot be the one to trust, whatever its odds.
        members = dict.fromkeys((*outputs.members, NONE), 0.0) | odds(MEMBER)
        agreeing = list(compress(outputs.members, outputs.said[:, at] == outputs.classes.index(label)))
        decisions[MEMBER] = verdict(Answer(max(agreeing or [NONE], key=members.__getitem__), "benign", NONE), members)
        return decisions


def class_names(signals: Signals, at: int) -> dict[str, str]:
    """What each answer to the final class means for one signal."""
    named = {rank: signals.outputs.classes[c] for rank, c in zip(RANKS, signals.facts.choices[at], strict=False)}
    return named | {OTHER: "another class"}
