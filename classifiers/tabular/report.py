"""An audit as one offline page."""

from functools import partial

import numpy as np
from matplotlib.figure import Figure

from evidencekit.saving import plot_label

from ..pages import COLOURS, MARKERS, picture, render
from .figures import TableAudit
from .settings import CURVE, SPARSE_MOVE


def render_audit(audit: TableAudit) -> str:
    plots = picture(partial(_accuracies, audit), 3.8)
    exploited = picture(partial(_exploited, audit), 0.8 + 0.25 * len(audit.exploited)) if audit.exploited else None
    return render(
        "tabular.html", audit=audit, setting=audit.setting, move=SPARSE_MOVE, plots=plots, exploited=exploited
    )


def _accuracies(audit: TableAudit, figure: Figure) -> None:
    bars, curves = figure.subplots(1, 2, sharey=True, width_ratios=[3, 2])
    width = 0.8 / len(audit.detectors)
    for at, ((name, found), colour, marker) in enumerate(zip(audit.detectors.items(), COLOURS, MARKERS, strict=False)):
        shares = [*(one.accuracy for one in found.under.values()), found.worst_accuracy]
        places, spread = np.arange(len(shares)) - 0.4 + (at + 0.5) * width, [share.deviation for share in shares]
        bars.bar(places, [share.mean for share in shares], width, yerr=spread, color=colour)
        bars.set_xticks(range(len(shares)), [*found.under, "worst case"])
        curves.plot(np.multiply(CURVE, audit.setting.epsilon), found.curve, color=colour, marker=marker, label=name)
    bars.set(title="By attack", ylabel="Accuracy", ylim=(0, 1.02))
    curves.set(title="Under PGD, in the last trial", xlabel="Budget, in standard deviations")
    curves.grid(alpha=0.3)
    figure.legend(*curves.get_legend_handles_labels(), loc="outside lower center", ncols=7, frameon=False)


def _exploited(audit: TableAudit, figure: Figure) -> None:
    axes, found = figure.subplots(), audit.exploited
    shares, raised = np.array([[one.share, one.share * (one.raised or 0)] for one in found]).T
    switched = np.array([one.raised is None for one in found])
    parts = {"raised": raised, "lowered": (shares - raised) * ~switched, "switched": shares * switched}
    left = np.zeros(len(found))
    for (name, part), colour in zip(parts.items(), COLOURS, strict=False):
        if part.any():
            axes.barh(range(len(found)), part, left=left, color=colour, label=name)
        left += part
    axes.set_yticks(range(len(found)), [plot_label(one.column) for one in found])
    axes.set(xlabel="Share of JSMA's successes", ylim=(len(found) - 0.5, -0.5))
    figure.legend(loc="outside right upper", frameon=False)
