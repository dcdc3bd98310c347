"""What the classifiers' offline pages share."""

import io
from base64 import b64encode
from collections.abc import Callable
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from matplotlib import rc_context
from matplotlib.figure import Figure

from evidencekit.saving import PLOT_STYLE

COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#999933")
MARKERS = "osD^vP<>"


def render(template: str, **values: object) -> str:
    loader = FileSystemLoader(Path(__file__).with_name("templates"))
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {"percent": "{:.1%}".format, "counted": "{:,}".format}
    return environment.get_template(template).render(**values)


def picture(draw: Callable[[Figure], None], height: float) -> str:
    """The source of an `img` as wide as the page."""
    with rc_context(PLOT_STYLE):
        draw(figure := Figure(figsize=(10.5, height), layout="constrained"))
        figure.savefig(saved := io.BytesIO(), format="svg")
    return "data:image/svg+xml;base64," + b64encode(saved.getvalue()).decode()
