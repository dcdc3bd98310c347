"""`pmu simulate`, `pmu train` and `pmu classify`."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from evidencekit.classifiers import stored
from evidencekit.classifiers.framework import load_tensorflow, require_tensorflow
from evidencekit.classifiers.pmu import files as on_disk
from evidencekit.classifiers.pmu.figures import Scenarios
from evidencekit.classifiers.pmu.images import Picture, draw, lacks
from evidencekit.classifiers.pmu.swing import BALANCE, simulate
from evidencekit.errors import InputError
from evidencekit.llm.calibration import DOUBT
from evidencekit.progress import counted, log
from evidencekit.readers.synchrophasors import Event
from evidencekit.runs import FOR_REASONER, PMU, PMU_MODELS, REPORT, RunFolder, file_hash, write_json
from evidencekit.saving import replacing
from evidencekit.workflows.arguments import PathLike, Paths, as_paths, check_range, check_seed

if TYPE_CHECKING:
    from evidencekit.classifiers.pmu.classifier import EventClassifier, Seen

_EVENTS, _FEWEST_OF_A_CLASS = sum(BALANCE.values()), 4
_FIGURES, _NO_EVENT = "pmu.json", "none"


@dataclass(frozen=True)
class EventVerdict:
    source: str
    label: str
    confidence: float | None
    probabilities: dict[str, float]
    needs_review: bool
    review: list[str]
    onset_s: float | None
    pmus: list[str]
    """The strongest first."""
    simulated: bool
    trained_on_simulated: bool
    notes: list[str]


def pmu_simulate(
    out: PathLike | None = None, *, events: int = _EVENTS, images: bool = False, seed: int = 0
) -> list[tuple[str, Event]]:
    """Simulated events, each with its class. `out` is a new folder, which gets one for each class."""
    check_seed(seed)
    check_range("events", events, len(BALANCE), on_disk.MOST_EVENTS)
    if out is not None and Path(out).exists() and not (Path(out).is_dir() and not any(Path(out).iterdir())):
        raise InputError(f"{out} exists; give --out a new or an empty folder.")
    made = list(simulate(events, seed))
    if out is not None:
        with replacing(Path(out).resolve()) as scratch:
            for label, event in made:
                on_disk.write_event(event, scratch / label, images)
    return made


def pmu_train(
    out: PathLike,
    data: Paths = (),
    *,
    events: int | None = None,
    folds: int = 5,
    epsilon: int = 8,
    effort: float = 1.0,
    seed: int = 0,
    overwrite: bool = False,
) -> Scenarios:
    """Cross-validate the three scenarios, then train on every event. Without `data`, events are simulated.

    `data` is a folder with one for each class. `epsilon` is in levels of colour, of 255.
    """
    check_seed(seed)
    check_range("events", events, 100, on_disk.MOST_EVENTS)
    check_range("folds", folds, 2, 20)
    check_range("epsilon", epsilon, 1, 64)
    check_range("effort", effort, 0.01, 100)
    folder, paths = RunFolder(Path(out)), as_paths(data)
    if paths and events:
        raise InputError("--events is for simulated events; give it or a folder, not both.")
    classes = on_disk.files_by_class(paths)
    require_tensorflow()

    def make(scratch: Path) -> None:
        if classes:
            read = [(name, picture) for name, files in classes.items() for picture in on_disk.read_pictures(files)]
        else:
            log.info("Simulating %s", counted(events or _EVENTS, "event"))
            read = [(name, draw(event)) for name, event in simulate(events or _EVENTS, seed)]
        labelled, notes = _distinct(read)
        counts = _counted_classes([name for name, _ in labelled], folds)
        load_tensorflow()
        from evidencekit.classifiers.pmu.report import render_scenarios
        from evidencekit.classifiers.pmu.scenarios import Study

        y = np.array([list(counts).index(name) for name, _ in labelled])
        study = Study(np.array([picture.image for _, picture in labelled]), y, tuple(counts), epsilon, effort, seed)
        scores, outputs = study.cross_validate(folds)
        made_up = sum(picture.simulated for _, picture in labelled)
        notes += [f"{made_up:,} of the events are simulated, and the rest are not."] * (0 < made_up < len(y))
        simulated = made_up > 0
        found = Scenarios(counts, simulated, folds, epsilon, scores, study.attacker_accuracy(), notes)
        log.info("Training on every event")
        classifier = study.fit(np.arange(len(y)), (seed + folds + 1) % 2**31)[0]
        classifier.save(scratch / PMU_MODELS)
        (scratch / FOR_REASONER).mkdir()
        named = stored.models_identity(PMU, classifier.members, scratch / PMU_MODELS)
        outputs.marked(named, simulated).write_csv(scratch / FOR_REASONER / "outputs.csv")
        write_json(scratch / _FIGURES, found)
        (scratch / REPORT).write_text(render_scenarios(found, study), encoding="utf-8")

    inputs = {
        "data": {name: list(map(file_hash, files)) for name, files in classes.items()},
        "events": events or _EVENTS,
    }
    folder.ensure(PMU, inputs | {"folds": folds, "epsilon": epsilon, "effort": effort, "seed": seed}, make, overwrite)
    folder.restore(REPORT, lambda: _page(folder))
    return folder.read(_FIGURES, Scenarios)


def _page(folder: RunFolder) -> str:
    """In place of one that was lost. The picture of the stages needs the events, which a run does not keep."""
    from evidencekit.classifiers.pages import render

    return render("pmu.html", found=folder.read(_FIGURES, Scenarios), stages="")


def _distinct(read: list[tuple[str, Picture]]) -> tuple[list[tuple[str, Picture]], list[str]]:
    """A copy of an event would be trained on in the fold that tests it."""
    first: dict[bytes, tuple[str, Picture]] = {}
    for name, picture in read:
        if (other := first.setdefault(picture.image.tobytes(), (name, picture)))[0] != name:
            raise InputError(f"{picture.source} is the same event as {other[1].source}; keep it in one class.")
    notes = [f"Copies of other events are left out ({len(read) - len(first)})."] * (len(first) < len(read))
    repairs = Counter(
        note
        for _, picture in read
        for note in (*lacks(picture.image), *["nothing moves"] * picture.quiet, *picture.notes)
    )
    return list(first.values()), notes + [f"In {counted(n, 'event')}: {note}" for note, n in repairs.most_common(10)]


def _counted_classes(names: list[str], folds: int) -> dict[str, int]:
    counts, fewest = dict(sorted(Counter(names).items())), max(folds, _FEWEST_OF_A_CLASS)
    if len(counts) < 2:
        raise InputError(f"Every event is of the class {names[0]!r}; give a folder with one for each class.")
    if counts[rarest := min(counts, key=counts.__getitem__)] < fewest:
        raise InputError(
            f"The class {rarest!r} has {counted(counts[rarest], 'event')}, and it takes {fewest}; "
            "add some, leave the class out, or lower --folds."
        )
    return counts


def seen_by(run: PathLike, data: Paths) -> tuple[EventClassifier, Scenarios, list[Picture], Seen]:
    """A run's classifier and its figures, and the events in `data` as it sees them."""
    folder = RunFolder(Path(run))
    if PMU not in folder.stages():
        raise InputError(f"{run} holds no classifier of events; make one with `evidencekit pmu train`.")
    found = folder.read(_FIGURES, Scenarios)
    pictures = on_disk.read_pictures(on_disk.find_event_files(as_paths(data)))
    load_tensorflow()
    from evidencekit.classifiers.pmu.classifier import EventClassifier, Seen

    classifier = EventClassifier.load(folder.path / PMU_MODELS, tuple(found.events))
    return classifier, found, pictures, Seen.of(classifier.denoiser, np.array([one.image for one in pictures]))


def pmu_classify(run: PathLike, data: Paths) -> list[EventVerdict]:
    """The retrained pipeline's verdict on each event in these tables or images."""
    classifier, found, pictures, seen = seen_by(run, data)
    said = dict(zip(classifier.members, classifier.probabilities(seen), strict=True))
    verdicts = []
    for picture, odds, plain, odd in zip(
        pictures, said["retrained"], said["plain"], classifier.unfamiliar(seen), strict=True
    ):
        label, review = classifier.classes[odds.argmax()], [f"the recording has {gap}" for gap in lacks(picture.image)]
        shares = {name: round(share, 4) for name, share in zip(classifier.classes, odds.tolist(), strict=True)}
        if picture.quiet:
            label, shares = _NO_EVENT, {}
        else:
            review += [f"confidence is under {DOUBT}"] * (shares[label] < DOUBT)
            review += ["the pipeline answered otherwise before retraining"] * int(plain.argmax() != odds.argmax())
            review += ["it is unlike the training events"] * int(odd)
        onset = None if picture.quiet or picture.onset is None else round(picture.onset, 3)
        about = onset, list(picture.pmus), picture.simulated, found.simulated, list(picture.notes)
        verdicts.append(EventVerdict(picture.source, label, shares.get(label), shares, bool(review), review, *about))
    return verdicts
