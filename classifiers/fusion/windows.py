"""Rows as a network reads them. Each row is held once, and a batch gathers the windows that end in its rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from evidencekit.errors import InputError
from evidencekit.tables.derive import derive
from evidencekit.tables.rows import Rows

from .layout import Layout, Modality
from .sizes import TOPOLOGY
from .words import START, tokenise

MOST_VALUES = 1_000_000_000


@dataclass(frozen=True)
class Batch:
    """`inputs` has the arguments of each modality's encoder, and `present` is by window and modality."""

    inputs: dict[str, tuple[Tensor, ...]]
    present: Tensor

    def to(self, device: torch.device) -> Batch:
        inputs = {name: tuple(one.to(device) for one in own) for name, own in self.inputs.items()}
        return Batch(inputs, self.present.to(device))


class Windows:
    """Arrays by row have one more at the end, all zero, which the position -1 takes for a row that is not there."""

    def __init__(
        self, layout: Layout, rows: Rows, tokenizer: Tokenizer | None, tokens: int, index: np.ndarray | None = None
    ) -> None:
        """With an `index`, only the windows that end in those rows can be gathered, and only they are paid for."""
        edges = np.cumsum([0, *(one.width for one in layout.modalities)]).tolist()
        if len(rows) * edges[-1] > MOST_VALUES:
            raise InputError(
                f"The fusion detector holds {edges[-1]:,} numbers for each of these {len(rows):,} rows, and its limit "
                f"is {MOST_VALUES:,} in all; give fewer files at a time."
            )
        self.layout, self._streams = layout, rows.streams
        self._firsts = np.searchsorted(self._streams.stream, self._streams.stream)
        self.spans = {one.name: slice(*edges[at : at + 2]) for at, one in enumerate(layout.modalities)}
        self.present = {one.name: _filled(one, rows) for one in layout.modalities}
        self.places, self.neighbours = np.zeros(len(rows), int), np.zeros((len(rows), 0), int)
        if layout.wiring:
            self.places, self.neighbours = layout.wiring.read(rows)
            self.present[TOPOLOGY] = self.neighbours.max(axis=1) >= 0
        needed = None
        if index is not None and len(index) < len(rows):
            needed = np.setdiff1d(np.hstack([self.past(index), self.neighbours[index]]), -1)
        derived, at = derive(rows, layout.features, layout.benign, needed), slice(-1) if needed is None else needed
        self.values, self.tokens = np.zeros((len(rows) + 1, edges[-1]), np.float32), dict[str, np.ndarray]()
        for one in layout.modalities:
            there = np.append(self.present[one.name], False)[at]
            read = [column for channel in one.channels for column in channel.read(next(derived))]
            self.values[at, self.spans[one.name]] = (np.array([there, *read], np.float32) * there).T
            if one.texts and tokenizer:
                self.tokens[one.name] = np.zeros((len(rows) + 1, tokens - 1), np.int32)
                lines = one.lines(rows) if needed is None else one.lines(rows)[needed]
                self.tokens[one.name][at] = tokenise(tokenizer, lines, tokens - 1)
                self._start = tokenizer.token_to_id(START)

    @cached_property
    def uses(self) -> dict[str, np.ndarray]:
        """How often each modality has each token."""
        return {name: np.bincount(tokens.ravel()) for name, tokens in self.tokens.items()}

    def past(self, index: np.ndarray) -> np.ndarray:
        """The rows of each window, oldest first."""
        place = self._streams.place[index]
        earlier = place[:, None] - np.arange(self.layout.window)[::-1]
        return np.where(earlier >= self._firsts[place, None], self._streams.index[earlier.clip(0)], -1)

    def batch(self, index: np.ndarray, modalities: list[str]) -> Batch:
        past, inputs = self.past(index), dict[str, tuple[np.ndarray, ...]]()
        for name in modalities:
            if name == TOPOLOGY and self.layout.wiring:
                graphs = (own[self.places[index]] for own in self.layout.wiring.graphs)
                inputs[name] = self.values[self.neighbours[index]], *graphs
            else:
                inputs[name] = self.values[past, self.spans[name]], *self._sentences(name, past)
        present = np.column_stack([self.present[name][index] for name in modalities])
        tensors = {name: tuple(map(torch.from_numpy, own)) for name, own in inputs.items()}
        return Batch(tensors, torch.from_numpy(present))

    def _sentences(self, name: str, past: np.ndarray) -> tuple[np.ndarray, ...]:
        """A window's lines end to end, the latest first, and how many rows ago each token was written."""
        if name not in self.tokens:
            return ()
        lines = self.tokens[name][past[:, ::-1]]
        flat, most = lines.reshape(len(past), -1), lines.shape[2]
        places = np.cumsum(flat > 0, axis=1)
        window, at = np.nonzero((flat > 0) & (places <= most))
        tokens, ages = np.zeros((2, len(past), 1 + min(most, places[:, -1].max())), np.int64)
        tokens[:, 0] = self._start
        tokens[window, places[window, at]], ages[window, places[window, at]] = flat[window, at], at // most
        return tokens, ages


def _filled(modality: Modality, rows: Rows) -> np.ndarray:
    if modality.silent or not modality.columns:
        return np.ones(len(rows), bool)
    return np.any([rows.values[name].is_not_null().to_numpy() for name in modality.columns], axis=0)
