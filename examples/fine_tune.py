"""Tune a model on a built run and score it: python fine_tune.py RUN [MODEL]"""

import logging
import sys

import evidencekit

logging.basicConfig(format="%(message)s")
logging.getLogger("evidencekit").setLevel(logging.INFO)  # Shows messages and progress bars.

run, *model = sys.argv[1:]
evidencekit.tune(run, preset="quick", model=model[0] if model else None)

evaluation = evidencekit.evaluate(run)
for name, scores in {"LLM": evaluation, **evaluation.baselines}.items():
    print(f"{name}: macro-F1 {scores.macro_f1:.3f}{' (simulated)' if evaluation.simulated else ''}")
