"""What a spec can say, and the specs that ship."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

from evidencekit.errors import InputError
from evidencekit.qa_builders.prepare import prepare
from evidencekit.tables.labels import class_of
from evidencekit.tables.spec import Label, Spec, load_spec
from evidencekit.tables.splits import TEST

SPECS = Path(__file__).parents[1] / "examples" / "specs"
IDS = Path(__file__).parents[2] / "shared" / "data" / "ids"
public = pytest.mark.skipif(not IDS.is_dir(), reason="the public data is not beside the checkout")

BY_COLUMN = '[label]\ncolumn = "label"\n'


@pytest.fixture
def write(tmp_path):
    rng = np.random.default_rng(0)

    def write(name="log.csv", rows=60, **columns):
        """Each column repeats its values to fill the rows."""
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        cells = {key: np.resize(values, rows) for key, values in columns.items()}
        pl.DataFrame({"volts": rng.normal(size=rows), **cells}).write_csv(path)
        return path

    return write


@pytest.fixture
def spec(tmp_path):
    def spec(text):
        path = tmp_path / "spec.toml"
        path.write_text(text, encoding="utf-8")
        return load_spec(path)

    return spec


def labels(prepared):
    return prepared.rows.about["label"].to_list()


def test_labels_from_file_names(write, spec):
    files = [write("normal.csv"), write("dos.v2.csv")]
    prepared = prepare(files, [], spec('[label]\nfrom = "file"'), [], 0)
    assert labels(prepared) == ["normal"] * 60 + ["dos.v2"] * 60


def test_labels_from_folder_names(write, spec, tmp_path):
    write("benign/a.csv"), write("scan/a.csv"), write("scan/b.csv")
    prepared = prepare([tmp_path], [], spec('[label]\nfrom = "folder"'), [], 0)
    assert labels(prepared) == ["benign"] * 60 + ["scan"] * 120


def test_labels_from_time_windows_include_both_ends_and_only_the_named_files(write, spec):
    stamps = [f"2024-03-14 10:00:{second:02}" for second in range(60)]
    files = [write("1.csv", time=stamps), write("11.csv", time=stamps)]
    given = spec("""
        [[label.windows]]
        start = 2024-03-14T11:00:10+01:00
        end = "2024-03-14 10:00:39"
        value = "replay"
        files = "1.csv"
    """)
    assert labels(prepare(files, [], given, [], 0)) == ["normal"] * 10 + ["replay"] * 30 + ["normal"] * 80


@pytest.mark.parametrize(
    ("time", "window", "cause"),
    [
        ({}, "start = 1, end = 9", "need a time column"),
        ({"time": range(60)}, "start = 9, end = 1", "ends before it starts"),
        ({"time": ["01/02/2024 10:00", "01/02/2024 11:00"]}, "start = 1, end = 9", "set day_first"),
    ],
)
def test_windows_that_cannot_be_placed_are_refused(write, spec, time, window, cause):
    with pytest.raises(InputError, match=cause):
        prepare([write(**time)], [], spec(f'label.windows = [{{ {window}, value = "dos" }}]'), [], 0)


CLASSES = """
    [classes]
    quiet = { kind = "benign", values = [0] }
    flood = { kind = "attack", values = ["dos*"], surface = "data_plane" }
    slow = { kind = "attack", values = ["DoS Slow"] }
    short = { kind = "fault", values = ["10[1-3]"] }
"""


def test_a_listed_value_beats_a_pattern_and_spelling_does_not_count(write, spec):
    path = write(label=["0.0", "DOS hulk", "dos_slow.", "102", "unsure", ""])
    prepared = prepare([path], [], spec(BY_COLUMN + 'skip = "uns*"' + CLASSES), [], 0)
    assert labels(prepared)[:6] == ["quiet", "flood", "slow", "short", None, None]
    surfaces = [prepared.spec.answer(name).surface for name in prepared.spec.classes]
    assert surfaces == ["none", "data_plane", "unspecified", "none"]


def test_a_label_in_no_class_is_refused(write, spec):
    with pytest.raises(InputError, match="'104' is in no class"):
        prepare([write(label=["0", "dos", "104"])], [], spec(BY_COLUMN + CLASSES), [], 0)


def test_several_entity_columns_name_one_entity(write, spec):
    path = write(site=["North", "South"], bay=[1, 2, 3], label=["normal"] * 4 + ["dos"])
    prepared = prepare([path], [], spec('entity = ["Site", "bay"]\n' + BY_COLUMN), [], 0)
    assert prepared.rows.about["entity"][:3].to_list() == ["north/1", "south/2", "north/3"]
    assert prepared.spec.columns["bay"].type == "category"


def test_keep_beats_ignore_and_the_leak_check(write, spec):
    path = write(aux1=[1, 2], aux2=[3, 4, 5], src_ip=["10.0.0.1", "10.0.0.2"], label=["normal", "dos"])
    given = spec('ignore = ["aux*", "volts:step", "amsp"]\nkeep = ["aux2", "src_ip"]\n' + BY_COLUMN)
    prepared = prepare([path], [], given, [], 0)
    assert list(prepared.rows.values) == ["volts", "aux2", "src_ip"]
    assert "These entries of ignore or keep fit no column: amsp." in prepared.notes


def test_a_test_file_need_not_have_an_ignored_column(write, spec):
    data, test = write(aux=[1, 2, 3], label=[0, 1]), write("test.csv", label=[0, 1])
    assert list(prepare([data], [test], spec('ignore = "aux"\n' + BY_COLUMN), [], 0).rows.values) == ["volts"]


def test_an_exact_column_entry_beats_patterns(spec):
    given = spec('[columns]\nia = { unit = "kA" }\n"i*" = { unit = "A", modality = "currents" }')
    assert (given.column("Ia").unit, given.column("Ia").modality, given.column("Ib").unit) == ("kA", "currents", "A")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("ignor = []", r"at ignor \(no such setting\)"),
        ('[label]\ncolumn = "a"\nfrom = "file"', "exactly one of column, from and windows"),
        ('[classes]\ndos = { kind = "bad" }', r"at classes\.dos\.kind"),
        ("time = ", "not TOML"),
    ],
)
def test_a_wrong_spec_names_the_entry(spec, text, cause):
    with pytest.raises(InputError, match=cause):
        spec(text)


@pytest.mark.parametrize(
    ("name", "expected", "values"),
    [
        ("cicflowmeter", "benign", "BENIGN,Benign"),
        ("cicflowmeter", "dos", "DoS Hulk,DoS slowloris,DoS GoldenEye,DoS attacks-SlowHTTPTest"),
        ("cicflowmeter", "ddos", "DDoS,DDOS attack-HOIC,DDoS attacks-LOIC-HTTP"),
        ("cicflowmeter", "brute force", "FTP-Patator,SSH-Patator,FTP-BruteForce,SSH-Bruteforce"),
        ("cicflowmeter", "web brute force", "Web Attack \ufffd Brute Force,Brute Force -Web"),
        ("cicflowmeter", "xss", "Web Attack \u2013 XSS,Brute Force -XSS"),
        ("cicflowmeter", "sql injection", "Web Attack \x96 Sql Injection,SQL Injection"),
        ("cicflowmeter", "infiltration", "Infiltration,Infilteration"),
        ("cicflowmeter", "port scan", "PortScan"),
        ("msu_ornl", "normal", "41,NoEvents"),
        ("msu_ornl", "natural", "1,6,13,14,Natural"),
        ("msu_ornl", "data injection", "7,9,10,12"),
        ("msu_ornl", "remote trip", "15,19,20"),
        ("msu_ornl", "relay setting", "21,29,30,35,39,40"),
        ("msu_ornl", None, "0,31,34,42"),
    ],
)
def test_shipped_specs_map_the_published_labels(name, expected, values):
    classes = load_spec(SPECS / f"{name}.toml").classes
    assert {class_of(value, classes) for value in values.split(",")} == {expected}


@pytest.mark.parametrize(
    ("markers", "benign", "kinds"),
    [
        ([41, 2, 7], [], {"normal": "benign", "natural": "fault", "data injection": "attack"}),
        (["Natural", "Attack"], ["Natural"], {"natural": "benign", "attack": "attack"}),
        ([0, 1, 2], ["2"], {"0": "attack", "1": "attack", "2": "benign"}),
    ],
)
def test_each_coding_of_the_power_system_marker(write, markers, benign, kinds):
    prepared = prepare([write(marker=markers)], [], load_spec(SPECS / "msu_ornl.toml"), benign, 0)
    assert {name: prepared.spec.classes[name].kind for name in labels(prepared)} == kinds
    assert any("in no class of the spec" in note for note in prepared.notes) == (0 in markers)


def test_flows_as_cicflowmeter_writes_them(tmp_path):
    rates, names = ["Infinity", "NaN", "2.5", "7"], ["BENIGN", "Web Attack \u2013 XSS"]
    lines = [f"{row},{rates[row % 4]},{row % 3 - 1},6/7/2017 3:{row:02},{names[row // 30]}\n" for row in range(60)]
    head = " Flow Duration,Flow Bytes/s, Init_Win_bytes_forward, Timestamp, Label\n"
    (tmp_path / "flows.csv").write_bytes("".join([head, *lines]).encode("cp1252"))
    prepared = prepare([tmp_path / "flows.csv"], [], load_spec(SPECS / "cicflowmeter.toml"), [], 0)
    assert set(labels(prepared)) == {"benign", "xss"}
    assert prepared.rows.values["Flow Bytes/s"][:4].to_list() == [None, None, 2.5, 7]
    assert prepared.rows.values["Init_Win_bytes_forward"][:3].to_list() == [None, 0, 1]


@public
@pytest.mark.parametrize(
    ("name", "file", "classes", "left_out"),
    [
        ("sdn", "sdn-ddos/dataset_sdn.zip", 2, ["src", "dst", "dt:value"]),
        ("cicflowmeter", "cicids2017-samples/web_attacks_balanced.csv", 4, ["Flow ID", "Source IP", "Timestamp"]),
        ("msu_ornl", "msu-ornl-power-sample/binary_groundtruth.csv", 2, []),
        ("msu_ornl", "msu-ornl-power-sample/multi_groundtruth.csv", 3, []),
    ],
)
def test_shipped_specs_on_public_data(name, file, classes, left_out):
    prepared = prepare([IDS / file], [], load_spec(SPECS / f"{name}.toml"), [], 0)
    names = [prepared.spec.columns[column].name for column in prepared.rows.values]
    assert len(set(labels(prepared))) == classes
    assert set(left_out) <= set(prepared.spec.ignore)
    assert len(set(names)) == len(names)


@public
def test_nsl_kdd_with_its_own_test_file():
    data, test = IDS / "nsl-kdd/KDDTrain+_20Percent.txt.gz", IDS / "nsl-kdd/KDDTest+.txt.gz"
    prepared = prepare([data], [test], load_spec(SPECS / "nsl_kdd.toml"), [], 0)
    counts = dict(prepared.rows.about["label"].filter(prepared.split.side == TEST).value_counts().rows())
    assert counts == {"normal": 9711, "dos": 7458, "probe": 2421, "r2l": 2754, "u2r": 200}
    assert "difficulty" not in prepared.rows.values


def test_the_label_cannot_also_name_the_entity(write):
    with pytest.raises(InputError, match="'label' is the label"):
        prepare([write(label=[0, 1])], [], Spec(label=Label(column="label"), entity=["Label"]), [], 0)
