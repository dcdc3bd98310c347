"""Measure the tabular audit and the PMU pipeline through the command line, and print each figure beside its target.

python benchmarks/robustness.py --data DIR [--only NAME...] [--keep NEW_FOLDER]

DIR/ids holds the UCI, substation and MSU/ORNL sets, and DIR/pmu the LBNL and UIUC events. Run it on an idle machine.
"""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from harness import COMMAND, SPECS, Figure, at_least, main, measure, substation_folds


def audited(*words: object) -> tuple[dict, float]:
    done = measure(COMMAND, "robustness", *words, "--json")
    return json.loads(done.output), done.seconds


def table(name: str, audit: dict) -> Iterator[Figure]:
    for detector, found in audit["detectors"].items():
        shares = {attack: one["accuracy"] for attack, one in found["under"].items()} | {
            "worst": found["worst_accuracy"]
        }
        cells = ", ".join(f"{attack} {s['mean']:.1%} ± {s['deviation']:.1%}" for attack, s in shares.items())
        clean, pgd = found["under"]["clean"], found["under"]["PGD"]
        more = f"PGD's success {pgd['success']['mean']:.1%}; macro-F1 {clean['macro_f1']['mean']:.3f} when clean"
        yield Figure(f"{name}, {detector}", f"{cells}; {more}, {pgd['macro_f1']['mean']:.3f} under PGD")
    for attack, found in audit["poisoned"].items():
        cells = ", ".join(f"{one['accuracy']['mean']:.1%} on {rows} rows" for rows, one in found.items())
        yield Figure(f"{name}, poisoned by {attack}", cells)
    exploited = ", ".join(f"{one['column']} {one['share']:.0%}" for one in audit["exploited"][:4])
    yield Figure(f"{name}, most exploited", exploited)


def uci(data: Path, scratch: Path) -> Iterator[Figure]:
    file = data / "ids/uci-grid-stability/no_stab_variant.csv.gz"
    audit, seconds = audited(file, "--label", "stabf", "--benign", "stable", "--out", scratch / "uci")
    yield from table("UCI (simulated)", audit)
    under = {name: found["under"] for name, found in audit["detectors"].items()}
    strongest = min(under, key=lambda name: under[name]["PGD"]["success"]["mean"])
    plain, best = under["undefended"], under[strongest]
    clean, kept = plain["clean"]["accuracy"]["mean"], best["clean"]["accuracy"]["mean"]
    yield at_least("UCI, clean accuracy", clean, 0.94)
    cut = 1 - best["PGD"]["success"]["mean"] / plain["PGD"]["success"]["mean"]
    yield Figure(f"UCI, cut in PGD's success by {strongest}", f"{cut:.1%}", "at least a third", cut >= 1 / 3)
    yield Figure("UCI, its cost in clean accuracy", f"{clean - kept:.1%}", "at most 2 points", clean - kept <= 0.02)
    yield Figure("a default audit of 10,000 rows", f"{seconds:.0f} s", "at most 300 s", seconds <= 300)


def substation(data: Path, scratch: Path) -> Iterator[Figure]:
    _, train, test = next(substation_folds(data / "ids"))
    tests = (f"--test={file}" for file in test)
    audit, seconds = audited(*train, *tests, "--spec", SPECS / "qut_goose.toml", "--out", scratch / "substation")
    yield from table("substation (simulated)", audit)
    yield Figure("substation audit", f"{seconds:.0f} s; the best defence is {audit['best']}")


def msu(data: Path, scratch: Path) -> Iterator[Figure]:
    file = data / "ids/msu-ornl-power-sample/multi_groundtruth.csv"
    audit, seconds = audited(file, "--spec", SPECS / "msu_ornl.toml", "--trials", 1, "--out", scratch / "msu")
    rows = audit["setting"]["rows"]
    yield Figure("MSU/ORNL sample", f"{len(audit['detectors'])} detectors on {rows}, {seconds:.0f} s", "it runs")


def scenarios(epsilon: int, found: dict) -> Iterator[Figure]:
    for model, own in found["scores"].items():
        cells = (f"{condition} {one['accuracy']:.1%} ({one['macro_f1']:.3f})" for condition, one in own.items())
        yield Figure(f"PMU (simulated) at {epsilon}/255, {model}, accuracy (macro-F1)", ", ".join(cells))
    shares = ", ".join(f"{name} {share:.1%}" for name, share in found["substitute"].items())
    yield Figure(f"the attacker's own network at {epsilon}/255", shares)


def pmu(data: Path, scratch: Path) -> Iterator[Figure]:
    done = measure(COMMAND, "pmu", "train", "--out", scratch / "pmu", "--json")
    yield from scenarios(8, found := json.loads(done.output))
    scores = found["scores"]
    yield at_least("PMU (simulated), clean", scores["plain"]["clean"]["accuracy"], 0.98)
    for attack in ("FGSM", "BIM"):
        yield at_least(f"PMU (simulated), retrained, under {attack}", scores["retrained"][attack]["accuracy"], 0.96)
    yield Figure("pmu train", f"{done.seconds:.0f} s, {done.gigabytes:.1f} GB")
    stronger = measure(COMMAND, "pmu", "train", "--out", scratch / "pmu-32", "--epsilon", 32, "--json")
    yield from scenarios(32, json.loads(stronger.output))
    for name, events in (("lbnl-events", 30), ("uiuc150-fault", 1)):
        done = measure(COMMAND, "pmu", "classify", scratch / "pmu", data / "pmu" / name)
        lines = [json.loads(line) for line in done.output.splitlines()]
        said = f"{dict(Counter(line['label'] for line in lines))}, in {done.seconds:.0f} s"
        doubts = dict(Counter(reason for line in lines for reason in line["review"]))
        yield Figure(name, f"{said}; review: {doubts}", f"{events} read", len(lines) == events)


if __name__ == "__main__":
    main(__doc__, uci, substation, msu, pmu, under=".")
