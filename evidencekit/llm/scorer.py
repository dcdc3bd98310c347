"""What a verdict needs of a model, whether it runs in this process or on a server."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from evidencekit.cases import Decision, Statements
from evidencekit.llm.tokens import Ids, Tokenizer

_REMEMBERED, _AT_ONCE = 200_000, 20_000


@dataclass(frozen=True)
class Scorer(ABC):
    """A language model, and the tokenizer that asks it one decision."""

    model: Any
    tokenizer: Tokenizer
    _scored: dict[Statements, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    def asking(self, decision: Decision) -> Self:
        """The same model, for another decision."""
        own = self.tokenizer
        return replace(self, tokenizer=Tokenizer(own.base, own.frame, decision, own.context))

    def logits(self, cases: Sequence[Statements]) -> np.ndarray:
        """The logit of each allowed answer, a row for each case. A prompt that repeats is scored once."""
        if len(self._scored) > _REMEMBERED:
            self._scored.clear()
        new = sorted({statements for statements in cases if statements not in self._scored})
        for start in range(0, len(new), _AT_ONCE):
            some = new[start : start + _AT_ONCE]
            self._scored.update(zip(some, self.score_cases(some), strict=True))
        return np.array([self._scored[statements] for statements in cases]).reshape(-1, len(self.tokenizer.codes))

    def score_cases(self, cases: Sequence[Statements]) -> np.ndarray:
        return self.score([tokens.ids for tokens in self.tokenizer.encode(cases)])

    def warm(self, case: Statements) -> None:
        """Do what only a first prompt would wait for."""
        self.score_cases([case])

    @abstractmethod
    def score(self, prompts: Sequence[Ids]) -> np.ndarray:
        """The logits of the tokenizer's codes after each prompt, give or take a constant for each."""

    @abstractmethod
    def write(self, prompts: Sequence[Ids], most: int) -> list[str]:
        """The likeliest continuation of each prompt, of up to `most` tokens."""
