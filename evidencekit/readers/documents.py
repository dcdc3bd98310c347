"""A user's notes and manuals, as passages short enough to go into a prompt."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from evidencekit.errors import InputError

from .files import read_bytes
from .text import decode

_ENDINGS = (".txt", ".md", ".rst")
_WORDS, MOST_PASSAGES = 80, 50_000


def read_passages(paths: Iterable[Path]) -> list[str]:
    passages: list[str] = []
    for file in (file for path in paths for file in _files(path)):
        data = read_bytes(file)
        passages += _passages(decode(str(file), data, form="text")) if data else ()
        if len(passages) > MOST_PASSAGES:
            raise InputError(f"The documents hold over {MOST_PASSAGES:,} passages; give only those that matter.")
    return [passage for passage in dict.fromkeys(passages) if re.search(r"\w", passage)]


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path} does not exist; check the path.")
    found = sorted(path.rglob("[!.]*")) if path.is_dir() else [path]
    if not (files := [file for file in found if file.suffix.lower() in _ENDINGS and file.is_file()]):
        raise InputError(f"{path} is no text document and holds none; save documents as {', '.join(_ENDINGS)}.")
    return files


def _passages(text: str) -> Iterator[str]:
    """Short paragraphs are joined, so that a heading stays with its text, and long ones are cut."""
    held: list[str] = []
    for words in map(str.split, re.split(r"\n\s*\n", text)):
        if len(held) > _WORDS // 4 and len(held) + len(words) > _WORDS:
            yield " ".join(held)
            held = []
        held += words
        whole = (len(held) - 1) // _WORDS * _WORDS if held else 0
        yield from (" ".join(held[start : start + _WORDS]) for start in range(0, whole, _WORDS))
        held = held[whole:]
    yield from [" ".join(held)] if held else ()
