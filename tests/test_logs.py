"""Snort's alerts and traces of system calls, in each form that their programs write."""

import gzip
import zipfile

import polars as pl
import pytest

import evidencekit
from evidencekit.errors import InputError
from evidencekit.readers import find_files, read_tables
from evidencekit.tables.reading import read_all
from evidencekit.tables.spec import Label, Spec

FAST = """\
{0}  [**] [1:2001:3] Odd write, to coil 7 [**] [Classification: Misc Attack] [Priority: 2] {{TCP}} 10.0.0.5:4312 -> 10.0.0.9:502
{0}  [Drop] [**] [1:384:5] Ping [**] [Priority: 3] {{IPV6-ICMP}} fe80::1:2 -> ff02::2
"""  # noqa: E501
FULL = """\
[**] [1:2001:3] Odd write, to coil 7 [**]
[Classification: Misc Attack] [Priority: 2]
{0} 10.0.0.5:4312 -> 10.0.0.9:502
TCP TTL:64 TOS:0x0 ID:1 IpLen:20 DgmLen:52 DF
***AP*** Seq: 0x1  Ack: 0x2  Win: 0x400  TcpLen: 20

[**] [1:384:5] Ping [**]
[Priority: 3]
{0} fe80::1:2 -> ff02::2
IPV6-ICMP TTL:255 TOS:0x0 ID:0 IpLen:40 DgmLen:48
"""
QUOTED = FAST.replace("Odd write, to coil 7", '"Odd write, to coil 7"').replace("Ping", '"Ping"')


def rows_of(tmp_path, text, name="alert"):
    (tmp_path / name).write_text(text)
    return pl.DataFrame(dict(read_tables(tmp_path / name)[0].cells))


@pytest.mark.parametrize(
    ("form", "date", "year"),
    [
        (FAST, "03/04", 1972),
        (FULL, "03/04", 1972),
        (FULL, "03/04/21", 2021),
        (QUOTED, "21/03/04", 2021),
        (FAST, "03/04/2021", 2021),
    ],
)
def test_every_form_of_alert_gives_the_same_rows(tmp_path, form, date, year):
    time = f"{year}-03-04 10:00:01.250000"
    assert rows_of(tmp_path, form.format(f"{date}-10:00:01.250000")).rows() == [
        (time, "1:2001", "Odd write, to coil 7", "Misc Attack", "2", "TCP", "10.0.0.5", "4312", "10.0.0.9", "502"),
        (time, "1:384", "Ping", None, "3", "IPV6-ICMP", "fe80::1:2", None, "ff02::2", None),
    ]


def test_alerts_run_on_into_a_new_year(tmp_path):
    times = rows_of(tmp_path, FAST.format("12/31-23:59:59.0") + FAST.format("01/01-00:00:01.0"))["time"]
    assert times.is_sorted() and times[-1].startswith("1973-01-01")


def test_a_cut_off_alert_is_refused(tmp_path):
    with pytest.raises(InputError, match="cut off or damaged in alert 2"):
        rows_of(tmp_path, FULL.format("03/04-10:00:01.25").partition("[Priority: 3]")[0])


def test_a_folder_gives_logs_that_have_no_ending(tmp_path):
    alerts = FAST.format("03/04-10:00:01.25")
    files = {
        "alert": "",
        "alert.1": alerts,
        "audit.log.1": "",
        "plc.strace": "close(3) = 0\n",
        "run_snort": "#!/bin/sh\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert [file.name for file in find_files([tmp_path])] == list(files)[:-1]


def test_a_title_with_a_formula_is_no_trace(tmp_path):
    assert rows_of(tmp_path, "cos(phi) = 1\nv,i,p\n1,2,3\n4,5,6\n", "a.csv").columns == ["v", "i", "p"]


def test_strace_with_times(tmp_path):
    rows = rows_of(
        tmp_path,
        '812   1700000000.000100 openat(AT_FDCWD, "/etc/a, b", O_RDONLY) = -1 ENOENT (No such file or directory)\n'
        "813   1700000000.000200 read(3,  <unfinished ...>\n"
        '812   1700000000.000300 write(1, ") = -1 EPERM (x)", 16) = 16 <0.000010>\n'
        '813   1700000000.000400 <... read resumed>"a", 1) = 1\n'
        "812   1700000000.000500 +++ exited with 0 +++\n",
    )
    assert rows.select("pid", "syscall", "error").rows() == [
        ("812", "openat", "ENOENT"),
        ("813", "read", None),
        ("812", "write", None),
    ]
    assert rows["time"][2] == "1700000000.000300"


def test_the_audit_log(tmp_path):
    rows = rows_of(
        tmp_path,
        "node=plc1 type=SYSCALL msg=audit(1700000000.243:87): syscall=59 success=yes exit=0 ppid=1 pid=35 "
        'auid=7 uid=0 comm="sh" exe="/bin/sh" key="run"\n'
        'node=plc1 type=CWD msg=audit(1700000000.243:87): cwd="/"\n',
    )
    assert rows.rows() == [("plc1", "1700000000.243", "59", "yes", "35", "0", "sh", "/bin/sh", "run")]


@pytest.fixture
def traces(tmp_path):
    for folder, calls in {"normal": "3 4 3 5 6 ", "shell": "3 11 11 4 6 "}.items():
        (tmp_path / "traces" / folder).mkdir(parents=True)
        for number in range(40):
            (tmp_path / "traces" / folder / f"{number:02}.txt").write_text(calls * 4 + "3 " * number)
    return tmp_path / "traces"


def test_traces_become_a_row_each_wherever_they_are_kept(traces, tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for file in traces.rglob("*.txt"):
            archive.write(file, file.relative_to(traces))
    loose, zipped = (
        [pl.DataFrame(dict(t.cells)) for t in read_all([path], Spec())] for path in (traces, tmp_path / "all.zip")
    )
    assert [one.rows() for one in loose] == [one.rows() for one in zipped]
    assert [one["syscall 11"][0] for one in loose] == ["0", "40"] and loose[0]["trace id"][3] == "03.txt"


def test_a_run_on_traces_reads_one_that_lacks_some_calls(traces, tmp_path):
    summary = evidencekit.build(traces, tmp_path / "run", spec=Spec(label=Label(origin="folder")))
    assert summary.rows == 80 and list(summary.evidence) == ["system calls"]
    (new := tmp_path / "new.txt.gz").write_bytes(gzip.compress(b"3 3 3 3 3 99"))
    [table] = read_all([new], evidencekit.tables.spec.load_spec(tmp_path / "run/spec.toml"))
    assert (table.cells["syscall 11"][0], table.cells["syscall 3"][0]) == ("0", "83.3")


def test_a_row_of_numbers_under_a_given_header_is_no_trace(tmp_path):
    (tmp_path / "row.txt").write_text("1 2 3 4 5\n")
    assert read_tables(tmp_path / "row.txt", list("abcde"))[0].cells["e"][0] == "5"
