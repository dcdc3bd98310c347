"""An explanation as a picture: the verified importance of each item, beside the signed map by layer."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib import rc_context
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from evidencekit.saving import PLOT_STYLE, check_picture, plot_label, replacing

if TYPE_CHECKING:
    from .explanation import Explanation

FOR, AGAINST = "#0072b2", "#e69f00"
"""Okabe and Ito's blue and orange, which stay apart in each kind of colour blindness and in grey."""


def save_figure(explanation: Explanation, path: Path, title: str) -> None:
    check_picture(path)
    with rc_context(PLOT_STYLE), replacing(path) as scratch:
        _draw(explanation, title).savefig(scratch, dpi=150)


def _draw(explanation: Explanation, title: str) -> Figure:
    order = explanation.order
    falls, layers = np.array(explanation.importance)[order], explanation.layers.reshape(-1, len(order)).T[order]
    figure = Figure(figsize=(10, 1.7 + 0.32 * len(order)), layout="constrained")
    where = ", ".join(map(str, explanation.assets))
    figure.suptitle(f"{plot_label(title, 125)}\n{plot_label(where, 125)}", fontsize=10)
    bars, *heat = figure.subplots(1, 1 + bool(layers.size), sharey=True, squeeze=False)[0]
    drawn = bars.barh(range(len(order)), falls, color=np.where(falls >= 0, FOR, AGAINST))
    bars.bar_label(drawn, fmt="%+.2f", padding=2)
    bars.set_yticks(range(len(order)), [plot_label(f"{e.name}: {e.reading}", 56) for e, _ in explanation.evidence])
    bars.set(xlabel="Importance, verified by ablation", ylim=(len(order) - 0.5, -0.5), xmargin=0.2)
    bars.use_sticky_edges = False
    bars.axvline(0, color="black", linewidth=0.6)
    for axes in heat:
        limit, colours = np.abs(layers).max() or 1, LinearSegmentedColormap.from_list("signed", [AGAINST, "white", FOR])
        cells = axes.pcolormesh(
            np.arange(layers.shape[1] + 1) + 0.5,
            np.arange(len(order) + 1) - 0.5,
            layers,
            cmap=colours,
            clim=(-limit, limit),
        )
        axes.set(xlabel="Layer", xticks=range(1, layers.shape[1] + 1, 1 + layers.shape[1] // 16))
        figure.colorbar(cells, label="Estimated log-odds for the verdict")
    return figure
