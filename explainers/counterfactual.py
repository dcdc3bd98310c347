"""The smallest change of evidence that flips a verdict. Every change that is offered has been run on the model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from evidencekit.cases import Case, Statements
from evidencekit.tables.encoder import Encoder

type Judge = Callable[[Sequence[Statements]], tuple[np.ndarray, np.ndarray]]
"""From prompts to their calibrated probabilities, and the position of the answer that each gets."""
type _Moves = dict[int, int]
"""The new band of some items, by position."""
_MOST_CHANGES, _MOST_LEVELS, _PAIRED = 6, 6, 4


@dataclass(frozen=True)
class Change:
    evidence: str
    name: str
    reading: str
    to: str
    band: int


@dataclass(frozen=True)
class Flip:
    """With these changes, the model answers `label`."""

    changes: list[Change]
    label: str
    confidence: float


def smallest_flip(case: Case, own: int, labels: Sequence[str], encoder: Encoder, judge: Judge) -> Flip | None:
    """`own` is the position of the case's verdict. Single changes are all tried, and larger ones greedily."""
    items = encoder.items

    def tried(trials: Sequence[_Moves]) -> tuple[Flip | None, list[_Moves]]:
        """The trial that flips by the shortest moves, if any does; and all of them, the most damaging first."""
        patterns = [[moves.get(at, band) for at, band in enumerate(case.bands)] for moves in trials]
        probabilities, answers = judge(encoder.prompts(patterns))
        ranked = np.argsort(probabilities[:, own], kind="stable").tolist()
        flipping = [at for at in ranked if answers[at] != own]
        if not flipping:
            return None, [trials[at] for at in ranked]
        best = min(flipping, key=lambda at: sum(map(distance, trials[at].items())))
        changes = [
            Change(case.facts[at].id, case.facts[at].name, case.facts[at].reading, items[at].within([band]), band)
            for at, band in trials[best].items()
        ]
        return Flip(changes, labels[answers[best]], float(probabilities[best, answers[best]])), []

    def distance(move: tuple[int, int]) -> int:
        at, band = move
        return 0 if band == items[at].typical else 1 if items[at].levels else abs(band - case.bands[at])

    usual = [{at: item.typical} for at, item in enumerate(items) if case.bands[at] != item.typical]
    # A usual value is the change that an operator can best picture, and ablation has already scored these.
    flip, restoring = tried(usual)
    if flip:
        return flip
    singles = [
        {at: band}
        for at, item in enumerate(items)
        for band in range(min(len(item.levels), _MOST_LEVELS) if item.levels else item.blank)
        if band != case.bands[at]
    ]
    flip, ranked = tried(singles)
    if flip:
        return flip
    # The most damaging move of each item, in order.
    strongest = list({at: moves for moves in reversed(ranked) for at in moves}.values())
    strongest.sort(key=ranked.index)
    trials = [a | b for pool in (restoring, strongest) for a, b in combinations(pool[:_PAIRED], 2)]
    for size in range(2, _MOST_CHANGES + 1):
        flip, ranked = tried(trials)
        if flip or not ranked:
            return flip
        grown = (ranked[0] | moves for pool in (restoring, strongest) for moves in pool[: size + _PAIRED])
        trials = [moves for moves in grown if len(moves) > size]
    return None
