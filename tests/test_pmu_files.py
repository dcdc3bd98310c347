"""Synchrophasor files in their several layouts, the simulator, and the image."""

import numpy as np
import polars as pl
import pytest
from matplotlib import colormaps
from PIL import Image

import evidencekit
from evidencekit.classifiers.pmu.files import find_event_files, read_pictures
from evidencekit.classifiers.pmu.images import BEFORE, GREY, draw, lacks
from evidencekit.classifiers.pmu.swing import simulate

TIMES = np.arange(480) / 60
DEPTHS = {f"Bus {number}": 0.01 * number for number in range(1, 13)}


def voltage(depth):
    return 1.02 * np.where(TIMES >= 2, 1 - depth, 1)


def frequency(depth):
    return 50 - depth * np.clip(TIMES - 2, 0, 1)


def wide():
    columns = {f"{bus} voltage": voltage(d) for bus, d in DEPTHS.items()}
    return pl.DataFrame({"time": TIMES} | columns | {f"{bus} frequency": frequency(d) for bus, d in DEPTHS.items()})


def pictures(folder, **tables):
    folder.mkdir(exist_ok=True)
    for name, table in tables.items():
        table.write_csv(folder / f"{name}.csv")
    return read_pictures(find_event_files([folder]))


def test_the_image_has_the_ten_strongest_pmus_on_one_scale(tmp_path):
    (picture,) = pictures(tmp_path, event=wide())
    assert picture.pmus == tuple(f"bus {number}" for number in range(12, 2, -1)) and picture.onset == 2
    assert picture.image.shape == (300, 20, 3) and not lacks(picture.image) and not picture.quiet
    level = 0.5 - 0.5 * np.arcsinh(0.12 / 0.002) / np.arcsinh(500)
    assert (
        picture.image[BEFORE - 1 : BEFORE + 1, 0].tolist()
        == colormaps["turbo"]([0.5, level], bytes=True)[:, :3].tolist()
    )


def by_quantity():
    of = {"vmag": voltage, "freq": frequency, "vang": lambda depth: depth * TIMES}
    return {
        f"a_{name}": pl.DataFrame({"Time": TIMES} | {bus[4:]: one(d) for bus, d in DEPTHS.items()})
        for name, one in of.items()
    }


def by_pmu():
    def table(depth):
        phases = {f"L{phase}-Mag [Vrms]": (280 + phase) * voltage(depth) for phase in (1, 2, 3)}
        others = {
            "L1-Ang [Deg]": TIMES,
            "C1-Mag [Arms]": 9 + TIMES,
            "Freq [Hz]": frequency(depth),
            "Voltage-Sag [-]": 1,
        }
        return pl.DataFrame({"stamp": (TIMES * 1e9).astype(int) + 1_700_000_000 * 10**9} | phases | others)

    return {bus: table(depth) for bus, depth in DEPTHS.items()}


def long():
    parts = [{"Time": TIMES, "PMU": bus, "Vm": voltage(d), "Va": TIMES, "F": frequency(d)} for bus, d in DEPTHS.items()]
    return {"event": pl.concat(map(pl.DataFrame, parts))}


def renamed(volts, hertz):
    return wide().rename(
        lambda name: (volts if "voltage" in name else hertz if "freq" in name else name).format(name[:6])
    )


def with_sequences():
    table, noise = renamed("{}:V1 Magnitude", "{}:Frequency"), np.random.default_rng(0).normal(0.005, 1e-4, len(TIMES))
    return {"event": table.with_columns(pl.Series(f"Bus 12:V{order} Magnitude", noise) for order in (0, 2))}


def dated():
    """Across midnight, with the month first, and the date in a column of its own."""
    stamp = pl.datetime(2024, 3, 5, 23, 59, 57) + pl.duration(microseconds=(pl.lit(TIMES) * 1e6).round())
    clock = {"Date": stamp.dt.strftime("%m/%d/%Y"), "Time": stamp.dt.strftime("%H:%M:%S%.6f")}
    return {bus: table.drop("stamp").with_columns(**clock) for bus, table in by_pmu().items()}


@pytest.mark.parametrize(
    "layout",
    [
        with_sequences,
        dated,
        lambda: {"event": renamed("VOLT {} [NUC-A 21.6]", "FREQ {} [NUC-A 21.6]")},
        lambda: {"event": renamed("Power Plant {} 345kV:V1LPM", "Power Plant {} 345kV:FQ")},
        lambda: {
            name: table.rename(lambda n: n if n == "Time" else f"{n} 345 kV") for name, table in by_quantity().items()
        },
        lambda: {"event": renamed("{} V", "{} F [pu]").with_columns((pl.col("^.*pu.$") - 50) / 60)},
        lambda: {"event": wide().with_columns(pl.when(pl.col("time") != 1).then(pl.exclude("time")).otherwise(0))},
        lambda: {"event": wide().with_columns((pl.col("time") * 1e7).round().cast(pl.Int64) + 638 * 10**15)},
        lambda: {"event": wide().filter(pl.col("time").is_between(1.7, 3.2) | (pl.int_range(pl.len()) % 6 == 0))},
        by_quantity,
        by_pmu,
        long,
        lambda: {"event": wide().reverse()},
        lambda: {"event": wide().rename(str.upper).with_columns(pl.col("^.*VOLTAGE$") * 132, rocof=1)},
        lambda: {
            "event": wide()
            .with_columns(pl.col("^.*frequency$") - 50, pl.col("time") * 1000)
            .rename({"time": "t [ms]"})
            .rename(lambda name: name.replace("frequency", "frequency [Hz]"))
        },
        lambda: {"event": pl.concat([wide()[:121].with_columns(pl.col("Bus 12 voltage").first()), wide()[120:]])},
    ],
)
def test_every_layout_gives_the_same_image(layout, tmp_path):
    (found,), (wanted,) = pictures(tmp_path / "other", **layout()), pictures(tmp_path / "wide", event=wide())
    # A level that lies on the edge of two colours may round to either.
    assert found.onset == 2 and np.mean(np.abs(found.image.astype(int) - wanted.image).max(axis=2) > 6) < 0.004


@pytest.mark.parametrize(("pmus", "fall"), [(1, 0.02), (10, 0.02), (10, 0.2)])
def test_a_distant_event_starts_where_the_frequency_bends(pmus, fall, tmp_path):
    times, rng = np.arange(900) / 30, np.random.default_rng(0)
    columns = {f"F{n}": rng.normal(60, 0.002, 900) - fall * np.clip(times - 10, 0, 8) for n in range(pmus)}
    (picture,) = pictures(tmp_path, event=pl.DataFrame({"time": times} | columns))
    assert picture.onset == pytest.approx(10, abs=0.35) and not picture.quiet


def test_files_of_one_folder_stay_apart_unless_they_are_one_event(tmp_path):
    later = {f"b{name[1:]}": table for name, table in by_quantity().items()}
    assert len(pictures(tmp_path, first=wide(), second=wide(), **by_quantity(), **later)) == 4
    stamped = wide().with_columns(pl.col("time") + 1.7e9)
    assert len(pictures(tmp_path / "same clock", first=stamped, second=stamped)) == 2


def test_nothing_is_invented_for_what_was_not_measured(tmp_path):
    short = wide().select("time", "Bus 3 voltage", "Bus 4 voltage", dead_voltage=0.0)[90:150]
    picture, calm = pictures(tmp_path, a=short, calm=wide()[:100])
    assert lacks(picture.image) == ["no frequency", "only 2 of 10 PMUs", "only 1.0 of 5 seconds"]
    assert (picture.image[:, 2:] == GREY).all() and (picture.image[62:] == GREY).all()
    assert "'dead_voltage' has too few live readings" in picture.notes[0] and calm.quiet and not picture.quiet


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (pl.DataFrame({"time": TIMES, "a": voltage(0.1)}), "no voltage magnitude or frequency"),
        (wide().drop("time").select("^.*voltage$"), "no column of times"),
        (wide().with_columns(pl.col("time").floor()), "8 distinct times"),
        (wide().with_columns(pl.col("^.*frequency$") / 50 - 1), "if it is a deviation"),
        (wide().with_columns(pl.col("time") * 1000), "a frame every 16.7 seconds"),
    ],
)
def test_an_unclear_file_is_refused_with_its_cause(table, cause, tmp_path):
    with pytest.raises(evidencekit.InputError, match=cause):
        pictures(tmp_path, event=table)


def test_images_are_read_either_way_up_and_other_sizes_refused(tmp_path):
    image = np.random.default_rng(0).integers(0, 255, (300, 20, 3), np.uint8)
    Image.fromarray(image.swapaxes(0, 1)).convert("RGBA").save(tmp_path / "a.PNG")
    assert (pictures(tmp_path)[0].image == image).all()
    Image.fromarray(image[:100]).save(tmp_path / "b.png")
    assert len(pictures(tmp_path, labels=pl.DataFrame({"file": ["a"], "label": ["fault"]}))) == 1
    with pytest.raises(evidencekit.InputError, match="100 by 20 pixels"):
        read_pictures([tmp_path / "b.png"])


def test_simulated_events_behave_as_their_classes_do():
    events = list(simulate(101, 0))
    assert [sum(label == name for label, _ in events) for name in ("fault", "generation_loss", "motor_off")] == [
        69,
        28,
        4,
    ]
    for label, event in events:
        volts, hertz = (np.array([trace.values for trace in own.values()]) for own in event.traces.values())
        second = volts.shape[1] // 7
        assert 0.8 < volts[:, 0].min() < volts[:, 0].max() < 1.2 and np.abs(hertz[:, : second // 2] - 60).max() < 0.02
        drift, dip = hertz[:, 3 * second : 5 * second].mean() - 60, (volts / volts[:, :1]).min()
        assert {"fault": dip < 0.985, "generation_loss": drift < 0, "motor_off": drift > 0}[label], event.source
        assert 0.8 < draw(event).onset < 1.6 and not draw(event).quiet


@pytest.mark.parametrize("images", [False, True])
def test_written_events_read_back_as_they_were(images, tmp_path):
    made = evidencekit.pmu_simulate(tmp_path / "out", events=5, images=images)
    for picture, (label, event) in zip(pictures(tmp_path / "out"), made, strict=True):
        assert picture.simulated and f"/{label}/" in picture.source
        assert np.mean(picture.image == draw(event).image) > 0.99
    with pytest.raises(evidencekit.InputError, match="new or an empty folder"):
        evidencekit.pmu_simulate(tmp_path / "out", events=5)
