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
from evidencekit.tables.spec import Label, Spec, load_spec

LABELLED = Spec(label=Label(column="label"))
T0 = 1_700_000_000


def write(folder, **tables):
    folder.mkdir(parents=True, exist_ok=True)
    for name, columns in tables.items():
        pl.DataFrame(columns).write_csv(folder / f"{name}.csv")
    return folder


def joined(folder, **stream):
    spec = Spec.model_validate({"time": "time", "streams": {"s": {"files": "s*"} | stream}})
    return pl.concat(pl.DataFrame(dict(table.cells)) for table in read_first([folder], spec)[0])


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
    [table], spec, _ = read_first([tmp_path], LABELLED)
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
    [table], spec, _ = read_first(save(tmp_path / "a", (21, {"event_type": "dns"}), (35, alert)), LABELLED)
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
    [table], _, notes = read_first([write(tmp_path, cases=cases, power=meters)], LABELLED)
    assert set(table.cells["power_m1.kw"]) == {"1"} and set(table.cells["power_m2.kw"]) == {"50"} and len(notes) == 2


def test_each_file_may_have_its_own_decimal_mark_and_a_stream_never_brings_the_label(tmp_path):
    (tmp_path / "cases.csv").write_text("time;v;label\n1,5;1,25;0\n2,5;2,25;1\n3,5;2,75;1\n")
    (tmp_path / "power.csv").write_text("time,kw,Label\n1.0,0.5,0\n2.0,1234.5,1\n3.0,7,1\n")
    [table] = read_first([tmp_path], LABELLED)[0]
    assert table.cells["power.kw"].to_list() == ["0,5", "1234,5", "7"] and "power.Label" not in table.cells


def test_a_file_like_the_cases_that_lacks_the_label_is_no_stream(tmp_path):
    log = make_log()
    with pytest.raises(InputError, match="has no column 'label'"):
        evidencekit.build(write(tmp_path / "data", a=log, b=log.drop("label")), tmp_path / "run", label="label")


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
