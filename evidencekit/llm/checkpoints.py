"""Going on with a tuning that was cut short, to the very adapter that it would have given.

What is drawn depends on every earlier step's errors. So the trainer starts from its first step again, and up to the
checkpoint it is handed the stored errors and checks in place of passes through the model.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load, save_file
from transformers import TrainerCallback

from evidencekit.llm import processes
from evidencekit.llm.stopping import EarlyStopping
from evidencekit.progress import log
from evidencekit.saving import replacing

_KEPT = "kept."


class Checkpoint(TrainerCallback):
    """Written at each validation check. `errors` is a syllabus's list of each step's, which `record` adds to."""

    def __init__(self, path: Path, errors: list[np.ndarray], record: Callable[[Any, np.ndarray], None]) -> None:
        self._path, self._errors, self._record = path, errors, record
        self._checks: list[np.ndarray] = []
        self._stored: dict[str, torch.Tensor] = {}
        with suppress(OSError, SafetensorError):
            self._stored = load(path.read_bytes())
        steps = processes.gathered([len(self._stored.get("errors", ()))])
        # A process that skipped a step alone would leave the others waiting for its gradients.
        self._steps = steps[0] if len(set(steps)) == 1 else 0

    def attach(self, adapters: list[torch.Tensor], optimizer: Any, stopping: EarlyStopping) -> None:
        self._adapters, self._optimizer, self._stopping = adapters, optimizer, stopping

    def replays(self, batch: Any) -> bool:
        """Whether this step was taken before. If so, the syllabus is told again how it went."""
        if taken := len(self._errors) < self._steps:
            self._record(batch, self._stored["errors"][len(self._errors)].numpy())
        return taken

    def check(self, afresh: Callable[[], np.ndarray]) -> np.ndarray:
        taken = len(self._errors) <= self._steps
        self._checks.append(self._stored["checks"][len(self._checks)].numpy() if taken else afresh())
        return self._checks[-1]

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        step, history = state.global_step, self._stopping.history
        if step == self._steps:
            log.info("Going on from step %d", step)
            self._restore()
        elif step > self._steps and history and history[-1]["step"] == step and state.is_world_process_zero:
            self._save()

    def _save(self) -> None:
        state = {_KEPT + name: weights for name, weights in self._stopping.kept.items()}
        state |= {"errors": torch.tensor(np.stack(self._errors)), "checks": torch.tensor(np.stack(self._checks))}
        for at, weights in enumerate(self._adapters):
            state[f"weights.{at}"] = weights.data
            state[f"momentum.{at}"] = self._optimizer.state[weights].get("momentum", torch.zeros_like(weights))
        with replacing(self._path) as scratch:
            save_file({name: one.contiguous() for name, one in state.items()}, scratch)

    def _restore(self) -> None:
        stored, self._stored = self._stored, {}
        for at, weights in enumerate(self._adapters):
            weights.data.copy_(stored[f"weights.{at}"])
            self._optimizer.state[weights]["momentum"] = stored[f"momentum.{at}"].to(weights, copy=True)
        self._stopping.kept = {name.removeprefix(_KEPT): one for name, one in stored.items() if name.startswith(_KEPT)}
