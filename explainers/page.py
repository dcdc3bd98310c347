"""The report: one HTML file, with no script and nothing to fetch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from .explanation import Explanation
from .surrogate import Surrogate
from .words import headline, percent


def _shades(heat: np.ndarray) -> list[list[tuple[float, str]]]:
    """(shade, value) cells, a row for each column of `heat`. Layers differ in scale, so each is shaded on its own."""
    shades = heat / np.maximum(heat.max(axis=1, keepdims=True), 1e-12)
    return [
        [(round(shade, 2), f"{value:.3g}") for shade, value in zip(row, values, strict=True)]
        for row, values in zip(shades.T.tolist(), heat.T.tolist(), strict=True)
    ]


def render_page(explanations: Sequence[Explanation], surrogate: Surrogate, **about: Any) -> str:
    """`about` gives the `model`'s name, the build's `summary`, and the `evaluation` or `None`."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"shades": _shades, "headline": headline, "percent": percent}
    environment.globals["zip"] = zip
    return environment.get_template("report.html").render(explanations=explanations, surrogate=surrogate, **about)
