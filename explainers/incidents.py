"""From alerts on rows to incidents on assets."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import numpy as np
import polars as pl

from evidencekit.cases import Verdict
from evidencekit.tables.derive import arrival_order
from evidencekit.tables.rows import Rows

QUIET_ROWS = 2
"""An incident goes on across this many quiet rows of its asset, since forged messages interleave with true ones."""
_PAUSE, _SHORTEST_PAUSE = 20, 60.0
"""It ends at a pause of this many usual gaps between rows, if that is also this many seconds."""
REVIEW = "review"
"""The kind of a stretch of rows that raise no alert but need review, which is where a new type of attack shows."""
_URGENCY = {"attack": 0, "anomaly": 1, "fault": 2, REVIEW: 3}
_EPOCHS = (1e8, 1e10)


@dataclass(frozen=True)
class Incident:
    """`case` is the id of its surest alert, and `confidence` that alert's. Its label has the most confidence in sum."""

    case: str
    source: str
    asset: str
    label: str
    kind: str
    confidence: float
    needs_review: bool
    alerts: int
    first_row: int
    last_row: int
    start: float | None
    end: float | None

    @property
    def span(self) -> str:
        rows = f"row {self.first_row}" if self.alerts == 1 else f"rows {self.first_row} to {self.last_row}"
        ends = list(dict.fromkeys(moment(time) for time in (self.start, self.end) if time is not None))
        if len(ends) == 2 and is_date(self.start or 0):
            ends[1] = ends[1].removeprefix(ends[0].split()[0]).strip()
        times = " to ".join(ends)
        return f"{times}, {rows}" if times else rows


def is_date(time: float) -> bool:
    """Smaller times count from the start of a recording."""
    return _EPOCHS[0] < time < _EPOCHS[1]


def moment(time: float) -> str:
    """
    >>> moment(1700000000.25), moment(12.5)
    ('2023-11-14 22:13:20', '12.5 s')
    """
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M:%S}" if is_date(time) else f"{time:.9g} s"


def find_incidents(rows: Rows, index: np.ndarray, verdicts: Sequence[Verdict]) -> list[Incident]:
    """`verdicts` are on the rows at `index`. Attacks come first, and of those the ones with the most sure alerts."""
    alerts = pl.DataFrame(
        [
            (at, v.id, v.label, v.answer.kind if v.answer.kind in _URGENCY else REVIEW, v.confidence, v.needs_review)
            for at, v in zip(index.tolist(), verdicts, strict=True)
            if v.answer.kind in _URGENCY or v.needs_review
        ],
        {"index": pl.UInt32, "case": str, "label": str, "kind": str, "confidence": float, "needs_review": bool},
        orient="row",
    )
    order = arrival_order(rows).drop("label")
    order = order.with_columns(asset=rows.assets()[order["index"]])
    # Columns that only locate may differ between the rows of one entity, as a forged address does.
    owner = "entity" if (order["entity"] != "").any() else "asset"
    stream = ["source", "group", owner]
    order = order.with_columns(turn=pl.int_range(pl.len()).over(stream), gap=pl.col("time").diff().over(stream))
    pause = max(_SHORTEST_PAUSE, _PAUSE * (order.select(pl.col("gap").filter(pl.col("gap") > 0).median()).item() or 0))
    begins = (pl.col("turn").diff() > QUIET_ROWS + 1) | (pl.col("time").diff() > pause)
    alerts = order.join(alerts, on="index", maintain_order="left")
    alerts = alerts.with_columns(number=begins.fill_null(False).cum_sum().over(*stream, "kind"))
    incident = [*stream, "kind", "number"]
    alerts = alerts.with_columns(votes=pl.col("confidence").sum().over(*incident, "label"))
    surest = pl.col("case", "source", "asset", "label", "kind", "confidence", "needs_review")
    found = alerts.group_by(key=pl.struct(incident), maintain_order=True).agg(
        surest.sort_by("votes", "confidence", descending=True, maintain_order=True).first(),
        alerts=pl.len(),
        first_row=pl.col("row").first(),
        last_row=pl.col("row").last(),
        start=pl.col("time").min(),
        end=pl.col("time").max(),
        strength=pl.col("confidence").sum(),
    )
    found = found.sort(pl.col("kind").replace_strict(_URGENCY), -pl.col("strength"), maintain_order=True)
    return [Incident(**fields) for fields in found.drop("key", "strength").iter_rows(named=True)]


def leading(incidents: Sequence[Incident], top: int) -> list[Incident]:
    """The first `top`, taking each label in turn so that one noisy type does not crowd out the others."""
    return [incidents[at] for at in in_turns([incident.label for incident in incidents], top)]


def in_turns(kinds: Sequence[Hashable], top: int) -> list[int]:
    """
    >>> in_turns("aaabc", 4)
    [0, 1, 3, 4]
    """
    turns: dict[Hashable, int] = {}
    ranked = []
    for at, kind in enumerate(kinds):
        turns[kind] = turns.get(kind, -1) + 1
        ranked.append((turns[kind], at))
    return sorted(at for _, at in sorted(ranked)[:top])
