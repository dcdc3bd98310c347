"""The table of commands, and their messages and exit status. Nothing heavy is imported until a command runs."""

import gc
import logging
import sys

import typer

import evidencekit
from evidencekit.cli import asking, deployment, fusion, making, pmu, pq, printing, robustness
from evidencekit.saving import needing_space

_OBJECTS_BETWEEN_COLLECTIONS = 200_000

app = typer.Typer(
    help="Explained intrusion verdicts for power grids, from your own tables and a local LLM.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (making.demo, making.run, making.build, making.tune, asking.evaluate, asking.predict, asking.explain):
    app.command()(command)
for other in (deployment.export, deployment.watch, robustness.robustness, robustness.outputs):
    app.command()(other)
app.add_typer(pq.app, name="pq")
app.add_typer(pmu.app, name="pmu")
app.add_typer(fusion.app, name="fusion")


def main() -> None:
    # The libraries make a million lasting objects as they load. Searching those for garbage costs seconds.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    log = logging.getLogger("evidencekit")
    log.handlers, log.propagate = [printing.Messages()], False
    log.setLevel(logging.INFO)
    try:
        evidencekit.share_work()
        with needing_space("A file"):
            app(prog_name="evidencekit")
    except evidencekit.InputError as error:
        log.error("Error: %s", error)
        sys.exit(2)
    except OSError as error:
        log.error("Error: %s; check the path, its permissions and the free space.", error)
        sys.exit(2)
