"""Settings that suit a class of machine."""

from dataclasses import dataclass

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
    """Share of tuning cases that carry the whole report after the verdict's code."""
    scored: int
    """The most distinct prompts that calibration or an evaluation scores; past it they take a sample."""
    mapped: int
    """Training prompts whose heatmaps the surrogate tree is fitted on."""


PRESETS = {
    "cpu": Preset("distilbert/distilgpt2", 72, 400, 24, 1e-3, 16, 0.02, 4000, 500),
    "gpu": Preset("Qwen/Qwen3-4B", 192, 1500, 24, 2e-4, 16, 0.25, 20000, 2000),
}


def find_preset(name: str) -> Preset:
    if name not in PRESETS:
        raise InputError(f"There is no preset {name!r}; choose {' or '.join(PRESETS)}.")
    return PRESETS[name]
