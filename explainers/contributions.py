"""What each attention head carries from each item of evidence to the verdict, read from one pass of the model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from evidencekit.cases import Statements
from evidencekit.llm.packing import Pack, answer_logits, batches, pack
from evidencekit.llm.precision import cpu_has_bfloat16
from evidencekit.llm.scoring import Reasoner
from evidencekit.llm.tokens import Tokens

_MOST_NUMBERS = 8192
"""For each item. A large model keeps only the first dimensions of each head's value."""


@dataclass(frozen=True)
class Reading:
    """One prompt. `carried` is by item, layer and head, and has no layers if the model has no fused attention."""

    logits: np.ndarray
    carried: np.ndarray
    """The value vectors of the item's tokens, weighted by the attention that the answer's position pays them."""


class _Tap(TorchFunctionMode):
    """Works out the answer positions' row of each attention call, so that the full square of weights is never formed.

    Every architecture ends in the same fused call, with its positions and norms already applied.
    """

    def __init__(self, packed: Pack, prompts: Sequence[Tokens], items: Sequence[int], layers: int) -> None:
        super().__init__()
        rows, width = packed.inputs["input_ids"].shape
        places = [row * width + places for row, places in zip(packed.rows, packed.places, strict=True)]
        sees, spans = np.zeros((len(prompts), rows * width), bool), []
        for at, (prompt, own, count) in enumerate(zip(prompts, places, items, strict=True)):
            sees[at, own] = True
            # An item that was shed has no span, and carries nothing.
            spans += [own[start:end] for start, end in prompt.spans] + [own[:0]] * (count - len(prompt.spans))
        lengths, device = [len(span) for span in spans], packed.inputs["input_ids"].device
        owners = np.repeat(np.repeat(range(len(items)), items), lengths)
        self._sees, self._tokens, self._owners, self._starts = (
            torch.from_numpy(array).to(device)
            for array in (sees, np.concatenate(spans), owners, np.cumsum([0, *lengths[:-1]]))
        )
        self._lasts = [int(own[-1]) for own in places]
        self._layers = layers
        self.carried: list[torch.Tensor] = []

    def __torch_function__(self, function: Callable, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.nn.functional.scaled_dot_product_attention:
            with torch.autocast("cpu", enabled=False):
                self._read(args[:3], (kwargs or {}).get("scale"))
        return function(*args, **(kwargs or {}))

    def _read(self, parts: Sequence[torch.Tensor], scale: float | None) -> None:
        query, key, value = (part.transpose(0, 1).flatten(1, 2).float() for part in parts)
        heads, shared = len(query), len(query) // len(key)
        key, value = (part.repeat_interleave(shared, dim=0) if shared > 1 else part for part in (key, value))
        scores = query[:, self._lasts] @ key.mT * (scale or query.shape[-1] ** -0.5)
        weights = scores.masked_fill(~self._sees, -torch.inf).softmax(dim=-1)[:, self._owners, self._tokens]
        value = value[..., : max(1, _MOST_NUMBERS // (heads * self._layers))]
        sums = [
            torch.nn.functional.embedding_bag(self._tokens, own, self._starts, mode="sum", per_sample_weights=paid)
            for own, paid in zip(value.contiguous(), weights, strict=True)
        ]
        self.carried.append(torch.stack(sums))


@torch.no_grad()
def read_heads(reasoner: Reasoner, cases: Sequence[Statements]) -> list[Reading]:
    model, prompts = reasoner.model, reasoner.tokenizer.encode(cases)
    layers = model.config.get_text_config().num_hidden_layers
    # A map is an estimate, so it may be rounded as verdicts and ablations never are. The engine's layers do not round.
    answer = partial(answer_logits, model) if (rounded := cpu_has_bfloat16()) else reasoner.engine.answers
    readings: dict[int, Reading] = {}
    for batch in batches(model, [prompt.ids for prompt in prompts]):
        packed, items = pack(model, [prompts[at].ids for at in batch]), [len(cases[at]) for at in batch]
        with torch.autocast("cpu", enabled=rounded), _Tap(packed, [prompts[at] for at in batch], items, layers) as tap:
            logits = answer(reasoner.tokenizer.codes, packed)
        carried = torch.stack(tap.carried).movedim(2, 0).cpu().numpy() if tap.carried else np.zeros((sum(items), 0))
        own = map(Reading, logits, np.split(carried, np.cumsum(items)[:-1]), strict=True)
        readings.update(zip(batch, own, strict=True))
    return [readings[at] for at in range(len(cases))]
