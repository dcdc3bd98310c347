"""Bytes to text."""

import re

import charset_normalizer

from evidencekit.errors import InputError

# Tables have too little prose to tell one single-byte code page from another, so only the commonest is offered.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def decode(source: str, data: bytes) -> str:
    """The file's text, with every line ending in a line feed."""
    # Rows of numbers and codes are not language, and scoring them as such turns good UTF-8 into mojibake. With a
    # token sample, what decides is whether the whole file is valid in an encoding.
    match = charset_normalizer.from_bytes(
        data, cp_isolation=ENCODINGS, steps=1, chunk_size=1, threshold=100, preemptive_behaviour=False
    ).best()
    text = str(match) if match else "\0"
    if "\0" in text or re.search("[\x01-\x08]", text[:200]):
        raise InputError(f"{source} holds binary data, or text in an encoding that is not read; save it as UTF-8 CSV.")
    text = text.lstrip("\ufeff").removesuffix("\x1a").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text if text.endswith("\n") else text + "\n"
