"""An audit as one offline page."""

from functools import partial

from matplotlib.figure import Figure

from ..budgets import CURVE, L2_BUDGETS, UNIVERSAL
from ..pages import COLOURS, MARKERS, picture, render
from .audit import WHOLE, Audit

_PANELS = {"fgsm": ("FGSM", "Peak", CURVE), "pgd": ("PGD-40", "Peak", CURVE), "cw": ("C&W", "RMS", L2_BUDGETS)}


def render_audit(audit: Audit) -> str:
    return render("power_quality.html", audit=audit, universal=UNIVERSAL, curves=picture(partial(_curves, audit), 3.8))


def _curves(audit: Audit, figure: Figure) -> None:
    for axes, (attack, (title, size, budgets)) in zip(figure.subplots(1, 3, sharey=True), _PANELS.items(), strict=True):
        for name, colour, marker in zip(audit.after, COLOURS * 2, MARKERS * 2, strict=False):
            style = {"color": "black" if name == WHOLE else colour, "marker": marker, "markersize": 4}
            axes.plot(budgets, audit.after[name].curves[attack], label=name, **style)
            if audit.before:
                axes.plot(budgets, audit.before[name].curves[attack], linestyle=":", fillstyle="none", **style)
        axes.set(title=title, xlabel=f"{size} of the perturbation, over the signal's deviation", ylim=(0, 1.02))
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("Accuracy")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=8, frameon=False)
