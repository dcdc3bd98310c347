"""`run` and `demo`: every stage in turn, with labels or with a baseline in their place."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

from evidencekit.errors import InputError
from evidencekit.explainers.explanation import Explanation
from evidencekit.explainers.topology import load_topology
from evidencekit.llm.calibration import check_budget
from evidencekit.presets import DEMO_EPISODES, Preset, find_preset
from evidencekit.progress import log
from evidencekit.qa_builders.summary import Summary
from evidencekit.runs import REPORT, RunFolder
from evidencekit.tables.spec import Spec
from evidencekit.workflows.arguments import PathLike, Paths, as_paths, check_seed
from evidencekit.workflows.baseline import Baseline, learn_baseline
from evidencekit.workflows.building import build, files_outside, given_spec
from evidencekit.workflows.detector import Detector
from evidencekit.workflows.evaluation import Evaluation, evaluate
from evidencekit.workflows.explanation import explain
from evidencekit.workflows.tuning import tune

if TYPE_CHECKING:
    from evidencekit.workflows.explainer import Explainer


@dataclass(frozen=True)
class Result:
    summary: Summary
    evaluation: Evaluation
    explanations: list[Explanation]
    explainer: Explainer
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
    qlora: bool | None = None,
    false_alarm_rate: float | None = None,
    topology: PathLike | None = None,
    overwrite: bool = False,
) -> Result:
    """Build, tune, evaluate and explain, and write `report.html`. Stages that `out` already holds are reused."""
    check_budget(false_alarm_rate)
    settings = find_preset(preset, model, steps, qlora)
    if topology is not None:
        load_topology(Path(topology))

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
    evaluation = cast(Evaluation, evaluate(detector))
    report = Path(out) / REPORT
    explanations = cast(list[Explanation], explain(detector, topology=topology, report=report))
    from evidencekit.workflows.explainer import explainer_of

    return Result(summary, evaluation, explanations, explainer_of(detector), report)


def find_anomalies(
    data: Paths,
    out: PathLike,
    *,
    baseline: Paths,
    spec: PathLike | Spec | None = None,
    group: str | None = None,
    seed: int = 0,
    false_alarm_rate: float | None = None,
    topology: PathLike | None = None,
    overwrite: bool = False,
) -> list[Explanation]:
    """Learn what is normal from the `baseline` files, explain the incidents in `data`, and write `report.html`."""
    check_budget(false_alarm_rate)
    check_seed(seed)
    folder = RunFolder(Path(out))
    normal, files = (files_outside(folder, as_paths(paths)) for paths in (baseline, data))
    if not normal or not files:
        raise InputError("Anomalies take both a baseline and data to compare with it; give a file for each.")
    learn_baseline(normal, folder, given_spec(spec, None, group), seed, overwrite)
    folder.remember(false_alarm_rate=false_alarm_rate)
    for note in Baseline(out).learnt.notes:
        log.info(note)
    return cast(list[Explanation], explain(out, files, topology=topology, report=Path(out) / REPORT))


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
    check_seed(seed)
    RunFolder(Path(out)).check_kind("build")
    RunFolder(Path(out)).ensure("simulate", {"seed": seed, "episodes": episodes}, simulate, overwrite)
    tables = sorted((Path(out) / "microgrid").glob("*.csv"))
    topology = Path(out) / "microgrid" / "topology.json"
    return run(tables, out, spec=SPEC, seed=seed, preset=settings, topology=topology, overwrite=overwrite)
