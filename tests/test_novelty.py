"""The distance from known rows."""

import numpy as np
import pytest

from evidencekit.tables.novelty import Cloud, Tail


def test_straying_as_known_attacks_do_counts_for_more_and_no_other_way_for_less():
    rng = np.random.default_rng(0)
    harmless, held_out, known, new = rng.normal(0, 0.5, (4, 1500, 12))
    # Both kinds of attack share axis 0. The new kind has it weakly.
    known[:, :2] += 2
    new[:, [0, 5]] += 1.2
    plain = Cloud.of(harmless, 0)
    clouds = [cloud.measured(held_out, 0) for cloud in (plain, plain.leaning_towards(known, harmless, 0))]
    before, after = (np.mean(cloud.distances(new) > cloud.threshold(0.02)) for cloud in clouds)
    assert after > 1.1 * before
    assert (clouds[1].distances(-3 * known) >= clouds[0].distances(-3 * known)).all()


def test_a_tail_gives_the_quantiles_that_its_sample_is_too_small_to_show():
    samples = np.random.default_rng(0).exponential(2, (200, 300))
    assert np.median([Tail.of(sample).beyond(1e-5) for sample in samples]) == pytest.approx(2 * np.log(1e5), rel=0.06)
    assert Tail.of(np.full(50, 7.0)).beyond(1e-5) == 7
