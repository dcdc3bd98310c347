"""What cross-validation finds. This is `pmu.json`, and it loads without TensorFlow."""

from dataclasses import dataclass

from evidencekit.metrics import Scores

CLEAN, INCOMPLETE = "clean", "incomplete"


@dataclass(frozen=True)
class Scenarios:
    """`scores` is by model, then by the test images' condition, over every event once.

    The three scenarios are `plain` on `clean`, `plain` under each attack, and `retrained` under each attack.
    """

    events: dict[str, int]
    simulated: bool
    folds: int
    epsilon: int
    scores: dict[str, dict[str, Scores]]
    substitute: dict[str, float]
    """The accuracy of the attacker's own network. It shows how strong the attacks are where they are aimed."""
    notes: list[str]
