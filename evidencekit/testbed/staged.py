"""Episodes of staged threats, recorded as a site would: separate files, at different rates, with gaps."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from evidencekit.tables.spec import Spec, load_spec

from .campaigns import STAGED_STEPS, Campaign, staged_schedule
from .layout import HOSTS, SPEC, STEP_SECONDS, topology
from .logs import log_lines
from .simulation import draw_episode, draw_times, episode_rows, measure, save_truth, seeded

STAGED_EPISODES = 160
_APART = {"hosts": ("system calls", 1, 2), "meters": ("power", 2, 1)}
"""The files beside the traffic: each one's modality, its steps between rows, and the seconds by which it is early."""
_OUTAGE_STEPS = (6, 24)


@dataclass(frozen=True)
class Staged:
    """Simulated data. `tables` has the labelled `traffic` and the streams beside it, and `truth` each campaign."""

    tables: dict[str, pl.DataFrame]
    truth: pl.DataFrame
    topology: dict

    def save(self, folder: Path) -> Path:
        """Write truth.json, topology.json, spec.toml and a folder with the tables, and return that folder."""
        save_truth(folder, self.truth, self.topology)
        (folder / "spec.toml").write_text(staged_spec().to_toml(), encoding="utf-8")
        (streams := folder / "streams").mkdir(exist_ok=True)
        for name, table in self.tables.items():
            table.write_csv(streams / f"{name}-simulated.csv", datetime_format="%Y-%m-%dT%H:%M:%S%.3fZ")
        return streams


def staged_spec() -> Spec:
    """The columns are those of the plain microgrid, under the names that the join gives them."""
    own, files = load_spec(SPEC.with_name("staged.toml")), {modality: name for name, (modality, *_) in _APART.items()}
    columns = {
        f"{files[str(said.modality)]}.{name}" if said.modality in files else name: said
        for name, said in load_spec(SPEC).columns.items()
    }
    return own.but(columns=columns)


def simulate_staged(seed: int = 0, episodes: int = STAGED_EPISODES) -> Staged:
    """Simulate independent episodes. The same seed gives the same data, and more episodes only extend it."""
    rng, columns = seeded(seed, episodes), load_spec(SPEC).columns
    apart = {name: [c for c in columns if columns[c].modality == modality] for name, (modality, *_) in _APART.items()}
    parts: dict[str, list[pl.DataFrame]] = {name: [] for name in ("traffic", *_APART, "logs")}
    truth = []
    for number, (campaigns, disturbances) in enumerate(islice(staged_schedule(rng), episodes), start=1):
        episode, times = draw_episode(rng, STAGED_STEPS), draw_times(number, rng, STAGED_STEPS)
        events = [*(stage for campaign in campaigns for stage in campaign.stages), *disturbances]
        labelled = [stage for campaign in campaigns for stage in campaign.labelled]
        rows = episode_rows(number, times, measure(episode, events), labelled).with_columns(_moment())
        parts["traffic"].append(rows.drop(column for own in apart.values() for column in own))
        for name, (_, every, early) in _APART.items():
            recorded = rows.filter(_recorded(every, rng).ravel())
            parts[name].append(recorded.select(pl.col("time") - pl.duration(seconds=early), "host", *apart[name]))
        lines = [(times[step], HOSTS[site], text) for step, site, text in log_lines(events, STAGED_STEPS, rng)]
        early_ms = pl.lit(rng.integers(1000 * STEP_SECONDS, size=len(lines)))
        written = pl.DataFrame(lines, ["time", "host", "message"], orient="row")
        parts["logs"].append(written.with_columns(_moment() - pl.duration(milliseconds=early_ms)))
        truth += [_truth(number, campaign, times) for campaign in campaigns]
    tables = {name: pl.concat(own).sort("time", maintain_order=True) for name, own in parts.items()}
    return Staged(tables, pl.DataFrame(truth, infer_schema_length=None), topology())


def _moment() -> pl.Expr:
    return pl.col("time").str.to_datetime("%Y-%m-%dT%H:%M:%SZ")


def _recorded(every: int, rng: np.random.Generator) -> np.ndarray:
    """By step and site. One site's recorder is out for a while in each episode, whatever else is going on."""
    kept = np.tile(np.arange(STAGED_STEPS)[:, None] % every == 0, len(HOSTS))
    start = rng.integers(STAGED_STEPS)
    kept[start : start + rng.integers(*_OUTAGE_STEPS, endpoint=True), rng.integers(len(HOSTS))] = False
    return kept


def _truth(number: int, campaign: Campaign, times: list[str]) -> dict[str, object]:
    first, starts = campaign.stages[0], [times[stage.start] for stage in campaign.stages]
    return {
        "episode": number,
        "threat": campaign.threat,
        "host": HOSTS[first.site],
        "intensity": first.intensity,
        **dict(zip(("probing", "foothold", "strike"), [*starts, None, None], strict=False)),
        "end": times[campaign.stages[-1].stop - 1],
    }
