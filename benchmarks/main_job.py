"""Measure the main job through the command line, and print each figure beside its target.

python benchmarks/main_job.py --data DIR [--only NAME...] [--keep NEW_FOLDER]

DIR/ids holds the public data sets that docs/benchmarks.md lists. Run it on an idle machine, with the model downloaded.
"""

import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from statistics import mean, median

from harness import COMMAND, ROOT, SPECS, Figure, Finished, main, measure, substation_folds


def evaluation(run: Path, *options: str) -> tuple[dict, dict]:
    """The scores of the model and of boosting."""
    scores = json.loads(measure(COMMAND, "evaluate", run, "--json", *options).output)
    return scores, scores["baselines"]["boosting"]


def details(name: str, scores: dict, boosting: dict, done: Finished) -> Figure:
    low, high = scores["macro_f1_interval"]
    return Figure(
        name,
        f"macro-F1 {scores['macro_f1']:.3f} ({low:.2f}-{high:.2f}), boosting {boosting['macro_f1']:.3f}, "
        f"majority {scores['baselines']['majority']['macro_f1']:.3f}, false alarms {scores['false_alarm_rate']:.4f}, "
        f"calibration error {scores['calibration_error']:.3f}, {done.seconds:.0f} s, {done.gigabytes:.1f} GB",
    )


def near_boosting(name: str, model: float, boosting: float, margin: float) -> Figure:
    return Figure(
        name, f"{model:.3f} against {boosting:.3f}", f"at most {margin} below boosting", model >= boosting - margin
    )


def leaks_named(name: str, done: Finished, wanted: list[str]) -> Figure:
    listed = done.output.partition("Leaks, left out of the prompt:")[2]
    named = [column for column in wanted if f"\n  {column}: " in listed]
    return Figure(f"{name} leaks named", ", ".join(named), f"all {len(wanted)} known", named == wanted)


def substation(data: Path, scratch: Path) -> Iterator[Figure]:
    results = []
    for fold, train, test in substation_folds(data):
        run, tests = scratch / f"substation-{fold}", [f"--test={file}" for file in test]
        done = measure(COMMAND, "run", *train, *tests, "--spec", SPECS / "qut_goose.toml", "--out", run)
        scores, boosting = evaluation(run, "--full")
        results.append((scores["macro_f1"], boosting["macro_f1"], done.seconds / 60, done.gigabytes))
        yield details(f"substation (simulated), fold {fold}", scores, boosting, done)
    model, boosted, minutes, memory = zip(*results, strict=True)
    yield Figure("substation mean macro-F1", f"{mean(model):.3f}", "at least 0.92", mean(model) >= 0.92)
    yield near_boosting("substation mean macro-F1", mean(model), mean(boosted), 0.02)
    yield Figure("substation longest run", f"{max(minutes):.1f} min", "at most 20 min", max(minutes) <= 20)
    yield Figure("substation peak memory", f"{max(memory):.2f} GB", "at most 4 GB", max(memory) <= 4)


def sdn(data: Path, scratch: Path) -> Iterator[Figure]:
    done = measure(COMMAND, "run", data / "sdn-ddos/dataset_sdn.zip", "--label", "label", "--out", scratch / "sdn")
    scores, boosting = evaluation(scratch / "sdn", "--full")
    yield details("SDN (emulated)", scores, boosting, done)
    yield near_boosting("SDN macro-F1", scores["macro_f1"], boosting["macro_f1"], 0.03)
    yield leaks_named("SDN", done, ["dt", "src", "dst"])


def web(data: Path, scratch: Path) -> Iterator[Figure]:
    table = data / "cicids2017-samples/web_attacks_balanced.csv"
    done = measure(COMMAND, "run", table, "--label", "Label", "--out", scratch / "web")
    scores, boosting = evaluation(scratch / "web", "--full")
    yield details("web attacks, four classes", scores, boosting, done)
    yield near_boosting("web attack-or-not macro-F1", scores["attack_macro_f1"], boosting["attack_macro_f1"], 0.03)
    ends = [f"{end} {part}" for end in ("Source", "Destination") for part in ("IP", "Port")]
    yield leaks_named("web", done, ["Flow ID", "Timestamp", *ends])


def fridge(data: Path, scratch: Path) -> Iterator[Figure]:
    table = data / "ton-iot-telemetry/Train_Test_IoT_Fridge.csv.gz"
    done = measure(COMMAND, "run", table, "--label", "label", "--out", scratch / "fridge")
    warning = next((line for line in done.output.splitlines() if "carry no signal" in line), "")
    yield Figure("fridge", warning or "no warning", "says that there is no signal", bool(warning))
    yield leaks_named("fridge", done, ["type", "ts", "date", "temp_condition"])


def demo(_: Path, scratch: Path) -> Iterator[Figure]:
    checkout = shutil.copytree(ROOT, scratch / "checkout", ignore=shutil.ignore_patterns(".*", "build", "runs"))
    shutil.copy(ROOT / ".python-version", checkout)
    done = measure("make", "-C", checkout, "demo")
    yield details("demo (simulated)", *evaluation(checkout / "runs/demo"), done)
    yield Figure(
        "make demo, with its new environment", f"{done.seconds / 60:.1f} min", "at most 6 min", done.seconds <= 360
    )


def start(_: Path, __: Path) -> Iterator[Figure]:
    seconds = median(measure(COMMAND, "--help").seconds for _ in range(11))
    yield Figure("evidencekit --help, median of 11", f"{seconds:.2f} s", "at most 0.3 s", seconds <= 0.3)


if __name__ == "__main__":
    main(__doc__, start, substation, sdn, web, fridge, demo)
