"""Incidents, their assets and actions, and what is exported."""

import json
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from conftest import make_log

import evidencekit
from evidencekit import InputError
from evidencekit.cases import Answer, Verdict
from evidencekit.explainers.incidents import find_incidents, leading
from evidencekit.explainers.location import locate, recommend
from evidencekit.explainers.topology import Topology, load_topology
from evidencekit.tables.labels import guess_classes
from evidencekit.tables.rows import Rows
from evidencekit.tables.spec import Spec

ANSWERS = {
    ".": Answer("normal", "benign", "none"),
    "f": Answer("flood", "attack", "data_plane"),
    "s": Answer("spoof", "attack", "communication_plane"),
    "x": Answer("short", "fault", "none"),
}
SITE = {
    "nodes": [
        {"id": "North", "kind": "relay", "aliases": ["10.0.0.3"]},
        {"id": "edge2", "kind": "switch"},
        {"id": 1, "kind": "bus"},
    ],
    "links": [{"from": "edge2", "to": "north", "port": 7}, {"from": "North", "to": 1}],
}


def incidents(marks, owners=None, times=None):
    size = len(marks)
    owners = list(owners or "a" * size)
    about = pl.DataFrame({"row": range(1, size + 1), "entity": owners, "time": np.array(times or range(size), float)})
    about = about.with_columns(source=pl.lit("log"), group=pl.lit(""), label=pl.lit(None, pl.String))
    verdicts = [
        Verdict(f"log:{row}", "log", row, ANSWERS[mark], {ANSWERS[mark].label: 0.9 + row / 1000}, (), False)
        for row, mark in enumerate(marks, 1)
    ]
    return find_incidents(Rows(about, {}, {"host": pl.Series(owners)}), np.arange(size), verdicts)


def spans(found):
    return [(one.asset, one.label, one.first_row, one.last_row, one.alerts) for one in found]


def test_alerts_merge_across_two_quiet_rows_but_not_three():
    assert spans(incidents("f..ff...f")) == [("a", "flood", 1, 5, 3), ("a", "flood", 9, 9, 1)]
    assert incidents("....") == []


def test_assets_kinds_and_long_pauses_keep_incidents_apart():
    assert spans(incidents("ffff.", "ababa")) == [("b", "flood", 2, 4, 2), ("a", "flood", 1, 3, 2)]
    assert spans(incidents("xfxx")) == [("a", "flood", 2, 2, 1), ("a", "short", 1, 4, 3)]
    assert [one.alerts for one in incidents("fffff", times=[0, 1, 2, 900, 901])] == [3, 2]


def test_an_incident_takes_its_commonest_label_and_that_labels_surest_alert():
    [found] = incidents("fffs")
    assert (found.label, found.case, found.alerts) == ("flood", "log:3", 4)


def test_each_label_gets_its_turn():
    assert [one.label for one in leading(incidents("fff...ff...s"), 2)] == ["flood", "spoof"]


def test_explain_finds_each_attack_of_a_log_once(detector, log_file):
    found = [one.incident for one in evidencekit.explain(detector, log_file, top=100)]
    assert sorted((one.label, one.alerts) for one in found) == [("flood", 10)] * 12 + [("spoof", 10)] * 12


def test_a_quiet_log_has_no_incident_and_still_gets_a_page(detector, tmp_path):
    make_log().head(12).write_csv(tmp_path / "quiet.csv")
    [least] = evidencekit.explain(detector, tmp_path / "quiet.csv", report=tmp_path / "page.html", ocsf=tmp_path / "o")
    assert (least.verdict.label, least.incident, (tmp_path / "o").read_text()) == ("normal", None, "")
    assert "No incident" in (tmp_path / "page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("location", "modality", "mapped", "expected"),
    [
        (
            {"switch": "1", "port_no": "2", "src": "10.0.0.3", "dst": "10.0.0.9", "Source Port": "5123"},
            "network",
            False,
            ["host 10.0.0.3", "switch 1 port 2", "destination 10.0.0.9"],
        ),
        ({"switch": "1", "src": "10.0.0.3"}, "network", True, ["relay North", "switch edge2 port 7", "bus 1"]),
        ({"relay": "north"}, "power", True, ["relay North", "bus 1", "switch edge2 port 7"]),
        ({"switch": "1", "src": "10.0.0.4"}, "network", True, ["host 10.0.0.4", "switch 1"]),
        ({}, "network", True, []),
    ],
)
def test_evidence_and_topology_decide_the_assets(job, location, modality, mapped, expected):
    case = replace(job.explanations[0].case, location=location)
    deciding = [replace(case.evidence[0], modality=modality, unit="", asset=" / ".join(location.values()))]
    assets = locate(case, ANSWERS["f"], deciding, Topology.model_validate(SITE) if mapped else None)
    assert list(map(str, assets)) == expected
    action = recommend(ANSWERS["f"], assets, deciding)
    assert action.startswith("Rate-limit") and all(a in action for a in expected if "bus" not in a and "dest" not in a)


def test_a_topology_takes_any_letter_case_and_notes_and_keeps_a_port_that_only_the_row_gives(job):
    nodes = [{"ID": "pump", "Kind": "host", "note": "new"}, {"id": "edge1", "kind": "switch"}]
    topology = Topology.model_validate({"Nodes": nodes, "Links": [{"From": "edge1", "To": "pump"}]})
    case = replace(job.explanations[0].case, location={"host": "pump", "switch": "EDGE1", "port": "2", "MACdst": "ff"})
    assets = locate(case, ANSWERS["f"], [], topology)
    assert list(map(str, assets)) == ["host pump", "switch edge1 port 2", "destination ff"]


def test_rows_that_need_review_reach_the_page_and_are_explained_on_request(detector, tmp_path):
    log = make_log().head(15)
    log[[9, 12], "noise"] = 90
    log.write_csv(tmp_path / "odd.csv")
    evidencekit.explain(detector, tmp_path / "odd.csv", report=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "No incident" in page and "For review" in page and "rows 10 to 13" in page
    found = {one.incident.last_row: one for one in evidencekit.explain(detector, tmp_path / "odd.csv", review=True)}
    assert found[13].incident.kind == "review" and "noise is far outside" in found[13].text


def test_a_fault_seen_through_a_peer_names_that_peer_first(job):
    case = replace(job.explanations[0].case, location={"relay": "north"})
    deciding = [replace(case.evidence[0], asset="south")]
    assert [asset.name for asset in locate(case, ANSWERS["x"], deciding, None)] == ["south", "north"]
    assert [asset.name for asset in locate(case, ANSWERS["s"], deciding, None)] == ["north", "south"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("nodes: []", "is not JSON"),
        ('{"nodes": [{"id": "a"}]}', "nodes.0.kind"),
        ('{"nodes": [{"id": "a", "kind": "host"}, {"id": "A", "kind": "bus"}]}', "more than one node 'a'"),
        ('{"nodes": [], "links": [{"from": "a", "to": "b"}]}', "links 'a', which is not a node"),
        ('{"nodes": [], "edges": []}', "'edges' should be 'links'"),
        ('{"nodes": [{"id": "a", "kind": "host", "alias": "b"}]}', "'alias' should be 'aliases'"),
    ],
)
def test_a_bad_topology_names_its_fault(text, cause, tmp_path):
    (tmp_path / "site.json").write_text(text)
    with pytest.raises(InputError, match=cause):
        load_topology(tmp_path / "site.json")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_findings_and_pictures_name_the_asset_on_the_topology(detector, log_file, tmp_path, encoding):
    (tmp_path / "site.json").write_text(json.dumps(SITE), encoding=encoding)
    explanations = evidencekit.explain(detector, log_file, topology=tmp_path / "site.json", ocsf=tmp_path / "out.jsonl")
    findings = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert len({finding["finding_info"]["uid"] for finding in findings}) == len(explanations) == 24
    finding = next(finding for finding in findings if finding["start_time"] == 1_700_000_005_000)
    assert [finding[key] for key in ("category_uid", "class_uid", "activity_id", "type_uid")] == [2, 2004, 1, 200401]
    assert finding["finding_info"]["attacks"] == [{"technique": {"uid": "T0814"}, "version": "18.1"}]
    assert (finding["count"], finding["end_time"], type(finding["confidence_score"])) == (10, 1_700_000_014_000, int)
    assert "relay North at switch edge2 port 7" in finding["remediation"]["desc"]
    assert finding["evidences"][0]["data"]["source"]["columns"] == ["packets"]


def test_findings_replace_only_findings(detector, log_file, tmp_path):
    for _ in range(2):
        evidencekit.explain(detector, log_file, rows=[31], ocsf=tmp_path / "out.jsonl")
    make_log().write_ndjson(tmp_path / "log.jsonl")
    with pytest.raises(InputError, match="does not hold findings"):
        evidencekit.explain(detector, log_file, ocsf=tmp_path / "log.jsonl")


def test_techniques_follow_names_and_a_fault_has_none():
    names = [
        "normal",
        "false_data_injection",
        "Man in the middle",
        "PortScan",
        "DDoS",
        "fault",
        "worm",
        "sql injection",
    ]
    spec = Spec(classes=guess_classes(names))
    expected = [None, "T0856", "T0830", "T0846", "T0814", None, None, None]
    assert [spec.answer(name).technique for name in names] == expected


def test_pictures_keep_a_logs_text_as_text(job, detector, log_file, tmp_path):
    explanation = job.explanations[0]
    hostile = r"$\bad{$ <script>"
    evidence = tuple(replace(item, reading=hostile + "\x00") for item in explanation.case.evidence)
    replace(explanation, case=replace(explanation.case, evidence=evidence)).save(tmp_path / "case.svg")
    assert hostile in "".join(ElementTree.parse(tmp_path / "case.svg").getroot().itertext())
    evidencekit.explain(detector, log_file, top=2, figure=tmp_path / "case.png")
    assert all((tmp_path / f"case-{n}.png").read_bytes().startswith(b"\x89PNG") for n in (1, 2))
    with pytest.raises(InputError, match=r"\.png or \.svg"):
        evidencekit.explain(detector, log_file, figure=tmp_path / "log.csv")


@pytest.mark.parametrize(
    ("name", "encoding"), [(" Zu\u0308rich ", "utf-8"), ("ZÜRICH", "cp1252"), ("Zürich", "utf-16")]
)
def test_a_topology_as_windows_or_a_mac_saves_it(name, encoding, tmp_path):
    text = json.dumps({"nodes": [{"id": name, "kind": "host"}]}, ensure_ascii=False)
    (tmp_path / "site.json").write_text(text, encoding=encoding)
    assert load_topology(tmp_path / "site.json").find("Zürich").id == name.strip()
