"""Events on disk: finding them, telling their classes by their folders, and writing simulated ones."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl
from PIL import Image

from evidencekit.errors import InputError
from evidencekit.progress import log
from evidencekit.readers import find_files
from evidencekit.readers.phasor_names import FREQUENCY, VOLTAGE
from evidencekit.readers.synchrophasors import Event, read_events
from evidencekit.runs import MANIFEST, RunFolder, lies_in

from .images import SUFFIXES, Picture, draw, read_image

MOST_EVENTS = 10_000
_UNITS = {VOLTAGE: "pu", FREQUENCY: "Hz"}


def find_event_files(paths: Sequence[Path]) -> list[Path]:
    """Tables and images, less those of any run folder among them."""
    files = {file.resolve(): file for file in find_files(paths, SUFFIXES)}
    runs = {own for file in files if file.name == MANIFEST for own in RunFolder(file.parent).files()}
    if len(files) > MOST_EVENTS:
        raise InputError(f"{len(files):,} files were given, and the most is {MOST_EVENTS:,}; give fewer.")
    return [file for file in files.values() if not lies_in(file, runs)]


def read_pictures(files: Sequence[Path]) -> list[Picture]:
    """A file that is plainly no event, such as a list of labels, is passed over if there are others."""
    passed_over: list[str] = []
    images = [read_image(file, passed_over) for file in files if file.suffix.lower() in SUFFIXES]
    tables = [file for file in files if file.suffix.lower() not in SUFFIXES]
    pictures = [*filter(None, images), *map(draw, read_events(tables, passed_over))]
    if not pictures:
        raise InputError(next(iter(passed_over), "No file holds voltage magnitudes or frequencies; add one."))
    for cause in passed_over:
        log.warning("Passed over: %s", cause)
    return pictures


def files_by_class(paths: Sequence[Path]) -> dict[str, list[Path]]:
    """Each of several folders is a class. One folder holds a folder for each class."""
    classes: dict[str, list[Path]] = {}
    spellings: dict[str, str] = {}
    for path in paths:
        for file in find_event_files([path]):
            below = file.relative_to(path).parts
            if len(below) < (2 if len(paths) == 1 else 1):
                log.warning("Passed over: %s is in no class's folder.", file)
                continue
            name = below[0] if len(paths) == 1 else path.resolve().name
            classes.setdefault(spellings.setdefault(name.casefold(), name), []).append(file)
    if paths and not classes:
        raise InputError(f"The events in {paths[0]} have no class; put each class's in a folder named for it.")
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
