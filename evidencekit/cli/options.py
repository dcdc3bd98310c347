"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

Data = Annotated[list[Path], typer.Argument(help="Table files, or folders of them.")]
MaybeData = Annotated[list[Path] | None, typer.Argument(help="Table files or folders; without any, the run's own.")]
Run = Annotated[Path, typer.Argument(help="The run folder.")]
Out = Annotated[Path, typer.Option(metavar="RUN", help="The run folder to write.")]
Label = Annotated[str | None, typer.Option(metavar="COLUMN", help="The column that holds the labels.")]
Spec = Annotated[Path | None, typer.Option(metavar="FILE", help="A TOML spec, in place of --label.")]
Benign = Annotated[list[str] | None, typer.Option(metavar="VALUE", help="A label that means benign. Repeatable.")]
Group = Annotated[str | None, typer.Option(metavar="COLUMN", help="Rows that share its value stay in one split.")]
Test = Annotated[list[Path] | None, typer.Option(metavar="FILE", help="A file or folder to test on. Repeatable.")]
Seed = Annotated[int, typer.Option(min=0, help="Seeds the split, the choice of evidence and the tuning.")]
PRESETS = typer.Option(metavar="NAME", help="cpu, quick or gpu.")
Model = Annotated[str | None, typer.Option(metavar="NAME", help="A causal language model, by hub name or folder.")]
Moved = Annotated[
    str | None, typer.Option(metavar="NAME", help="Where the run's base model is now, or a server's model.")
]
Steps = Annotated[int | None, typer.Option(metavar="N", help="The most tuning steps, in place of the preset's.")]
Budget = Annotated[
    float | None, typer.Option(metavar="SHARE", help="The most false alarms to allow on validation, such as 0.01.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what the run folder holds.")]
Topology = Annotated[Path | None, typer.Option(metavar="FILE", help="A JSON map of the assets and their links.")]
ZeroShot = Annotated[
    str | None, typer.Option(metavar="URL", help="Ask an OpenAI-compatible server about an ensemble, with no tuning.")
]
Temperature = Annotated[float, typer.Option(metavar="T", help="Of that server's five runs.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Qlora = Annotated[
    bool | None, typer.Option("--qlora/--no-qlora", help="Tune on a 4-bit base. By default, only if memory needs it.")
]
Server = Annotated[
    str | None, typer.Option(metavar="URL", help="llama.cpp's server or Ollama, serving the run's export.")
]
Timeout = Annotated[float, typer.Option(metavar="SECONDS", help="How long to wait for each answer of a server.")]
Window = Annotated[int | None, typer.Option(metavar="N", help="Recent signals that vote on an attack on an ensemble.")]
