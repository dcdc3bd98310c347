"""What is left of a window once the wave is taken out, which is where a perturbation shows.

Every figure is a median or a quantile, so that the edge of a sag or one transient hardly moves it.
"""

from functools import cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft

from .window import CYCLES, PER_CYCLE, SAMPLES

_BANDS = {"low": (1, 3), "middle": (3, 8), "high": (8, 18), "top": (18, 32)}
"""In multiples of the line frequency."""
_AT_ONCE = 512
_FAINT = 0.1
"""A residue under this percentage can fool nothing, so it is added to every size and ratios of less mean little."""


@cache
def _remover() -> np.ndarray:
    """Takes from one cycle its fundamental, whose size and phase may drift, and the harmonics 3, 5 and 7."""
    time = np.arange(PER_CYCLE) / PER_CYCLE - 0.5
    waves = [wave(2 * np.pi * order * time) for order in (1, 3, 5, 7) for wave in (np.cos, np.sin)]
    basis = np.linalg.qr(np.column_stack([*waves, waves[0] * time, waves[1] * time]))[0]
    return (np.eye(PER_CYCLE) - basis @ basis.T).astype(np.float32)


def measure_residue(windows: np.ndarray) -> dict[str, np.ndarray]:
    """`windows` are of shape (n, 640). Sizes are percentages of each window's standard deviation."""
    parts = [_measure(windows[at : at + _AT_ONCE]) for at in range(0, len(windows), _AT_ONCE)]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _measure(windows: np.ndarray) -> dict[str, np.ndarray]:
    x = 100 * windows / (windows.std(axis=1, keepdims=True) + 1e-9)
    left = sliding_window_view(x, PER_CYCLE, axis=1)[:, :: PER_CYCLE // 4] @ _remover()
    power = np.mean(left**2, axis=2) + _FAINT**2
    steps = np.abs(np.diff(left))
    step_power = np.mean(steps**2, axis=2) + _FAINT**2
    ranked = np.sort(steps.reshape(len(x), -1))
    low, middle, high, top = (ranked[:, int(share * ranked.shape[1])] + _FAINT for share in (0.25, 0.5, 0.85, 0.96))
    quiet, usual, loud = np.sqrt(np.quantile(power, [0.1, 0.5, 0.9], axis=1))
    calm, rough = np.sqrt(np.quantile(step_power, [0.1, 0.8], axis=1))
    likeness = {lag: np.mean(left[..., lag:] * left[..., :-lag], axis=2) / power for lag in (1, 2, 3, PER_CYCLE // 2)}
    repeat = np.sum(left[:, 4:] * left[:, :-4], axis=2) / (PER_CYCLE * np.sqrt(power[:, 4:] * power[:, :-4]))
    peakedness = np.mean((left**2) ** 2, axis=2) / power**2
    spectrum = np.abs(fft.rfft(x * np.hanning(SAMPLES).astype(np.float32))) * np.sqrt(8 / 3 / SAMPLES) + _FAINT
    floors = {name: np.median(spectrum[:, CYCLES * a : CYCLES * b], axis=1) for name, (a, b) in _BANDS.items()}
    return {
        "residue": usual,
        "quiet residue": quiet,
        "residue spread": loud / quiet,
        "peakedness": np.median(peakedness, axis=1),
        "least peakedness": np.quantile(peakedness, 0.15, axis=1),
        "smoothness": np.median(likeness[1], axis=1),
        "smoothness spread": np.ptp(np.quantile(likeness[1], [0.1, 0.9], axis=1), axis=0),
        "least smoothness": np.quantile(likeness[1], 0.1, axis=1),
        "second likeness": np.median(likeness[2], axis=1),
        "third likeness": np.median(likeness[3], axis=1),
        "half-cycle likeness": np.median(likeness[PER_CYCLE // 2], axis=1),
        "cycle likeness": np.median(repeat, axis=1),
        "small step": low,
        "step": middle,
        "large step": high,
        "jump": top,
        "step contrast": high / low,
        "jump contrast": top / high,
        "calm step": calm,
        "step spread": rough / calm,
        "step peakedness": np.median(np.mean((steps**2) ** 2, axis=2) / step_power**2, axis=1),
        **{f"{name} floor": floor for name, floor in floors.items()},
        **{f"{name} tilt": floors[name] / floors["top"] for name in ("low", "middle", "high")},
    }
