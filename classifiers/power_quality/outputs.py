"""The ensemble's outputs on windows, with the measurements that go with them, as the builder reads them."""

from collections.abc import Callable

import numpy as np
import polars as pl

from evidencekit.ensembles import NONE, Outputs
from evidencekit.progress import log, progress_bar

from .ensemble import Ensemble
from .measurements import Measurements, measure
from .residue import measure_residue
from .signals import Signals

_SPLITS = {"train": 1.0, "validation": 0.25, "test": 1.0}
"""The size of each, against the shares that its trials ask for."""
type Draw = Callable[[str, int], tuple[Signals, np.ndarray]]
"""Gives so many signals of a split, and a name for each that is the same whenever that signal is drawn."""


def measurements_of(windows: np.ndarray, measured: Measurements) -> dict[str, np.ndarray]:
    named = {name.replace("_", " "): values for name, values in vars(measured).items()}
    rounded = pl.DataFrame(named | measure_residue(windows)).select(pl.all().cast(pl.Float64).round_sig_figs(4))
    return {column.name: column.cast(pl.Float32).to_numpy() for column in rounded}


def staged_outputs(ensemble: Ensemble, known: Signals, draw: Draw, size: int, epsilon: float, seed: int) -> Outputs:
    """Under every condition. The test split has `size` signals for each attack and each threat model."""
    from ..trials import Stager, plan
    from .audit import as_samples

    stager, parts = Stager(ensemble.members, as_samples(known), seed), []
    for split, share in _SPLITS.items():
        log.info("Attacking the signals of the %s split", split)
        trials = plan(list(ensemble.members), epsilon, testing=split == "test")
        with progress_bar("Attacking", len(trials)) as advance:
            for trial in trials:
                signals, names = draw(split, max(1, round(size * share * trial.share)))
                samples = as_samples(signals)
                x = stager.perturbed(trial, samples, testing=split == "test")[..., 0]
                distortion = np.sqrt(np.mean((x - signals.x) ** 2, axis=1)) / samples.scale
                about = pl.DataFrame({"label": np.array(signals.classes)[signals.y], "group": names}).with_columns(
                    perturbation=pl.lit(trial.attack),
                    target=pl.lit(trial.target, pl.String),
                    noise=pl.lit(trial.noise and f"{trial.noise} noise at {trial.size:g}", pl.String),
                    distortion=distortion,
                    split=pl.lit(split),
                )
                said, measured = ensemble.probabilities(x), measurements_of(x, measure(x))
                part = Outputs(tuple(ensemble.members), ensemble.classes, said, measured, about)
                # An attack may leave alone a signal that is already misread. That would teach a false alarm.
                parts.append(part.take(np.flatnonzero((distortion > 0) | (trial.attack == NONE) | (split == "test"))))
                advance(1)
    return Outputs.joined(parts)
