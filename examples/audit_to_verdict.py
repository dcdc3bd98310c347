"""From a robustness audit to an explained verdict: its detectors become the ensemble that a reasoner judges.

    python examples/audit_to_verdict.py grid.csv runs/grid --label stabf --benign stable

It needs the extra [classifiers].
"""

import argparse
import logging
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import evidencekit


def audit(options: argparse.Namespace) -> str:
    settings = {"label": options.label, "benign": options.benign, "trials": 1, "poison": 0, "steps": options.steps}
    return evidencekit.robustness(options.data, options.folder / "audit", **settings).verdict


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--label", required=True)
    parser.add_argument("--benign", action="append", default=[])
    parser.add_argument("--steps", type=int, default=2500)
    parser.add_argument("--preset", default="cpu")
    parser.add_argument("--model")
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("evidencekit").setLevel(logging.INFO)

    # TensorFlow and PyTorch each get a process of their own.
    with ProcessPoolExecutor(1, get_context("spawn")) as apart:
        print(apart.submit(audit, options).result(), end="\n\n")
    files, run = options.folder / "audit/for-reasoner", options.folder / "reasoner"
    evidencekit.build_ensemble(
        files / "outputs.csv",
        run,
        fingerprints=files / "fingerprints.json",
        benign=options.benign,
        preset=options.preset,
        model=options.model,
    )
    evidencekit.tune(run)
    reports = evidencekit.explain(run, top=3, report=options.folder / "report.html")
    print(reports[0].text, f"Wrote {options.folder / 'report.html'}.", sep="\n\n")
