"""Writing a file that the user names: whole or not at all, and never over something of another kind."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any

from filelock import FileLock

from evidencekit.errors import InputError

PLOT_STYLE: Any = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none", "font.size": 9}
"""A dollar sign in a log is not mathematics, and an SVG keeps its text as text."""
_NO_SPACE = tuple(map(os.strerror, (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)))
_SCRATCH = ".evidencekit-"


def is_writable(path: Path) -> bool:
    return os.access(next(folder for folder in path.absolute().parents if folder.exists()), os.W_OK)


def check_writable(path: Path) -> None:
    if not is_writable(path):
        raise InputError(f"{path} cannot be written; give a file in another folder.")


def check_page(path: Path) -> None:
    check_writable(path)
    if path.exists() and not (path.is_file() and path.suffix.lower() in (".html", ".htm")):
        raise InputError(f"{path} exists and is not a page; give --report a file name that ends in .html.")


def check_picture(path: Path) -> None:
    check_writable(path)
    if path.suffix.lower() not in (".png", ".svg") or path.is_dir():
        raise InputError(f"{path} is not the name of a picture; give one that ends in .png or .svg.")


@contextmanager
def needing_space(what: Path | str) -> Iterator[None]:
    """Libraries report a full disk as errors of their own, which have only the system's words in common."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        said = " ".join(map(str, (error, error.__cause__, error.__context__, _try_temporary())))
        if not (cause := next((words for words in _NO_SPACE if words in said), None)):
            raise
        raise InputError(
            f"{what} cannot be written ({cause}); free some space, also for temporary files, and repeat the command."
        ) from error


def _try_temporary() -> OSError | None:
    """TensorFlow passes over a temporary file that it cannot write, and fails later with a TypeError."""
    try:
        with TemporaryFile() as trial:
            trial.write(bytes(2**20))
    except OSError as error:
        return error
    return None


def flush(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, is on the disk."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        # Windows and some network file systems cannot be asked.
        if error.errno not in (errno.EACCES, errno.EBADF, errno.EINVAL, errno.ENOTSUP):
            raise


def flush_all(path: Path) -> None:
    for part in (*path.rglob("*"), path):
        flush(part)


def place(made: Path, path: Path) -> None:
    """Rename a file or folder. A power cut could otherwise leave the new name on content that was never stored."""
    flush_all(made)
    made.replace(path)
    flush(path.parent)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` once it is whole."""
    with needing_space(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        _sweep(path.parent)
        with TemporaryDirectory(dir=path.parent, prefix=_SCRATCH) as scratch, FileLock(Path(scratch) / "lock"):
            (made := Path(scratch) / "new" / path.name).parent.mkdir()
            yield made
            place(made, path)


def _sweep(folder: Path) -> None:
    """Remove what killed commands left. A living one has held its lock since before it made `new`."""
    for scratch in folder.glob(f"{_SCRATCH}*"):
        with suppress(OSError):
            if (scratch / "new").is_dir() and not scratch.is_symlink():
                FileLock(scratch / "lock").acquire(blocking=False).lock.release()
                shutil.rmtree(scratch)


@contextmanager
def replacing_pair(path: Path, beside: Path, content: bytes) -> Iterator[Path]:
    """The same for a file that is read with another, which gets `content`. It never stands beside the wrong one."""
    with replacing(path) as made:
        yield made
        flush(made)
        if not holds(beside, content):
            with replacing(beside) as second:
                second.write_bytes(content)
                flush(second)
                path.unlink(missing_ok=True)


def holds(path: Path, content: bytes) -> bool:
    return path.is_file() and path.stat().st_size == len(content) and path.read_bytes() == content


def check_free(path: Path, overwrite: bool, content: bytes | None = None) -> None:
    """A file that has its `content` already is in nobody's way: a killed command may have left it."""
    if path.exists() and not overwrite and not (content is not None and holds(path, content)):
        raise InputError(f"{path} exists; give --out another name, or add --overwrite to replace it.")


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
