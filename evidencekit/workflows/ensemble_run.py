"""A run that was built from an ensemble's outputs, opened without its model."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeGuard

import numpy as np
import polars as pl

from evidencekit.ensembles import Outputs, check_names
from evidencekit.errors import InputError
from evidencekit.qa_builders.ensemble.facts import Facts, Witnesses, gather
from evidencekit.qa_builders.ensemble.files import Layout, read_outputs
from evidencekit.qa_builders.ensemble.knowledge import Entry, Knowledge
from evidencekit.qa_builders.ensemble.meter import load_meters
from evidencekit.qa_builders.ensemble.questions import Question, true_answers
from evidencekit.qa_builders.ensemble.summary import EnsembleSummary
from evidencekit.readers import Table
from evidencekit.runs import RunFolder
from evidencekit.tables.encoder import Encoded
from evidencekit.tables.familiar import Familiar, fit_familiar
from evidencekit.tables.reading import read_all
from evidencekit.tables.rows import Rows, stored_frame
from evidencekit.tables.spec import Column, Spec
from evidencekit.workflows.arguments import PathLike, Paths, as_paths, check_range
from evidencekit.workflows.opened import budget_of

FALSE_ALARMS = 0.015
"""Tuning sees far more attacks than a grid does, so the likeliest answer alone would raise too many alarms."""
CASES, DECISIONS = "cases", "decisions"
"""The stage that such a run starts from, and the one that holds a folder for each decision."""


@dataclass(frozen=True)
class EnsembleBuilt:
    """What `questions.json` holds."""

    layout: Layout
    questions: dict[str, Question]
    attacks: list[str]
    clean: list[float]
    intrusions: list[str]
    """The classes that are attacks in themselves."""
    familiar: Familiar
    identity: str | None
    """The name that the outputs gave their ensemble."""
    seed: int
    summary: EnsembleSummary

    def __post_init__(self) -> None:
        check_names([*self.questions, *(question.decision.name for question in self.questions.values())])


@dataclass(frozen=True)
class Signals:
    """Outputs, with all the evidence that a run draws from them."""

    outputs: Outputs
    facts: Facts

    def take(self, index: np.ndarray) -> Signals:
        return Signals(self.outputs.take(index), self.facts.take(index))


def is_ensemble_run(run: object) -> TypeGuard[PathLike | EnsembleRun]:
    return (
        CASES in RunFolder(Path(run)).stages() if isinstance(run, str | os.PathLike) else isinstance(run, EnsembleRun)
    )


def ensemble_only(run: object, option: str) -> PathLike | EnsembleRun:
    if not is_ensemble_run(run):
        raise InputError(f"--{option} is for a run made by `build --ensemble`; give one, or leave the option out.")
    return run


def measured_rows(outputs: Outputs) -> Rows:
    values = {name: pl.Series(own, nan_to_null=True).cast(pl.Float64) for name, own in outputs.measurements.items()}
    return Rows(outputs.about, values, {})


def familiar_of(outputs: Outputs, train: np.ndarray) -> Familiar:
    spec = Spec(columns=dict.fromkeys(outputs.measurements, Column(type="number")))
    return fit_familiar(measured_rows(outputs), train, spec)


def identity_of(outputs: Outputs) -> str | None:
    names = outputs.column("ensemble").drop_nulls().unique(maintain_order=True)
    if len(names) > 1:
        raise InputError(f"The outputs are of more than one ensemble ({', '.join(names[:2])}); give those of one.")
    return names[0] if len(names) else None


class EnsembleRun:
    def __init__(self, run: PathLike) -> None:
        self.folder = RunFolder(Path(run))
        if CASES not in self.folder.stages():
            raise InputError(f"{run} is not a reasoner over an ensemble; make one with `evidencekit build --ensemble`.")
        self.built = self.folder.read("questions.json", EnsembleBuilt)

    @cached_property
    def fingerprints(self) -> list[Entry]:
        return self.folder.read("knowledge.json", list[Entry])

    @cached_property
    def witnesses(self) -> Witnesses:
        layout, meters = self.built.layout, load_meters(self.folder.path / "meters.safetensors")
        knowledge = Knowledge.of(self.fingerprints, layout.members, layout.classes) if self.fingerprints else None
        return Witnesses(knowledge, meters, self.built.attacks, self.built.clean)

    @cached_property
    def stored(self) -> tuple[Signals, np.ndarray]:
        """The signals that the run was built from, and the split of each."""
        frame, layout = stored_frame(self.folder.path / "outputs.parquet"), self.built.layout
        outputs = Outputs.from_frame(frame.drop("side", "fold"), layout.members, layout.classes, layout.measurements)
        return Signals(outputs, gather(outputs, self.witnesses, frame["fold"].to_numpy())), frame["side"].to_numpy()

    def stored_for(self, name: str) -> tuple[Encoded, np.ndarray]:
        """The same as cases of one decision, with their true answers."""
        signals, side = self.stored
        answers = true_answers(signals.outputs, signals.facts)[name]
        return self.built.questions[name].encode(signals.outputs, signals.facts, answers), side

    def budget(self, false_alarm_rate: float | None) -> float:
        return FALSE_ALARMS if (rate := budget_of(self.folder, false_alarm_rate)) is None else rate

    def read(self, data: Paths, *, labelled: bool = False) -> Signals:
        return self.consider(self.outputs_of(read_all(as_paths(data), Spec()), labelled))

    def outputs_of(self, tables: Sequence[Table], labelled: bool = False) -> Outputs:
        return read_outputs(tables, self.built.layout, labelled=labelled)

    def consider(self, outputs: Outputs) -> Signals:
        self.check_identity(identity_of(outputs))
        return Signals(outputs, gather(outputs, self.witnesses))

    def check_identity(self, identity: str | None) -> None:
        if None not in (identity, self.built.identity) and identity != self.built.identity:
            raise InputError(
                f"{self.folder.path} reasons over the ensemble {self.built.identity}, and these outputs are of "
                f"{identity}; use that ensemble, or build a reasoner for this one."
            )


def streams_of(outputs: Outputs, window: int | None) -> list[tuple[str, str | None] | None]:
    """Rows follow one another only within a channel, unless the user asks for a window."""
    check_range("window", window, 1, 1000)
    pairs = zip(outputs.about["source"], outputs.column("channel"), strict=True)
    return [(source, channel) if channel is not None or window else None for source, channel in pairs]
