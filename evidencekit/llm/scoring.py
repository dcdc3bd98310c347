"""Scoring the allowed answers in one pass. Nothing is generated, so a verdict cannot be malformed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from transformers import GenerationConfig

from evidencekit.cases import Decision, Statements
from evidencekit.llm import processes
from evidencekit.llm.adapters import Adapter
from evidencekit.llm.engine import Engine
from evidencekit.llm.models import context_length, load_model, load_tokenizer
from evidencekit.llm.packing import batches
from evidencekit.llm.scorer import Scorer
from evidencekit.llm.tokens import Frame, Ids, Tokenizer
from evidencekit.progress import progress_bar

_WORTH_SHARING = 16
_WRITTEN_TOKENS = 8192
"""Prompts and their continuations are written in batches of about this many tokens."""


@dataclass(frozen=True)
class Reasoner(Scorer):
    """The model runs in this process. With its `adapter`, other processes can load it too, and share the work."""

    adapter: Adapter | None = None
    engines: list[Engine] = field(default_factory=list, repr=False)
    """The one that is made at first use, for every decision that the model is asked."""

    @classmethod
    def untuned(cls, name: str, decision: Decision, frame: Frame | None = None, **loading: Any) -> Reasoner:
        model, tokenizer = load_model(name, **loading), load_tokenizer(name)
        return cls(model, Tokenizer(tokenizer, frame or Frame.of(tokenizer), decision, context_length(model.config)))

    @classmethod
    def tuned(cls, adapter: Adapter, decision: Decision, frame: Frame, four_bit: bool | None = None) -> Reasoner:
        model = adapter.load(four_bit)
        return cls(
            model, Tokenizer(load_tokenizer(adapter.base), frame, decision, context_length(model.config)), adapter
        )

    @property
    def engine(self) -> Engine:
        if not self.engines:
            self.engines.append(Engine(self.model))
        return self.engines[0]

    def warm(self, case: Statements) -> None:
        super().warm(case)
        self.engine.compile()

    def score(self, prompts: Sequence[Ids]) -> np.ndarray:
        engine, codes = self.engine, self.tokenizer.codes
        if self.adapter and len(prompts) >= _WORTH_SHARING:
            processes.tell(partial(_help_score, self.adapter, codes, prompts))
            return shared_logits(engine, codes, prompts)
        return _logits(engine, codes, prompts)

    @torch.no_grad()
    def write(self, prompts: Sequence[Ids], most: int) -> list[str]:
        base, device = self.tokenizer.base, self.model.device
        ends = np.union1d(base.eos_token_id, self.model.generation_config.eos_token_id or base.eos_token_id).tolist()
        greedy = GenerationConfig(
            max_new_tokens=most, do_sample=False, repetition_penalty=1.0, eos_token_id=ends, pad_token_id=ends[0]
        )
        order, written = sorted(set(prompts), key=len, reverse=True), dict[Ids, str]()
        with progress_bar("Writing", len(order)) as advance:
            while order:
                size = max(1, _WRITTEN_TOKENS // (len(order[0]) + most))
                batch, order = order[:size], order[size:]
                pad = partial(torch.nn.utils.rnn.pad_sequence, batch_first=True, padding_side="left")
                ids = [torch.tensor(prompt, device=device) for prompt in batch]
                whole = self.engine.generate(pad(ids), greedy, attention_mask=pad(list(map(torch.ones_like, ids))))
                texts = base.batch_decode(whole[:, len(batch[0]) :], skip_special_tokens=True)
                written.update(zip(batch, map(str.strip, texts), strict=True))
                advance(len(batch))
        return [written[prompt] for prompt in prompts]


def _logits(engine: Engine, codes: list[int], prompts: Sequence[Ids]) -> np.ndarray:
    scored = np.empty((len(prompts), len(codes)))
    with progress_bar("Scoring", len(prompts)) as advance:
        for batch in batches(engine.model, prompts, engine.batch_tokens):
            scored[batch] = engine.logits(codes, [prompts[at] for at in batch])
            advance(len(batch))
    return scored


def shared_logits(engine: Engine, codes: list[int], prompts: Sequence[Ids]) -> np.ndarray:
    """Every process calls this with the same prompts, and scores its part of them."""
    order, scored = sorted(range(len(prompts)), key=prompts.__getitem__), np.empty((len(prompts), len(codes)))
    scored[order] = processes.gathered(list(_logits(engine, codes, [prompts[at] for at in processes.own_part(order)])))
    return scored


@lru_cache(maxsize=1)
def _engine_of(adapter: Adapter) -> Engine:
    return Engine(adapter.load())


def _help_score(adapter: Adapter, codes: list[int], prompts: Sequence[Ids]) -> None:
    shared_logits(_engine_of(adapter), codes, prompts)
