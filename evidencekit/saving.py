"""Writing a file that the user names: whole or not at all, and never over something of another kind."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from evidencekit.errors import InputError

PLOT_STYLE: Any = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none", "font.size": 9}
"""A dollar sign in a log is not mathematics, and an SVG keeps its text as text."""


def is_writable(path: Path) -> bool:
    return os.access(next(folder for folder in path.absolute().parents if folder.exists()), os.W_OK)


def check_page(path: Path) -> None:
    if not is_writable(path):
        raise InputError(f"{path} cannot be written; give --report a file in another folder.")
    if path.exists() and not (path.is_file() and path.suffix.lower() in (".html", ".htm")):
        raise InputError(f"{path} exists and is not a page; give --report a file name that ends in .html.")


def check_picture(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg") or path.is_dir():
        raise InputError(f"{path} is not the name of a picture; give one that ends in .png or .svg.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
        yield Path(scratch) / path.name
        (Path(scratch) / path.name).replace(path)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def plot_label(text: str, most: int = 40) -> str:
    """A user's words, short enough for a picture and with nothing that an SVG cannot hold.

    >>> plot_label("a\\0b" * 3, 8)
    'a ba ...'
    """
    text = "".join(one if one.isprintable() else " " for one in text[: most + 1])
    return text if len(text) <= most else text[: most - 3] + "..."
