"""Messages and progress bars. Both go to stderr, and only when the `evidencekit` logger is at INFO or below."""

import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager

log = logging.getLogger("evidencekit")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class Lines(str):
    """Text whose line breaks are all the product's own. In any other text, one may come from a cell."""


def inert(text: str) -> str:
    """Cells come from logs that an attacker can write to, and must neither steer the terminal nor start a line.

    >>> inert("a\\nb\\x1b[2J"), inert(Lines("a\\nb"))
    ('a b?[2J', 'a\\nb')
    """
    return ("\n" if isinstance(text, Lines) else " ").join(_CONTROL.sub("?", line) for line in text.split("\n"))


def _make_inert(record: logging.LogRecord) -> bool:
    record.msg, record.args = inert(record.getMessage()), ()
    return True


# On the logger, so that it holds for a program's own handlers too.
log.addFilter(_make_inert)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


@contextmanager
def progress_bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances the bar."""
    if total < 2:
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    console = Console(stderr=True)
    title = TextColumn("{task.description}", markup=False)
    columns = title, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    hidden = not (log.isEnabledFor(logging.INFO) and console.is_terminal)
    with Progress(*columns, console=console, transient=True, disable=hidden, redirect_stdout=False) as bar:
        task = bar.add_task(inert(description), total=total)
        yield lambda done: bar.advance(task, done)
