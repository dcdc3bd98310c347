"""RESLab and Tennessee Eastman as labelled tables, and the substation's raw streams."""

import csv

import numpy as np
import polars as pl

from evidencekit.tables.spec import Spec


def reslab_folds(data):
    """The twelve runs whose attack has known times, in three folds."""
    folder = data / "tamu-reslab"
    with (folder / "attack_windows.csv").open() as table:
        attacks = list(csv.DictReader(table))
    runs = [next(folder.glob(f"encoded/{one['use_case']}/*_{one['run']}_encoded.csv")) for one in attacks]
    # The other columns hold codes that differ from file to file.
    read = {
        "network": ["frame_len", "tcp_rtt", "flow_count", "flow_final_count", "packets"],
        "DNP3": ["DNP3 Object Count", "DNP3 Objects"],
        "power": ["value1", "value2", "value3"],
    }
    spec = Spec.model_validate(
        {
            "time": "Time",
            "entity": [],
            "locate": [],
            "group": "@file",
            "ignore": ["*"],
            "keep": [*(name for names in read.values() for name in names), "Time", "snort.*"],
            "label": {
                "windows": [{"start": one["start_utc"], "end": one["end_utc"], "value": "mitm"} for one in attacks]
            },
            "columns": {name: {"modality": modality} for modality, names in read.items() for name in names},
            "streams": {"snort": {"files": "*Snort*", "utc_offset": -5, "within": 10, "on": {}}},
        }
    )
    alerts = sorted((folder / "snort").iterdir())
    for fold in range(3):
        test = runs[fold::3]
        yield [*(run for run in runs if run not in test), *alerts], test, spec


def tennessee_eastman(data, scratch):
    """The training runs and the test runs. Its faults stand in for attacks, as in the paper."""
    names = [f"xmeas {n}" for n in range(1, 42)] + [f"xmv {n}" for n in range(1, 12)]
    modalities = ["sensors"] * 22 + ["analysers"] * 19 + ["valves"] * 11
    files = {False: [], True: []}
    for file in sorted((data / "tennessee-eastman").glob("d*.dat.gz")):
        values, fault, tested = np.loadtxt(file), int(file.name[1:3]), "_te" in file.name
        table = pl.DataFrame(values if values.shape[1] == len(names) else values.T, names, orient="row")
        faulty = (pl.int_range(pl.len()) >= 160 * tested) & (fault > 0)
        label = pl.when(faulty).then(pl.lit(f"upset {fault}")).otherwise(pl.lit("normal"))
        files[tested].append(scratch / f"{file.name.partition('.')[0]}.csv")
        table.with_columns(time=180 * pl.int_range(pl.len()), label=label).write_csv(files[tested][-1])
    columns = {name: {"modality": modality} for name, modality in zip(names, modalities, strict=True)}
    spec = {"simulated": True, "time": "time", "group": "@file", "label": {"column": "label"}, "columns": columns}
    yield files[False], files[True], Spec.model_validate(spec)


def sampled_values(match):
    """The substation's two streams of currents, which share one file."""
    streams = {
        name: {"files": "*_SV.csv", "where": {"APPID": number}, "match": match}
        for name, number in (("sv1", "0x4001"), ("sv2", "0x4002"))
    }
    return Spec.model_validate({"time": "pkt arrival time", "streams": streams})
