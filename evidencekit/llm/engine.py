"""Scoring with all the work left out that no answer depends on. The logits are those of the plain model."""

from bisect import bisect
from collections.abc import Sequence
from copy import deepcopy
from itertools import chain
from operator import itemgetter
from os.path import commonprefix
from typing import Any

import numpy as np
import torch
from transformers import DynamicCache
from transformers.pytorch_utils import Conv1D

from evidencekit.llm.packing import Pack, answer_logits, pack, shares_prefixes
from evidencekit.llm.precision import memory
from evidencekit.llm.tokens import Ids

_ROWS_HINT, _FEW_ROWS, _ROWS_STEP = 256, 64, 6
_MOST_KNOWN, _KNOWN_BYTES = 64, 2**27
"""For the keys and values of recent prompts."""
_PACKED_SHARE = 0.2
"""A model that takes more of the memory than this is not given a second, packed copy of its weights."""


class _OneDnnLinear(torch.nn.Module):
    """torch gives float32 products to MKL, which runs at under half this speed on AMD's processors."""

    def __init__(self, layer: Any, packed: bool) -> None:
        super().__init__()
        weights = layer.weight.data.t() if isinstance(layer, Conv1D) else layer.weight.data
        self._weights = torch.ops.mkldnn._reorder_linear_weight(weights.contiguous(), _ROWS_HINT) if packed else weights
        self.shape = weights.shape
        self._bias = None if layer.bias is None else layer.bias.data

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        # A kernel is compiled for each number of rows, which for a single prompt takes longer than the product.
        flat, rows = x.flatten(0, 1), x.shape[0] * x.shape[1]
        even = torch.nn.functional.pad(flat, (0, 0, 0, -rows % _ROWS_STEP)) if rows < _FEW_ROWS else flat
        product = torch.ops.mkldnn._linear_pointwise(even, self._weights, self._bias, "none", [], "")
        return product[:rows].unflatten(0, x.shape[:2])


class _AtAnswers(torch.nn.Module):
    """A part of the last layer that works on each token alone. Nothing reads what it would give elsewhere."""

    def __init__(self, part: torch.nn.Module, places: list[int]) -> None:
        super().__init__()
        self.part, self.places = part, places

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        wanted = self.part(x[:, self.places])
        whole = wanted.new_zeros(*x.shape[:2], wanted.shape[-1])
        whole[:, self.places] = wanted
        return whole


def _has_onednn(model: Any) -> bool:
    on_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX") and torch.backends.mkldnn.is_available()
    return (
        on_x86 and bool(torch.backends.mkldnn.enabled) and model.device.type == "cpu" and model.dtype == torch.float32
    )


class Engine:
    """It runs a twin of the model that shares its weights, so explainers still find the model as it was."""

    def __init__(self, model: Any) -> None:
        self.model, self._places = model, list[int]()
        self._known: dict[Ids, list[tuple[torch.Tensor, torch.Tensor]]] = {}
        self._lean = shares_prefixes(model) and not hasattr(model, "peft_config")
        # On a CPU, attention over a larger tree costs more than larger products save.
        self.batch_tokens = 2048 if model.device.type == "cuda" else 256 if self._lean else 512
        if not self._lean:
            return
        self.model = deepcopy(model, {id(tensor): tensor for tensor in chain(model.parameters(), model.buffers())})
        decoder = self.model.base_model
        layers = decoder.h if model.config.model_type == "gpt2" else decoder.layers
        packed = model.get_memory_footprint() < _PACKED_SHARE * memory()
        for name, layer in list(layers.named_modules()) if _has_onednn(model) else ():
            if type(layer) in (torch.nn.Linear, Conv1D):
                layers.set_submodule(name, _OneDnnLinear(layer, packed))
        for name in ("mlp", "attn.c_proj" if model.config.model_type == "gpt2" else "self_attn.o_proj"):
            layers[-1].set_submodule(name, _AtAnswers(layers[-1].get_submodule(name), self._places))

    def compile(self) -> None:
        """Make now the kernels that single prompts will need."""
        for shape, layer in {one.shape: one for one in self.model.modules() if isinstance(one, _OneDnnLinear)}.items():
            for rows in range(1, _FEW_ROWS, _ROWS_STEP):
                layer(torch.zeros(1, rows, shape[1]))

    @torch.no_grad()
    def logits(self, codes: list[int], prompts: Sequence[Ids]) -> np.ndarray:
        """Of one batch. The opening that it shares with a recent prompt is not worked out again."""
        if not self._lean:
            return answer_logits(self.model, codes, pack(self.model, prompts))
        opening = tuple(commonprefix([ids[:-1] for ids in prompts]))
        known, shared = self._nearest(opening)
        cache = DynamicCache()
        for at, (keys, values) in enumerate(self._known[known] if shared else ()):
            cache.update(keys[:, :, :shared], values[:, :, :shared], at)
        packed = pack(self.model, [ids[shared:] for ids in prompts], after=shared)
        logits = self.answers(codes, packed, cache=cache, use_cache=True)
        path = slice(None) if len(prompts) == 1 else np.r_[:shared, shared + packed.places[-1]]
        states = self._known[prompts[-1]] = [(one.keys[:, :, path], one.values[:, :, path]) for one in cache.layers]
        most = max(1, min(_MOST_KNOWN, _KNOWN_BYTES // (2 * len(states) * states[0][0].nbytes)))
        self._known = dict(list(self._known.items())[-most:])
        return logits

    def answers(self, codes: list[int], packed: Pack, **options: Any) -> np.ndarray:
        self._places[:] = [int(places[-1]) for places in packed.places]
        return answer_logits(self.model, codes, packed, **options)

    def generate(self, *given: Any, **options: Any) -> torch.Tensor:
        """The model's own, for prompts that are padded on the left."""
        self._places[:] = [-1]
        return self.model.generate(*given, **options)

    def _nearest(self, opening: Ids) -> tuple[Ids, int]:
        """The known prompt that shares most of it, which in sorted order is a neighbour; and how much that is."""
        ordered = sorted(self._known)
        at = bisect(ordered, opening)
        shares = {ids: len(commonprefix([ids, opening])) for ids in ordered[max(0, at - 1) : at + 1]}
        return max(shares.items(), key=itemgetter(1), default=((), 0))
