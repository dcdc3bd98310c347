"""An encoder for each kind of modality. Each takes a batch of windows to a vector for each."""

from dataclasses import dataclass, fields
from typing import Any

import torch
from torch import Tensor, nn

from .sizes import GRAPH_LAYERS, Size

_HEAD_WIDTH, _FINE_TUNING = 64, 1e-4


def _heads(width: int) -> int:
    return max(2, width // _HEAD_WIDTH)


def _dense(inputs: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, width), nn.GELU(), nn.Linear(width, width))


@dataclass(frozen=True)
class Bert:
    """Only these settings are stored, since others in a stranger's run could have transformers fetch code."""

    vocab_size: int
    hidden_size: int
    num_hidden_layers: int
    num_attention_heads: int
    intermediate_size: int
    max_position_embeddings: int
    type_vocab_size: int
    hidden_dropout_prob: float
    attention_probs_dropout_prob: float

    @classmethod
    def new(cls, size: Size, vocabulary: int, window: int) -> Bert:
        """A token's type is how many rows ago it was written."""
        width = size.bert_width
        return cls(
            vocabulary, width, size.bert_layers, _heads(width), 4 * width, size.tokens, window, size.dropout / 3, 0
        )

    @classmethod
    def like(cls, pretrained: Any) -> Bert:
        return cls(*(getattr(pretrained.config, field.name) for field in fields(cls)))


class LogEncoder(nn.Module):
    """BERT on the window's lines, beside their counts on the latest row."""

    def __init__(self, inputs: int, size: Size, settings: Bert) -> None:
        from transformers import BertConfig, BertModel

        super().__init__()
        self.bert = BertModel(BertConfig(**vars(settings)), add_pooling_layer=False)
        self.counts, self.width = _dense(inputs, size.width), settings.hidden_size + size.width
        self._tunes = size.learning_rate <= _FINE_TUNING

    def start_from(self, pretrained: nn.Module) -> None:
        """Its weights stay as they are unless the rate of learning is one for fine-tuning."""
        weights = pretrained.state_dict()
        self.bert.load_state_dict({name: weights[name] for name in self.bert.state_dict()})
        self.bert.requires_grad_(self._tunes)

    def forward(self, values: Tensor, tokens: Tensor, ages: Tensor) -> Tensor:
        ages, read = ages.clamp(max=self.bert.config.type_vocab_size - 1), tokens > 0
        read[:, 0] = True
        said = self.bert(tokens, read[:, None, None].expand(-1, 1, read.shape[1], -1), ages).last_hidden_state
        return torch.cat([said[:, 0], self.counts(values[:, -1])], dim=1)


class MeasurementEncoder(nn.Module):
    """A transformer over the window's rows, with learnt positions, read out at the latest."""

    def __init__(self, inputs: int, size: Size, window: int) -> None:
        super().__init__()
        self.embed, self.width = _dense(inputs, size.width), size.width
        self.positions = nn.Parameter(0.1 * torch.randn(window, size.width))
        self.layers = nn.Sequential(
            *(
                nn.TransformerEncoderLayer(
                    size.width, _heads(size.width), 4 * size.width, 0.0, "gelu", batch_first=True, norm_first=True
                )
                for _ in range(size.layers)
            )
        )

    def forward(self, values: Tensor) -> Tensor:
        return self.layers(self.embed(values) + self.positions)[:, -1]


class TrafficEncoder(nn.Module):
    """Convolutions along the window and an LSTM over them. The latest row also passes around both."""

    def __init__(self, inputs: int, size: Size) -> None:
        super().__init__()
        self.embed, self.width = _dense(inputs, size.width), size.width
        self.convolve = nn.Sequential(nn.ZeroPad1d((2, 0)), nn.Conv1d(size.width, size.width, 3), nn.GELU())
        self.remember = nn.LSTM(size.width, size.width, batch_first=True)

    def forward(self, values: Tensor) -> Tensor:
        rows = self.embed(values)
        return rows[:, -1] + self.remember(self.convolve(rows.mT).mT)[0][:, -1]


class TopologyEncoder(nn.Module):
    """Graph convolutions, read out at the entity's own node. Only its neighbours' nodes carry readings."""

    def __init__(self, inputs: int, size: Size, kinds: int) -> None:
        super().__init__()
        self.embed, self.kinds, self.width = nn.Linear(inputs, size.width), nn.Embedding(kinds, size.width), size.width
        self.filters = nn.ModuleList(nn.Linear(size.width, size.width) for _ in range(GRAPH_LAYERS))

    def forward(self, neighbours: Tensor, kinds: Tensor, adjacency: Tensor) -> Tensor:
        rest = kinds.shape[1] - 1 - neighbours.shape[1]
        nodes = 0.1 * self.kinds(kinds) + nn.functional.pad(self.embed(neighbours).relu(), (0, 0, 1, rest))
        for convolve in self.filters:
            nodes = nodes + convolve(adjacency @ nodes).relu()
        return nodes[:, 0]
