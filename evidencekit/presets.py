"""Settings that suit a class of machine."""

from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from evidencekit.errors import InputError


@dataclass(frozen=True)
class Preset:
    model: str
    token_budget: int
    """Tokens of evidence in one prompt."""
    steps: int
    batch: int
    """Distinct prompts a step."""
    learning_rate: float
    rank: int
    reports: float
    """Share of real tuning cases that carry the whole report after the verdict's code."""
    varied: float
    """Share of tuning prompts that are variations on the training cases. With 0, the dataset alone is used."""
    scored: int
    """The most distinct prompts that calibration or an evaluation scores; past it they take a sample."""
    mapped: int
    """Training prompts that head weights and the tree on heat are fitted on. Other samples scale with it."""
    shown: int
    """Incidents that a report explains."""
    qlora: bool | None = None
    """Whether to tune on a 4-bit base. With `None`, only a model that would not fit otherwise is."""


DEMO_EPISODES = 72
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
TIMEOUT_S = 600.0
"""How long a server is given for one answer."""
PRESETS = {
    "cpu": Preset("distilbert/distilgpt2", 72, 400, 24, 3e-3, 32, 0.04, 0.5, 4000, 400, 30),
    "quick": Preset("distilbert/distilgpt2", 48, 130, 16, 3e-3, 32, 0.02, 0.5, 300, 60, 6),
    "gpu": Preset("Qwen/Qwen3-4B", 192, 1500, 24, 3e-4, 16, 0.5, 0.5, 20000, 2000, 200),
}


def model_name(model: str | PathLike[str]) -> str:
    """A hub name as it is, and a folder in full: a run must find its model from any working folder."""
    return str(Path(model).resolve()) if Path(model).is_dir() else str(model)


def find_preset(
    preset: str | Preset, model: str | PathLike[str] | None = None, steps: int | None = None, qlora: bool | None = None
) -> Preset:
    """A preset by name, with whichever of its settings are given."""
    if isinstance(preset, str):
        if preset not in PRESETS:
            raise InputError(f"There is no preset {preset!r}; choose one of {', '.join(PRESETS)}.")
        preset = PRESETS[preset]
    if model is not None:
        preset = replace(preset, model=model_name(model))
    if steps is not None and steps < 1:
        raise InputError(f"Tuning cannot take {steps} steps; give 1 or more.")
    return replace(preset, steps=steps or preset.steps, qlora=preset.qlora if qlora is None else qlora)
