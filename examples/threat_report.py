"""From nothing to a threat report: attack the shipped ensemble, tune a reasoner, and have it judge a recording.

    python examples/threat_report.py runs/threats      # about 25 minutes
    python examples/threat_report.py runs/threats --signals 60 --preset quick

It needs the extra [classifiers]. Every signal here is simulated.
"""

import argparse
import logging
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import evidencekit


def with_tensorflow(folder: Path, signals: int) -> None:
    """Write the ensemble's outputs, and a recording of three channels. On the last, an attacker hides a sag."""
    from evidencekit.classifiers import attacks, load_ensemble

    logging.basicConfig(level=logging.INFO, format="%(message)s")
    if not (folder / "outputs/outputs.csv").exists():
        evidencekit.pq_outputs(folder / "outputs", signals=signals)
    time = np.arange(640) / 3200
    dips = np.array([[1.0], [0.5], [0.87]])
    waves = np.where((time > 0.06) & (time < 0.14), dips, 1) * np.sin(2 * np.pi * 50 * time)
    waves += np.random.default_rng(0).normal(0, 0.005, waves.shape)
    ensemble = load_ensemble()
    sag = [ensemble.classes.index("sag")]
    attacked = attacks.pgd(attacks.joint(ensemble.members), waves[2:, :, None], sag, 0.05 * waves[2].std())
    waves[2] = attacked.adversarial[0, :, 0]
    np.save(folder / "recording.npy", waves)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--signals", type=int, default=510)
    parser.add_argument("--preset", default="cpu")
    parser.add_argument("--model")
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("evidencekit").setLevel(logging.INFO)
    folder, run = options.folder, options.folder / "reasoner"

    # TensorFlow and PyTorch each get a process of their own.
    with ProcessPoolExecutor(1, get_context("spawn")) as apart:
        apart.submit(with_tensorflow, folder, options.signals).result()
    outputs, fingerprints = folder / "outputs/outputs.csv", folder / "outputs/fingerprints.json"
    evidencekit.build_ensemble(outputs, run, fingerprints=fingerprints, preset=options.preset, model=options.model)
    evidencekit.tune(run)
    result = evidencekit.pq_classify(
        folder / "recording.npy", rate=3200, frequency=50, nominal_peak=1, reasoner=run, report=folder / "report.html"
    )
    print(result.reports[0].text, f"Wrote {folder / 'report.html'}.", sep="\n\n")
