"""Running many prompts as one prefix tree, so that the tokens they share are computed once.

Every prompt starts with the same question, and evidence comes in a fixed order, so prompts share long prefixes. Each
token sits at its own position and attends to its ancestors alone, which gives the logits of separate passes.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from os.path import commonprefix
from typing import Any

import numpy as np
import torch

from evidencekit.llm.tokens import Ids

# These take explicit positions and a full mask. Others, such as recurrent models, get an ordinary padded batch.
_TREE_MODELS = {"gpt2", "llama", "mistral", "qwen2", "qwen3", "gemma3_text"}


@dataclass(frozen=True)
class Pack:
    """`inputs` go to the model. Sequence `i` lies in row `rows[i]` of the batch, at `places[i]`."""

    inputs: dict[str, torch.Tensor]
    rows: list[int]
    places: list[np.ndarray]


def shares_prefixes(model: Any) -> bool:
    return model.config.model_type in _TREE_MODELS


def padded(model: Any, sequences: Sequence[Ids]) -> Pack:
    ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(ids) for ids in sequences], batch_first=True).to(model.device)
    # Padding is on the right, where no real token of a causal model looks.
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
    return Pack(inputs, list(range(len(sequences))), [np.arange(len(ids)) for ids in sequences])


def pack(model: Any, sequences: Sequence[Ids], after: int = 0) -> Pack:
    """In a tree, the sequences may come `after` some tokens that the model has in its cache."""
    if not shares_prefixes(model):
        return padded(model, sequences)
    nodes: dict[tuple[int, int], int] = {}
    places = []
    for ids in sequences:
        node = -1
        places.append(np.array([node := nodes.setdefault((node, token), len(nodes)) for token in ids]))
    sees = np.eye(len(nodes), dtype=bool)
    for node, (parent, _) in enumerate(nodes):
        if parent >= 0:
            sees[node] |= sees[parent]
    hidden = torch.from_numpy(np.pad(~sees, [(0, 0), (after, 0)]))
    mask = torch.zeros(hidden.shape, dtype=model.dtype).masked_fill_(hidden, torch.finfo(model.dtype).min)
    inputs = {
        "input_ids": torch.tensor([[token for _, token in nodes]]),
        "position_ids": torch.from_numpy(after + sees.sum(axis=1) - 1)[None],
        "attention_mask": mask[None, None],
    }
    return Pack({name: tensor.to(model.device) for name, tensor in inputs.items()}, [0] * len(sequences), places)


def batches(model: Any, sequences: Sequence[Ids], tokens: int = 512) -> Iterator[list[int]]:
    """Positions in `sequences`, in batches of about `tokens` computed tokens. Sorting puts shared prefixes together."""
    batch: list[int] = []
    size = 0
    for at in sorted(range(len(sequences)), key=sequences.__getitem__):
        shared = len(commonprefix([sequences[batch[-1]], sequences[at]])) if batch and shares_prefixes(model) else 0
        if batch and size + len(sequences[at]) - shared > tokens:
            yield batch
            batch, size, shared = [], 0, 0
        batch.append(at)
        size += len(sequences[at]) - shared
    if batch:
        yield batch


def forward(model: Any, head: torch.nn.Module, packed: Pack, wanted: Sequence[tuple[int, int]], **options: Any) -> Any:
    """The model's output, with `logits[0]` holding only the (sequence, token) pairs in `wanted`.

    The head is as large as all the layers of a small model together, so it is spared every other position.
    """
    rows = [packed.rows[sequence] for sequence, _ in wanted]
    places = [int(packed.places[sequence][token]) for sequence, token in wanted]
    with head.register_forward_pre_hook(lambda _, hidden: hidden[0][rows, places][None]):
        return model(**packed.inputs, **{"use_cache": False} | options)


class _Narrow(torch.nn.Module):
    """In float32, since bfloat16 would round a logit near 100 to the nearest half."""

    def __init__(self, head: Any, codes: list[int]) -> None:
        super().__init__()
        self.weight = head.weight.data[codes].float()
        self.bias = None if head.bias is None else head.bias.data[codes].float()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.linear(x.float(), self.weight, self.bias)


def answer_logits(model: Any, codes: list[int], packed: Pack, **options: Any) -> np.ndarray:
    """The logits of these tokens after each sequence. The head is spared the rest of the vocabulary too."""
    head = model.get_output_embeddings()
    model.set_output_embeddings(narrow := _Narrow(head, codes))
    try:
        output = forward(model, narrow, packed, [(k, -1) for k in range(len(packed.places))], **options)
    finally:
        model.set_output_embeddings(head)
    return output.logits[0].double().cpu().numpy()
