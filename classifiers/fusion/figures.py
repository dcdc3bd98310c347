"""What testing a detector finds. This is `fusion.json`, and it loads without PyTorch."""

from dataclasses import dataclass

from evidencekit.ensembles import ABOUT, NONE, SIGNAL
from evidencekit.metrics import Scores
from evidencekit.prompt import plain
from evidencekit.tables.spec import fold

FUSED = "fusion"


def member_name(modality: str) -> str:
    """As a member of an ensemble, where some names have a meaning of their own."""
    name = plain(modality).strip("+-")
    return f"{name} modality".strip() if fold(name) in ("", SIGNAL, NONE, *ABOUT) else name


@dataclass(frozen=True)
class Timeline:
    """The risk on one asset around an incident or an alarm. That runs from 0 to `end` by its `clock`."""

    label: str
    asset: str
    start: str
    """The id of its first row."""
    unit: str
    clock: list[float]
    end: float
    peak: float
    risks: dict[str, list[float]]
    """Of the fused detector, then of each modality on its own."""
    responses: dict[str, float | None]
    """When each of those first passes the warning level."""
    strike: float | None = None


@dataclass(frozen=True)
class Warnings:
    """Times are medians over the incidents that were warned of, in `unit`. Only simulated data has a time of strike."""

    incidents: int
    warned: int
    unit: str
    delay: float | None
    false_alarms: int
    hours: float | None
    idle: float
    """The share of windows outside incidents that are at a warning. An alarm that never ends counts only once."""
    ahead: int | None = None
    """Incidents that were warned of before their strike."""
    lead: float | None = None

    @property
    def false_alarms_an_hour(self) -> float | None:
        return self.false_alarms / self.hours if self.hours else None

    @property
    def words(self) -> str:
        found = f"A warning was raised in {self.warned:,} of {self.incidents:,} incidents"
        found += (
            "." if self.delay is None else f", a median of {self.delay:,.4g} {self.unit} after the first labelled row."
        )
        if self.lead is not None:
            found += f" In {self.ahead:,} it came before the simulated strike, and the median lead is {self.lead:g} s."
        rate = f", or {self.false_alarms_an_hour:.3g} an hour over all assets" if self.hours else ""
        return (
            f"{found} False alarms: {self.false_alarms:,}{rate}; {self.idle:.1%} of harmless windows are at a warning."
        )


@dataclass(frozen=True)
class Findings:
    """On the test windows. `alone` has each modality's own opinion."""

    simulated: bool
    split: str
    windows: dict[str, int]
    window: int
    size: str
    parameters: int
    encoders: dict[str, str]
    budget: float | None
    scores: Scores
    """Under that false-alarm budget, if there is one. All the other scores are of the likeliest class."""
    likeliest: Scores
    alone: dict[str, Scores]
    baselines: dict[str, Scores]
    weights: dict[str, dict[str, float]]
    """Each modality's mean weight, by true class."""
    warnings: Warnings | None
    """There are none where rows have no order."""
    timelines: list[Timeline]
    benign: list[str]
    notes: list[str]
