"""Bytes to text."""

import codecs
import re
from typing import Any

import charset_normalizer

from evidencekit.errors import InputError

# Tables have too little prose to tell one single-byte code page from another, so only the commonest is offered.
# Rows of numbers and codes are not language, and scoring them as such turns good UTF-8 into mojibake. With a
# token sample, what decides is whether the whole file is valid in an encoding.
_USUAL = {
    "cp_isolation": ["utf_8", "utf_16", "cp1252"],
    "steps": 1,
    "chunk_size": 1,
    "threshold": 100,
    "preemptive_behaviour": False,
}


def as_text(data: bytes, **settings: Any) -> str | None:
    """In the encoding that charset-normalizer finds under these settings, if any, with line feeds for line ends."""
    if (match := charset_normalizer.from_bytes(data, **settings).best()) is None:
        return None
    text = str(match).lstrip("\ufeff").removesuffix("\x1a")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def decode(source: str, data: bytes, opening: bool = True, form: str = "CSV") -> str:
    """The text of a file, or of later lines than its `opening` ones, with every line ending in a line feed."""
    text = as_text(data, **_USUAL)
    if text is None or "\0" in text or (opening and re.search("[\x01-\x08]", text[:200])):
        raise InputError(
            f"{source} holds binary data, or text in an encoding that is not read; save it as UTF-8 {form}."
        )
    return text if text.endswith("\n") else text + "\n"


def utf16_mark(opening: bytes) -> bytes:
    """A file's byte-order mark if it is UTF-16, which its later lines need in front of them to be decoded."""
    return opening[:2] if opening[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else b""


def whole_lines(data: bytes, mark: bytes) -> int:
    """How many of these bytes are finished lines. A final carriage return may be half of a line's end.

    >>> whole_lines(b"a\\r\\nb\\r", b""), whole_lines(b"a\\rb\\r", b"")
    (3, 2)
    """
    encoding = {b"": "ascii", codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}[mark]
    for end, stop in (("\n", data), ("\r", data.rstrip(b"\r\0"))):
        needle, at = end.encode(encoding), len(stop)
        while (at := data.rfind(needle, 0, at)) > 0 and at % len(needle):
            at += 1
        if at >= 0:
            return at + len(needle)
    return 0
