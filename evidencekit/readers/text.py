"""Bytes to text."""

import re

import charset_normalizer

from evidencekit.errors import InputError

# Tables have too little prose to tell one single-byte code page from another, so only the commonest is offered.
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]


def decode(source: str, data: bytes) -> str:
    """The file's text, with every line ending in a line feed."""
    # Rows of numbers and punctuation are not language, so the default limit on mess would reject good files.
    match = charset_normalizer.from_bytes(data, cp_isolation=ENCODINGS, threshold=10, preemptive_behaviour=False).best()
    text = str(match) if match else "\0"
    if "\0" in text or re.search("[\x01-\x08\ue000-\uf8ff].*[\x01-\x08\ue000-\uf8ff]", text[:200], re.DOTALL):
        raise InputError(f"{source} is not text in UTF-8, UTF-16 or Windows-1252; save the table as UTF-8 CSV.")
    text = text.lstrip("\ufeff").removesuffix("\x1a").replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    return text if text.endswith("\n") else text + "\n"
