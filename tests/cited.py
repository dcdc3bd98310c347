"""Every derivation worked out again in plain Python, from the cells that an item cites and nothing else."""

from itertools import pairwise

import numpy as np
import pytest


def assert_traced(item, table, benign):
    """`table` is the file as written, with `relay` as its entity. `benign` gives the baseline that some items state."""
    source, how = item.source, item.id.split(":")[1]
    cited = [table.row(row - 1, named=True) for row in source.rows]
    first, last, relay = source.columns[0], source.columns[-1], cited[-1]["relay"]
    cells, across = [row[first] for row in cited], [cited[-1][name] for name in source.columns]
    known = [cell for cell in cells if cell is not None]
    changes = [None not in pair and pair[0] != pair[1] for pair in pairwise(cells)]

    def steps():
        return [None if None in pair else pair[1] - pair[0] for pair in pairwise(cells)]

    def odd(row):
        return row[first] != benign.by_entity[first][row["relay"]]

    def outside(*sides):
        centred = {name: cited[-1][name] - benign.by_entity.get(name, {}).get(relay, 0) for name in source.columns
                   if cited[-1][name] is not None}  # fmt: skip
        passed = [(value < benign.limits[name][0], value > benign.limits[name][1]) for name, value in centred.items()]
        return sum(pair[side] for pair in passed for side in sides)

    def alone():
        moves = [(a[first] != b[first], a[last] != b[last]) for a, b in pairwise(cited)]
        return next((not second for one, second in reversed(moves) if one or second), False)

    expected = {
        "value": lambda: cells[-1],
        "step": lambda: (steps() or [None])[-1],
        "gap": lambda: (steps() or [None])[-1],
        "shortest_gap": lambda: min(steps(), default=None),
        "longest_gap": lambda: max(steps(), default=None),
        "mean": lambda: np.mean(known) if known else None,
        "peak": lambda: max(known, default=None),
        "offset": lambda: None if cells[-1] is None else cells[-1] - float(source.derivation.split()[-1]),
        "per": lambda: across[0] / across[1],
        "odd": lambda: odd(cited[-1]),
        "peers": lambda: sum(map(odd, cited[:-1])),
        "changed": lambda: bool(changes and changes[-1]),
        "changes": lambda: sum(changes),
        "drops": lambda: sum(step is not None and step < 0 for step in steps()),
        "alone": alone,
        "low": lambda: outside(0),
        "high": lambda: outside(1),
        "abnormal": lambda: outside(0, 1),
        "largest": lambda: max(across),
    }[how]()
    expected = ("no", "yes")[expected] if isinstance(expected, bool) else expected
    assert item.value == (expected if isinstance(expected, str | None) else pytest.approx(expected, 1e-8, 1e-7)), item
