"""Events on disk: finding them, telling their classes by their folders, and writing simulated ones."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl
from PIL import Image

from evidencekit.errors import InputError
from evidencekit.readers.files import TABLE_NAME, is_data
from evidencekit.readers.synchrophasors import FREQUENCY, VOLTAGE, Event, read_events

from .images import SUFFIXES, Picture, draw, read_image

MOST_EVENTS = 10_000
_UNITS = {VOLTAGE: "pu", FREQUENCY: "Hz"}


def find_event_files(paths: Sequence[Path], apart_from: Path | None = None) -> list[Path]:
    """Tables and images. A run folder may lie among them."""
    files = []
    for path in paths:
        if not path.exists():
            raise InputError(f"{path} does not exist; check the path.")
        found = [file for file in sorted(path.rglob("*")) if is_data(file.relative_to(path)) and file.is_file()]
        found = [file for file in found if TABLE_NAME.search(file.name) or file.suffix.lower() in SUFFIXES]
        found = [file for file in found if apart_from is None or apart_from.resolve() not in file.resolve().parents]
        if path.is_dir() and not found:
            raise InputError(f"{path} holds no tables or images; give a folder with CSV or PNG files.")
        files += found or [path]
    if not 0 < len(files) <= MOST_EVENTS:
        raise InputError(f"{len(files):,} files were given; give from 1 to {MOST_EVENTS:,}.")
    return list({file.resolve(): file for file in files}.values())


def read_pictures(files: Sequence[Path]) -> list[Picture]:
    images = [file for file in files if file.suffix.lower() in SUFFIXES]
    tables = [file for file in files if file.suffix.lower() not in SUFFIXES]
    return [*map(read_image, images), *map(draw, read_events(tables))]


def files_by_class(paths: Sequence[Path], run: Path) -> dict[str, list[Path]]:
    """Each of several folders is a class. One folder holds a folder for each class."""
    classes: dict[str, list[Path]] = {}
    spellings: dict[str, str] = {}
    for path in paths:
        for file in find_event_files([path], run):
            below = file.relative_to(path).parts
            if len(below) < (2 if len(paths) == 1 else 1):
                raise InputError(f"{file} has no class; put each class's events in a folder named for it.")
            name = below[0] if len(paths) == 1 else path.resolve().name
            classes.setdefault(spellings.setdefault(name.casefold(), name), []).append(file)
    return classes


def write_event(event: Event, folder: Path, as_image: bool) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if as_image:
        Image.fromarray(draw(event).image).save(folder / f"{event.source}.png")
        return
    traces = {
        f"{pmu} {kind} [{_UNITS[kind]}]": trace for kind, own in event.traces.items() for pmu, trace in own.items()
    }
    columns = {"time [s]": next(iter(traces.values())).times.round(6)} | {
        n: trace.values for n, trace in traces.items()
    }
    pl.DataFrame(columns).write_csv(folder / f"{event.source}.csv")
