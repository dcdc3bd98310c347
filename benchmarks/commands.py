"""Time and peak memory of every command, and of its Python function, on a small input and one ten times as large.

The inputs are simulated with a seed of their own, so --data is not read. Training is cut short, by the same amount at
both sizes, since its length is a setting. It takes about 50 minutes on two cores.
"""

import sys
from contextlib import chdir
from itertools import islice
from pathlib import Path

from harness import Figure, main, measure
from large_table import write_table

SEED, GROWTH = 41, 10
TIMED = Path(__file__).with_name("timed.py")
QUICK = "--preset quick --steps 20"


def both_sizes(scratch, commands, prepare=lambda scale: None):
    """`commands` gives, for a scale of 1 or 10, each one's name, its input, and its words."""
    found = []
    for scale in (1, GROWTH):
        (folder := scratch / str(scale)).mkdir(exist_ok=True)
        with chdir(folder):
            prepare(scale)
            found.append([])
            for name, given, words in commands(scale):
                finished = measure(sys.executable, TIMED, "seconds", *words.split())
                found[-1].append((name, given, finished, float(Path("seconds").read_text())))
    for (name, given, small, small_call), (_, _, large, large_call) in zip(*found, strict=True):
        sizes = ((small, small_call), (large, large_call))
        said = "; ".join(f"{one.seconds:.1f} s, {call:.1f} s in Python, {one.gigabytes:.2f} GB" for one, call in sizes)
        growth = max(large_call / small_call, large.gigabytes / small.gigabytes)
        yield Figure(f"{name}, from {given}", said, f"grows at most {GROWTH} times", growth <= 1.1 * GROWTH)


def write_tables(scale):
    write_table(Path("log.csv"), 10_000 * scale, SEED)
    for name, rows in {"short.csv": 1000, "new.csv": 300}.items():
        with Path("log.csv").open() as log:
            Path(name).write_text("".join(islice(log, 1 + rows * scale)))


def main_job(data, scratch):
    def commands(scale):
        rows, short, new = (f"{size * scale:,} rows" for size in (10_000, 1000, 300))
        yield "build", rows, "build log.csv --label label --preset quick --out job"
        yield "tune", rows, "tune job --steps 20"
        yield "evaluate", rows, "evaluate job"
        yield "predict", new, "predict job new.csv"
        yield "watch --once", new, "watch job new.csv --once"
        yield "explain, the first time", new, "explain job new.csv --report page.html"
        yield "explain --row, after that", new, "explain job new.csv --row 200"
        yield "export", rows, "export job"
        yield "run", short, f"run short.csv --label label {QUICK} --out whole"
        yield "run --baseline", rows, "run short.csv --baseline log.csv --out anomalies"
        yield "demo", f"{12 * scale} episodes", f"demo --episodes {12 * scale} --steps 20 --seed {SEED} --out demo"

    yield from both_sizes(scratch, commands, write_tables)


def tabular(data, scratch):
    def commands(scale):
        rows, brief = f"{1000 * scale:,} rows", "--trials 1 --steps 100 --poison 0 --defence pca"
        yield "robustness", rows, f"robustness short.csv --label label {brief} --out audit"
        yield "outputs", rows, "outputs audit short.csv --out said.csv"

    yield from both_sizes(scratch, commands, write_tables)


def power_quality(data, scratch):
    def commands(scale):
        signals, few, brief = f"{340 * scale:,} signals", f"{17 * scale} signals", "--epochs 1 --plain-epochs 1"
        yield "pq generate", signals, f"pq generate --per-class {20 * scale} --seed {SEED} --out signals.npy"
        yield "pq classify", signals, "pq classify signals.npy"
        yield "pq train", signals, f"pq train --member tcn --per-class {20 * scale} {brief} --out pq"
        yield "pq attack", few, f"pq attack pq --signals {17 * scale}"
        yield "pq outputs", few, f"pq outputs pq --signals {17 * scale} --out attacked"

    yield from both_sizes(scratch, commands)


def grid_events(data, scratch):
    def commands(scale):
        events = f"{100 * scale:,} events"
        yield "pmu simulate", events, f"pmu simulate --events {100 * scale} --seed {SEED} --out events"
        yield "pmu train", events, "pmu train events --folds 2 --effort 0.02 --out pmu"
        yield "pmu classify", events, "pmu classify pmu events"

    yield from both_sizes(scratch, commands)


def fusion(data, scratch):
    def commands(scale):
        rows, held = f"{12 * 576 * scale:,} rows", f"{12 * scale} episodes' outputs"
        yield "fusion train", rows, f"fusion train --episodes {12 * scale} --effort 0.1 --seed {SEED} --out fused"
        yield "fusion predict", rows, "fusion predict fused fused/microgrid/streams"
        yield "build --ensemble", held, "build --ensemble fused/for-reasoner/outputs.csv --out reasoner"

    yield from both_sizes(scratch, commands)


if __name__ == "__main__":
    main(__doc__, main_job, tabular, power_quality, grid_events, fusion)
