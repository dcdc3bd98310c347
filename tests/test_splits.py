"""Neighbours, groups and copies stay on one side, and every class reaches every split."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from evidencekit.errors import InputError
from evidencekit.qa_builders.prepare import prepare
from evidencekit.tables.rows import Rows
from evidencekit.tables.spec import Label, LabelClass, Spec
from evidencekit.tables.splits import TEST, TRAIN, UNUSED, VALIDATION, split_rows

SIDES = {TRAIN, VALIDATION, TEST}
CLASSES = {"normal": LabelClass(kind="benign"), "dos": LabelClass(kind="attack"), "scan": LabelClass(kind="attack")}
GIVEN = Spec(label=Label(column="label"))
MIXED = np.resize(["normal", "normal", "dos", "scan"], 400)
AT = np.arange(400)
examples = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def split(labels, time=None, group=None, copies=None, is_test=None, holdout=(), seed=0):
    count = len(labels)
    about = pl.DataFrame(
        {
            "label": pl.Series(list(labels), dtype=pl.String),
            "time": pl.Series([None] * count if time is None else time).cast(pl.Float64),
            "group": pl.Series([""] * count if group is None else group).cast(pl.String),
        }
    )
    spec = Spec(
        classes=CLASSES, time=[] if time is None else ["t"], group="" if group is None else "run", holdout=list(holdout)
    )
    is_test = np.zeros(count, dtype=bool) if is_test is None else is_test
    return split_rows(Rows(about, {}, {}), spec, is_test, np.arange(count) if copies is None else copies, seed)


def on_one_side(side, keys):
    return all(len(set(side[keys == key]) - {UNUSED}) <= 1 for key in np.unique(keys))


def test_groups_stay_whole_and_the_seed_decides_the_deal():
    first, again, other = (split(MIXED, time=AT, group=AT // 20, seed=seed) for seed in (0, 0, 1))
    assert first.method == "by run" and on_one_side(first.side, AT // 20)
    assert np.bincount(first.side).tolist() == [280, 60, 60]
    assert np.array_equal(first.side, again.side) and not np.array_equal(first.side, other.side)


def test_too_few_groups_are_named():
    result = split(MIXED, time=AT, group=AT // 200)
    assert result.method == "by time" and "run makes fewer than 3 groups" in result.notes[0]


def test_the_past_trains_and_the_future_tests_whatever_the_order_of_the_file():
    time = np.random.default_rng(0).permutation(AT // 8)
    result = split(MIXED, time=time)
    assert result.method == "by time" and on_one_side(result.side, time)
    assert (np.diff(result.side[time.argsort()]) >= 0).all()


def test_classes_recorded_one_after_another_are_cut_into_blocks_and_it_is_said():
    labels = np.sort(MIXED)
    result = split(labels, time=AT)
    assert result.method == "by blocks within each class" and "would leave a class out" in result.notes[0]
    assert all((np.diff(result.side[labels == name]) >= 0).all() for name in CLASSES)


def test_only_the_class_that_one_group_holds_is_cut():
    labels = np.where(AT < 20, "scan", np.resize(["normal", "dos"], 400))
    result = split(labels, time=AT, group=AT // 20)
    assert result.method == "by run, with blocks within scan" and on_one_side(result.side[20:], AT[20:] // 20)


def test_without_a_clock_neighbours_stay_together():
    result = split(np.repeat(["normal", "dos"], 200))
    assert on_one_side(result.side, AT // 10) and on_one_side(result.side, result.units)


@st.composite
def recordings(draw):
    """Labels in stretches, each class with at least three rows, and perhaps a clock and groups."""
    stretches = draw(st.lists(st.tuples(st.sampled_from(list(CLASSES)), st.integers(1, 60)), max_size=8))
    stretches = draw(st.permutations(stretches + [(name, 3) for name in CLASSES]))
    labels = np.concatenate([[name] * length for name, length in stretches])
    at = np.arange(len(labels))
    time, group = (draw(st.none() | st.integers(1, 50).map(lambda size: at // size)) for _ in range(2))
    return labels, time, group


@examples
@given(recordings(), st.integers(0, 9))
def test_every_class_reaches_every_split(recording, seed):
    labels, time, group = recording
    side = split(labels, time, group, seed=seed).side
    assert all(set(side[labels == name]) == SIDES for name in CLASSES)


@examples
@given(recordings(), st.integers(0, 9))
def test_no_duplicate_is_on_two_sides_and_a_class_that_this_costs_a_split_is_named(recording, seed):
    labels, time, group = recording
    rng, at = np.random.default_rng(seed), np.arange(len(labels))
    copies = np.where(rng.random(len(at)) < 0.2, rng.choice(at, len(at)), at)
    try:
        result = split(labels, time, group, copies, seed=seed)
    except InputError:
        assert len(labels) < 20
        return
    assert on_one_side(result.side, copies)
    assert set(copies[result.side != UNUSED]) == set(copies)
    named = " ".join(note for note in result.notes if note.startswith("Not in the"))
    assert all(name in named for name in CLASSES if not set(result.side[labels == name]) >= SIDES)


def test_a_held_out_attack_is_only_tested():
    result = split(MIXED, time=AT, holdout=["sc*"])
    assert set(result.side[MIXED == "scan"]) == {TEST} and set(result.side[MIXED == "dos"]) == SIDES
    with pytest.raises(InputError, match="hold out fewer"):
        split(MIXED, holdout=["*"])


def test_test_files_are_the_whole_test_split_and_their_copies_do_not_train():
    result = split(MIXED, copies=AT % 390, is_test=AT >= 300)
    assert np.array_equal(result.side == TEST, AT >= 300) and set(result.side[:10]) == {UNUSED}
    assert len(set(result.units[300:])) > 1 and set(result.units[300:]).isdisjoint(result.units[:300])


def test_rare_classes_are_named_and_unlabelled_rows_are_unused():
    result = split(["normal", "dos"] * 100 + ["scan"] * 10 + [None], time=AT[:211])
    assert "Too rare to learn, with their training rows: scan (7)." in result.notes
    assert result.side[-1] == UNUSED


def test_three_files_are_split_by_file(tmp_path):
    for run in range(3):
        pl.DataFrame({"amps": AT * 7 % 400 + run / 4, "label": MIXED}).write_csv(tmp_path / f"{run}.csv")
    prepared = prepare([tmp_path], [], GIVEN, [], 0)
    assert prepared.split.method == "by file"
    assert on_one_side(prepared.split.side, prepared.rows.about["source"].to_numpy())


def test_rows_that_differ_only_in_a_serial_number_are_duplicates(tmp_path):
    pl.DataFrame({"id": AT, "amps": AT * 7 % 200, "label": MIXED}).write_csv(tmp_path / "log.csv")
    result = prepare([tmp_path], [], GIVEN, [], 0).split
    assert on_one_side(result.side, AT % 200) and UNUSED not in result.side


def test_only_an_attack_class_can_be_held_out(tmp_path):
    pl.DataFrame({"amps": AT, "label": MIXED}).write_csv(tmp_path / "log.csv")
    with pytest.raises(InputError, match="No attack class is called 'normal'"):
        prepare([tmp_path], [], GIVEN.but(holdout=["normal"]), [], 0)
