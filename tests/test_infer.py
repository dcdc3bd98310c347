"""What is inferred from a table and a label, and what is refused."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from evidencekit.errors import InputError
from evidencekit.qa_builders.prepare import prepare
from evidencekit.tables.casting import load_rows
from evidencekit.tables.labels import guess_classes
from evidencekit.tables.reading import read_all
from evidencekit.tables.roles import role_of
from evidencekit.tables.spec import Label, Spec, load_spec

ROWS = 240
AT = np.arange(ROWS)
ATTACK = AT // 10 % 3 == 2
GIVEN = Spec(label=Label(column="label"))


@pytest.fixture
def write(tmp_path):
    rng = np.random.default_rng(0)

    def write(name="log.csv", **columns):
        columns = {"volts": rng.normal(size=ROWS), "label": np.where(ATTACK, "dos", "normal"), **columns}
        kept = {key: np.resize(values, ROWS) for key, values in columns.items() if values is not None}
        pl.DataFrame(kept).write_csv(tmp_path / name)
        return tmp_path / name

    return write


def prepared(path, benign=()):
    return prepare([path], [], GIVEN, benign, 0)


def noted(result, words):
    return any(words in note for note in result.notes)


def test_a_relay_log(write):
    columns = {"timestamp": 1_700_000_000 + AT, "relay": ["a", "b"], "sqNum": AT // 2, "dur_nsec": AT * 1000}
    columns |= {"protocol": [6, 17, 6], "Current (kA)": AT % 7 / 2, "firmware": ["v1"]}
    spec = prepared(write(**columns)).spec
    assert (spec.time, spec.entity, spec.group) == (["timestamp"], ["relay"], "")
    assert {name: column.type for name, column in spec.columns.items()} == {
        "volts": "number",
        "relay": "category",
        "sqNum": "counter",
        "dur_nsec": "number",
        "protocol": "category",
        "Current (kA)": "number",
    }
    current = spec.columns["Current (kA)"]
    assert (current.name, current.unit, current.modality) == ("current", "kA", "power")


def test_a_forged_address_does_not_start_a_new_entity(write):
    mac = np.where(ATTACK & (AT % 3 == 0), "10.0.0.9", np.resize(["10.0.0.1", "10.0.0.2", "10.0.0.3"], ROWS))
    spec = prepared(write(time=AT, relay=["a", "b", "c"], src=mac)).spec
    assert (spec.entity, spec.locate) == (["relay"], ["src"])


@pytest.mark.parametrize(
    ("role", "names"),
    [
        ("address", "src_ip,Dst Port,L4_SRC_PORT,IPV4_SRC_ADDR,sport,id.orig_h,eth.src,sAddress"),
        ("clock", "time,ts,Stime,sim_time,frame.time_relative,Time (s),sensor_timestamp,hour,smpCnt3"),
        ("id", "Flow ID,uid,Unnamed: 0,column_1,No."),
        ("asset", "switch,port_no,device_id"),
        ("group", "run,episode_id,simulationRun"),
        ("label", "attack_cat,type,specific result,Label2"),
        ("measurement", "T1,ip.version,ct_src_dport_ltm,is_sm_ips_ports,dst_host_count,register_address"),
        ("measurement", "protocol_type,response_time,relay1_log,src_bytes,timestampDiff"),
    ],
)
def test_roles_by_name(role, names):
    found = {name: role_of(name, pl.Series(["1", "2", "3"]), ".") for name in names.split(",")}
    assert found == dict.fromkeys(found, role)


def test_roles_by_cells():
    wandering = pl.Series(np.random.default_rng(0).uniform(1, 2, 100)).cast(pl.String)
    assert role_of("time", wandering, ".") == role_of("T", wandering, ".") == "measurement"
    assert role_of("created", pl.Series(["1700000000"]), ".") == "clock"
    assert role_of("x", pl.Series(["2024-03-14 10:00"]), ".") == "clock"
    assert role_of("x", pl.Series(["20:17:01:16:f0:11"]), ".") == "address"


@pytest.mark.parametrize(
    ("values", "kinds"),
    [
        ("BENIGN,DDoS", "benign attack"),
        ("0,1", "benign attack"),
        ("True,False", "attack benign"),
        ("0,101", "attack attack"),
        ("normal.,abnormal", "benign attack"),
        ("NoEvents,Natural,line_fault,default login", "benign fault fault attack"),
    ],
)
def test_kinds_by_spelling(values, kinds):
    assert [known.kind for known in guess_classes(values.split(",")).values()] == kinds.split()


def test_spellings_of_one_label_are_one_class(write):
    result = prepared(write(label=["normal", "normal", "Normal.", "\uff4eormal", "dos", "D oS", "dos"]))
    assert list(result.spec.classes) == ["normal", "dos"]
    assert noted(result, "Took 'normal' as benign")


def test_benign_is_obeyed_and_a_surprise_is_named(write):
    result = prepared(write(label=["normal", "idle", "dos"]), benign=["idle"])
    assert [name for name, known in result.spec.classes.items() if known.kind == "benign"] == ["idle"]
    assert noted(result, "Took 'normal' as an attack")


def test_a_stray_word_does_not_turn_numbers_into_categories(write):
    result = prepared(write(amps=["about 3", *(f"{at}.5" for at in range(39))]))
    assert result.rows.values["amps"][:2].to_list() == [None, 0.5]
    assert result.repairs["cells that are not numbers, read as blank"] == 6


def test_a_date_and_an_hour_make_one_time(write):
    result = prepared(write(date=["25-Apr-19"] * 120 + ["26-Apr-19"] * 120, time=[f"10:{at:02}:00" for at in AT[:60]]))
    assert result.spec.time == ["date", "time"]
    assert result.rows.about["time"][120] - result.rows.about["time"][0] == 86400


def test_the_order_of_day_and_month_holds_for_later_files(write):
    spec = prepared(write(time=[f"07/{at // 10 + 1:02}/2024 0{at % 10}:00" for at in AT])).spec
    later, _ = load_rows(read_all([write("new.csv", time=["08/01/2024 00:00"])], spec), spec, labelled=False)
    assert spec.day_first is False
    assert later.about["time"][0] == np.datetime64("2024-08-01", "s").astype(int)


def test_dates_that_fit_both_orders_are_read_as_neighbours_and_it_is_said(write):
    result = prepared(write(time=[f"0{at // 60 + 1}/07/2024 10:{at % 60:02}" for at in AT]))
    assert result.spec.day_first
    assert noted(result, "Took the day to come first")


def test_an_inferred_time_that_cannot_be_read_is_dropped_and_it_is_said(write):
    path = write(time=[f"10:{at // 60:02}:{at % 60:02}" for at in AT[:-1]] + ["late"])
    result = prepared(path)
    assert result.spec.time == [] and "time" in result.spec.ignore and noted(result, "'late'")
    with pytest.raises(InputError, match="'late'"):
        prepare([path], [], GIVEN.but(time=["time"]), [], 0)


@pytest.mark.parametrize(
    ("column", "times", "doubt", "count"),
    [
        ("timestamp", 45365 + AT // 24, "spreadsheet's day numbers", ROWS),
        ("time", 45365 + AT / 24, "spreadsheet's day numbers", ROWS),
        ("time", 45365 + AT / 10, "spreadsheet's day numbers", 0),
        ("timestamp", [f"11:{at // 60:02}:{at % 60:02}" for at in AT], "spreadsheet's day numbers", 0),
        ("time", [f"{(22 + at // 60) % 24:02}:{at % 60:02}:00" for at in AT], "midnights", 1),
    ],
)
def test_times_that_may_be_misread_are_counted(write, column, times, doubt, count):
    repairs = prepared(write(**{column: times})).repairs
    assert sum(found for words, found in repairs.items() if doubt in words) == count


def test_neither_a_flag_nor_an_address_that_most_rows_lack_is_the_entity(write):
    spec = prepared(write(time=AT, tor_ip=["true", "false"], peer_ip=["10.0.0.1", *[None] * 19])).spec
    assert (spec.entity, spec.locate) == ([], ["peer_ip"])


CODED_TIMES = {"Timestamp": (AT // 4 + 40) % 60}


def test_codes_for_times_group_the_rows_and_are_named_as_a_clock(write):
    result = prepared(write(**CODED_TIMES))
    assert (result.spec.time, result.spec.group) == ([], "Timestamp")
    assert [(leak.name, leak.reason) for leak in result.leaks] == [("Timestamp", "a clock")]


@pytest.mark.parametrize(
    "columns",
    [
        {},
        CODED_TIMES,
        {"id": AT, "run": AT // 30, "attack_cat": np.where(ATTACK, "flood", ""), "x[1]": AT % 5, "x1": AT % 3},
        {"ts": 1_700_000_000 + AT, "host": ["a", "b"], "dst_ip": ["10.0.0.1"] * 7 + ["10.0.0.2"], "sent": AT * 3},
        {"date": [f"0{at // 60 + 1}/07/2024 10:{at % 60:02}" for at in AT], "t": AT / 2, "T": 20 + AT * 7 % 10 / 3},
    ],
)
def test_the_written_spec_gives_the_same_result(write, tmp_path, columns):
    path = write(**columns)
    first = prepared(path)
    (tmp_path / "spec.toml").write_text(first.spec.to_toml(), encoding="utf-8")
    second = prepare([path], [], load_spec(tmp_path / "spec.toml"), [], 0)
    assert second.spec == first.spec
    assert np.array_equal(second.split.side, first.split.side)
    assert_frame_equal(second.rows.to_frame(), first.rows.to_frame())
    assert ("T" in first.rows.values) == ("T" in columns)


def refusal(data, test=(), benign=()):
    with pytest.raises(InputError) as raised:
        prepare(data, test, GIVEN, benign, 0)
    cause, _, fix = str(raised.value).partition("; ")
    assert fix.endswith(".") and ". " not in cause + fix and "\n" not in cause + fix
    return cause


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"label": None, "labels_1": [0, 1]}, "has no column 'label' (the nearest it has: 'labels_1')"),
        ({"label": None, "y": [0, 1]}, "has no column 'label' (it has 'volts', 'y')"),
        ({"label": ["normal"]}, "Every labelled row is 'normal'"),
        ({"label": [""]}, "No row has a label"),
        ({"label": ["red", "green"]}, "is known to mean benign"),
        ({"label": AT}, "has 240 values"),
    ],
)
def test_unusable_labels(write, columns, cause):
    assert cause in refusal([write(**columns)])


def test_a_benign_value_that_no_row_has(write):
    assert "No label is 'fine'" in refusal([write()], benign=["fine"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("volts,label\n", "no data rows"),
        ("volts,amps,label\n1,2,normal\n3,4,dos\n5,", "cut off"),
        ("volts,label\n1,normal\n3,dos\n", "too few distinct labelled rows"),
    ],
)
def test_unusable_files(tmp_path, text, cause):
    (tmp_path / "log.csv").write_text(text)
    assert cause in refusal([tmp_path / "log.csv"])


def test_a_file_given_twice(write, tmp_path):
    path, copy = write(), tmp_path / "copy.csv"
    copy.write_bytes(path.read_bytes())
    assert "given twice" in refusal([path, path])
    assert "given twice" in refusal([tmp_path, path])
    assert "in both the data and --test" in refusal([tmp_path], [path])
    assert "repeat every training row" in refusal([path], [copy])


def test_new_data_needs_the_evidence_but_not_the_label_or_the_leaks(write):
    data = write(amps=AT % 7, id=AT)
    spec = prepared(data).spec
    rows, _ = load_rows(read_all([write("new.csv", amps=AT % 5, label=None)], spec), spec, labelled=False)
    assert list(rows.values) == ["volts", "amps"]
    assert "has no column 'amps'" in refusal([data], [write("test.csv", id=AT)])
    with pytest.raises(InputError, match="should hold numbers but row 1 has 'high'"):
        load_rows(read_all([write("new.csv", amps=["high"])], spec), spec, labelled=False)
