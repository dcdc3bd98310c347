"""One log saved in many ways gives the same typed rows, when a run is built and when it is asked."""

import unicodedata
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from evidencekit.errors import InputError
from evidencekit.qa_builders.prepare import prepare
from evidencekit.readers.waveforms import read_recording
from evidencekit.tables.casting import load_rows
from evidencekit.tables.reading import read_all
from evidencekit.tables.spec import Label, Spec, Stream, load_spec

GIVEN = Spec(label=Label(column="label"))
AT = np.arange(120)
TIMES = pl.Series([datetime(2024, 3, 14, 11) + timedelta(minutes=at) for at in AT.tolist()])
VOLTS = np.random.default_rng(0).normal(0, 900, len(AT)).round(1)
LOG = pl.DataFrame(
    {
        "time": TIMES.dt.strftime("%F %T"),
        "volts": VOLTS,
        "mode": np.resize(["Zürich", "remote control", "007"], len(AT)),
        "label": np.where(AT // 10 % 3 == 2, "dos", "normal"),
    }
)
HEAD, BODY = LOG.write_csv().split("\n", 1)
MARKED = "numbers read from among units, brackets or other marks"


def spelt(column, spell, separator=","):
    return LOG.with_columns(pl.Series(column, map(spell, LOG[column]))).write_csv(separator=separator)


def timed(spelling):
    return LOG.with_columns(time=TIMES.dt.strftime(spelling)).write_csv()


def bracketed(value):
    return f"({-value:,})" if value < 0 else str(value)


FORMS = {
    "brackets": spelt("volts", bracketed),
    "trailing minus": spelt("volts", lambda value: f"{-value}-" if value < 0 else str(value)),
    "apostrophe": spelt("volts", lambda value: f"'{value}"),
    "unit": spelt("volts", lambda value: f"{value} V"),
    "separate accents": unicodedata.normalize("NFD", LOG.write_csv()),
    "no-break space": spelt("mode", lambda mode: mode.replace(" ", "\u00a0")),
    "text formula": spelt("mode", lambda mode: f'="{mode}"'),
    "invisible marks": spelt("label", lambda label: f"\u200e{label}\u200b").replace("volts", "volts\u200b"),
    "ruled header": f"{HEAD}\n----,-----,----,-----\n{BODY}",
    "average row": f"{HEAD}\n{BODY}Average,3.5,,\n",
    "rows of totals": f"{HEAD}\n{BODY}Summe,420,,\nMittelwert,3.5,,\n",
    "full-width letters": LOG.write_csv().replace("007", "\uff10\uff10\uff17", 1),
    "points in the time of day": timed("%-d.%-m.%Y %H.%M.%S"),
    "a.m.": timed("%d/%m/%Y %I:%M:%S %p").replace("AM", "a.m.").replace("PM", "p. m."),
    "Apache": timed("%d/%b/%Y:%T +0000"),
    "Kibana": timed("%b %d, %Y @ %T.000"),
    "East Asian": timed("%Y年%-m月%d日 %T"),
    "colon before milliseconds": timed("%F %T:000"),
}


@pytest.fixture
def save(tmp_path):
    def save(text, name="log.csv", encoding="utf-8"):
        (tmp_path / name).write_text(text, encoding=encoding)
        return tmp_path / name

    return save


def build(*paths, given=GIVEN):
    return prepare(paths, [], given, [], 0)


def assert_clean(rows):
    assert rows.about["time"].to_list() == TIMES.dt.epoch("s").to_list()
    volts, mode = rows.values.values()
    assert volts.to_list() == VOLTS.tolist()
    assert mode.to_list() == LOG["mode"].str.to_lowercase().to_list()


@pytest.mark.parametrize("form", FORMS)
def test_a_saved_form_builds_and_predicts_as_the_clean_file(save, form):
    built = build(save(FORMS[form]))
    assert_clean(built.rows)
    assert built.rows.about["label"].to_list() == LOG["label"].to_list()
    assert [column.unit for column in built.spec.columns.values()] == ["V" if form == "unit" else None, None]
    assert_clean(load_rows(read_all([save(LOG.write_csv())], built.spec), built.spec, labelled=False)[0])


def test_marks_around_numbers_are_counted_and_another_unit_is_refused(save):
    assert build(save(FORMS["brackets"])).repairs == {MARKED: (VOLTS < 0).sum()}
    spec = build(save(FORMS["unit"])).spec
    with pytest.raises(InputError, match=rf"row 1 has '{VOLTS[0]} kV'"):
        load_rows(read_all([save(FORMS["unit"].replace(" V", " kV"))], spec), spec, labelled=False)


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (spelt("volts", lambda value: "OL" if value > 500 else str(value)), (VOLTS > 500).sum()),
        (spelt("volts", lambda value: f"{value} {'kV' if value > 500 else 'V'}"), (VOLTS > 500).sum()),
        (spelt("volts", lambda value: f"{1 + abs(value) / 1000:.3f} V".replace(".", ","), ";"), len(AT)),
    ],
    ids=["words", "two units", "a comma that may be either mark"],
)
def test_readings_that_stay_text_are_counted(save, text, count):
    assert any(note.startswith(f"volts is read as text, since {count} of 120") for note in build(save(text)).notes)


def test_a_few_codes_with_a_unit_stay_categories(save):
    built = build(save(spelt("volts", lambda value: "66kV" if value > 0 else "22kV")))
    assert set(built.rows.values["volts"]) == {"66kv", "22kv"}


def test_new_data_may_have_other_columns_blanks_and_unseen_categories(save):
    spec = build(save(LOG.write_csv())).spec
    new = save("MODE;note;Volts;time\nmanual;x;1,5;14.03.2024 11:00\n;y;;\n")
    rows, repairs = load_rows(read_all([new], spec), spec, labelled=False)
    assert [cells.to_list() for cells in rows.values.values()] == [[1.5, None], ["manual", None]]
    assert repairs == {"blank cells": 2, "rows without a time": 1}


@pytest.mark.parametrize(("match", "column"), [("latest", "meter.amps"), ("window", "meter.amps max")])
def test_a_stream_with_marked_numbers_and_its_own_decimal_mark(save, match, column):
    amps = [f"{bracketed(value).replace(',', '')} A" for value in VOLTS.tolist()]
    meter = pl.DataFrame({"time": LOG["time"], "amps": ["OL", *amps[1:]], "hertz": 50.5}).write_csv(separator=";")
    stream = Stream(files=["meter.csv"], match=match, within=30)
    given = GIVEN.but(streams={"meter": stream})
    built = build(save(LOG.write_csv()), save(meter.replace(".", ","), "meter.csv"), given=given)
    assert built.rows.values[column].to_list() == [None, *VOLTS[1:]]
    assert sum(count for repair, count in built.repairs.items() if "not numbers" in repair) == 1


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_spec_as_windows_saves_it(save, encoding):
    assert load_spec(save('[columns.x]\r\nunit = "µV"', "spec.toml", encoding)).columns["x"].unit == "µV"
    assert load_spec(save("", "spec.toml", encoding)) == Spec()


def test_a_waveform_keeps_a_channel_with_units_and_counts_rows_without_a_time(save):
    times = [*AT[:-1] / 1000, ""]
    rows = [f'{time},{value} kV,"{bracketed(value)}"' for time, value in zip(times, VOLTS, strict=True)]
    read = read_recording(save("\n".join(["time,Va,Vb", *rows])))
    assert [(channel.name, channel.unit) for channel in read.channels] == [("Va", "kV"), ("Vb", "")]
    np.testing.assert_allclose(read.values, [VOLTS[:-1]] * 2, rtol=1e-6)
    assert read.notes == ("Rows with no time are left out (1).",)


@pytest.mark.parametrize("spelling", ["%d/%m/%Y %T%.3f", "%m/%d/%Y %T%.3f"])
def test_a_waveform_passes_midnight_in_either_order_of_day_and_month(save, spelling):
    times = pl.Series([datetime(2024, 3, 4) + timedelta(milliseconds=at - 118) for at in AT.tolist()])
    read = read_recording(save(pl.DataFrame({"time": times.dt.strftime(spelling), "Va": VOLTS}).write_csv()))
    np.testing.assert_allclose(read.times, AT / 1000, atol=1e-6)


def test_points_that_may_mark_thousands_are_refused_beside_whole_numbers(save):
    with pytest.raises(InputError, match="whether the point marks decimals or thousands"):
        build(save(spelt("volts", lambda value: f"{round(value):,}".replace(",", "."), ";")))
    fixed = build(save(spelt("volts", lambda value: f"{1 + abs(value) / 100:.3f}", ";")))
    np.testing.assert_allclose(fixed.rows.values["volts"], 1 + abs(VOLTS) / 100)


def test_times_that_a_spreadsheet_rounded_are_named(save):
    rounded, spec = save(spelt("time", lambda time: "1.71041E+12"), "new.csv"), build(save(LOG.write_csv())).spec
    assert "No time is used, since time is 1.71041E+12 on every row." in build(rounded).notes
    [(repair, count)] = load_rows(read_all([rounded], spec), spec, labelled=False)[1].items()
    assert "a spreadsheet rounded" in repair and count == len(AT)


def test_another_unit_under_the_header_is_named(save):
    spec = build(save(f"{HEAD}\n,V,,\n{BODY}")).spec
    repairs = load_rows(read_all([save(f"{HEAD}\n,[kV],,\n{BODY}")], spec), spec, labelled=False)[1]
    assert repairs == {"unit rows": 1, "files that give volts in kV, which is read as V and not converted": 1}


def test_label_windows_take_windows_paths_and_one_without_rows_is_named(save, tmp_path):
    windows = [
        {"start": "2024-03-14 11:00", "end": "2024-03-14 11:29", "value": "dos", "files": rf"{tmp_path.name}\LOG.CSV"},
        {"start": "2024-03-14 16:00", "end": "2024-03-14 16:29", "value": "scan"},
    ]
    built = build(save(LOG.drop("label").write_csv()), given=Spec(label=Label(windows=windows)))
    assert built.rows.about["label"].to_list() == ["dos"] * 30 + ["normal"] * 90
    assert any(note.startswith("No row lies in 1 label window, such as 'scan'") for note in built.notes)


def test_a_waveform_keeps_its_header_above_a_sparse_row_and_names_an_empty_channel(save):
    rows = [f"{at / 1000},{value},{-value}," for at, value in enumerate(VOLTS[1:], 1)]
    read = read_recording(save("\n".join(["Rate,1000,,", "time,Va,Ia,Vb", "0,,,", *rows])))
    assert [channel.name for channel in read.channels] == ["Va", "Ia"]
    np.testing.assert_allclose(read.values[0], [np.nan, *VOLTS[1:]], rtol=1e-6)
    assert read.notes == ("Not read, since they hold few numbers or none: Vb.",)


@pytest.mark.parametrize("line", ["// relays", "```json"])
def test_a_line_above_json_is_named(save, line):
    with pytest.raises(InputError, match="invalid JSON record from line 1"):
        build(save(f"{line}\n{LOG.write_ndjson()}", "log.jsonl"))


def test_a_label_windows_wildcard_reaches_into_folders(save, tmp_path):
    window = {"start": "2024-03-14 11:00", "end": "2024-03-14 11:29", "value": "dos"}
    label = Label(windows=[window | {"files": f"{tmp_path.parent.name}/*.csv"}])
    built = build(save(LOG.drop("label").write_csv()), given=Spec(label=label))
    assert built.rows.about["label"].to_list() == ["dos"] * 30 + ["normal"] * 90
