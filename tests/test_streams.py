"""Files at different rates, joined to cases by time and asset."""

import json
import shutil
from contextlib import closing

import numpy as np
import polars as pl
import pytest
from conftest import make_log
from hypothesis import given, settings
from hypothesis import strategies as st

import evidencekit
from evidencekit.errors import InputError
from evidencekit.tables.reading import read_all, read_first
from evidencekit.tables.spec import Label, Spec, Stream, load_spec

LABELLED = Spec(label=Label(column="label"))
T0 = 1_700_000_000


def write(folder, **tables):
    folder.mkdir(parents=True, exist_ok=True)
    for name, columns in tables.items():
        pl.DataFrame(columns).write_csv(folder / f"{name}.csv")
    return folder


def first(folder, spec=LABELLED):
    read = read_first([folder], spec)
    return read.tables, read.spec, read.notes


def joined(folder, **stream):
    spec = Spec.model_validate({"time": "time", "streams": {"s": {"files": "s*"} | stream}})
    return pl.concat(pl.DataFrame(dict(table.cells)) for table in read_first([folder], spec).tables)


moments = st.lists(st.tuples(st.integers(0, 40), st.sampled_from("ab")), min_size=2, max_size=25)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(moments, moments, st.sampled_from(["latest", "nearest", "window"]), st.integers(1, 12))
def test_a_join_equals_the_plain_search(tmp_path_factory, cases, rows, match, within):
    cases, rows = [*cases, (20, "a")], [*rows, (20, "a")]
    folder = write(
        tmp_path_factory.mktemp("join"),
        cases={"time": [T0 + t / 10 for t, _ in cases], "host": [host for _, host in cases]},
        s={"time": [T0 + t / 10 for t, _ in rows], "device": [h.upper() for _, h in rows], "x": range(len(rows))},
    )
    found = joined(folder, on={"host": "device"}, time="time", match=match, within=within / 10, numbers=["x"])
    for (now, host), row in zip(cases, found.iter_rows(named=True), strict=True):
        own = [(t, x) for x, (t, other) in enumerate(rows) if other == host]
        if match == "window":
            inside = [x for t, x in own if now - within < t <= now]
            said = [float(row[f"s.x {how}"] or "nan") for how in ("mean", "min", "max")]
            wanted = [np.mean(inside), min(inside), max(inside)] if inside else [np.nan] * 3
            assert int(row["s.rows"]) == len(inside) and said == pytest.approx(wanted, nan_ok=True)
        else:
            near = [(abs(t - now), t > now, x if t > now else -x, x) for t, x in own if abs(t - now) <= within]
            near = [one for one in near if match == "nearest" or not one[1]]
            assert row["s.x"] == (str(min(near)[-1]) if near else None)


def test_a_zeek_connection_counts_only_once_it_has_ended(tmp_path):
    write(tmp_path, cases={"time": [T0 + 10 * k for k in range(1, 5)], "v": range(4), "label": list("0101")})
    fields = "#separator \\x09\n#fields\tts\tuid\tduration\torig_bytes\tconn_state\n"
    (tmp_path / "conn.log").write_text(
        f"{fields}{T0 + 1}\tA\t25.0\t900\tSF\n{T0 + 2}\tB\t-\t-\tS0\n{T0 + 3}\tC\t1\t7\tSF\n"
    )
    [table], spec, _ = first(tmp_path)
    assert table.cells["conn.rows"].to_list() == list("2010") and spec.streams["conn"].modality == "network"
    assert table.cells["conn.orig_bytes max"].to_list() == ["7.0", None, "900.0", None]
    assert table.cells["conn.conn_state=s0"].to_list() == list("1000")


def test_suricata_gives_its_alerts_and_a_quiet_day_gives_zeros(tmp_path):
    def save(folder, *events):
        write(folder, cases={"time": [T0 + 10 * k for k in range(1, 4)], "v": range(3), "label": list("010")})
        lines = ({"timestamp": f"2023-11-14T23:13:{s}+0100", "flow_id": s, **more} for s, more in events)
        (folder / "eve.json").write_text("\n".join(map(json.dumps, lines)))
        return [folder]

    alert = {"event_type": "alert", "alert": {"signature": "ET SCAN port 22 sweep"}}
    [table], spec, _ = first(*save(tmp_path / "a", (21, {"event_type": "dns"}), (35, alert)))
    assert table.cells["eve.text"].to_list() == [None, "ET SCAN port 22 sweep", None]
    spec = spec.but(columns=dict.fromkeys(table.cells, evidencekit.tables.spec.Column()))
    [quiet] = read_all(save(tmp_path / "b", (45, {"event_type": "dns"})), spec)
    counted = "eve.alert.signature=et scan port # sweep"
    assert (table.cells[counted].to_list(), quiet.cells[counted].to_list()) == (list("010"), list("000"))


def test_snort_takes_the_year_of_the_cases_and_needs_its_zone(tmp_path):
    write(tmp_path, cases={"time": ["2021-01-01T04:59:59Z", "2021-01-01T05:00:09Z"], "v": [1, 2]})
    lines = (
        f"{stamp} [**] [1:1:1] Odd write [**] [Priority: 1]\n" for stamp in ("12/31-23:59:58.0", "01/01-00:00:01.0")
    )
    (tmp_path / "snort.log").write_text("".join(lines))
    assert joined(tmp_path, utc_offset=-5)["s.signature=odd write"].to_list() == ["1", "1"]
    with pytest.raises(InputError, match=r"2020-12-31T23:59:58 to .* meets none of the cases .* utc_offset"):
        joined(tmp_path)


def test_runs_whose_clocks_start_at_zero_are_never_mixed(tmp_path):
    cases, one, two = {"time": [0, 1, 2], "v": [1, 2, 3]}, *({"time": [0, 1, 2], "x": [x] * 3} for x in (1, 2))
    write(tmp_path / "folders/a", cases=cases, s=one), write(tmp_path / "folders/b", cases=cases, s=two)
    named = write(tmp_path / "named", cases1=cases, cases2=cases, s1=one, s2=two)
    assert joined(tmp_path / "folders")["s.x"].to_list() == joined(named)["s.x"].to_list() == list("111222")
    with pytest.raises(InputError, match="both give the stream 's' for the same time"):
        joined(write(tmp_path / "unclear", cases=cases, s_east=one, s_west=two))


def test_devices_that_take_turns_become_a_stream_each(tmp_path):
    cases = {"time": [T0 + k for k in range(1, 9)], "v": range(8), "label": list("01010101")}
    meters = {"time": [T0 + k / 2 for k in range(18)], "meter": ["m1", "m2"] * 9, "kw": [1, 50] * 9}
    [table], _, notes = first(write(tmp_path, cases=cases, power=meters))
    assert set(table.cells["power_m1.kw"]) == {"1"} and set(table.cells["power_m2.kw"]) == {"50"} and len(notes) == 3


def test_each_file_may_have_its_own_decimal_mark_and_a_stream_never_brings_the_label(tmp_path):
    (tmp_path / "cases.csv").write_text("time;v;label\n1,5;1,25;0\n2,5;2,25;1\n3,5;2,75;1\n")
    (tmp_path / "power.csv").write_text("time,kw,Label\n1.0,0.5,0\n2.0,1234.5,1\n3.0,7,1\n")
    [table] = first(tmp_path)[0]
    assert table.cells["power.kw"].to_list() == ["0,5", "1234,5", "7"] and "power.Label" not in table.cells


def test_a_file_like_the_cases_that_lacks_the_label_is_no_stream(tmp_path):
    log = make_log()
    with pytest.raises(InputError, match="has no column 'label'"):
        evidencekit.build(write(tmp_path / "data", a=log, b=log.drop("label")), tmp_path / "run", label="label")


CASES = {"time": [T0 + 10 * k for k in range(1, 5)], "v": [3, 1, 4, 1], "label": list("0101")}


@pytest.mark.parametrize(
    "ending",
    [
        {"end_time": [T0 + 26, T0 + 3]},
        {"duration": [25, 1]},
        {"Flow Duration": [25e6, 1e6]},
        {"duration (ms)": [25e3, 1e3]},
    ],
)
def test_any_flow_counts_only_once_it_has_ended(tmp_path, ending):
    flows = {"start_time": [T0 + 1, T0 + 2], "bytes": [900, 7]} | ending
    [table], _, _ = first(
        write(tmp_path, cases=CASES, flows=flows), LABELLED.but(streams={"flows": Stream(match="window")})
    )
    assert table.cells["flows.bytes max"].to_list() == ["7.0", None, "900.0", None]


def test_a_second_label_in_a_stream_is_still_a_leak(tmp_path):
    log = make_log()
    packets = log.select(pl.col("time") - 0.1, "relay", type="label", target=(pl.col("label") != "normal").cast(int))
    write(tmp_path / "data", cases=log.select("time", "relay", "noise", "label"), pk=packets)
    spec = LABELLED.but(streams={"pk": Stream(match="window", within=0.5)})
    leaks = {leak.name for leak in evidencekit.build(tmp_path / "data", tmp_path / "run", spec=spec).leaks}
    assert {"pk.type=normal", "pk.target mean"} <= leaks


def test_one_stream_serves_the_data_and_the_test(tmp_path):
    table = pl.DataFrame(CASES)
    write(tmp_path, early=table[:2], late=table[2:], meters={"time": CASES["time"], "kw": [5, 6, 7, 8]})
    data, late = [tmp_path / "early.csv", tmp_path / "meters.csv"], [tmp_path / "late.csv"]
    for test in (late, late + data[1:]):
        assert read_first(data, LABELLED, test).tests[0].cells["meters.kw"].to_list() == ["7", "8"]


def test_runs_keep_apart_by_their_names_or_by_a_column(tmp_path):
    cases = {"time": [0, 1, 2] * 2, "host": list("aaabbb"), "v": range(6)}
    parts = {
        f"s{run}_{host}": {"time": [0, 1, 2], "host": [host] * 3, "x": [run] * 3} for run in (1, 2) for host in "ab"
    }
    found = joined(write(tmp_path / "a", cases1=cases, cases2=cases, cases3=cases, **parts))
    assert found["s.x"].to_list() == ["1"] * 6 + ["2"] * 6 + [None] * 6
    runs = {"time": [0, 1, 2] * 2, "run": [1, 1, 1, 2, 2, 2]}
    found = joined(write(tmp_path / "b", cases=runs | {"v": range(6)}, s=runs | {"x": list("111222")}), match="latest")
    assert found["s.x"].to_list() == list("111222")


def test_two_sensors_alerts_add_up_but_two_files_of_readings_are_refused(tmp_path):
    table, fast = pl.DataFrame(CASES), [T0 + k for k in range(41)]
    alerts = {"time": [T0 + 5, T0 + 35], "message": ["odd write to coil"] * 2}
    found = joined(write(tmp_path / "a", day1=table[:2], day2=table[2:], s_1=alerts, s_2=alerts))
    assert found["s.rows"].to_list() == list("2002")
    write(tmp_path / "b", cases=CASES, heat={"time": fast, "value": range(41)}, volts={"time": fast, "value": fast})
    with pytest.raises(InputError, match="both give the stream"):
        first(tmp_path / "b")


def test_a_labelled_file_with_more_columns_is_still_cases(tmp_path):
    wide = CASES | {f"extra{k}": [k / 2, 1.5, 2.5, 7.0] for k in range(12)}
    assert [table.height for table in first(write(tmp_path, a=CASES, b=wide))[0]] == [4, 4]


def test_a_misspelt_column_is_refused_and_a_name_never_collides(tmp_path):
    write(tmp_path, cases=CASES | {"s.len": [1, 2, 3, 4]}, s={"time": CASES["time"], "len": [5, 6, 7, 8]})
    _, spec, _ = first(tmp_path)
    assert list(spec.streams) == ["s2"] and read_all([tmp_path], spec)[0].cells["s2.len"][0] == "5"
    with pytest.raises(InputError, match="has no column 'dur'"):
        first(tmp_path, LABELLED.but(streams={"m": Stream(files=["s.csv"], duration="dur")}))


def apart(folder, log, names=("traffic", "power", "alert")):
    """The same log as three files. An alert comes with each flood, and its words would pass for a label's name."""
    power = log.select(pl.col("time") - 0.25, "voltage [V]", "mode", device="relay")
    write(folder, **{names[0]: log.select("time", "episode", "relay", "noise", "label"), names[1]: power})
    floods = log.filter(pl.col("label") == "flood")
    events = floods.select(pl.col("time") - 0.5, "relay", message=pl.format("flood attack from id {}", "packets"))
    events.write_ndjson(folder / f"{names[2]}.jsonl")
    return folder


@pytest.fixture(scope="module")
def run(tmp_path_factory, small):
    folder = tmp_path_factory.mktemp("streams")
    return evidencekit.run(apart(folder / "data", make_log()), folder / "run", label="label", preset=small)


def test_the_main_job_takes_streams_and_cites_their_rows(run, tmp_path):
    folder = run.report.parent
    assert run.evaluation.macro_f1 > 0.95
    new = apart(tmp_path / "new", make_log(5, 2), ("today", "meters", "ids"))
    by_class = {one.verdict.label: one for one in evidencekit.explain(folder, new)}
    for label, file in {"flood": "ids.jsonl", "spoof": "meters.csv"}.items():
        assert f"of {new / file}" in by_class[label].evidence[0][0].source.derivation
    again = evidencekit.build(folder.parent / "data", tmp_path / "again", spec=load_spec(folder / "spec.toml"))
    assert again.evidence == run.summary.evidence


def test_an_empty_log_is_quiet_and_a_missing_one_needs_review(run, tmp_path):
    new = apart(tmp_path / "new", make_log(5, 1).head(15))
    assert not (new / "alert.jsonl").read_text()
    assert not any(v.attack or v.needs_review for v in evidencekit.predict(run.report.parent, new)[3:])
    (new / "alert.jsonl").unlink()
    assert all(verdict.needs_review for verdict in evidencekit.predict(run.report.parent, new))


def test_watch_reads_the_streams_as_they_grow(run, tmp_path):
    log, detector = make_log(5, 1), evidencekit.Detector(shutil.copytree(run.report.parent, tmp_path / "run"))
    live, wanted = tmp_path / "live", evidencekit.predict(detector, apart(tmp_path / "whole", log))
    apart(live, log.head(12))
    with closing(evidencekit.watch(detector, live / "traffic.csv", beside=live)) as verdicts:
        given = [next(verdicts) for _ in range(12)]
        for name in ("power.csv", "alert.jsonl", "traffic.csv"):
            with (live / name).open("a") as file:
                file.write((tmp_path / "whole" / name).read_text()[file.tell() :] + "17000" * (name == "power.csv"))
        given += [next(verdicts) for _ in range(78)]
    assert [(v.label, v.review) for v in given] == [(v.label, v.review) for v in wanted]
    assert {verdict.label for verdict in given} == {"normal", "flood", "spoof"}
