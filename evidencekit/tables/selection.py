"""Which features are worth saying, and where to cut each into bands. Only training rows are ever passed in.

Features join one at a time. Boosted trees on those chosen so far leave residuals; trees fitted to the residuals on all
features nominate a few; and the nominee that most lowers the loss on runs or periods that the trees did not see joins.
So a copy of a chosen feature seldom joins, nor does one that only helps to memorise the training runs.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from itertools import pairwise
from math import ceil, floor, log10

import numpy as np
import polars as pl

from evidencekit.progress import progress_bar
from evidencekit.tables.boosting import FOLDS, Fit, Problem, boost, fit_folds, fit_prior, folds_of, merits
from evidencekit.tables.trees import Grower

_SAMPLE = 12_000
_SHORTLIST = 120
_NOMINEES = 4
_ONE_BY_ONE = 12
"""Later features cost the most to try and matter the least, so they are tried several at a time."""
_LEVELS = 16
_STRETCHES = 200
_PATIENCE = 3
_MOST_CUTS = 6
"""For each chosen feature, on average. Every band is a word that the model has to learn."""
_WORTH_FEATURE, _WORTH_CUTS = 0.0002, 0.002
"""The fall in loss, as a share of the prior's, that another feature or a finer banding must bring."""
_WORTH_SUSPECT = 0.01
"""The same for a suspect feature. These are offered last, and must do far more."""
_HANDFUL, _REINFORCED = 4, 8
"""A choice of up to this many features is reinforced, up to that many."""
_SUSPECT_CUTS = 2
_SHIFTED = 1.2
"""Folds differ if the loss across them is this many times that on folds which mix all periods."""
_SOLVED = 0.02
"""A share of the prior's loss so small that it needs no reinforcing."""


def roundest(low: float, high: float) -> float:
    """The number with the fewest digits in [low, high).

    >>> roundest(0.5021, 0.9), roundest(28960, 29200), roundest(-3, 40)
    (0.7, 29000.0, 0.0)
    """
    if low <= 0 < high:
        return 0.0
    top = floor(log10(max(abs(low), abs(high))))
    for power in range(top, top - 12, -1):
        unit = 10.0**power
        near = (ceil(low / unit), floor((low + high) / 2 / unit + 0.5), ceil(low / unit) + 1)
        inside = [value for count in near if low <= (value := float(f"{count}e{power}")) < high]
        if inside:
            return min(inside, key=lambda value: abs(value - (low + high) / 2))
    return low


def _candidate_cuts(values: np.ndarray) -> np.ndarray:
    known = values[~np.isnan(values)]
    marks = np.unique(known)
    if len(marks) > 96:
        # Quantiles of the distinct values find the rare ones; quantiles of all values find the crowded ones.
        spread = np.linspace(0, 1, 49)
        marks = np.union1d(*(np.quantile(some, spread, method="nearest") for some in (known, marks)))
    return np.array([roundest(low, high) for low, high in pairwise(marks.tolist())])


def _choose_features(problem: Problem, suspect: np.ndarray, most: int) -> tuple[list[int], Fit]:
    everything, chosen = np.unique(problem.owner), list[int]()
    fit = prior = fit_prior(problem)
    rounds = [(everything[~suspect[everything]], _WORTH_FEATURE), (everything[suspect[everything]], _WORTH_SUSPECT)]
    with progress_bar("Choosing evidence", most) as advance:
        for offered, worth in rounds:
            pool, refused, misses, turn = offered, np.zeros(len(suspect)), 0, 0
            while misses <= _PATIENCE and len(chosen) < most and not set(offered) <= set(chosen):
                seed = problem.seed + 8 * turn
                if len(offered) > _SHORTLIST and turn % 4 == 0:
                    pool = np.argsort(-merits(problem, fit, offered, seed, 4))[:_SHORTLIST]
                merit = merits(problem, fit, np.union1d(pool, chosen), seed + 4, 2) / 2**refused
                ranked = np.argsort(-merit, kind="stable")
                ranked = ranked[np.isin(ranked, offered) & ~np.isin(ranked, chosen)].tolist()
                nominees = ranked[:_NOMINEES]
                if len(chosen) >= _ONE_BY_ONE and not misses and worth == _WORTH_FEATURE:
                    unlike = set({problem.plain[f]: f for f in reversed(ranked)}.values())
                    joining = [f for f in ranked if f in unlike][: min(_NOMINEES, most - len(chosen))]
                else:
                    joining = [_best_nominee(problem, fit, chosen, nominees)]
                refit = fit_folds(problem, _columns(problem, [*chosen, *joining]), prior.scores, 12)
                refused[nominees] += 1
                turn += 1
                if not chosen or refit.gain_over(fit) > len(joining) * worth * prior.loss:
                    chosen, fit, misses = [*chosen, *joining], refit, 0
                    advance(len(joining))
                else:
                    refused[joining], misses = refused[joining] + 3 * (len(joining) == 1), misses + 1
    return chosen, fit


def _reinforced(problem: Problem, chosen: list[int], fit: Fit, most: int) -> list[int]:
    """Where a handful were chosen and those carry badly to other folds, add more with no test on the folds.

    When the traffic differs from fold to fold, a real cause often helps in one fold only, and so is refused. A verdict
    on the few that are left then fails on the next period.
    """
    stretch = np.arange(len(problem.y)) * _STRETCHES // len(problem.y)
    mixed, prior = replace(problem, held=stretch % FOLDS == np.arange(FOLDS)[:, None]), fit_prior(problem)
    # Errors that remain on folds which mix all periods are noise, and more features would only learn it.
    if (
        len(chosen) > _HANDFUL
        or fit.loss < _SHIFTED * fit_folds(mixed, _columns(problem, chosen), prior.scores, 12).loss
    ):
        return chosen
    while len(chosen) < min(_REINFORCED, most) and fit.loss > _SOLVED * prior.loss:
        # By turns, what explains the errors and what says most alone, so that no added feature decides by itself.
        merit = merits(problem, prior if len(chosen) % 2 else fit, np.unique(problem.owner), problem.seed, 8)
        merit[chosen] = 0
        if not merit.any():
            break
        chosen = [*chosen, int(merit.argmax())]
        fit = fit_folds(problem, _columns(problem, chosen), prior.scores, 12)
    return chosen


def _best_nominee(problem: Problem, fit: Fit, chosen: Sequence[int], nominees: Sequence[int]) -> int:
    @cache
    def gain(feature: int) -> float:
        return fit_folds(problem, _columns(problem, [*chosen, feature]), fit.scores, 3).gain_over(fit)

    best = max(nominees, key=gain)
    plain = problem.plain[best]
    return plain if plain not in chosen and gain(plain) >= 0.98 * gain(best) > 0 else best


def _columns(problem: Problem, features: Sequence[int]) -> np.ndarray:
    return problem.x[:, np.isin(problem.owner, features)]


def _choose_cuts(problem: Problem, chosen: Sequence[int], fewest: int) -> list[tuple[int, int]]:
    """(column, cut) pairs: the least useful are dropped in rounds, and past `fewest` a feature they must earn it."""
    prior = fit_prior(problem)
    columns = np.flatnonzero(np.isin(problem.owner, chosen))
    cuts = [(int(column), cut) for column in columns for cut in range(-1, int(problem.x[:, column].max()))]
    trials = []
    for size in (20, 12, 8, *range(_MOST_CUTS, fewest - 1, -1)):
        x, edges = _banded(problem, columns, cuts)
        gains: dict[tuple[int, int], float] = {}
        for split in boost(problem, Grower(x), prior.scores[0], np.ones(len(problem.y), bool), 16)[1]:
            cut = int(columns[split.column]), edges[split.column][int(split.threshold)]
            gains[cut] = gains.get(cut, 0.0) + split.gain
        cuts = sorted(gains, key=lambda cut: -gains[cut])[: ceil(size * len(chosen))]
        if size <= _MOST_CUTS:
            trials.append((cuts, fit_folds(problem, _banded(problem, columns, cuts)[0], prior.scores, 12)))
    cuts, fit = trials.pop()
    for more, refit in reversed(trials):
        if refit.gain_over(fit) > _WORTH_CUTS * prior.loss:
            cuts, fit = more, refit
    return cuts


def _banded(
    problem: Problem, columns: np.ndarray, cuts: Sequence[tuple[int, int]]
) -> tuple[np.ndarray, list[list[int]]]:
    edges = [sorted(cut for owner, cut in cuts if owner == column) for column in columns]
    bands = [np.searchsorted(edge, problem.x[:, column]) for column, edge in zip(columns, edges, strict=True)]
    return np.column_stack(bands).astype(np.float32), edges


def select(
    features: Callable[[np.ndarray], Iterable[pl.Series]],
    plain: Sequence[int],
    suspect: Sequence[bool],
    labels: np.ndarray,
    units: np.ndarray,
    ordered: bool,
    most: int,
    seed: int,
) -> dict[int, list[float]]:
    """The chosen features by position, most useful first, each with its cuts (none for a category).

    `features` gives their values on a sample of the rows. Rows that share one of `units` are kept together when the
    choice is checked. If the units are `ordered` stretches of one recording, so are their neighbours.
    """
    rng = np.random.default_rng(seed)
    _, y, counts = np.unique(labels, return_inverse=True, return_counts=True)
    # Each class counts by the square root of its size, so that rare attacks shape the choice too.
    mass = np.sqrt(counts) / np.sqrt(counts).sum()
    taken = np.minimum(counts, np.ceil(mass * _SAMPLE)).astype(int)
    sample = np.sort(
        np.concatenate([rng.choice(np.flatnonzero(y == k), n, replace=False) for k, n in enumerate(taken)])
    )
    y = y[sample]

    columns, owner, cuts = [], [], {}
    for position, values in enumerate(features(sample)):
        if values.dtype == pl.String:
            levels = values.alias("level").value_counts().sort(["count", "level"], descending=True)["level"][:_LEVELS]
            made = [values.eq_missing(level).to_numpy() for level in levels]
        else:
            numbers = values.to_numpy()
            cuts[position] = _candidate_cuts(numbers)
            made = [np.where(np.isnan(numbers), -1, np.searchsorted(cuts[position], numbers))]
        columns += made
        owner += [position] * len(made)
    problem = Problem(
        np.array(columns, dtype=np.float32).T,
        np.array(owner),
        plain,
        np.eye(len(counts))[y],
        (mass / taken)[y] * len(y),
        folds_of(y, units[sample], None if ordered else rng),
        seed,
    )
    tested, fit = _choose_features(problem, np.array(suspect), most)
    chosen = _reinforced(problem, tested, fit, most)
    # Folds that refuse real causes would refuse their cuts too.
    kept = _choose_cuts(problem, chosen, fewest=2 if chosen == tested else 5)
    for added in chosen[len(tested) :]:
        # With many cuts, a suspect that joined untested could name each training recording.
        spare = [cut for cut in kept if owner[cut[0]] == added][_SUSPECT_CUTS:] if suspect[added] else []
        kept = [cut for cut in kept if cut not in spare]
    bands = {
        position: sorted(
            float(cuts[position][c]) for k, c in kept if owner[k] == position and position in cuts and c >= 0
        )
        for position in chosen
        if any(owner[column] == position for column, _ in kept)
    }
    return bands or {chosen[0]: []}
