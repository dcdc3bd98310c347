"""Results of a run over an ensemble, for a terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from evidencekit.cli.printing import say, table

if TYPE_CHECKING:
    from evidencekit.qa_builders.ensemble.summary import EnsembleSummary
    from evidencekit.workflows.ensemble_evaluation import EnsembleEvaluation


def summary(built: EnsembleSummary) -> None:
    say(f"{built.rows:,} {'simulated ' * built.simulated}signals of {len(built.classes)} classes, split {built.split}")
    say(f"Members: {', '.join(built.members)}", "")
    table(["perturbation", "train", "validation", "test"], ([kind, *n.values()] for kind, n in built.counts.items()))
    for decision, evidence in built.evidence.items():
        say(f"Evidence for the {decision.replace('_', ' ')}:")
        say(*(f"  {modality}: {', '.join(names)}" for modality, names in evidence.items()))
    say(*built.notes, "")


def evaluation(scored: EnsembleEvaluation) -> None:
    noisy = sum(one.cases for one in scored.conditions.values()) - scored.cases
    more = f"; {noisy:,} more with added noise count only by condition" * bool(noisy)
    say(f"On {scored.data}, {scored.cases:,} {'simulated ' * scored.simulated}signals{more}", "")
    methods = {"LLM": scored} | {name.replace("_", " "): one for name, one in scored.baselines.items()}
    by_threat = [f"on {threat}" for threat in scored.threats]
    table(
        ["", "final class", *by_threat, "detection", "false alarms", "attack-type F1", "trusted member", "action"],
        (
            [
                *(name, one.accuracy, *(threat.accuracy for threat in one.threats.values())),
                *(one.detection_rate, one.false_alarm_rate, one.attack_type_f1, one.trusted_member, one.action),
            ]
            for name, one in methods.items()
        ),
    )
    beside = {name: scored.baselines[name].conditions for name in ("majority", "boosting", "oracle")}
    table(
        ["condition", "signals", "called attack", "final class", *beside],
        (
            [
                *(name, one.cases, one.false_alarm_rate if one.detection_rate is None else one.detection_rate),
                *(one.accuracy, *(other[name].accuracy for other in beside.values())),
            ]
            for name, one in scored.conditions.items()
        ),
    )
    if (voted := scored.windowed) and None not in (voted.detection_rate, voted.false_alarm_rate):
        say(
            f"By a vote of {voted.signals} signals of one condition, {voted.detection_rate:.1%} of attacks are found, "
            f"with {voted.false_alarm_rate:.1%} false alarms."
        )
    if scored.consistency is not None:
        say(f"All five runs agreed on {scored.consistency:.1%} of signals.")
    say(f"{scored.needs_review:.1%} of signals need review.", *scored.notes, "")
