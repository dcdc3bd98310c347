"""Each public COMTRADE record, classified with the defaults and checked against its known answer."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from harness import Figure

from evidencekit import InputError
from evidencekit.classifiers import Ensemble, load_ensemble
from evidencekit.workflows.pq_classification import Classification, pq_classify

TOLERANCE = 0.02


@dataclass(frozen=True)
class Answer:
    """A record that is classified has `holds`, and one that is refused has the words of its reason."""

    words: str
    holds: Callable[[Classification], bool] | None = None
    lowest: float | None = None
    highest: float | None = None


def _channels(result: Classification, effect: str) -> list[list[str]]:
    """The labels of the events on each channel that has one with this effect."""
    by_channel: dict[str, list[str]] = {}
    for event in result.events:
        by_channel.setdefault(event.channel, []).append(event.label)
    return [labels for labels in by_channel.values() if any(effect in label for label in labels)]


def _sags(result: Classification, count: int) -> bool:
    only = all(event.label.startswith("sag") and not event.cut for event in result.events)
    return only and {len(labels) for labels in _channels(result, "sag")} == {count}


def _quiet(result: Classification) -> bool:
    return not result.events and set(result.labels) == {"normal"}


def _mostly_other(result: Classification) -> bool:
    return Counter(result.labels).most_common(1)[0][0] == "other"


def _trip(result: Classification) -> bool:
    """The fault, the loss of voltage, and then a line that fits no class."""
    tripped = [event for event in result.events if event.label == "interruption"]
    return any("sag" in label for label in result.labels) and any("other" in event.labels for event in tripped)


def _ground_fault(result: Classification) -> bool:
    """One phase is deep in a sag while the other two swell."""
    deep = {event.channel for event in result.events if "sag" in event.label and event.rms_min_pu < 0.65}
    high = {event.channel for event in result.events if "swell" in event.label and event.rms_max_pu > 1.3}
    return len(deep) == 1 and len(high - deep) == 2


def _sag_then_interruption(result: Classification) -> bool:
    return any(
        "interruption" in event.labels[1:] and event.labels[0].startswith(("sag", "flicker_sag"))
        for event in result.events
    )


ANSWERS = {
    "zhangsonggui/xtz": Answer("two sags that recover", lambda r: _sags(r, 2), 0.67),
    "zhangsonggui/ygz": Answer(
        "trip, reclose, trip", lambda r: _trip(r) and max(map(len, _channels(r, "interruption"))) >= 2, 0.007
    ),
    "zhangsonggui/D51": Answer("dead"),
    "zhangsonggui/ascii_cff_2013": Answer("too short"),
    "pycomtrade/test2": Answer("one short sag at 60 Hz", lambda r: _sags(r, 1) and r.waveforms.frequency == 60, 0.71),
    "drewsilcock/": Answer("no event", _quiet, 0.997, 1.004),
    "comtradehandler/": Answer("no event", _quiet),
    "keating/": Answer("an oscillatory transient", lambda r: {e.label for e in r.events} == {"oscillatory_transient"}),
    "wisp/1": Answer("a sag on one phase and a swell on two", _ground_fault, 0.59, 1.42),
    "wisp/2": Answer("a power swing, as other", _mostly_other),
    "wisp/3": Answer("a sag, then an interruption", _sag_then_interruption),
    "wisp/4": Answer("a run-down, as other", _mostly_other),
    "wisp/5": Answer("dead"),
    "nazir/": Answer("no voltage channel"),
    "oscilografia/2016-09-28": Answer(
        "fault, trip and ring-down in 1.9 s",
        lambda r: _trip(r) and _mostly_other(r) and round(r.waveforms.times[-1], 1) == 1.9,
    ),
    "oscilografia/2019-03-28": Answer("fault and trip", _trip, 0.014),
    "oscilografia/2020-07-14": Answer("fault and trip", _trip, 0.003),
    "oscilografia/2023-12-15": Answer("no voltage channel"),
}


def recordings(data: Path, ensemble: Ensemble | None = None) -> Iterator[Figure]:
    folder, ensemble = data / "pq/comtrade", ensemble or load_ensemble()
    files = [file for file in sorted(folder.rglob("*")) if file.suffix.lower() in (".cfg", ".cff")]
    for name, answer in ANSWERS.items():
        file = next((file for file in files if file.relative_to(folder).as_posix().startswith(name)), None)
        levels = " to ".join(f"{level:g}" for level in (answer.lowest, answer.highest) if level is not None)
        target = f"{answer.words}{f', {levels} pu' if levels else ''}" if answer.holds else f"refused: {answer.words}"
        value, met = _check(file, answer, ensemble) if file else ("not in the data folder", False)
        yield Figure(f"recording {name.rstrip('/')}", value, target, met)


def _check(file: Path, answer: Answer, ensemble: Ensemble) -> tuple[str, bool]:
    try:
        result = pq_classify(file, ensemble=ensemble)
    except InputError as error:
        reason = str(error).removeprefix(str(file)).split(";")[0].strip()
        return f"refused: {reason}", answer.holds is None and answer.words in reason
    low, high = float(result.measurements.rms_min.min()), float(result.measurements.rms_max.max())
    kinds = ", ".join(f"{n} {label}" for label, n in Counter(event.label for event in result.events).most_common())
    levels = ((low, answer.lowest), (high, answer.highest))
    near = all(wanted is None or abs(found - wanted) <= TOLERANCE for found, wanted in levels)
    return f"{kinds or 'no event'}; {low:.3f} to {high:.3f} pu", bool(answer.holds and answer.holds(result) and near)
