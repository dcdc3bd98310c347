"""A classified recording as a picture: each channel's wave and RMS, with its events shaded."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from evidencekit.saving import PLOT_STYLE, plot_label, replacing

from .events import Event
from .measurements import SAG, STEP, SWELL, cycle_rms
from .resampling import Waveforms
from .window import PER_CYCLE

MOST_CHANNELS = 9
_COLUMNS = 2000
_ATTACK = "#b00020"
_COLOURS = {"sag": "#e69f00", "swell": "#cc79a7", "interruption": "#d55e00", "other": "#777777"}
_MORE_COLOURS = ["#009e73", "#f0e442", "#0072b2", "#882255", "#999933", "#44aa99", "#332288"]


def plot_events(title: str, waves: Waveforms, events: Sequence[Event], path: Path, attacked: np.ndarray) -> None:
    """`attacked` has the channel, start and stop of each attacked window.

    Of many channels, the attacked ones are drawn, and then those that stray furthest from 1 pu in an event.
    """
    worst = {waves.channels[at].name: np.inf for at in attacked[:, 0]}
    for event in events:
        worst[event.channel] = max(worst.get(event.channel, 0), 1 - event.rms_min_pu, event.rms_max_pu - 1)
    names = [channel.name for channel in waves.channels]
    shown = sorted(sorted(range(len(names)), key=lambda at: -worst.get(names[at], -1))[:MOST_CHANNELS])
    drawn = {at: [event for event in events if event.channel == names[at]] for at in shown}
    labels = list(dict.fromkeys(event.label for some in drawn.values() for event in some))
    more = [label for label in labels if label not in _COLOURS]
    colours = _COLOURS | {label: _MORE_COLOURS[at % len(_MORE_COLOURS)] for at, label in enumerate(more)}

    with rc_context(PLOT_STYLE), replacing(path) as scratch:
        figure = Figure(figsize=(11, 1.2 + 1.35 * len(shown)), layout="constrained")
        some = f", {len(shown)} of {len(names):,} channels" if len(shown) < len(names) else ""
        figure.suptitle(f"{_plain(title, path)}{some}" + ": no event" * (not events), fontsize=10)
        for axes, at in zip(figure.subplots(len(shown), sharex=True, squeeze=False)[:, 0], shown, strict=True):
            _draw(axes, waves, at)
            axes.set_title(_plain(names[at], path), loc="left", fontsize=9, pad=2)
            for label in labels:
                spans = [(event.start_s, event.duration_s) for event in drawn[at] if event.label == label]
                style = {"color": colours[label], "alpha": 0.3, "linewidth": 0.5, "zorder": 0}
                axes.broken_barh(spans, (0, 1), transform=axes.get_xaxis_transform(), **style)
            spans = [(waves.times[a], (b - a) / waves.rate) for channel, a, b in attacked if channel == at]
            axes.broken_barh(spans, (0.94, 0.06), transform=axes.get_xaxis_transform(), color=_ATTACK, linewidth=0)
        axes.set_xlabel("Seconds from the first sample")
        handles = [*axes.get_legend_handles_labels()[0]]
        handles += [Patch(color=colours[label], alpha=0.4, label=_plain(label, path)) for label in labels]
        handles += [Patch(color=_ATTACK, label="attack (bar on top)")] * bool(len(attacked))
        figure.legend(handles=handles, loc="outside lower center", ncols=min(len(handles), 5), frameon=False)
        figure.savefig(scratch, dpi=130)


def _plain(text: str, path: Path) -> str:
    """A PNG has only the glyphs of matplotlib's font, which lacks East Asian scripts."""
    png = path.suffix.lower() == ".png"
    return "".join("?" if png and ord(c) > 0x2E7F else c for c in plot_label(text, 100))


def _draw(axes: Axes, waves: Waveforms, channel: int) -> None:
    times, values = waves.times, waves.values[channel]
    rms = cycle_rms(values)
    moments = times[PER_CYCLE // 2 :: STEP][: len(rms)]
    if len(values) > 8 * _COLUMNS:
        edges = np.arange(0, len(values), max(len(values) // _COLUMNS, PER_CYCLE))
        low, high = np.minimum.reduceat(values, edges), np.maximum.reduceat(values, edges)
        axes.fill_between(times[edges], low, high, color="#56b4e9", alpha=0.6, linewidth=0, label="voltage")
    else:
        axes.plot(times, values, color="#2b8cbe", linewidth=0.4, label="voltage")
    axes.plot(moments, rms, color="black", linewidth=1.1, label="one-cycle RMS")
    for bound in (SAG, SWELL):
        axes.axhline(bound, color="black", linewidth=0.5, linestyle=":")
    axes.set(ylabel="pu", xmargin=0)
    axes.set_ylim(min(axes.get_ylim()[0], -1.3), max(axes.get_ylim()[1], 1.3))
