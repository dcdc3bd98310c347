"""A split of the dataset as its distinct prompts, and the order in which a model is shown them."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil
from pathlib import Path

import numpy as np
import polars as pl

from evidencekit.cases import Decision, Pair, Statements, Variation

MOST_READ, _BLOCK_BYTES = 200_000, 2**26
_FLATTEN = 0.6
"""A prompt that is 100 times as common is drawn 16 times as often."""
_REVISION = 0.05
"""Added to every error, so that lessons already learnt still come up."""
_PRIOR = 2
"""The cases that a variation's odds count for, where the training split has that prompt too."""


@dataclass(frozen=True)
class Lessons:
    """Cases that read the same are one lesson, whose target is their mix of answers. The loss is unchanged by that."""

    statements: list[Statements]
    counts: np.ndarray
    """Cases of each answer, a row for each lesson."""
    completions: dict[tuple[int, int], str]
    """The report for a lesson and an answer."""

    @classmethod
    def read(cls, path: Path, decision: Decision) -> Lessons:
        """Of a file with more than `MOST_READ` distinct cases, a weighted sample that stands for them all."""
        found, size = [], path.stat().st_size
        with path.open("rb") as file:
            while block := file.read(_BLOCK_BYTES) + file.readline():
                found += _kinds(block, decision, ceil(MOST_READ * len(block) / size))
        lessons = {said: at for at, said in enumerate(dict.fromkeys(tuple(row[0]) for row in found))}
        counts = np.zeros((len(lessons), len(decision.answers)))
        completions: dict[tuple[int, int], str] = {}
        for said, answer, completion, count in found:
            key = lessons[tuple(said)], decision.labels.index(answer)
            counts[key] += count
            completions.setdefault(key, completion)
        return cls(list(lessons), counts, completions)

    def class_weights(self) -> np.ndarray:
        """By the inverse square root of size: rare classes are learnt, and calibration restores the real balance."""
        return np.maximum(self.counts.sum(axis=0), 1) ** -0.5

    def sample(self, most: int, seed: int) -> tuple[list[Statements], np.ndarray]:
        """About `most` lessons, with counts scaled so that they stand for all of them."""
        kept, counts = weighted_sample(self.counts, most, seed)
        return [self.statements[at] for at in kept], counts


def read_stored_pairs(path: Path) -> list[Pair]:
    schema = pl.Schema(dict.fromkeys(("question", "completion"), pl.String()))
    return [Pair(*row) for row in pl.read_ndjson(path.read_bytes(), schema=schema).rows()]


def _kinds(lines: bytes, decision: Decision, most: int) -> list[tuple[list[str], str, str, float]]:
    """The statements, answer, report and number of each kind of case."""
    texts = dict.fromkeys(("answer", "completion", "decision"), pl.String())
    cases = pl.read_ndjson(lines, schema=pl.Schema({"statements": pl.List(pl.String), **texts})).lazy()
    # A dataset of one decision does not name it.
    own = pl.col("answer").is_in(decision.labels), pl.col("decision").fill_null(decision.name) == decision.name
    grouped = cases.filter(own).group_by("statements", "answer", maintain_order=True)
    kinds = grouped.agg(pl.col("completion").first(), pl.len()).collect()
    counts = (kinds["answer"].to_numpy()[:, None] == decision.labels) * kinds["len"].to_numpy()[:, None]
    kept, counts = weighted_sample(counts, most, seed=0)
    return kinds[kept].with_columns(len=counts.sum(axis=1)).rows()


def weighted_sample(counts: np.ndarray, most: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The positions of about `most` rows of `counts`, and those rows scaled so that they stand for all."""
    chance = inclusion_chances(counts, most)
    kept = np.flatnonzero(np.random.default_rng(seed).random(len(chance)) < chance)
    return kept, counts[kept] / chance[kept, None]


def inclusion_chances(counts: np.ndarray, most: int) -> np.ndarray:
    """Chances that add up to `most`, higher for a prompt that is common or holds a rare class."""
    if len(counts) <= most:
        return np.ones(len(counts))
    mass = counts @ np.maximum(counts.sum(axis=0), 1) ** -0.5
    ordered = np.sort(mass)[::-1]
    # With the k heaviest prompts certain, the rest share most - k in proportion to their mass.
    scales = (most - np.arange(most)) / np.cumsum(ordered[::-1])[::-1][:most]
    return np.minimum(1, mass * scales[np.argmax(ordered[:most] * scales <= 1)])


class Curriculum:
    """Draws lessons by how common they are and how wrong the model last was on them.

    The draw depends on the prompt and never on one case's answer, so it leaves the odds of each answer unbiased.
    """

    def __init__(self, lessons: Lessons, variations: Mapping[Statements, Variation], share: float, seed: int) -> None:
        """The variations that are not among `lessons` come after them, and start with `share` of the draws."""
        known, none = set(lessons.statements), Variation([0.0] * lessons.counts.shape[1], 0)
        new = [said for said, variation in variations.items() if variation.draws and said not in known]
        self.statements = lessons.statements + new
        counts = _PRIOR * np.array([variations.get(said, none).probabilities for said in self.statements])
        counts[: len(known)] += lessons.counts
        weighted = counts * lessons.class_weights()
        self.targets = weighted / weighted.sum(axis=1, keepdims=True)
        real, made = weighted[: len(known)].sum(axis=1) ** _FLATTEN, np.array([variations[said].draws for said in new])
        self._mass = np.r_[(1 - share) * real / real.sum(), share * made / max(1, made.sum())]
        self._error = np.full(len(self._mass), np.nan)
        self._unseen_error = 1.0
        self.rng = np.random.default_rng(seed)

    def draw(self, size: int) -> np.ndarray:
        chance = self._mass * (np.where(np.isnan(self._error), self._unseen_error, self._error) + _REVISION)
        return self.rng.choice(len(chance), min(size, len(chance)), replace=False, p=chance / chance.sum())

    def record(self, lessons: np.ndarray, errors: np.ndarray) -> None:
        """`errors` are distances from 0 to 1 between the model's probabilities and the targets."""
        new = np.isnan(self._error[lessons])
        if new.any():
            self._unseen_error += 0.1 * (errors[new].mean() - self._unseen_error)
        self._error[lessons] = errors
