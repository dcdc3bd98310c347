"""Scoring the allowed answers in one pass. Nothing is generated, so a verdict cannot be malformed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from evidencekit.cases import Decision, Statements
from evidencekit.errors import InputError
from evidencekit.llm.models import checksum, context_length, load_model, load_tokenizer
from evidencekit.llm.packing import Ids, answer_logits, batches, pack
from evidencekit.llm.tokens import Frame, Tokenizer
from evidencekit.progress import progress_bar

ADAPTER_CONFIG, ADAPTER_WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_REMEMBERED = 200_000


@dataclass(frozen=True)
class Reasoner:
    """A language model, and the tokenizer that asks it one decision."""

    model: Any
    tokenizer: Tokenizer
    _scored: dict[Statements, np.ndarray] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def untuned(cls, name: str, decision: Decision, frame: Frame | None = None, *, tuning: bool = False) -> Reasoner:
        model, tokenizer = load_model(name, tuning=tuning), load_tokenizer(name)
        return cls(model, Tokenizer(tokenizer, frame or Frame.of(tokenizer), decision, context_length(model.config)))

    @classmethod
    def tuned(cls, name: str, decision: Decision, frame: Frame, adapter: Path, weights: int) -> Reasoner:
        """`weights` is the checksum of the base model that the adapter was tuned on."""
        from peft import PeftModel

        fix = "restore it, or tune again with --overwrite"
        # peft would look on the Hub for whatever it does not find here.
        for file in (adapter / ADAPTER_CONFIG, adapter / ADAPTER_WEIGHTS):
            if not file.is_file():
                raise InputError(f"{file} is missing; {fix}.")
        base = cls.untuned(name, decision, frame)
        if checksum(base.model) != weights:
            raise InputError(
                f"The model {name} has other weights than the one that this run was tuned on; "
                "give --model that one, or tune again with --overwrite."
            )
        try:
            adapted = PeftModel.from_pretrained(base.model, adapter)
        except Exception as error:  # JSON, safetensors, peft and torch share no base class.
            raise InputError(f"{adapter} is damaged; {fix}.") from error
        return cls(adapted.merge_and_unload().eval(), base.tokenizer)

    def asking(self, decision: Decision) -> Reasoner:
        """The same model, for another decision."""
        own = self.tokenizer
        return Reasoner(self.model, Tokenizer(own.base, own.frame, decision, own.context))

    def logits(self, cases: Sequence[Statements]) -> np.ndarray:
        """The logit of each allowed answer, a row for each case. A prompt that repeats is scored once."""
        if len(self._scored) > _REMEMBERED:
            self._scored.clear()
        new = [statements for statements in dict.fromkeys(cases) if statements not in self._scored]
        sequences = [tokens.ids for tokens in self.tokenizer.encode(new)]
        with progress_bar("Scoring", len(new)) as advance:
            self._scored.update(
                zip(new, code_logits(self.model, self.tokenizer.codes, sequences, advance), strict=True)
            )
        return np.array([self._scored[statements] for statements in cases]).reshape(-1, len(self.tokenizer.codes))


@torch.no_grad()
def code_logits(
    model: Any, codes: list[int], sequences: Sequence[Ids], advance: Callable[[int], None] = lambda _: None
) -> np.ndarray:
    scored = np.empty((len(sequences), len(codes)))
    for batch in batches(model, sequences):
        scored[batch] = answer_logits(model, codes, pack(model, [sequences[at] for at in batch]))
        advance(len(batch))
    return scored
