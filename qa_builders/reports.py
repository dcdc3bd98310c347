"""The operator's report that answers a case (equation 6)."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from evidencekit.cases import Answer, Decision, Statements
from evidencekit.prompt import plain, report_opening

_CITED = 2


class ReportWriter:
    """Writes reports from how often each class of training cases made each statement."""

    def __init__(self, decision: Decision, cases: Sequence[Statements], counts: np.ndarray) -> None:
        """`counts[i]` holds the training cases of each answer that say `cases[i]`."""
        self._decision = decision
        self._sizes = counts.sum(axis=0)
        self._alike: dict[Statements, np.ndarray] = {}
        self._said: dict[str, np.ndarray] = {}
        for statements, row in zip(cases, counts, strict=True):
            self._alike[statements] = self._alike.get(statements, 0) + row
            for statement in statements:
                self._said[statement] = self._said.get(statement, 0) + row

    def write(self, statements: Statements, answer: Answer) -> str:
        """The answer's code, then the report."""
        if answer not in self._decision.answers:
            return self._report(answer, f"{'; '.join(statements[:_CITED])}. No known type fits.", 0.0)
        own = self._decision.answers.index(answer)
        seen = np.array([self._said.get(statement, 0 * self._sizes) for statement in statements])
        rates = np.log((seen + 0.5) / (self._sizes + 1))
        likely = np.log(np.maximum(self._sizes, 1e-9)) + rates.sum(axis=0)
        rival = int(np.argmax(np.where(np.arange(len(likely)) == own, -np.inf, likely)))
        elsewhere = np.log((seen.sum(axis=1) - seen[:, own] + 0.5) / (self._sizes.sum() - self._sizes[own] + 1))
        support, against = rates[:, own] - elsewhere, rates[:, own] - rates[:, rival]
        ranked = np.argsort(-support, kind="stable")
        cited = [statements[at] for rank, at in enumerate(ranked[:_CITED]) if rank == 0 or support[at] > 0]
        other = plain(self._decision.labels[rival])
        if against.max() > 0:
            ruling = f"Not {other}, where {statements[int(against.argmax())]} is rarer."
        else:
            ruling = (
                f"Not {other}, which would show more than this." if answer.kind != "attack" else f"Close to {other}."
            )
        alike = self._alike.get(statements, 0 * self._sizes)
        confidence = (alike[own] + softmax(likely)[own]) / (alike.sum() + 1)
        return self._report(answer, f"{'; '.join(cited)}. {ruling}", confidence)

    def _report(self, answer: Answer, reasoning: str, confidence: float) -> str:
        return f"{report_opening(self._decision, answer)} {reasoning}\nconfidence: {confidence:.2f}"
