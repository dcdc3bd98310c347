"""Equations 1 to 4: projection, cross-modal attention and the classifier."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from .encoders import Bert, LogEncoder, MeasurementEncoder, TopologyEncoder, TrafficEncoder
from .layout import Layout
from .sizes import LOGS, TOPOLOGY, TRAFFIC, Size
from .windows import Batch

_NEVER = -1e9


@dataclass(frozen=True)
class Shape:
    """All that a network is built from, beside its layout. It may read only some of that layout's modalities."""

    size: Size
    modalities: list[str]
    classes: int
    bert: Bert | None
    cross_attention: bool = True


class Said(NamedTuple):
    logits: Tensor
    alone: Tensor
    """The logits that each modality gives on its own, by window, modality and class."""
    weights: Tensor
    """Each modality's share in the fused vector."""


class FusionNetwork(nn.Module):
    def __init__(self, shape: Shape, layout: Layout) -> None:
        super().__init__()
        size, self.shape = shape.size, shape
        encoders = [_encoder(name, shape, layout) for name in shape.modalities]
        self.encoders = nn.ModuleList(encoders)
        self.projections = nn.ModuleList(
            nn.Sequential(nn.Linear(one.width, size.shared), nn.LayerNorm(size.shared), nn.Dropout(size.dropout))
            for one in encoders
        )
        self.opinions = nn.ModuleList(nn.Linear(size.shared, shape.classes) for _ in encoders)
        self.attention = (
            nn.MultiheadAttention(size.shared, size.heads, batch_first=True) if shape.cross_attention else None
        )
        self.gate = nn.Linear(size.shared, 1)
        self.classifier = nn.Sequential(
            nn.Linear(size.shared, 4 * size.shared),
            nn.Dropout(size.dropout),
            # The paper has no activation here, which would make these two layers one.
            nn.ReLU(),
            nn.Linear(4 * size.shared, size.shared),
            nn.ReLU(),
            nn.Linear(size.shared, shape.classes),
        )

    def forward(self, batch: Batch) -> Said:
        parts = zip(self.shape.modalities, self.encoders, self.projections, strict=True)
        projected = [project(encode(*batch.inputs[name])) for name, encode, project in parts]
        alone = torch.stack([opine(one) for opine, one in zip(self.opinions, projected, strict=True)], dim=1)
        unified, absent = torch.stack(projected, dim=1) * batch.present[..., None], _NEVER * ~batch.present
        if self.attention is not None:
            heard, attended = self.attention(unified, unified, unified, key_padding_mask=absent)
            unified = unified + heard
        shares = (self.gate(unified).mT + absent[:, None]).softmax(dim=2)
        # Half of each vector is the modality's own, and half is what it attended to.
        weights = shares if self.attention is None else (shares + shares @ attended) / 2
        return Said(self.classifier((shares @ unified)[:, 0]), alone, weights[:, 0] * batch.present)


def _encoder(
    name: str, shape: Shape, layout: Layout
) -> LogEncoder | MeasurementEncoder | TrafficEncoder | TopologyEncoder:
    widths, kind = {one.name: one.width for one in layout.modalities}, layout.encoders[name]
    if kind == TOPOLOGY and layout.wiring:
        return TopologyEncoder(sum(widths.values()), shape.size, layout.wiring.kinds)
    if kind == LOGS and shape.bert:
        return LogEncoder(widths[name], shape.size, shape.bert)
    if kind == TRAFFIC:
        return TrafficEncoder(widths[name], shape.size)
    return MeasurementEncoder(widths[name], shape.size, layout.window)
