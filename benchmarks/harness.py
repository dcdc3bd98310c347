"""What the benchmarks share: figures beside their targets, the options, and the substation set's folds."""

import argparse
import csv
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile

ROOT = Path(__file__).resolve().parents[1]
SPECS = ROOT / "examples/specs"
COMMAND = Path(sys.executable).with_name("evidencekit")


@dataclass(frozen=True)
class Finished:
    output: str
    seconds: float
    gigabytes: float


def measure(*words: object) -> Finished:
    with TemporaryFile("w+") as output, TemporaryFile("w+") as messages:
        start = time.perf_counter()
        process = subprocess.Popen([str(word) for word in words], stdout=output, stderr=messages)
        _, status, usage = os.wait4(process.pid, 0)
        seconds, process.returncode = time.perf_counter() - start, status
        output.seek(0)
        messages.seek(0)
        if status:
            sys.exit(f"{words[0]} {words[1]} failed:\n{messages.read()}")
        return Finished(output.read(), seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9)


@dataclass(frozen=True)
class Figure:
    """One without a target is only reported."""

    name: str
    value: str
    target: str = ""
    met: bool = True


def at_least(name: str, value: float, target: float, more: str = "") -> Figure:
    return Figure(name, f"{value:.3f}{more}", f"at least {target}", value >= target)


def per_second(work: Callable[[], object], cases: int) -> float:
    start = time.perf_counter()
    work()
    return cases / (time.perf_counter() - start)


def substation_folds(data: Path) -> Iterator[tuple[str, list[Path], list[Path]]]:
    """Each fold's name, training files and test files."""
    folder = data / "qut-zss-2023-goose"
    with (folder / "folds.csv").open() as table:
        folds = {row["run"]: row["fold"] for row in csv.DictReader(table)}
    files = sorted(folder.rglob("QUTZS_final.xlsx"))
    for fold in sorted(set(folds.values())):
        test = [file for file in files if folds[file.parent.name] == fold]
        yield fold, [file for file in files if file not in test], test


def main(
    description: str, *listed: Callable[[Path, Path], Iterator[Figure]], reuse: bool = False, under: str = "ids"
) -> None:
    """Each part takes the folder `under` --data, and one for its runs. With `reuse`, `--keep` may hold some."""
    parts = {part.__name__: part for part in listed}
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--keep", type=Path, help="a folder in which to keep the runs")
    options = parser.parse_args()
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=reuse)
    targets = []
    with TemporaryDirectory() as scratch:
        for figure in (
            f for name in options.only for f in parts[name](options.data / under, options.keep or Path(scratch))
        ):
            verdict = f" [target: {figure.target}] {'met' if figure.met else 'SHORT'}" if figure.target else ""
            print(f"{figure.name}: {figure.value}{verdict}", flush=True)
            targets += [figure.met] if figure.target else []
    print(f"{sum(targets)} of {len(targets)} targets met")
    sys.exit(0 if all(targets) else 1)
