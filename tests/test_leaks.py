"""Columns that give the label away are left out and named. Decisive measurements stay."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest
from conftest import make_log

from evidencekit.qa_builders.prepare import prepare
from evidencekit.tables.spec import Label, Spec, Stream

IDS = Path(__file__).parents[2] / "shared" / "data" / "ids"
public = pytest.mark.skipif(not IDS.is_dir(), reason="the public data is not beside the checkout")

ROWS = 900
AT = np.arange(ROWS)
CLASS = np.array([0, 0, 0, 1, 0, 2])[AT // 30 % 6]
ATTACK = CLASS > 0
LABELS = np.array(["normal", "dos", "scan"])[CLASS]
NOISE, OTHER_NOISE = np.random.default_rng(0).normal(size=(2, ROWS))
IN_TURN = np.repeat(["normal", "dos", "scan"], ROWS // 3)


@pytest.fixture
def build(tmp_path):
    def build(columns):
        pl.DataFrame({"volts": OTHER_NOISE, "label": LABELS, **columns}).write_csv(tmp_path / "log.csv")
        return prepare([tmp_path / "log.csv"], [], Spec(label=Label(column="label")), [], 0)

    return build


def reasons(prepared):
    return {leak.name: leak.reason for leak in prepared.leaks}


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("flow_id", AT * 7 % ROWS, "an identifier"),
        ("tool_uuid", CLASS * 11, "an identifier"),
        ("n", AT + 5, "a row number"),
        ("remark", [f"case {at}" if ATTACK[at] else None for at in AT], "an identifier or free text"),
        ("peer", np.where(ATTACK, "10.0.0.66", "10.0.0.1"), "an address"),
        ("src_port", 1024 + AT * 13 % 500, "an address"),
        ("hour", AT // 40, "a clock"),
        ("host", np.where(ATTACK, "kali", "hmi"), "it names the asset"),
        ("type", ATTACK.astype(int), "a second label"),
        ("label_num", ATTACK.astype(int), "a second label"),
        ("attack_P2", ((CLASS == 2) & (AT < 400)).astype(int), "a second label"),
        ("attack_duration", ATTACK * (AT % 30 + 1), "a second label"),
        ("note", np.where(ATTACK, "Malicious", "Benign"), "a second label"),
        ("k", np.array([7, 3, 5])[CLASS], "a second label"),
        ("difficulty", AT % 21, "worked out from the label"),
    ],
)
def test_a_leak_is_left_out_and_named(build, name, values, reason):
    prepared = build({name: values})
    assert list(reasons(prepared)) == [name] and reasons(prepared)[name].startswith(reason)
    assert list(prepared.rows.values) == ["volts"] and name in prepared.spec.ignore


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("packet_rate", CLASS * 100 + NOISE),
        ("breaker_open", ATTACK.astype(int)),
        ("protocol_type", np.where(ATTACK, "icmp", np.where(AT % 2, "tcp", "udp"))),
        ("register_address", np.where(ATTACK, 40100, 40001 + AT % 4)),
    ],
)
def test_a_decisive_measurement_stays_and_is_named(build, name, values):
    prepared = build({name: values})
    assert not prepared.leaks and name in prepared.rows.values
    assert any(f"kept as measurements: {name}." in note for note in prepared.notes)


@pytest.mark.parametrize(
    ("name", "values"),
    [("type", AT % 3), ("message_id", AT % 4), ("relay", AT % 2), ("mpls_label", AT % 5), ("seq", AT % 256)],
)
def test_a_suspect_name_or_shape_alone_is_no_leak(build, name, values):
    assert name in build({name: values}).rows.values


def test_a_recoded_address_goes_with_it(build):
    sender = np.where(ATTACK, 8 + AT % 2, AT % 4)
    prepared = build({"src": [f"10.0.0.{host}" for host in sender], "x": sender * 5 % 13})
    assert reasons(prepared) == {"src": "an address", "x": "derived from src"}


def test_what_rises_with_a_telling_clock_goes_with_it_but_a_counter_keeps_its_steps(build):
    prepared = build({"label": IN_TURN, "time": AT, "x": AT**2 / 7, "sent": np.cumsum(AT % 5)})
    assert reasons(prepared) == {
        "time:value": "a clock",
        "x": "derived from time",
        "sent:value": "it rises with time, so only its steps are used",
    }
    assert list(prepared.rows.values) == ["volts", "sent"]


def test_what_rises_with_the_rows_of_a_sorted_file_is_left_out(build):
    assert reasons(build({"label": IN_TURN, "x": AT * 0.37})) == {"x": "derived from the order of the rows"}


def test_time_gaps_go_only_where_attacks_were_recorded_apart(build):
    together = build({"label": IN_TURN, "ts": 1_700_000_000 + AT})
    apart = build({"label": IN_TURN, "ts": 1_700_000_000 + AT + AT // 300 * 86400})
    assert not together.spec.leaves_out("ts") and apart.spec.leaves_out("ts")


def test_stray_spaces_are_named_and_stripped(build):
    prepared = build({"door": [["open", "shut"][at % 2] + " " * int(ATTACK[at]) for at in AT]})
    assert reasons(prepared) == {"door": "stray spaces in its cells, which are stripped"}
    assert set(prepared.rows.values["door"]) == {"open", "shut"}


def test_a_left_out_column_still_locates_an_asset(build):
    prepared = build({"dst_ip": np.where(ATTACK, "10.0.0.7", "10.0.0.1")})
    assert "dst_ip" not in prepared.rows.values
    assert set(prepared.rows.places["dst_ip"].filter(ATTACK)) == {"10.0.0.7"}


@public
@pytest.mark.parametrize(
    ("file", "label", "named"),
    [
        ("ton-iot-telemetry/Train_Test_IoT_Fridge.csv.gz", "label", {"ts", "date", "time", "type", "temp_condition"}),
        ("uci-grid-stability/Data_for_UCI_named.csv.gz", "stabf", {"stab"}),
        ("sdn-ddos/dataset_sdn.zip", "label", {"src", "dst", "dt:value"}),
    ],
)
def test_known_leaks_of_public_data(file, label, named):
    assert set(reasons(prepare([IDS / file], [], Spec(label=Label(column=label)), [], 0))) == named


@pytest.mark.parametrize("attacker_reports", [False, True])
def test_readings_that_are_blank_only_for_the_attackers_address(attacker_reports, tmp_path):
    log = make_log()
    log.write_csv(tmp_path / "log.csv")
    meters = log.select("time", "relay", "src_ip", hum="noise").filter(
        (pl.col("src_ip") == "10.0.0.1") | attacker_reports
    )
    meters.write_csv(tmp_path / "meters.csv")
    stream = Stream(files=["meters*"], on={"relay": "relay", "src_ip": "src_ip"}, match="latest", within=0.5)
    spec = Spec(label=Label(column="label"), streams={"meters": stream})
    prepared = prepare([tmp_path / "log.csv", tmp_path / "meters.csv"], [], spec, [], 0)
    assert ("meters.hum" in prepared.rows.values) == attacker_reports
    assert any("joined on" in leak.reason for leak in prepared.leaks) != attacker_reports
