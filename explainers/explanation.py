"""One verdict with all that explains it. It saves, exports and draws itself without the model."""

from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from evidencekit.cases import Case, Evidence, Verdict

from .alignment import Heatmap
from .counterfactual import Flip
from .generation import Reasoning
from .incidents import Incident
from .location import Asset, locate, recommend
from .ocsf import detection_finding
from .page import render_card
from .rules import Condition
from .surrogate import Step
from .topology import Topology
from .words import SLIGHT, describe, headline


@dataclass(frozen=True)
class Trust:
    """The run's figures on held-out cases. The correlation is `None` where prompts have too few items to rank."""

    tree_fidelity: float
    tree_leaves: int
    map_correlation: float | None


@dataclass(frozen=True, eq=False)
class Explanation:
    """The fields after `incident` come from the language model, so an anomaly has none of them."""

    verdict: Verdict
    case: Case
    importance: list[float]
    """For each item of the case, how far the verdict's log-odds fall when it takes its benign value."""
    topology: Topology | None = field(default=None, repr=False)
    incident: Incident | None = None
    layers: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))
    """The one-pass map, by layer and item: positive for the verdict, and negative against it."""
    estimates: dict[str, list[float]] = field(default_factory=dict)
    """Other measures of each item's importance, by method."""
    tokens: list[str] = field(default_factory=list)
    """The prompt from its first item of evidence on, as the model reads it."""
    heatmaps: dict[str, Heatmap] = field(default_factory=dict, repr=False)
    path: list[Condition] = field(default_factory=list)
    path_label: str | None = None
    heat_path: list[Step] = field(default_factory=list)
    heat_label: str | None = None
    flip: Flip | None = None
    generated: Reasoning | None = None
    trust: Trust | None = None

    @property
    def path_agrees(self) -> bool:
        return self.path_label == self.verdict.label

    @property
    def order(self) -> list[int]:
        """The positions of the case's items, most important first."""
        return np.argsort(-np.array(self.importance), kind="stable").tolist()

    @property
    def evidence(self) -> list[tuple[Evidence, float]]:
        """Each item and its importance, most important first."""
        return [(self.case.evidence[at], self.importance[at]) for at in self.order]

    @property
    def deciding(self) -> list[Evidence]:
        return [item for item, fall in self.evidence if fall >= SLIGHT]

    @property
    def assets(self) -> list[Asset]:
        return locate(self.case, self.verdict.answer, self.deciding, self.topology)

    @property
    def action(self) -> str:
        return recommend(self.verdict.answer, self.assets, self.deciding)

    @property
    def text(self) -> str:
        return describe(self)

    def to_json(self) -> dict[str, Any]:
        evidence = [
            asdict(self.case.evidence[at])
            | {
                "importance": self.importance[at],
                "estimates": {method: scores[at] for method, scores in self.estimates.items()},
                "heat": [float(layer[at]) for layer in self.layers],
            }
            for at in self.order
        ]
        parts = {"incident": self.incident, "flip": self.flip, "generated": self.generated, "trust": self.trust}
        return self.verdict.to_json() | {
            "evidence": evidence,
            "path": [asdict(condition) for condition in self.path],
            "path_agrees": self.path_agrees,
            "heat_path": [asdict(step) for step in self.heat_path],
            "heat_path_agrees": self.heat_label == self.verdict.label,
            "location": self.case.location,
            "assets": [asdict(asset) for asset in self.assets],
            "action": self.action,
            **{name: part and asdict(part) for name, part in parts.items()},
            "text": self.text,
        }

    def to_ocsf(self) -> dict[str, Any]:
        return detection_finding(self)

    def save(self, path: str | PathLike[str]) -> None:
        """Draw it as a PNG or an SVG, by the name's ending."""
        from .figures import save_figure

        save_figure(self, Path(path), headline(self.verdict))

    def _repr_html_(self) -> str:
        return render_card(self)
