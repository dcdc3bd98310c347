"""Export a tuned run, and print the alerts in what a log has gained since the last call: python deploy.py RUN LOG"""

import sys

import evidencekit

run, log = sys.argv[1:]
detector = evidencekit.Detector(run)

for folder, found in evidencekit.export(detector, quant="q8_0").items():
    print(f"{folder}: {found.bytes / 1e6:.0f} MB, {found.agreement:.1%} of verdicts the same")

for verdict in evidencekit.watch(detector, log, once=True):
    if verdict.attack:
        print(verdict.id, verdict.label, f"{verdict.confidence:.1%}")
