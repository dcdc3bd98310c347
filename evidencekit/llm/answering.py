"""Teaching a model to answer plain questions, with loss on the answer only."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from math import ceil
from typing import Any

import numpy as np
import torch

from evidencekit.cases import Pair
from evidencekit.errors import InputError
from evidencekit.llm import processes
from evidencekit.llm.packing import forward, padded
from evidencekit.llm.scoring import Reasoner
from evidencekit.llm.stopping import EarlyStopping
from evidencekit.llm.tokens import Ids, Tokenizer
from evidencekit.presets import Preset
from evidencekit.progress import log

_EPOCHS, _MOST_RATE, _CHECKED, _CHECKED_AT_ONCE = 3, 1e-3, 100, 4
type _Example = tuple[Ids, Ids]


def examples(tokenizer: Tokenizer, pairs: Sequence[Pair]) -> list[_Example]:
    """A pair that is too long is left out whole, since half an answer would teach the model to stop early."""
    made = [(tokenizer.question(pair.question), tokenizer.answer(tokenizer.inert(pair.answer))) for pair in pairs]
    kept = [(asked, answer) for asked, answer in made if len(asked) + len(answer) <= tokenizer.context]
    if len(kept) < len(made):
        log.warning("%d pairs pass the model's %d tokens, and are left out.", len(made) - len(kept), tokenizer.context)
    if not kept:
        raise InputError(f"No pair of a split fits the model's {tokenizer.context} tokens; choose another --model.")
    return kept


def _answer_logits(model: Any, base: Any, some: Sequence[_Example]) -> tuple[torch.Tensor, torch.Tensor]:
    """Before each token of each answer, and those tokens."""
    wanted = [(k, len(asked) - 1 + at) for k, (asked, answer) in enumerate(some) for at in range(len(answer))]
    packed = padded(base, [asked + answer[:-1] for asked, answer in some])
    logits = forward(model, base.get_output_embeddings(), packed, wanted).logits[0].float()
    return logits, torch.tensor([token for _, answer in some for token in answer], device=logits.device)


def _few(some: Sequence[_Example]) -> Iterator[Sequence[_Example]]:
    return (some[start : start + _CHECKED_AT_ONCE] for start in range(0, len(some), _CHECKED_AT_ONCE))


class Answers:
    """The syllabus of a set of pairs. Each is shown once before any is shown again."""

    measure = "loss"

    def __init__(self, train: list[_Example], validation: list[_Example], size: int, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self._size, self._validation = size, validation[:_CHECKED]
        self._coming = (train[at] for _ in iter(int, 1) for at in rng.permutation(len(train)))

    def __call__(self, _: object) -> dict[str, Any]:
        return {"batch": _Held(list(islice(self._coming, self._size)))}

    def loss(self, model: Any, base: Any, batch: _Held) -> torch.Tensor:
        own = processes.own_part(batch.examples)
        logits, tokens = _answer_logits(model, base, own or batch.examples[:1])
        missed = torch.nn.functional.cross_entropy(logits, tokens, reduction="sum")
        return missed * bool(own) / sum(len(answer) for _, answer in batch.examples)

    @torch.no_grad()
    def check(self, model: Any) -> np.ndarray:
        sums = []
        for some in _few(processes.own_part(self._validation)):
            each = torch.nn.functional.cross_entropy(*_answer_logits(model, model, some), reduction="none")
            sums += [float(part.sum()) for part in each.split([len(answer) for _, answer in some])]
        return np.array(processes.gathered(sums)) / sum(len(answer) for _, answer in self._validation)


@dataclass(frozen=True)
class _Held:
    """The trainer would take a bare list apart, to move it to the device."""

    examples: list[_Example]


def tune_answers(
    reasoner: Reasoner, splits: tuple[list[Pair], list[Pair]], preset: Preset, seed: int
) -> tuple[Any, EarlyStopping]:
    """A preset is set for verdicts of one token. Whole answers want smaller batches, a gentler rate and few passes."""
    from evidencekit.llm.training import train

    taught, checked = (examples(reasoner.tokenizer, pairs) for pairs in splits)
    size = max(1, preset.batch // 3)
    steps = min(preset.steps, ceil(_EPOCHS * len(taught) / size))
    gentle = replace(preset, steps=steps, learning_rate=min(preset.learning_rate, _MOST_RATE))
    return train(reasoner.model, reasoner.tokenizer.base, Answers(taught, checked, size, seed), gentle, seed)


@torch.no_grad()
def likeliest_tokens(reasoner: Reasoner, pairs: Sequence[Pair]) -> np.ndarray:
    """At each place in each answer, given the answer up to there."""
    model, checked = reasoner.model, examples(reasoner.tokenizer, pairs[:_CHECKED])
    return torch.cat([_answer_logits(model, model, some)[0].argmax(dim=1) for some in _few(checked)]).cpu().numpy()
