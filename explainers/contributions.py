"""What each attention head carries from each item of evidence to the verdict, read from one pass of the model."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from evidencekit.cases import Statements
from evidencekit.llm.packing import Pack, batches, forward, pack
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
        sees, spans = np.zeros((len(prompts), rows * width), bool), np.zeros((sum(items), rows * width), bool)
        for at, (prompt, own, first) in enumerate(zip(prompts, places, np.cumsum([0, *items]), strict=False)):
            sees[at, own] = True
            for item, (start, end) in enumerate(prompt.spans, first):
                spans[item, own[start:end]] = True
        device = packed.inputs["input_ids"].device
        self._sees, self._spans = torch.from_numpy(sees).to(device), torch.from_numpy(spans).to(device)
        self._lasts, self._owner = [int(own[-1]) for own in places], np.repeat(range(len(items)), items).tolist()
        self._layers = layers
        self.carried: list[torch.Tensor] = []

    def __torch_function__(self, function: Callable, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.nn.functional.scaled_dot_product_attention:
            query, key, value = (part.transpose(0, 1).flatten(1, 2).float() for part in args[:3])
            heads, shared = len(query), len(query) // len(key)
            key, value = (part.repeat_interleave(shared, dim=0) if shared > 1 else part for part in (key, value))
            scores = query[:, self._lasts] @ key.mT * ((kwargs or {}).get("scale") or query.shape[-1] ** -0.5)
            weights = scores.masked_fill(~self._sees, -torch.inf).softmax(dim=-1)[:, self._owner] * self._spans
            self.carried.append(weights @ value[..., : max(1, _MOST_NUMBERS // (heads * self._layers))])
        return function(*args, **(kwargs or {}))


@contextmanager
def _rounded() -> Iterator[None]:
    """A map is an estimate, so it may multiply in bfloat16 on a CPU that can. Verdicts and ablations never do."""
    products = torch.backends.mkldnn.matmul
    before, products.fp32_precision = products.fp32_precision, "bf16"
    try:
        yield
    finally:
        products.fp32_precision = before


@torch.no_grad()
@_rounded()
def read_heads(reasoner: Reasoner, cases: Sequence[Statements]) -> list[Reading]:
    model, prompts = reasoner.model, reasoner.tokenizer.encode(cases)
    layers = model.config.get_text_config().num_hidden_layers
    readings: dict[int, Reading] = {}
    for batch in batches(model, [prompt.ids for prompt in prompts]):
        packed, items = pack(model, [prompts[at].ids for at in batch]), [len(cases[at]) for at in batch]
        with _Tap(packed, [prompts[at] for at in batch], items, layers) as tap:
            output = forward(model, model.get_output_embeddings(), packed, [(k, -1) for k in range(len(batch))])
        logits = output.logits[0][:, reasoner.tokenizer.codes].double().cpu().numpy()
        carried = torch.stack(tap.carried).movedim(2, 0).cpu().numpy() if tap.carried else np.zeros((sum(items), 0))
        readings.update(zip(batch, map(Reading, logits, np.split(carried, np.cumsum(items)[:-1])), strict=True))
    return [readings[at] for at in range(len(cases))]
