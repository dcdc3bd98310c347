"""Run episodes, and record the table and its ground truth."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from evidencekit.errors import InputError
from evidencekit.runs import write_json

from .causes import Causes, Noise, ordinary_causes
from .cyber import network_columns, sdn_columns, switch_traffic, system_call_columns
from .events import ATTACKS, ATTACKS_PER_EPISODE, Event, schedule, with_events
from .layout import SITES, STEP_SECONDS, STEPS, Site, topology
from .power import Dispatch, draw_dispatch, power_columns

DEFAULT_EPISODES = 192
# Each attack about three times: the least that training, validation and test can share.
FEWEST_EPISODES = 3 * len(ATTACKS) // ATTACKS_PER_EPISODE
_FIRST_MORNING = datetime(2025, 6, 2, 9)
_EPISODES_A_DAY = 8


@dataclass(frozen=True)
class Microgrid:
    """Simulated data: `table` has a row for each site and step, and `truth` a row for each event."""

    table: pl.DataFrame
    truth: pl.DataFrame
    topology: dict

    def save(self, folder: Path) -> Path:
        """Write microgrid-simulated.csv, truth.json and topology.json, and return the CSV's path."""
        save_truth(folder, self.truth, self.topology)
        path = folder / "microgrid-simulated.csv"
        self.table.write_csv(path)
        return path


def save_truth(folder: Path, truth: pl.DataFrame, graph: dict) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_json(folder / "truth.json", truth.to_dicts())
    write_json(folder / "topology.json", graph)


@dataclass(frozen=True)
class Episode:
    """Everything random about an episode but its events, so that it can be replayed with other events."""

    causes: Causes
    dispatch: Dispatch
    noise_seed: int


def draw_episode(rng: np.random.Generator, steps: int = STEPS) -> Episode:
    return Episode(ordinary_causes(rng, steps), draw_dispatch(rng, steps), int(rng.integers(2**63)))


def measure(episode: Episode, events: Sequence[Event]) -> dict[str, np.ndarray]:
    """Every column's readings, as (step, site)."""
    causes, noise = with_events(episode.causes, events), Noise(episode.noise_seed)
    switching = switch_traffic(causes)
    return {
        **network_columns(causes, switching, noise),
        **sdn_columns(causes, switching, noise),
        **system_call_columns(causes, noise),
        **power_columns(causes, episode.dispatch, noise),
    }


def perturbed_columns(episode: Episode, events: Sequence[Event]) -> list[list[str]]:
    """For each event, the columns that it moved at its site by more than their ordinary deviation, furthest first.

    Shared tables, queues and cables let an event move almost everything a little, which no one could be asked to see.
    """
    observed = measure(episode, events)
    # A reading that is constant in ordinary operation still has the resolution of its last digit.
    deviation = {name: np.maximum(values.std(axis=0), 0.1) for name, values in measure(episode, []).items()}
    found = []
    for event in events:
        without = measure(episode, [other for other in events if other is not event])
        rows = (slice(event.start, event.stop), event.site)
        moved = {
            name: np.abs(values[rows] - without[name][rows]).mean() / deviation[name][event.site]
            for name, values in observed.items()
        }
        found.append([name for name in sorted(moved, key=moved.__getitem__, reverse=True) if moved[name] > 1])
    return found


def seeded(seed: int, episodes: int) -> np.random.Generator:
    if episodes < FEWEST_EPISODES:
        raise InputError(f"{episodes} episodes are too few to repeat every attack; ask for {FEWEST_EPISODES} or more.")
    if seed < 0:
        raise InputError(f"The seed {seed} is negative; give 0 or more.")
    return np.random.default_rng(seed)


def simulate_microgrid(seed: int = 0, episodes: int = DEFAULT_EPISODES) -> Microgrid:
    """Simulate independent episodes. The same seed gives the same data, and more episodes only extend it."""
    rng = seeded(seed, episodes)
    tables, truth = [], []
    for number, events in enumerate(islice(schedule(rng), episodes), start=1):
        episode, times = draw_episode(rng), draw_times(number, rng)
        tables.append(episode_rows(number, times, measure(episode, events), events))
        for event, perturbed in zip(events, perturbed_columns(episode, events), strict=True):
            truth.append(
                {
                    "episode": number,
                    "event": event.name,
                    "attack": event.attack,
                    **_place(SITES[event.site]),
                    "start": times[event.start],
                    "end": times[event.stop - 1],
                    "intensity": event.intensity,
                    "perturbed": perturbed,
                }
            )
    truth_table = pl.DataFrame(truth, schema_overrides={"perturbed": pl.List(pl.String)})
    return Microgrid(pl.concat(tables, rechunk=True), truth_table, topology())


def draw_times(number: int, rng: np.random.Generator, steps: int = STEPS) -> list[str]:
    """One episode in each daylight hour, at a random offset so that the clock does not give away the step."""
    day, hour = divmod(number - 1, _EPISODES_A_DAY)
    offset = int(rng.integers(3600 // STEP_SECONDS - steps))
    start = _FIRST_MORNING + timedelta(days=day, hours=hour)
    return [f"{start + timedelta(seconds=STEP_SECONDS * (offset + step)):%Y-%m-%dT%H:%M:%SZ}" for step in range(steps)]


def _place(site: Site) -> dict[str, str | int]:
    return {"host": site.host, "switch": site.switch, "port": site.port, "bus": site.bus}


def episode_rows(
    number: int, times: list[str], readings: dict[str, np.ndarray], events: Sequence[Event]
) -> pl.DataFrame:
    labels = np.full((len(times), len(SITES)), "normal", dtype=object)
    for event in events:
        if event.attack:
            labels[event.start : event.stop, event.site] = event.name
    places = [_place(site) for site in SITES]
    return pl.DataFrame(
        {
            "time": [time for time in times for _ in SITES],
            "episode": [number] * labels.size,
            **{key: [place[key] for place in places] * len(times) for key in places[0]},
            # Adding zero turns the -0.0 that rounding leaves into 0.0.
            **{name: values.ravel() + 0.0 for name, values in readings.items()},
            "label": labels.ravel().tolist(),
        }
    )
