"""A trained network with all that it needs to judge new rows, and its folder."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save
from scipy.special import softmax
from tokenizers import Tokenizer

from evidencekit.cases import Decision
from evidencekit.llm.calibration import Calibration, calibrate
from evidencekit.llm.precision import device
from evidencekit.runs import FUSION, RunFolder, write_json
from evidencekit.tables.arrays import blanks
from evidencekit.tables.derive import DERIVATIONS
from evidencekit.tables.familiar import Familiar
from evidencekit.tables.rows import Rows
from evidencekit.tables.signal import against_chance
from evidencekit.tables.spec import Spec

from ..stored import identity, reading
from .layout import Layout
from .network import FusionNetwork, Shape
from .training import Lesson, infer, train
from .windows import Windows

_WEIGHTS, _CONTENTS, _TOKENIZER = "weights.safetensors", "detector.json", "tokenizer.json"


@dataclass(frozen=True)
class Contents:
    """All of a detector but its weights and its words. `shares` are those of the classes in training."""

    spec: dict[str, Any]
    decision: Decision
    layout: Layout
    familiar: Familiar
    shape: Shape
    shares: list[float]
    calibration: Calibration
    signal: bool = True
    """Whether it did better than chance on validation."""

    def __post_init__(self) -> None:
        Spec.model_validate(self.spec)
        sizes = {self.shape.classes, *map(len, (self.shares, self.calibration.bias, self.decision.answers))}
        if len(sizes) > 1 or not {one.derivation for one in self.layout.features} <= DERIVATIONS.keys():
            raise ValueError("its parts do not fit together")

    def doubts(self, rows: Rows, judged: Judged) -> dict[int, list[str]]:
        """Why a person should look at a window whatever its verdict. A whole modality's absence is one reason."""
        gone = {name: ~there for name, there in judged.present.items()}
        homes = {column: one.name for one in self.layout.modalities for column in one.columns}
        reasons = replace(self.familiar, never_blank=[]).departures(rows)
        for name in self.familiar.never_blank:
            blank, home = blanks(rows.values[name]), homes.get(name, "")
            for at in np.flatnonzero(blank).tolist():
                reason = f"{home} is absent" if home and gone[home][at] else f"{name} is blank"
                reasons.setdefault(at, []).append(f"{reason}, as it never was in training")
        for at in range(0 if self.signal else len(rows)):
            reasons.setdefault(at, []).insert(0, "the training data carries no signal")
        return {at: list(dict.fromkeys(own)) for at, own in reasons.items()}


@dataclass(frozen=True)
class Judged:
    """By window. `alone` has each modality's own probabilities, which are the training shares where it is absent."""

    probabilities: np.ndarray
    alone: dict[str, np.ndarray]
    weights: dict[str, np.ndarray]
    present: dict[str, np.ndarray]

    def take(self, index: np.ndarray) -> Judged:
        named = ({name: own[name][index] for name in own} for own in (self.alone, self.weights, self.present))
        return Judged(self.probabilities[index], *named)


@dataclass(frozen=True)
class Fusion:
    contents: Contents
    network: FusionNetwork
    tokenizer: Tokenizer | None

    def windows(self, rows: Rows, index: np.ndarray | None = None) -> Windows:
        return Windows(self.contents.layout, rows, self.tokenizer, self.contents.shape.size.tokens, index)

    def judge(self, windows: Windows, index: np.ndarray) -> Judged:
        """The windows that end in the rows at `index`."""
        shape, shares = self.contents.shape, np.array(self.contents.shares)
        logits, alone, weights = infer(self.network, windows, index, shape.modalities, shape.size)
        present = np.column_stack([windows.present[name][index] for name in shape.modalities])
        # Training drew each class by the square root of its share, and this undoes that.
        alone = np.where(present[..., None], softmax(alone + np.log(shares) / 2, axis=2), shares)
        fused = np.where(present.any(axis=1, keepdims=True), self.contents.calibration.probabilities(logits), shares)
        named = (dict(zip(shape.modalities, own.swapaxes(0, 1), strict=True)) for own in (alone, weights, present))
        return Judged(fused, *named)

    def fit(self, lesson: Lesson, validation: np.ndarray, effort: float, seed: int) -> Fusion:
        """Train the network in place, then calibrate it on the windows at `validation`."""
        shape, decision = self.contents.shape, self.contents.decision
        with torch.random.fork_rng():
            torch.manual_seed(seed)
            train(self.network, lesson, shape.modalities, shape.size, effort, seed)
        logits = infer(self.network, lesson.windows, validation, shape.modalities, shape.size)[0]
        counts = np.eye(shape.classes)[lesson.classes[validation]]
        calibration = calibrate(logits, counts, lesson.class_weights, decision.attacks)
        truth = lesson.classes[validation]
        signal = len(set(truth.tolist())) < 2 or against_chance(truth, calibration.probabilities(logits))[1]
        return replace(self, contents=replace(self.contents, calibration=calibration, signal=signal))

    def save(self, folder: Path) -> None:
        folder.mkdir()
        write_json(folder / _CONTENTS, self.contents)
        (folder / _WEIGHTS).write_bytes(
            save({name: one.cpu().clone() for name, one in self.network.state_dict().items()})
        )
        if self.tokenizer:
            (folder / _TOKENIZER).write_text(self.tokenizer.to_str(), encoding="utf-8")

    @classmethod
    def load(cls, folder: Path) -> Fusion:
        contents, tokenizer = RunFolder(folder).read(_CONTENTS, Contents), None
        if contents.shape.bert:
            with reading(folder / _TOKENIZER):
                tokenizer = Tokenizer.from_str((folder / _TOKENIZER).read_text(encoding="utf-8"))
                if tokenizer.get_vocab_size() > contents.shape.bert.vocab_size:
                    raise ValueError("it is another run's")
        with reading(folder / _WEIGHTS):
            network = new_network(contents, 0)
            network.load_state_dict(load_file(folder / _WEIGHTS))
        return cls(contents, network.to(device()).eval(), tokenizer)


def identity_of(folder: Path) -> str:
    return identity(FUSION, [folder / _WEIGHTS])


def new_network(contents: Contents, seed: int) -> FusionNetwork:
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return FusionNetwork(contents.shape, contents.layout)
