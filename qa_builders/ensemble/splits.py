"""Dividing outputs into train, validation and test, and the part of training that fingerprints come from."""

import numpy as np
import polars as pl

from evidencekit.ensembles import WEIGHT, Outputs
from evidencekit.errors import InputError
from evidencekit.tables.rows import Rows
from evidencekit.tables.spec import Spec, fold
from evidencekit.tables.splits import (
    SHARES,
    SHARES_BESIDE_TEST_FILES,
    SPLITS,
    TEST,
    TRAIN,
    UNUSED,
    VALIDATION,
    Split,
    by_groups,
    separate_copies,
    split_rows,
)

_SIDES = dict(zip(SPLITS, range(3), strict=True)) | {"training": TRAIN, "testing": TEST}
_SIDES |= dict.fromkeys(("val", "valid", "dev"), VALIDATION)
_FINGERPRINTED = 0.2
_NEIGHBOURS = 20


def split_outputs(outputs: Outputs, is_test: np.ndarray, seed: int) -> Split:
    """By the `split` column where it names all three, and otherwise as a table is split."""
    cells, groups = outputs.column("split"), outputs.column("group")
    given = np.full(len(outputs), TRAIN)
    if cells.count():
        sides = {cell: _SIDES.get(fold(cell)) for cell in cells.drop_nulls().unique()}
        given = cells.replace_strict(sides, default=None, return_dtype=pl.Int64).fill_null(UNUSED).to_numpy()
        if (wrong := (given == UNUSED) & ~is_test).any():
            raise InputError(
                f"The split of {outputs.ids[wrong.argmax()]} is not one of {', '.join(SPLITS)}; correct it."
            )
    given = np.where(is_test, TEST, given)
    # A row with no group is one of its own.
    units = groups.fill_null(pl.Series(outputs.ids)).rank("dense").to_numpy().astype(np.int64)
    shared = pl.DataFrame({"unit": units, "side": given}).select(pl.col("side").n_unique().over("unit") > 1).to_series()
    if shared.any():
        group = groups[int(shared.arg_true()[0])]
        raise InputError(f"The group {group!r} has rows in two splits, so a test would meet it twice; keep it in one.")
    # Different signals often get the same probabilities, so only their measurements can show two to be copies.
    evidence = outputs.to_frame().drop(outputs.about.columns)
    measured = outputs.measurements.keys() - {f"{member} {WEIGHT}" for member in outputs.members}
    copies = evidence.hash_rows().to_numpy() if measured else np.arange(len(outputs))
    if set(given[outputs.truth >= 0]) == {TRAIN, VALIDATION, TEST}:
        side = np.where(outputs.truth < 0, UNUSED, given)
        notes = separate_copies(side, copies, side == TEST)
        return Split(
            side, units if groups.count() else np.arange(len(side)) // _NEIGHBOURS, "by the split column", notes
        )
    kind = outputs.column("label") + " " + outputs.column("perturbation").fill_null("")
    about = outputs.about.select("source", "row").with_columns(group=0, label=kind.str.strip_chars())
    if groups.count() and len(np.unique(units[given == TRAIN])) >= len(SPLITS):
        return _by_group(outputs, units, given, copies, seed)
    return split_rows(Rows(about, {}, {}), Spec(), given != TRAIN, copies, seed)


def _by_group(outputs: Outputs, units: np.ndarray, given: np.ndarray, copies: np.ndarray, seed: int) -> Split:
    """A table's split would cut a group to spread a rare class. Here that would put copies of a signal on two sides."""
    free, side = (given == TRAIN) & (outputs.truth >= 0), np.where(outputs.truth < 0, UNUSED, TEST)
    shares = SHARES if (given == TRAIN).all() else SHARES_BESIDE_TEST_FILES
    side[free] = by_groups(units[free], outputs.truth[free], shares, np.random.default_rng(seed))
    return Split(side, units, "by group", separate_copies(side, copies, given != TRAIN))


def set_aside(split: Split, seed: int) -> np.ndarray:
    """Training rows to take fingerprints from, in whole units. They are then not tuned on."""
    units = np.unique(split.units[split.side == TRAIN])
    if len(units) * _FINGERPRINTED < 1:
        return (split.side == TRAIN) & (np.random.default_rng(seed).random(len(split.side)) < _FINGERPRINTED)
    chosen = np.random.default_rng(seed).permutation(units)[: int(len(units) * _FINGERPRINTED)]
    return (split.side == TRAIN) & np.isin(split.units, chosen)
