"""Teaching verdicts, with loss on the answer only (equations 8 to 11)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from evidencekit.cases import Decision, Statements, Variation
from evidencekit.llm import processes
from evidencekit.llm.checkpoints import Checkpoint
from evidencekit.llm.engine import Engine
from evidencekit.llm.lessons import Curriculum, Lessons
from evidencekit.llm.packing import forward, pack
from evidencekit.llm.scoring import Reasoner, shared_logits
from evidencekit.llm.stopping import EarlyStopping, brier_parts
from evidencekit.llm.tokens import Ids, Tokenizer
from evidencekit.llm.training import train
from evidencekit.presets import Preset

_CHECKED_PROMPTS = (80, 200)
_REPORT_WEIGHT = 0.1


@dataclass(frozen=True)
class Course:
    """What a model is taught of one decision, which gets `weight` parts of each batch."""

    decision: Decision
    train: Lessons
    variations: Mapping[Statements, Variation]
    validation: Lessons
    weight: float = 1.0


@dataclass(frozen=True)
class Batch:
    """`completions` holds the report's tokens for the cases that carry one, by position in the batch."""

    lessons: list[np.ndarray]
    """Those of each course in turn."""
    prompts: list[Ids]
    targets: np.ndarray
    completions: dict[int, Ids]


class Verdicts:
    """The syllabus of some decisions. It draws each batch from their curricula."""

    measure = "Brier score"

    def __init__(self, courses: Sequence[Course], tokenizers: Sequence[Tokenizer], preset: Preset, seed: int) -> None:
        self._courses, self._tokenizers, self._preset = courses, tokenizers, preset
        self._curricula = [Curriculum(course.train, course.variations, preset.varied, seed) for course in courses]
        self.errors: list[np.ndarray] = []
        # Every decision's codes are the first letters of the same alphabet.
        self.codes = max((tokenizer.codes for tokenizer in tokenizers), key=len)
        # A short run checks fewer prompts, or it would spend as long checking as learning.
        most, self._checked = int(np.clip(preset.steps // 2, *_CHECKED_PROMPTS)) // len(courses), []
        for course, tokenizer in zip(courses, tokenizers, strict=True):
            statements, counts = course.validation.sample(most, seed)
            if statements:
                prompts = [tokens.ids for tokens in tokenizer.encode(statements)]
                self._checked.append((tokenizer.codes, prompts, counts * course.train.class_weights()))

    def __call__(self, _: object) -> dict[str, Batch]:
        lessons, prompts, targets, completions = [], list[Ids](), [], {}
        for course, curriculum, tokenizer in zip(self._courses, self._curricula, self._tokenizers, strict=True):
            size = self._preset.batch * course.weight / sum(other.weight for other in self._courses)
            drawn, rng = curriculum.draw(max(1, round(size))), curriculum.rng
            asked = tokenizer.encode([curriculum.statements[lesson] for lesson in drawn])
            # Only a real case has a report.
            reported = (drawn < len(course.train.statements)) & (rng.random(len(drawn)) < self._preset.reports)
            for at in np.flatnonzero(reported).tolist():
                odds = curriculum.targets[drawn[at]] * (course.train.counts[drawn[at]] > 0)
                report = course.train.completions[drawn[at], int(rng.choice(len(odds), p=odds / odds.sum()))]
                completions[len(prompts) + at] = tokenizer.completion(asked[at], report)
            lessons.append(drawn)
            prompts += [prompt.ids for prompt in asked]
            targets.append(np.pad(curriculum.targets[drawn], [(0, 0), (0, len(self.codes) - len(tokenizer.codes))]))
        return {"batch": Batch(lessons, prompts, np.concatenate(targets), completions)}

    def loss(self, model: Any, base: Any, batch: Batch) -> torch.Tensor:
        loss, errors = answer_loss(model, base, self.codes, batch)
        self.record(batch, errors)
        return loss

    def record(self, batch: Batch, errors: np.ndarray) -> None:
        self.errors.append(errors)
        parts = np.split(errors, np.cumsum([len(drawn) for drawn in batch.lessons])[:-1])
        for curriculum, drawn, own in zip(self._curricula, batch.lessons, parts, strict=True):
            curriculum.record(drawn, own)

    def check(self, model: Any) -> np.ndarray:
        engine = Engine(model)
        parts = [brier_parts(shared_logits(engine, codes, asked), weights) for codes, asked, weights in self._checked]
        return np.concatenate(parts) / len(parts)


def answer_loss(model: Any, base: Any, codes: list[int], batch: Batch) -> tuple[torch.Tensor, np.ndarray]:
    """Cross-entropy over the whole vocabulary on each code, and more lightly on reports; and each lesson's error."""
    order = sorted(range(len(batch.prompts)), key=batch.prompts.__getitem__)
    own = sorted(processes.own_part(order))
    # A process with no prompt of its own must still make a pass, since the others wait for its gradients.
    taken = own or [0]
    prompts, reports = [batch.prompts[at] for at in taken], [batch.completions.get(at, ()) for at in taken]
    verdicts = [(k, len(prompt) - 1) for k, prompt in enumerate(prompts)]
    words = {(k, len(prompts[k]) + at): token for k, ids in enumerate(reports) for at, token in enumerate(ids[1:])}
    packed = pack(base, [prompt + report[:-1] for prompt, report in zip(prompts, reports, strict=True)])
    logs = (
        forward(model, base.get_output_embeddings(), packed, verdicts + list(words)).logits[0].float().log_softmax(-1)
    )
    answers = logs[: len(verdicts), codes]
    targets = torch.as_tensor(batch.targets[taken]).to(answers)
    loss = -(targets * answers).sum() / len(order)
    if words:
        written = torch.tensor(list(words.values()), device=logs.device)
        missed = torch.nn.functional.nll_loss(logs[len(verdicts) :], written, reduction="sum")
        loss = loss + _REPORT_WEIGHT * missed / sum(len(ids) - 1 for ids in batch.completions.values())
    wrong = ((answers.detach().softmax(dim=1) - targets).abs().sum(dim=1) / 2).tolist()
    errors = dict(processes.gathered(list(zip(own, wrong, strict=False))))
    return loss * bool(own), np.array([errors[at] for at in range(len(order))])


def tune_adapter(
    reasoner: Reasoner, courses: Sequence[Course], preset: Preset, seed: int, checkpoint: Path | None = None
) -> tuple[Any, EarlyStopping]:
    """The peft model with the kept adapter, and the validation checks. The reasoner's model is changed in place.

    With a `checkpoint` file, the same call goes on from the last check that an earlier one reached.
    """
    tokenizers = [reasoner.asking(course.decision).tokenizer for course in courses]
    syllabus = Verdicts(courses, tokenizers, preset, seed)
    resumed = Checkpoint(checkpoint, syllabus.errors, syllabus.record) if checkpoint else None
    return train(reasoner.model, reasoner.tokenizer.base, syllabus, preset, seed, resumed)
