"""`watch` gives the verdicts of `predict`, however the log is written, rotated or interrupted."""

import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import time
from itertools import islice, pairwise

import numpy as np
import polars as pl
import pytest
from conftest import make_log
from test_encoder import everything  # noqa: F401

import evidencekit
from evidencekit import InputError
from evidencekit.workflows.watched import watched

TABLE = make_log(seed=3, episodes=2)
HEADER, *LINES = TABLE.write_csv().splitlines(keepends=True)


@pytest.fixture(scope="module")
def wanted(detector, tmp_path_factory):
    TABLE.write_csv(path := tmp_path_factory.mktemp("whole") / "log.csv")
    return gist(evidencekit.predict(detector, path))


def gist(verdicts):
    return [(v.row, v.label, v.review, pytest.approx(v.confidence, abs=1e-4)) for v in verdicts]


@pytest.fixture
def log(tmp_path):
    (tmp_path / "logs").mkdir()
    return tmp_path / "logs" / "log.csv"


@pytest.fixture
def watch(detector, log, tmp_path):
    return lambda run=detector, **options: evidencekit.watch(run, log, **{"state": tmp_path / "state"} | options)


def append(path, text):
    with path.open("ab") as file:
        file.write(text if isinstance(text, bytes) else "".join(text).encode())


NOTED = TABLE.with_columns(note=pl.Series(["a, b", "two\nlines", "µ"] * 60))
FORMS = {
    "plain": TABLE.write_csv().encode(),
    "title, units and quotes": ("Export\n\n" + NOTED.write_csv().replace("\n", "\n,,,,,[V],,,,\n", 1)).encode(),
    "decimal commas": TABLE.write_csv(separator=";", decimal_comma=True, line_terminator="\r\n").encode(),
    "utf-16": NOTED.write_csv().encode("utf-16"),
    "json lines": TABLE.write_ndjson().encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_log_cut_at_any_byte_and_restarted_each_time(form, watch, log, wanted):
    data, given = FORMS[form], []
    cuts = np.random.default_rng(0).choice(len(data), 12)
    for start, stop in pairwise(sorted({0, 3, 9, 70, 110, 150, *cuts, len(data)})):
        append(log, data[start:stop])
        given += watch(once=True)
    assert gist(given) == wanted


def test_every_derivation_keeps_the_history_that_it_needs(everything, detector):  # noqa: F811
    rows, encoder = everything
    judge = watched(detector, None, None)
    judge.reach, judge._judge = encoder.reach, lambda frame, earlier: values(frame)[earlier:]

    def values(frame):
        return pl.DataFrame(dict(encoder.encode(type(rows).from_frame(frame)).values))

    frame = rows.to_frame().with_columns(group=pl.lit(""), stream="entity")
    whole, history, parts = values(frame), pl.DataFrame(), []
    judge.apart = False
    for start, stop in pairwise([0, 1, 2, 500, 501, 502, 900, 901, frame.height]):
        parts.append(judge._verdicts(history, frame[start:stop]))
        history = judge.remember(history, frame[start:stop])
    assert pl.concat(parts).equals(whole) and history.height == 3 * encoder.reach


def rename(log):
    log.rename(log.with_suffix(".csv.1"))


def copy_and_truncate(log):
    shutil.copy(log, log.with_suffix(".csv.1"))
    os.truncate(log, 0)


@pytest.mark.parametrize("header", [HEADER, ""])
@pytest.mark.parametrize("rotate", [rename, copy_and_truncate])
def test_rotation_while_it_runs_loses_no_row(rotate, header, watch, log, wanted):
    append(log, [HEADER, *LINES[:40]])
    verdicts = watch()
    given = list(islice(verdicts, 40))
    append(log, [*LINES[40:49], LINES[49].rstrip()])
    rotate(log)
    append(log, [header, *LINES[50:]])
    assert gist(given + list(islice(verdicts, len(LINES) - 40))) == wanted
    verdicts.close()


def test_rotations_while_it_is_down_and_columns_in_a_new_order(watch, log, wanted):
    append(log, [HEADER, *LINES[:30]])
    given = list(watch(once=True))
    append(log, LINES[30:60])
    log.rename(log.with_suffix(".csv.2"))
    time.sleep(0.02)
    append(log.with_suffix(".csv.1"), [HEADER, *LINES[60:100]])
    append(log.with_name("log-other.csv"), [HEADER, *LINES[:5]])
    append(log, TABLE[100:, ::-1].write_csv())
    assert gist(given + list(watch(once=True))) == wanted


def test_two_rotations_while_it_is_busy(watch, log, wanted):
    append(log, [HEADER, *LINES[:30]])
    verdicts = watch(once=True)
    given = [next(verdicts)]
    log.rename(log.with_suffix(".csv.2"))
    time.sleep(0.02)
    append(log.with_suffix(".csv.1"), [HEADER, *LINES[30:60]])
    append(log, [HEADER, *LINES[60:]])
    assert gist([*given, *verdicts]) == wanted


@pytest.mark.parametrize("rotate", [rename, copy_and_truncate])
def test_a_place_just_under_the_header_is_not_taken_for_one_in_the_next_file(rotate, watch, log, wanted):
    append(log, [HEADER])
    assert not list(watch(once=True))
    append(log, LINES[:30])
    rotate(log)
    append(log, [HEADER, *LINES[30:60]])
    given = list(watch(once=True))
    append(log, LINES[60:90])
    shutil.copy(log, log.with_suffix(".csv.2027"))
    append(log, LINES[90:])
    assert gist(given + list(watch(once=True))) == wanted


def test_a_new_header_is_never_read_by_the_old_one(watch, log, wanted):
    append(log, [HEADER, *LINES[:30]])
    given = list(watch(once=True))
    rename(log)
    append(log, TABLE[30:, ::-1].write_csv().replace("\n", "\n1,2\n", 1))
    assert [v.label for v in given + list(watch(once=True))] == [label for _, label, *_ in wanted]
    rename(log)
    TABLE.rename({"packets": "pkts"}).write_csv(log)
    with pytest.raises(InputError, match="no column 'packets'"):
        list(watch(once=True))


def test_stray_quotes_cost_their_own_rows_alone(watch, log):
    lines = [line.replace(",10.0", ',"10.0') if at in (5, 9, 177) else line for at, line in enumerate(LINES, 1)]
    append(log, [HEADER, *lines])
    assert {v.row for v in watch(once=True)} == set(range(1, 181)) - {5, 9, 177}


def test_json_lines_that_start_in_the_middle_of_one(watch, log):
    append(log, TABLE.write_ndjson()[40:])
    assert [v.row for v in watch(once=True)] == list(range(2, 181))


def test_a_verdict_that_could_not_be_passed_on_comes_again(watch, log):
    append(log, [HEADER, *LINES])
    next(verdicts := watch())
    with pytest.raises(BrokenPipeError):
        verdicts.throw(BrokenPipeError())
    assert len(list(watch(once=True))) == len(LINES)


def test_what_makes_verdicts_doubtful_is_said_once(watch, log, caplog):
    TABLE.with_columns(pl.format("{} pps", "packets").alias("packets"))[[3, 0, *range(4, 12)]].write_csv(log)
    assert all(v.needs_review for v in watch(once=True))
    assert caplog.text.count("packets is blank, absent or not a number") == caplog.text.count("out of time order") == 1


def test_a_reader_that_stops_within_a_block_goes_on_at_the_next_row(watch, log, wanted):
    append(log, [HEADER, *LINES])
    first = watch()
    given = list(islice(first, 7))
    with pytest.raises(InputError, match="watched already"):
        next(watch())
    first.close()
    assert gist(given + list(watch(once=True))) == wanted
    assert not list(watch(once=True))
    assert gist(watch(once=True, restart=True)) == wanted


def test_new_rows_only(watch, log, wanted):
    append(log, [HEADER, *LINES[:100]])
    assert not list(watch(once=True, new=True))
    append(log, LINES[100:])
    assert gist(watch(once=True, new=True)) == wanted[100:]


@pytest.mark.parametrize(
    "bad", [b"1,2\n", b"1," * 20 + b"\n", b'1,"open\n', b"\x81\x8d\n", b"soon" + LINES[0][10:].encode()]
)
@pytest.mark.parametrize("before", [0, 10])
def test_a_bad_row_is_named_and_stops_nothing(bad, before, watch, log, wanted, caplog):
    append(log, [HEADER, *LINES[:before]])
    given = list(watch(once=True))
    append(log, "".join(LINES[before:20]).encode() + bad + b"\0" * 9 * bool(before) + "".join(LINES[20:]).encode())
    if not before and b"\x81" in bad:
        with pytest.raises(InputError, match="binary data"):
            list(watch(once=True))
        return
    with caplog.at_level(logging.WARNING):
        given += watch(once=True)
    assert [v.label for v in given] == [label for _, label, *_ in wanted]
    assert [v.row for v in given][19:21] == [20, 22] and "Row 21 of" in caplog.text


def test_a_json_line_may_leave_a_field_out(watch, log, detector):
    records = [
        {k: v for k, v in row.items() if at != 5 or k != "packets"} for at, row in enumerate(TABLE.rows(named=True))
    ]
    given = []
    for record in records[:8]:
        append(log, json.dumps(record) + "\n")
        given += watch(once=True)
    assert gist(given) == gist(evidencekit.predict(detector, log)) and given[5].needs_review


@pytest.mark.parametrize("rows", [3, 100])
def test_a_log_of_another_kind_is_refused(rows, watch, log):
    TABLE.drop("packets").head(rows).write_csv(log)
    with pytest.raises(InputError, match="no column 'packets'"):
        list(watch(once=True))


def test_a_file_that_is_no_state_is_left_alone(watch, log, detector):
    append(log, [HEADER, *LINES])
    with pytest.raises(InputError, match="not a state"):
        next(watch(state=log, restart=True))
    assert log.read_text() == TABLE.write_csv()
    list(watch(once=True))
    append(other := log.with_name("other.csv"), [HEADER, *LINES[::-1]])
    with pytest.raises(InputError, match=r"was kept for .*log\.csv"):
        next(evidencekit.watch(detector, other, state=log.parents[1] / "state"))


def test_a_baseline_and_a_reasoner_are_watched_too(watch, log, tmp_path, reasoner_run, outputs_file):
    make_log().filter(label="normal").drop("label").write_csv(tmp_path / "normal.csv")
    TABLE.write_csv(tmp_path / "all.csv")
    evidencekit.find_anomalies(tmp_path / "all.csv", tmp_path / "run", baseline=tmp_path / "normal.csv")
    signals = pl.read_csv(outputs_file).head(90).with_columns(channel=pl.Series(["a", "b", "a"] * 30))
    for run, table in ((tmp_path / "run", TABLE), (reasoner_run, signals)):
        log.unlink(missing_ok=True)
        lines, given = table.write_csv().splitlines(keepends=True), []
        for start, stop in pairwise([0, 2, 3, 50, 51, len(lines)]):
            append(log, lines[start:stop])
            given += watch(run, once=True, restart=not start)
        whole = evidencekit.predict(run, log)
        assert gist(given) == gist(whole)
    assert [(v.recent.signals, v.recent.attack) for v in given] == [(v.recent.signals, v.recent.attack) for v in whole]


def test_the_command_follows_a_pipe_and_saves_its_place_when_stopped(job, log, wanted, tmp_path, cli):
    run = shutil.copytree(job.report.parent, tmp_path / "run")
    command, pipes = [sys.executable, "-m", "evidencekit", "watch", run], {"stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "-"], stdin=subprocess.PIPE, **pipes) as piped:
        print(HEADER + LINES[0] + LINES[1][:9], end="", file=piped.stdin, flush=True)
        assert json.loads(piped.stdout.readline())["id"] == "stdin:1"
        rest = piped.communicate(LINES[1][9:] + "".join(LINES[2:]).rstrip())[0]
    assert [json.loads(line)["label"] for line in rest.splitlines()] == [label for _, label, *_ in wanted[1:]]
    append(log, [HEADER, *LINES[:3]])
    with subprocess.Popen([*command, log], **pipes) as following:
        assert [json.loads(following.stdout.readline())["row"] for _ in range(3)] == [1, 2, 3]
        following.send_signal(signal.SIGTERM)
    append(log, LINES[3:])
    status, out, _ = cli("watch", run, log, "--once", "--alerts")
    alerts = [row for row, label, review, _ in wanted[3:] if label != "normal" or review]
    assert (following.returncode, status, [json.loads(line)["row"] for line in out.splitlines()]) == (0, 0, alerts)
