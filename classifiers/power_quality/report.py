"""An audit as one offline page."""

import io
from base64 import b64encode
from pathlib import Path

from jinja2 import Environment, StrictUndefined
from matplotlib import rc_context
from matplotlib.figure import Figure

from evidencekit.saving import PLOT_STYLE

from ..budgets import CURVE, L2_BUDGETS, UNIVERSAL
from .audit import WHOLE, Audit

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#999933")
_PANELS = {"fgsm": ("FGSM", "Peak", CURVE), "pgd": ("PGD-40", "Peak", CURVE), "cw": ("C&W", "RMS", L2_BUDGETS)}


def render_audit(audit: Audit) -> str:
    template = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters["percent"] = "{:.1%}".format
    return environment.from_string(template).render(audit=audit, universal=UNIVERSAL, curves=_curves(audit))


def _curves(audit: Audit) -> str:
    with rc_context(PLOT_STYLE):
        figure = Figure(figsize=(10.5, 3.8), layout="constrained")
        for axes, (attack, (title, size, budgets)) in zip(
            figure.subplots(1, 3, sharey=True), _PANELS.items(), strict=True
        ):
            for name, colour, marker in zip(audit.after, _COLOURS * 2, "osD^vP<>" * 2, strict=False):
                style = {"color": "black" if name == WHOLE else colour, "marker": marker, "markersize": 4}
                axes.plot(budgets, audit.after[name].curves[attack], label=name, **style)
                if audit.before:
                    axes.plot(budgets, audit.before[name].curves[attack], linestyle=":", fillstyle="none", **style)
            axes.set(title=title, xlabel=f"{size} of the perturbation, over the signal's deviation", ylim=(0, 1.02))
            axes.grid(alpha=0.3)
        figure.axes[0].set_ylabel("Accuracy")
        figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=8, frameon=False)
        figure.savefig(picture := io.BytesIO(), format="svg")
    return b64encode(picture.getvalue()).decode()
