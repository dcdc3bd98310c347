"""COMTRADE, CSV and NPY files, as recorders and people write them."""

import numpy as np
import pytest

from evidencekit import InputError
from evidencekit.readers import recording
from evidencekit.readers.waveforms import read_recording

TIMES = np.arange(400) / 2000
WAVES = 80 * np.sin(2 * np.pi * (50 * TIMES - np.arange(3)[:, None] / 3))
COUNTS = np.rint(WAVES * 100).astype(int)
TYPES = {"BINARY": "<i2", "BINARY32": "<i4", "FLOAT32": "<f4"}


def comtrade(kind="BINARY", year="1999", rates=("2000,400",), stamps=TIMES * 1e6, counts=COUNTS, names="ABC", tick=1):
    """A configuration's text and its data, with 17 status channels so that they take two words."""
    ratio = ",2000,100,S" if year else ""
    lines = [f"Station,Relay{',' * bool(year)}{year}", "20,3A,17D"]
    lines += [f"{n},U{name},{name[0]},,V,0.01,0,0,-32767,32767{ratio}" for n, name in enumerate(names, 1)]
    lines += [f"{n},Trip {n},,,0" for n in range(1, 18)]
    lines += [
        "50",
        str(len(rates) * (not rates[0].startswith("0,"))),
        *rates,
        *["31/12/2020,10:00:00.000000"] * 2,
        kind,
    ]
    config = "\r\n".join(lines + [str(tick)] * bool(year)) + "\r\n"
    if kind == "ASCII":
        rows = [[n + 1, round(stamp), *counts[:, n], *[0] * 17] for n, stamp in enumerate(stamps)]
        return config, "".join(",".join(map(str, row)) + "\r\n" for row in rows).encode()
    rows = np.zeros(len(stamps), [("n", "<u4"), ("t", "<u4"), ("a", TYPES[kind], 3), ("s", "<u2", 2)])
    rows["n"], rows["t"], rows["a"] = np.arange(len(stamps)) + 1, np.rint(stamps), counts.T
    return config, rows.tobytes()


def save(folder, config, data, suffixes=(".cfg", ".dat"), encoding="utf-8"):
    (folder / f"record{suffixes[0]}").write_bytes(config.encode(encoding))
    (folder / f"record{suffixes[1]}").write_bytes(data)
    return folder / f"record{suffixes[0]}"


def is_the_record(read, waves=WAVES, times=TIMES):
    return np.allclose(read.values, waves, atol=0.01) and np.allclose(read.times, times, atol=2e-6)


@pytest.mark.parametrize(("kind", "year"), [("ASCII", ""), ("ASCII", "1999"), *((kind, "2013") for kind in TYPES)])
def test_every_revision_and_format_reads_alike_as_a_pair_or_one_file(tmp_path, kind, year):
    config, data = comtrade(kind, year)
    sections = {"CFG": config, "HDR": "\r\n", f"DAT {kind}: {len(data)}": ""}
    single = "".join(f"--- file type: {name} ---\r\n{text}" for name, text in sections.items())
    (tmp_path / "one.CFF").write_bytes(single.encode() + data)
    for path in (save(tmp_path, config, data, (".CFG", ".Dat")), tmp_path / "record.Dat", tmp_path / "one.CFF"):
        read = read_recording(path)
        assert is_the_record(read) and read.frequency == 50
        assert read.channels[0].to_primary == (20 if year else 1)


@pytest.mark.parametrize(
    ("encoding", "name"), [("utf-8", "Ω Süd"), ("utf-16", "Süd"), ("gbk", "母线电压"), ("cp1251", "первая секция шин")]
)
def test_names_are_read_in_any_encoding(tmp_path, encoding, name):
    config, data = comtrade(names=[f"{phase} {name}" for phase in "ABC"])
    read = read_recording(save(tmp_path, config, data, encoding=encoding))
    assert is_the_record(read) and read.channels[0].name.startswith("UA ")
    assert not encoding.startswith("utf") or read.channels[0].name == f"UA {name}"


def test_stamps_alone_give_the_times_under_any_revision_year(tmp_path):
    files = comtrade(year="1997", rates=("0,400",), stamps=TIMES * 4e6, tick=0.25)
    assert is_the_record(read_recording(save(tmp_path, *files)))


def test_rates_give_the_times_and_stamps_add_the_gaps(tmp_path):
    steps = np.where(np.arange(1, 400) < 200, 1 / 2000, 1 / 1000) + 3 * (np.arange(1, 400) == 300)
    times = np.append(0, np.cumsum(steps))
    files = comtrade(rates=("2000,200", "1000,400"), stamps=times * 1e6)
    assert is_the_record(read_recording(save(tmp_path, *files)), times=times)
    assert is_the_record(read_recording(save(tmp_path, *comtrade(stamps=np.full(400, 0xFFFFFFFF)))))


@pytest.mark.parametrize(("kind", "marker"), [("ASCII", 99999), ("BINARY", -32768), ("BINARY32", -(2**31))])
def test_missing_samples_are_nan(tmp_path, kind, marker):
    counts = COUNTS.copy()
    counts[1, 7] = marker
    read = read_recording(save(tmp_path, *comtrade(kind, counts=counts)))
    assert np.argwhere(np.isnan(read.values)).tolist() == [[1, 7]]


def test_blank_lines_and_padding_are_passed_over_and_a_cut_is_reported(tmp_path):
    config, data = comtrade("ASCII")
    assert is_the_record(read_recording(save(tmp_path, config, data.replace(b"\r\n", b"\n\n") + b"\x1a")))
    config, data = comtrade()
    assert is_the_record(read_recording(save(tmp_path, config + "\x1a" * 90, data + b"\x1a" * 90)))
    assert "after 100 of 400" in read_recording(save(tmp_path, config, data[:1805])).notes[0]


def test_a_broken_record_is_refused_with_the_cause(tmp_path):
    (config, data), (text_config, text) = comtrade(), comtrade("ASCII")
    for files, cause in [
        ((config[:300], data), "cut off or is not a COMTRADE configuration, at line"),
        ((config, text), "does not hold"),
        ((text_config, data), "does not hold|no samples"),
        ((config, b""), "no samples"),
        ((text_config, b""), "no samples"),
    ]:
        with pytest.raises(InputError, match=cause):
            read_recording(save(tmp_path, *files))
    (tmp_path / "record.dat").unlink()
    with pytest.raises(InputError, match=r"no record\.dat beside it"):
        read_recording(tmp_path / "record.cfg")


def table(header, times, separator=","):
    rows = [separator.join([time, *(f"{v:.3f}" for v in row)]) for time, row in zip(times, WAVES.T, strict=True)]
    return "\n".join([*header, *rows]) + "\n"


SECONDS = [f"{time:.4f}" for time in TIMES]


@pytest.mark.parametrize(
    "text",
    [
        table(["time,Va,Vb,Vc"], SECONDS),
        table([], SECONDS),
        table(["Feeder 7", "", "Zeit;U1;U2;U3", "s;V;V;V"], SECONDS, ";").replace(".", ","),
        table(["Model,Scope", "Record length,400", "Interval,5e-4", "TIME,CH1,CH2,CH3"], SECONDS),
        table(["t [ms],a,b,c"], [f"{1000 * time - 50:.1f}" for time in TIMES]),
        table(["stamp,a,b,c"], [f"2024-01-02 10:00:0{time}" for time in SECONDS]),
        table(["sample,time,a,b,c"], [f"{n},{1.7e9 + time:.4f}" for n, time in enumerate(TIMES)]),
    ],
)
def test_a_channel_a_column_however_it_was_saved(tmp_path, text):
    (tmp_path / "wave.csv").write_text(text)
    assert is_the_record(read_recording(tmp_path / "wave.csv"))


def test_many_status_columns_do_not_turn_a_table_on_its_side(tmp_path):
    header = ",".join(["time,a,b,c", *(f"trip {n}" for n in range(40))])
    rows = table([], SECONDS).replace("\n", ",0" * 40 + "\n")
    (tmp_path / "wave.csv").write_text(f"{header}\n{rows}")
    assert np.allclose(read_recording(tmp_path / "wave.csv").values[:3], WAVES, atol=0.01)


def test_times_rounded_until_they_repeat_are_evened_out(tmp_path):
    (tmp_path / "wave.csv").write_text(table(["time,a,b,c"], [f"{time + 1e-4:.3f}" for time in TIMES]))
    assert np.allclose(read_recording(tmp_path / "wave.csv").times, TIMES, atol=1e-5)


@pytest.mark.parametrize("header", [None, "s{}", "{}"])
@pytest.mark.parametrize("label", ["", ",sag", ",12"])
def test_a_signal_a_row_with_or_without_a_header_and_labels(tmp_path, header, label):
    lines = [",".join(f"{value / 80:.5f}" for value in row) + label for row in WAVES]
    names = [",".join(header.format(n) for n in range(400)) + ",label" * bool(label)] if header else []
    (tmp_path / "rows.csv").write_text("\n".join(names + lines))
    read = read_recording(tmp_path / "rows.csv")
    assert read.separate and np.allclose(read.values, WAVES / 80, atol=1e-4)


@pytest.mark.parametrize("array", [WAVES, WAVES.T, WAVES[..., None], WAVES.astype(">f4")])
def test_an_array_is_read_either_way_round(tmp_path, array):
    np.save(tmp_path / "rows.npy", array)
    assert np.allclose(read_recording(tmp_path / "rows.npy").values, WAVES, atol=1e-4)


def test_bad_tables_and_arrays_are_refused(tmp_path, monkeypatch):
    good = table(["time,a,b,c"], SECONDS)
    for text, cause in [
        (table(["time,a,b,c"], SECONDS[:200] * 2), "back in time at sample 201"),
        (good.replace("80.000", "high", 1), "'high' in row 11"),
        (good.replace("0.000,-69", "n.a.,-69", 1), "'n.a.' in row 1 "),
        ("name,kind\nnorth,relay\n", "no column of numbers"),
        ("", "empty"),
    ]:
        (tmp_path / "bad.csv").write_text(text)
        with pytest.raises(InputError, match=cause):
            read_recording(tmp_path / "bad.csv")
    for array, cause in [(np.array([{}]), "Python objects"), (WAVES * 1j, "complex"), (np.ones((2, 3, 4)), "shape")]:
        np.save(tmp_path / "bad.npy", array)
        with pytest.raises(InputError, match=cause):
            read_recording(tmp_path / "bad.npy")
    monkeypatch.setattr(recording, "MAX_SAMPLES", 1000)
    with pytest.raises(InputError, match="more than 1,000 samples"):
        read_recording(save(tmp_path, *comtrade()))
