"""The commands that put a tuned run to work: `export` and `watch`."""

import os
import shlex
import signal
import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import Annotated, Literal

import typer

import evidencekit
from evidencekit.cli import printing
from evidencekit.cli.options import Budget, Json, Moved, Run, Server, Timeout, Window
from evidencekit.presets import TIMEOUT_S

_FOR_ONE_ROW = {
    # Handing work to other threads takes longer than the work, and they then spin on the model's cores.
    "POLARS_MAX_THREADS": "1",
    "POLARS_ENGINE_AFFINITY": "in-memory",
    "OPENBLAS_NUM_THREADS": "1",
    # Or a burst of rows would push out the kernels for single prompts.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "384",
    "LRU_CACHE_CAPACITY": "384",
}


def export(
    run: Run,
    quant: Annotated[
        str, typer.Option(metavar="NAME", help="f16, q8_0, q4_0, a K-quant such as q4_k_m, or none for no GGUF.")
    ] = "q8_0",
    out: Annotated[Path | None, typer.Option(metavar="FOLDER", help="In place of RUN/export.")] = None,
    min_agreement: Annotated[
        float | None, typer.Option(metavar="SHARE", help="Fail under this share of the tuned model's answers.")
    ] = None,
    model: Moved = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier export.")] = False,
    json: Json = False,
) -> None:
    """Merge and quantize the tuned model, for llama.cpp and Ollama."""
    made = evidencekit.export(run, quant=quant, out=out, min_agreement=min_agreement, model=model, overwrite=overwrite)
    if json:
        printing.json_lines({"path": str(path), **vars(found)} for path, found in made.items())
        return
    last, found = made.popitem()
    printing.table(
        ["folder", "MB", "agreement", found.answers],
        (
            [str(path), round(one.bytes / 1e6), one.agreement, one.compared]
            for path, one in (made | {last: found}).items()
        ),
    )
    if made:
        gguf, modelfile = (shlex.quote(str(last / name)) for name in ("model.gguf", "Modelfile"))
        printing.say("Serve it with either of these:", f"  llama-server -m {gguf} -c 2048")
        printing.say(f"  ollama create {found.mark} -f {modelfile}")


def watch(
    run: Run,
    file: Annotated[Path, typer.Argument(help="A delimited or JSON-lines log, or - for standard input.")],
    alerts: Annotated[bool, typer.Option("--alerts", help="Print only attacks and rows that need review.")] = False,
    level: Annotated[
        Literal["warning", "critical"] | None, typer.Option(help="Print only rows whose risk is at this level or over.")
    ] = None,
    beside: Annotated[
        list[Path] | None, typer.Option(metavar="FILE", help="A file of one of the run's streams. Repeatable.")
    ] = None,
    once: Annotated[bool, typer.Option("--once", help="Stop at the end of the file.")] = False,
    new: Annotated[bool, typer.Option("--new", help="At the first start, take old rows only as history.")] = False,
    state: Annotated[Path | None, typer.Option(metavar="FILE", help="Where to keep the place in the log.")] = None,
    restart: Annotated[bool, typer.Option("--restart", help="Forget that place, and read from the top.")] = False,
    false_alarm_rate: Budget = None,
    model: Moved = None,
    server: Server = None,
    timeout: Timeout = TIMEOUT_S,
    window: Window = None,
) -> None:
    """Follow a growing log, and print a verdict and a risk for each row as it comes."""
    for name, value in _FOR_ONE_ROW.items() if "polars" not in sys.modules else ():
        os.environ.setdefault(name, value)
    verdicts = evidencekit.watch(
        run,
        file,
        beside=beside or (),
        once=once,
        new=new,
        state=state,
        restart=restart,
        false_alarm_rate=false_alarm_rate,
        model=model,
        window=window,
        server=server,
        timeout=timeout,
    )
    # A service manager stops a program with this signal, and the place in the log is to be saved then too.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), closing(verdicts):
        for verdict in verdicts:
            try:
                risky = not level or (verdict.outlook and verdict.outlook.level in (level, "critical"))
                if risky and (not alerts or verdict.attack or verdict.needs_review):
                    printing.json_lines([verdict.to_json()])
                    sys.stdout.flush()
            except (OSError, KeyboardInterrupt) as error:
                verdicts.throw(error)
    signal.signal(signal.SIGTERM, before)
