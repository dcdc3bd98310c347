"""`pq classify`: its options, and its summary of events."""

from __future__ import annotations

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import evidencekit
from evidencekit.cli import printing

if TYPE_CHECKING:
    from evidencekit.workflows.pq_classification import Classification

_MOST_LISTED = 20


def classify(
    file: Annotated[Path, typer.Argument(help="A COMTRADE record (.cfg or .cff), a CSV file or an NPY file.")],
    rate: Annotated[
        float | None, typer.Option(metavar="HZ", help="Samples a second, for NPY, or CSV with no time column.")
    ] = None,
    frequency: Annotated[
        float | None, typer.Option(metavar="HZ", help="The line frequency; without it, 50 or 60 is found.")
    ] = None,
    nominal_peak: Annotated[
        float | None, typer.Option(metavar="VALUE", help="The peak that is 1 pu; without it, the level at the start.")
    ] = None,
    ensemble: Annotated[Path | None, typer.Option(metavar="FOLDER", help="An ensemble from pq train.")] = None,
    events: Annotated[bool, typer.Option("--events", help="Print a line for each event, not each window.")] = False,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Also draw the events as .png or .svg.")] = None,
    reasoner: Annotated[
        Path | None, typer.Option(metavar="RUN", help="A run tuned on pq outputs, to judge attacks on each window.")
    ] = None,
    false_alarm_rate: Annotated[
        float | None, typer.Option(metavar="SHARE", help="The reasoner's false alarms on validation, such as 0.01.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also write the reasoner's threat report.")
    ] = None,
) -> None:
    """Label the voltage disturbances in a recording, as JSON lines."""
    result = evidencekit.pq_classify(
        file,
        rate=rate,
        frequency=frequency,
        nominal_peak=nominal_peak,
        ensemble=ensemble,
        plot=plot,
        reasoner=reasoner,
        false_alarm_rate=false_alarm_rate,
        report=report,
    )
    printing.json_lines((event.to_json() for event in result.events) if events else result.lines())
    _summarise(result)
    if result.threats is not None:
        _summarise_threats(result, report)


def _summarise(result: Classification) -> None:
    from evidencekit.progress import counted, log

    kinds = Counter(event.label for event in result.events).most_common()
    log.info(
        "%s on %s at %g Hz: %s",
        counted(len(result.windows), "window"),
        counted(len(result.waveforms.channels), "channel"),
        result.waveforms.frequency,
        f"{counted(len(result.events), 'event')} ({', '.join(f'{n:,} {label}' for label, n in kinds)})."
        if kinds
        else "no event.",
    )
    for event in result.events[:_MOST_LISTED]:
        log.info(
            f"  {event.channel}: {event.label} at {event.start_s:.3f} s for {event.duration_s:.3f} s"
            f"{' or more' * event.cut}, RMS {event.rms_min_pu:.3f} to {event.rms_max_pu:.3f} pu"
            + (f" ({event.reason})" if event.reason else "")
        )
    if len(result.events) > _MOST_LISTED:
        log.info("  --events lists the other %s.", f"{len(result.events) - _MOST_LISTED:,}")


def _summarise_threats(result: Classification, report: Path | None) -> None:
    from evidencekit.progress import counted, log

    judged = [verdict for verdict in result.threats or () if verdict]
    kinds = Counter(verdict.perturbation for verdict in judged if verdict.perturbed)
    named = f" ({', '.join(f'{n:,} {kind}' for kind, n in kinds.most_common())})" * bool(kinds)
    log.info("Attacked: %s of %s that hold a wave%s.", f"{kinds.total():,}", counted(len(judged), "window"), named)
    for first in result.reports[:1]:
        for line in [first.headline, *first.findings, f"Next: {first.advice}"]:
            log.info("  %s", line)
    if report is not None:
        log.info("Wrote %s.", report)
