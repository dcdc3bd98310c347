"""The command line. It parses and prints; the work is in `evidencekit.workflows`."""

from evidencekit.cli.commands import main

__all__ = ["main"]
