"""Build an evidence-QA dataset from a CSV: python build_dataset.py TABLE.csv LABEL_COLUMN RUN"""

import json
import sys
from pathlib import Path

import evidencekit

table, label, run = sys.argv[1:]
summary = evidencekit.build(table, run, label=label)

print(f"{summary.rows} rows, split {summary.split}")
for leak in summary.leaks:
    print(f"Left out {leak.name}: {leak.reason}")
with (Path(run) / "dataset" / "train.jsonl").open(encoding="utf-8") as cases:
    case = json.loads(next(cases))
print(case["prompt"] + case["completion"])
