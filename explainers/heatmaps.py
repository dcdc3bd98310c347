"""Equation 12: how much each token matters at each layer, read from one pass of the model."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch

from evidencekit.cases import Case
from evidencekit.llm.packing import Pack, batches, forward, pack
from evidencekit.llm.scoring import Reasoner
from evidencekit.llm.tokens import Ids
from evidencekit.progress import progress_bar

from .alignment import Heatmap, evidence_heatmap

type TokenMaps = dict[str, np.ndarray]
"""An array of layers by tokens for each signal. A model without attention has only `hidden norm`."""


def case_heatmaps(reasoner: Reasoner, cases: Sequence[Case], weights: Mapping[str, float]) -> list[dict[str, Heatmap]]:
    """Equations 12 to 16, for each case and signal."""
    prompts = reasoner.tokenizer.encode([case.statements for case in cases])
    read = token_heatmaps(reasoner.model, [prompt.ids for prompt in prompts])
    return [
        {signal: evidence_heatmap(tokens, prompt.spans, case.evidence, weights) for signal, tokens in maps.items()}
        for case, prompt, maps in zip(cases, prompts, read, strict=True)
    ]


def token_heatmaps(model: Any, sequences: Sequence[Ids]) -> list[TokenMaps]:
    """Three signals a token: the attention that the verdict pays it, the entropy of its own, and its state's norm."""
    maps: dict[int, TokenMaps] = {}
    with _eager(model), progress_bar("Reading attention", len(sequences)) as advance:
        for batch in batches(model, sequences):
            maps.update(zip(batch, _read(model, pack(model, [sequences[at] for at in batch])), strict=True))
            advance(len(batch))
    return [maps[at] for at in range(len(sequences))]


@contextmanager
def _eager(model: Any) -> Iterator[None]:
    """Fused attention never forms the weights."""
    before = model.config._attn_implementation
    model.set_attn_implementation("eager")
    try:
        yield
    finally:
        model.set_attn_implementation(before)


def _attention_modules(model: torch.nn.Module) -> list[torch.nn.Module]:
    def attends(module: torch.nn.Module) -> bool:
        return type(module).__name__.endswith("Attention")

    return [module for module in model.modules() if attends(module) and not any(map(attends, module.children()))]


@torch.no_grad()
def _read(model: Any, packed: Pack) -> list[TokenMaps]:
    lasts = [int(places[-1]) for places in packed.places]
    layers: dict[str, list[torch.Tensor]] = {"attention": [], "attention entropy": []}

    # Each layer's weights are reduced as they appear: all of them together grow with the square of the prompt.
    def reduce(_module: torch.nn.Module, _inputs: Any, output: Any) -> None:
        if isinstance(output, tuple) and isinstance(output[-1], torch.Tensor) and output[-1].dim() == 4:
            weights = output[-1].float()
            layers["attention"].append(weights[packed.rows, :, lasts].mean(dim=1))
            layers["attention entropy"].append(torch.special.entr(weights).sum(dim=-1).mean(dim=1)[packed.rows])

    with ExitStack() as hooks:
        for module in _attention_modules(model):
            hooks.enter_context(module.register_forward_hook(reduce))
        output = forward(model, model.get_output_embeddings(), packed, [(0, -1)], output_hidden_states=True)
    layers["hidden norm"] = [state.float().norm(dim=-1)[packed.rows] for state in output.hidden_states[1:]]
    stacked = {signal: torch.stack(read, dim=1).cpu().numpy() for signal, read in layers.items() if read}
    return [
        {signal: read[at][:, places] for signal, read in stacked.items()} for at, places in enumerate(packed.places)
    ]
