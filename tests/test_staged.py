"""The testbed's staged threats."""

import numpy as np
import polars as pl
import pytest

from evidencekit.testbed import simulate_staged
from evidencekit.testbed.campaigns import THREATS, draw_campaign


@pytest.fixture(scope="module")
def staged():
    return simulate_staged(2, 24)


def test_only_a_campaign_that_strikes_is_labelled_from_its_foothold(staged):
    struck = staged.truth.drop_nulls("strike")
    assert (len(struck), len(staged.truth), set(struck["threat"])) == (48, 72, set(THREATS))
    stamp = pl.col("time").dt.strftime("%Y-%m-%dT%H:%M:%SZ")
    spans = (
        staged.tables["traffic"]
        .filter(pl.col("label") != "normal")
        .group_by("episode", "host", "label")
        .agg(first=stamp.min(), last=stamp.max())
    )
    assert set(spans.rows()) == set(struck.select("episode", "host", "threat", "foothold", "end").rows())
    given_up = staged.truth.filter(pl.col("strike").is_null())
    assert 0 < given_up["foothold"].null_count() < len(given_up)


def test_a_foothold_that_leads_to_nothing_looks_like_one_that_strikes():
    rng, firsts = np.random.default_rng(0), {}
    for strikes in (True, False):
        footholds = [draw_campaign("malware", 0, strikes, rng).stages[1:2] for _ in range(1500)]
        firsts[strikes] = np.mean([own[0].adds["processes"][0] for own in footholds if own])
    assert firsts[False] == pytest.approx(firsts[True], rel=0.1)


def test_the_files_have_their_own_rates_and_gaps_and_no_message_is_an_attacks_own(staged):
    rows = {name: len(table) for name, table in staged.tables.items()}
    assert 0.9 < rows["hosts"] / rows["traffic"] < 1 and 0.45 < rows["meters"] / rows["traffic"] < 0.5
    lines = staged.tables["logs"].with_columns(pl.col("message").str.extract(r"^(\w+ \w+)"))
    labelled = lines.join_asof(
        staged.tables["traffic"], on="time", by="host", strategy="forward", check_sortedness=False
    )
    assert labelled.group_by("message").agg((pl.col("label") == "normal").mean())["label"].min() > 0.3


def test_more_episodes_extend_the_same_data(staged):
    assert all(one.equals(staged.tables[name].head(len(one))) for name, one in simulate_staged(2, 12).tables.items())
