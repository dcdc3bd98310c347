"""A detector's findings, or its alarms on new data, as one offline page."""

from collections.abc import Sequence
from functools import partial
from itertools import cycle

from matplotlib.figure import Figure

from evidencekit.early_warning import CRITICAL_AT, WARNING_AT
from evidencekit.saving import plot_label

from ..pages import COLOURS, MARKERS, picture, render
from .figures import FUSED, Findings, Timeline

_MOST_PLOTTED = 8


def render_findings(found: Findings) -> str:
    return render("fusion.html", found=found, plots=_plots(found.timelines), fused=FUSED)


def render_alarms(alarms: Sequence[Timeline], count: int, windows: int, simulated: bool) -> str:
    """`alarms` are the highest of `count`."""
    shown = {"alarms": alarms, "plots": _plots(alarms)}
    return render("fusion_alarms.html", count=count, windows=windows, simulated=simulated, **shown)


def _plots(timelines: Sequence[Timeline]) -> list[tuple[Timeline, str]]:
    return [(one, picture(partial(_risk, one), 2.9)) for one in timelines[:_MOST_PLOTTED]]


def _risk(timeline: Timeline, figure: Figure) -> None:
    axes = figure.subplots()
    axes.axvspan(0, min(timeline.end, timeline.clock[-1]), color="#eef1f5")
    for level, name in ((WARNING_AT, "warning"), (CRITICAL_AT, "critical")):
        axes.axhline(level, color="#566170", linewidth=0.7, linestyle="--")
        axes.annotate(name, (0.004, level), xycoords=("axes fraction", "data"), va="bottom", color="#566170")
    if timeline.strike is not None:
        axes.axvline(timeline.strike, color="#566170", linewidth=1)
        axes.annotate(" strike", (timeline.strike, 0.3), color="#566170")
    styles, lines, names = zip(cycle(("#1b2430", *COLOURS)), cycle(MARKERS + "*")), [], []
    for (name, risk), (colour, marker) in zip(timeline.risks.items(), styles, strict=False):
        first = timeline.responses[name]
        marked = [] if first is None else [timeline.clock.index(first)]
        width = 2.4 if name == FUSED else 1
        lines += axes.plot(timeline.clock, risk, color=colour, linewidth=width, marker=marker, markevery=marked)
        names.append(f"{plot_label(name, 24)}: {'no response' if first is None else f'{first:+g} {timeline.unit}'}")
    axes.set(xlabel=f"{'seconds' if timeline.unit == 's' else 'rows'} from its start", ylabel="risk", ylim=(0, 1.03))
    figure.legend(lines, names, loc="outside right upper", title="First response", frameon=False, alignment="left")
