"""How long and how hard a classifier is trained."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Phase:
    """With an `epsilon`, half of each batch is attacked, and a clean sample counts as `clean_weight` attacked ones."""

    epochs: int
    learning_rate: float
    epsilon: float = 0.0
    clean_weight: float = 1.0
    batch: int = 64
