"""Run a command, and write to a file the seconds that its Python function took: `timed.py FILE COMMAND...`."""

import sys
import time
from collections.abc import Generator
from functools import partial
from pathlib import Path

import evidencekit
from evidencekit.cli import main

noted, load = Path(sys.argv.pop(1)), evidencekit.__getattr__


def exhausted(made, start):
    yield from made
    noted.write_text(str(time.perf_counter() - start))


def timed(function, *given, **options):
    start = time.perf_counter()
    made = function(*given, **options)
    noted.write_text(str(time.perf_counter() - start))
    return exhausted(made, start) if isinstance(made, Generator) else made


evidencekit.__getattr__ = lambda name: partial(timed, load(name))
main()
