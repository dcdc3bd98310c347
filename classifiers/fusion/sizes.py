"""The sizes of the one network, and how each is trained."""

from dataclasses import dataclass

LOGS, MEASUREMENTS, TRAFFIC, TOPOLOGY = "logs", "measurements", "traffic", "topology"
GRAPH_LAYERS = 3


@dataclass(frozen=True)
class Size:
    width: int
    """Of the encoders other than BERT."""
    layers: int
    """Of the transformer for measurements."""
    bert_width: int
    bert_layers: int
    tokens: int
    """The most that BERT reads of a window."""
    shared: int
    """The width into which every modality is projected."""
    heads: int
    dropout: float
    learning_rate: float
    batch: int
    steps: int
    """The most, whatever the epochs."""
    epochs: int


SIZES = {
    "compact": Size(48, 1, 32, 1, 32, 64, 4, 0.1, 4e-3, 128, 1000, 5),
    "paper": Size(512, 8, 768, 12, 128, 512, 16, 0.3, 5e-5, 32, 1_000_000, 50),
}
