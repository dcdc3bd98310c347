"""From label values, wherever they are written, to classes."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import polars as pl

from evidencekit.cases import Kind
from evidencekit.errors import InputError
from evidencekit.progress import counted
from evidencekit.readers import Table, bare_name, parse_times
from evidencekit.tables.cells import as_names, column_cells, row_times
from evidencekit.tables.spec import LabelClass, Spec, Surface, Window, fold, matches

_BENIGN = re.compile(r"(normal|benign)(traffic|operation)?|no-?(events?|attack)|none|legit(imate)?|clean|ok|healthy")
_BENIGN_BESIDE = {"0": "1", "false": "true", "no": "yes"}
_NO, _YES = tuple(_BENIGN_BESIDE), tuple(_BENIGN_BESIDE.values())
_FAULT = re.compile(r"natural(events?)?|(\w*(?<!de))?fault\d*|maintenance|disturbance")
_UNLABELLED = ["n/v", "no label", "unlabelled", "unlabeled"]
_SURFACES: dict[Surface, str] = {
    "control_plane": r"packet-?in|topology|controller",
    "communication_plane": r"mitm|middle|eavesdrop|replay|spoof|falsedata|fdi",
    "data_plane": r"dos|flood|scan|probe|(?<!buffer)overflow$",
    "host": r"webattack|xss|sql|brute|password|mimicry|backdoor|ransom|malware|rootkit|bufferoverflow|u2r|r2l",
}


def label_values(table: Table, spec: Spec) -> pl.Series:
    """Each row's label as written; null where it has none."""
    label = spec.label
    assert label is not None
    if label.column is not None:
        values = as_names(column_cells(table, label.column, "name the column that holds the labels"))
    elif label.windows is not None:
        values = _window_labels(table, spec)
    else:
        path = Path(table.source).absolute()
        name = path.parent.name if label.origin == "folder" else bare_name(table.source)
        values = pl.repeat(name, table.height, eager=True)
    named = {fold(value) for known in spec.classes.values() for value in known.values}
    skip = label.skip + [value for value in _UNLABELLED if fold(value) not in named]
    skipped = [value for value in values.drop_nulls().unique() if matches(value, skip)]
    return values.set(values.is_in(skipped).fill_null(False), None)


def _window_labels(table: Table, spec: Spec) -> pl.Series:
    assert spec.label is not None
    if not spec.time:
        raise InputError("Labels by time window need a time column; set `time` in the spec.")
    times = row_times(table, spec).to_numpy()
    names, chosen = [None, spec.label.default], (~np.isnan(times)).astype(np.int32)
    for window in spec.label.windows or []:
        if _is_of(table, window):
            chosen[_within(times, window, spec)] = len(names)
            names.append(window.value)
    return pl.Series(names, dtype=pl.String).gather(chosen)


def _is_of(table: Table, window: Window) -> bool:
    """Unlike a stream's, a window's wildcard reaches into folders at any depth."""
    path, *patterns = (one.replace("\\", "/").lower() for one in (str(Path(table.source).absolute()), *window.files))
    return any(fnmatchcase(path, f"*/{pattern}") or path == pattern for pattern in patterns)


def _within(times: np.ndarray, window: Window, spec: Spec) -> np.ndarray:
    start, end = parse_times(pl.Series("label.windows", [window.start, window.end]), day_first=spec.day_first)
    if end < start:
        raise InputError(f"The label window {window.value!r} ends before it starts; swap its two times.")
    return (times >= start) & (times <= end)


def empty_windows(tables: Sequence[Table], spec: Spec) -> list[str]:
    """A note, if any window labels no row. A slip in its zone or its files would teach an attack as normal."""
    if not (empty := spec.label and spec.label.windows):
        return []
    for table in tables:
        times = row_times(table, spec).to_numpy()
        empty = [one for one in empty if not (_is_of(table, one) and _within(times, one, spec).any())]
    return [
        f"No row lies in {counted(len(empty), 'label window')}, such as {one.value!r} from {one.start}; "
        "check the times, their zone and `files`."
        for one in empty[:1]
    ]


def class_of(value: str, classes: dict[str, LabelClass]) -> str | None:
    """The class that lists this value, or else the first with a pattern that fits it."""
    listed = {name: known.values or [name] for name, known in classes.items()}
    exact = (name for name, values in listed.items() if fold(value) in map(fold, values))
    return next(exact, None) or next((name for name, values in listed.items() if matches(value, values)), None)


def row_classes(table: Table, spec: Spec) -> pl.Series:
    values = label_values(table, spec)
    mapping = {value: class_of(value, spec.classes) for value in values.drop_nulls().unique()}
    return values.replace_strict(mapping, default=None, return_dtype=pl.String)


def distinct_labels(tables: Sequence[Table], spec: Spec) -> list[str]:
    """Label values, commonest first, in the commonest of their spellings."""
    counts = pl.concat([label_values(table, spec).alias("value") for table in tables]).drop_nulls().value_counts()
    spellings: dict[str, str] = {}
    for value in counts.sort(["count", "value"], descending=[True, False])["value"]:
        spellings.setdefault(fold(value), value)
    return list(spellings.values())


def guess_classes(values: Sequence[str], benign: Sequence[str] = ()) -> dict[str, LabelClass]:
    """A class for each value. `benign` names the benign values; without it, they are told by their spelling."""
    present = {fold(value) for value in values}
    classes = {}
    for value in values:
        word = fold(value)
        # Among other numbers, a 0 is only known to mean no where a 1 is there to mean yes.
        says_no = word in _NO and (_BENIGN_BESIDE[word] in present or not any(map(str.isdigit, present - {word})))
        is_benign = matches(value, benign) if benign else says_no or _BENIGN.fullmatch(word)
        kind: Kind = "benign" if is_benign else "fault" if _FAULT.fullmatch(word) else "attack"
        surface = next((name for name, words in _SURFACES.items() if kind == "attack" and re.search(words, word)), None)
        classes[value] = LabelClass(kind=kind, surface=surface)
    return classes


def add_spellings(classes: dict[str, LabelClass], spellings: dict[str, str]) -> dict[str, LabelClass]:
    """The classes, with each key of `spellings` as one more value of the class that it maps to."""
    classes = {name: known for name, known in classes.items() if name not in spellings}
    for value, name in spellings.items():
        classes[name] = classes[name].model_copy(update={"values": [*(classes[name].values or [name]), value]})
    return classes


def repeated_classes(classes: dict[str, LabelClass]) -> dict[str, str]:
    """Each guessed class that only spells an earlier one another way, with that earlier one.

    >>> repeated_classes(guess_classes(["normal", "dos", "BENIGN"]))
    {'BENIGN': 'normal'}
    """
    first: dict[tuple[Kind, bool], str] = {}
    repeats = {}
    for name, known in classes.items():
        word = fold(name)
        if word in _NO + _YES or (known.kind == "benign" and _BENIGN.fullmatch(word)):
            repeats[name] = first.setdefault((known.kind, word in _YES), name)
    return {name: earlier for name, earlier in repeats.items() if name != earlier}


def respelt_labels(values: Sequence[str], classes: dict[str, LabelClass]) -> dict[str, str]:
    """For each value that no class lists but that is a word for benign, yes or no, the class that it means."""
    unknown = [value for value in values if class_of(value, classes) is None]
    benign = [name for name, known in classes.items() if known.kind == "benign"]
    listed = [value for name, known in classes.items() for value in known.values or [name]]
    # Beside other numbers, 0 and 1 are codes of classes, and need not mean no and yes.
    coded = any(value.isdigit() and value not in _NO + _YES for value in [*values, *listed])
    spellings = {}
    for value in unknown:
        word = fold(value)
        if _BENIGN.fullmatch(word):
            fits = benign
        elif word in _NO + _YES:
            alike = {name for other in (_NO if word in _NO else _YES) if (name := class_of(other, classes))}
            by_kind = [name for name in classes if (name in benign) == (word in _NO)]
            fits = [] if coded else list(alike) or by_kind
        else:
            continue
        if len(fits) != 1:
            raise InputError(
                f"The label {value!r} could mean more than one class of the run ({', '.join(classes)}); "
                "write the labels as the run has them."
            )
        spellings[value] = fits[0]
    return spellings
