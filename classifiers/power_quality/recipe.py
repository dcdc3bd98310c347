"""What `pq train` builds unless it is told otherwise."""

from dataclasses import dataclass

from ..budgets import EPSILON
from ..recipes import Phase

MEMBERS = ("mstan", "inception_time", "tcn", "cnn_lstm")
ABLATIONS = ("mstan_multiscale", "mstan_dilated", "mstan_attention")


@dataclass(frozen=True)
class Recipe:
    per_class: int
    """Simulated training signals."""
    plain: Phase
    adversarial: Phase


RECIPES = {
    "compact": Recipe(2500, Phase(3, 4e-3), Phase(14, 4e-3, EPSILON, 3.5)),
    "paper": Recipe(10_500, Phase(100, 2e-3), Phase(50, 1e-3, EPSILON)),
}
