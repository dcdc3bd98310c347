"""Delimited text to a grid."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import repeat
from typing import cast

import numpy as np
import polars as pl

from evidencekit.errors import InputError

from .grid import Grid, unstacked
from .limits import check_shape

SEPARATORS = [",", ";", "\t", "|"]
QUOTED = r'"[^"]*(?:""[^"]*)*"'
_DECLARED = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.IGNORECASE)


@dataclass(frozen=True)
class Dialect:
    """What the opening of a file settles for all of it."""

    separator: str
    commented: bool = False
    """Whether it is a Zeek log, which keeps its column names in one of its comment lines."""

    @classmethod
    def of(cls, opening: str) -> Dialect:
        if opening.startswith("#separator"):
            return cls("\t", commented=True)
        declared = _DECLARED.match(opening)
        return cls(declared[1] if declared else _sniff(opening))

    @property
    def record(self) -> str:
        """A pattern for one record, which may hold line breaks between quotes."""
        mark = re.escape(self.separator)
        field = rf"""(?: *+"[^"]*+(?:""[^"]*+)*+"|(?! *+"))[^{mark}\n]*+"""
        return rf"""(?:[^"\n]*+\n|(?:{field}{mark})*+{field}\n)"""

    def whole_records(self, lines: str) -> int:
        """How much of these lines comes before a quote that is still open."""
        return cast(re.Match, re.match(f"{self.record}*+", lines)).end() if '"' in lines else len(lines)

    def grid(self, source: str, text: str, before: int = 0) -> Grid:
        """Of whole records, with `before` rows above them."""
        repairs = Counter[str]()
        if self.commented:
            text, repairs["comment rows"] = re.subn(r"(?m)^#(?!fields\t).*\n", "", text)
            text = text.replace("#fields\t", "")
        elif not before and (declared := _DECLARED.match(text)):
            text, repairs["separator lines"] = text[declared.end() :], 1
        if '"' not in text and self.separator in SEPARATORS:
            cells, widths = _split_plain(source, text, self.separator)
        else:
            cells, widths = _split_quoted(source, text, self.separator, before)
        commas = ('"' if self.separator == "," else ",") in text
        return Grid(source, cells, widths=widths, separator=self.separator, repairs=repairs, commas=commas)


def _sniff(text: str) -> str:
    # What is quoted or long says nothing about the separator, and the sniffer is slow.
    head = re.sub(r"[^,;\t| \n]{40,}", "x", re.sub(QUOTED, "x", text[:2_000_000])).replace('"', "")
    lines = [line for line in head.split("\n", 200)[:-1] if line.strip(",;\t| ")][:30] or [head]
    while len(lines) > 2 and sum(map(len, lines)) > 20_000:
        lines.pop()
    # A separator is on most lines. Spaces are common inside cells, so they count only where nothing else does.
    candidates = [mark for mark in SEPARATORS if sum(mark in line for line in lines) * 2 >= len(lines)]
    candidates = candidates or [mark for mark in SEPARATORS if mark in lines[-1] and mark in lines[len(lines) * 3 // 4]]
    if len(candidates) > 1:
        import clevercsv  # It takes a third of a second to load.

        dialect = clevercsv.Detector().detect("\n".join(lines), delimiters=candidates)
        return (dialect and dialect.delimiter) or candidates[0]
    if candidates:
        return candidates[0]
    prose = sum(bool(re.search(r"[^\W\d]\.$|\w\?$", line.strip())) for line in lines) * 2 >= len(lines)
    return " " if not prose and all(" " in line.strip() for line in lines) else ","


def _split_plain(source: str, text: str, separator: str) -> tuple[pl.DataFrame, pl.Series]:
    data = text.encode()
    lines = data.split(b"\n")[:-1]
    widths = pl.Series(np.fromiter(map(bytes.count, lines, repeat(separator.encode())), np.int64, len(lines)) + 1)
    width = cast(int, widths.max() or 1)
    check_shape(source, len(widths), width)
    # The widest row may come late, so a made-up header declares the width.
    names = separator.join(map(str, range(width)))
    cells = pl.read_csv(f"{names}\n".encode() + data, separator=separator, quote_char=None, infer_schema=False)
    return cells, widths


def _split_quoted(source: str, text: str, separator: str, before: int) -> tuple[pl.DataFrame, pl.Series]:
    """Unlike `read_csv`, this counts each row's fields, and takes a space before a quote and an inch mark in a cell."""
    mark = f"\\x{{{ord(separator):x}}}"
    end = r"(?: *\n| +)" if separator == " " else rf"[{mark}\n]"
    pad = "" if separator == " " else " *"
    whole = pl.Series([text]).str.replace_all("(?m)^ +", "") if separator == " " else pl.Series([text])
    fields = whole.str.extract_all(rf"(?:{pad}{QUOTED}{pad}|[^{mark}\n]*){end}").explode()
    ends = fields.str.ends_with("\n").arg_true().cast(pl.Int64) + 1
    starts = ends.shift(1, fill_value=0)
    widths = ends - starts
    width = cast(int, widths.max() or 1)
    check_shape(source, len(widths), width)

    fields = fields.str.strip_chars_end(f"{separator}\n")
    opened = fields.str.strip_chars_start(" ").str.starts_with('"').arg_true()
    quoted = fields.gather(opened).str.strip_chars(" ")
    unclosed = opened.filter(quoted.str.count_matches('"', literal=True) % 2 == 1)
    if len(unclosed):
        raise InputError(
            f"{source} has a quote that never closes in row {before + (ends <= unclosed[0]).sum() + 1} from the top, "
            "so it may be cut off; close the quote or copy the file again."
        )
    inner = quoted.str.strip_prefix('"').str.strip_suffix('"').str.replace_all('""', '"', literal=True)
    fields = fields.scatter(opened, inner.zip_with(quoted.str.ends_with('"'), quoted))
    across = np.arange(width)[:, None]
    places = pl.Series((starts.to_numpy() + across).ravel()).set(pl.Series((widths.to_numpy() <= across).ravel()), None)
    return unstacked(fields.gather(places), width), widths
