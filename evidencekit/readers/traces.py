"""System-call traces to a grid: strace's output, the Linux audit log, and a line of call numbers."""

import re

import polars as pl

from .grid import Grid, by_position
from .limits import check_shape

TRACE = "system calls"
"""The one column of a trace without times. Its one cell has the calls in order."""
_STRACE = (
    r"^(?:\[pid +)?(?:(?P<pid>\d+)\]? +)?(?:(?P<time>\d\d:\d\d:\d\d(?:\.\d+)?|\d{9,}\.\d+) +)?(?P<syscall>[a-z_]\w*)\("
)
_AUDIT = r"^(?:node=(?P<node>\S+) )?type=SYSCALL msg=audit\((?P<time>\d+\.\d+):"
_AUDITED = ("syscall", "success", "pid", "uid", "comm", "exe", "key")


def is_trace(text: str) -> bool:
    opening = text[: 2**16].lstrip()
    return bool(
        re.fullmatch(r"\s*+\d{1,4}(?: +\d{1,4}){4,}+\s*", text)
        or re.match(r"(?:node=\S+ )?type=[A-Z_]+ msg=audit\(\d", opening)
        or _is_strace(opening.split("\n", 4)[:-1][:4])
    )


def _is_strace(lines: list[str]) -> bool:
    whole = [re.match(rf"{_STRACE}.*\) += (?:-?\d+|0x\w+|\?)(?: .*)?$", line) for line in lines]
    asides = [re.search(r"<unfinished \.\.\.>|<\.\.\. |\+\+\+$|---$|^strace: ", line) for line in lines]
    return any(whole) and all(call or aside for call, aside in zip(whole, asides, strict=True))


def read_trace(source: str, text: str) -> Grid:
    if not re.search("[a-z]", text):
        return _whole(source, text.split())
    lines = pl.Series(text.strip().split("\n"))
    check_shape(source, len(lines), len(_AUDITED))
    audit = bool(re.match(r"\s*(?:node|type)=", text))
    calls = lines.filter(lines.str.contains(_AUDIT if audit else _STRACE))
    columns = calls.str.extract_groups(_AUDIT if audit else _STRACE).struct.unnest().to_dict()
    if audit:
        columns |= {name: calls.str.extract(rf' {name}="?([^"\s\x1d]*)') for name in _AUDITED}
    elif not columns["time"].count():
        return _whole(source, columns["syscall"].to_list())
    else:
        columns["error"] = calls.str.extract(r"\) += (?:-1|\?) (E[A-Z0-9_]+) \([^()]*\)(?: <[\d.]+>)?$")
    repairs = {"lines that start no system call": len(lines) - len(calls)}
    return Grid(source, by_position(list(columns.values())), names=list(columns), repairs=repairs)


def _whole(source: str, calls: list[str]) -> Grid:
    return Grid(source, by_position([pl.Series([" ".join(calls)])]), names=[TRACE])
