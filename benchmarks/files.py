"""Give every file under --data to the reader that fits it, and check the shapes that its makers state."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from harness import SPECS, Figure, main

from evidencekit import InputError
from evidencekit.readers import Table, read_tables
from evidencekit.readers.documents import read_passages
from evidencekit.readers.synchrophasors import read_events
from evidencekit.readers.waveforms import read_recording
from evidencekit.tables.spec import load_spec

PROSE = re.compile(r"(?i)licen[cs]e|copying|readme|description|\.yml$")
HEADERS = {
    "KDD*": load_spec(SPECS / "nsl_kdd.toml").header,
    "Attack Types.csv": ["attack", "class"],
    "Field Names.csv": ["field", "type"],
    "d00.dat.gz": [f"sample {at}" for at in range(500)],  # It is transposed.
    "d0*.dat.gz": [f"sensor {at}" for at in range(52)],
}
SHAPES = {
    "QUTZS_final.xlsx": (53, 41_354, 106),
    "dataset_sdn.zip": (1, 104_345, 23),
    "web_attacks_balanced.csv": (1, 7267, None),
    "Friday-*": (1, 9998, None),
    "KDDTrain*": (1, 25_192, 43),
    "KDDTest*": (1, 22_544, 43),
    "Train_Test_IoT_Fridge.csv.gz": (1, 59_944, 7),
    "*_groundtruth.csv": (2, 200, 129),
    "no_stab_variant.csv.gz": (1, 10_000, 13),
    "Data_for_UCI_named.csv.gz": (1, 7999, 14),
    "d0[1-9].dat.gz": (5, 2400, 52),
    "d0*_te.dat.gz": (6, 5760, 52),
    "BATADAL*": (1, 4177, None),
    "icsthreatqa/*.xlsx": (4, 616, None),
    "encoded/*/*.csv": (14, None, None),
    "snort/*": (14, None, None),
}
"""Tables, their rows in all, and the columns of each, where those are stated."""


def read(file: Path, folder: str) -> tuple[str, list[Table]]:
    """The kind of file, and its tables."""
    if PROSE.search(file.name):
        read_passages([file])
        return "documents", []
    if folder == "pq":
        read_recording(file)
        return "recordings", []
    if folder == "pmu":
        events = list(read_events([file], passed_over := []))
        if passed_over:
            raise InputError(passed_over[0])
        return "synchrophasors" if events else "of angles or currents, which give no event", []
    return "tables and logs", read_tables(
        file, next((names for like, names in HEADERS.items() if file.match(like)), None)
    )


def files(data, scratch):
    kinds, refused, crashed, shapes = Counter(), defaultdict(list), [], defaultdict(list)
    for file in sorted(filter(Path.is_file, data.rglob("*"))):
        try:
            kind, tables = read(file, file.relative_to(data).parts[0])
        except InputError as error:
            refused[str(error).removeprefix(f"{file} ")].append(file.name)
        except Exception as error:
            crashed.append(f"{file}: {error!r}")
        else:
            kinds[kind] += 1
            for like in filter(file.match, SHAPES):
                shapes[like] += [(table.height, len(table.cells)) for table in tables]
    yield Figure("files read", f"{kinds.total()} ({', '.join(f'{count} {kind}' for kind, count in kinds.items())})")
    for cause, names in refused.items():
        yield Figure(f"refused, since each {cause!r}", f"{len(names)} ({', '.join(dict.fromkeys(names))})")
    yield Figure("files that crash a reader", "; ".join([str(len(crashed)), *crashed]), "0", not crashed)
    for like, stated in SHAPES.items():
        widths = {width for _, width in shapes[like]}
        found = len(shapes[like]), sum(rows for rows, _ in shapes[like]), *sorted(widths)
        met = all(said in (None, got) for said, got in zip(stated[:2], found, strict=False))
        target = ", ".join("any" if said is None else str(said) for said in stated)
        yield Figure(
            f"tables, rows and columns of {like}",
            ", ".join(map(str, found)),
            target,
            met and (stated[2] is None or widths == {stated[2]}),
        )


if __name__ == "__main__":
    main(__doc__, files, under="")
