"""Dividing rows into train, validation and test so that neighbours and copies stay on one side."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import polars as pl

from evidencekit.errors import InputError
from evidencekit.tables.arrays import coded, dense_ranks
from evidencekit.tables.rows import Rows
from evidencekit.tables.spec import BY_FILE, BY_FOLDER, Spec, matches

SPLITS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST, UNUSED = 0, 1, 2, -1
SHARES = np.array([0.7, 0.15, 0.15])
SHARES_BESIDE_TEST_FILES = np.array([0.88, 0.12])
_BLOCKS = 20
_RARE = 20
"""A class with fewer training rows than this is named as too rare to learn."""


@dataclass(frozen=True)
class Split:
    side: np.ndarray
    """For each row, a position in `SPLITS`, or `UNUSED`."""
    units: np.ndarray
    """For each row, the group or stretch of neighbours that it belongs to."""
    method: str
    notes: list[str]


def _originals(copies: np.ndarray) -> np.ndarray:
    """For each row, the position of the first with the same number."""
    order = np.argsort(copies, kind="stable")
    ordered = copies[order]
    starts = np.flatnonzero(np.r_[True, ordered[1:] != ordered[:-1]])
    originals = np.empty_like(order)
    originals[order] = np.repeat(order[starts], np.diff(starts, append=len(order)))
    return originals


def by_groups(groups: np.ndarray, y: np.ndarray, shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Of many random deals of whole groups, the one that gives each class most nearly its share on each side."""
    _, group = np.unique(groups, return_inverse=True)
    counts = np.zeros((group.max() + 1, y.max() + 1))
    np.add.at(counts, (group, y), 1)
    counts = counts[:, counts.any(axis=0)] / counts.sum(axis=0)[counts.any(axis=0)]
    hand = _by_order(np.arange(len(counts)), shares)

    def unevenness(deal: np.ndarray) -> float:
        got = np.stack([counts[deal == side].sum(axis=0) for side in range(len(shares))])
        return float((np.log((got + 1e-6) / shares[:, None]) ** 2).sum())

    return min((rng.permutation(hand) for _ in range(max(10, min(500, 200_000 // len(hand))))), key=unevenness)[group]


def _by_order(moments: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The earliest rows train and the latest test. Rows of one moment stay together, and no side is left empty."""
    _, moment, sizes = np.unique(moments, return_inverse=True, return_counts=True)
    edges = np.searchsorted((np.cumsum(sizes) - sizes / 2) / sizes.sum(), np.cumsum(shares)[:-1])
    for k in reversed(range(len(edges))):
        edges[k] = max(k + 1, min(edges[k], (edges[k + 1] if k + 1 < len(edges) else len(sizes)) - 1))
    return np.searchsorted(edges, moment, side="right")


def _blocks(moments: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each class cut, in order, into stretches of equal size."""
    frame = pl.DataFrame({"moment": moments, "y": y})
    block = ((pl.col("moment").rank("min").cast(pl.Int64) - 1) * _BLOCKS // pl.len()).over("y") + pl.col("y") * _BLOCKS
    return frame.select(block).to_series().to_numpy()


def _lacking(side: np.ndarray, y: np.ndarray, shares: np.ndarray) -> list[int]:
    """The classes with under a tenth of their due on some side."""
    return [
        k
        for k in np.flatnonzero(np.bincount(y)).tolist()
        if (np.bincount(side[y == k], minlength=len(shares)) < shares * (y == k).sum() / 10).any()
    ]


def split_rows(rows: Rows, spec: Spec, is_test: np.ndarray, copies: np.ndarray, seed: int) -> Split:
    """`is_test` marks rows from the user's own test files. Rows with the same number in `copies` are duplicates."""
    rng = np.random.default_rng(seed)
    labels = rows.about["label"]
    held_names = [name for name in spec.classes if matches(name, spec.holdout) and spec.classes[name].kind == "attack"]
    labelled, held = labels.is_not_null().to_numpy(), rows.labelled(held_names)
    free = labelled & ~held & ~is_test
    names, y = coded(labels.filter(free))
    if len(names) < 2:
        raise InputError(
            "Fewer than two classes are left to train on; add files with another class, or hold out fewer."
        )
    shares = SHARES_BESIDE_TEST_FILES if is_test.any() else SHARES
    groups = coded(rows.about["group"].filter(free))[1].astype(np.int64)
    # Without a clock, a copy takes the place of its original in the file, so that the two stay together.
    originals = cache(lambda: _originals(copies[free]))
    moments = dense_ranks(rows.about["time"].filter(free).fill_null(-np.inf)) if spec.time else originals()
    notes = []
    if spec.group and groups.max() + 1 < len(shares):
        notes.append(f"{spec.group} makes fewer than {len(shares)} groups, too few to split by.")

    if groups.max() + 1 >= len(shares):
        unit = {BY_FILE: "file", BY_FOLDER: "folder"}.get(spec.group or "", spec.group)
        side, units, method = by_groups(groups, y, shares, rng), groups, f"by {unit}"
        moments = groups * (moments.max() + 1) + moments
        recut = _lacking(side, y, shares)
    elif spec.time:
        side, units, method = _by_order(moments, shares), _blocks(moments, np.zeros_like(y)), "by time"
        recut = list(range(len(names))) if _lacking(side, y, shares) else []
    else:
        units, method = _blocks(moments, y), "by blocks of neighbouring rows within each class"
        side, recut = np.zeros_like(y), []
        for k in range(len(names)):
            side[y == k] = by_groups(units[y == k], y[y == k], shares, rng)
    blocks = _blocks(moments, y) if recut else units
    for k in recut:
        order = moments[y == k] if len(np.unique(moments[y == k])) >= len(shares) else originals()[y == k]
        side[y == k] = _by_order(order, shares)
        units = np.where(y == k, units.max() + 1 + blocks, units)
    if recut:
        which = "each class" if len(recut) == len(names) else ", ".join(names[recut])
        notes.append(
            f"A split {method} would leave a class out of a split, so blocks within {which} are used, in order."
        )
        method = "by blocks within each class" if len(recut) == len(names) else f"{method}, with blocks within {which}"

    sides = np.where(labelled, TEST, UNUSED)
    all_units = units.max() + 1 + _blocks(np.arange(len(rows)), is_test.astype(np.int64))
    sides[free], all_units[free] = side, units
    notes += separate_copies(sides, copies, is_test | held)
    if is_test.any() and not (sides == TRAIN).any():
        raise InputError("The test files repeat every training row; give --test rows that are not in the data.")
    if held_names:
        notes.append(f"Held out of training and validation: {', '.join(held_names)}.")
    notes += _thin_classes(labels, sides, held_names)
    return Split(sides, all_units, method + (", with the given test files" if is_test.any() else ""), notes)


def separate_copies(sides: np.ndarray, copies: np.ndarray, fixed: np.ndarray) -> list[str]:
    """Set aside each copy that fell on another side than its original. Rows in `fixed` count as the originals."""
    used = np.flatnonzero(sides != UNUSED)
    used = used[np.argsort(~fixed[used], kind="stable")]
    originals = used[_originals(copies[used])]
    strays = used[sides[used] != sides[originals]]
    sides[strays] = UNUSED
    repeated = np.count_nonzero(originals != used)
    aside = (
        f"; {len(strays):,} of them fell on another side than their original and are set aside" if len(strays) else ""
    )
    return [f"{repeated:,} rows are duplicates, and no duplicate is on two sides{aside}."] if repeated else []


def _thin_classes(labels: pl.Series, sides: np.ndarray, held: list[str]) -> list[str]:
    if not all((sides == side).any() for side in (TRAIN, VALIDATION, TEST)):
        raise InputError("There are too few distinct labelled rows to fill three splits; add more rows.")
    trained = dict(labels.filter(sides == TRAIN).value_counts().iter_rows())
    if len(trained) < 2:
        raise InputError("Fewer than two classes have distinct rows to train on; add more rows of another class.")
    unseen = sorted(set(labels.unique().drop_nulls()) - set(trained) - set(held))
    rare = [f"{name} ({count})" for name, count in sorted(trained.items()) if count < _RARE]
    notes = [f"Too rare to learn, with their training rows: {', '.join(rare)}."] if rare else []
    if unseen:
        notes.append(f"Not in the training split, so never the answer: {', '.join(unseen)}.")
    for side in (VALIDATION, TEST):
        if absent := sorted(set(trained) - set(labels.filter(sides == side).unique())):
            notes.append(f"Not in the {SPLITS[side]} split, so not measured there: {', '.join(absent)}.")
    return notes
