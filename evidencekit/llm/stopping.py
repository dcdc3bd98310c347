"""Early stopping on validation."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from peft import get_peft_model_state_dict
from scipy.special import softmax
from transformers import TrainerCallback

from evidencekit.progress import log

_CHECKS = 8
_PATIENCE = 3
_PERFECT = 1e-3


def brier_parts(logits: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each prompt's part of the Brier score, at the best of a few temperatures: calibration mends overconfidence."""
    tempered = (softmax(logits * scale, axis=1) for scale in (1, 0.7, 0.5, 0.35))
    parts = ((weights * ((p**2).sum(axis=1, keepdims=True) - 2 * p + 1)).sum(axis=1) for p in tempered)
    return min(parts, key=np.sum) / weights.sum()


def clearly_worse(parts: np.ndarray, best: np.ndarray) -> bool:
    """By two standard errors of the paired difference. A few odd prompts should not pick a half-tuned adapter."""
    change = parts - best
    return bool(change.sum() > 2 * change.std() * len(change) ** 0.5)


class EarlyStopping(TrainerCallback):
    """Keeps the latest adapter that is not clearly worse than the best.

    Tuning stops after three checks in a row that are clearly worse, or that leave nothing to learn.
    """

    def __init__(self, check: Callable[[], np.ndarray], measure: str, advance: Callable[[int], None]) -> None:
        self._check, self._measure, self._advance = check, measure, advance
        self._best: np.ndarray | None = None
        self._idle = 0
        self.history: list[dict[str, float]] = []
        self.kept: dict[str, torch.Tensor] = {}
        self.kept_step = 0

    def on_step_end(self, args: Any, state: Any, control: Any, model: Any, **_: Any) -> None:
        self._advance(1)
        step = state.global_step
        if step % max(10, args.max_steps // _CHECKS) and step < args.max_steps:
            return
        model.eval()
        parts = self._check()
        self.history.append({"step": step, self._measure.split()[0].lower(): float(parts.sum())})
        log.info("Step %d of %d: validation %s %.4f", step, args.max_steps, self._measure, parts.sum())
        if self._best is None or parts.sum() < self._best.sum():
            self._best = parts
        worse = clearly_worse(parts, self._best)
        if not worse:
            # Left to work out whether the embeddings have changed, peft would ask the Hub.
            adapter = get_peft_model_state_dict(model, save_embedding_layers=False)
            self.kept = {name: weights.clone() for name, weights in adapter.items()}
            self.kept_step = step
        self._idle = self._idle + 1 if worse or parts.sum() < _PERFECT else 0
        control.should_training_stop |= self._idle >= _PATIENCE
