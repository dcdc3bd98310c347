"""Risk along each asset's windows: its alarms, how they meet labelled incidents, and timelines of both."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from evidencekit.cases import Decision
from evidencekit.early_warning import VOTERS, WARNING_AT, Outlook, outlooks, risk_scores
from evidencekit.tables.rows import Rows

from .detector import Judged
from .figures import FUSED, Timeline, Warnings

_BEFORE, _AFTER, _LONGEST = 20, 10, 200
"""Windows that a timeline shows."""
_PAUSE = 12
"""Labelled rows this few apart are one incident, since forged messages come between real ones."""


@dataclass(frozen=True)
class Stretch:
    """From `start` to `stop` along a course, which is the positions of one asset's consecutive windows."""

    course: np.ndarray
    start: int
    stop: int

    @property
    def inside(self) -> np.ndarray:
        return self.course[self.start : self.stop]

    @property
    def answering(self) -> np.ndarray:
        """A warning here is one of this stretch. Risk takes a few windows to rise."""
        return self.course[self.start : self.stop + VOTERS]


@dataclass(frozen=True)
class Watch:
    """`judged` is of the rows at `index`."""

    rows: Rows
    index: np.ndarray
    judged: Judged
    decision: Decision

    @cached_property
    def courses(self) -> list[np.ndarray]:
        streams = self.rows.streams
        order = np.argsort(place := streams.place[self.index])
        breaks = (np.diff(place[order]) > 1) | (np.diff(streams.stream[place[order]]) != 0)
        return np.split(order, np.flatnonzero(breaks) + 1)

    @cached_property
    def outlooks(self) -> list[Outlook]:
        labels, threats = self.decision.labels, self.decision.threats
        found = (one for own in self.courses for one in outlooks(self.judged.probabilities[own], labels, threats))
        return [one for _, one in sorted(zip(np.concatenate(self.courses).tolist(), found, strict=True))]

    @cached_property
    def risk(self) -> np.ndarray:
        return np.array([one.risk for one in self.outlooks])

    @cached_property
    def timed(self) -> bool:
        return not self.rows.times()[self.index].has_nulls()

    @cached_property
    def clock(self) -> np.ndarray:
        return self.rows.times()[self.index].to_numpy() if self.timed else self.rows.streams.place[self.index]

    def stretches(self, marked: np.ndarray, pause: int = 1) -> Iterator[Stretch]:
        for course in self.courses:
            at = np.flatnonzero(marked[course])
            for own in np.split(at, np.flatnonzero(np.diff(at) > pause) + 1) if len(at) else ():
                yield Stretch(course, int(own[0]), int(own[-1]) + 1)

    def alarms(self) -> list[Stretch]:
        return list(self.stretches(self.risk > WARNING_AT))

    def incidents(self, threatened: np.ndarray) -> list[Stretch]:
        return list(self.stretches(threatened, _PAUSE))

    def warnings(self, threatened: np.ndarray, strikes: np.ndarray | None = None) -> Warnings:
        """An alarm is false unless it starts during an incident. `strikes` marks the rows past a simulated strike."""
        incidents, covered = self.incidents(threatened), np.zeros(len(self.index), bool)
        delays, leads = [], []
        for incident in incidents:
            covered[incident.answering] = True
            if len(raised := self.clock[incident.answering][self.risk[incident.answering] > WARNING_AT]):
                delays.append(raised[0] - self.clock[incident.inside[0]])
                leads += [] if strikes is None else [self._strike(incident, strikes) - delays[-1]]
        false = sum(not covered[alarm.inside[0]] for alarm in self.alarms())
        delay, lead = (float(np.median(own)) if own else None for own in (delays, leads))
        ahead = None if strikes is None else int(np.sum(np.array(leads) > 0))
        idle = float(np.sum(self.risk[~covered] > WARNING_AT) / max(1, np.sum(~covered)))
        return Warnings(len(incidents), len(delays), self._unit, delay, false, self._hours(), idle, ahead, lead)

    def timeline(self, stretch: Stretch, label: str, strikes: np.ndarray | None = None) -> Timeline:
        shown = slice(max(0, stretch.start - _BEFORE), min(stretch.stop + _AFTER, stretch.start + _LONGEST))
        said, course = {FUSED: self.judged.probabilities} | self.judged.alone, stretch.course[: shown.stop]
        risks = {name: risk_scores(own[course], self.decision.threats)[shown] for name, own in said.items()}
        clock = self.clock[course[shown]] - self.clock[stretch.inside[0]]
        first = self.rows.take(self.index[stretch.inside[:1]])
        return Timeline(
            label,
            first.assets()[0],
            first.ids()[0],
            self._unit,
            clock.round(3).tolist(),
            float(self.clock[stretch.inside[-1]] - self.clock[stretch.inside[0]]),
            float(self.risk[stretch.inside].max()),
            {name: own.round(4).tolist() for name, own in risks.items()},
            {name: next(iter(clock[own > WARNING_AT].round(3).tolist()), None) for name, own in risks.items()},
            None if strikes is None else self._strike(stretch, strikes),
        )

    @property
    def _unit(self) -> str:
        return "s" if self.timed else "rows"

    def _strike(self, incident: Stretch, strikes: np.ndarray) -> float:
        clock = self.clock[incident.inside]
        return float(clock[strikes[incident.inside].argmax()] - clock[0])

    def _hours(self) -> float | None:
        """For which any asset of each recording was watched."""
        if not self.timed:
            return None
        spans = [(self.rows.recordings[self.index[own[0]]], *self.clock[own[[0, -1]]]) for own in self.courses]
        return _covered(sorted(spans)) / 3600


def _covered(spans: Sequence[tuple[int, float, float]]) -> float:
    total, reached = 0.0, dict[int, float]()
    for recording, start, end in spans:
        start = max(start, reached.get(recording, start))
        total, reached[recording] = total + max(0.0, end - start), max(start, end)
    return float(total)
