"""`run` and `demo`: every stage in turn."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from evidencekit.llm.calibration import check_budget
from evidencekit.presets import DEMO_EPISODES, Preset, find_preset
from evidencekit.progress import log
from evidencekit.qa_builders.summary import Summary
from evidencekit.runs import REPORT, RunFolder
from evidencekit.tables.spec import Spec
from evidencekit.workflows.building import PathLike, Paths, build
from evidencekit.workflows.detector import Detector
from evidencekit.workflows.evaluation import Evaluation, evaluate
from evidencekit.workflows.explanation import explain
from evidencekit.workflows.tuning import tune

if TYPE_CHECKING:
    from evidencekit.explainers.explanation import Explanation


@dataclass(frozen=True)
class Result:
    summary: Summary
    evaluation: Evaluation
    explanations: list[Explanation]
    report: Path


def run(
    data: Paths,
    out: PathLike,
    *,
    label: str | None = None,
    spec: PathLike | Spec | None = None,
    benign: str | Sequence[str] = (),
    group: str | None = None,
    test: Paths = (),
    seed: int = 0,
    preset: str | Preset = "cpu",
    model: PathLike | None = None,
    steps: int | None = None,
    false_alarm_rate: float | None = None,
    overwrite: bool = False,
) -> Result:
    """Build, tune, evaluate and explain, and write `report.html`. Stages that `out` already holds are reused."""
    check_budget(false_alarm_rate)
    settings = find_preset(preset, model, steps)

    def check_model() -> None:
        from evidencekit.llm.models import check_model

        check_model(settings.model)

    summary = build(
        data,
        out,
        label=label,
        spec=spec,
        benign=benign,
        group=group,
        test=test,
        seed=seed,
        preset=settings,
        overwrite=overwrite,
        check=check_model,
    )
    tune(out, preset=settings, false_alarm_rate=false_alarm_rate)
    detector = Detector(out)
    evaluation = evaluate(detector)
    report = Path(out) / REPORT
    return Result(summary, evaluation, explain(detector, report=report), report)


def demo(
    out: PathLike,
    *,
    seed: int = 0,
    episodes: int = DEMO_EPISODES,
    preset: str | Preset = "quick",
    model: PathLike | None = None,
    steps: int | None = None,
    overwrite: bool = False,
) -> Result:
    """The main job on the simulated microgrid, whose table and ground truth go to `out/microgrid`."""
    from evidencekit.testbed import SPEC, simulate_microgrid

    def simulate(scratch: Path) -> None:
        log.info("Simulating %d episodes of a microgrid", episodes)
        simulate_microgrid(seed, episodes).save(scratch / "microgrid")

    settings = find_preset(preset, model, steps)
    RunFolder(Path(out)).ensure("simulate", {"seed": seed, "episodes": episodes}, simulate, overwrite)
    tables = sorted((Path(out) / "microgrid").glob("*.csv"))
    return run(tables, out, spec=SPEC, seed=seed, preset=settings, overwrite=overwrite)
